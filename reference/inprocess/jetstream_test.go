package inprocess

import (
	"bytes"
	"cmp"
	"context"
	"net"
	"testing"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	driver "github.com/conform/conform/driver/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/jetstream"
	"github.com/conform/conform/reference/internal/knobs"
)

// overloaded is a cluster that meets the first purge as one short of CPU may.
type overloaded struct {
	jetStreamCluster
	onPurge func(conn *overloadedConn, request []byte)
	met     bool
}

type overloadedConn struct {
	net.Conn
	cluster *overloaded
	// held goes out before the next write, and injected comes in with the next read.
	held, injected []byte
}

func (o *overloaded) Dial(ctx context.Context, node int) (net.Conn, error) {
	conn, err := o.jetStreamCluster.Dial(ctx, node)
	return &overloadedConn{Conn: conn, cluster: o}, err
}

func (c *overloadedConn) Write(p []byte) (int, error) {
	if !c.cluster.met && bytes.Contains(p, []byte(natswire.APIStreamPurge)) {
		c.cluster.met = true
		c.cluster.onPurge(c, p)
		return len(p), nil
	}
	if c.held != nil {
		_, _ = c.Conn.Write(c.held)
		c.held = nil
		c.cluster.sim.Settle()
	}
	return c.Conn.Write(p)
}

func (c *overloadedConn) Read(p []byte) (int, error) {
	if n := copy(p, c.injected); n > 0 {
		c.injected = c.injected[n:]
		return n, nil
	}
	return c.Conn.Read(p)
}

func TestAnOverloadedServerRaisesNoAlarm(t *testing.T) {
	for name, test := range map[string]struct {
		stream  js.Stream
		onPurge func(*overloadedConn, []byte)
	}{
		"the reply comes during a ping": {js.Stream{Replicas: 1}, func(c *overloadedConn, request []byte) { c.held = bytes.Clone(request) }},
		"a follower refuses what the leader carries out": {js.Stream{Replicas: 3}, func(c *overloadedConn, request []byte) {
			c.held = bytes.Clone(request)
			refusal := []byte(`{"error":{"code":503,"err_code":10008}}`)
			c.injected = natswire.Append(nil, natswire.Op{Kind: natswire.Msg, Subject: string(bytes.Fields(request)[2]), SID: "1", Payload: refusal})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			scenario := &conformance.Scenario{Protocol: js.Protocol, Steps: []conformance.Step{test.stream, js.Publish{Subject: "a"}, js.Purge{}}}
			sim := wire.NewSim()
			core := jetstream.New(jetstream.Config{Nodes: test.stream.Replicas}, sim.Now, &knobs.Knobs{})
			sim.Add(core)
			cluster := &overloaded{jetStreamCluster: jetStreamCluster{sim: sim, core: core, server: newMortal(core)}, onPurge: test.onPurge}
			trial := &target.Trial{Scenario: scenario, History: conformance.NewHistory(scenario, nil)}
			err := cmp.Or((&driver.Servers{Cluster: cluster, Setup: driver.SetupFor(scenario), Clock: sim, Prefix: "S"}).Play(t.Context(), []*target.Trial{trial}), trial.Err)
			if judgement := trial.History.Judge(nil); err != nil || !cluster.met || judgement.Verdict != conformance.Pass {
				t.Errorf("error %v, purge met %v, judgement %+v", err, cluster.met, judgement)
			}
		})
	}
}
