package dcp

import (
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/conform/conform/internal/mcbp"
)

// overwrite writes so many keys over and over, and delivers a snapshot a round.
func (r *rig) overwrite(keys, rounds int) {
	for range rounds {
		clear(r.changes)
		start := r.high + 1
		for i := range keys {
			r.write(Key("k" + strconv.Itoa(i)))
		}
		if start == 1 {
			r.snapshot(0, r.high)
		} else {
			r.snapshot(start, r.high)
		}
		for seqno := start; seqno <= r.high; seqno++ {
			r.deliver(seqno)
		}
	}
}

func TestTheLedgerForgetsWhatWasDeliveredAndReplaced(t *testing.T) {
	const keys = 100
	r := newRig(newest)
	r.open(0, 0, "")
	r.overwrite(keys, 4*firstTrim/keys)
	if kept := len(r.judge.entries); r.history.Failed() || kept > firstTrim {
		t.Fatalf("%d of %d changes are kept: %+v", kept, r.high, r.history.Judge(nil))
	}
	r.write("k0", "k1")
	r.snapshot(r.high-1, r.high, r.high)
	if findings := r.history.Judge(nil).Findings; len(findings) != 1 || !strings.Contains(findings[0].Message, "left out the write of k0") {
		t.Errorf("a loss after forgetting: %+v", findings)
	}
}

func TestTheLedgerKeepsWhatAStreamHasYetToDeliver(t *testing.T) {
	r := newRig(newest)
	r.open(0, 0, "")
	for range 2 * firstTrim {
		r.write("k")
	}
	r.snapshot(0, 1)
	frame := r.event(1)
	frame.CAS++
	if r.receive(frame); !r.history.Failed() {
		t.Error("an old version with the wrong CAS passed")
	}
}

func TestPoints(t *testing.T) {
	r := newRig(newest)
	r.write("k")
	r.createA()
	r.write("a/k", "k", "j")
	r.judge.Purged(2)
	for point, want := range map[Point]uint64{
		"k": 4, "k@1": 1, "k@9": 4, "a/k": 3, "a/*": 3, "default/*": 5, "high+2": 7, "purge": 2, "HIGH": 5,
		"0": 0, "k-9": 0, "max": mcbp.NoEnd, "max+1": mcbp.NoEnd,
	} {
		if got := r.judge.Seqno(point); got != want {
			t.Errorf("%s is %d, want %d", point, got, want)
		}
	}
}

// BenchmarkJudgeMemory compares the live heap of a judge and its history after
// a million mutations with that after a tenth of them, and with that for ten
// times the keys.
func BenchmarkJudgeMemory(b *testing.B) {
	const keys, mutations = 10_000, 1_000_000
	var base, moreFrames, moreKeys float64
	for b.Loop() {
		base = heapAfter(b, keys, mutations/10)
		moreFrames = heapAfter(b, keys, mutations)
		moreKeys = heapAfter(b, 10*keys, mutations)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(moreFrames/keys, "B/key")
	b.ReportMetric(moreFrames/base, "x-at-10x-frames")
	b.ReportMetric(moreKeys/moreFrames, "x-at-10x-keys")
}

func heapAfter(b *testing.B, keys, mutations int) float64 {
	before := liveHeap()
	r := newRig(newest)
	r.open(0, 0, "")
	r.overwrite(keys, mutations/keys)
	r.changes = nil
	after := liveHeap()
	if r.history.Failed() || r.Requested().Outcome().Events != mutations {
		b.Fatal(r.history.Judge(nil))
	}
	return after - before
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
