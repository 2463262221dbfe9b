package passive

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/internal/dcpform"
	"github.com/conform/conform/internal/mcbp"
)

const (
	// maxKeys bounds those that are remembered of all unfinished snapshots.
	maxKeys    = 1 << 20
	maxDropped = 1 << 10
	// A small set of keys is handed on to the next snapshot, since growing one is dear.
	maxSpareKeys = 128

	markerWantsAck   mcbp.MarkerFlag = 0x08
	markerRepeatsKey mcbp.MarkerFlag = 0x10 | 0x20
)

// delivery is what a stream has sent.
type delivery struct {
	// last is the highest seqno, and newest the one that came last.
	last, newest   uint64
	snapshot       dcpform.Snapshot
	events, sawOSO bool
	// keys has the hashes of the snapshot's. It is nil where they may repeat.
	keys    map[uint64]struct{}
	dropped []uint32
}

func (s *stream) dropKeys() {
	j := s.on.judge
	if j.keys -= len(s.keys); s.keys != nil && len(s.keys) <= maxSpareKeys {
		clear(s.keys)
		j.spareKeys = s.keys
	}
	s.keys = nil
}

func (s *stream) message(frame *mcbp.Frame) {
	f := s.on
	if s.phase == ended && f.lastLoss() < s.end.order {
		s.fail(cleanEnding, "went on after its STREAM_END", "nothing more")
	}
	if s.mayBeOver = false; s.phase == ended {
		return
	}
	var err error
	switch frame.Opcode {
	case memd.CmdDcpSnapshotMarker:
		err = s.mark(frame)
	case memd.CmdDcpStreamEnd:
		err = s.streamEnd(frame)
	case memd.CmdDcpOsoSnapshot:
		err = s.outOfOrder(frame)
	case memd.CmdDcpSetVbucketState:
	default:
		s.event.retake(f.connection, server, frame.Raw)
		err = s.readEvent(frame)
		s.awaitEnd()
	}
	if s.strict() {
		f.exercise(negotiatedFormat)
		if kind := frame.Opcode; !f.terms.Collections && (kind == memd.CmdDcpEvent || kind == memd.CmdDcpSeqNoAdvanced || kind == memd.CmdDcpOsoSnapshot) {
			err = fmt.Errorf("%s has no place on a connection without collections", mcbp.OpcodeName(kind))
		}
	}
	switch {
	case err == nil:
	case f.terms.Unfamiliar || !f.whole():
		// It may be of a newer layout, or be no frame at all.
		s.blind, s.mayBeOver = true, true
		f.leaveOut(negotiatedFormat.bit, "a message could not be read, and what was negotiated is not known in full")
	default:
		s.fail(negotiatedFormat, "sent a message in a form that was not agreed: "+err.Error(), "what the connection and the request negotiated")
	}
}

// strict reports whether all that was negotiated is known and understood.
func (s *stream) strict() bool { return s.on.knowsTerms() && !s.on.terms.Unfamiliar }

// agreed passes on a complaint about terms only if it can be relied on.
func (s *stream) agreed(complaint error) error {
	if s.strict() {
		return complaint
	}
	return nil
}

