package couchbase

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"time"

	"github.com/conform/conform/conformance/xdcr"
	driver "github.com/conform/conform/driver/xdcr"
	"github.com/conform/conform/internal/batch"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
	"github.com/conform/conform/runner/couchbase/internal/proxy"
	"github.com/conform/conform/runner/target"
)

var xdcrTiming = driver.Timing{Refresh: time.Second, Lag: 3 * time.Second, ManifestPoll: 65 * time.Second, Patience: 45 * time.Second}

const (
	// stateLimit bounds the wait for every node to start or stop a pipeline.
	stateLimit = 2 * time.Minute

	// No stat shows the restart that follows a change of settings, and it can
	// come ten seconds late. So the kit waits, for longer where buckets warm up
	// slowly: two seconds for a pair bring the longest wait.
	lagPerWarmUp = 10
	longestLag   = 20 * time.Second
)

// playXDCR plays trials side by side, each on buckets of its own.
func (t *live) playXDCR(ctx context.Context, trials []*target.Trial) {
	panics := batch.Run(len(trials), len(trials), func(index int, _ batch.Member) error {
		lease, err := t.lease(ctx, 2)
		if err == nil {
			defer lease.end()
			err = t.playPair(ctx, lease, trials[index])
		}
		t.conclude(ctx, trials[index], err)
		return nil
	})
	for index, err := range panics {
		blame(trials[index:index+1], err)
	}
}

func (t *live) playPair(ctx context.Context, lease *lease, trial *target.Trial) error {
	forward, err := t.link(ctx, xdcr.Source)
	if err != nil {
		return err
	}
	needsFrames := driver.NeedsOf(trial.Scenario).Frames
	if needsFrames && forward.proxy == nil {
		return lacking(forward.noProxy)
	}
	pair := &pair{target: t, lease: lease, timing: t.timing}
	started := time.Now()
	if pair.buckets, err = t.openPair(ctx, lease, driver.BucketsOf(trial.Scenario)); err != nil {
		return err
	}
	pair.timing.Lag = min(max(t.timing.Lag, lagPerWarmUp*time.Since(started)), t.longestLag)
	if forward.proxy == nil {
		return driver.Play(ctx, pair, nil, trial.Scenario, trial.History)
	}
	tap := new(driver.Tap)
	pair.route = forward.proxy.Route(pair.buckets[xdcr.Target].Name, tap)
	defer pair.route.Close()
	return driver.Play(ctx, pair, tap, trial.Scenario, trial.History)
}

// pair is the two buckets of one XDCR scenario, and the replications between them.
type pair struct {
	wire.RealTime
	target   *live
	lease    *lease
	timing   driver.Timing
	buckets  [2]*xdcrBucket
	settings [2]xdcr.Replicate
	paused   [2]bool
	// route is nil unless the replication from the source passes the proxy.
	route *proxy.Route
}

func (p *pair) Timing() driver.Timing               { return p.timing }
func (p *pair) Bucket(side xdcr.Side) driver.Bucket { return p.buckets[side] }
func (p *pair) Release()                            { p.route.Release() }

func (p *pair) replication(from xdcr.Side) cluster.Replication {
	return cluster.Replication{
		RemoteUUID: p.target.clusters[from.Other()].UUID,
		Source:     p.buckets[from].Name,
		Target:     p.buckets[from.Other()].Name,
	}
}

func (p *pair) Replicate(ctx context.Context, from xdcr.Side, settings xdcr.Replicate) error {
	link, err := p.target.link(ctx, from)
	if err != nil {
		return err
	}
	on, replication := p.target.clusters[from], p.replication(from)
	p.lease.removeOnEnd(func(ctx context.Context) { _ = on.DeleteReplication(ctx, replication) })
	if err := on.CreateReplication(ctx, link.reference, replication, p.unpinned(initialForm(settings))); err != nil {
		return asLacking(err)
	}
	p.settings[from] = settings
	return p.awaitState(ctx, from)
}

func (p *pair) Change(ctx context.Context, from xdcr.Side, settings xdcr.Replicate) error {
	form := p.unpinned(changeForm(p.settings[from], settings))
	p.settings[from] = settings
	if len(form) == 0 {
		return nil
	}
	return p.target.clusters[from].ChangeReplication(ctx, p.replication(from), form)
}

// unpinned takes out of a form what the user has set for the whole run.
func (p *pair) unpinned(form url.Values) url.Values {
	if owned := p.target.owned; owned != nil {
		maps.DeleteFunc(form, func(name string, _ []string) bool { return owned.pinned.Has(name) })
	}
	return form
}

func (p *pair) SetPaused(ctx context.Context, from xdcr.Side, paused bool) error {
	on := p.target.clusters[from]
	if err := on.PauseReplication(ctx, p.replication(from), paused); err != nil {
		return err
	}
	p.paused[from] = paused
	if err := p.awaitState(ctx, from); err != nil || !paused || reportsStatus(on) {
		return err
	}
	// The list of tasks says paused as soon as that has been asked for.
	return p.Sleep(ctx, p.timing.Lag)
}

func reportsStatus(c *cluster.Cluster) bool { return c.Version.AtLeast("7.6") }

// awaitState waits until the replication runs or is paused, as it was last told.
func (p *pair) awaitState(ctx context.Context, from xdcr.Side) error {
	task, stat := "running", "pipeline_status_Running"
	if p.paused[from] {
		task, stat = "paused", "pipeline_status_Paused"
	}
	on, main := p.target.clusters[from], cluster.Pipeline{Replication: p.replication(from)}
	ok, err := wire.Poll(ctx, p, stateLimit, func() (bool, error) {
		if !reportsStatus(on) {
			tasks, err := on.Replications(ctx)
			return tasks[main.Replication] == task, err
		}
		for _, node := range on.Nodes {
			if pipelines, err := on.ReadPipelines(ctx, node); err != nil || pipelines[main][stat] != 1 {
				return false, err
			}
		}
		return true, nil
	})
	if err == nil && !ok {
		return fmt.Errorf("the replication from the %s was not %s on every node within %v; the cluster's XDCR errors may say why", from, task, stateLimit)
	}
	return err
}

func (p *pair) Stats(ctx context.Context, from xdcr.Side) ([]xdcr.NodeStats, error) {
	on, replication := p.target.clusters[from], p.replication(from)
	stats := make([]xdcr.NodeStats, len(on.Nodes))
	for i, node := range on.Nodes {
		pipelines, err := on.ReadPipelines(ctx, node)
		if err != nil {
			return nil, err
		}
		stats[i].Node = node.KV
		for name, value := range pipelines[cluster.Pipeline{Replication: replication}] {
			stats[i].Main.Add(name, value)
		}
		for name, value := range pipelines[cluster.Pipeline{Replication: replication, Backfill: true}] {
			stats[i].Backfill.Add(name, value)
		}
	}
	return stats, nil
}
