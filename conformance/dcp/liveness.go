package dcp

import (
	"fmt"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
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
	return slices.ContainsFunc(c.open, func(f *Feed) bool { return f.debt() > dueIfInMemory })
}

// Undecided returns a stream that owes something only if what follows its
// position is still in memory, or nil. A backfill that finds nothing for its
// filter may say nothing, but a checkpoint reader has no such excuse.
func (c *Connection) Undecided() *Feed {
	for _, stream := range c.open {
		if stream.debt() == dueIfInMemory {
			return stream
		}
	}
	return nil
}

// InMemory settles the question that Undecided raised.
func (f *Feed) InMemory(yes bool) {
	defer conformance.Log(f.judge.history, probed{f.connection.number, f.opaque, yes})()
	f.source = source{tested: true, inMemory: yes, after: f.last}
}

func (f *Feed) debt() debt {
	switch {
	case f.phase != flowing:
		return settled
	case f.closed || f.branched || f.sawFilterEmptied():
		return endingDue
	case f.end <= f.judge.high && (f.reachedEnd() || f.outstanding() != nil):
		return successDue
	case f.outstanding() != nil:
		return changeDue
	case f.snapshotUnfinished() || f.snapshot.Unordered || f.hiddenTail() > 0:
		return snapshotEndDue
	case f.end <= f.judge.high:
		return f.ifInMemory(successDue)
	case !f.terms.Collections && !f.filter.exists(&f.judge.ledger):
		return f.ifInMemory(endingDue)
	case f.last < f.resumedEnd():
		return f.ifInMemory(snapshotEndDue)
	}
	return settled
}

func (f *Feed) ifInMemory(owed debt) debt {
	switch {
	case !f.source.tested || f.source.after != f.last:
		return dueIfInMemory
	case f.source.inMemory:
		return owed
	}
	return settled
}

// reachedEnd reports whether the producer has shown that it read as far as the
// end seqno. Without a filter, or from disk only, it has no way around that.
func (f *Feed) reachedEnd() bool {
	_, filtered := f.filterHigh()
	return !filtered || f.flagged(memd.DcpStreamAddFlagDiskOnly) || max(f.last, f.snapshot.End) >= f.end
}

// resumedEnd returns the end of the snapshot in which the consumer stopped, or 0.
// The first marker takes that snapshot's place, wherever it ends.
func (f *Feed) resumedEnd() uint64 {
	if f.terms.Collections && !f.snapshot.Marked && f.request.SnapStart < f.request.Start && f.request.Start < f.request.SnapEnd {
		return f.request.SnapEnd
	}
	return 0
}

// sawFilterEmptied reports whether a memory snapshot has just dropped the last
// thing that the filter names.
func (f *Feed) sawFilterEmptied() bool {
	if f.snapshot.Disk || f.saw&sawSystemEvent == 0 || f.filter.exists(&f.judge.ledger) {
		return false
	}
	for _, e := range slices.Backward(f.judge.entries) {
		if !e.kind.isDocument() && !f.hides(&e) && f.filter.covers(e.subject) {
			return f.holding(e.subject).seqno > f.snapshot.After
		}
	}
	return false
}

// outstanding returns the newest change that the stream has yet to deliver.
func (f *Feed) outstanding() *entry {
	entries := f.judge.entries
	for i := len(entries) - 1; i >= 0 && entries[i].seqno > f.checked; i-- {
		if e := &entries[i]; e.seqno <= f.end && f.due(e, f.judge.high) {
			return e
		}
	}
	return nil
}

// hiddenTail returns the seqno of a change that the stream has no message for
// and has yet to pass, or 0. A consumer that waits for its collections' high
// seqno needs a seqno-advanced there.
func (f *Feed) hiddenTail() uint64 {
	if !f.terms.Collections || f.saw&sawOSO != 0 || f.judge.state != "active" {
		return 0
	}
	entries := f.judge.entries
	for i := len(entries) - 1; i >= 0 && entries[i].seqno > f.last; i-- {
		if e := &entries[i]; e.seqno <= f.end && f.hides(e) && f.filter.covers(e.subject) && e.subject.collection.dropped == 0 {
			return e.seqno
		}
	}
	return 0
}

// Stalled says that nothing more is coming, although the window is open and
// the connection has just answered a request.
func (c *Connection) Stalled() {
	defer conformance.Log(c.judge.history, stalled{c.number})()
	c.judge.purge = c.judge.readPurge()
	for _, stream := range c.open {
		stream.stalled()
	}
}

func (f *Feed) stalled() {
	owed, missing := f.debt(), f.outstanding()
	switch {
	case owed <= dueIfInMemory:
	case owed == endingDue:
		f.failSilence(cleanEnding, "was ended, but the consumer was never told", "STREAM_END with reason "+reasonNames(f.endings()))
	case missing != nil && f.challenged:
		f.failSilence(requestIsolation, "fell silent after a second request for it was refused", missing.String())
	case missing != nil && missing.kind.isTombstone() && missing.seqno <= f.judge.purge:
		f.failSilentPurge(missing)
	case owed == successDue && missing != nil:
		f.failSilence(streamEndArrives, fmt.Sprintf("stopped at seqno %d, short of its end seqno %d", f.last, f.end), missing.String()+", then STREAM_END")
	case owed == successDue:
		f.failSilence(streamEndArrives, fmt.Sprintf("delivered every change up to its end seqno %d, but no STREAM_END; the consumer waits for ever", f.end),
			"STREAM_END with reason ok")
	case owed == changeDue:
		f.failSilence(consistentSnapshot, fmt.Sprintf("stopped at seqno %d, with changes left to send", f.last), missing.String())
	case f.snapshot.Unordered:
		f.failSilence(snapshotEndReached, "never ended its out-of-order snapshot", "the OSO message that ends it")
	default:
		f.failUnfinished(max(f.snapshot.End, f.resumedEnd(), f.hiddenTail()))
	}
}

// Woke says that the producer was silent with some bytes unacknowledged and the
// window open, and went on as soon as they were acknowledged.
func (c *Connection) Woke(unacknowledged int) {
	defer conformance.Log(c.judge.history, woke{c.number, unacknowledged})()
	c.fail(flowControl, "the producer waited for an acknowledgement although the consumer's buffer had room",
		fmt.Sprintf("messages while fewer than %d bytes are unacknowledged", c.terms.Buffer), fmt.Sprintf("silence with %d unacknowledged", unacknowledged))
}
