package couchbase

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/xdcr"
	driver "github.com/conform/conform/driver/xdcr"
	"github.com/conform/conform/internal/batch"
	"github.com/conform/conform/runner/target"
)

var xdcrTiming = driver.Timing{Refresh: time.Second, Lag: 3 * time.Second, ManifestPoll: 65 * time.Second, Patience: 45 * time.Second}

const (
	// No stat shows that a node has taken up a setting which needs no restart, or
	// that a backfill is due. So the kit waits, for longer where buckets warm up
	// slowly: two seconds for a pair bring the longest wait.
	lagPerWarmUp = 10
	longestLag   = 20 * time.Second
	// lookupTimeout is how long goxdcr waits for the answer to a lookup.
	lookupTimeout = 2 * time.Minute
)

// playXDCR plays trials side by side, each on buckets of its own. An error says
// that the replicator no longer starts anything.
func (t *live) playXDCR(ctx context.Context, trials []*target.Trial) (stuck error) {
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
		stuck = cmp.Or(stuck, t.stalls.count(trials[index].Err))
	}
	return stuck
}

func (t *live) playPair(ctx context.Context, lease *lease, trial *target.Trial) error {
	forward, err := t.link(ctx, xdcr.Source)
	if err != nil {
		return err
	}
	needsFrames := driver.NeedsOf(trial.Scenario).Has(driver.Frames)
	if needsFrames && forward.proxy == nil {
		return lacking(forward.noProxy)
	}
	pair := &pair{target: t, clusters: t.clusters, lease: lease, timing: t.timing}
	started := time.Now()
	if pair.buckets, err = t.openPair(ctx, lease, driver.BucketsOf(trial.Scenario)); err != nil {
		return err
	}
	pair.timing.Lag = min(max(t.timing.Lag, lagPerWarmUp*time.Since(started)), t.longestLag)
	if losesLookup(trial.Scenario) {
		pair.timing.Patience += lookupTimeout
	}
	if forward.proxy == nil {
		return driver.Play(ctx, pair, nil, trial.Scenario, trial.History)
	}
	tap := new(driver.Tap)
	pair.route = forward.proxy.Route(pair.buckets[xdcr.Target].Name, tap)
	defer pair.route.Close()
	if t.owned != nil {
		return driver.Play(ctx, ownedPair{pair}, tap, trial.Scenario, trial.History)
	}
	return driver.Play(ctx, pair, tap, trial.Scenario, trial.History)
}

// losesLookup reports whether a lookup goes unanswered on a connection that stays up.
func losesLookup(scenario *conformance.Scenario) bool {
	return slices.ContainsFunc(scenario.Steps, func(step conformance.Step) bool {
		lose, _ := step.(xdcr.Lose)
		return lose.Request == "lookup" && lose.What != "connection"
	})
}
