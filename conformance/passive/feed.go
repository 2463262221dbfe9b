package passive

import (
	"fmt"
	"slices"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/internal/dcpform"
	"github.com/conform/conform/internal/mcbp"
)

const (
	// maxStreams bounds those of all connections, requested or remembered.
	maxStreams     = 48 << 10
	maxUnanswered  = 16 << 10
	missedFrames   = "frames are missing from it"
	missedOpening  = "the connection began before the capture"
	missedRequest  = "a stream's request is not in the capture"
	tooManyStreams = "there were more streams than can be followed"
)

// feed is the DCP side of a connection.
type feed struct {
	*memcached
	// opened says that the open was seen to succeed, so that the terms are known
	// unless frames are missed.
	opened bool
	// lostAt has by role the order of the latest loss, and strays counts the messages of no stream.
	lostAt [2]uint64
	strays int
	// keysOverflowed says that some could not be remembered.
	keysOverflowed bool

	unanswered []*exchange
	slots      map[slot]*place
	// awaited are the streams for which something may become overdue.
	awaited map[*stream]struct{}
	window  window
	noops   noops
	// latest is the producer's latest message, and heard when the consumer last sent anything.
	latest   glimpse
	messages uint64
	heard    time.Time
	// alive is the order of the producer's latest frame of any kind.
	alive uint64
}

// slot is what a connection can have one live stream of.
type slot struct{ vbucket, id uint16 }

func (s slot) String() string {
	if s.id != 0 {
		return fmt.Sprintf("vbucket %d, stream id %d", s.vbucket, s.id)
	}
	return fmt.Sprintf("vbucket %d", s.vbucket)
}

// place has a slot's latest stream, the one before it, and its latest request that
// was accepted or told to roll back, and that was refused.
type place struct{ current, previous, decided, refused *stream }

// exchange is a request of the consumer's that awaits its response.
type exchange struct {
	glimpse
	opcode memd.CmdCode
	opaque uint32
	slot   slot
	// pipelined says that it was sent before the terms were settled.
	pipelined bool
	// The rest depend on the opcode.
	flags      memd.DcpOpenFlag
	key, value string
	stream     *stream
	overdue    *claim
}

func newFeed(m *memcached) *feed {
	f := &feed{memcached: m, slots: map[slot]*place{}, awaited: map[*stream]struct{}{}}
	if opens := m.current.Opcode == memd.CmdDcpOpenConnection && !m.current.Magic.IsResponse(); m.lossy[client] && !opens {
		f.leaveOut(countingRules|termsRules, missedOpening)
	} else if !m.greeted {
		f.leaveOut(termsRules, missedOpening)
	}
	return f
}

// whole reports whether every frame since the open has been seen.
func (f *feed) whole() bool { return f.opened && f.lastLoss() == 0 }

func (f *feed) lastLoss() uint64 { return max(f.lostAt[client], f.lostAt[server]) }

// knowsTerms does not mind a loss once streams flow, since controls come before them.
func (f *feed) knowsTerms() bool { return f.opened && f.greeted }

func (f *feed) frame(sender role, frame *mcbp.Frame, size int) {
	if sender == client {
		f.heard = f.now.Time
	} else {
		f.alive = f.judge.order
	}
	switch isResponse := frame.Magic.IsResponse(); {
	case sender == client && isResponse:
		f.replied(frame)
	case sender == client && fromConsumer(frame.Opcode):
		f.request(frame)
	case sender == client:
	case isResponse:
		f.response(frame)
	case frame.Opcode == memd.CmdDcpNoop:
		f.noop(frame)
	default:
		f.latest.retake(f.connection, server, frame.Raw)
		f.messages++
		f.sent(frame, size)
		f.message(frame)
	}
}

// opening reports whether an open or a control awaits its response.
func (f *feed) opening() bool {
	return len(f.unanswered) > 0 && slices.ContainsFunc(f.unanswered[:min(len(f.unanswered), 64)], func(x *exchange) bool {
		return x.opcode == memd.CmdDcpOpenConnection || x.opcode == memd.CmdDcpControl
	})
}

