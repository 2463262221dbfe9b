package dcp

import (
	"fmt"
	"slices"

	"github.com/conform/conform/internal/mcbp"
)

// passOver judges the changes up to a seqno that the stream has left out of a
// snapshot with the given end.
func (f *Feed) passOver(through, snapshotEnd uint64) {
	missed := f.firstMissed(through, snapshotEnd)
	if missed == nil {
		return
	}
	rule, message := consistentSnapshot, "left out "+missed.String()
	switch {
	case missed.kind == CollectionCreated:
		rule = collectionFilter
	case missed.kind.isTombstone() && missed.seqno <= f.judge.purge:
		f.failSilentPurge(missed)
	}
	f.fail(rule, message, fmt.Sprintf("that change, or a later one to %s by seqno %d", missed.subject.name, snapshotEnd), "neither")
}

func (f *Feed) failSilentPurge(missed *entry) {
	f.fail(noSilentPurge, fmt.Sprintf("carried on without %v, which has been purged, so the consumer can keep that document for ever", missed),
		"STREAM_END with reason state-changed or rollback", fmt.Sprintf("no word of it; the purge seqno is %d", f.judge.purge))
}

// firstMissed moves checked to a seqno, unless it meets a change that the
// stream had to deliver and has not.
func (f *Feed) firstMissed(through, snapshotEnd uint64) *entry {
	if through <= f.checked || f.historyLost {
		return nil
	}
	entries := f.judge.entries
	for f.next = f.judge.after(f.checked); f.next < len(entries) && entries[f.next].seqno <= through; f.next++ {
		e := &entries[f.next]
		// The second look is for a purge that nobody has told the judge of.
		if f.due(e, snapshotEnd) && (!f.judge.purgedThrough(e.seqno) || f.due(e, snapshotEnd)) {
			return e
		}
	}
	f.checked = through
	return nil
}

// due reports whether the consumer needs a change to be consistent at a seqno.
func (f *Feed) due(e *entry, at uint64) bool {
	in, purge := e.subject.collection, f.judge.purge
	switch {
	case !f.filter.covers(e.subject) || f.holding(e.subject).seqno >= e.seqno || f.hides(e):
		return false
	case !e.kind.isDocument():
		return f.eventDue(e, at)
	case in.dropped != 0 || e.replacedAt != 0 && e.replacedAt <= at:
		return false
	case e.replacedAt != 0 && e.replacedAt <= purge && f.mayHaveReadUnmarked(e):
		// The backfill may have reached as far as a purged tombstone of the key.
		return false
	case e.kind.isTombstone() && e.seqno <= purge:
		f.connection.exercise(noSilentPurge)
		neverSeen := f.request.Start == 0 && !f.holding(e.subject).alive
		return !neverSeen && !f.flagged(mcbp.StreamIgnorePurgedTombstones) && e.seqno > f.presentedPurge
	}
	return true
}

// mayHaveReadUnmarked reports whether a change can have been in a backfill whose
// end no marker told: one out of order, or a legacy one, whose marker ends at the
// last thing that it found.
func (f *Feed) mayHaveReadUnmarked(e *entry) bool {
	return f.saw&sawOSO != 0 || !f.terms.Collections && (f.snapshot.Disk || e.seqno > f.snapshot.End)
}

// hides reports whether the consumer has no message for a change.
func (f *Feed) hides(e *entry) bool {
	return !e.kind.isDocument() && (e.kind.isPending() || !f.terms.Collections || e.kind == CollectionModified && !f.terms.FlatEvents)
}

func (f *Feed) eventDue(e *entry, at uint64) bool {
	// A filtered backfill may be skipped unless a collection has a later change,
	// and one out of order reads only the collections that are left.
	read := f.filter.whole() || e.seqno > f.requestedAt || e.seqno <= f.filterHighThen && !f.terms.OSO
	switch e.kind {
	case CollectionCreated:
		return e.subject.collection.dropped == 0
	case CollectionModified:
		return read && e.subject.collection.dropped == 0 && (e.replacedAt == 0 || e.replacedAt > at)
	case ScopeCreated:
		return read && slices.Contains(f.judge.scopes, e.subject.scope)
	default:
		// A drop is a tombstone.
		return read && e.seqno > f.judge.purge
	}
}
