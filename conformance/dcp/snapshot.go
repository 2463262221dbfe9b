package dcp

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/conform/conform/conformance/internal/dcpform"
	"github.com/conform/conform/internal/mcbp"
)

func (f *Feed) marker(frame *mcbp.Frame) error {
	marker, err := mcbp.ParseMarker(frame.Extras, frame.Value)
	switch err = cmp.Or(err, f.terms.CheckMarker(marker.Version)); {
	case err != nil:
		return err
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
	f.snapshot = dcpform.Snapshot{Marked: true, Disk: marker.Flags&mcbp.MarkerDisk != 0, Start: marker.Start, End: marker.End, After: f.last}
	if f.snapshot.Disk {
		f.saw |= sawDiskMarker
	} else {
		f.saw |= sawMemoryMarker
	}
	return nil
}

func (f *Feed) misplaced(marker mcbp.Marker) (problem, expected string) {
	if marker.End > f.judge.high && !f.historyLost {
		return "that ends above the vbucket's high seqno", fmt.Sprintf("an end of at most %d", f.judge.high)
	}
	return f.snapshot.Misplaced(marker, &f.request, f.saw&sawOSO != 0)
}

// finishSnapshot judges a snapshot that the producer has left behind.
func (f *Feed) finishSnapshot() {
	if !f.snapshot.Marked {
		return
	}
	f.passOver(f.snapshot.End, f.snapshot.End)
	if f.snapshotUnfinished() {
		f.failUnfinished(f.snapshot.End)
	}
}

func (f *Feed) snapshotUnfinished() bool {
	if !f.snapshot.Marked || f.last >= f.snapshot.End {
		return false
	}
	if f.terms.Collections {
		return true
	}
	// With no seqno-advanced, a snapshot has to end at a document that the consumer
	// gets. An ephemeral backfill does not look at that document's collection.
	last := f.judge.at(f.snapshot.End)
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
	if f.snapshot.Unordered {
		// Nothing else bounds a snapshot whose seqnos need not rise.
		if uint64(f.outcome.Events/2) > f.judge.high {
			f.fail(snapshotEndReached, "never ends its out-of-order snapshot", "each seqno at most once", fmt.Sprintf("%d events so far", f.outcome.Events))
		}
		if f.snapshot.Advanced || kind == sawSeqnoAdvanced && (!f.terms.OSOAdvances || seqno < f.last) {
			f.fail(seqnoOrder, "sent a seqno-advanced out of place in an out-of-order snapshot", "one as its last and highest event, if that was asked for", fmt.Sprintf("seqno %d after %d", seqno, f.last))
		}
		f.last, f.snapshot.Advanced = max(f.last, seqno), kind == sawSeqnoAdvanced
		return f.lookUp(seqno)
	}
	if problem, expected := f.snapshot.Disordered(seqno, f.last); problem != "" {
		f.fail(seqnoOrder, problem, expected, fmt.Sprintf("seqno %d", seqno))
		return nil
	}
	f.last = seqno
	f.position.Seqno, f.position.SnapshotStart, f.position.SnapshotEnd = seqno, f.snapshot.Start, f.snapshot.End
	if seqno == f.snapshot.End {
		f.position.SnapshotStart = seqno
		if f.terms.Collections {
			f.connection.exercise(snapshotEndReached)
		}
	}
	if kind == sawSeqnoAdvanced {
		f.passOver(seqno, f.snapshot.End)
		return f.lookUp(seqno)
	}
	f.passOver(seqno-1, f.snapshot.End)
	f.checked = seqno
	if entries := f.judge.entries; !f.historyLost && f.next < len(entries) && entries[f.next].seqno == seqno {
		f.next++
		return &entries[f.next-1]
	}
	return f.lookUp(seqno)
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
	first := f.saw&^sawOSO == 0 && !f.snapshot.Unordered && f.request.Start == 0 && !f.filter.whole()
	switch {
	case err != nil:
		return err
	case edge == mcbp.OSOBegin && f.terms.OSO && first:
		f.connection.exercise(negotiatedFormat, consistentSnapshot)
		f.saw |= sawOSO
		f.snapshot = dcpform.Snapshot{Unordered: true, Disk: true}
	case edge == mcbp.OSOEnd && f.snapshot.Unordered:
		f.passOver(f.last, f.last)
		f.snapshot.Unordered = false
		f.position.Seqno, f.position.SnapshotStart, f.position.SnapshotEnd = f.last, f.last, f.last
	default:
		return errors.New("only the first snapshot of a filtered stream from 0 may be out of order, and only if that was enabled")
	}
	return nil
}
