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

// unbatched gives every scenario its own restart.
type unbatched struct{ target.Target }

func (u unbatched) Open(ctx context.Context) (target.Info, error) {
	info, err := u.Target.Open(ctx)
	info.BatchSize = 1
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

func BenchmarkLoneServer(b *testing.B) {
	for b.Loop() {
		alone := rate(b, unbatched{newTarget(b, "nats")}, 200, nil, cluster)
		batched := rate(b, newTarget(b, "nats"), 4000, nil, cluster)
		inProcess := rate(b, newTarget(b, "reference"), 40_000, nil, cluster)
		b.ReportMetric(alone, "unbatched/s")
		b.ReportMetric(batched, "batched/s")
		b.ReportMetric(inProcess, "reference/s")
		b.ReportMetric(batched/alone, "batched:unbatched")
		b.ReportMetric(inProcess/batched, "reference:batched")
	}
}

func BenchmarkThreeNodes(b *testing.B) {
	for b.Loop() {
		alone := rate(b, unbatched{newTarget(b, "nats")}, 16, cluster, nil)
		batched := rate(b, newTarget(b, "nats"), 1600, cluster, nil)
		b.ReportMetric(alone, "unbatched/s")
		b.ReportMetric(batched, "batched/s")
		b.ReportMetric(batched/alone, "batched:unbatched")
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
