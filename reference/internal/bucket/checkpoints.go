package bucket

import "slices"

// checkpoints is the part of a vbucket's log that streams can read from memory.
// Each checkpoint becomes one snapshot, in which only a key's last version counts.
type checkpoints struct {
	// memoryStart is the seqno after which every change is still in memory.
	memoryStart uint64
	memoryBytes int
	// closed has the last seqno of each closed checkpoint.
	closed               []uint64
	openItems, openBytes int
	everClosed           int
}

// append gives an item the next seqno and tells the streams.
func (vb *vbucket) append(it *item) {
	b := vb.bucket
	vb.high++
	it.seqno = vb.high
	vb.log = append(vb.log, it)
	vb.openItems++
	vb.openBytes += it.bytes()
	vb.memoryBytes += it.bytes()
	b.checkpointBytes += it.bytes()
	switch {
	case vb.openItems >= b.params.checkpointItems || (b.params.checkpointBytes > 0 && vb.openBytes >= b.params.checkpointBytes):
		vb.retireCheckpoint()
	case b.cluster.sometimes(5):
		vb.closeCheckpoint()
	}
	for _, st := range vb.streams {
		st.noticeWrite()
	}
	b.watchMemory()
}

func (vb *vbucket) closeCheckpoint() {
	if vb.openItems > 0 {
		vb.closed = append(vb.closed, vb.high)
		vb.openItems, vb.openBytes = 0, 0
		vb.everClosed++
	}
}

// checkpointEnd returns the last seqno of the checkpoint that follows a seqno.
func (vb *vbucket) checkpointEnd(after uint64) uint64 {
	if at, _ := slices.BinarySearch(vb.closed, after+1); at < len(vb.closed) {
		return vb.closed[at]
	}
	return vb.high
}

// checkpointStart returns the seqno before the checkpoint that follows a seqno.
func (vb *vbucket) checkpointStart(after uint64) uint64 {
	if at, _ := slices.BinarySearch(vb.closed, after+1); at > 0 {
		return vb.closed[at-1]
	}
	return vb.memoryStart
}

func (vb *vbucket) checkpointStartsAfter(seqno uint64) bool {
	return vb.checkpointStart(seqno) == seqno
}

// checkpointID numbers the checkpoint that follows a seqno.
func (vb *vbucket) checkpointID(after uint64) int {
	passed, _ := slices.BinarySearch(vb.closed, after+1)
	return vb.everClosed - len(vb.closed) + passed + 1
}

// retireCheckpoint closes the open checkpoint, to be freed once no cursor needs it.
func (vb *vbucket) retireCheckpoint() {
	vb.closeCheckpoint()
	vb.sweepCheckpoints()
}

func (vb *vbucket) sweepCheckpoints() {
	vb.freeCheckpoints()
	if b := vb.bucket; len(vb.closed) > 0 && !b.sweeper.armed() {
		b.cluster.arm(&b.sweeper, snoozeDelay)
	}
}

// dropCheckpoints closes the open checkpoint and frees all that no cursor needs.
func (vb *vbucket) dropCheckpoints() {
	vb.closeCheckpoint()
	vb.freeCheckpoints()
}

func (vb *vbucket) freeCheckpoints() {
	if len(vb.closed) == 0 {
		return
	}
	upTo := vb.closed[len(vb.closed)-1]
	for _, st := range vb.streams {
		if st.hasCursor {
			upTo = min(upTo, st.cursor)
		}
	}
	if upTo <= vb.memoryStart {
		return
	}
	for _, it := range vb.between(vb.memoryStart, upTo) {
		vb.memoryBytes -= it.bytes()
		vb.bucket.checkpointBytes -= it.bytes()
	}
	vb.memoryStart = upTo
	vb.closed = slices.DeleteFunc(vb.closed, func(end uint64) bool { return end <= upTo })
	if vb.garbage > len(vb.log)/2 {
		vb.log = slices.DeleteFunc(slices.Clone(vb.log), func(it *item) bool { return it.seqno <= upTo && !it.stored() && !it.stale })
		vb.garbage = 0
	}
}

// dropCursors takes the cursors of the streams that match and allow it.
func (vb *vbucket) dropCursors(match func(*stream) bool) {
	for _, st := range vb.streams {
		if st.hasCursor && st.producer.allowsCursorDrop && match(st) {
			st.dropCursor()
			vb.bucket.cursorsDropped[st.producer.session.node.index]++
		}
	}
}
