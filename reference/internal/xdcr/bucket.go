package xdcr

import (
	"slices"

	"github.com/conform/conform/internal/hlv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
)

// Bucket is one end of a replication. Documents travel only over the
// connections that Dial makes; the rest is what a cluster manager would tell.
// No method may block.
type Bucket interface {
	// Layout returns the same pointer until something in it changes.
	Layout() *Layout
	// History returns a vbucket's failover log, which is never empty, and its
	// high seqno.
	History(vbucket uint16) (log mcbp.FailoverLog, high uint64)
	// Dial connects to a node. The replicator is the session's client.
	Dial(node int) wire.Session
}

// Layout describes a bucket at one moment. It is never changed in place.
type Layout struct {
	Name string
	// User is empty if connections need no login.
	User, Password string
	// ID is the source under which the bucket's own writes appear in vectors.
	ID  hlv.Source
	LWW bool
	// VersionedFrom holds each vbucket's greatest CAS at the time when
	// cross-cluster versioning was turned on. It is nil while that is off.
	VersionedFrom []uint64
	// Chains lists, for each vbucket, the node that owns it and then those that
	// hold its replicas. A vbucket that was lost has none.
	Chains [][]int
	// Branches has each vbucket's newest UUID, if the bucket tells of them unasked.
	Branches []uint64
	// Nodes says which nodes are still in the cluster.
	Nodes []bool
	// Collections maps "scope.collection" to its id.
	Collections map[string]uint32
	// BareKeys says that the server is older than collections.
	BareKeys bool
}

func (l *Layout) joinKey(collection uint32, key string) []byte {
	if l.BareKeys {
		return []byte(key)
	}
	return mcbp.AppendKey(nil, collection, key)
}

func (l *Layout) splitKey(sent []byte) (collection uint32, key []byte, err error) {
	if l.BareKeys {
		return 0, sent, nil
	}
	return mcbp.SplitKey(sent)
}

// nobody owns a vbucket that was lost.
const nobody = -1

func (l *Layout) owner(vbucket uint16) int {
	if len(l.Chains[vbucket]) == 0 {
		return nobody
	}
	return l.Chains[vbucket][0]
}

func (l *Layout) sameTopology(other *Layout) bool {
	return slices.Equal(l.Nodes, other.Nodes) && slices.EqualFunc(l.Chains, other.Chains, slices.Equal)
}

// versions reports whether a write with this CAS calls for a vector.
func (l *Layout) versions(vbucket uint16, cas uint64) bool {
	return l.VersionedFrom != nil && l.VersionedFrom[vbucket] != 0 && cas >= l.VersionedFrom[vbucket]
}

// latest names the newest write of a vbucket.
func latest(bucket Bucket, vbucket uint16) mcbp.Token {
	log, high := bucket.History(vbucket)
	return mcbp.Token{UUID: log[0].UUID, Seqno: high}
}

// stillHolds reports whether no failover has taken a write from a vbucket.
func stillHolds(bucket Bucket, vbucket uint16, write mcbp.Token) bool {
	log, upper := bucket.History(vbucket)
	for _, branch := range log {
		if branch.UUID == write.UUID {
			return write.Seqno <= upper
		}
		upper = branch.Seqno
	}
	return false
}
