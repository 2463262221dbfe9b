package inprocess

import (
	"cmp"
	"context"
	"net"

	driver "github.com/conform/conform/driver/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/jetstream"
	"github.com/conform/conform/reference/internal/knobs"
)

func playJetStream(ctx context.Context, sim *wire.Sim, k *knobs.Knobs, trial *target.Trial) error {
	setup := driver.SetupFor(trial.Scenario)
	core := jetstream.New(jetstream.Config{Nodes: setup.Nodes, SyncAlways: setup.SyncAlways}, sim.Now, k)
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	server := &mortal{core: core, mourn: end}
	sim.Add(server)
	servers := &driver.Servers{Cluster: jetStreamCluster{sim, core, server}, Setup: setup, Clock: sim, Prefix: "S"}
	lost := servers.Play(ctx, []*target.Trial{trial})
	return server.outcome(trial, cmp.Or(lost, trial.Err))
}

type jetStreamCluster struct {
	sim    *wire.Sim
	core   *jetstream.Cluster
	server *mortal
}

func (c jetStreamCluster) Dial(_ context.Context, node int) (net.Conn, error) {
	return c.server.dial(c.sim, func() (wire.Session, error) { return c.core.Connect(node) })
}

func (c jetStreamCluster) Start(_ context.Context, node int) error { return c.on(node, c.core.Start) }
func (c jetStreamCluster) Kill(_ context.Context, node int) error  { return c.on(node, c.core.Kill) }
func (c jetStreamCluster) Stop(_ context.Context, node int) error  { return c.on(node, c.core.Shutdown) }
func (jetStreamCluster) Close() error                              { return nil }

func (c jetStreamCluster) on(node int, act func(int)) error {
	c.server.whileAlive(func() { act(node) })
	return c.server.death
}
