package passive_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/passive"
	"github.com/conform/conform/internal/flow"
	"github.com/conform/conform/internal/mcbp"
)

const (
	markerBytes, documentBytes = 44, 69
	noops, window, oso         = "enable_noop=true", "connection_buffer_size=100", "enable_out_of_order_snapshots=true"
)

type trial struct {
	want string
	act  func(*script)
}

var producerTrials = map[string]trial{
	"a second response": {"dcp/one-response", streaming(func(s *script) {
		s.down(mcbp.Frame{Magic: mcbp.Response, Opcode: memd.CmdDcpStreamReq, Opaque: s.opaque})
	})},
	"a stray reply to plain KV": {"dcp/one-response", func(s *script) {
		s.hello()
		s.down(mcbp.Frame{Magic: mcbp.Response, Opcode: memd.CmdGet, Value: []byte(secretValue)})
	}},
	"no response":                {"dcp/one-response?", opened(func(s *script) { s.up(mcbp.Frame{Opcode: memd.CmdDcpCloseStream}); s.wait(time.Minute) })},
	"an unknown uuid accepted":   {"dcp/request-decision", opened(func(s *script) { s.accept(at(0xc, 1), oneBranch) })},
	"a lost branch accepted":     {"dcp/request-decision", opened(func(s *script) { s.accept(at(oldBranch, 3), twoBranches) })},
	"a roll forward":             {"dcp/request-decision", opened(func(s *script) { s.rollBack(at(oldBranch, 3), 4) })},
	"a refused stream that runs": {"dcp/request-isolation", opened(func(s *script) { s.ask(at(0, 0), memd.StatusNotMyVBucket, nil); s.snapshot(0, 1) })},
	"a foreign opaque":           {"dcp/negotiated-format", streaming(func(s *script) { s.opaque++; s.snapshot(0, 1) })},
	"a seqno-advanced unasked":   {"dcp/negotiated-format", streaming(func(s *script) { s.snapshot(0, 1); s.message(memd.CmdDcpSeqNoAdvanced, mcbp.Uint64(1)) })},
	"garbage":                    {"dcp/negotiated-format", streaming(func(s *script) { s.say(flow.Listener, []byte(strings.Repeat(secretValue, 9))) })},
	"a seqno that goes back":     {"dcp/seqno-order", streaming(func(s *script) { s.snapshot(0, 3, 2, 1) })},
	"one outside its snapshot":   {"dcp/seqno-order", streaming(func(s *script) { s.snapshot(0, 3, 4) })},
	"one before any marker":      {"dcp/seqno-order", streaming(func(s *script) { s.documents(1) })},
	"markers that overlap":       {"dcp/marker-order", streaming(func(s *script) { s.snapshot(0, 2, 1, 2); s.snapshot(2, 3, 3) })},
	"a key twice":                {"dcp/key-once-per-snapshot", streaming(func(s *script) { s.snapshot(0, 2); s.document("k", 1); s.document("k", 2) })},
	"a snapshot left early":      {"dcp/snapshot-end-reached", streaming(func(s *script) { s.snapshot(0, 2, 1); s.snapshot(3, 3) }, "collections")},
	"a foreign collection": {"dcp/collection-filter", opened(func(s *script) {
		s.accept(at(0, 0), oneBranch, `{"collections":["8"]}`)
		s.snapshot(0, 1, 1)
	}, "collections")},
	"a purge passed over": {"dcp/no-silent-purge", opened(func(s *script) {
		s.accept(at(oldBranch, 2), oneBranch)
		s.mark(mcbp.Marker{Version: mcbp.MarkerV22, Start: 2, End: 9, Flags: mcbp.MarkerDisk, Purge: 5})
	}, "collections", "max_marker_version=2.2")},
	"no end":                  {"dcp/stream-end-arrives?", upToOne(func(s *script) { s.snapshot(0, 1, 1); s.wait(time.Minute) })},
	"no end before a noop":    {"dcp/stream-end-arrives?", upToOne(func(s *script) { s.snapshot(0, 1, 1); s.noop(1); s.answerNoop(1, 0); s.wait(time.Second) }, noops)},
	"success with no end":     {"dcp/stream-end-arrives", streaming(func(s *script) { s.end(memd.StreamEndOK) }, "collections")},
	"an event after the end":  {"dcp/clean-ending", upToOne(func(s *script) { s.snapshot(0, 1, 1); s.end(0); s.snapshot(2, 2) })},
	"a loop over connections": {"dcp/no-rollback-loop?", thrice(func(s *script) { s.reconnect(fmt.Sprint(s.opaque)); s.accept(at(oldBranch, 2), oneBranch); s.end(2) })},
	"an overrun":              {"dcp/flow-control", streaming(func(s *script) { s.snapshot(0, 2, 1, 2) }, window)},
	"a noop unasked":          {"dcp/noop", streaming(func(s *script) { s.noop(1) })},
	"two noops":               {"dcp/noop", streaming(func(s *script) { s.noop(1); s.noop(2) }, noops)},

	"an end that is late":     {"", upToOne(func(s *script) { s.snapshot(0, 1, 1); s.wait(time.Minute); s.end(0) })},
	"an end behind a window":  {"dcp-client/acks-everything?", upToOne(func(s *script) { s.snapshot(0, 1, 1); s.wait(time.Minute) }, window)},
	"an end after a snapshot": {"", upToOne(func(s *script) { s.snapshot(0, 3, 1); s.wait(time.Minute) })},
	"history repeats a key": {"", streaming(func(s *script) {
		s.mark(mcbp.Marker{End: 2, Flags: mcbp.MarkerDisk | 0x30})
		s.document("k", 1)
		s.document("k", 2)
	})},
	"a replica's merged snapshot": {"", streaming(func(s *script) {
		s.mark(mcbp.Marker{End: 5, Flags: mcbp.MarkerDisk})
		s.documents(1, 2)
		s.snapshot(3, 5, 3, 5)
	}, "collections")},
	"sync writes": {"", streaming(func(s *script) {
		s.mark(mcbp.Marker{Version: mcbp.MarkerV20, End: 2, Flags: mcbp.MarkerMemory})
		s.message(mcbp.CmdDcpPrepare, mcbp.Mutation{Seqno: 1}.Append(nil))
		s.message(mcbp.CmdDcpCommit, append(mcbp.Uint64(1), mcbp.Uint64(2)...))
		s.snapshot(3, 3, 3)
	}, "collections", "enable_sync_writes=true")},
	"failovers in a row": {"", opened(thrice(func(s *script) {
		s.accept(at(oldBranch, 2), mcbp.FailoverLog{{UUID: 0x100 + uint64(s.opaque), Seqno: 2}, {UUID: oldBranch}})
		s.end(2)
	}))},
}

