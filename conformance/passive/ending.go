package passive

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/internal/dcpform"
	"github.com/conform/conform/internal/mcbp"
)

const (
	// A stream's turn comes within longestTurn, however busy its connection is.
	longestTurn = time.Minute
	// A request that follows the end of the one before within atOnce has not waited.
	atOnce = 100 * time.Millisecond
	// Flags by which the producer chooses the end.
	ownEnd = memd.DcpStreamAddFlagLatest | memd.DcpStreamAddFlagDiskOnly | mcbp.StreamTakeover
)

// await starts the clock on a STREAM_END, or after one on the next request.
func (s *stream) await() {
	if !s.awaited && len(s.on.awaited) < maxStreams {
		s.on.awaited[s], s.awaited, s.since, s.sinceMessages = struct{}{}, true, s.on.now.Time, s.on.messages
	}
}

func (s *stream) settle() {
	if s.awaited {
		delete(s.on.awaited, s)
		s.awaited = false
	}
	s.on.withdraw(&s.overdue)
}

// awaitEnd notices that all that was asked for has been delivered.
func (s *stream) awaitEnd() {
	whole := s.last >= s.snapshot.End && !s.snapshot.Unordered
	reached := s.last >= s.request.End && !s.flagged(ownEnd) || s.flagged(memd.DcpStreamAddFlagDiskOnly) && s.snapshot.Marked
	if whole && reached && s.phase == flowing && s.positioned() && (s.snapshot.Marked || !s.blind) {
		s.await()
	}
}

// checkEndArrives gives only a warning, since no frame shows that the end will never come.
func (s *stream) checkEndArrives() {
	f := s.on
	waited := f.since(s.since)
	quiet := min(waited, f.since(f.latest.at.Time))
	outlived := quiet >= patience || waited >= longestTurn || f.alive > max(f.latest.order, s.answer.order) && quiet >= time.Second
	if s.overdue != nil || s.mayBeOver || !outlived || f.congested() && f.since(f.latest.at.Time) >= patience {
		return
	}
	// Where the window is unknown, the turns of other streams show that it was open.
	if !f.surelyOpen() && (f.opened || f.messages < s.sinceMessages+2) {
		f.leaveOut(streamEndArrives.bit, "a STREAM_END may have been waiting for the consumer's window")
		return
	}
	at := s.event.at
	if !s.events {
		at = s.answer.at
	}
	s.overdue = s.raise(breach{
		rule: streamEndArrives, unproved: true, at: at,
		message:  fmt.Sprintf("the stream delivered everything up to its end seqno %d, but no STREAM_END; the consumer waits for ever", min(s.last, s.request.End)),
		expected: "STREAM_END with reason ok", actual: fmt.Sprintf("none in %v, although the window was open", waited.Round(time.Second)),
	})
}

func (s *stream) streamEnd(frame *mcbp.Frame) error {
	code, err := mcbp.ParseUint32(frame.Extras)
	if err != nil {
		return err
	}
	f := s.on
	s.settle()
	s.dropKeys()
	wanted := s.phase == flowing
	s.end, s.reason = f.glimpse(server, frame.Raw), memd.StreamEndStatus(code)
	f.exercise(cleanEnding)
	switch s.reason {
	case memd.StreamEndOK:
		s.completed()
	case memd.StreamEndClosed, memd.StreamEndFilterEmpty, memd.StreamEndDisconnected, mcbp.StreamEndLostPrivileges:
	default:
		if s.checkLoop(); wanted && !s.adopted {
			s.awaitRequest()
		}
	}
	s.phase = ended
	return nil
}

func (s *stream) completed() {
	if s.finishSnapshot(); !s.positioned() {
		return
	}
	s.on.exercise(streamEndArrives)
	switch {
	case s.snapshot.Unordered && !s.blind:
		s.fail(streamEndArrives, "reported success inside an out-of-order snapshot", "the end of that snapshot first")
	case s.request.End == mcbp.NoEnd && !s.flagged(ownEnd) && s.strict() && s.on.terms.Collections:
		// Without collections, that reason also stands for a dropped collection or a lost privilege.
		s.fail(streamEndArrives, "reported success although it has no end", "an open stream")
	}
}

// checkLoop gives only a warning, since the purge seqno or the vbucket's state may have moved.
func (s *stream) checkLoop() {
	rollback := s.reason == memd.StreamEndStateChanged || s.reason == mcbp.StreamEndRollback
	if !s.positioned() || !rollback && s.reason != memd.StreamEndBackfillFailed {
		return
	}
	s.on.exercise(noRollbackLoop)
	if s.events {
		return
	}
	if s.past.loops++; s.past.loops != dcpform.LoopRounds {
		return
	}
	b := breach{
		rule: cleanEnding, unproved: true, expected: "a stream that stays open",
		message: fmt.Sprintf("the stream was accepted from seqno %d and ended with reason %s %d times in a row", s.request.Start, mcbp.EndReasonName(s.reason), dcpform.LoopRounds),
		actual:  "ok, then STREAM_END, each time with the same failover log",
	}
	if rollback {
		b.rule, b.expected = noRollbackLoop, "a stream that stays open, or a response that names a rollback seqno"
		b.message += "; that message names no seqno to roll back to, so the consumer retries for ever"
	}
	s.raise(b)
}

