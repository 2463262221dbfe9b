package bucket

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// These end the sentences of errors about buckets, scopes and collections.
var (
	errExists   = errors.New("already exists")
	ErrNotFound = errors.New("is not found")
)

// NoOwner is the owner of a vbucket whose every copy has failed.
const NoOwner = -1

// Spec describes a bucket. Only the name is required.
type Spec struct {
	Name      string
	Ephemeral bool
	// LWW resolves conflicts by CAS first, and otherwise revision comes first.
	LWW bool
	// VBuckets is 1024 by default.
	VBuckets int
	Replicas int
	// QuotaBytes, for each node, is 1 GiB by default.
	QuotaBytes int
	// BackfillBytes is how much a connection's backfills may read ahead of
	// what it has sent. It is 20 MiB by default.
	BackfillBytes int
}

// Bucket is a set of vbuckets. Its methods take only vbucket ids that exist.
type Bucket struct {
	cluster *Cluster
	spec    Spec
	uuid    string
	created time.Time
	// homes are the nodes that were up when it was created.
	homes []*Node
	// A vbucket is nil until something looks at it.
	vbuckets []*vbucket
	inUse    []*vbucket

	catalogue
	params params

	storedBytes, checkpointBytes int
	// cursorsDropped is counted for each node.
	cursorsDropped []int
	versionedSince uint64

	remover, sweeper, closer, pager, purger, purgeAgeReset, backfillSnooze timer
}

func newBucket(c *Cluster, spec Spec) *Bucket {
	spec.VBuckets = cmp.Or(spec.VBuckets, 1024)
	spec.QuotaBytes = cmp.Or(spec.QuotaBytes, 1<<30)
	spec.BackfillBytes = cmp.Or(spec.BackfillBytes, 20<<20)
	b := &Bucket{
		cluster: c, spec: spec, created: c.now(),
		uuid:           deriveUUID(fmt.Sprint(c.uuid, spec.Name, c.revision)),
		vbuckets:       make([]*vbucket, spec.VBuckets),
		catalogue:      newCatalogue(),
		params:         defaultParams(spec),
		cursorsDropped: make([]int, len(c.nodes)),
	}
	for _, node := range c.nodes {
		if node.Up() {
			b.homes = append(b.homes, node)
		}
	}
	if c.options.SystemScope && c.since(V76) {
		b.addSystemScope()
	}
	b.armPurger()
	return b
}

// Spec returns the bucket's description, with the defaults filled in.
func (b *Bucket) Spec() Spec { return b.spec }

// UUID returns 32 hex digits.
func (b *Bucket) UUID() string { return b.uuid }

// Ready reports whether the bucket has warmed up.
func (b *Bucket) Ready() bool { return b.warmupStatus() == memd.StatusSuccess }

// warmupStatus imitates a new bucket, whose vbuckets first do not exist and
// then take no traffic.
func (b *Bucket) warmupStatus() memd.StatusCode {
	warmup := b.cluster.options.Warmup
	if warmup == 0 {
		return memd.StatusSuccess
	}
	switch age := b.cluster.now().Sub(b.created); {
	case age < warmup/2:
		return memd.StatusNotMyVBucket
	case age < warmup:
		return memd.StatusTmpFail
	}
	return memd.StatusSuccess
}

// Owner returns the index of the node with a vbucket's active copy, or NoOwner.
func (b *Bucket) Owner(id uint16) int {
	for rank := range b.copies() {
		if node := b.home(id, rank); node.Up() {
			return node.index
		}
	}
	return NoOwner
}

// Replicas returns the indexes of the nodes with a vbucket's other copies.
func (b *Bucket) Replicas(id uint16) []int {
	var replicas []int
	owner := b.Owner(id)
	for rank := range b.copies() {
		if node := b.home(id, rank); node.Up() && node.index != owner {
			replicas = append(replicas, node.index)
		}
	}
	return replicas
}

func (b *Bucket) copies() int { return min(1+b.spec.Replicas, len(b.homes)) }

func (b *Bucket) home(id uint16, rank int) *Node { return b.homes[(int(id)+rank)%len(b.homes)] }

// stateOn returns the state of a node's copy of a vbucket, or 0 if it has none.
func (b *Bucket) stateOn(node *Node, id uint16) memd.VbucketState {
	switch {
	case int(id) >= len(b.vbuckets):
		return 0
	case b.Owner(id) != node.index:
		if slices.Contains(b.Replicas(id), node.index) {
			return memd.VbucketStateReplica
		}
		return 0
	case b.vbuckets[id] == nil:
		return memd.VbucketStateActive
	}
	return b.vbuckets[id].state
}

func (b *Bucket) vbucket(id uint16) *vbucket {
	if b.vbuckets[id] == nil {
		b.vbuckets[id] = newVBucket(b, id)
		b.inUse = append(b.inUse, b.vbuckets[id])
	}
	return b.vbuckets[id]
}

// HighSeqno returns the seqno of a vbucket's latest change.
func (b *Bucket) HighSeqno(id uint16) uint64 {
	if vb := b.vbuckets[id]; vb != nil {
		return vb.high
	}
	return uint64(len(b.events))
}

// FailoverLog returns a vbucket's failover log, which the caller must not change.
func (b *Bucket) FailoverLog(id uint16) mcbp.FailoverLog { return b.vbucket(id).failovers }

// EnableVersioning turns on cross-cluster versioning, which cannot be undone.
func (b *Bucket) EnableVersioning() {
	if b.Versioning() {
		return
	}
	b.versionedSince = b.clockCAS()
	for _, vb := range b.inUse {
		vb.versionedSince = vb.nextCAS()
	}
	b.cluster.revision++
}

// Versioning reports whether cross-cluster versioning is on.
func (b *Bucket) Versioning() bool { return b.versionedSince != 0 }

// VersioningCAS returns a CAS above every write to a vbucket from before
// versioning was enabled, and below every later one. It is 0 until then.
func (b *Bucket) VersioningCAS(id uint16) uint64 {
	if vb := b.vbuckets[id]; vb != nil {
		return vb.versionedSince
	}
	return b.versionedSince
}

// clockCAS is the time in nanoseconds, with the low bits left for a counter.
func (b *Bucket) clockCAS() uint64 { return uint64(b.cluster.now().UnixNano()) &^ 0xffff }

func (b *Bucket) unixNow() uint32 { return uint32(b.cluster.now().Unix()) }