func unordered(s *script, ended bool) {
	s.message(memd.CmdDcpOsoSnapshot, mcbp.Uint32(mcbp.OSOBegin))
	if s.documents(5, 3); ended {
		s.message(memd.CmdDcpOsoSnapshot, mcbp.Uint32(mcbp.OSOEnd))
	}
	s.reconnect("c", "collections", oso)
}

var consumerTrials = map[string]trial{
	"out of range":               {"dcp-client/request-in-range", opened(func(s *script) { s.ask(from(oldBranch, 1, 2, 3), memd.StatusRangeError, nil) })},
	"a marker's end":             {"dcp-client/resume-skips-nothing?", resuming("c", func(s *script) { s.accept(at(oldBranch, 5), oneBranch) })},
	"no bounds":                  {"dcp-client/partial-snapshot-declared?", resuming("c", func(s *script) { s.accept(at(oldBranch, 2), oneBranch) })},
	"no bounds hide a rollback":  {"dcp-client/partial-snapshot-declared", resuming("c", func(s *script) { s.accept(at(oldBranch, 2), twoBranches) })},
	"the same by another name":   {"dcp-client/partial-snapshot-declared?", resuming("d", func(s *script) { s.accept(at(oldBranch, 2), twoBranches) })},
	"inside an unordered one":    {"dcp-client/unordered-snapshot-finished", streaming(func(s *script) { unordered(s, false); s.accept(at(oldBranch, 5), oneBranch) }, "collections", oso)},
	"its last, not its greatest": {"dcp-client/unordered-snapshot-finished?", streaming(func(s *script) { unordered(s, true); s.accept(at(oldBranch, 3), oneBranch) }, "collections", oso)},
	"uuid 0":                     {"dcp-client/uuid-belongs-to-position", opened(func(s *script) { s.rollBack(at(0, 3), 0) })},
	"a new uuid, an old seqno":   {"dcp-client/uuid-belongs-to-position", resuming("c", func(s *script) { s.accept(from(newBranch, 3, 0, 5), twoBranches) })},
	"a rollback ignored":         {"dcp-client/rollback-obeyed", opened(func(s *script) { s.rollBack(at(oldBranch, 5), 2); s.rollBack(at(oldBranch, 4), 2) })},
	"the same thrice":            {"dcp-client/rollback-obeyed", opened(thrice(func(s *script) { s.rollBack(from(oldBranch, 2, 2, 2), 2) }))},
	"silence after an end":       {"dcp-client/stream-end-handled?", streaming(func(s *script) { s.end(memd.StreamEndTooSlow); s.wait(time.Minute) })},
	"a spin":                     {"dcp-client/stream-end-handled?", opened(thrice(thrice(func(s *script) { s.accept(mcbp.StreamRequest{}, oneBranch); s.end(0) })))},
	"a byte too many":            {"dcp-client/acks-only-what-was-sent", streaming(func(s *script) { s.snapshot(0, 1); s.ack(markerBytes + 1) }, window)},
	"markers left out":           {"dcp-client/acks-everything?", streaming(func(s *script) { s.snapshot(0, 1, 1); s.ack(documentBytes); s.snapshot(2, 2, 2) }, window)},
	"a wrong opaque":             {"dcp-client/noop-answered", streaming(func(s *script) { s.noop(1); s.answerNoop(0, 0) }, noops)},
	"an error for a noop":        {"dcp-client/noop-answered", streaming(func(s *script) { s.noop(1); s.answerNoop(1, memd.StatusUnknownCommand) }, noops)},
	"no answer":                  {"dcp-client/noop-answered?", streaming(func(s *script) { s.noop(1); s.wait(time.Minute) }, noops)},
	"no open":                    {"dcp-client/negotiation-kept", func(s *script) { s.ask(at(0, 0), memd.StatusInvalidArgs, nil) }},
	"a stream id unasked":        {"dcp-client/negotiation-kept", opened(func(s *script) { s.ask(at(0, 0), memd.StatusDCPStreamIDInvalid, nil, `{"sid":1}`) }, "collections")},
	"a second request":           {"dcp-client/negotiation-kept?", streaming(func(s *script) { s.ask(at(0, 0), memd.StatusKeyExists, nil) })},
	"a marker unanswered": {"dcp-client/negotiation-kept?", streaming(func(s *script) {
		s.mark(mcbp.Marker{End: 1, Flags: mcbp.MarkerMemory | 0x08})
		s.documents(1)
		s.wait(time.Minute)
	})},

	"true bounds":          {"", resuming("c", func(s *script) { s.accept(from(oldBranch, 3, 0, 5), oneBranch) })},
	"from 0 with any uuid": {"", resuming("c", func(s *script) { s.accept(at(0xc, 0), oneBranch) })},
	"a stored checkpoint":  {"", resuming("d", func(s *script) { s.accept(at(oldBranch, 9), oneBranch) })},
	"a start from stats": {"", resuming("c", func(s *script) {
		s.call(mcbp.Frame{Opcode: memd.CmdGetAllVBSeqnos}, 0, nil)
		s.accept(at(oldBranch, 9), oneBranch)
	})},
	"from now": {"", resuming("c", func(s *script) { s.accept(mcbp.StreamRequest{Flags: mcbp.StreamFromLatest, Start: 7}, oneBranch) })},
	"a marker and no event": {"", streaming(func(s *script) {
		s.snapshot(0, 1, 1)
		s.snapshot(2, 5)
		s.reconnect("c")
		s.accept(at(oldBranch, 1), oneBranch)
	})},
	"falling rollbacks": {"", opened(func(s *script) {
		s.rollBack(at(oldBranch, 9), 5)
		s.rollBack(at(oldBranch, 4), 2)
		s.rollBack(at(oldBranch, 2), 0)
	})},
	"a retry": {"", opened(func(s *script) {
		thrice(func(s *script) { s.ask(at(0, 0), memd.StatusTmpFail, nil) })(s)
		s.accept(at(0, 0), oneBranch)
		s.wait(time.Minute)
	})},
	"a stream that moved": {"", streaming(func(s *script) { s.end(memd.StreamEndStateChanged); s.wait(time.Minute) })},
	"asking again late": {"", streaming(func(s *script) {
		s.end(memd.StreamEndTooSlow)
		s.wait(time.Minute)
		s.reconnect("d")
		s.accept(at(0, 0), oneBranch)
	})},
	"odd acks": {"", streaming(func(s *script) { s.snapshot(0, 1, 1); s.ack(7); s.wait(time.Minute); s.ack(100); s.wait(time.Minute) }, window)},
}

