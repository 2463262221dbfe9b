package inprocess

import (
	"context"
	"time"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/driver/target"
	driver "github.com/conform/conform/driver/xdcr"
	"github.com/conform/conform/internal/tap"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/knobs"
	replicator "github.com/conform/conform/reference/internal/xdcr"
)

var (
	absentKeyWrites = map[string]replicator.AbsentKey{"": replicator.AnyWrite, "add": replicator.LockingAdd, "set": replicator.PlainSet}
	peerOrders      = map[string]replicator.PeerOrder{"": replicator.AnyOrder, "pull-first": replicator.PullFirst, "push-first": replicator.PushFirst}
)

// xdcrSite is two clusters with a bucket each, and the replications between.
type xdcrSite struct {
	*wire.Sim
	knobs        *knobs.Knobs
	tap          driver.Tap
	cores        wire.Cores
	buckets      [2]*xdcrBucket
	replications [2]*replicator.Replication
	// eager replicators are faster than the client, as idle real ones often are.
	eager bool
}

func playXDCR(ctx context.Context, sim *wire.Sim, k *knobs.Knobs, trial *target.Trial) error {
	site, err := newXDCRSite(ctx, sim, k, driver.BucketsOf(trial.Scenario))
	if err != nil {
		return err
	}
	return driver.Play(ctx, site, &site.tap, trial.Scenario, trial.History)
}

func newXDCRSite(ctx context.Context, sim *wire.Sim, k *knobs.Knobs, buckets xdcr.Buckets) (*xdcrSite, error) {
	site := &xdcrSite{Sim: sim, knobs: k, eager: k.Race(3) == 1}
	for _, side := range []xdcr.Side{xdcr.Source, xdcr.Target} {
		var err error
		if site.buckets[side], err = newXDCRBucket(ctx, site, side, buckets); err != nil {
			return nil, err
		}
	}
	return site, nil
}

func (s *xdcrSite) add(core wire.Core) {
	s.Add(core)
	s.cores = append(s.cores, core)
}

// jostle lets the replicators get anywhere between two requests of the client,
// as they do on a real cluster. Without a seed they stand still.
func (s *xdcrSite) jostle() {
	if s.eager {
		s.catchUp()
	}
	for range s.knobs.Choose(2) * s.knobs.Choose(12) {
		s.cores.Step()
	}
}

// dawdle may let the replicators do all that they can around a change to them,
// which on a real cluster takes long enough for that.
func (s *xdcrSite) dawdle() {
	if s.knobs.Race(2) == 1 {
		s.catchUp()
	}
}

// catchUp lets the replicators do all that they can while the clock stands still.
func (s *xdcrSite) catchUp() {
	const mostSteps = 1000
	for range mostSteps {
		if !s.cores.Step() {
			return
		}
	}
}

func (*xdcrSite) Timing() driver.Timing {
	return driver.Timing{Refresh: 200 * time.Millisecond, Lag: 5 * time.Second, ManifestPoll: 2 * time.Second, Patience: 2 * time.Minute}
}

func (s *xdcrSite) Bucket(side xdcr.Side) driver.Bucket { return s.buckets[side] }

func (s *xdcrSite) Replicate(_ context.Context, from xdcr.Side, settings xdcr.Replicate) error {
	defaults := replicator.DefaultSettings()
	defaults.CheckpointInterval, defaults.PushInterval = driver.CheckpointInterval, driver.PushInterval
	replication, err := replicator.New(replicator.Config{
		Now: s.Now, Knobs: s.knobs,
		Source: s.buckets[from].end(), Target: s.buckets[from.Other()].end(),
		Settings: withSettings(defaults, settings), AbsentKey: absentKeyWrites[settings.AbsentKey], PeerOrder: peerOrders[settings.PeerOrder],
		Tap: func(frame replicator.Frame) tap.Verdict {
			return s.tap.Inspect(s.linkOf(from, frame), frame.FromBucket, frame.Bytes)
		},
	})
	if err != nil {
		return err
	}
	s.replications[from] = replication
	s.add(replication)
	s.dawdle()
	return nil
}

