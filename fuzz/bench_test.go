package fuzz_test

import (
	"context"
	"runtime"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/runner/target"
)

var cluster = conformance.Shape{"stream.replicas:3"}

// serial plays one batch at a time, so that only batching differs between rates.
type serial struct {
	target.Target
	batched bool
}

func (s serial) Open(ctx context.Context) (target.Info, error) {
	info, err := s.Target.Open(ctx)
	if info.Parallel = 1; !s.batched {
		info.BatchSize = 1
	}
	return info, err
}

// rate is the scenarios a second of a campaign in which each one has a crash.
// It counts only a rule that no server is known to break, so nothing is shrunk.
func rate(b *testing.B, on target.Target, count int, with, without conformance.Shape) float64 {
	report := run(b, on, fuzz.Options{
		Seed: 1, Count: count, Rules: []string{"jetstream/well-formed"},
		With: append(conformance.Shape{"crash"}, with...), Without: append(conformance.Shape{"server"}, without...),
	})
	if report.Fuzz.Scenarios != count || len(report.Cases) > 0 {
		b.Fatalf("%+v\n%+v", report.Targets, report.Cases)
	}
	return float64(count) / report.Seconds
}

func compare(b *testing.B, name string, rate float64, baseName string, base float64) {
	b.ReportMetric(base, baseName+"/s")
	b.ReportMetric(rate, name+"/s")
	b.ReportMetric(rate/base, name+":"+baseName)
}

func BenchmarkBatchingOnALoneServer(b *testing.B) {
	for b.Loop() {
		alone := rate(b, serial{newTarget(b, "nats"), false}, 100, nil, cluster)
		compare(b, "batched", rate(b, serial{newTarget(b, "nats"), true}, 1600, nil, cluster), "unbatched", alone)
	}
}

func BenchmarkBatchingOnThreeNodes(b *testing.B) {
	for b.Loop() {
		alone := rate(b, serial{newTarget(b, "nats"), false}, 8, cluster, nil)
		compare(b, "batched", rate(b, serial{newTarget(b, "nats"), true}, 800, cluster, nil), "unbatched", alone)
	}
}

// BenchmarkReference runs both targets as conform fuzz does, on every core.
func BenchmarkReference(b *testing.B) {
	for b.Loop() {
		server := rate(b, newTarget(b, "nats"), 3200, nil, cluster)
		compare(b, "reference", rate(b, newTarget(b, "reference"), 32_000, nil, cluster), "nats", server)
	}
}

// BenchmarkMemory compares the live heap of a campaign after a tenth of its
// scenarios with that at its end. A bug is on, so that failures pile up too.
func BenchmarkMemory(b *testing.B) {
	const count = 200_000
	for b.Loop() {
		var live []float64
		measure := func(p fuzz.Progress) {
			if next := [...]int{count / 10, count, count + 1}[len(live)]; p.Scenarios >= next {
				var stats runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&stats)
				live = append(live, float64(stats.HeapAlloc)/(1<<20))
			}
		}
		run(b, newTarget(b, "reference", "jetstream-purge-replayed-as-full"), fuzz.Options{Seed: 1, Count: count, Progress: measure})
		b.ReportMetric(live[0], "early-MiB")
		b.ReportMetric(live[1], "late-MiB")
		b.ReportMetric(live[1]/live[0], "late:early")
	}
}
