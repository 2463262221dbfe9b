package dcp

import (
	"errors"
	"fmt"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// snapshot is the latest one that a stream has begun.
type snapshot struct {
	// marked says that a marker opened it, and unordered that an OSO message
	// did and none has closed it.
	marked, unordered, disk bool
	// advanced says that an unordered one has had its seqno-advanced.
	advanced   bool
	start, end uint64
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
	case marker.Flags&^(mcbp.MarkerMemory|mcbp.MarkerDisk|mcbp.MarkerCheckpoint) != 0:
		return errors.New("it has a flag of takeovers or of change history")
	case marker.Flags == mcbp.MarkerDisk && f.judge.profile.Has(durableWrites):
		return errors.New("a disk snapshot starts a checkpoint, but it lacks that flag")
	}
	f.connection.exercise(negotiatedFormat, markerOrder, seqnoOrder, keyOncePerSnapshot, consistentSnapshot)
	if problem, expected := f.misplaced(marker); problem != "" {
		f.fail(markerOrder, "sent a marker "+problem, expected, mcbp.Describe(frame.Raw))
	}
	if marker.Version == mcbp.MarkerV22 && !f.historyLost && (marker.Purge < f.purgeThen || !f.judge.purgedThrough(marker.Purge)) {
		f.fail(noSilentPurge, "named a purge seqno that the vbucket has not had since the request", fmt.Sprintf("from %d to %d", f.purgeThen, f.judge.purge), fmt.Sprint(marker.Purge))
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
	case storage == mcbp.MarkerMemory && f.flagged(memd.DcpStreamAddFlagDiskOnly):
		return "for memory", "only a disk snapshot, as the request said"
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
	case !f.snapshot.marked && marker.Start < f.request.SnapStart:
		return "that reaches back before the requested snapshot", fmt.Sprintf("a start of %d", f.request.SnapStart)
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
	if !f.snapshot.marked || f.last >= f.snapshot.end {
		return false
	}
	if f.terms.collections {
		return true
	}
	// With no seqno-advanced, a snapshot has to end at a document that the consumer
	// gets. An ephemeral backfill does not look at that document's collection.
	last := f.judge.at(f.snapshot.end)
	return last != nil && !f.branched && f.judge.state == "active" && f.filter.exists(&f.judge.ledger) &&
		(last.kind.isPending() || f.judge.persistent && !f.filter.covers(last.subject))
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
		if f.snapshot.advanced || kind == sawSeqnoAdvanced && (!f.terms.osoAdvances || seqno < f.last) {
			f.fail(seqnoOrder, "sent a seqno-advanced out of place in an out-of-order snapshot", "one as its last and highest event, if that was asked for", fmt.Sprintf("seqno %d after %d", seqno, f.last))
		}
		f.last, f.snapshot.advanced = max(f.last, seqno), kind == sawSeqnoAdvanced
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
	// One that was empty leaves the stream where it began.
	first := f.saw&^sawOSO == 0 && !f.snapshot.unordered && f.request.Start == 0 && !f.filter.whole()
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
