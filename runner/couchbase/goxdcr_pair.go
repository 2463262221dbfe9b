package couchbase

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
	"github.com/conform/conform/runner/couchbase/internal/goxdcr"
)

// owned is what the kit knows and may do when the clusters are its own, and end
// with the scenario.
type owned struct {
	source       *goxdcr.Cluster
	servers      [2]*reference.Server
	plainSources bool
	// pinned are the settings that the user has made.
	pinned url.Values
}

// ownedPair is a pair on such clusters.
type ownedPair struct{ *pair }

func (p ownedPair) sourceNode(key string) (cluster.Node, error) {
	vbucket, _ := p.buckets[xdcr.Source].Locate(key)
	return p.buckets[xdcr.Source].Owner(vbucket)
}

func (p ownedPair) Restart(ctx context.Context, key string) error {
	node, err := p.sourceNode(key)
	if err != nil {
		return err
	}
	doomed, err := p.feeds(ctx, xdcr.Source, node)
	if err != nil {
		return err
	}
	if err := p.target.owned.source.Restart(ctx, node.KV); err != nil || !p.running[xdcr.Source] {
		return err
	}
	return p.awaitStart(ctx, xdcr.Source, doomed)
}

// Failover waits for the pipelines, in each direction, that carry the vbuckets
// of the lost node from then on.
func (p ownedPair) Failover(ctx context.Context, key string) error {
	gone, err := p.sourceNode(key)
	if err != nil {
		return err
	}
	var orphans []uint16
	for vbucket := range uint16(p.buckets[xdcr.Source].VBuckets) {
		if owner, _ := p.buckets[xdcr.Source].Owner(vbucket); owner.KV == gone.KV {
			orphans = append(orphans, vbucket)
		}
	}
	p.clusters[xdcr.Source] = p.clusters[xdcr.Source].Without(gone)
	// The feeds are read first, since a pipeline may restart at once.
	feeds := map[string][]string{}
	for side, on := range p.clusters {
		for _, node := range on.Nodes {
			if feeds[node.KV], err = p.feeds(ctx, xdcr.Side(side), node); err != nil {
				return err
			}
		}
	}
	if err := p.target.owned.source.FailOver(ctx, gone.KV); err != nil {
		return err
	}
	for side, bucket := range p.buckets {
		for _, vbucket := range orphans {
			owner, err := awaitOwner(ctx, bucket, vbucket, gone)
			if err == nil && p.running[side] {
				err = p.awaitStart(ctx, xdcr.Side(side), feeds[owner.KV])
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (p ownedPair) vbucket(side xdcr.Side, key string) reference.VBucket {
	id, _ := p.buckets[side].Locate(key)
	return p.target.owned.servers[side].VBucket(p.buckets[side].Name, id)
}

func (p ownedPair) Purge(_ context.Context, step xdcr.Purge) error {
	vbucket := p.vbucket(xdcr.Source, step.Key)
	return errors.Join(vbucket.Purge(), vbucket.DropCheckpoints())
}

// Promote also cuts the node's feeds, as a real failover would. goxdcr looks for
// streams that have ended only every five minutes.
func (p ownedPair) Promote(ctx context.Context, step xdcr.Promote) error {
	node, err := p.sourceNode(step.Key)
	if err != nil {
		return err
	}
	doomed, err := p.feeds(ctx, xdcr.Source, node)
	if err != nil {
		return err
	}
	if err := p.vbucket(step.On, step.Key).Failover(step.Lose); err != nil || step.On == xdcr.Target || !p.running[xdcr.Source] {
		return err
	}
	for _, feed := range doomed {
		if err := p.cutFeed(ctx, node, feed); err != nil {
			return err
		}
	}
	return p.awaitStart(ctx, xdcr.Source, doomed)
}

// cutFeed closes a DCP connection, by opening another under its name.
func (p ownedPair) cutFeed(ctx context.Context, node cluster.Node, name string) error {
	client, err := p.buckets[xdcr.Source].Connect(ctx, node.KV)
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = client.Call(ctx, mcbp.Frame{Opcode: memd.CmdDcpOpenConnection, Key: []byte(name), Extras: mcbp.AppendOpen(nil, memd.DcpOpenFlagProducer)})
	return err
}

// awaitOwner waits until the kit's own client knows of a vbucket's owner, other
// than a node that has gone.
func awaitOwner(ctx context.Context, bucket *xdcrBucket, vbucket uint16, gone cluster.Node) (owner cluster.Node, err error) {
	known, err := wire.Poll(ctx, wire.RealTime{}, retryLimit, func() (bool, error) {
		var unowned error
		owner, unowned = bucket.Owner(vbucket)
		return unowned == nil && owner.KV != gone.KV, nil
	})
	if err == nil && !known {
		err = fmt.Errorf("no node took over vbucket %d within %v", vbucket, retryLimit)
	}
	return owner, err
}