func (s *stream) refusedFor(status memd.StatusCode, p *place) {
	b := breach{unproved: true, at: s.asked.at, actual: mcbp.Describe(s.asked.start)}
	switch before := p.decided; status {
	case memd.StatusTmpFail, memd.StatusOutOfMemory, memd.StatusBusy:
		s.await()
		s.vb.wait(s)
	case memd.StatusKeyExists:
		b.rule, b.message, b.expected = negotiationKept, "the consumer asked for a stream that it already has", "one request, until that stream ends"
	case memd.StatusCollectionUnknown, memd.StatusScopeUnknown:
		if before == nil || before.reason != memd.StreamEndFilterEmpty || before.filter.text != s.filter.text {
			break
		}
		if before.past.spins++; before.past.spins == dcpform.LoopRounds {
			b.rule, b.message, b.expected = streamEndHandled, "the consumer keeps asking for "+s.filter.text+", which it was told has been dropped", "no more requests with that filter"
		}
	}
	if b.rule != nil {
		s.raise(b)
	}
}

func (s *stream) awaitRequest() {
	if s.reason == memd.StreamEndStateChanged && !s.on.judge.servesAll() {
		s.on.leaveOut(streamEndHandled.bit, "a stream that ends with state-changed may have moved to a node that is not seen")
		return
	}
	s.await()
	s.vb.wait(s)
}

// checkAsksAgain holds only the known reasons to a deadline.
func (s *stream) checkAsksAgain(closing bool) {
	cause, at := "a temporary refusal", s.answer.at
	if s.phase == ended {
		cause, at = "STREAM_END with reason "+mcbp.EndReasonName(s.reason), s.end.at
	}
	s.on.whenOverdue(&s.overdue, s.since, closing, s.reason <= mcbp.StreamEndRollback, func(unproved bool, waited time.Duration) *claim {
		return s.raise(breach{
			rule: streamEndHandled, unproved: unproved, at: at, message: "the consumer did not ask again after " + cause + ", and gets no more changes",
			expected: "a new stream request", actual: fmt.Sprintf("none in %v", waited),
		})
	})
}

// whenOverdue warns of a consumer's delay, and fails it at the declared deadline if that binds.
func (f *feed) whenOverdue(made **claim, since time.Time, closing, binds bool, raise func(unproved bool, waited time.Duration) *claim) {
	waited, limit := f.since(since), patience
	// A client's author who stops serve has been waiting for something.
	if closing && f.judge.servesAll() {
		limit = time.Second
	}
	switch deadline := f.judge.options.Deadline; {
	case *made != nil && (*made).proved:
	case deadline > 0 && binds && waited >= deadline:
		f.withdraw(made)
		*made = raise(false, waited.Round(time.Second/10))
	case *made == nil && waited >= limit && (deadline == 0 || !binds || closing):
		*made = raise(true, waited.Round(time.Second/10))
	}
}

func (f *feed) tick(closing bool) {
	for _, s := range slices.SortedFunc(maps.Keys(f.awaited), func(a, b *stream) int { return cmp.Compare(a.asked.order, b.asked.order) }) {
		if s.phase == flowing {
			s.checkEndArrives()
		} else {
			s.checkAsksAgain(closing)
		}
	}
	if f.whole() {
		f.checkWindow(closing)
		f.checkAnswered()
	}
	f.checkReplies(closing)
}

// congested reports whether the consumer may have stopped reading its socket.
func (f *feed) congested() bool {
	return f.now.Congested || f.readers[0].halves[f.sideOf(server)].inFrame()
}

// checkAnswered waits for a quiet connection, since a response queues behind the messages before it.
func (f *feed) checkAnswered() {
	if len(f.unanswered) == 0 {
		return
	}
	x := f.unanswered[0]
	if waited := f.since(x.at.Time); x.overdue == nil && !f.congested() && min(waited, f.since(f.latest.at.Time)) >= longestTurn/2 {
		x.overdue = f.raise(breach{
			rule: oneResponse, unproved: true, at: x.at, message: mcbp.Describe(x.start) + " got no response",
			expected: "a response", actual: fmt.Sprintf("none in %v", waited.Round(time.Second)), frames: []glimpse{x.glimpse},
		})
	}
}
