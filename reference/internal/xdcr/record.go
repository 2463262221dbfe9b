package xdcr

import (
	"cmp"
	"slices"

	"github.com/conform/conform/internal/mcbp"
)

const checkpointsKept = 5

// checkpoint says that the target, as of one of its writes, had everything up
// to a position in the source. The zero value is the beginning.
type checkpoint struct {
	position
	sourceUUID uint64
	target     mcbp.Token
}

// task is a backfill: to send some collections' documents up to a seqno.
type task struct {
	id          stamp
	end         uint64
	collections []uint32
	resume      checkpoint
}

// stamp orders events across a cluster's nodes, as their clocks would.
type stamp uint64

// record is what a node keeps on disk about a vbucket. Its slices are shared
// with peers' copies, so they are replaced and never written to.
//
// Taken alone, any copy is safe to start from: whatever lies below its
// checkpoints and has a route in covered was either sent or has a task.
type record struct {
	written stamp
	// checkpoints are newest first.
	checkpoints []checkpoint
	covered     *routing
	// tasks are oldest first, and run in that order.
	tasks []task
	// finished is the durable mark: the id of the newest task that ran to its
	// end. It keeps a peer's copy of that task from counting as new.
	finished stamp
}

func (rec *record) newest() checkpoint {
	if len(rec.checkpoints) == 0 {
		return checkpoint{}
	}
	return rec.checkpoints[0]
}

func (rec *record) add(c checkpoint) {
	kept := rec.checkpoints[:min(len(rec.checkpoints), checkpointsKept-1)]
	rec.checkpoints = append([]checkpoint{c}, kept...)
}

// retreat drops checkpoints until the newest is usable, and reports whether it
// dropped any.
func (rec *record) retreat(usable func(checkpoint) bool) bool {
	before := len(rec.checkpoints)
	for len(rec.checkpoints) > 0 && !usable(rec.checkpoints[0]) {
		rec.checkpoints = rec.checkpoints[1:]
	}
	return len(rec.checkpoints) < before
}

// setResume notes how far the first task has got.
func (rec *record) setResume(c checkpoint) {
	rec.tasks = slices.Clone(rec.tasks)
	rec.tasks[0].resume = c
}

// dependOn notes that the checkpoints hold only while the target keeps a later
// write: a backfill has sent documents from below them since they were taken.
func (rec *record) dependOn(write mcbp.Token) {
	rec.checkpoints = slices.Clone(rec.checkpoints)
	for i := range rec.checkpoints {
		rec.checkpoints[i].target = write
	}
}

// merged combines two copies. The later one's checkpoints and mark count, with
// every task of either that lies above the mark.
func merged(older, newer record) record {
	if older.written > newer.written {
		older, newer = newer, older
	}
	tasks := slices.Concat(newer.tasks, older.tasks)
	slices.SortStableFunc(tasks, func(a, b task) int { return cmp.Compare(a.id, b.id) })
	tasks = slices.CompactFunc(tasks, func(a, b task) bool { return a.id == b.id })
	newer.tasks = slices.DeleteFunc(tasks, func(t task) bool { return t.id <= newer.finished })
	return newer
}
