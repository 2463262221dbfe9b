package inprocess

import (
	"context"
	"net"

	driver "github.com/conform/conform/driver/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/jetstream"
	"github.com/conform/conform/reference/internal/knobs"
)

func playJetStream(ctx context.Context, sim *wire.Sim, k *knobs.Knobs, trial *target.Trial) error {
	needs := driver.NeedsOf(trial.Scenario)
	core := jetstream.New(jetstream.Config{Nodes: needs.Nodes, SyncAlways: needs.SyncAlways}, sim.Now, k)
	sim.Add(core)
	servers := &driver.Servers{Cluster: jetStreamCluster{sim, core, needs.Nodes}, Clock: sim, Prefix: "S"}
	return servers.PlayAlone(ctx, trial)
}

type jetStreamCluster struct {
	sim   *wire.Sim
	core  *jetstream.Cluster
	nodes int
}

func (c jetStreamCluster) Size() int { return c.nodes }

func (c jetStreamCluster) Dial(_ context.Context, node int) (net.Conn, error) {
	session, err := c.core.Connect(node)
	if err != nil {
		return nil, err
	}
	return c.sim.Dial(session), nil
}

func (c jetStreamCluster) Stop(_ context.Context, nodes []int, kill bool) error {
	for _, node := range nodes {
		if kill {
			c.core.Kill(node)
		} else {
			c.core.Shutdown(node)
		}
	}
	return nil
}

func (c jetStreamCluster) Start(_ context.Context, nodes []int) error {
	for _, node := range nodes {
		c.core.Start(node)
	}
	return nil
}
