package bucket

import (
	"cmp"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// readCheckpoints queues a snapshot for each checkpoint ahead of the cursor.
func (st *stream) readCheckpoints() {
	c := st.producer.cluster
	batchStart := st.cursor
	for st.behind() {
		if st.cursor > batchStart {
			st.knobs.Reach("dcp/batch-spans-checkpoints")
		}
		st.readCheckpoint(st.vb.checkpointEnd(st.cursor), st.cursor > batchStart)
		if !st.owesSnapshotEnd() && c.sometimes(3) {
			break
		}
	}
	if st.state != dead && !st.endIfFinished() {
		st.noticeWrite()
	}
}

func (st *stream) readCheckpoint(checkpointEnd uint64, laterInBatch bool) {
	rest := &span{items: st.vb.between(st.cursor, checkpointEnd), end: checkpointEnd}
	found := st.survey(rest, false)
	end := st.memorySnapshotEnd(found, checkpointEnd)
	// A first read may also find only a checkpoint's own bookkeeping.
	if st.owesSnapshotEnd() && st.knobs.Has(bugResumedSnapshotSkipped) && (found.first == 0 || st.producer.cluster.sometimes(2)) {
		rest, found, end = &span{}, extent{}, st.SnapEnd
	}
	st.checkpointBegun = st.checkpointBegun || st.vb.checkpointStartsAfter(st.cursor)
	st.cursor, st.lastRead = checkpointEnd, checkpointEnd
	if end == 0 {
		st.knobs.Reach("dcp/checkpoint-filtered-out")
		return
	}
	if laterInBatch && st.knobs.Has(bugMarkerStartGoesBack) {
		// Whether a marker has been sent is noted only once for each batch.
		st.marked = false
	}
	flags := mcbp.MarkerMemory
	if st.checkpointBegun != st.producer.cluster.sometimes(3) {
		flags |= mcbp.MarkerCheckpoint
	}
	st.checkpointBegun = false
	st.mark(cmp.Or(found.first, end), end, flags)
	if st.seek(rest, false) {
		st.enqueue(message{span: rest})
	}
	st.advanceTo(found.last, end)
}

// memorySnapshotEnd chooses the end of a snapshot whose contents are given. It
// returns 0 if there is to be no snapshot.
func (st *stream) memorySnapshotEnd(found extent, checkpointEnd uint64) uint64 {
	last := found.last
	if st.filter.kind == defaultOnly {
		return last
	}
	if found.hidden > last && !st.knobs.Has(bugAbortNotPassed) {
		last = found.hidden
	}
	if st.owesSnapshotEnd() && st.SnapEnd <= checkpointEnd && last == 0 {
		st.knobs.Reach("dcp/resumed-snapshot-filtered-out")
		if st.knobs.Has(bugResumedSnapshotUnfinished) {
			return last
		}
		return st.SnapEnd
	}
	if st.producer.cluster.sometimes(3) {
		return checkpointEnd
	}
	return last
}

// owesSnapshotEnd reports whether the client resumed in mid-snapshot and can be
// told, whatever the filter leaves, when it has reached that snapshot's end. Any
// marker takes that snapshot's place.
func (st *stream) owesSnapshotEnd() bool {
	return !st.marked && st.filter.kind != defaultOnly && st.lastRead < st.SnapEnd
}

// mark queues a snapshot marker. A stream's first covers the snapshot in which
// the client stopped.
func (st *stream) mark(start, end uint64, flags mcbp.MarkerFlag) {
	switch {
	case !st.marked:
		start = min(start, st.SnapStart)
		if flags&mcbp.MarkerMemory != 0 && st.knobs.Has(bugFirstMarkerFromCheckpoint) {
			start = min(start, st.vb.checkpointStart(st.Start)+1)
		}
	case st.producer.cluster.sometimes(3):
		start = st.markedUpTo + 1
	}
	st.marked, st.markedUpTo = true, end
	marker := &mcbp.Marker{Start: start, End: end, Flags: flags}
	if flags&mcbp.MarkerDisk != 0 && st.producer.markerV22 {
		marker.Version, marker.MaxVisible, marker.Purge = mcbp.MarkerV22, end, st.vb.purgeSeqno
	}
	st.enqueue(message{opcode: memd.CmdDcpSnapshotMarker, marker: marker})
}

// advanceTo tells the client about a seqno that no item has brought it to.
func (st *stream) advanceTo(reached, seqno uint64) {
	if reached < seqno && st.filter.kind != defaultOnly {
		st.enqueue(message{opcode: memd.CmdDcpSeqNoAdvanced, number: seqno})
	}
}
