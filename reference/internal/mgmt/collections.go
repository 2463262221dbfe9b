package mgmt

import (
	"errors"
	"math"
	"net/http"
	"regexp"
	"strings"

	"github.com/conform/conform/reference/internal/bucket"
)

const (
	scopesPath           = bucketPath + "/scopes"
	mayReadCollections   = "cluster.bucket[{bucket}].collections!read"
	mayChangeCollections = "cluster.bucket[{bucket}].collections!write"
)

var collectionRoutes = []route{
	{pattern: "GET " + scopesPath, permission: mayReadCollections, since: bucket.V70, handle: getManifest},
	{pattern: "POST " + scopesPath, permission: mayChangeCollections, since: bucket.V70, handle: createScope},
	{pattern: "DELETE " + scopesPath + "/{scope}", permission: mayChangeCollections, since: bucket.V70, handle: dropScope},
	{pattern: "POST " + scopesPath + "/{scope}/collections", permission: mayChangeCollections, since: bucket.V70, handle: createCollection},
	{pattern: "DELETE " + scopesPath + "/{scope}/collections/{collection}", permission: mayChangeCollections, since: bucket.V70, handle: dropCollection},
	// Naming @ensureManifest here would clash with the pattern for collections.
	{pattern: "POST " + scopesPath + "/{action}/{uid}", permission: mayReadCollections, since: bucket.V70, handle: ensureManifest},
}

var collectionName = regexp.MustCompile(`^[A-Za-z0-9-][A-Za-z0-9_%-]{0,250}$`)

func getManifest(c *call) reply { return asJSON(http.StatusOK, c.bucket.Manifest()) }

func (f form) collectionName() string {
	name := f.Form.Get("name")
	if !collectionName.MatchString(name) {
		f.problems["name"] = "Can only contain 1 to 251 of A-Z, a-z, 0-9, _, - and %, and must not start with _ or %"
	}
	return name
}

func createScope(c *call) reply {
	f := c.form()
	name := f.collectionName()
	if f.allowOnly("name"); f.failed() {
		return f.refusal()
	}
	_, err := c.bucket.CreateScope(name)
	return c.manifestChanged(err)
}

func createCollection(c *call) reply {
	f := c.form()
	name, maxTTL := f.collectionName(), f.integer("maxTTL", 0, 0, math.MaxInt32)
	if maxTTL != 0 && c.Community {
		f.problems["maxTTL"] = "Supported in enterprise edition only"
	}
	if c.inSystemScope() {
		f.problems["_"] = "cannot create collection in '_system' scope"
	}
	// Only Magma keeps history.
	f.choice("history", "false")
	if f.allowOnly("name", "maxTTL", "history"); f.failed() {
		return f.refusal()
	}
	_, err := c.bucket.CreateCollection(c.PathValue("scope"), name, uint32(maxTTL))
	return c.manifestChanged(err)
}

func (c *call) inSystemScope() bool { return c.PathValue("scope") == bucket.SystemScope }

func dropScope(c *call) reply {
	if c.inSystemScope() {
		return refuse(http.StatusBadRequest, problems{"_": "Deleting _system scope is not allowed"})
	}
	return c.manifestChanged(c.bucket.DropScope(c.PathValue("scope")))
}

func dropCollection(c *call) reply {
	if c.inSystemScope() {
		return refuse(http.StatusBadRequest, problems{"_": "Cannot drop a system collection"})
	}
	return c.manifestChanged(c.bucket.DropCollection(c.PathValue("scope"), c.PathValue("collection")))
}

func (c *call) manifestChanged(err error) reply {
	if err == nil {
		return asJSON(http.StatusOK, struct {
			UID bucket.ID `json:"uid"`
		}{c.bucket.Manifest().UID})
	}
	status := http.StatusBadRequest
	if errors.Is(err, bucket.ErrNotFound) {
		status = http.StatusNotFound
	}
	// The SDKs tell these errors apart by their wording, capital included.
	sentence := err.Error()
	return refuse(status, problems{"_": strings.ToUpper(sentence[:1]) + sentence[1:]})
}

func ensureManifest(c *call) reply {
	var uid bucket.ID
	switch {
	case c.PathValue("action") != "@ensureManifest":
		return notFound
	case uid.UnmarshalText([]byte(c.PathValue("uid"))) != nil:
		return plainText(http.StatusBadRequest, "Invalid UID")
	case uid > c.bucket.Manifest().UID:
		return plainText(http.StatusGatewayTimeout, "timeout")
	}
	return empty(http.StatusOK)
}
