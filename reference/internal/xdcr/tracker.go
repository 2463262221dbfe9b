package xdcr

import (
	"cmp"
	"slices"
)

// position is a seqno and the snapshot that it lies in: what a stream needs in
// order to resume there.
type position struct {
	seqno, snapStart, snapEnd uint64
	// filtered counts what was dropped up to there.
	filtered filterCounts
}

// tracker finds a vbucket's through-seqno: the highest settled seqno with none
// unsettled below it. Outcomes may come in any order. It remembers only what
// lies above the through-seqno.
type tracker struct {
	through, received position
	// pending is in order of seqno, and its first entry is unsettled.
	pending []trackedEvent
}

type trackedEvent struct {
	position
	settled bool
}

func newTracker(start position) tracker { return tracker{through: start, received: start} }

// receive notes an event. Seqnos must rise.
func (t *tracker) receive(at position) {
	t.received = at
	t.pending = append(t.pending, trackedEvent{position: at})
}

// countFiltered adds to the counts of the event that was received last.
func (t *tracker) countFiltered(stat Stat) {
	t.received.filtered[stat]++
	t.pending[len(t.pending)-1].filtered = t.received.filtered
}

func (t *tracker) settle(seqno uint64) {
	at, found := slices.BinarySearchFunc(t.pending, seqno, func(e trackedEvent, seqno uint64) int {
		return cmp.Compare(e.seqno, seqno)
	})
	if !found {
		return
	}
	t.pending[at].settled = true
	done := 0
	for ; done < len(t.pending) && t.pending[done].settled; done++ {
		t.through = t.pending[done].position
	}
	if done == len(t.pending) {
		// Keeping the start of the array saves an allocation for each event.
		t.pending = t.pending[:0]
	} else {
		t.pending = t.pending[done:]
	}
}
