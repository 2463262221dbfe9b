// Package nats holds the nats-server targets: those whose processes the kit
// starts, kills and restarts, and one that is already running.
package nats

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/frames"
	js "github.com/conform/conform/conformance/jetstream"
	driver "github.com/conform/conform/driver/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/wire"
)

const (
	product   = "nats"
	batchSize = 200
	// A batch mostly waits for elections, so more of them run than there are cores.
	parallelBatches = 12
	// firstStartLimit is short, since a server with no data has nothing to recover.
	firstStartLimit = 15 * time.Second
	// mostFailuresInARow is how many clusters may die or hang, with none lasting
	// in between, before the program counts as broken.
	mostFailuresInARow = 3
)

// started is a target that gives each batch servers of its own.
type started struct {
	name     string
	locate   func(context.Context) (program, error)
	settings settings

	program  program
	version  string
	failures atomic.Int32
}

func newStarted(name string, given []string, locate func(context.Context) (program, error)) (target.Target, error) {
	parsed, err := parseSettings(given)
	if err != nil {
		return nil, err
	}
	return &started{name: name, locate: locate, settings: parsed}, nil
}

func (t *started) Name() string { return t.name }

// Close has nothing to do, since no server outlives its batch.
func (t *started) Close() error { return nil }

func (t *started) Open(ctx context.Context) (info target.Info, err error) {
	if t.program, err = t.locate(ctx); err != nil {
		return info, err
	}
	err = t.withServers(ctx, driver.Needs{Nodes: 1}, func(ctx context.Context, servers *driver.Servers) error {
		greeting, err := servers.Probe(ctx)
		t.version = greeting.Version
		return err
	})
	return target.Info{
		Product: product, Version: t.version, Protocols: []string{js.Protocol.Name, frames.NATS.Name},
		BatchSize: batchSize, Parallel: parallelBatches, Flags: t.settings.flags(),
	}, err
}

var hasSyncInterval = conformance.Versions{From: "2.10.0"}

func (t *started) Plan(scenario *conformance.Scenario) target.Plan {
	needs := driver.NeedsOf(scenario)
	switch {
	case needs.SyncAlways && !hasSyncInterval.Contains(t.version):
		return target.Plan{Skip: "needs sync_interval, which came with nats-server 2.10"}
	case needs.CleanStops && runtime.GOOS == "windows":
		return target.Plan{Skip: "needs a clean shutdown, and Windows has no signal that asks for one"}
	}
	return target.Plan{Batch: fmt.Sprint(needs, target.Faults(scenario))}
}

func (t *started) Play(ctx context.Context, trials []*target.Trial) error {
	if trials[0].Scenario.Protocol == frames.NATS {
		return t.playFrames(ctx, trials)
	}
	played := false
	err := t.withServers(ctx, driver.NeedsOf(trials[0].Scenario), func(ctx context.Context, servers *driver.Servers) error {
		servers.Play(ctx, trials)
		played = true
		return unreachable(trials)
	})
	if err == nil {
		t.failures.Store(0)
		return nil
	}
	for _, trial := range trials {
		if !played || trial.Err != nil {
			trial.Err = err
		}
	}
	if ctx.Err() == nil && t.failures.Add(1) >= mostFailuresInARow {
		return err
	}
	return nil
}

func unreachable(trials []*target.Trial) error {
	for _, trial := range trials {
		if errors.Is(trial.Err, driver.ErrUnreachable) {
			return trial.Err
		}
	}
	return nil
}

// withServers ends use's context, with the reason, if a server exits unasked.
func (t *started) withServers(ctx context.Context, needs driver.Needs, use func(context.Context, *driver.Servers) error) (err error) {
	ctx, lost := context.WithCancelCause(ctx)
	defer lost(nil)
	c, err := newCluster(t.program, needs.Nodes, t.settings.with(needs), lost)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.remove()) }()
	if err = c.launch(ctx, c.all(), firstStartLimit); err == nil {
		err = use(ctx, &driver.Servers{Cluster: c, Clock: wire.RealTime{}, Prefix: "S", Fresh: true})
	}
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return err
}
