package couchbase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/xdcr"
	driver "github.com/conform/conform/driver/xdcr"
	"github.com/conform/conform/reference"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
	"github.com/conform/conform/runner/couchbase/internal/goxdcr"
	"github.com/conform/conform/runner/target"
)

const (
	// A scenario mostly waits, so far more of them run than there are cores.
	parallelScenarios = 32
	processesPerCore  = 12
	// mostNodes is as many as a scenario can ask for.
	mostNodes = 3
)

// replicator is a goxdcr binary as a target. Each scenario gets two clusters
// and processes of its own, so it can kill them, and waits for no other.
type replicator struct {
	path       string
	settings   url.Values
	firstStart time.Duration
	timing     driver.Timing

	program   *goxdcr.Program
	offer     offer
	processes *semaphore.Weighted
	stalls    stalls
}

// Goxdcr returns a goxdcr binary as a target, which runs between buckets of the
// reference. Each setting, such as "preReplicateVBMasterCheck=false", becomes a
// default of its replications. It starts nothing yet.
func Goxdcr(path string, settings ...string) (target.Target, error) {
	if path == "" {
		return nil, errors.New("goxdcr-bin: needs the path of a goxdcr binary")
	}
	t := &replicator{path: path, settings: url.Values{}, firstStart: goxdcr.FirstStartLimit, timing: xdcrTiming}
	t.timing.ManifestPoll = 2 * goxdcr.ManifestPoll
	for _, line := range settings {
		name, value, err := parseSetting(line)
		if err != nil {
			return nil, err
		}
		if isScenarioSetting(name) {
			return nil, fmt.Errorf("the server setting %s is one that the kit makes itself", name)
		}
		t.settings.Set(name, value)
	}
	return t, nil
}

func (t *replicator) Name() string { return "goxdcr-bin:" + t.path }

// Close has nothing to do, since no process outlives its scenario.
func (t *replicator) Close() error { return nil }

func (t *replicator) Open(ctx context.Context) (info target.Info, err error) {
	if t.program, err = goxdcr.Examine(ctx, t.path, t.settings, t.firstStart); err != nil {
		return info, err
	}
	t.offer = offer{
		xdcrVersion: cluster.Version(t.program.ClusterVersion), enterprise: true, nodes: mostNodes, ownsReplicator: true,
		draftVectors: t.program.ClusterVersion != string(t.program.Version),
	}
	t.processes = semaphore.NewWeighted(int64(processesPerCore * runtime.GOMAXPROCS(0)))
	info = target.Info{Product: "couchbase", Version: string(t.program.Version), Protocols: []string{xdcr.Protocol.Name}, Parallel: parallelScenarios}
	for _, name := range slices.Sorted(maps.Keys(t.settings)) {
		info.Flags = append(info.Flags, settingFlag(name, t.settings.Get(name))...)
	}
	return info, nil
}

func (t *replicator) Plan(scenario *conformance.Scenario) target.Plan {
	return t.offer.planXDCR(scenario)
}

func (t *replicator) Play(ctx context.Context, trials []*target.Trial) error {
	for _, trial := range trials {
		if err := t.play(ctx, trial); err != nil {
			trial.Err = err
		}
		if err := t.stalls.count(trial.Err); err != nil {
			return err
		}
	}
	return nil
}

func (t *replicator) play(ctx context.Context, trial *target.Trial) (err error) {
	nodes, origins := driver.BucketsOf(trial.Scenario).Nodes, 1
	if isTwoWay(trial.Scenario) {
		origins = 2
	}
	if err := t.processes.Acquire(ctx, int64(nodes*origins)); err != nil {
		return err
	}
	defer t.processes.Release(int64(nodes * origins))
	var servers [2]*reference.Server
	owned := &owned{plainSources: t.program.PlainSources, pinned: t.settings}
	for side := range origins {
		started, failure := t.program.Start(ctx, nodes)
		if failure != nil {
			return failure
		}
		defer started.Close()
		bound, release := started.Bind(ctx)
		defer release()
		defer func() { err = started.Explain(ctx, cmp.Or(err, trial.Err)) }()
		ctx, servers[side] = bound, started.Server
		owned.source = cmp.Or(owned.source, started)
	}
	if servers[xdcr.Target] == nil {
		if servers[xdcr.Target], err = t.program.Serve(nodes); err != nil {
			return err
		}
		defer servers[xdcr.Target].Close()
	}
	owned.servers = servers
	return t.playBetween(ctx, owned, trial)
}

// playBetween treats the two sides as it would any running clusters.
func (t *replicator) playBetween(ctx context.Context, owned *owned, trial *target.Trial) error {
	source, remote := owned.servers[xdcr.Source], owned.servers[xdcr.Target]
	clusters, err := newLive(Options{
		URL: source.CouchbaseURL, Username: source.Username, Password: source.Password,
		Remote: remote.CouchbaseURL, RemotePassword: remote.Password, AllowClusterChanges: true,
	})
	if err != nil {
		return err
	}
	// These buckets need no warming up, so that says nothing of the replicator.
	clusters.timing, clusters.longestLag, clusters.owned = t.timing, t.timing.Lag, owned
	defer clusters.hangUp()
	if _, err = clusters.Open(ctx); err == nil {
		err = clusters.Play(ctx, []*target.Trial{trial})
	}
	return err
}
