package frames

import (
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/frames"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/wire"
)

// A write taken for refused when it was not would be a false alarm.
func TestNATSAnswer(t *testing.T) {
	const (
		request, unheard, garbage = "PUB s r 0\r\n\r\n", "PUB s 0\r\n\r\n", "PUBLISH\r\n"

		ok, complaint = "+OK\r\n", "-ERR 'Unknown Protocol Operation'\r\n"
	)
	reply := func(header natswire.Header, body string) string {
		return ok + string(natswire.Append(nil, natswire.Op{Kind: natswire.Msg, Subject: "r", SID: inboxSID, Header: header, Payload: []byte(body)}))
	}
	const badRequest = `{"error":{"code":400}}`
	ack, refusal := reply(nil, `{"seq":1}`), reply(nil, badRequest)
	cases := []struct {
		name, sent, heard string
		hungUp            bool
		want              frames.Answer
	}{
		{"acked", request, ack, false, frames.Accepted},
		{"error reply", request, refusal, false, frames.Refused},
		{"no responders", request, reply(natswire.StatusHeader(natswire.StatusNoResponders, ""), ""), false, frames.Refused},
		{"a stored error, read back", request, reply(natswire.Header(nil).With(natswire.HeaderSequence, "1"), badRequest), false, frames.Accepted},
		{"cluster in trouble", request, reply(nil, `{"error":{"code":503,"err_code":10008}}`), false, frames.Unknown},
		{"one of two refused", request + request, refusal + ack, false, frames.Accepted},
		{"one of two unanswered", request + request, refusal + ok, false, frames.Unknown},
		{"no reply subject", unheard, ok, false, frames.Unknown},
		{"unfinished", request[:11], "", false, frames.Refused},
		{"garbage", garbage, complaint, true, frames.Refused},
		{"garbage that the server took", garbage, ok + complaint, true, frames.Unknown},
		{"garbage that the server ignores", garbage, "", false, frames.Unknown},
		{"reply lost to garbage", request + garbage, ok + complaint, true, frames.Unknown},
		{"request behind garbage", "-ERR x\r\n" + request, "", true, frames.Unknown},
		{"request behind a fatal one", "SUB s 1\r\n" + request, complaint, true, frames.Unknown},
		{"fatal request", request, complaint, true, frames.Refused},
		{"confirmations turned off", "CONNECT {}\r\n" + request + garbage, complaint, true, frames.Unknown},
	}
	for _, c := range cases {
		tally := natsTally{hungUp: c.hungUp}
		tally.expect([]byte(c.sent))
		parser := natswire.Parser{FromServer: true}
		for parser.Feed([]byte(c.heard)); len(parser.Pending()) > 0; {
			op, whole, err := parser.Next()
			if !whole {
				t.Fatalf("%s: %v", c.name, err)
			}
			tally.hear(op)
		}
		if got := tally.answer(); got != c.want {
			t.Errorf("%s: got answer %d, want %d", c.name, got, c.want)
		}
	}
}

func TestAResetMayHaveLostAConfirmation(t *testing.T) {
	for reset, want := range map[bool]frames.Answer{false: frames.Refused, true: frames.Unknown} {
		tally := natsTally{ending: malformed, hungUp: true, reset: reset}
		if got := tally.answer(); got != want {
			t.Errorf("reset=%t: got answer %d, want %d", reset, got, want)
		}
	}
}

func TestMemcachedAnswer(t *testing.T) {
	remove := mcbp.Frame{Opcode: memd.CmdDelete, Key: []byte("a")}
	request := string(remove.Append(nil))
	garbage := "\xff" + request[1:]
	done, refusal, passed := remove.Reply(memd.StatusSuccess), remove.Reply(memd.StatusInvalidArgs), barrier.Reply(memd.StatusSuccess)
	cases := []struct {
		name, sent string
		heard      []mcbp.Frame
		hungUp     bool
		want       frames.Answer
	}{
		{"done", request, []mcbp.Frame{done, passed}, false, frames.Accepted},
		{"error status", request, []mcbp.Frame{refusal, passed}, false, frames.Refused},
		{"ambiguous", request, []mcbp.Frame{remove.Reply(memd.StatusSyncWriteAmbiguous), passed}, false, frames.Unknown},
		{"slow", request, nil, false, frames.Unknown},
		{"hung up on", request, nil, true, frames.Refused},
		{"one of two refused", request + request, []mcbp.Frame{refusal, done, passed}, false, frames.Accepted},
		{"unfinished", request[:mcbp.HeaderBytes], nil, false, frames.Refused},
		{"garbage", garbage, nil, true, frames.Refused},
		{"garbage that the server ignores", garbage, nil, false, frames.Unknown},
		{"reply lost to garbage", request + garbage, nil, true, frames.Unknown},
	}
	for _, c := range cases {
		tally := memcachedTally{hungUp: c.hungUp}
		tally.expect([]byte(c.sent))
		for i := range c.heard {
			tally.hear(&c.heard[i])
		}
		if got := tally.answer(); got != c.want {
			t.Errorf("%s: got answer %d, want %d", c.name, got, c.want)
		}
	}
}

// script is a server that says what it was told to, and notes each write.
type script struct {
	net.Conn
	says   *strings.Reader
	writes []string
}

func (*script) SetWriteDeadline(time.Time) error { return nil }
func (*script) SetReadDeadline(time.Time) error  { return nil }
func (s *script) Read(data []byte) (int, error)  { return s.says.Read(data) }

func (s *script) Write(data []byte) (int, error) {
	if len(data) > 0 {
		s.writes = append(s.writes, string(data))
	}
	return len(data), nil
}

func TestPiecesAreJoinedUnlessSplit(t *testing.T) {
	var server script
	writePieces(&server, time.Time{}, []frames.Piece{{Bytes: "ab"}, {Bytes: "cd"}, {Bytes: "efg", Split: 2}, {Bytes: "hi"}})
	if want := []string{"abcd", "ef", "g", "hi"}; !slices.Equal(server.writes, want) {
		t.Errorf("got %q, want %q", server.writes, want)
	}
}

func TestOnlyTheFirstReplyOnASubjectIsTrusted(t *testing.T) {
	const refusal = "+OK\r\nMSG r inbox 22\r\n" + `{"error":{"code":400}}` + "\r\nPONG\r\n"
	server := &script{says: strings.NewReader(refusal + refusal)}
	dialect := natsDialect{NATS{Site: Site{Clock: wire.NewSim()}, Stream: frames.Stream}, conformance.NewHistory(nil, nil), map[string]bool{}}
	attacker := natsAttacker{natsConn: &natsConn{natsDialect: dialect, conn: server, parser: natswire.Parser{FromServer: true}}}
	for _, want := range []frames.Answer{frames.Refused, frames.Unknown} {
		if got, _ := attacker.attack(t.Context(), []frames.Piece{{Bytes: "PUB s r 0\r\n\r\n"}}); got != want {
			t.Errorf("got answer %d, want %d", got, want)
		}
	}
}