func (s *stream) mark(frame *mcbp.Frame) error {
	f := s.on
	marker, err := mcbp.ParseMarker(frame.Extras, frame.Value)
	if err != nil {
		return err
	}
	f.exercise(markerOrder)
	before, request := s.snapshot, s.request
	switch {
	case s.blind, s.mergedOnReplica(marker):
		before, request.SnapStart = dcpform.Snapshot{}, marker.Start
	case !s.positioned(), request.Start == request.SnapEnd && marker.Start >= request.SnapStart && marker.Start <= request.Start:
		// A consumer that has all of its snapshot is owed nothing about its start.
		request.SnapStart = marker.Start
	}
	if problem, expected := before.Misplaced(marker, &request, s.sawOSO); problem != "" {
		s.fail(markerOrder, "sent a marker "+problem, expected)
	}
	if before.Marked {
		s.finishSnapshot()
	} else if !s.blind && !s.snapshot.Marked {
		s.checkPurge(marker)
	}
	s.marker.retake(f.connection, server, frame.Raw)
	s.blind, s.snapshot = false, dcpform.Snapshot{Marked: true, Disk: marker.Flags&mcbp.MarkerDisk != 0, Start: marker.Start, End: marker.End, After: s.last}
	if s.dropKeys(); marker.End > marker.Start && marker.Flags&markerRepeatsKey == 0 {
		if s.keys, s.on.judge.spareKeys = s.on.judge.spareKeys, nil; s.keys == nil {
			s.keys = map[uint64]struct{}{}
		}
	}
	if s.settle(); marker.Flags&markerWantsAck != 0 {
		f.noops.marker = s
		f.noops.markerAsked = f.glimpse(server, frame.Raw)
	}
	return s.agreed(f.terms.CheckMarker(marker.Version))
}

// mergedOnReplica allows for a replica vbucket, whose disk snapshot reaches to the
// end of what it is still receiving, and goes on under the markers of its memory.
func (s *stream) mergedOnReplica(next mcbp.Marker) bool {
	return !s.flagged(memd.DcpStreamAddFlagActiveOnly) && s.snapshot.Disk && s.snapshot.Marked &&
		next.Flags&mcbp.MarkerMemory != 0 && s.last < next.Start && next.Start <= s.snapshot.End
}

// checkPurge judges a stream's first marker. Only one with no filter has no excuse.
func (s *stream) checkPurge(marker mcbp.Marker) {
	start := s.request.Start
	if marker.Version != mcbp.MarkerV22 || !s.positioned() || s.filter.text != "" || s.filter.presents || s.flagged(mcbp.StreamIgnorePurgedTombstones) {
		return
	}
	if s.on.exercise(noSilentPurge); start > 0 && start < marker.Purge {
		s.fail(noSilentPurge, fmt.Sprintf("went on from seqno %d although deletions up to %d have been purged", start, marker.Purge), "a rollback")
	}
}

// finishSnapshot judges a snapshot that the producer has left behind.
func (s *stream) finishSnapshot() {
	if !s.snapshot.Marked || s.blind {
		return
	}
	if s.strict() && s.on.terms.Collections {
		if s.on.exercise(snapshotEnd); s.last < s.snapshot.End {
			s.fail(snapshotEnd, fmt.Sprintf("left its snapshot at seqno %d, so the consumer cannot know that it is consistent", s.last),
				fmt.Sprintf("an event or a seqno-advanced at %d", s.snapshot.End))
		}
	}
	s.holding.complete(s.snapshot.End)
}

func (s *stream) outOfOrder(frame *mcbp.Frame) error {
	edge, err := mcbp.ParseUint32(frame.Extras)
	if err != nil {
		return err
	}
	s.marker.retake(s.on.connection, server, frame.Raw)
	s.dropKeys()
	s.sawOSO, s.snapshot = true, dcpform.Snapshot{Unordered: edge == mcbp.OSOBegin, Disk: true}
	if s.blind = s.blind && edge != mcbp.OSOBegin; edge != mcbp.OSOBegin {
		s.holding.complete(s.last)
		s.awaitEnd()
	}
	if !s.on.terms.OSO {
		return s.agreed(errors.New("out-of-order snapshots were not enabled"))
	}
	return nil
}

func (s *stream) readEvent(frame *mcbp.Frame) error {
	terms := &s.on.terms
	switch frame.Opcode {
	case memd.CmdDcpMutation:
		mutation, err := mcbp.ParseMutation(frame.Extras)
		if err != nil {
			return err
		}
		return s.document(frame, mutation.Seqno)
	case memd.CmdDcpDeletion, memd.CmdDcpExpiration:
		deletion, err := mcbp.ParseDeletion(frame.Opcode, frame.Extras)
		if err != nil {
			return err
		}
		return cmp.Or(s.document(frame, deletion.Seqno), s.agreed(terms.CheckDeletion(deletion.Layout)))
	case memd.CmdDcpEvent:
		return s.systemEvent(frame)
	}
	// A commit or an abort has the seqno of its prepare before its own.
	extras := frame.Extras
	if frame.Opcode == mcbp.CmdDcpCommit || frame.Opcode == mcbp.CmdDcpAbort {
		extras = extras[min(8, len(extras)):]
	}
	seqno, err := mcbp.ParseUint64(extras[:min(8, len(extras))])
	if err == nil {
		s.advance(seqno)
	}
	return err
}