func withSettings(base replicator.Settings, wanted xdcr.Replicate) replicator.Settings {
	base.Mobile, base.PullOnStart = wanted.Mobile, !wanted.SkipPull
	base.FilterBinary, base.FilterDeletion, base.FilterExpiration = wanted.FilterBinary, wanted.FilterDeletion, wanted.FilterExpiration
	base.FilterBypassExpiry, base.FilterExpression = wanted.BypassExpiry, wanted.Expression()
	base.ExplicitMapping, base.MappingRules = wanted.Map != nil, wanted.Rules()
	if wanted.Threshold != nil {
		base.OptimisticThreshold = int(*wanted.Threshold)
	}
	if wanted.Compression == "none" {
		base.Compression = "None"
	}
	return base
}

func (s *xdcrSite) linkOf(from xdcr.Side, frame replicator.Frame) xdcr.Link {
	peer := from.Other()
	if frame.Link == replicator.StreamLink {
		peer = from
	}
	return xdcr.Link{
		From: from, Node: s.buckets[from].nodes[frame.Node], Peer: s.buckets[peer].nodes[frame.Peer],
		Backfill: frame.Pipeline == replicator.Backfill, Connection: frame.Connection,
	}
}

func (s *xdcrSite) Release() {
	if replication := s.replications[xdcr.Source]; replication != nil {
		replication.Release(func(frame replicator.Frame) tap.Verdict {
			return s.tap.Reinspect(s.linkOf(xdcr.Source, frame), frame.Bytes)
		})
	}
}

func (s *xdcrSite) Change(_ context.Context, from xdcr.Side, settings xdcr.Replicate) error {
	s.dawdle()
	replication := s.replications[from]
	return replication.Change(withSettings(replication.Settings(), settings), settings.SkipRestream)
}

func (s *xdcrSite) SetPaused(_ context.Context, from xdcr.Side, paused bool) error {
	if s.dawdle(); paused {
		s.replications[from].Pause()
	} else {
		s.replications[from].Resume()
	}
	return nil
}

func (s *xdcrSite) Stats(_ context.Context, from xdcr.Side) ([]xdcr.NodeStats, error) {
	side := s.buckets[from]
	nodes := make([]xdcr.NodeStats, 0, len(side.nodes))
	for index, name := range side.nodes {
		if side.cluster.Node(index).Up() {
			nodes = append(nodes, xdcr.NodeStats{
				Node:     name,
				Main:     countersOf(s.replications[from].Stats(index, replicator.Main)),
				Backfill: countersOf(s.replications[from].Stats(index, replicator.Backfill)),
				Finished: countersOf(s.replications[from].LastBackfill(index)),
			})
		}
	}
	return nodes, nil
}

func countersOf(stats replicator.Stats) (counters xdcr.Counters) {
	for name, value := range stats.All() {
		counters.Add(name, value)
	}
	return counters
}

func (s *xdcrSite) Restart(_ context.Context, key string) error {
	s.dawdle()
	s.replications[xdcr.Source].RestartNode(s.buckets[xdcr.Source].owner(key))
	return nil
}

func (s *xdcrSite) Failover(_ context.Context, key string) error {
	source := s.buckets[xdcr.Source]
	source.cluster.FailOver(source.owner(key))
	return nil
}

func (s *xdcrSite) Purge(_ context.Context, step xdcr.Purge) error {
	source := s.buckets[xdcr.Source]
	source.bucket.Purge(source.vbucket(step.Key))
	source.bucket.DropCheckpoints(source.vbucket(step.Key))
	return nil
}

func (s *xdcrSite) Promote(_ context.Context, step xdcr.Promote) error {
	side := s.buckets[step.On]
	side.bucket.Failover(side.vbucket(step.Key), step.Lose)
	return nil
}

func (s *xdcrSite) Conflicts() (log []xdcr.Conflict) {
	for _, conflict := range s.replications[xdcr.Source].Conflicts() {
		log = append(log, xdcr.Conflict{Key: conflict.Key, SourceCAS: conflict.Source.CAS, TargetCAS: conflict.Target.CAS})
	}
	return log
}