func (s *script) write(lock uint64, status memd.StatusCode) {
	request := mcbp.Frame{Opcode: memd.CmdSetMeta, Opaque: 1, CAS: lock, Extras: mcbp.WithMeta{Rev: 1}.Append(nil), Key: []byte("k"), Value: []byte(secretValue)}
	s.up(request)
	s.down(request.Reply(status))
}

func (s *script) lookUp() { s.call(mcbp.Frame{Opcode: memd.CmdGetMeta, Key: []byte("k")}, 0, nil) }

var replicatorTrials = map[string]trial{
	"resent after EEXISTS": {"xdcr/conflict-reply-handled", thrice(thrice(func(s *script) { s.write(0, memd.StatusKeyExists) }))},
	"a lock with no lookup": {"xdcr/conflict-reply-handled", func(s *script) {
		s.lookUp()
		thrice(thrice(func(s *script) { s.write(7, memd.StatusKeyExists) }))(s)
	}},
	"resent after a bounce": {"xdcr/error-status-obeyed?", thrice(thrice(func(s *script) { s.write(0, memd.StatusNotMyVBucket) }))},
	"snappy unasked": {"xdcr/well-formed-exchange", func(s *script) {
		s.hello(memd.FeatureXattr)
		s.up(mcbp.Frame{Opcode: memd.CmdSetMeta, Datatype: mcbp.Snappy, Extras: mcbp.WithMeta{}.Append(nil), Value: []byte(secretValue)})
	}},
	"two replies": {"xdcr/well-formed-exchange", func(s *script) { s.write(0, 0); s.down(mcbp.Frame{Magic: mcbp.Response, Opcode: memd.CmdSetMeta}) }},

	"resent while locked":     {"", thrice(thrice(func(s *script) { s.write(0, memd.StatusLocked) }))},
	"replayed after restarts": {"", thrice(thrice(func(s *script) { s.dial(); s.write(0, memd.StatusKeyExists) }))},
	"looked up each time":     {"", thrice(thrice(func(s *script) { s.lookUp(); s.write(7, memd.StatusKeyExists) }))},
}