func (s *stream) advance(seqno uint64) {
	// After a gap, only a seqno within the snapshot that was known shows that no marker was missed.
	if s.blind && seqno > s.snapshot.End {
		s.snapshot = dcpform.Snapshot{}
		s.dropKeys()
	}
	if !s.snapshot.Unordered && (s.snapshot.Marked || !s.blind) {
		s.on.exercised |= seqnoOrder.bit
		if problem, expected := s.snapshot.Disordered(seqno, s.last); problem != "" {
			s.fail(seqnoOrder, problem, expected)
		}
	}
	s.events, s.newest, s.last = true, seqno, max(s.last, seqno)
	if s.snapshot.Marked {
		s.holding.reach(seqno, &s.snapshot)
	}
	if s.vb != nil {
		s.vb.sent = max(s.vb.sent, seqno)
	}
}

func (s *stream) document(frame *mcbp.Frame, seqno uint64) error {
	s.advance(seqno)
	s.holding.document = seqno
	if s.keys != nil {
		s.checkKey(frame.Key, seqno)
	}
	if f := s.on; f.knowsTerms() && f.terms.Collections {
		collection, _, err := mcbp.SplitKey(frame.Key)
		if err != nil {
			return err
		}
		f.exercised |= collectionFilter.bit
		if _, asked := slices.BinarySearch(s.filter.collections, collection); !asked && s.filter.collections != nil && !s.unreadable {
			s.fail(collectionFilter, fmt.Sprintf("carried a document of collection %x, from outside its filter", collection), "only "+s.filter.text)
		} else if slices.Contains(s.dropped, collection) {
			s.fail(collectionFilter, fmt.Sprintf("carried a document of collection %x after the event that dropped it", collection), "nothing more of that collection")
		}
	}
	return s.agreed(s.on.terms.CheckDatatype(frame.Datatype))
}

func (s *stream) checkKey(key []byte, seqno uint64) {
	j, hash := s.on.judge, maphash.Bytes(s.on.judge.seed, key)
	s.on.exercised |= keyOnce.bit
	switch _, twice := s.keys[hash]; {
	case twice:
		s.fail(keyOnce, "sent a key twice in one snapshot", "each key once")
	case seqno == s.snapshot.End:
		s.dropKeys()
	case j.keys < maxKeys:
		s.keys[hash] = struct{}{}
		j.keys++
	case !s.on.keysOverflowed:
		s.on.keysOverflowed = true
		s.on.leaveOut(keyOnce.bit, "its snapshots have more keys than can be remembered")
	}
}

func (s *stream) systemEvent(frame *mcbp.Frame) error {
	event, err := mcbp.ParseSystemEvent(frame.Extras, frame.Value)
	if err != nil {
		if len(frame.Extras) >= 8 {
			s.advance(binary.BigEndian.Uint64(frame.Extras))
		}
		return err
	}
	s.advance(event.Seqno)
	if scope := s.filter.scope; scope != nil && !s.unreadable && event.Scope != *scope {
		s.fail(collectionFilter, fmt.Sprintf("carried an event of scope %x, from outside its filter", event.Scope), "only "+s.filter.text)
	}
	if event.Event == memd.StreamEventCollectionDelete && s.snapshot.Marked && len(s.dropped) < maxDropped {
		s.dropped = append(s.dropped, event.Collection)
	}
	return s.agreed(s.on.terms.CheckEvent(event.Version))
}
