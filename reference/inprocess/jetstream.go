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
	sim.Add(core)
	servers := &driver.Servers{Cluster: jetStreamCluster{sim, core}, Setup: setup, Clock: sim, Prefix: "S"}
	return cmp.Or(servers.Play(ctx, []*target.Trial{trial}), trial.Err)
}

type jetStreamCluster struct {
	sim  *wire.Sim
	core *jetstream.Cluster
}

func (c jetStreamCluster) Dial(_ context.Context, node int) (net.Conn, error) {
	session, err := c.core.Connect(node)
	if err != nil {
		return nil, err
	}
	return c.sim.Dial(session), nil
}

func (c jetStreamCluster) Start(_ context.Context, node int) error { c.core.Start(node); return nil }
func (c jetStreamCluster) Kill(_ context.Context, node int) error  { c.core.Kill(node); return nil }
func (c jetStreamCluster) Stop(_ context.Context, node int) error  { c.core.Shutdown(node); return nil }
func (jetStreamCluster) Close() error                              { return nil }
