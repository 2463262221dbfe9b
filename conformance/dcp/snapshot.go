package dcp

import (
	"errors"
	"fmt"
	"slices"

	"github.com/conform/conform/internal/mcbp"
)

// snapshot is the latest one that a stream has begun.
type snapshot struct {
	// marked says that a marker opened it, and unordered that an OSO message
	// did and none has closed it.
	marked, unordered, disk bool
	start, end              uint64
	// after is the highest seqno that was delivered before it.
	after uint64
}

func (f *Feed) marker(frame *mcbp.Frame) error {
	marker, err := mcbp.ParseMarker(frame.Extras, frame.Value)
	switch {
	case err != nil:
		return err
	case marker.Version == mcbp.MarkerV20 || marker.Version == mcbp.MarkerV22 && !f.terms.purgeMarkers:
		return errors.New("that version of the marker was not asked for")
	}
	f.connection.exercise(negotiatedFormat, markerOrder, seqnoOrder, keyOncePerSnapshot, consistentSnapshot)
	if problem, expected := f.misplaced(marker); problem != "" {
		f.fail(markerOrder, "sent a marker "+problem, expected, mcbp.Describe(frame.Raw))
	}
	f.finishSnapshot()
	if marker.Version == mcbp.MarkerV22 && f.last == 0 {
		f.position.Purge = marker.Purge
	}
	f.snapshot = snapshot{marked: true, disk: marker.Flags&mcbp.MarkerDisk != 0, start: marker.Start, end: marker.End, after: f.last}
	if f.snapshot.disk {
		f.saw |= sawDiskMarker
	} else {
		f.saw |= sawMemoryMarker
	}
	return nil
}

func (f *Feed) misplaced(marker mcbp.Marker) (problem, expected string) {
	storage := marker.Flags & (mcbp.MarkerMemory | mcbp.MarkerDisk)
	switch {
	case storage != mcbp.MarkerMemory && storage != mcbp.MarkerDisk:
		return "that does not say where its snapshot comes from", "exactly one of the memory and disk flags"
	case marker.Start > marker.End:
		return "that ends before it starts", "a start no higher than the end"
	case marker.End > f.judge.high && !f.historyLost:
		return "that ends above the vbucket's high seqno", fmt.Sprintf("an end of at most %d", f.judge.high)
	case f.snapshot.unordered:
		return "inside an out-of-order snapshot", "the end of that snapshot first"
	case f.snapshot.marked && marker.Start <= f.snapshot.end:
		return "that reaches back into the snapshot before it", fmt.Sprintf("a start above %d", f.snapshot.end)
	case !f.snapshot.marked && f.saw&sawOSO == 0 && marker.Start > f.request.SnapStart:
		return "that leaves out the start of the requested snapshot", fmt.Sprintf("a start of at most %d", f.request.SnapStart)
	}
	return "", ""
}

// finishSnapshot judges a snapshot that the producer has left behind.
func (f *Feed) finishSnapshot() {
	if !f.snapshot.marked {
		return
	}
	f.passOver(f.snapshot.end, f.snapshot.end)
	if f.snapshotUnfinished() {
		f.failUnfinished(f.snapshot.end)
	}
}

func (f *Feed) snapshotUnfinished() bool {
	return f.terms.collections && f.snapshot.marked && f.last < f.snapshot.end
}

func (f *Feed) failUnfinished(end uint64) {
	f.fail(snapshotEndReached, fmt.Sprintf("never reached the end of its snapshot, so the consumer cannot know that it is consistent at seqno %d", end),
		fmt.Sprintf("an event or a seqno-advanced at %d", end), fmt.Sprintf("nothing above %d", f.last))
}

