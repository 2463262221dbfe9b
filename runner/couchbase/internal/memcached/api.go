package memcached

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
)

// MaxBuckets is how many the node takes at once.
const MaxBuckets = 8

var errNoBucket = errors.New("no such bucket")

// route answers one call of the management API in JSON. The bucket is the one
// in its path, if any.
type route func(r *http.Request, b *bucket) (string, error)

// handler serves as much of the management API as the kit itself calls.
func (n *Node) handler() http.Handler {
	const buckets, bucketPath = "/pools/default/buckets", "/pools/default/buckets/{bucket}"
	const collections = bucketPath + "/scopes/{scope}/collections"
	mux := http.NewServeMux()
	for pattern, answer := range map[string]route{
		"GET /pools":                           fixed(`{"isEnterprise": false, "uuid": "conform"}`),
		"GET /pools/default":                   fixed(n.pool()),
		"GET /pools/default/nodeServices":      fixed(`{"nodesExt": ` + n.services() + `}`),
		"GET /pools/default/remoteClusters":    fixed(`[]`),
		"POST /pools/default/checkPermissions": grantAll,
		"GET /pools/default/tasks":             n.listCompactions,

		"GET " + buckets:       n.listBuckets,
		"POST " + buckets:      n.postBucket,
		"GET " + bucketPath:    describeBucket,
		"DELETE " + bucketPath: n.deleteBucket,
		"POST " + bucketPath + "/controller/unsafePurgeBucket": n.startPurge,

		"GET " + bucketPath + "/scopes":                        n.getManifest,
		"POST " + bucketPath + "/scopes":                       n.changeManifest,
		"DELETE " + bucketPath + "/scopes/{scope}":             n.changeManifest,
		"POST " + collections:                                  n.changeManifest,
		"PATCH " + collections + "/{collection}":               n.changeManifest,
		"DELETE " + collections + "/{collection}":              n.changeManifest,
		"POST " + bucketPath + "/scopes/{ensure}/{manifestID}": fixed(`{}`),
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { n.serve(w, r, answer) })
	}
	return mux
}

func (n *Node) serve(w http.ResponseWriter, r *http.Request, answer route) {
	if user, password, _ := r.BasicAuth(); user != Username || password != n.Password {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	n.mu.Lock()
	b := n.buckets[r.PathValue("bucket")]
	n.mu.Unlock()
	if b == nil && r.PathValue("bucket") != "" {
		http.Error(w, errNoBucket.Error(), http.StatusNotFound)
		return
	}
	body, err := answer(r, b)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, body)
}

func fixed(body string) route {
	return func(*http.Request, *bucket) (string, error) { return body, nil }
}

func (n *Node) pool() string {
	return fmt.Sprintf(`{"maxBucketCount": %d, "storageTotals": {"ram": {"quotaTotalPerNode": %d}}, "nodes": [{"version": %q}]}`,
		MaxBuckets, MaxBuckets*cluster.BucketMegabytes<<20, n.Version)
}

func grantAll(r *http.Request, _ *bucket) (string, error) {
	asked, err := io.ReadAll(r.Body)
	granted := map[string]bool{}
	for permission := range strings.SplitSeq(string(asked), ",") {
		granted[permission] = true
	}
	body, _ := json.Marshal(granted)
	return string(body), err
}

// list has an entry for each bucket that gives one.
func (n *Node) list(entry func(*bucket) string) (string, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var entries []string
	for _, b := range n.buckets {
		if text := entry(b); text != "" {
			entries = append(entries, text)
		}
	}
	return "[" + strings.Join(entries, ",") + "]", nil
}

func (n *Node) listBuckets(*http.Request, *bucket) (string, error) {
	return n.list(func(b *bucket) string { return fmt.Sprintf(`{"name": %q}`, b.name) })
}

func (n *Node) listCompactions(*http.Request, *bucket) (string, error) {
	return n.list(func(b *bucket) string {
		if !b.compacting {
			return ""
		}
		return fmt.Sprintf(`{"type": "bucket_compaction", "bucket": %q}`, b.name)
	})
}

// postBucket answers only when the bucket is ready, so that a refusal by
// memcached reaches the caller.
func (n *Node) postBucket(r *http.Request, _ *bucket) (string, error) {
	megabytes, err := strconv.Atoi(r.FormValue("ramQuotaMB"))
	if err != nil {
		return "", err
	}
	b := newBucket(r.FormValue("name"), r.FormValue("bucketType") == "ephemeral", megabytes)
	if limit := r.FormValue(cluster.BackfillBufferField); limit != "" {
		b.settings = []Setting{{cluster.BackfillBufferField, limit}}
	}
	n.mu.Lock()
	n.buckets[b.name] = b
	n.mu.Unlock()
	return "{}", n.create(n.life, b)
}

func describeBucket(_ *http.Request, b *bucket) (string, error) {
	return fmt.Sprintf(`{"name": %q, "uuid": %q, "nodes": [{"status": "healthy"}]}`, b.name, b.uuid), nil
}

func (n *Node) deleteBucket(_ *http.Request, b *bucket) (string, error) {
	n.mu.Lock()
	delete(n.buckets, b.name)
	n.mu.Unlock()
	return "{}", n.deleteEngine(n.life, b)
}

// startPurge drops the error of a purge that fails: the caller awaits its proof.
func (n *Node) startPurge(_ *http.Request, b *bucket) (string, error) {
	mark := func(compacting bool) {
		n.mu.Lock()
		defer n.mu.Unlock()
		b.compacting = compacting
	}
	mark(true)
	n.background.Go(func() {
		defer mark(false)
		_ = n.purge(n.life, b)
	})
	return "{}", nil
}

func (n *Node) getManifest(_ *http.Request, b *bucket) (string, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	body, err := json.Marshal(b.manifest)
	return string(body), err
}

func (n *Node) changeManifest(r *http.Request, b *bucket) (string, error) {
	scope, collection := r.PathValue("scope"), cmp.Or(r.PathValue("collection"), r.FormValue("name"))
	if scope == "" {
		scope, collection = collection, ""
	}
	// A field that is absent gives 0.
	wanted, _ := strconv.ParseUint(r.FormValue(cluster.IDField), 10, 32)
	maxTTL, _ := strconv.Atoi(r.FormValue("maxTTL"))
	n.mu.Lock()
	err := b.manifest.change(r.Method, scope, named{collection, id(wanted), maxTTL})
	n.mu.Unlock()
	if err != nil {
		return "", err
	}
	body, err := n.getManifest(r, b)
	if err != nil {
		return "", err
	}
	return body, n.send(n.life, b.name, mcbp.Frame{Opcode: mcbp.CmdSetManifest, Value: []byte(body)})
}
