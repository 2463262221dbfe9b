package dcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/internal/fake"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/wire"
)

// fakeServer takes sets, and answers a stream request with those so far. Its
// faults have no effect.
type fakeServer struct {
	Target
	sim *wire.Sim
	// tamper may change the answer to a request.
	tamper func(on *fake.Session, request *mcbp.Frame, answer []mcbp.Frame) []mcbp.Frame

	sessions  []*fake.Session
	mutations []mcbp.Frame
	calls     []string
}

var fakeLog = mcbp.FailoverLog{{UUID: 7}}.Append(nil)

func (s *fakeServer) called(call string) error { s.calls = append(s.calls, call); return nil }

func (s *fakeServer) Purge(context.Context) error       { return s.called("purge") }
func (s *fakeServer) Evict(context.Context) error       { return s.called("evict") }
func (s *fakeServer) DropCursors(context.Context) error { return errors.New("no permission") }

func (s *fakeServer) HoldBackfills(_ context.Context, held bool) error {
	return s.called(fmt.Sprint("hold ", held))
}

func (s *fakeServer) Dial(context.Context) (net.Conn, error) {
	var session *fake.Session
	session = fake.Memcached(func(request *mcbp.Frame) []mcbp.Frame {
		answer := s.answer(request)
		if s.tamper != nil {
			answer = s.tamper(session, request, answer)
		}
		return answer
	})
	s.sessions = append(s.sessions, session)
	return s.sim.Dial(session), nil
}

func (s *fakeServer) answer(request *mcbp.Frame) []mcbp.Frame {
	reply, high := request.Reply(memd.StatusSuccess), uint64(len(s.mutations))
	switch request.Opcode {
	case mcbp.CmdGetFailoverLog:
		reply.Value = fakeLog
	case memd.CmdGetMeta:
		reply.Status = memd.StatusKeyNotFound
	case memd.CmdDcpControl:
		_ = s.called(string(request.Key) + "=" + string(request.Value))
	case memd.CmdSet:
		reply.CAS, reply.Extras = high+1, mcbp.Token{Seqno: high + 1}.Append(nil)
		s.mutations = append(s.mutations, mcbp.Frame{
			Opcode: memd.CmdDcpMutation, CAS: reply.CAS, Key: slices.Clone(request.Key), Value: slices.Clone(request.Value),
			Datatype: mcbp.JSON, Extras: mcbp.Mutation{Seqno: high + 1, Rev: 1}.Append(nil),
		})
	case memd.CmdStat:
		var stats []mcbp.Frame
		for name, value := range map[string]uint64{"vb_0:high_seqno": high, "vb_0:last_persisted_seqno": high, "vb_0:purge_seqno": 0} {
			stat := reply
			stat.Key, stat.Value = []byte(name), fmt.Append(nil, value)
			stats = append(stats, stat)
		}
		return append(stats, reply)
	case memd.CmdDcpStreamReq:
		reply.Value = fakeLog
		start := must.Get(mcbp.ParseStreamRequest(request.Extras)).Start
		marker := mcbp.Frame{Opcode: memd.CmdDcpSnapshotMarker}
		marker.Extras, marker.Value = mcbp.Marker{Start: start, End: high, Flags: mcbp.MarkerMemory}.Encode(nil)
		answer := append([]mcbp.Frame{reply, marker}, s.mutations[start:]...)
		for i := range answer {
			answer[i].Opaque = request.Opaque
		}
		return answer
	default:
	}
	return []mcbp.Frame{reply}
}

// scenarioOf takes steps with semicolons between them.
func scenarioOf(steps string) *conformance.Scenario {
	return must.Get(conformance.Parse("test", []byte("protocol dcp\n"+strings.ReplaceAll(steps, ";", "\n")), dcp.Protocol))
}

