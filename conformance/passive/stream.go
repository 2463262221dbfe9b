package passive

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/internal/dcpform"
	"github.com/conform/conform/internal/mcbp"
)

// trailFrames is enough for three rounds of a loop.
const trailFrames = 8

type phase uint8

const (
	requested phase = iota
	refused
	rolledBack
	flowing
	// A discarded stream was closed or replaced. What it had queued may still arrive.
	discarded
	ended
)

// stream is one request and all that follows from it.
type stream struct {
	on *feed
	slot
	opaque  uint32
	request mcbp.StreamRequest
	filter  filter
	phase   phase
	// adopted says that its request was not seen, and unreadable that it made no sense.
	adopted, unreadable bool
	// blind says that its latest marker may have been missed, mayBeOver that its end
	// may have been, and broken that it has failed a rule, whose consequences are no news.
	blind, mayBeOver, broken bool

	log mcbp.FailoverLog
	// rollback is the seqno that it was told, and reason that of its STREAM_END.
	rollback uint64
	reason   memd.StreamEndStatus

	delivery
	holding position
	past    past
	vb      *vbucket

	// trail has the frames up to the response, those of earlier requests too.
	trail              []glimpse
	asked, answer      glimpse
	marker, event, end glimpse

	// What is awaited has been so since a time, and since so many messages of the connection.
	awaited       bool
	since         time.Time
	sinceMessages uint64
	overdue       *claim
}

// filter is what a request's JSON says.
type filter struct {
	// text is the same for requests that subscribe to the same.
	text        string
	collections []uint32
	scope       *uint32
	presents    bool
}

func (f *feed) requested(frame *mcbp.Frame, asked glimpse) *stream {
	s := &stream{on: f, slot: slot{vbucket: frame.VBucket}, opaque: frame.Opaque, asked: asked, trail: []glimpse{asked}}
	var err error
	s.request, err = mcbp.ParseStreamRequest(frame.Extras)
	var options dcpform.Options
	if s.unreadable = err != nil || len(frame.Value) > 0 && json.Unmarshal(frame.Value, &options) != nil; options.ID != nil {
		s.id = *options.ID
	}
	hex := func(digits string) uint32 {
		id, err := strconv.ParseUint(digits, 16, 32)
		s.unreadable = s.unreadable || err != nil
		return uint32(id)
	}
	for _, digits := range options.Collections {
		s.filter.collections = append(s.filter.collections, hex(digits))
	}
	if slices.Sort(s.filter.collections); options.Collections != nil {
		s.filter.text = fmt.Sprintf("the collections %x", s.filter.collections)
	}
	if options.Scope != nil {
		s.filter.scope = new(hex(*options.Scope))
		s.filter.text = fmt.Sprintf("the scope %x", *s.filter.scope)
	}
	s.filter.presents = options.PurgeSeqno != nil
	s.vb = f.judge.vbucket(f.bucket, s.vbucket)
	s.vb.askedFor(f)
	if p := f.slots[s.slot]; p != nil && p.current != nil && p.current.phase == flowing {
		// A request for a stream that has ended may discard its STREAM_END.
		p.current.settle()
		p.current.mayBeOver = true
	}
	if err == nil {
		s.checkRequest()
	}
	return s
}

func (s *stream) flagged(flags memd.DcpStreamAddFlag) bool { return s.request.Flags&flags != 0 }

// positioned reports whether the stream starts where its request says.
func (s *stream) positioned() bool {
	return !s.adopted && !s.unreadable && !s.flagged(mcbp.StreamFromLatest)
}

func (s *stream) frames() []glimpse {
	return append(slices.Clone(s.trail), s.marker, s.event, s.end)
}

// raise names the vbucket, and shows the stream's frames.
func (s *stream) raise(b breach) *claim {
	if b.rule.binds == server && s.broken {
		return nil
	}
	s.broken = s.broken || b.rule.binds == server && !b.unproved
	b.message, b.frames = s.String()+": "+b.message, append(s.frames(), b.frames...)
	return s.on.raise(b)
}

// fail blames the producer for its latest message.
func (s *stream) fail(r *rule, message, expected string) {
	s.raise(breach{rule: r, message: "the stream " + message, expected: expected, actual: mcbp.Describe(s.on.latest.start), frames: []glimpse{s.on.latest}})
}

func (s *stream) answered(response *mcbp.Frame) {
	f := s.on
	s.answer = f.glimpse(server, response.Raw)
	s.phase, s.trail = refused, append(s.trail, s.answer)
	p := f.placeOf(s.slot)
	if p == nil {
		return
	}
	switch response.Status {
	case memd.StatusSuccess:
		s.log, _ = mcbp.ParseFailoverLog(response.Value)
		s.phase, s.last, s.blind = flowing, s.request.Start, s.unreadable
		if !s.positioned() {
			s.last = 0
		}
	case memd.StatusRollback:
		if seqno, err := mcbp.ParseUint64(response.Value); err == nil {
			s.phase, s.rollback = rolledBack, seqno
		}
	}
	if s.phase != flowing {
		p.refused = s
	}
	if s.phase == refused {
		s.refusedFor(response.Status, p)
		return
	}
	if s.positioned() {
		s.checkDecision()
	}
	s.resume(p)
	if s.phase == flowing {
		p.start(s)
		s.vb.branched(s.log)
		s.awaitEnd()
	}
}

// checkDecision holds an acceptance or a rollback against the request and the log that came with it.
func (s *stream) checkDecision() {
	s.on.exercise(requestDecision, requestIsolation)
	wrong := func(message, expected string) {
		s.raise(breach{rule: requestDecision, message: message, expected: expected, actual: mcbp.Describe(s.answer.start)})
	}
	end, known := dcpform.BranchEnd(s.log, s.request.UUID, mcbp.NoEnd)
	rollback, diverged := dcpform.Diverged(s.request, end)
	switch flaw := dcpform.OutOfRange(s.request); {
	case flaw != "":
		wrong("a request was not refused although "+flaw, mcbp.StatusName(memd.StatusRangeError))
	case s.phase == rolledBack && s.rollback > s.request.Start:
		wrong("a request was told to roll forward", fmt.Sprintf("a seqno of at most %d", s.request.Start))
	case s.phase == rolledBack:
	case len(s.log) == 0:
		wrong("an accepted request did not return a failover log", "at least one entry")
	case s.request.Start == 0:
	case !known:
		wrong("a request was accepted although its uuid is not in the failover log", "rollback to 0")
	case diverged:
		wrong(fmt.Sprintf("a request was accepted although its branch of history ends at %d", end), fmt.Sprintf("rollback to %d", rollback))
	}
}
