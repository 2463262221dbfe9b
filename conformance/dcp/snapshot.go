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

func (s *Stream) marker(frame *mcbp.Frame) error {
	marker, err := mcbp.ParseMarker(frame.Extras, frame.Value)
	switch {
	case err != nil:
		return err
	case marker.Version == mcbp.MarkerV20 || marker.Version == mcbp.MarkerV22 && !s.terms.purgeMarkers:
		return errors.New("that version of the marker was not asked for")
	}
	s.connection.exercise(negotiatedFormat, markerOrder, seqnoOrder, keyOncePerSnapshot, consistentSnapshot)
	if problem, expected := s.misplaced(marker); problem != "" {
		s.fail(markerOrder, "sent a marker "+problem, expected, mcbp.Describe(frame.Raw))
	}
	s.finishSnapshot()
	if marker.Version == mcbp.MarkerV22 && s.last == 0 {
		s.position.Purge = marker.Purge
	}
	s.snapshot = snapshot{marked: true, disk: marker.Flags&mcbp.MarkerDisk != 0, start: marker.Start, end: marker.End, after: s.last}
	if s.snapshot.disk {
		s.saw |= sawDiskMarker
	} else {
		s.saw |= sawMemoryMarker
	}
	return nil
}

func (s *Stream) misplaced(marker mcbp.Marker) (problem, expected string) {
	storage := marker.Flags & (mcbp.MarkerMemory | mcbp.MarkerDisk)
	switch {
	case storage != mcbp.MarkerMemory && storage != mcbp.MarkerDisk:
		return "that does not say where its snapshot comes from", "exactly one of the memory and disk flags"
	case marker.Start > marker.End:
		return "that ends before it starts", "a start no higher than the end"
	case marker.End > s.judge.high && !s.historyLost:
		return "that ends above the vbucket's high seqno", fmt.Sprintf("an end of at most %d", s.judge.high)
	case s.snapshot.unordered:
		return "inside an out-of-order snapshot", "the end of that snapshot first"
	case s.snapshot.marked && marker.Start <= s.snapshot.end:
		return "that reaches back into the snapshot before it", fmt.Sprintf("a start above %d", s.snapshot.end)
	case !s.snapshot.marked && s.saw&sawOSO == 0 && marker.Start > s.request.SnapStart:
		return "that leaves out the start of the requested snapshot", fmt.Sprintf("a start of at most %d", s.request.SnapStart)
	}
	return "", ""
}

// finishSnapshot judges a snapshot that the producer has left behind.
func (s *Stream) finishSnapshot() {
	if !s.snapshot.marked {
		return
	}
	s.passOver(s.snapshot.end, s.snapshot.end)
	if s.snapshotUnfinished() {
		s.failUnfinished(s.snapshot.end)
	}
}

func (s *Stream) snapshotUnfinished() bool {
	return s.terms.collections && s.snapshot.marked && s.last < s.snapshot.end
}

func (s *Stream) failUnfinished(end uint64) {
	s.fail(snapshotEndReached, fmt.Sprintf("never reached the end of its snapshot, so the consumer cannot know that it is consistent at seqno %d", end),
		fmt.Sprintf("an event or a seqno-advanced at %d", end), fmt.Sprintf("nothing above %d", s.last))
}

// advance moves the stream to an event's seqno, and returns the change that has
// it. That is nil if the event broke a rule or there is nothing to hold it against.
func (s *Stream) advance(seqno uint64, kind sighting) *entry {
	s.saw |= kind
	s.outcome.Events++
	if s.snapshot.unordered {
		s.last = max(s.last, seqno)
		return s.lookUp(seqno)
	}
	if !s.inOrder(seqno) {
		return nil
	}
	s.last = seqno
	s.position.Seqno, s.position.SnapshotStart, s.position.SnapshotEnd = seqno, s.snapshot.start, s.snapshot.end
	if seqno == s.snapshot.end {
		s.position.SnapshotStart = seqno
		if s.terms.collections {
			s.connection.exercise(snapshotEndReached)
		}
	}
	if kind == sawSeqnoAdvanced {
		s.passOver(seqno, s.snapshot.end)
		return s.lookUp(seqno)
	}
	s.passOver(seqno-1, s.snapshot.end)
	s.checked = seqno
	if entries := s.judge.entries; !s.historyLost && s.next < len(entries) && entries[s.next].seqno == seqno {
		s.next++
		return &entries[s.next-1]
	}
	return s.lookUp(seqno)
}

func (s *Stream) inOrder(seqno uint64) bool {
	switch {
	case !s.snapshot.marked:
		s.fail(seqnoOrder, "sent an event before any marker", "a snapshot marker", fmt.Sprintf("seqno %d", seqno))
	case seqno <= s.last:
		s.fail(seqnoOrder, "sent a seqno that the consumer had already reached", fmt.Sprintf("a seqno above %d", s.last), fmt.Sprintf("seqno %d", seqno))
	case seqno < s.snapshot.start || seqno > s.snapshot.end:
		s.fail(seqnoOrder, "sent an event outside its snapshot", fmt.Sprintf("a seqno from %d to %d", s.snapshot.start, s.snapshot.end), fmt.Sprintf("seqno %d", seqno))
	default:
		return true
	}
	return false
}

