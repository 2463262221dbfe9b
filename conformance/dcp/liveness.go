package dcp

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/text"
)

// debt is what a stream has yet to send.
type debt uint8

const (
	settled debt = iota
	// dueIfInMemory is owed only if no backfill can have been skipped.
	dueIfInMemory
	endingDue
	successDue
	changeDue
	snapshotEndDue
)

// source says whether memory held what follows a seqno when that was last tested.
type source struct {
	tested, inMemory bool
	after            uint64
}

// Owes reports whether the producer has yet to send something on any stream.
func (c *Connection) Owes() bool {
	return slices.ContainsFunc(c.open, func(s *Stream) bool { return s.debt() > dueIfInMemory })
}

// Undecided returns a stream that owes something only if what follows its
// position is still in memory, or nil. A backfill that finds nothing for its
// filter may say nothing, but a checkpoint reader has no such excuse.
func (c *Connection) Undecided() *Stream {
	for _, stream := range c.open {
		if stream.debt() == dueIfInMemory {
			return stream
		}
	}
	return nil
}

// InMemory settles the question that Undecided raised.
func (s *Stream) InMemory(yes bool) { s.source = source{tested: true, inMemory: yes, after: s.last} }

func (s *Stream) debt() debt {
	switch {
	case s.phase != flowing:
		return settled
	case s.closed || s.branched || s.sawFilterEmptied():
		return endingDue
	case s.end <= s.judge.high && (s.reachedEnd() || s.outstanding() != nil):
		return successDue
	case s.outstanding() != nil:
		return changeDue
	case s.snapshotUnfinished() || s.snapshot.unordered:
		return snapshotEndDue
	case s.end <= s.judge.high:
		return s.ifInMemory(successDue)
	case s.resumedMidway() && s.last < s.request.SnapEnd:
		return s.ifInMemory(snapshotEndDue)
	}
	return settled
}

func (s *Stream) ifInMemory(owed debt) debt {
	switch {
	case !s.source.tested || s.source.after != s.last:
		return dueIfInMemory
	case s.source.inMemory:
		return owed
	}
	return settled
}

// reachedEnd reports whether the producer has shown that it read as far as the
// end seqno. Without a filter it has no way around that.
func (s *Stream) reachedEnd() bool {
	_, filtered := s.filterHigh()
	return !filtered || max(s.last, s.snapshot.end) >= s.end
}

func (s *Stream) resumedMidway() bool {
	return s.terms.collections && s.request.SnapStart < s.request.Start && s.request.Start < s.request.SnapEnd
}

// sawFilterEmptied reports whether a memory snapshot has just dropped the last
// thing that the filter names.
func (s *Stream) sawFilterEmptied() bool {
	if s.snapshot.disk || s.saw&sawSystemEvent == 0 || s.filter.exists(&s.judge.ledger) {
		return false
	}
	for _, e := range slices.Backward(s.judge.entries) {
		if !e.kind.isDocument() && s.filter.covers(e.subject) {
			return s.holding(e.subject).seqno > s.snapshot.after
		}
	}
	return false
}

// outstanding returns the newest change that the stream has yet to deliver.
func (s *Stream) outstanding() *entry {
	entries := s.judge.entries
	for i := len(entries) - 1; i >= 0 && entries[i].seqno > s.checked; i-- {
		if e := &entries[i]; e.seqno <= s.end && s.due(e, s.judge.high) {
			return e
		}
	}
	return nil
}

// Stalled says that nothing more is coming, although the window is open and
// the connection has just answered a request.
func (c *Connection) Stalled() {
	c.judge.purge = c.judge.readPurge()
	for _, stream := range c.open {
		stream.stalled()
	}
}

func (s *Stream) stalled() {
	const silence = "silence, although the connection answers requests and no byte is unacknowledged"
	owed, missing := s.debt(), s.outstanding()
	switch {
	case owed <= dueIfInMemory:
	case owed == endingDue:
		s.fail(cleanEnding, "was ended, but the consumer was never told", "STREAM_END with reason "+reasonNames(s.endings()), silence)
	case missing != nil && s.challenged:
		s.fail(requestIsolation, "fell silent after a second request for it was refused", missing.String(), silence)
	case missing != nil && missing.kind.isTombstone() && missing.seqno <= s.judge.purge:
		s.failSilentPurge(missing)
	case owed == successDue && missing != nil:
		s.fail(streamEndArrives, fmt.Sprintf("stopped at seqno %d, short of its end seqno %d", s.last, s.end), missing.String()+", then STREAM_END", silence)
	case owed == successDue:
		s.fail(streamEndArrives, fmt.Sprintf("delivered every change up to its end seqno %d, but no STREAM_END; the consumer waits for ever", s.end),
			"STREAM_END with reason ok", silence)
	case owed == changeDue:
		s.fail(consistentSnapshot, fmt.Sprintf("stopped at seqno %d, with changes left to send", s.last), missing.String(), silence)
	case s.snapshot.unordered:
		s.fail(snapshotEndReached, "never ended its out-of-order snapshot", "the OSO message that ends it", silence)
	default:
		s.failUnfinished(max(s.snapshot.end, s.request.SnapEnd))
	}
}

// Woke says that the producer was silent with some bytes unacknowledged and the
// window open, and went on as soon as they were acknowledged.
func (c *Connection) Woke(unacknowledged int) {
	c.fail(flowControl, "the producer waited for an acknowledgement although the consumer's buffer had room",
		fmt.Sprintf("messages while fewer than %d bytes are unacknowledged", c.terms.buffer), fmt.Sprintf("silence with %d unacknowledged", unacknowledged))
}

// ObserveDocuments records what the consumer has, for the comparison with the
// reference, unless the protocol leaves that open.
func (s *Stream) ObserveDocuments(name string) {
	upToDate := s.phase == flowing && s.end == mcbp.NoEnd && s.debt() == settled ||
		s.outcome.End == "ok" && s.end >= s.judge.high && !s.branched && s.acceptedIn.branches == s.judge.branches
	if !upToDate || s.flagged(mcbp.StreamIgnorePurgedTombstones) || s.presentedPurge != 0 {
		return
	}
	const longestList = 300
	var list strings.Builder
	count := 0
	for _, key := range s.Documents() {
		if document := s.judge.documents[string(key)]; document.collection.dropped == 0 {
			fmt.Fprintf(&list, " %s=%08x", key, s.digestHeld(document))
			count++
		}
	}
	s.judge.history.Observe(fmt.Sprintf("what the consumer of %s has of %s", name, s.filter.label(&s.judge.ledger)),
		fmt.Sprintf("%s (checksum %08x):%s", text.Count(count, "document"), digest([]byte(list.String())), text.Clip(list.String(), longestList)))
}

// digestHeld returns the checksum of the value that the consumer has.
func (s *Stream) digestHeld(document *subject) uint32 {
	if e := s.judge.at(cmp.Or(s.holding(document).seqno, document.newest)); e != nil {
		return e.digest
	}
	return 0
}
