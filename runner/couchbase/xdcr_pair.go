package couchbase

import (
	"context"
	"fmt"
	"maps"
	"net/url"

	"github.com/conform/conform/conformance/xdcr"
	driver "github.com/conform/conform/driver/xdcr"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
	"github.com/conform/conform/runner/couchbase/internal/proxy"
)

// pair is the two buckets of one XDCR scenario, and the replications between them.
type pair struct {
	wire.RealTime
	target *live
	// clusters lack the nodes that the scenario has failed over.
	clusters [2]*cluster.Cluster
	lease    *lease
	timing   driver.Timing
	buckets  [2]*xdcrBucket
	settings [2]xdcr.Replicate
	running  [2]bool
	// route is nil unless the replication from the source passes the proxy.
	route *proxy.Route
}

func (p *pair) Timing() driver.Timing               { return p.timing }
func (p *pair) Bucket(side xdcr.Side) driver.Bucket { return p.buckets[side] }
func (p *pair) Release()                            { p.route.Release() }

func (p *pair) replication(from xdcr.Side) cluster.Replication {
	return cluster.Replication{
		RemoteUUID: p.clusters[from.Other()].UUID,
		Source:     p.buckets[from].Name,
		Target:     p.buckets[from.Other()].Name,
	}
}

func (p *pair) Replicate(ctx context.Context, from xdcr.Side, settings xdcr.Replicate) error {
	link, err := p.target.link(ctx, from)
	if err != nil {
		return err
	}
	on, replication := p.clusters[from], p.replication(from)
	p.lease.removeOnEnd(func(ctx context.Context) { _ = on.DeleteReplication(ctx, replication) })
	if err := on.CreateReplication(ctx, link.reference, replication, p.unpinned(initialForm(settings))); err != nil {
		return asLacking(err)
	}
	p.settings[from], p.running[from] = settings, true
	return p.awaitStart(ctx, from, nil)
}

func (p *pair) Change(ctx context.Context, from xdcr.Side, settings xdcr.Replicate) error {
	form := p.unpinned(changeForm(p.settings[from], settings))
	p.settings[from] = settings
	if len(form) == 0 {
		return nil
	}
	change := func() error { return p.clusters[from].ChangeReplication(ctx, p.replication(from), form) }
	if !p.running[from] || !restartsPipelines(form) {
		return change()
	}
	doomed, err := p.feeds(ctx, from, p.clusters[from].Nodes...)
	if err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	return p.awaitStart(ctx, from, doomed)
}

// unpinned takes out of a form what the user has set for the whole run.
func (p *pair) unpinned(form url.Values) url.Values {
	if owned := p.target.owned; owned != nil {
		maps.DeleteFunc(form, func(name string, _ []string) bool { return owned.pinned.Has(name) })
	}
	return form
}

func (p *pair) SetPaused(ctx context.Context, from xdcr.Side, paused bool) error {
	if err := p.clusters[from].PauseReplication(ctx, p.replication(from), paused); err != nil {
		return err
	}
	if p.running[from] = !paused; paused {
		return p.awaitStop(ctx, from)
	}
	return p.awaitStart(ctx, from, nil)
}

func (p *pair) Stats(ctx context.Context, from xdcr.Side) (stats []xdcr.NodeStats, err error) {
	for _, node := range p.clusters[from].Nodes {
		main, backfill, err := p.readPipelines(ctx, from, node)
		if err != nil {
			return nil, err
		}
		stats = append(stats, xdcr.NodeStats{Node: node.KV, Main: countersOf(main), Backfill: countersOf(backfill)})
	}
	return stats, nil
}

// readPipelines asks again if a running replication is missing from the page, as
// it is when a busy XDCR has dropped the request. Zeros would be held against it.
func (p *pair) readPipelines(ctx context.Context, from xdcr.Side, node cluster.Node) (main, backfill cluster.Stats, err error) {
	replication := p.replication(from)
	listed, err := wire.Poll(ctx, p, p.target.stateLimit, func() (bool, error) {
		all, err := p.clusters[from].ReadPipelines(ctx, node)
		main, backfill = all[cluster.Pipeline{Replication: replication}], all[cluster.Pipeline{Replication: replication, Backfill: true}]
		return main != nil || !p.running[from], err
	})
	if err == nil && !listed {
		err = fmt.Errorf("the metrics of %s have not listed it for %v", node.Management, p.target.stateLimit)
	}
	return main, backfill, err
}

func countersOf(stats cluster.Stats) (counters xdcr.Counters) {
	for name, value := range stats {
		counters.Add(name, value)
	}
	return counters
}
