package inprocess

import (
	"bytes"
	"cmp"
	"context"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	driver "github.com/conform/conform/driver/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/jetstream"
	"github.com/conform/conform/reference/internal/knobs"
)

// natsMessage is one operation on its way from the reference to the driver.
type natsMessage struct {
	natswire.Op
	kind string
	// recovering says that a cluster is being read after a fault, an election or an update.
	recovering bool
}

// natsFate is what a relay sends in a message's place.
type natsFate struct {
	ops []natswire.Op
	// late sends them after the next message, and cut ends the connection instead.
	late, cut bool
}

func (m natsMessage) unchanged() natsFate { return natsFate{ops: []natswire.Op{m.Op}} }

// natsRelay stands between a correct cluster and the driver.
type natsRelay struct {
	jetStreamCluster
	meddle     func(natsMessage) natsFate
	recovering bool
}

// jetStreamScenario takes steps with semicolons between them.
func jetStreamScenario(steps string) *conformance.Scenario {
	return must.Get(conformance.Parse("test", []byte("protocol jetstream\n"+strings.ReplaceAll(steps, ";", "\n")), js.Protocol))
}

// playBehindRelay judges by the rules alone, with no reference to compare with.
func playBehindRelay(t *testing.T, scenario *conformance.Scenario, meddle func(natsMessage) natsFate) conformance.Judgement {
	sim, setup := wire.NewSim(), driver.SetupFor(scenario)
	core := jetstream.New(jetstream.Config{Nodes: setup.Nodes}, sim.Now, &knobs.Knobs{})
	sim.Add(core)
	servers := &driver.Servers{Cluster: &natsRelay{jetStreamCluster: jetStreamCluster{sim: sim, core: core, server: newMortal(core)}, meddle: meddle}, Setup: setup, Clock: sim, Prefix: "S"}
	trial := &target.Trial{Scenario: scenario, History: conformance.NewHistory(scenario, nil)}
	if err := cmp.Or(servers.Play(t.Context(), []*target.Trial{trial}), trial.Err); err != nil && !trial.History.Failed() {
		return conformance.Judgement{Verdict: conformance.Error, Reason: err.Error()}
	}
	return trial.History.Judge(nil)
}

func (r *natsRelay) Kill(ctx context.Context, node int) error {
	r.recovering = true
	return r.jetStreamCluster.Kill(ctx, node)
}

func (r *natsRelay) Dial(ctx context.Context, node int) (net.Conn, error) {
	conn, err := r.jetStreamCluster.Dial(ctx, node)
	return &natsRelayConn{Conn: conn, relay: r, down: natswire.Parser{FromServer: true}, kinds: map[string]string{}}, err
}

type natsRelayConn struct {
	net.Conn
	relay    *natsRelay
	up, down natswire.Parser
	// kinds has the kind of reply for each inbox.
	kinds       map[string]string
	ready, late []byte
}

// The kit's own requests, which no step names.
const (
	probeReply    = "probe reply"
	consumerReply = "consumer reply"
	cleanupReply  = "cleanup reply"
	delivery      = "delivery"
)

// What belongs to a scenario's own consumer, which is called c.
const (
	durableReply = "durable reply"
	auditReply   = "audit reply"
	pullStatus   = "pull status"
	pulled       = "pulled"
)

func kindOfReplyTo(request natswire.Op) string {
	for subject, kind := range map[string]string{
		natswire.APIDurableCreate: durableReply, natswire.APIConsumerInfo: auditReply, natswire.APIConsumerNext: pullStatus,
		natswire.APIConsumerDelete: "delete-consumer reply", "$JS.ACK.": "ack reply",
	} {
		if strings.HasPrefix(request.Subject, subject) && slices.Contains(strings.Split(request.Subject, "."), "c") {
			return kind
		}
	}
	for subject, kind := range map[string]string{
		natswire.APIStreamCreate: "create reply", natswire.APIStreamUpdate: "update reply", natswire.APIStreamPurge: "purge reply",
		natswire.APIMessageGet: "get reply", natswire.APIDirectGet: "direct reply", natswire.APIMessageDelete: "delete reply",
		natswire.APIStepDown: "stepdown reply", natswire.APIStreamInfo: "info reply",
		natswire.APIConsumerCreate: consumerReply, natswire.APIConsumerInfo: consumerReply, natswire.APIConsumerDelete: cleanupReply,
	} {
		if strings.HasPrefix(request.Subject, subject) {
			if bytes.Contains(request.Payload, []byte(`"subjects_filter":">"`)) {
				return probeReply
			}
			return kind
		}
	}
	return "publish reply"
}