// advance moves the stream to an event's seqno, and returns the change that has
// it. That is nil if the event broke a rule or there is nothing to hold it against.
func (f *Feed) advance(seqno uint64, kind sighting) *entry {
	f.saw |= kind
	f.outcome.Events++
	if f.snapshot.unordered {
		// Nothing else bounds a snapshot whose seqnos need not rise.
		if uint64(f.outcome.Events/2) > f.judge.high {
			f.fail(snapshotEndReached, "never ends its out-of-order snapshot", "each seqno at most once", fmt.Sprintf("%d events so far", f.outcome.Events))
		}
		f.last = max(f.last, seqno)
		return f.lookUp(seqno)
	}
	if !f.inOrder(seqno) {
		return nil
	}
	f.last = seqno
	f.position.Seqno, f.position.SnapshotStart, f.position.SnapshotEnd = seqno, f.snapshot.start, f.snapshot.end
	if seqno == f.snapshot.end {
		f.position.SnapshotStart = seqno
		if f.terms.collections {
			f.connection.exercise(snapshotEndReached)
		}
	}
	if kind == sawSeqnoAdvanced {
		f.passOver(seqno, f.snapshot.end)
		return f.lookUp(seqno)
	}
	f.passOver(seqno-1, f.snapshot.end)
	f.checked = seqno
	if entries := f.judge.entries; !f.historyLost && f.next < len(entries) && entries[f.next].seqno == seqno {
		f.next++
		return &entries[f.next-1]
	}
	return f.lookUp(seqno)
}

func (f *Feed) inOrder(seqno uint64) bool {
	switch {
	case !f.snapshot.marked:
		f.fail(seqnoOrder, "sent an event before any marker", "a snapshot marker", fmt.Sprintf("seqno %d", seqno))
	case seqno <= f.last:
		f.fail(seqnoOrder, "sent a seqno that the consumer had already reached", fmt.Sprintf("a seqno above %d", f.last), fmt.Sprintf("seqno %d", seqno))
	case seqno < f.snapshot.start || seqno > f.snapshot.end:
		f.fail(seqnoOrder, "sent an event outside its snapshot", fmt.Sprintf("a seqno from %d to %d", f.snapshot.start, f.snapshot.end), fmt.Sprintf("seqno %d", seqno))
	default:
		return true
	}
	return false
}

func (f *Feed) lookUp(seqno uint64) *entry {
	if f.historyLost {
		return nil
	}
	found := f.judge.at(seqno)
	if found == nil && (seqno == 0 || seqno > f.judge.blindThrough) {
		f.fail(consistentSnapshot, "sent a seqno that no change has", fmt.Sprintf("a seqno from 1 to %d", f.judge.high), fmt.Sprintf("seqno %d", seqno))
	}
	return found
}

func (f *Feed) seqnoAdvanced(frame *mcbp.Frame) error {
	seqno, err := mcbp.ParseUint64(frame.Extras)
	if err == nil {
		f.advance(seqno, sawSeqnoAdvanced)
	}
	return err
}

func (f *Feed) outOfOrder(frame *mcbp.Frame) error {
	edge, err := mcbp.ParseUint32(frame.Extras)
	first := f.saw == 0 && f.request.Start == 0 && !f.filter.whole()
	switch {
	case err != nil:
		return err
	case edge == mcbp.OSOBegin && f.terms.oso && first:
		f.connection.exercise(negotiatedFormat, consistentSnapshot)
		f.saw |= sawOSO
		f.snapshot = snapshot{unordered: true, disk: true}
	case edge == mcbp.OSOEnd && f.snapshot.unordered:
		f.passOver(f.last, f.last)
		f.snapshot.unordered = false
		f.position.Seqno, f.position.SnapshotStart, f.position.SnapshotEnd = f.last, f.last, f.last
	default:
		return errors.New("only the first snapshot of a filtered stream from 0 may be out of order, and only if that was enabled")
	}
	return nil
}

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
	case !f.filter.covers(e.subject) || f.holding(e.subject).seqno >= e.seqno:
		return false
	case !e.kind.isDocument():
		return f.eventDue(e)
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
// end no marker told: one out of order, or a legacy one that found nothing.
func (f *Feed) mayHaveReadUnmarked(e *entry) bool {
	return f.saw&sawOSO != 0 || !f.terms.collections && e.seqno > f.snapshot.end
}

func (f *Feed) eventDue(e *entry) bool {
	switch e.kind {
	case CollectionCreated:
		return e.subject.collection.dropped == 0
	case ScopeCreated:
		// No collection's high seqno counts it, so a filtered backfill may be skipped.
		return f.filter.whole() && slices.Contains(f.judge.scopes, e.subject.scope)
	default:
		// A drop is a tombstone, and a filter leaves out what was gone before it.
		return e.seqno > f.judge.purge && (f.filter.whole() || e.seqno > f.requestedAt)
	}
}
