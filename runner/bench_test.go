package runner_test

import (
	"compress/gzip"
	"errors"
	"os"
	"runtime"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/runner"
)

func liveMiB() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// BenchmarkRecordMemory compares the live heap after a tenth of a million frames
// with that after all, as they are recorded and as they are replayed.
func BenchmarkRecordMemory(b *testing.B) {
	const frames = 1_000_000
	measure := func(phase string) func(conformance.Frame) {
		seen, early := 0, 0.0
		return func(conformance.Frame) {
			switch seen++; seen {
			case frames / 10:
				early = liveMiB()
			case frames:
				late := liveMiB()
				b.ReportMetric(late, phase+"-MiB")
				b.ReportMetric(late/early, phase+"-late:early")
			}
		}
	}
	on := doing(func(trial *target.Trial) {
		frame := make([]byte, 200)
		for range frames {
			trial.History.Received("client", "n1", frame)
		}
		breakARule(trial)
	})
	for b.Loop() {
		session := must.Get(runner.Open(b.Context(), on))
		session.KeepRecords(b.TempDir())
		hooks := runner.Hooks{Trace: func(int) func(conformance.Frame) { return measure("recording") }}
		outcomes := must.Get(session.Play(b.Context(), []*conformance.Scenario{parse("protocol jetstream\npublish a\n")}, hooks))
		file := must.Get(os.Open(must.Get(outcomes[0].Recording.Save())))
		record := must.Get(conformance.ReadRecord("", must.Get(gzip.NewReader(file)), runner.Protocols()...))
		trouble, err := record.Replay(conformance.NewHistory(record.Scenario, measure("replaying")))
		must.Do(errors.Join(trouble, err, file.Close()))
	}
}
