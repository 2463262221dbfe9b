package fuzz_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/reference"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

func headlines(tb testing.TB) []reference.Bug {
	ids := []string{
		"jetstream-purge-replayed-as-full",
		"dcp-ephemeral-rollback-loop",
		"dcp-missed-stream-end",
		"xdcr-lost-cr-event",
		"xdcr-stale-peer-backfill",
	}
	bugs := slices.DeleteFunc(reference.Bugs(), func(bug reference.Bug) bool { return !slices.Contains(ids, bug.ID) })
	if len(bugs) != len(ids) {
		tb.Fatalf("only %v of %v exist", bugs, ids)
	}
	return bugs
}

// hunt fuzzes every protocol, as a user who knows nothing of the bug would,
// until its rule breaks. Steps is 0 if that takes longer than the limit.
func hunt(b *testing.B, bug reference.Bug, seed uint64, limit time.Duration) (seconds float64, steps int) {
	ctx, found := context.WithCancel(b.Context())
	defer found()
	report, err := fuzz.Run(ctx, newTarget(b, "reference", bug.ID), fuzz.Options{
		Seed: seed, Time: limit, Frames: strings.Contains(bug.ID, "-frames-"),
		Found: func(c results.Case) {
			if slices.ContainsFunc(c.Findings, func(f conformance.Finding) bool { return f.Rule == bug.Rule }) && steps == 0 {
				steps = len(saved(b, c).Steps)
				found()
			}
		},
	})
	if err != nil {
		b.Fatal(err)
	}
	return report.Seconds, steps
}

func BenchmarkHeadlines(b *testing.B) {
	const seeds = 20
	for _, bug := range headlines(b) {
		b.Run(bug.ID, func(b *testing.B) {
			for b.Loop() {
				var found, slowest, longest float64
				for seed := range uint64(seeds) {
					if seconds, steps := hunt(b, bug, seed+1, 30*time.Second); steps > 0 {
						found, slowest, longest = found+1, max(slowest, seconds), max(longest, float64(steps))
					}
				}
				b.ReportMetric(found, "found-of-20")
				b.ReportMetric(slowest, "slowest-s")
				b.ReportMetric(longest, "most-steps")
			}
		})
	}
}

func BenchmarkEverySwitch(b *testing.B) {
	for _, protocol := range runner.Protocols() {
		b.Run(protocol.Name, func(b *testing.B) {
			for b.Loop() {
				var all, found, slowest float64
				for _, bug := range reference.Bugs() {
					if !strings.HasPrefix(bug.Rule, protocol.Name+"/") {
						continue
					}
					all++
					if seconds, steps := hunt(b, bug, 1, time.Minute); steps > 0 {
						found, slowest = found+1, max(slowest, seconds)
					} else {
						b.Log("not found:", bug.ID)
					}
				}
				b.ReportMetric(all, "switches")
				b.ReportMetric(found, "found")
				b.ReportMetric(slowest, "slowest-s")
			}
		})
	}
}
