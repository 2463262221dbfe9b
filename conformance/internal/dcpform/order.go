package dcpform

import (
	"fmt"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// LoopRounds requests in a row that get nowhere are a loop. One could be a race.
const LoopRounds = 3

// Snapshot is the latest one that a stream has begun.
type Snapshot struct {
	// Marked says that a marker opened it, and Unordered that an OSO message
	// did and none has closed it.
	Marked, Unordered, Disk bool
	// Advanced says that an unordered one has had its seqno-advanced.
	Advanced   bool
	Start, End uint64
	// After is the highest seqno that was delivered before it.
	After uint64
}

// Misplaced says what is wrong with the marker that follows the snapshot, or "".
func (s *Snapshot) Misplaced(marker mcbp.Marker, request *mcbp.StreamRequest, afterOSO bool) (problem, expected string) {
	storage := marker.Flags & (mcbp.MarkerMemory | mcbp.MarkerDisk)
	switch {
	case storage != mcbp.MarkerMemory && storage != mcbp.MarkerDisk:
		return "that does not say where its snapshot comes from", "exactly one of the memory and disk flags"
	case storage == mcbp.MarkerMemory && request.Flags&memd.DcpStreamAddFlagDiskOnly != 0:
		return "for memory", "only a disk snapshot, as the request said"
	case marker.Start > marker.End:
		return "that ends before it starts", "a start no higher than the end"
	case s.Unordered:
		return "inside an out-of-order snapshot", "the end of that snapshot first"
	case s.Marked && marker.Start <= s.End:
		return "that reaches back into the snapshot before it", fmt.Sprintf("a start above %d", s.End)
	case !s.Marked && !afterOSO && marker.Start > request.SnapStart:
		return "that leaves out the start of the requested snapshot", fmt.Sprintf("a start of at most %d", request.SnapStart)
	case !s.Marked && marker.Start < request.SnapStart:
		return "that reaches back before the requested snapshot", fmt.Sprintf("a start of %d", request.SnapStart)
	}
	return "", ""
}

// Disordered says what is wrong with an event's seqno after the last one, or "".
func (s *Snapshot) Disordered(seqno, last uint64) (problem, expected string) {
	switch {
	case !s.Marked:
		return "sent an event before any marker", "a snapshot marker"
	case seqno <= last:
		return "sent a seqno that the consumer had already reached", fmt.Sprintf("a seqno above %d", last)
	case seqno < s.Start || seqno > s.End:
		return "sent an event outside its snapshot", fmt.Sprintf("a seqno from %d to %d", s.Start, s.End)
	}
	return "", ""
}

// OutOfRange says why a request earns a range error, or "".
func OutOfRange(request mcbp.StreamRequest) string {
	switch {
	case request.Start > request.End:
		return "it starts above its end"
	case request.Start < request.SnapStart || request.Start > request.SnapEnd:
		return "it starts outside its snapshot"
	}
	return ""
}

// BranchEnd returns how far a vbucket's history is that of a uuid.
func BranchEnd(log mcbp.FailoverLog, uuid, high uint64) (seqno uint64, known bool) {
	seqno = high
	for _, entry := range log {
		if entry.UUID == uuid {
			return seqno, true
		}
		seqno = entry.Seqno
	}
	return 0, false
}

// Diverged reports whether a request reaches past the end of its branch, and where
// it must then roll back to.
func Diverged(request mcbp.StreamRequest, branchEnd uint64) (rollback uint64, diverged bool) {
	// A consumer at either edge of a snapshot has none of it, or all of it.
	if request.Start == request.SnapStart || request.Start == request.SnapEnd {
		request.SnapStart, request.SnapEnd = request.Start, request.Start
	}
	return min(branchEnd, request.SnapStart), request.SnapEnd > branchEnd
}

// Options are the JSON of a stream request.
type Options struct {
	Collections []string `json:"collections"`
	Scope       *string  `json:"scope"`
	ID          *uint16  `json:"sid"`
	Manifest    *string  `json:"uid"`
	PurgeSeqno  *uint64  `json:"purge_seqno,string"`
}
