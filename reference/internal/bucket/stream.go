package bucket

import (
	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/reference/internal/knobs"
)

type streamState uint8

const (
	pending streamState = iota
	backfilling
	inMemory
	dead
)

func (s streamState) String() string {
	return [...]string{"pending", "backfilling", "in-memory", "dead"}[s]
}

// stream carries one vbucket to one client. Background tasks fill its ready
// queue and wake it; the connection calls next until that finds nothing, and
// the stream then sleeps until it is woken again.
type stream struct {
	streamRequest
	producer *producer
	knobs    *knobs.Knobs
	state    streamState

	// The cursor keeps the checkpoints after its seqno in memory.
	cursor    uint64
	hasCursor bool
	// backfillDue notes that the cursor was dropped, so memory may have a gap.
	backfillDue bool
	// backfill is nil once it has reported completion.
	backfill      *backfill
	backfillBytes int

	// lastRead includes changes that the filter passed over.
	lastRead, lastSent uint64
	// markedUpTo is the end of the latest snapshot, if marked says there was one.
	markedUpTo uint64
	marked     bool
	// checkpointBegun says that a checkpoint has started since the last marker.
	checkpointBegun bool

	ready            queue[message]
	awake, scheduled bool
}

func (p *producer) startStream(r *streamRequest) {
	st := &stream{streamRequest: *r, producer: p, knobs: p.cluster.knobs, lastRead: r.Start, lastSent: r.Start}
	if st.vb.hold == RunFreely && (p.cluster.sometimes(6) || st.vb.bucket.spec.Ephemeral && p.cluster.sometimes(2)) {
		st.vb.dropCheckpoints()
	}
	p.streams[streamKey{st.vb.id, st.id}] = st
	p.streamed[st.vb.id] = true
	st.vb.streams = append(st.vb.streams, st)
	if st.Start >= st.End {
		st.end(memd.StreamEndOK)
		return
	}
	if st.Start > 0 && st.knobs.Has(bugResumeRepeatsStart) {
		st.lastRead--
	}
	if st.placeCursor(); st.backfill != nil && p.cluster.sometimes(2) {
		// The scan may open before the next write.
		st.advanceBackfill()
	}
}

// placeCursor finds where to go on reading: in memory if that still has the
// next change, and otherwise in storage.
func (st *stream) placeCursor() {
	vb := st.vb
	if st.backfillDue && vb.hold == RunFreely && st.producer.cluster.sometimes(2) {
		// The cursor was dropped to free them.
		vb.dropCheckpoints()
	}
	gap := vb.memoryStart > st.lastRead
	if st.backfillDue {
		st.backfillDue = false
		if gap {
			st.knobs.Reach("dcp/backfill-after-cursor-drop")
		} else {
			st.knobs.Reach("dcp/no-backfill-after-cursor-drop")
		}
		gap = gap && !st.knobs.Has(bugGapAfterCursorDrop)
	}
	diskOnly := st.has(memd.DcpStreamAddFlagDiskOnly)
	st.cursor, st.hasCursor = max(st.lastRead, vb.memoryStart), !diskOnly
	vb.bucket.watchMemory()
	if gap || diskOnly {
		st.state, st.backfill = backfilling, &backfill{}
		st.schedule()
		return
	}
	st.enterMemory()
}

func (st *stream) enterMemory() {
	st.state = inMemory
	if st.knobs.Has(bugEndsOneEarly) && st.lastRead+1 == st.End && (!st.behind() || st.producer.cluster.sometimes(2)) {
		st.lastRead++
	}
	if !st.endIfFinished() {
		st.noticeWrite()
	}
}

func (st *stream) endIfFinished() bool {
	switch {
	case st.lastRead >= st.End:
		st.end(memd.StreamEndOK)
	case st.filter.empty():
		st.knobs.Reach("dcp/filter-emptied")
		st.end(memd.StreamEndFilterEmpty)
	}
	return st.state == dead
}

func (st *stream) dropCursor() {
	st.knobs.Reach("dcp/cursor-dropped-" + st.state.String())
	st.hasCursor, st.backfillDue = false, true
	st.wake()
}

