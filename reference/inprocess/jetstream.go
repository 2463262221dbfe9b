package inprocess

import (
	"cmp"
	"context"
	"net"
	"time"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"

	driver "github.com/conform/conform/driver/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/jetstream"
	"github.com/conform/conform/reference/internal/knobs"
)

var timed = conformance.Shape{"stream.max-age|update.max-age|publish.ttl|consumer.ack-wait|consumer.backoff|nak.delay"}

var overlapping = conformance.Shape{"publish.async|purge.async|delete.async|kv.async|pull.async|ack.async"}

// freezer lets the reference freeze now and then before it reads a request, and once
// for ten seconds.
func freezer(k *knobs.Knobs) func() time.Duration {
	const odds = 128
	freezes := []time.Duration{0, 200 * time.Millisecond, 400 * time.Millisecond, 1200 * time.Millisecond, 10 * time.Second}
	return func() (freeze time.Duration) {
		if at := k.Race(odds); at < len(freezes) {
			if freeze = freezes[at]; freeze == 10*time.Second {
				freezes = freezes[:at]
			}
		}
		return freeze
	}
}

// jetStreamPlayer is told whether to restart the nodes as a target with two releases does.
func jetStreamPlayer(upgrades bool) player {
	return func(ctx context.Context, sim *wire.Sim, k *knobs.Knobs, trial *target.Trial) (err error) {
		for _, setup := range driver.SetupsFor(trial.Scenario) {
			if err == nil && trial.Err == nil && !trial.History.Failed() {
				err = playJetStreamOn(ctx, sim, k, &driver.Servers{Setup: setup, Clock: sim, Prefix: "S", Upgrades: upgrades}, trial)
			}
		}
		return err
	}
}

func playJetStreamOn(ctx context.Context, sim *wire.Sim, k *knobs.Knobs, servers *driver.Servers, trial *target.Trial) error {
	setup := servers.Setup
	core := jetstream.New(jetstream.Config{Nodes: setup.Nodes, SyncAlways: setup.SyncAlways}, sim.Now, k)
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	server := &mortal{core: core, mourn: end}
	sim.Add(server)
	cluster := jetStreamCluster{sim: sim, core: core, server: server, syncsAlways: setup.SyncAlways}
	if trial.Scenario.Has(conformance.Shape{"stream.max-age|update.max-age|publish.ttl"}) {
		cluster.downtime = func() time.Duration { return time.Duration(k.Race(4)) * 500 * time.Millisecond }
	}
	// An expect step counts on how little time passes.
	if trial.Scenario.Has(timed) && !trial.Scenario.Has(conformance.Shape{"expect"}) {
		cluster.freeze = freezer(k)
	}
	if trial.Scenario.Has(overlapping) {
		cluster.backlog = &backlog{knobs: k}
		sim.Add(cluster.backlog)
	}
	servers.Cluster = cluster
	lost := servers.Play(ctx, []*target.Trial{trial})
	return server.outcome(trial, cmp.Or(lost, trial.Err))
}

type jetStreamCluster struct {
	sim         *wire.Sim
	core        *jetstream.Cluster
	server      *mortal
	syncsAlways bool
	// downtime, if not nil, says how long a start takes, so that messages expire meanwhile.
	downtime func() time.Duration
	// backlog, if not nil, lets the requests of different connections overtake each other.
	backlog *backlog
	// freeze, if not nil, says how long the next request waits.
	freeze func() time.Duration
}

func (c jetStreamCluster) Dial(ctx context.Context, node int) (net.Conn, error) {
	conn, err := c.server.dial(c.sim, func() (wire.Session, error) { return c.core.Connect(node) })
	if err == nil && c.backlog != nil {
		conn = queuedConn{conn, c.backlog}
	}
	if err != nil || c.freeze == nil {
		return conn, err
	}
	return freezingConn{conn, func() error { return c.sim.Sleep(context.WithoutCancel(ctx), c.freeze()) }}, nil
}

type freezingConn struct {
	net.Conn
	freeze func() error
}

func (c freezingConn) Write(p []byte) (int, error) {
	if err := c.freeze(); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

func (c jetStreamCluster) Start(ctx context.Context, node int) error {
	if c.downtime != nil {
		if err := c.sim.Sleep(ctx, c.downtime()); err != nil {
			return err
		}
	}
	return c.on(node, c.core.Start)
}

func (c jetStreamCluster) Kill(_ context.Context, node int) error { return c.on(node, c.core.Kill) }
func (c jetStreamCluster) Stop(_ context.Context, node int) error { return c.on(node, c.core.Shutdown) }
func (jetStreamCluster) Close() error                             { return nil }

func (c jetStreamCluster) Pause(_ context.Context, node int) error  { return c.on(node, c.core.Pause) }
func (c jetStreamCluster) Resume(_ context.Context, node int) error { return c.on(node, c.core.Resume) }

func (c jetStreamCluster) Link(_ context.Context, a, b int, up bool) error {
	return c.on(a, func(a int) { c.core.Link(a, b, up) })
}

func (c jetStreamCluster) CutPower(_ context.Context, node int) error {
	return c.on(node, c.core.CutPower)
}
func (c jetStreamCluster) WriteBack(context.Context) error {
	return c.on(0, func(int) { c.core.WriteBack() })
}
func (c jetStreamCluster) SyncsAlways() bool { return c.syncsAlways }

func (c jetStreamCluster) Damage(_ context.Context, node int, damage js.Damage) (paths []string, err error) {
	harm := jetstream.OtherHarm
	switch {
	case damage.How == "flip" && (damage.File == "block" || damage.File == js.All):
		harm = jetstream.FlippedBit
	case damage.File == "block":
		harm = jetstream.CutBlock
	}
	err = c.on(node, func(node int) { paths = c.core.Damage(node, harm) })
	return paths, err
}

// Install has nothing to do, since the reference has one release.
func (jetStreamCluster) Install(context.Context, int, int) error { return nil }

func (c jetStreamCluster) on(node int, act func(int)) error {
	c.backlog.flush()
	c.server.whileAlive(func() { act(node) })
	return c.server.death
}