func (s *script) pub(subject, reply, body string) {
	s.say(flow.Caller, fmt.Appendf(nil, "PUB %s %s %d\r\n%s\r\n", subject, reply, len(body), body))
}

func (s *script) msg(subject, reply, body string) {
	s.say(flow.Listener, fmt.Appendf(nil, "MSG %s 1 %s %d\r\n%s\r\n", subject, reply, len(body), body))
}

func (s *script) request(subject, body, answer string) {
	s.opaque++
	inbox := fmt.Sprint("_INBOX.", s.opaque)
	s.pub(subject, inbox, body)
	s.msg(inbox, "", answer)
}

func (s *script) publish(seqs ...int) {
	for _, seq := range seqs {
		s.request("orders", secretValue, fmt.Sprintf(`{"stream":"S","seq":%d}`, seq))
	}
}

func (s *script) deliver(attempt, streamSeq, consumerSeq int) (ackSubject string) {
	ackSubject = fmt.Sprintf("$JS.ACK.S.C.%d.%d.%d.%[2]d000.0", attempt, streamSeq, consumerSeq)
	s.msg("orders", ackSubject, secretValue)
	return ackSubject
}

func greeted(act func(*script)) func(*script) {
	return func(s *script) {
		s.say(flow.Listener, []byte("INFO {}\r\n"))
		s.say(flow.Caller, []byte(`CONNECT {"pass":"`+secretValue+"\"}\r\nSUB _INBOX.> 1\r\n"))
		act(s)
	}
}

