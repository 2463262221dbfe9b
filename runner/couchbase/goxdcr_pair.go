package couchbase

import (
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
	"github.com/conform/conform/runner/couchbase/internal/goxdcr"
)

// owned is what the kit knows and may do when the clusters are its own, and end
// with the scenario.
type owned struct {
	source       *goxdcr.Cluster
	plainSources bool
	// pinned are the settings that the user has made.
	pinned url.Values
}

// ownedPair is a pair on such clusters.
type ownedPair struct{ *pair }

func (p ownedPair) Restart(ctx context.Context, key string) error {
	_, node := p.buckets[xdcr.Source].Locate(key)
	doomed, err := p.feeds(ctx, xdcr.Source, p.ownerOf(node))
	if err != nil {
		return err
	}
	if err := p.target.owned.source.Restart(ctx, node); err != nil || !p.running[xdcr.Source] {
		return err
	}
	return p.awaitStart(ctx, xdcr.Source, doomed)
}

func (p ownedPair) ownerOf(kvAddress string) cluster.Node {
	nodes := p.clusters[xdcr.Source].Nodes
	return nodes[slices.IndexFunc(nodes, func(node cluster.Node) bool { return node.KV == kvAddress })]
}

func (p ownedPair) Failover(ctx context.Context, key string) error {
	bucket := p.buckets[xdcr.Source]
	_, address := bucket.Locate(key)
	var orphans []uint16
	for vbucket := range uint16(bucket.VBuckets) {
		if owner, _ := bucket.Owner(vbucket); owner.KV == address {
			orphans = append(orphans, vbucket)
		}
	}
	p.clusters[xdcr.Source] = p.clusters[xdcr.Source].Without(p.ownerOf(address))
	// The feeds are read first, since an heir may restart at once.
	feeds := map[string][]string{}
	for _, node := range p.clusters[xdcr.Source].Nodes {
		var err error
		if feeds[node.KV], err = p.feeds(ctx, xdcr.Source, node); err != nil {
			return err
		}
	}
	if err := p.target.owned.source.FailOver(ctx, address); err != nil {
		return err
	}
	var doomed []string
	for _, vbucket := range orphans {
		heir, err := p.awaitHeir(ctx, vbucket, address)
		if err != nil {
			return err
		}
		doomed = append(doomed, feeds[heir.KV]...)
	}
	if !p.running[xdcr.Source] {
		return nil
	}
	return p.awaitStart(ctx, xdcr.Source, doomed)
}

// awaitHeir waits until the kit's own client knows who has taken over a vbucket.
func (p ownedPair) awaitHeir(ctx context.Context, vbucket uint16, gone string) (heir cluster.Node, err error) {
	known, err := wire.Poll(ctx, p, retryLimit, func() (bool, error) {
		owner, unowned := p.buckets[xdcr.Source].Owner(vbucket)
		heir = owner
		return unowned == nil && owner.KV != gone, nil
	})
	if err == nil && !known {
		err = fmt.Errorf("no node took over vbucket %d within %v", vbucket, retryLimit)
	}
	return heir, err
}
