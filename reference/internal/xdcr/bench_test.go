package xdcr

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/conform/conform/internal/kv"
)

// replicateMany writes round after round to a fixed set of keys, so that the
// buckets stay the same size and any growth is the replicator's. It returns the
// most entries for which the trackers ever had room, and the heap at the end.
func replicateMany(b *testing.B, mutations int) (trackerEntries int, heapBytes uint64) {
	r := newRig(b, rigOptions{versioning: true})
	replication := r.replicate(r.a, r.b, DefaultSettings())
	keys := make([]kv.Address, 1000)
	for i := range keys {
		keys[i] = at(0, fmt.Sprint("key-", i))
	}
	for range mutations / len(keys) {
		for _, key := range keys {
			r.a.set(key, `{"name":"a small document"}`)
		}
		r.sim.Settle()
		room := 0
		for vbucket, s := range replication.nodes[0].pipelines[Main].streams {
			room += cap(s.tracker.pending)
			r.a.bucket.DropCheckpoints(vbucket)
			r.b.bucket.DropCheckpoints(vbucket)
		}
		trackerEntries = max(trackerEntries, room)
	}
	r.expect(replication, Main, map[Stat]int64{DocsWritten: int64(mutations), ChangesLeft: 0})
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	runtime.KeepAlive(r)
	return trackerEntries, memory.HeapAlloc
}

// BenchmarkMillionMutations compares a million mutations with a tenth of that.
// Linear time is a time-ratio of 10, and flat memory is ratios of 1.
func BenchmarkMillionMutations(b *testing.B) {
	const mutations = 1_000_000
	for b.Loop() {
		start := time.Now()
		smallTracker, smallHeap := replicateMany(b, mutations/10)
		small := time.Since(start)
		largeTracker, largeHeap := replicateMany(b, mutations)
		large := time.Since(start) - small
		b.ReportMetric(float64(large)/float64(small), "time-ratio")
		b.ReportMetric(float64(largeTracker)/float64(smallTracker), "tracker-ratio")
		b.ReportMetric(float64(largeHeap)/float64(smallHeap), "heap-ratio")
		b.ReportMetric(float64(largeTracker), "tracker-entries")
		b.ReportMetric(mutations/large.Seconds(), "mutations/s")
	}
}