func (f *feed) request(frame *mcbp.Frame) {
	if frame.Opcode == memd.CmdDcpBufferAck {
		f.acknowledged(frame)
		return
	}
	id, _ := frame.StreamID()
	x := &exchange{glimpse: f.glimpse(client, frame.Raw), opcode: frame.Opcode, opaque: frame.Opaque, slot: slot{frame.VBucket, id}}
	switch frame.Opcode {
	case memd.CmdDcpOpenConnection:
		x.key = string(frame.Key)
		if x.flags, _ = mcbp.ParseOpen(frame.Extras); x.flags&memd.DcpOpenFlagProducer == 0 && len(frame.Extras) > 0 && !f.opened {
			f.skip = "it is the receiving end of replication within a cluster"
			f.abandon()
			return
		}
	case memd.CmdDcpControl:
		x.key, x.value = string(frame.Key), string(frame.Value)
	case memd.CmdDcpStreamReq:
		x.stream = f.requested(frame, x.glimpse)
		x.slot = x.stream.slot
	}
	if x.pipelined = f.opening(); !x.pipelined {
		f.checkNegotiation(x)
	}
	if f.unanswered = append(f.unanswered, x); len(f.unanswered) > maxUnanswered {
		f.lost(server, 0)
		f.lost(client, 0)
	}
}

func (f *feed) response(frame *mcbp.Frame) {
	if !fromConsumer(frame.Opcode) || frame.Opcode == memd.CmdDcpBufferAck {
		return
	}
	at := slices.IndexFunc(f.unanswered, func(x *exchange) bool { return x.opaque == frame.Opaque && x.opcode == frame.Opcode })
	if at < 0 {
		f.unasked(frame)
		return
	}
	f.exercise(oneResponse)
	x := f.unanswered[at]
	if at == 0 {
		f.unanswered[0], f.unanswered = nil, f.unanswered[1:]
	} else {
		f.unanswered = slices.Delete(f.unanswered, at, at+1)
	}
	f.withdraw(&x.overdue)
	if f.checkOpenFirst(x, frame); x.pipelined {
		f.checkNegotiation(x)
	}
	switch {
	case x.opcode == memd.CmdDcpStreamReq:
		x.stream.answered(frame)
	case x.opcode == memd.CmdDcpCloseStream:
		f.closeAnswered(x.slot, frame.Status)
	case frame.Status != memd.StatusSuccess:
	case x.opcode == memd.CmdDcpOpenConnection:
		f.opened, f.terms.Open, f.clientName = f.lastLoss() == 0, x.flags, x.key
	default:
		f.terms.Control(x.key, x.value)
		f.measureWindow()
	}
}

// unasked takes a response whose request was not seen, and which may have replaced or closed any stream.
func (f *feed) unasked(frame *mcbp.Frame) {
	if f.whole() {
		f.unaskedResponse(frame)
	}
	f.opened = f.opened && frame.Opcode != memd.CmdDcpControl
	for _, p := range f.slots {
		if s := p.current; s != nil && frame.Opcode == memd.CmdDcpStreamReq && s.opaque == frame.Opaque {
			p.forget()
		} else if s != nil {
			s.mayBeOver = true
		}
	}
}

func (f *feed) closeAnswered(at slot, status memd.StatusCode) {
	p := f.slots[at]
	if p == nil || p.current == nil || p.current.phase == ended || status != memd.StatusSuccess && status != memd.StatusKeyNotFound {
		return
	}
	p.current.phase = discarded
	p.current.settle()
}

// placeOf returns nil if no more streams can be followed.
func (f *feed) placeOf(at slot) *place {
	p := f.slots[at]
	switch {
	case p != nil:
	case f.judge.streams >= maxStreams:
		f.leaveOut(^ruleSet(0), tooManyStreams)
		f.skip, f.lostAt[server] = tooManyStreams, f.judge.order
	default:
		p = new(place)
		f.slots[at] = p
		f.judge.streams++
	}
	return p
}

func (p *place) forget() {
	if p.current != nil {
		p.current.settle()
	}
	*p = place{}
}

func (p *place) start(s *stream) {
	if old := p.current; old != nil {
		old.settle()
		if p.previous = old; old.phase == flowing {
			old.phase = discarded
		}
	}
	p.current = s
}