// noticeWrite asks for a read of the checkpoints, unless the client has yet to
// take the last one.
func (st *stream) noticeWrite() {
	if st.state == inMemory && st.behind() && st.ready.len() == 0 {
		st.schedule()
	}
}

func (st *stream) behind() bool { return st.hasCursor && st.cursor < st.vb.high }

// schedule has work called in a later step.
func (st *stream) schedule() {
	if !st.scheduled {
		st.scheduled = true
		st.producer.cluster.tasks.push(st)
	}
}

func (st *stream) work() {
	st.scheduled = false
	switch {
	case st.backfill != nil:
		st.advanceBackfill()
	case st.state != backfilling && st.behind():
		st.readCheckpoints()
	}
}

// wake puts the stream in line to be asked for its next message. It does
// nothing while the stream is being asked.
func (st *stream) wake() {
	if !st.awake {
		st.awake = true
		st.producer.awake.push(st)
	}
}

func (st *stream) enqueue(m message) {
	st.ready.push(m)
	st.wake()
}

// next returns the next message, and moves on when the ready queue runs out.
func (st *stream) next() (message, bool) {
	m, ok := st.dequeue()
	if st.ready.len() > 0 || st.state == dead {
		return m, ok
	}
	switch {
	case st.backfill != nil:
		if st.backfill.drainedFirst(st) || st.backfill.phase == scanning && !st.backfill.starved {
			st.schedule()
		}
	case st.backfillDue:
		raced := st.state == backfilling && !ok
		if raced && st.lastRead >= st.End {
			st.knobs.Reach("dcp/last-backfill-drained-after-cursor-drop")
		}
		st.placeCursor()
		if raced && st.knobs.Has(bugMissedStreamEnd) {
			return m, ok
		}
	case st.state == backfilling:
		st.enterMemory()
	default:
		st.noticeWrite()
	}
	if ok {
		return m, true
	}
	// Moving on may have queued the stream's end, and no wake-up will follow.
	return st.dequeue()
}

func (st *stream) dequeue() (message, bool) {
	if st.ready.len() > 0 && st.ready.oldest().span != nil {
		rest := st.ready.oldest().span
		it := rest.items[0]
		if rest.items = rest.items[1:]; !st.seek(rest, false) {
			st.ready.pop()
		}
		st.lastSent = it.seqno
		return message{item: it}, true
	}
	m, ok := st.ready.pop()
	if m.item != nil {
		st.lastSent = m.item.seqno
		if m.fromBackfill {
			st.releaseBackfillBytes(m.item.bytes())
		}
	}
	return m, ok
}

// end sends a STREAM_END. What was read from memory goes out before it, but
// what a backfill has queued is discarded.
func (st *stream) end(reason memd.StreamEndStatus) {
	if st.state == backfilling {
		st.knobs.Reach("dcp/ended-in-backfill")
		st.discardQueue()
	}
	if reason == memd.StreamEndClosed && st.state == inMemory && st.behind() {
		st.knobs.Reach("dcp/closed-with-read-pending")
		if st.knobs.Has(bugItemsAfterStreamEnd) {
			defer func() { st.hasCursor = true; st.schedule() }()
		}
	}
	st.detach()
	if st.filter.kind == defaultOnly && (reason == memd.StreamEndFilterEmpty || reason == mcbp.StreamEndLostPrivileges) {
		reason = memd.StreamEndOK
	}
	st.enqueue(message{opcode: memd.CmdDcpStreamEnd, number: uint64(reason)})
}

// endWithVBucket ends the stream because its vbucket changed state or history.
func (st *stream) endWithVBucket() {
	if st.id != 0 && st.knobs.Has(bugNoEndWithStreamIDs) {
		st.abandon()
		return
	}
	st.end(memd.StreamEndStateChanged)
}

// abandon ends the stream without another word to the client.
func (st *stream) abandon() {
	st.discardQueue()
	st.detach()
}

func (st *stream) discardQueue() {
	st.ready = queue[message]{}
	st.releaseBackfillBytes(st.backfillBytes)
}

func (st *stream) detach() {
	st.state, st.hasCursor, st.backfill = dead, false, nil
	st.vb.streams = without(st.vb.streams, st)
}