var natsTrials = map[string]trial{
	"a sequence falls":       {"jetstream/sequences-advance", greeted(func(s *script) { s.publish(4, 5, 5) })},
	"among other publishers": {"jetstream/sequences-advance?", greeted(func(s *script) { s.publish(4, 9, 5) })},
	"a consumer goes back":   {"jetstream/deliveries-right", greeted(func(s *script) { s.deliver(1, 1, 1); s.deliver(1, 2, 2); s.deliver(1, 3, 3); s.deliver(1, 2, 2) })},
	"out of stream order":    {"jetstream/deliveries-right", greeted(func(s *script) { s.deliver(1, 2, 1); s.deliver(1, 1, 2) })},
	"after a confirmed ack":  {"jetstream/acks-hold", greeted(func(s *script) { s.request(s.deliver(1, 1, 1), "+ACK", ""); s.deliver(2, 1, 2) })},
	"on a new connection":    {"jetstream/acks-hold", greeted(func(s *script) { s.request(s.deliver(1, 1, 1), "+TERM", ""); s.dial(); s.deliver(2, 1, 2) })},
	"a wrong size":           {"jetstream/well-formed", greeted(func(s *script) { s.say(flow.Listener, []byte("MSG a 1 2\r\n"+secretValue+"\r\n")) })},

	"a duplicate":           {"", greeted(func(s *script) { s.publish(4, 5); s.request("orders", "", `{"stream":"S","seq":4,"duplicate":true}`) })},
	"a stream made anew":    {"", greeted(func(s *script) { s.publish(4, 5); s.request("$JS.API.STREAM.DELETE.S", "", "{}"); s.publish(3) })},
	"one made anew, unseen": {"", greeted(func(s *script) { s.publish(4, 5, 1, 2) })},
	"an unconfirmed ack":    {"", greeted(func(s *script) { s.pub(s.deliver(1, 1, 1), "", "+ACK"); s.deliver(2, 1, 2) })},
	"a confirmed nak":       {"", greeted(func(s *script) { s.request(s.deliver(1, 1, 1), "-NAK", ""); s.deliver(2, 1, 2) })},
	"a consumer made anew":  {"", greeted(func(s *script) { s.request(s.deliver(1, 1, 1), "+ACK", ""); s.deliver(1, 1, 1); s.deliver(2, 1, 2) })},
	"a delivery to nobody":  {"", greeted(func(s *script) { s.deliver(1, 1, 1); s.deliver(1, 3, 3); s.deliver(1, 2, 4) })},
	"a route": {"", func(s *script) {
		s.say(flow.Listener, []byte("INFO {}\r\n"))
		s.say(flow.Caller, []byte("INFO {}\r\n"))
		s.say(flow.Listener, []byte("RS+ $G a\r\n"))
	}},
}

var allTrials = []map[string]trial{producerTrials, consumerTrials, replicatorTrials, natsTrials}

