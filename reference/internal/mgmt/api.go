// Package mgmt is the part of Couchbase's management REST API that the live
// target and the SDKs use, in the real server's shapes.
package mgmt

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/bucket"
)

const maxBodyBytes = 1 << 20

// API manages a cluster that runs under a host.
type API struct {
	Host      *wire.Host
	Cluster   *bucket.Cluster
	Community bool
	// QuotaMB is the memory that each node has for buckets.
	QuotaMB int
	// VBuckets is how many a new bucket gets.
	VBuckets int
	XDCR     *XDCR
}

type route struct {
	pattern string
	// permission is what the user must have, if anything. {bucket} stands for
	// the bucket in the path.
	permission string
	since      bucket.Version
	// unlocked routes may wait, and so must use Host.Do themselves.
	unlocked bool
	handle   func(*call) reply
}

var routes = slices.Concat(clusterRoutes, bucketRoutes, collectionRoutes, referenceRoutes, replicationRoutes, statsRoutes, checkpointRoutes)

// call is one request, whose form has been parsed.
type call struct {
	*API
	*http.Request
	writer     http.ResponseWriter
	node       *bucket.Node
	privileges bucket.Privileges
	// body is as it came, and bucket is the one in the path, if there is one.
	body   []byte
	bucket *bucket.Bucket
}

// reply is a finished response. The zero reply means that one was written.
type reply struct {
	status      int
	contentType string
	body        []byte
}

func empty(status int) reply { return reply{status: status} }

func plainText(status int, text string) reply { return reply{status, "text/plain", []byte(text)} }

func asJSON(status int, value any) reply {
	body, err := json.Marshal(value)
	if err != nil {
		return plainText(http.StatusInternalServerError, err.Error())
	}
	return reply{status, "application/json", body}
}

// problems says what is wrong with each field of a form, or under "_" with the
// request as a whole.
type problems map[string]string

func refuse(status int, found problems) reply {
	return asJSON(status, struct {
		Errors problems `json:"errors"`
	}{found})
}

func forbidden(permission string) reply {
	return asJSON(http.StatusForbidden, struct {
		Message     string   `json:"message"`
		Permissions []string `json:"permissions"`
	}{"Forbidden. User needs the following permissions", []string{permission}})
}

var notFound = plainText(http.StatusNotFound, "Requested resource not found.\r\n")

// Handler returns the API as one node serves it.
func (a *API) Handler(node *bucket.Node) http.Handler {
	mux := http.NewServeMux()
	for _, r := range routes {
		if a.Cluster.Version() < r.since {
			continue
		}
		mux.HandleFunc(r.pattern, func(w http.ResponseWriter, request *http.Request) {
			c := &call{API: a, Request: request, writer: w, node: node}
			c.send(c.run(r))
		})
	}
	return mux
}

func (c *call) run(r route) (result reply) {
	if err := c.readForm(); err != nil {
		return refuse(http.StatusBadRequest, problems{"_": err.Error()})
	}
	admitted := false
	c.API.Host.Do(func() {
		if result, admitted = c.admit(r); admitted && !r.unlocked {
			result = r.handle(c)
		}
	})
	if admitted && r.unlocked {
		return r.handle(c)
	}
	return result
}

func (c *call) admit(r route) (refusal reply, admitted bool) {
	name, password, _ := c.BasicAuth()
	if c.privileges, admitted = c.Cluster.Authenticate(name, password); !admitted {
		c.writer.Header().Set("WWW-Authenticate", `Basic realm="Couchbase Server Admin / REST"`)
		return empty(http.StatusUnauthorized), false
	}
	bucketName := c.PathValue("bucket")
	if permission := strings.ReplaceAll(r.permission, "{bucket}", bucketName); permission != "" && !c.may(permission) {
		return forbidden(permission), false
	}
	if c.bucket = c.Cluster.Bucket(bucketName); c.bucket == nil && bucketName != "" {
		return notFound, false
	}
	return reply{}, true
}

// may reports whether the user has a permission such as "cluster.buckets!create".
func (c *call) may(permission string) bool {
	needed := bucket.MayManage
	switch object, action, _ := strings.Cut(permission, "!"); {
	case strings.Contains(object, "].data.dcp"):
		needed = bucket.MayStream
	case action == "read":
		needed = bucket.MayRead
	case strings.HasSuffix(object, "].data.docs"):
		needed = bucket.MayWrite
	}
	return c.privileges.Has(needed)
}

func (c *call) send(r reply) {
	if r.status == 0 {
		return
	}
	if r.contentType != "" {
		c.writer.Header().Set("Content-Type", r.contentType)
	}
	c.writer.Header().Set("X-Content-Type-Options", "nosniff")
	// goxdcr takes a reply of unknown length for an empty one.
	c.writer.Header().Set("Content-Length", strconv.Itoa(len(r.body)))
	c.writer.WriteHeader(r.status)
	// The client may have left.
	_, _ = c.writer.Write(r.body)
}
