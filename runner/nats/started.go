// Package nats holds the nats-server targets: those whose processes the kit
// starts, kills and restarts, and one that is already running.
package nats

import (
	"context"
	"runtime"
	"sync"

	"github.com/conform/conform/conformance/frames"
	driver "github.com/conform/conform/driver/jetstream"
	"github.com/conform/conform/driver/target"
)

const (
	product         = "nats"
	parallelBatches = 12
)

// started is a target that gives each batch servers of its own.
type started struct {
	target.Target
	locate   func(context.Context) (program, error)
	settings settings
	program  program
	// gate dials the servers and logs in.
	gate *endpoint
	// killedUnder holds the nats-frames scenarios during which a server was killed.
	killedUnder sync.Map
}

func newStarted(name string, given []string, locate func(context.Context) (program, error)) (target.Target, error) {
	parsed, err := parseSettings(given)
	if err != nil {
		return nil, err
	}
	gate, err := parsed.gate()
	if err != nil {
		return nil, err
	}
	t := &started{locate: locate, settings: parsed, gate: gate}
	t.Target = driver.NewTarget(driver.Options{
		Name: name, Product: product, Offers: target.Needs{driver.ThreeNodes, driver.FiveNodes, driver.SyncAlways}, Parallel: parallelBatches,
		Limited: parsed.limitStorage(), Login: t.gate.logIn, New: t.newCluster,
	})
	return t, nil
}

func (t *started) newCluster(ctx context.Context, order driver.Order) (driver.Cluster, error) {
	c, err := newCluster(t.program, t.gate, order.Nodes, t.settings.with(order.Setup), order.Lost)
	if err == nil {
		c.trials = trialsOf(ctx)
	}
	if runtime.GOOS == "windows" {
		// This hides Stop, since Windows has no signal that asks for a clean shutdown.
		return struct{ driver.Cluster }{c}, err
	}
	return c, err
}

func (t *started) Open(ctx context.Context) (info target.Info, err error) {
	if t.program, err = t.locate(ctx); err != nil {
		return info, err
	}
	info, err = t.Target.Open(ctx)
	info.Protocols, info.Flags = append(info.Protocols, frames.NATS.Name), t.settings.flags()
	return info, withLoginHint(err, "NATS_USER and NATS_PASSWORD, or NATS_TOKEN")
}

func (t *started) Play(ctx context.Context, trials []*target.Trial) error {
	if trials[0].Scenario.Protocol == frames.NATS {
		return t.playFrames(ctx, trials)
	}
	return t.Target.Play(withTrials(ctx, trials), trials)
}