func TestEachRuleFailsAndSparesWhatIsLegal(t *testing.T) {
	for _, trials := range allTrials {
		for name, trial := range trials {
			_, outcomes := play(passive.Options{}, trial.act)
			if got := raised(outcomes); got != trial.want {
				t.Errorf("%s: got %q, want %q", name, got, trial.want)
			}
			if text := fmt.Sprint(outcomes); strings.Contains(text, secretValue[:6]) {
				t.Errorf("%s: a password or a value is in %s", name, text)
			}
		}
	}
}

func TestDeclarationsTurnWarningsIntoViolations(t *testing.T) {
	for _, name := range []string{"the same by another name", "silence after an end", "no answer", "a marker unanswered"} {
		_, outcomes := play(passive.Options{OneConsumer: true, Deadline: time.Second}, consumerTrials[name].act)
		if got := raised(outcomes); got+"?" != consumerTrials[name].want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestWhatCannotBeReadIsNamed(t *testing.T) {
	clientHello := []byte("\x16\x03\x01\x00\x04\x01\x00\x00\x00")
	for name, trial := range map[string]trial{
		"TLS": {"TLS", func(s *script) { s.stream.Data(flow.Caller, clientHello, flow.Moment{}) }},
		"TLS after INFO": {"TLS", func(s *script) {
			s.say(flow.Listener, []byte("INFO {}\r\n"))
			s.stream.Data(flow.Caller, clientHello, flow.Moment{})
		}},
		"a route": {"a route", natsTrials["a route"].act},
	} {
		if _, outcomes := play(passive.Options{}, trial.act); outcomes[0].Verdict != conformance.Skipped || !strings.Contains(outcomes[0].Reason, trial.want) {
			t.Errorf("%s: got %+v", name, outcomes)
		}
	}
	if _, outcomes := play(passive.Options{}, func(s *script) { s.say(flow.Caller, []byte("GET / HTTP/1.1\r\n\r\n")) }); len(outcomes) > 0 {
		t.Errorf("HTTP: got %+v", outcomes)
	}
}

func TestManyConnectionsAreReportedTogether(t *testing.T) {
	_, outcomes := play(passive.Options{}, func(s *script) {
		for range 3100 {
			s.dial()
			s.ask(at(0, 0), memd.StatusInvalidArgs, nil)
		}
	})
	if last := outcomes[len(outcomes)-1]; len(outcomes) != 3001 || last.Name != "100 more connections (fail)" || last.Findings == nil {
		t.Errorf("got %d outcomes, the last %+v", len(outcomes), last)
	}
}

// FuzzTraffic reads its input as pieces, each behind a byte that says who sent it or lost it, and its length.
func FuzzTraffic(f *testing.F) {
	for _, trials := range allTrials {
		for _, trial := range trials {
			var input []byte
			s, _ := play(passive.Options{}, trial.act)
			for _, said := range s.said {
				input = append(append(input, byte(said.from), byte(len(said.bytes))), said.bytes...)
			}
			f.Add(input, true)
		}
	}
	f.Fuzz(func(t *testing.T, input []byte, fromStart bool) {
		judge, now := passive.New(passive.Options{Deadline: time.Minute}), flow.Moment{}
		stream := judge.Open([2]string{}, fromStart)
		for len(input) > 2 {
			kind, piece := input[0], input[2:min(len(input), 2+int(input[1]))]
			now.Time, input = now.Time.Add(time.Duration(kind>>3)*time.Second), input[2+len(piece):]
			switch side := flow.Side(kind & 1); kind & 6 {
			case 2:
				stream.Lost(side, flow.Loss{Bytes: len(piece) + 1}, now)
			case 4:
				stream.Close(now)
				stream = judge.Open([2]string{}, fromStart)
			default:
				stream.Data(side, piece, now)
			}
		}
		if stream.Close(now); strings.Contains(raised(judge.Outcomes()), "bug in conform") {
			t.Fatal(raised(judge.Outcomes()))
		}
	})
}