// play returns the first broken rule, or else the verdict, and its words.
func (s *fakeServer) play(t *testing.T, scenario *conformance.Scenario) string {
	t.Helper()
	s.sim = wire.NewSim()
	site := Site{Target: s, Clock: s.sim, VBuckets: 1, Patience: Patience{Reply: 2 * time.Second, Quiet: time.Millisecond, Provocation: 5 * time.Second}}
	history := conformance.NewHistory(scenario, nil)
	err := Play(t.Context(), site, scenario, history)
	if slices.ContainsFunc(s.sessions, func(session *fake.Session) bool { return !session.Ended() }) {
		t.Error("a connection was left open")
	}
	switch judgement := history.Judge(nil); {
	case judgement.Findings != nil:
		return strings.TrimPrefix(judgement.Findings[0].Rule, "dcp/") + ": " + judgement.Findings[0].Message
	case err != nil:
		return "error: " + err.Error()
	default:
		return string(judgement.Verdict) + ": " + judgement.Reason
	}
}

func TestWhatAServerDoesReachesTheVerdict(t *testing.T) {
	type frames = []mcbp.Frame
	type quirk = func(s *fakeServer, on *fake.Session, answer frames) frames
	refusing := func(times int) quirk {
		return func(_ *fakeServer, _ *fake.Session, answer frames) frames {
			if times--; times < 0 {
				return answer
			}
			return frames{answer[0].Reply(memd.StatusTmpFail)}
		}
	}
	garbage := func(_ *fakeServer, on *fake.Session, _ frames) frames { on.Say(make([]byte, 24)); return nil }
	for name, test := range map[string]struct {
		at    memd.CmdCode
		quirk quirk
		want  string
	}{
		"all is well":             {memd.CmdGet, nil, "pass"},
		"not ready at first":      {memd.CmdDcpStreamReq, refusing(3), "pass"},
		"never ready":             {memd.CmdDcpStreamReq, refusing(1 << 30), "inconclusive: stream requests were answered with"},
		"no answer":               {memd.CmdDcpStreamReq, func(*fakeServer, *fake.Session, frames) frames { return nil }, "one-response: STREAM_REQUEST got no response"},
		"a stream that stops":     {memd.CmdDcpStreamReq, func(_ *fakeServer, _ *fake.Session, a frames) frames { return a[:len(a)-1] }, "consistent-snapshot"},
		"garbage to the consumer": {memd.CmdDcpStreamReq, garbage, "negotiated-format"},
		"garbage to the writer":   {memd.CmdSet, garbage, "negotiated-format"},
		"a hang-up": {memd.CmdDcpStreamReq, func(_ *fakeServer, on *fake.Session, _ frames) frames {
			on.Hangup()
			return nil
		}, "one-response: the producer hung up"},
		"but the server's death is no fault of DCP": {memd.CmdDcpStreamReq, func(s *fakeServer, on *fake.Session, _ frames) frames {
			s.sessions[0].Hangup()
			on.Hangup()
			return nil
		}, "error: NOOP"},
		"someone else writes too": {memd.CmdSet, func(s *fakeServer, _ *fake.Session, answer frames) frames {
			s.mutations = append(s.mutations, mcbp.Frame{})
			return answer
		}, "inconclusive: one change took the vbucket from seqno 1 to 3"},
	} {
		server := &fakeServer{}
		server.tamper = func(on *fake.Session, request *mcbp.Frame, answer frames) frames {
			if request.Opcode != test.at {
				return answer
			}
			return test.quirk(server, on, answer)
		}
		if got := server.play(t, scenarioOf("set j; set k; stream; read; expect holds=j,k")); !strings.HasPrefix(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestStepsBecomeCallsAndNothingPassesUnproven(t *testing.T) {
	const noops = "enable_noop=true"
	for steps, want := range map[string]struct{ calls, outcome string }{
		"connect buffer=500 noop=20 end-on-close=true": {calls: noops + " set_noop_interval=20 connection_buffer_size=500 send_stream_end_on_client_close_stream=true"},
		"hold-backfills; stream":                       {calls: "hold true " + noops + " hold false"},
		"stream; purge":                                {calls: noops + " purge"},
		"evict":                                        {outcome: "inconclusive"},
		"stream; drop-cursors":                         {calls: noops, outcome: "error: no permission"},
		"stream; read; expect holds=j":                 {calls: noops, outcome: "expectation: unexpected documents"},
		"create-scope s; checkpoint; failover":         {outcome: "skipped: needs collections (from 7.0.0); " + string(Checkpoints+"; "+Branches)},
	} {
		server := &fakeServer{}
		outcome := server.play(t, scenarioOf("set j; set k;"+steps))
		if calls := strings.Join(server.calls, " "); !strings.HasPrefix(outcome, cmp.Or(want.outcome, "pass")) || want.calls != "" && calls != want.calls {
			t.Errorf("%s: got %q after %q, want %+v", steps, outcome, calls, want)
		}
	}
}

type forgottenStep struct{}

func (forgottenStep) Verb() string { return "forgotten" }

func TestAStepThatNobodyHandlesIsAnError(t *testing.T) {
	scenario := scenarioOf("set k")
	scenario.Steps = append(scenario.Steps, forgottenStep{})
	if got := new(fakeServer).play(t, scenario); !strings.HasSuffix(got, `no driver plays "forgotten"`) {
		t.Errorf("got %q", got)
	}
}

func TestAKeyGetsASuffixThatPutsItInItsVBucket(t *testing.T) {
	for vbucket := range uint16(16) {
		w := newWriter(&player{site: Site{VBucket: vbucket, VBuckets: 16}}, nil)
		if at := w.address("k"); mcbp.VBucketOf([]byte(at.Key), 16) != vbucket || at.VBucket != vbucket || at.Key[0] != 'k' {
			t.Errorf("for vbucket %d got %+v", vbucket, at)
		}
	}
}

// delayed is a wire.Core that does one thing at a time of the simulation.
type delayed struct {
	sim *wire.Sim
	at  time.Time
	do  func()
}

func (d *delayed) NextTimer() (time.Time, bool) { return d.at, d.do != nil }

func (d *delayed) Step() bool {
	due := d.do != nil && !d.sim.Now().Before(d.at)
	if due {
		d.do()
		d.do = nil
	}
	return due
}

func TestASlowStreamIsStuckOnlyIfNewOnesAreQuick(t *testing.T) {
	for probeDelay, want := range map[time.Duration]string{0: "consistent-snapshot", 1500 * time.Millisecond: "pass"} {
		server, delay := &fakeServer{}, 7*time.Second
		server.tamper = func(on *fake.Session, request *mcbp.Frame, answer []mcbp.Frame) []mcbp.Frame {
			if request.Opcode != memd.CmdDcpStreamReq {
				return answer
			}
			server.sim.Add(&delayed{server.sim, server.sim.Now().Add(delay), func() {
				for _, frame := range answer[1:] {
					on.Say(frame.Append(nil))
				}
			}})
			delay = probeDelay
			return answer[:1]
		}
		if got := server.play(t, scenarioOf("set k; stream; read")); !strings.HasPrefix(got, want) {
			t.Errorf("with new streams taking %v: got %q, want %q", probeDelay, got, want)
		}
	}
}

func TestAPurgeIsSoonGivenUpDuringAnEphemeralBackfill(t *testing.T) {
	const usual = "inconclusive: purge_seqno did not reach the tombstone at 2 within 5s"
	for _, test := range []struct{ bucket, state, want string }{
		{"ephemeral", "backfilling", "inconclusive: during a backfill, purge_seqno did not reach the tombstone at 2 within 500ms"},
		{"ephemeral", "in-memory", usual},
		{"persistent", "backfilling", usual},
	} {
		server, consumer := &fakeServer{}, ""
		server.tamper = func(_ *fake.Session, request *mcbp.Frame, answer []mcbp.Frame) []mcbp.Frame {
			switch {
			case request.Opcode == memd.CmdDcpOpenConnection:
				consumer = string(request.Key)
			case request.Opcode == memd.CmdDelete:
				server.mutations = append(server.mutations, mcbp.Frame{})
			case request.Opcode == memd.CmdStat && string(request.Key) == "dcp":
				answer[0].Key, answer[0].Value = []byte("eq_dcpq:"+consumer+":stream_0_state"), []byte(test.state)
			}
			return answer
		}
		got := server.play(t, scenarioOf("bucket type="+test.bucket+"; connect; set k; delete k; set j; purge"))
		if got != test.want {
			t.Errorf("%s and %s: got %q, want %q", test.bucket, test.state, got, test.want)
		}
	}
}
