package couchbase

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
	"github.com/conform/conform/runner/couchbase/internal/goxdcr"
)

const (
	// stateLimit bounds the wait for every node to start a pipeline. Until May
	// 2025, a change of mapping could keep one stopped for a minute.
	stateLimit = 2 * time.Minute

	feedPrefix         = "xdcr:dcp_"
	backfillFeedPrefix = feedPrefix + "backfill_"
)

var errNotStarted = errors.New("was not running on every node")

// feeds names the DCP connections through which some nodes' pipelines read a
// side. They are the one prompt sign of a pipeline's state: its status metric
// ignores a restart, and may show a pause too early or a minute late.
func (p *pair) feeds(ctx context.Context, from xdcr.Side, nodes ...cluster.Node) (names []string, err error) {
	for _, node := range nodes {
		client, err := p.buckets[from].clientOn(ctx, node)
		if err != nil {
			return nil, err
		}
		stats, err := client.Stats(ctx, "dcp")
		if err != nil {
			return nil, fmt.Errorf("reading the DCP stats of %s: %w", node.KV, err)
		}
		for stat := range stats {
			if name, isConnection := strings.CutSuffix(strings.TrimPrefix(stat, "eq_dcpq:"), ":type"); isConnection && strings.HasPrefix(name, feedPrefix) {
				names = append(names, name)
			}
		}
	}
	return names, nil
}

// awaitStart waits until each node runs a main pipeline, other than one that has
// doomed feeds.
func (p *pair) awaitStart(ctx context.Context, from xdcr.Side, doomed []string) error {
	waiting := p.clusters[from].Nodes
	started, err := wire.Poll(ctx, p, p.target.stateLimit, func() (bool, error) {
		for ; len(waiting) > 0; waiting = waiting[1:] {
			if runs, err := p.runsOn(ctx, from, waiting[0], doomed); !runs {
				return false, err
			}
		}
		return true, nil
	})
	if err == nil && !started {
		return fmt.Errorf("the replication from the %s %w within %v; the cluster's XDCR errors may say why", from, errNotStarted, p.target.stateLimit)
	}
	return err
}

func (p *pair) runsOn(ctx context.Context, from xdcr.Side, node cluster.Node, doomed []string) (bool, error) {
	feeds, err := p.feeds(ctx, from, node)
	isFresh := func(feed string) bool {
		return !strings.HasPrefix(feed, backfillFeedPrefix) && !slices.Contains(doomed, feed)
	}
	if !slices.ContainsFunc(feeds, isFresh) {
		return false, err
	}
	on := p.clusters[from]
	if !on.Version.AtLeast("7.6") {
		return true, nil
	}
	pipelines, err := on.ReadPipelines(ctx, node)
	return pipelines[cluster.Pipeline{Replication: p.replication(from)}]["pipeline_status_Running"] == 1, err
}

// awaitStop leaves a replicator that does not stop to the judge.
func (p *pair) awaitStop(ctx context.Context, from xdcr.Side) error {
	_, err := wire.Poll(ctx, p, p.timing.Lag+p.timing.Patience, func() (bool, error) {
		feeds, err := p.feeds(ctx, from, p.clusters[from].Nodes...)
		return len(feeds) == 0, err
	})
	return err
}

// stalls counts the scenarios in a row whose replicator died or started nothing.
// Each of those that follow would only wait minutes for the same end.
type stalls struct{ inARow atomic.Int32 }

// count takes a scenario's error, and returns one if the run should stop.
func (s *stalls) count(err error) error {
	if !errors.Is(err, errNotStarted) && !errors.Is(err, goxdcr.ErrDown) {
		s.inARow.Store(0)
	} else if s.inARow.Add(1) >= mostDeathsInARow {
		return fmt.Errorf("giving up after %d cases in a row: %w", mostDeathsInARow, err)
	}
	return nil
}