func (s *Stream) lookUp(seqno uint64) *entry {
	if s.historyLost {
		return nil
	}
	found := s.judge.at(seqno)
	if found == nil && (seqno == 0 || seqno > s.judge.blindThrough) {
		s.fail(consistentSnapshot, "sent a seqno that no change has", fmt.Sprintf("a seqno from 1 to %d", s.judge.high), fmt.Sprintf("seqno %d", seqno))
	}
	return found
}

func (s *Stream) seqnoAdvanced(frame *mcbp.Frame) error {
	seqno, err := mcbp.ParseUint64(frame.Extras)
	if err == nil {
		s.advance(seqno, sawSeqnoAdvanced)
	}
	return err
}

func (s *Stream) outOfOrder(frame *mcbp.Frame) error {
	edge, err := mcbp.ParseUint32(frame.Extras)
	first := s.saw == 0 && s.request.Start == 0 && !s.filter.whole()
	switch {
	case err != nil:
		return err
	case edge == mcbp.OSOBegin && s.terms.oso && first:
		s.connection.exercise(negotiatedFormat, consistentSnapshot)
		s.saw |= sawOSO
		s.snapshot = snapshot{unordered: true, disk: true}
	case edge == mcbp.OSOEnd && s.snapshot.unordered:
		s.passOver(s.last, s.last)
		s.snapshot.unordered = false
		s.position.Seqno, s.position.SnapshotStart, s.position.SnapshotEnd = s.last, s.last, s.last
	default:
		return errors.New("only the first snapshot of a filtered stream from 0 may be out of order, and only if that was enabled")
	}
	return nil
}

// passOver judges the changes up to a seqno that the stream has left out of a
// snapshot with the given end.
func (s *Stream) passOver(through, snapshotEnd uint64) {
	missed := s.firstMissed(through, snapshotEnd)
	if missed == nil {
		return
	}
	rule, message := consistentSnapshot, "left out "+missed.String()
	switch {
	case missed.kind == CollectionCreated:
		rule = collectionFilter
	case missed.kind.isTombstone() && missed.seqno <= s.judge.purge:
		s.failSilentPurge(missed)
	}
	s.fail(rule, message, fmt.Sprintf("that change, or a later one to %s by seqno %d", missed.subject.name, snapshotEnd), "neither")
}

func (s *Stream) failSilentPurge(missed *entry) {
	s.fail(noSilentPurge, fmt.Sprintf("carried on without %v, which has been purged, so the consumer can keep that document for ever", missed),
		"STREAM_END with reason rollback", fmt.Sprintf("no word of it; the purge seqno is %d", s.judge.purge))
}

// firstMissed moves checked to a seqno, unless it meets a change that the
// stream had to deliver and has not.
func (s *Stream) firstMissed(through, snapshotEnd uint64) *entry {
	if through <= s.checked || s.historyLost {
		return nil
	}
	entries := s.judge.entries
	for s.next = s.judge.after(s.checked); s.next < len(entries) && entries[s.next].seqno <= through; s.next++ {
		e := &entries[s.next]
		// The second look is for a purge that nobody has told the judge of.
		if s.due(e, snapshotEnd) && (!s.judge.purgedThrough(e.seqno) || s.due(e, snapshotEnd)) {
			return e
		}
	}
	s.checked = through
	return nil
}

// due reports whether the consumer needs a change to be consistent at a seqno.
func (s *Stream) due(e *entry, at uint64) bool {
	in, purge := e.subject.collection, s.judge.purge
	switch {
	case !s.filter.covers(e.subject) || s.holding(e.subject).seqno >= e.seqno:
		return false
	case !e.kind.isDocument():
		return s.eventDue(e)
	case in.dropped != 0 || e.replacedAt != 0 && e.replacedAt <= at:
		return false
	case s.saw&sawOSO != 0 && e.replacedAt != 0 && e.replacedAt <= purge:
		// Nothing tells how far an out-of-order snapshot reached beyond its
		// last event, and its purged tombstones may lie there.
		return false
	case e.kind.isTombstone() && e.seqno <= purge:
		s.connection.exercise(noSilentPurge)
		neverSeen := s.request.Start == 0 && !s.holding(e.subject).alive
		return !neverSeen && !s.flagged(mcbp.StreamIgnorePurgedTombstones) && e.seqno > s.presentedPurge
	}
	return true
}

func (s *Stream) eventDue(e *entry) bool {
	switch e.kind {
	case CollectionCreated:
		return e.subject.collection.dropped == 0
	case ScopeCreated:
		// No collection's high seqno counts it, so a filtered backfill may be skipped.
		return s.filter.whole() && slices.Contains(s.judge.scopes, e.subject.scope)
	default:
		// A drop is a tombstone, and a filter leaves out what was gone before it.
		return e.seqno > s.judge.purge && (s.filter.whole() || e.seqno > s.requestedAt)
	}
}

func (s *Stream) holding(of *subject) version {
	if of.index < len(s.held) {
		return s.held[of.index]
	}
	return version{}
}
