package xdcr

import (
	"fmt"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/tap"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/bucket"
	"github.com/conform/conform/reference/internal/knobs"
)

const rigVBuckets = 4

// rig is two clusters, each with one bucket, on a simulation.
type rig struct {
	testing.TB
	sim   *wire.Sim
	knobs *knobs.Knobs
	a, b  *site
}

type rigOptions struct {
	nodes           int
	lww, versioning bool
	seed            uint64
	bugs            []*knobs.Bug
}

type site struct {
	rig     *rig
	cluster *bucket.Cluster
	bucket  *bucket.Bucket
	clients map[int]*kv.Client
}

func newRig(t testing.TB, options rigOptions) *rig {
	r := &rig{TB: t, sim: wire.NewSim(), knobs: knobs.New(options.bugs, options.seed, nil)}
	newSite := func(name string) *site {
		cluster := bucket.NewCluster(r.sim.Now, r.knobs, bucket.Options{Name: name, Nodes: options.nodes})
		r.sim.Add(cluster)
		b, err := cluster.CreateBucket(bucket.Spec{Name: name, LWW: options.lww, VBuckets: rigVBuckets, Replicas: 1})
		r.check(err)
		if options.versioning {
			b.EnableVersioning()
		}
		return &site{rig: r, cluster: cluster, bucket: b, clients: map[int]*kv.Client{}}
	}
	r.a, r.b = newSite("a"), newSite("b")
	return r
}

func (r *rig) check(err error) {
	if err != nil {
		r.Helper()
		r.Fatal(err)
	}
}

func (r *rig) replicate(from, to *site, settings Settings) *Replication {
	replication, err := New(Config{
		Now: r.sim.Now, Knobs: r.knobs, Settings: settings,
		Source: Local(from.cluster, from.bucket), Target: Local(to.cluster, to.bucket),
	})
	r.check(err)
	r.sim.Add(replication)
	return replication
}

func (r *rig) wait(d time.Duration) { r.check(r.sim.Sleep(r.Context(), d)) }

// settle outlasts a manifest poll, a restart and a resend.
func (r *rig) settle() { r.wait(10 * time.Second) }

func (r *rig) change(replication *Replication, edit func(*Settings)) {
	settings := replication.Settings()
	edit(&settings)
	r.check(replication.Change(settings, false))
}

// expect compares figures summed over the nodes.
func (r *rig) expect(replication *Replication, kind Pipeline, want map[Stat]int64) {
	r.Helper()
	for stat, value := range want {
		if got := total(replication, kind, stat); got != value {
			r.Errorf("%s %s = %d, want %d", kind, stat, got, value)
		}
	}
}

func total(replication *Replication, kind Pipeline, stat Stat) (sum int64) {
	for node := range replication.nodes {
		sum += replication.Stats(node, kind)[stat]
	}
	return sum
}

func backlog(replication *Replication) (entries int) {
	for _, n := range replication.nodes {
		for _, s := range n.pipelines[Main].streams {
			entries += len(s.tracker.pending)
		}
	}
	return entries
}

func (s *site) createCollection(name string) uint32 {
	id, err := s.bucket.CreateCollection(mcbp.DefaultName, name, 0)
	s.rig.check(err)
	return id
}

func at(collection uint32, key string) kv.Address {
	return kv.Address{VBucket: mcbp.VBucketOf([]byte(key), rigVBuckets), Collection: collection, Key: key}
}

func (s *site) client(address kv.Address) *kv.Client {
	owner := s.bucket.Owner(address.VBucket)
	if s.clients[owner] == nil {
		client := kv.New(s.rig.sim.Dial(s.cluster.Node(owner).Trusted()), kv.Options{Clock: s.rig.sim, Timeout: time.Second})
		features := []memd.HelloFeature{memd.FeatureCollections, memd.FeatureXattr, memd.FeatureJSON}
		s.rig.check(client.Open(s.rig.Context(), kv.Login{Bucket: s.bucket.Spec().Name, Features: features}))
		s.clients[owner] = client
	}
	return s.clients[owner]
}

func (s *site) call(opcode memd.CmdCode, address kv.Address, extras []byte, datatype mcbp.Datatype, value []byte) *mcbp.Frame {
	client := s.client(address)
	request := client.Request(opcode, address)
	request.Extras, request.Datatype, request.Value = extras, datatype, value
	reply, err := client.Do(s.rig.Context(), request, memd.StatusKeyNotFound, memd.StatusSubDocBadMulti)
	s.rig.check(err)
	return reply
}

func (s *site) set(address kv.Address, value string) (cas uint64) {
	return s.call(memd.CmdSet, address, mcbp.Store{Flags: 7}.Append(nil), 0, []byte(value)).CAS
}

func (s *site) remove(address kv.Address) { s.call(memd.CmdDelete, address, nil, 0, nil) }

// plant writes a document with its metadata and attributes as given.
func (s *site) plant(address kv.Address, rev, cas uint64, body string, xattrs ...mcbp.Xattr) {
	meta := mcbp.WithMeta{Rev: rev, CAS: cas, Options: memd.SkipConflictResolution}
	if s.bucket.Spec().LWW {
		meta.Options |= memd.UseLwwConflictResolution
	}
	s.call(memd.CmdSetMeta, address, meta.Append(nil), mcbp.Xattrs, append(mcbp.AppendXattrs(nil, xattrs), body...))
}

// value returns "" for a key with no live document.
func (s *site) value(address kv.Address) string {
	if reply := s.call(memd.CmdGet, address, nil, 0, nil); reply.Status == memd.StatusSuccess {
		return string(reply.Value)
	}
	return ""
}

func (s *site) xattr(address kv.Address, name string) string {
	spec := mcbp.LookupSpec{Op: memd.SubDocOpGet, Flags: memd.SubdocFlagXattrPath, Path: name}
	results, err := mcbp.ParseLookupResults(s.call(memd.CmdSubDocMultiLookup, address, nil, 0, spec.Append(nil)).Value)
	s.rig.check(err)
	return string(results[0].Value)
}

// state is all that replication must carry over.
func (s *site) state(address kv.Address) string {
	reply := s.call(memd.CmdGetMeta, address, nil, 0, nil)
	meta, _ := mcbp.ParseMeta(reply.Extras) // An absent key has none.
	if meta.Deleted {
		// DCP does not carry a tombstone's flags.
		meta.Flags = 0
	}
	return fmt.Sprintf("cas=%d %+v", reply.CAS, meta) + s.value(address)
}

func (s *site) expectValue(address kv.Address, want string) {
	s.rig.Helper()
	if got := s.value(address); got != want {
		s.rig.Errorf("%s has %q under %s, want %q", s.bucket.Spec().Name, got, address.Key, want)
	}
}

func isWrite(frame Frame) bool {
	return !frame.FromBucket && mcbp.IsMetaWrite(memd.CmdCode(frame.Bytes[1]))
}

// onFirstWrite is a tap that passes everything else.
func onFirstWrite(verdict tap.Verdict) Tap {
	done := false
	return func(frame Frame) tap.Verdict {
		if done || !isWrite(frame) {
			return tap.Pass
		}
		done = true
		return verdict
	}
}

func passAll(Frame) tap.Verdict { return tap.Pass }
