package fuzz_test

import (
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/fuzz/internal/generate"
	"github.com/conform/conform/fuzz/internal/generate/jetstreamgen"
	"github.com/conform/conform/runner"
)

// rate is the scenarios a second of a campaign of crashes on a lone server.
// It counts only a rule that no server is known to break, so nothing is shrunk.
func rate(b *testing.B, on target.Target, count int) float64 {
	report := run(b, on, fuzz.Options{
		Seed: 1, Count: count, Rules: []string{"jetstream/well-formed"},
		With: conformance.Shape{"crash"}, Without: conformance.Shape{"server", "stream.replicas:3"},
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

// BenchmarkBatching plays generated scenarios that have one crash: a few with a
// restart each, and a whole batch behind one.
func BenchmarkBatching(b *testing.B) {
	b.Run("lone server", func(b *testing.B) { batching(b, false, 40) })
	b.Run("three nodes", func(b *testing.B) { batching(b, true, 6) })
}

func batching(b *testing.B, onCluster bool, unbatched int) {
	session, err := runner.Open(b.Context(), newTarget(b, "nats"))
	if err != nil {
		b.Fatal(err)
	}
	defer func() { _ = session.Close() }()
	var scenarios []*conformance.Scenario
	for dice := generate.NewDice(1); len(scenarios) < session.Info().BatchSize; {
		scenario := jetstreamgen.Generator.Write(jetstreamgen.Generator.Draw(dice, generate.Skeleton{Seed: dice.NextUint64(), Cluster: onCluster}))
		if target.Faults(scenario) == "crash n1;" && !scenario.Has(conformance.Shape{"server"}) {
			scenarios = append(scenarios, scenario)
		}
	}
	rateOf := func(scenarios []*conformance.Scenario, atOnce int) float64 {
		started := time.Now()
		for some := range slices.Chunk(scenarios, atOnce) {
			outcomes, err := session.Play(b.Context(), some, runner.Hooks{})
			if at := slices.IndexFunc(outcomes, func(o runner.Outcome) bool { return o.Verdict == conformance.Error }); err != nil || at >= 0 {
				b.Fatal(err, outcomes[max(at, 0)].Reason)
			}
		}
		return float64(len(scenarios)) / time.Since(started).Seconds()
	}
	for b.Loop() {
		compare(b, "batched", rateOf(scenarios, len(scenarios)), "unbatched", rateOf(scenarios[:unbatched], 1))
	}
}

// BenchmarkReference runs both targets as conform fuzz does: on every core, and
// with its setting of the collector.
func BenchmarkReference(b *testing.B) {
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	for b.Loop() {
		server := rate(b, newTarget(b, "nats"), 3200)
		compare(b, "reference", rate(b, newTarget(b, "reference"), 32_000), "nats", server)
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
