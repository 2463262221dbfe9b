package reference

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/reference/internal/bucket"
)

// vbucketFaults are the last part of a route. Each may read the request's form.
var vbucketFaults = map[string]func(VBucket, *http.Request) error{
	"purge":             func(v VBucket, _ *http.Request) error { return v.Purge() },
	"drop-checkpoints":  func(v VBucket, _ *http.Request) error { return v.DropCheckpoints() },
	"drop-cursors":      func(v VBucket, _ *http.Request) error { return v.DropCursors() },
	"hold-backfills":    func(v VBucket, _ *http.Request) error { return v.HoldBackfills(true) },
	"release-backfills": func(v VBucket, _ *http.Request) error { return v.HoldBackfills(false) },
	"fail-backfills": func(v VBucket, _ *http.Request) error {
		return v.do((*bucket.Bucket).FailBackfills)
	},
	"end-slow-backfills": func(v VBucket, _ *http.Request) error {
		return v.do((*bucket.Bucket).EndSlowBackfills)
	},
	"failover": func(v VBucket, r *http.Request) error {
		if r.FormValue("lose") == "" {
			return v.Failover(0)
		}
		lose, err := parseNumber("lose", r.FormValue("lose"))
		if err != nil {
			return err
		}
		return v.Failover(int(lose))
	},
	"noop": func(v VBucket, _ *http.Request) error { return v.do((*bucket.Bucket).SendNoops) },
	"end-streams": func(v VBucket, r *http.Request) error {
		reason, err := parseNumber("reason", r.FormValue("reason"))
		if err != nil {
			return err
		}
		return v.do(func(b *bucket.Bucket, id uint16) { b.EndStreams(id, memd.StreamEndStatus(reason)) })
	},
	"cut": func(v VBucket, r *http.Request) error {
		opcode, err := lookUp("message", r.FormValue("after"), messageKinds)
		if err != nil {
			return err
		}
		return v.do(func(b *bucket.Bucket, id uint16) { b.CutAfter(id, opcode, 1, func() {}) })
	},
	"set-state": func(v VBucket, r *http.Request) error {
		state, err := lookUp("state", r.FormValue("state"), bucket.States)
		if err != nil {
			return err
		}
		return v.do(func(b *bucket.Bucket, id uint16) { b.SetState(id, state) })
	},
}

var messageKinds = map[string]memd.CmdCode{
	"marker": memd.CmdDcpSnapshotMarker, "mutation": memd.CmdDcpMutation, "deletion": memd.CmdDcpDeletion, "expiration": memd.CmdDcpExpiration,
	"system-event": memd.CmdDcpEvent, "seqno-advanced": memd.CmdDcpSeqNoAdvanced, "oso": memd.CmdDcpOsoSnapshot, "stream-end": memd.CmdDcpStreamEnd,
}

var nodeFaults = map[string]func(*bucket.Cluster, int){
	"failover":   (*bucket.Cluster).FailOver,
	"disconnect": func(c *bucket.Cluster, node int) { c.Node(node).Disconnect() },
}

// privilegeFaults hold what the administrator may do afterwards.
var privilegeFaults = map[string]bucket.Privileges{
	"revoke-dcp": bucket.AllPrivileges &^ bucket.MayStream, "grant-dcp": bucket.AllPrivileges,
}

func lookUp[T any](kind, name string, table map[string]T) (T, error) {
	found, ok := table[name]
	if !ok {
		return found, text.Unknown(kind, name, slices.Sorted(maps.Keys(table)))
	}
	return found, nil
}

func parseNumber(what, digits string) (uint16, error) {
	n, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return 0, fmt.Errorf("%s is %q; expected a number from 0 to 65535", what, digits)
	}
	return uint16(n), nil
}

// withFaultRoutes adds, under /conform/, what no real server offers.
func (s *Server) withFaultRoutes(api http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", api)
	mux.Handle("/conform/", s.faultHandler(func(*http.Request) error {
		return errors.New("expected a POST to /conform/buckets/BUCKET/vbuckets/ID/FAULT, /conform/nodes/NODE/FAULT, /conform/privileges/FAULT or /conform/nats/NODE/FAULT")
	}))
	mux.Handle("POST /conform/buckets/{bucket}/vbuckets/{id}/{fault}", s.faultHandler(s.provokeVBucket))
	mux.Handle("POST /conform/nodes/{node}/{fault}", s.faultHandler(s.provokeNode))
	mux.Handle("POST /conform/privileges/{fault}", s.faultHandler(s.changePrivileges))
	mux.Handle("POST /conform/nats/{node}/{fault}", s.faultHandler(func(r *http.Request) error {
		return s.nats.control(r.PathValue("fault"), r.PathValue("node"))
	}))
	return mux
}

func (s *Server) faultHandler(provoke func(*http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var privileges bucket.Privileges
		name, password, _ := r.BasicAuth()
		s.host.Do(func() { privileges, _ = s.cluster.Authenticate(name, password) })
		if !privileges.Has(bucket.MayManage) {
			http.Error(w, "log in as "+s.Username, http.StatusUnauthorized)
		} else if err := provoke(r); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	}
}

func (s *Server) provokeVBucket(r *http.Request) error {
	fault, err := lookUp("fault", r.PathValue("fault"), vbucketFaults)
	if err != nil {
		return err
	}
	id, err := parseNumber("the vbucket", r.PathValue("id"))
	if err != nil {
		return err
	}
	return fault(s.VBucket(r.PathValue("bucket"), id), r)
}

func (s *Server) provokeNode(r *http.Request) error {
	fault, err := lookUp("fault", r.PathValue("fault"), nodeFaults)
	if err != nil {
		return err
	}
	nodes := map[string]int{}
	for index := range s.cluster.Nodes() {
		nodes["n"+strconv.Itoa(index+1)] = index
	}
	index, err := lookUp("node", r.PathValue("node"), nodes)
	if err == nil {
		s.host.Do(func() { fault(s.cluster, index) })
	}
	return err
}

func (s *Server) changePrivileges(r *http.Request) error {
	privileges, err := lookUp("fault", r.PathValue("fault"), privilegeFaults)
	if err == nil {
		s.host.Do(func() { s.cluster.SetPrivileges(s.Username, privileges) })
	}
	return err
}