func (c *natsRelayConn) Write(p []byte) (int, error) {
	c.up.Feed(p)
	for op, ok, _ := c.up.Next(); ok; op, ok, _ = c.up.Next() {
		if op.Kind != natswire.Pub {
			continue
		}
		kind := kindOfReplyTo(op)
		if c.kinds[op.Reply] = kind; !slices.Contains([]string{probeReply, consumerReply, cleanupReply, auditReply}, kind) {
			c.relay.recovering = kind == "update reply" || kind == "stepdown reply"
		}
	}
	return c.Conn.Write(p)
}

func (c *natsRelayConn) Read(p []byte) (int, error) {
	for len(c.ready) == 0 {
		op, ok, _ := c.down.Next()
		if !ok {
			n, err := c.Conn.Read(p)
			if c.down.Feed(p[:n]); err != nil {
				return 0, err
			}
			continue
		}
		kind := cmp.Or(map[natswire.Kind]string{natswire.Info: "INFO", natswire.Pong: "PONG"}[op.Kind], c.kinds[op.Subject], delivery)
		if about, _ := natswire.ParseDelivery(op.Reply); about.Consumer == "c" {
			kind = pulled
		}
		fate := c.relay.meddle(natsMessage{Op: op, kind: kind, recovering: c.relay.recovering})
		var sent []byte
		for _, op := range fate.ops {
			sent = natswire.Append(sent, op)
		}
		switch {
		case fate.cut:
			_ = c.Close()
		case fate.late:
			c.late = append(c.late, sent...)
		default:
			c.ready, c.late = slices.Concat(sent, c.late), nil
		}
	}
	n := copy(p, c.ready)
	c.ready = c.ready[n:]
	return n, nil
}

func TestAWrongReadIsNotForgotten(t *testing.T) {
	for _, stream := range []string{"", "stream replicas=3;", "stream replicas=3; publish c; crash n1;"} {
		changed := false
		got := playBehindRelay(t, jetStreamScenario(stream+"publish a; publish b"), func(m natsMessage) natsFate {
			if m.kind == delivery && !changed {
				m.Payload, changed = []byte("XX"), true
			}
			return m.unchanged()
		})
		if len(got.Findings) != 1 || got.Findings[0].Rule != "jetstream/no-lost-message" || !strings.Contains(got.Findings[0].Message, `"XX"`) {
			t.Errorf("%q: got %+v", stream, got)
		}
	}
}

func TestRequestsThatAreNeverAnsweredProveNothing(t *testing.T) {
	for kind, step := range map[string]string{
		"publish reply": "publish b; expect messages=1,2", "purge reply": "purge", "delete reply": "delete 1", "get reply": "get 1",
		"direct reply": "get 1 direct=true", "info reply": "info", "update reply": "update max-msgs=5", "stepdown reply": "stepdown",
	} {
		for _, replicas := range []string{"1", "3"} {
			scenario := jetStreamScenario("stream allow-direct=true replicas=" + replicas + "; publish a;" + step)
			got := playBehindRelay(t, scenario, func(m natsMessage) natsFate { return natsFate{ops: m.unchanged().ops, cut: m.kind == kind} })
			if got.Verdict != conformance.Inconclusive || !strings.Contains(got.Reason, "answered") {
				t.Errorf("with %s replicas and no %s: got %+v", replicas, kind, got)
			}
		}
	}
}

func TestASealIsNotSentTwice(t *testing.T) {
	replies := 0
	got := playBehindRelay(t, jetStreamScenario("publish a; update sealed=true"), func(m natsMessage) natsFate {
		if m.kind == "update reply" {
			replies++
		}
		return natsFate{ops: m.unchanged().ops, cut: m.kind == "update reply" && replies == 1}
	})
	if replies != 1 || got.Verdict != conformance.Inconclusive {
		t.Errorf("after %d updates: got %+v", replies, got)
	}
}

// BenchmarkLimits reports how much longer 100,000 publishes take under a limit,
// in the reference and the judge together.
func BenchmarkLimits(b *testing.B) {
	publishes := strings.Repeat(";publish b count=10000", 2) + strings.Repeat(";publish a count=10000", 8)
	seconds := func(b *testing.B, stream string) float64 {
		scenario, before := jetStreamScenario(stream+publishes), b.Elapsed()
		trial := &target.Trial{Scenario: scenario, History: conformance.NewHistory(scenario, nil)}
		if err := jetStreamPlayer(false)(b.Context(), wire.NewSim(), &knobs.Knobs{}, trial); err != nil || trial.History.Judge(nil).Verdict != conformance.Pass {
			b.Fatal(err, trial.History.Judge(nil))
		}
		return (b.Elapsed() - before).Seconds()
	}
	for _, limit := range []string{"max-msgs=50000", "max-msgs-per-subject=40000", "max-bytes=4000000"} {
		b.Run(limit, func(b *testing.B) {
			for b.Loop() {
				limited := seconds(b, "stream "+limit)
				b.ReportMetric(limited, "s")
				b.ReportMetric(limited/seconds(b, "stream"), "x-unlimited")
			}
		})
	}
}