// message finds the stream that a message belongs to.
func (f *feed) message(frame *mcbp.Frame) {
	if !fromProducer(frame.Opcode) {
		return
	}
	id, err := frame.StreamID()
	at := slot{frame.VBucket, id}
	p := f.slots[at]
	// This is how a stream id looks whose length was left out, and all else is then misread.
	sound := err == nil && (id != 0 || !frame.Magic.IsFlexible())
	for i := 0; p != nil && sound && i < 2; i++ {
		if s := [...]*stream{p.current, p.previous}[i]; s != nil && s.opaque == frame.Opaque {
			s.message(frame)
			return
		}
	}
	if f.whole() || !sound {
		f.stray(frame, at)
	} else if p = f.placeOf(at); p != nil {
		f.leaveOut(requestRules, missedRequest)
		p.start(&stream{on: f, slot: at, opaque: frame.Opaque, phase: flowing, blind: true, adopted: true})
		p.current.message(frame)
	}
}

// stray reports a message that fits no accepted stream.
func (f *feed) stray(frame *mcbp.Frame, at slot) {
	b := breach{
		rule: negotiatedFormat, message: at.String() + ": a message is addressed to no stream that was requested", expected: "the opaque, vbucket and stream id of its request",
		actual: fmt.Sprintf("%s with opaque %d", mcbp.OpcodeName(frame.Opcode), frame.Opaque),
	}
	const mostSearches = 64
	if f.strays++; f.strays > mostSearches {
		return
	}
	unaccepted := func(s *stream) bool { return s != nil && s.opaque == frame.Opaque && s.slot == at }
	if p := f.slots[at]; p != nil && unaccepted(p.refused) || slices.ContainsFunc(f.unanswered, func(x *exchange) bool { return unaccepted(x.stream) }) {
		b.rule, b.message, b.expected = requestIsolation, at.String()+": the stream sent a message without having been accepted", "nothing before a successful response"
		b.frames = []glimpse{f.latest}
	}
	for _, p := range f.slots {
		if s := p.current; b.rule == negotiatedFormat && s != nil && s.opaque == frame.Opaque && (s.vbucket == at.vbucket || b.frames == nil) {
			if err := dcpform.CheckEnvelope(frame, s.vbucket, s.id); err != nil {
				b.message, b.frames = s.String()+": the stream sent a message in a form that was not agreed: "+err.Error(), s.trail
				s.broken = true
			}
		}
	}
	f.raise(b)
}

func (f *feed) lost(from role, bytes int) {
	f.lossy[from] = true
	f.opened = f.opened && len(f.slots) > 0
	f.leaveOut(countingRules, missedFrames)
	if !f.opened {
		f.leaveOut(termsRules, missedFrames)
	}
	if from == server {
		f.window.lost += bytes
	}
	// A search for the next frame reports every packet that it passes over.
	if f.lostAt[from] == f.judge.order {
		return
	}
	f.lostAt[from] = f.judge.order
	f.withdraw(&f.noops.overdue)
	f.withdraw(&f.window.overdue)
	f.noops = noops{}
	for s := range f.awaited {
		// Only the producer's lost frames can hold a STREAM_END.
		if from == server || s.phase != flowing {
			s.settle()
		}
	}
	if from == client {
		return
	}
	for _, x := range f.unanswered {
		if p := f.slots[x.slot]; p != nil && (x.stream != nil || x.opcode == memd.CmdDcpCloseStream) {
			p.forget()
		}
		f.withdraw(&x.overdue)
	}
	f.unanswered = nil
	for _, p := range f.slots {
		// If a request is lost as well, a stream may have been replaced by one with its opaque.
		if s := p.current; s != nil && (s.adopted || f.lostAt[client] > s.answer.order) {
			p.forget()
		} else if s != nil {
			s.blind, s.mayBeOver = true, true
		}
	}
}

func (f *feed) release() {
	for _, p := range f.slots {
		if p.current != nil {
			p.current.dropKeys()
		}
	}
	f.judge.streams -= len(f.slots)
	f.slots, f.awaited, f.unanswered, f.window = nil, nil, nil, window{}
}
