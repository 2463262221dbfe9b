// Package nats holds the nats-server targets: those whose processes the kit
// starts, kills and restarts, and one that is already running.
package nats

import (
	"context"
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
	locators []locator
	settings settings
	programs []program
	// gate dials the servers and logs in.
	gate *endpoint
	// killedUnder holds the nats-frames scenarios during which a server was killed.
	killedUnder sync.Map
}

func newStarted(name string, given []string, locators ...locator) (target.Target, error) {
	parsed, err := parseSettings(given)
	if err != nil {
		return nil, err
	}
	gate, err := parsed.gate()
	if err != nil {
		return nil, err
	}
	t := &started{locators: locators, settings: parsed, gate: gate}
	t.Target = driver.NewTarget(driver.Options{
		Name: name, Product: product, Offers: target.Needs{driver.ThreeNodes, driver.FiveNodes, driver.SyncAlways}, Parallel: parallelBatches,
		Limited: parsed.limitStorage(), Login: t.gate.logIn, New: t.newCluster,
	})
	return t, nil
}

func (t *started) newCluster(ctx context.Context, order driver.Order) (driver.Cluster, error) {
	c, err := newCluster(t.programs, t.gate, order.Setup, t.settings.with(order.Setup), order.Lost)
	if err == nil {
		c.trials = trialsOf(ctx)
	}
	return c, err
}

func (t *started) Open(ctx context.Context) (info target.Info, err error) {
	t.programs = make([]program, len(t.locators))
	for i, locate := range t.locators {
		if t.programs[i], err = locate(ctx); err != nil {
			return info, err
		}
	}
	info, err = t.Target.Open(ctx)
	// Malformed traffic says nothing of an upgrade.
	if info.Flags = t.settings.flags(); len(t.programs) == 1 {
		info.Protocols = append(info.Protocols, frames.NATS.Name)
	}
	return info, withLoginHint(err, "NATS_USER and NATS_PASSWORD, or NATS_TOKEN")
}

func (t *started) Play(ctx context.Context, trials []*target.Trial) error {
	if trials[0].Scenario.Protocol == frames.NATS {
		return t.playFrames(ctx, trials)
	}
	return t.Target.Play(withTrials(ctx, trials), trials)
}
