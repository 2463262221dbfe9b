package xdcr

import (
	"maps"
	"slices"

	"github.com/conform/conform/internal/hlv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/bucket"
)

// Local returns a bucket that runs beside the replicator, under the same
// simulation or host.
func Local(cluster *bucket.Cluster, b *bucket.Bucket) Bucket {
	return &local{cluster: cluster, bucket: b}
}

type local struct {
	cluster  *bucket.Cluster
	bucket   *bucket.Bucket
	revision uint64
	layout   *Layout
}

func (l *local) Dial(node int) wire.Session { return l.cluster.Node(node).Trusted() }

func (l *local) History(vbucket uint16) (mcbp.FailoverLog, uint64) {
	return l.bucket.FailoverLog(vbucket), l.bucket.HighSeqno(vbucket)
}

func (l *local) Layout() *Layout {
	if l.revision == l.cluster.Revision() {
		return l.layout
	}
	l.revision = l.cluster.Revision()
	// The revision also rises for other buckets.
	if old, fresh := l.layout, l.describe(); old == nil || !fresh.sameTopology(old) || !slices.Equal(fresh.Branches, old.Branches) ||
		len(fresh.VersionedFrom) != len(old.VersionedFrom) || !maps.Equal(fresh.Collections, old.Collections) {
		l.layout = fresh
	}
	return l.layout
}

func (l *local) describe() *Layout {
	b, spec := l.bucket, l.bucket.Spec()
	layout := &Layout{
		Name: spec.Name, ID: hlv.SourceOf(b.UUID(), l.cluster.UUID()), LWW: spec.LWW,
		Chains: make([][]int, spec.VBuckets), Collections: map[string]uint32{}, BareKeys: l.cluster.Version() < bucket.V70,
	}
	for _, node := range l.cluster.Nodes() {
		layout.Nodes = append(layout.Nodes, node.Up())
	}
	for id := range uint16(spec.VBuckets) {
		if owner := b.Owner(id); owner != bucket.NoOwner {
			layout.Chains[id] = append([]int{owner}, b.Replicas(id)...)
		}
		layout.Branches = append(layout.Branches, b.FailoverLog(id)[0].UUID)
		if b.Versioning() {
			layout.VersionedFrom = append(layout.VersionedFrom, b.VersioningCAS(id))
		}
	}
	for _, scope := range b.Manifest().Scopes {
		for _, collection := range scope.Collections {
			layout.Collections[scope.Name+"."+collection.Name] = uint32(collection.ID)
		}
	}
	return layout
}
