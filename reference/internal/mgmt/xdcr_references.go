package mgmt

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/conform/conform/reference/internal/remote"
)

const (
	referencesPath      = "/pools/default/remoteClusters"
	mayChangeReferences = "cluster.xdcr.remote_clusters!write"
	unknownReference    = "unknown remote cluster"
)

var referenceRoutes = []route{
	{pattern: "GET " + referencesPath, permission: "cluster.xdcr.remote_clusters!read", handle: listReferences},
	{pattern: "POST " + referencesPath, permission: mayChangeReferences, unlocked: true, handle: saveReference},
	{pattern: "POST " + referencesPath + "/{name}", permission: mayChangeReferences, unlocked: true, handle: saveReference},
	{pattern: "DELETE " + referencesPath + "/{name}", permission: mayChangeReferences, handle: deleteReference},
}

// reference is the record of a cluster to replicate to.
type reference struct {
	remote.Reference
	remote.Identity
	name, certificate string
}

type referenceInfo struct {
	Name         string         `json:"name"`
	UUID         string         `json:"uuid"`
	Hostname     string         `json:"hostname"`
	Username     string         `json:"username"`
	URI          string         `json:"uri"`
	ValidateURI  string         `json:"validateURI"`
	Deleted      bool           `json:"deleted"`
	SecureType   string         `json:"secureType"`
	Certificate  string         `json:"certificate,omitempty"`
	Network      remote.Network `json:"network_type"`
	Connectivity string         `json:"connectivityStatus"`
}

func (x *XDCR) describe(ref *reference) referenceInfo {
	uri := referencesPath + "/" + ref.name
	info := referenceInfo{
		Name: ref.name, UUID: ref.UUID, Hostname: ref.Address, Username: ref.User, URI: uri, ValidateURI: uri + "?just_validate=1",
		SecureType: "none", Certificate: ref.certificate, Network: ref.Network, Connectivity: "RC_OK",
	}
	if ref.TLS != nil {
		info.SecureType = "full"
	}
	for _, r := range x.through(ref) {
		if err := r.target.Err(); errors.Is(err, remote.ErrUnauthorized) {
			info.Connectivity = "RC_AUTH_ERR"
		} else if err != nil {
			info.Connectivity = "RC_ERROR"
		}
	}
	return info
}

// through lists the replications that use a reference.
func (x *XDCR) through(ref *reference) []*replication {
	return slices.DeleteFunc(slices.Clone(x.current()), func(r *replication) bool { return r.via != ref })
}

// refuseBare is refuse as some of XDCR's routes do it, with no "errors" around.
func refuseBare(found problems) reply { return asJSON(http.StatusBadRequest, found) }

// nothingToSay is XDCR's reply to a success that has no result.
var nothingToSay = asJSON(http.StatusOK, []string{})

func listReferences(c *call) reply {
	all := []referenceInfo{}
	for _, ref := range c.XDCR.references {
		all = append(all, c.XDCR.describe(ref))
	}
	return asJSON(http.StatusOK, all)
}

// saveReference creates a reference, or replaces the one named in the path.
func saveReference(c *call) reply {
	f := c.form()
	ref, dryRun := f.reference(), f.flag("just_validate")
	if f.failed() {
		return refuseBare(f.problems)
	}
	var err error
	if ref.Identity, err = ref.Identify(c.Context()); err != nil {
		return refuseBare(problems{"_": fmt.Sprintf("Could not use the cluster at %.80q: %v", ref.Address, err)})
	}
	return c.locked(func() reply {
		x := c.XDCR
		old := x.reference(c.PathValue("name"))
		if problem := x.clash(ref, old, c.PathValue("name") != ""); problem != "" {
			return refuseBare(problems{"_": problem})
		}
		switch {
		case dryRun:
			return nothingToSay
		case old == nil:
			x.references = append(x.references, ref)
		default:
			*old = *ref
			for _, r := range x.through(old) {
				r.target.Redirect(ref.Reference)
			}
		}
		return asJSON(http.StatusOK, x.describe(ref))
	})
}

// clash says why a reference cannot join the others. Tools recognise these
// refusals by their wording.
func (x *XDCR) clash(ref, old *reference, replacing bool) string {
	sameName := x.reference(ref.name)
	sameCluster := find(x.references, func(other *reference) bool { return other.UUID == ref.UUID })
	switch {
	case replacing && old == nil:
		return unknownReference
	case sameName != nil && sameName != old:
		return "Duplicate cluster names are not allowed"
	case replacing && sameCluster != old:
		return "The new hostname leads to a different cluster"
	case sameCluster != old:
		return fmt.Sprintf("Cluster reference to the same cluster already exists under the name `%s`", sameCluster.name)
	}
	return ""
}

func (f form) reference() *reference {
	ref := &reference{name: f.required("name"), certificate: f.Form.Get("certificate"), Reference: remote.Reference{
		Address: f.required("hostname"), User: f.required("username"), Password: f.required("password"),
		Network: remote.Network(f.choice("network_type", string(remote.Automatic), string(remote.Internal), string(remote.External))),
	}}
	secure := f.choice("secureType", "none", "full") == "full"
	if !f.Form.Has("secureType") {
		secure = f.flag("demandEncryption")
	}
	roots := x509.NewCertPool()
	switch {
	case !secure && ref.certificate != "":
		f.problems["certificate"] = "A certificate needs secureType full"
	case !secure:
	case f.Community:
		f.problems["_"] = "Encryption " + enterpriseOnly
	case !roots.AppendCertsFromPEM([]byte(ref.certificate)):
		f.problems["certificate"] = "secureType full needs a certificate, in PEM"
	default:
		ref.TLS = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	}
	return ref
}

func deleteReference(c *call) reply {
	x := c.XDCR
	ref := x.reference(c.PathValue("name"))
	if ref == nil {
		return refuseBare(problems{"_": unknownReference})
	}
	if users := x.through(ref); len(users) > 0 {
		return refuseBare(problems{"_": fmt.Sprintf("Cannot delete remote cluster `%s` while replication %s uses it", ref.name, users[0].id())})
	}
	x.references = slices.DeleteFunc(x.references, func(other *reference) bool { return other == ref })
	return asJSON(http.StatusOK, "ok")
}
