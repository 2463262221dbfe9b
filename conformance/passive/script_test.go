package passive_test

import (
	"fmt"
	"strings"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/passive"
	"github.com/conform/conform/internal/flow"
	"github.com/conform/conform/internal/mcbp"
)

const (
	oldBranch, newBranch = 0xa, 0xb
	secretValue          = "s3cret-value"
)

var (
	oneBranch   = mcbp.FailoverLog{{UUID: oldBranch}}
	twoBranches = mcbp.FailoverLog{{UUID: newBranch, Seqno: 2}, {UUID: oldBranch}}
)

// script makes up traffic, on one connection at a time.
type script struct {
	judge  *passive.Judge
	stream flow.Stream
	now    time.Time
	opaque uint32
	// prefix goes before each key.
	prefix string
	// said has the bytes of each side, for the fuzzer.
	said []utterance
}

type utterance struct {
	from  flow.Side
	bytes []byte
}

func play(options passive.Options, act func(*script)) (*script, []passive.Outcome) {
	s := &script{judge: passive.New(options), now: time.Unix(1e9, 0)}
	s.dial()
	act(s)
	s.stream.Close(flow.Moment{Time: s.now})
	return s, s.judge.Outcomes()
}

func (s *script) dial() {
	if s.stream != nil {
		s.stream.Close(flow.Moment{Time: s.now})
	}
	s.stream = s.judge.Open([2]string{"client:1", "server:2"}, true)
}

// say cuts the bytes in two, since frames must be found wherever packets end.
func (s *script) say(from flow.Side, bytes []byte) {
	s.said = append(s.said, utterance{from, bytes})
	cut := len(s.said) * 7 % len(bytes)
	s.stream.Data(from, bytes[:cut], flow.Moment{Time: s.now})
	s.stream.Data(from, bytes[cut:], flow.Moment{Time: s.now})
}

func (s *script) wait(d time.Duration) {
	s.now = s.now.Add(d)
	s.judge.Tick(s.now)
}

func (s *script) up(frame mcbp.Frame)   { s.say(flow.Caller, frame.Append(nil)) }
func (s *script) down(frame mcbp.Frame) { s.say(flow.Listener, frame.Append(nil)) }

func (s *script) call(request mcbp.Frame, status memd.StatusCode, value []byte) {
	s.opaque++
	request.Opaque = s.opaque
	s.up(request)
	reply := request.Reply(status)
	reply.Value = value
	s.down(reply)
}

func (s *script) hello(features ...memd.HelloFeature) {
	list := mcbp.AppendFeatures(nil, features...)
	s.call(mcbp.Frame{Opcode: memd.CmdHello, Value: list}, 0, list)
	s.call(mcbp.PlainLogin("user", secretValue), 0, nil)
}

// open takes controls as key=value, and the word collections.
func (s *script) open(name string, terms ...string) {
	if s.prefix = ""; len(terms) > 0 && terms[0] == "collections" {
		s.hello(memd.FeatureCollections)
		s.prefix, terms[0] = "\x00", "enable_noop=true"
	}
	s.call(mcbp.Frame{Opcode: memd.CmdDcpOpenConnection, Key: []byte(name), Extras: mcbp.AppendOpen(nil, memd.DcpOpenFlagProducer)}, 0, nil)
	for _, term := range terms {
		key, value, _ := strings.Cut(term, "=")
		s.call(mcbp.Frame{Opcode: memd.CmdDcpControl, Key: []byte(key), Value: []byte(value)}, 0, nil)
	}
}

func (s *script) reconnect(name string, terms ...string) {
	s.dial()
	s.open(name, terms...)
}

func from(uuid, start, snapStart, snapEnd uint64) mcbp.StreamRequest {
	return mcbp.StreamRequest{UUID: uuid, Start: start, SnapStart: snapStart, SnapEnd: snapEnd, End: mcbp.NoEnd}
}

func at(uuid, seqno uint64) mcbp.StreamRequest { return from(uuid, seqno, seqno, seqno) }

func (s *script) ask(request mcbp.StreamRequest, status memd.StatusCode, value []byte, filter ...string) {
	s.call(mcbp.Frame{Opcode: memd.CmdDcpStreamReq, Extras: request.Append(nil), Value: []byte(strings.Join(filter, ""))}, status, value)
}

func (s *script) accept(request mcbp.StreamRequest, log mcbp.FailoverLog, filter ...string) {
	s.ask(request, 0, log.Append(nil), filter...)
}

func (s *script) rollBack(request mcbp.StreamRequest, to uint64) {
	s.ask(request, memd.StatusRollback, mcbp.Uint64(to))
}

func (s *script) message(opcode memd.CmdCode, extras []byte) {
	s.down(mcbp.Frame{Opcode: opcode, Opaque: s.opaque, Extras: extras})
}

func (s *script) mark(marker mcbp.Marker) {
	extras, value := marker.Encode(nil)
	s.down(mcbp.Frame{Opcode: memd.CmdDcpSnapshotMarker, Opaque: s.opaque, Extras: extras, Value: value})
}

func (s *script) document(key string, seqno uint64) {
	s.down(mcbp.Frame{Opcode: memd.CmdDcpMutation, Opaque: s.opaque, Extras: mcbp.Mutation{Seqno: seqno}.Append(nil), Key: []byte(key), Value: []byte(secretValue)})
}

func (s *script) documents(seqnos ...uint64) {
	for _, seqno := range seqnos {
		s.document(fmt.Sprint(s.prefix, "k", seqno), seqno)
	}
}

func (s *script) snapshot(start, end uint64, seqnos ...uint64) {
	s.mark(mcbp.Marker{Start: start, End: end, Flags: mcbp.MarkerMemory})
	s.documents(seqnos...)
}

func (s *script) end(reason memd.StreamEndStatus) {
	s.message(memd.CmdDcpStreamEnd, mcbp.Uint32(reason))
}

func (s *script) ack(bytes uint32) {
	s.up(mcbp.Frame{Opcode: memd.CmdDcpBufferAck, Extras: mcbp.Uint32(bytes)})
}

func (s *script) noop(opaque uint32) { s.down(mcbp.Frame{Opcode: memd.CmdDcpNoop, Opaque: opaque}) }

func (s *script) answerNoop(opaque uint32, status memd.StatusCode) {
	s.up(mcbp.Frame{Magic: mcbp.Response, Opcode: memd.CmdDcpNoop, Opaque: opaque, Status: status})
}

// streaming starts a stream from 0 on a connection called c.
func streaming(act func(*script), terms ...string) func(*script) {
	return func(s *script) {
		s.open("c", append([]string{}, terms...)...)
		s.accept(at(0, 0), oneBranch)
		act(s)
	}
}

// resuming cuts a snapshot from 0 to 5 after seqno 3, and comes back under a name.
func resuming(name string, act func(*script)) func(*script) {
	return streaming(func(s *script) {
		s.snapshot(0, 5, 1, 2, 3)
		s.reconnect(name)
		act(s)
	})
}

func upToOne(act func(*script), terms ...string) func(*script) {
	return func(s *script) {
		s.open("c", terms...)
		s.accept(mcbp.StreamRequest{End: 1}, oneBranch)
		act(s)
	}
}

func thrice(act func(*script)) func(*script) {
	return func(s *script) {
		for range 3 {
			act(s)
		}
	}
}

func opened(act func(*script), terms ...string) func(*script) {
	return func(s *script) { s.open("c", append([]string{}, terms...)...); act(s) }
}
