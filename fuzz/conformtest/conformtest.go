// Package conformtest runs the suite and the fuzzer on a target from go test.
//
// A target is anything that implements target.Target. For a server of one's
// own, runner.NewTarget makes one from its address or its binary.
package conformtest

import (
	"context"
	"testing"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/fuzz/internal/generate"
	"github.com/conform/conform/fuzz/internal/generators"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

const (
	// Go gives up on a fuzzing input after ten seconds.
	nativeShrinkTime = 6 * time.Second
	nativeSeeds      = 16
	nativeSeedBytes  = 96
)

// Suite plays the built-in scenarios on a target, and reports each as a subtest.
func Suite(t *testing.T, on target.Target, known conformance.KnownFailures) {
	t.Helper()
	scenarios, err := runner.Load()
	if err != nil {
		t.Fatal(err)
	}
	report := runner.Run(t.Context(), []target.Target{on}, scenarios, runner.Options{Known: known})
	subtests(t, report)
	if report.Count(conformance.Skipped) == len(report.Cases) {
		t.Error("no scenario ran")
	}
}

// Campaign fuzzes a target, and reports each finding as a subtest. With a Count
// in the options it plays the same scenarios every time.
func Campaign(t *testing.T, on target.Target, options fuzz.Options) {
	t.Helper()
	if options.Count == 0 && options.Time == 0 {
		t.Fatal("the options need a Count or a Time")
	}
	report, err := fuzz.Run(t.Context(), on, options)
	if err != nil {
		t.Fatal(err)
	}
	subtests(t, report)
	if report.Fuzz.Scenarios == report.Fuzz.Undecided {
		t.Error("no scenario came to a verdict")
	}
}

func subtests(t *testing.T, report *results.Report) {
	t.Helper()
	for _, c := range report.Cases {
		t.Run(c.Name, func(t *testing.T) {
			switch c.Verdict {
			case conformance.Pass:
			case conformance.Known, conformance.Skipped:
				t.Skipf("%s: %s", c.Verdict, c.Reason)
			default:
				t.Errorf("%s\n%s", c.Explain(), c.Scenario)
			}
		})
	}
	if trouble := report.Targets[0].Error; trouble != "" {
		t.Fatal(trouble)
	}
}

// Native is the body of a Fuzz function. It reads each input as a scenario of
// the protocol, and fails with the shrunk scenario if that breaks a rule and
// is not a known failure. Only the in-process reference gets clusters, since a
// real one is too slow for Go.
func Native(f *testing.F, on target.Target, protocol string, known conformance.KnownFailures) {
	f.Helper()
	generator, err := generators.Find(protocol)
	if err != nil {
		f.Fatal(err)
	}
	session, err := runner.Open(f.Context(), on)
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() {
		if err := session.Close(); err != nil {
			f.Error(err)
		}
	})
	if !session.Speaks(generator.Protocol) {
		f.Fatalf("%s does not speak %s", on.Name(), generator.Protocol.Name)
	}
	info := session.Info()
	known = known.For(on.Name(), info.Product, info.Version)
	for seed := range uint64(nativeSeeds) {
		input := make([]byte, nativeSeedBytes)
		_, _ = generate.NewDice(seed).Rng.Read(input)
		f.Add(input)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		recipe := generator.Decode(input)
		recipe.Skeleton.Cluster = recipe.Skeleton.Cluster && info.Deterministic
		if scenario := generator.Write(recipe); len(scenario.Steps) > 0 {
			check(t, session, scenario, known)
		}
	})
}

func check(t *testing.T, session *runner.Session, scenario *conformance.Scenario, known conformance.KnownFailures) {
	outcomes, err := session.Play(t.Context(), []*conformance.Scenario{scenario}, runner.Hooks{})
	if err != nil {
		t.Fatal(err)
	}
	outcome := outcomes[0]
	if outcome.Verdict == conformance.Error {
		t.Fatalf("%s\n%s", outcome.Reason, scenario)
	}
	budget, cancel := context.WithTimeout(t.Context(), nativeShrinkTime)
	defer cancel()
	cases, err := fuzz.Examine(budget, session, scenario, outcome, known)
	if err != nil {
		t.Errorf("while shrinking: %v", err)
	}
	for _, c := range cases {
		if c.Verdict != conformance.Known {
			t.Errorf("%s\n%s", c.Explain(), c.Scenario)
		}
	}
}
