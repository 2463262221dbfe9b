package runner_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

// scripted is a JetStream target whose every trial goes as the test says.
type scripted struct {
	batchSize int
	openErr   error
	plan      func(*conformance.Scenario) target.Plan
	play      func(*target.Trial) error

	batches [][]string
	closed  bool
}

func (*scripted) Name() string   { return "scripted" }
func (s *scripted) Close() error { s.closed = true; return nil }

func (s *scripted) Open(context.Context) (target.Info, error) {
	return target.Info{Product: "scripted", Protocols: []string{"jetstream"}, BatchSize: s.batchSize}, s.openErr
}

func (s *scripted) Plan(scenario *conformance.Scenario) target.Plan {
	if s.plan == nil {
		return target.Plan{}
	}
	return s.plan(scenario)
}

func (s *scripted) Play(_ context.Context, trials []*target.Trial) error {
	var names []string
	defer func() { s.batches = append(s.batches, names) }()
	for _, trial := range trials {
		names = append(names, trial.Scenario.Name)
		if trial.Scenario.Name != "idle" {
			trial.History.Exercise(trial.Scenario.Protocol.Spec[0])
		}
		if s.play != nil {
			if err := s.play(trial); err != nil {
				return err
			}
		}
		trial.History.Begin(len(trial.Scenario.Steps))
	}
	return nil
}

func named(t *testing.T, names ...string) (scenarios []*conformance.Scenario) {
	t.Helper()
	for _, name := range names {
		scenario, err := conformance.Parse(name+".scn", []byte("protocol jetstream\npublish a\n"), runner.Protocols()...)
		if err != nil {
			t.Fatal(err)
		}
		scenario.Name = name
		scenarios = append(scenarios, scenario)
	}
	return scenarios
}

func (s *scripted) run(ctx context.Context, scenarios []*conformance.Scenario) *results.Report {
	return runner.Run(ctx, []target.Target{s}, scenarios, runner.Options{Replays: 3})
}

func breakARule(trial *target.Trial) {
	trial.History.Fail(trial.Scenario.Protocol.Spec[0], conformance.Finding{Message: "broken"})
}

func wantVerdicts(t *testing.T, report *results.Report, want ...string) {
	t.Helper()
	var got []string
	for _, c := range report.Cases {
		got = append(got, fmt.Sprintf("%s %s", c.Name, c.Verdict))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}
}

func TestVerdicts(t *testing.T) {
	on := &scripted{
		plan: func(s *conformance.Scenario) target.Plan {
			if s.Name == "unplanned" {
				return target.Plan{Skip: "needs a restart"}
			}
			return target.Plan{}
		},
		play: func(trial *target.Trial) error {
			switch trial.Scenario.Name {
			case "broken":
				breakARule(trial)
			case "unproven":
				trial.History.Doubt("no proof")
			case "broken-then-lost":
				breakARule(trial)
				trial.Err = errors.New("no answer")
			case "lost":
				trial.Err = errors.New("no answer")
			}
			return nil
		},
	}
	report := on.run(t.Context(), named(t, "fine", "broken", "unplanned", "unproven", "idle", "broken-then-lost", "lost"))
	wantVerdicts(t, report, "fine pass", "broken fail", "unplanned skipped", "unproven inconclusive", "idle inconclusive", "broken-then-lost fail", "lost error")
}

func TestADifferenceFromTheReferenceFails(t *testing.T) {
	on := &scripted{play: func(trial *target.Trial) error {
		trial.History.Observe("the reply", "stored as sequence "+trial.Scenario.Name)
		return nil
	}}
	report := on.run(t.Context(), named(t, "1", "7"))
	wantVerdicts(t, report, "1 pass", "7 fail")
	if got := report.Cases[1].Findings[0]; got.Rule != "jetstream/matches-reference" || got.Expected != "stored as sequence 1" {
		t.Errorf("the finding is %+v", got)
	}
}

func TestBatchesHoldEqualPlansUpToTheirSize(t *testing.T) {
	on := &scripted{batchSize: 2, plan: func(s *conformance.Scenario) target.Plan { return target.Plan{Batch: s.Name[:1]} }}
	on.run(t.Context(), named(t, "a1", "b1", "a2", "a3", "b2"))
	if diff := cmp.Diff([][]string{{"a1", "a2"}, {"b1", "b2"}, {"a3"}}, on.batches); diff != "" {
		t.Error(diff)
	}
}

func TestAScenarioCanAskForAnotherBatch(t *testing.T) {
	on := &scripted{batchSize: 2}
	on.play = func(trial *target.Trial) error {
		if trial.Scenario.Name == "picky" && len(on.batches) == 0 {
			trial.Err = target.ErrRegroup
		}
		return nil
	}
	wantVerdicts(t, on.run(t.Context(), named(t, "picky", "easy")), "picky pass", "easy pass")
}

func TestAFailureThatDoesNotReproduceStillFails(t *testing.T) {
	on := &scripted{}
	on.play = func(trial *target.Trial) error {
		if len(on.batches) == 0 {
			breakARule(trial)
		}
		return nil
	}
	report := on.run(t.Context(), named(t, "once"))
	wantVerdicts(t, report, "once fail")
	if diff := cmp.Diff(&results.Rate{Hits: 0, Tries: 3}, report.Cases[0].Reproduced); diff != "" {
		t.Error(diff)
	}
}

func TestARaceReportsHowManyAttemptsReachedTheStateAndBrokeARule(t *testing.T) {
	for attempts, want := range map[string]struct{ verdict, rate string }{
		"----": {"inconclusive", "0 of 4 attempts reached the state, 0 broke a rule"},
		"--.-": {"pass", "1 of 4 attempts reached the state, 0 broke a rule"},
		".x-x": {"fail", "3 of 4 attempts reached the state, 2 broke a rule"},
	} {
		on := &scripted{plan: func(*conformance.Scenario) target.Plan { return target.Plan{Attempts: len(attempts)} }}
		on.play = func(trial *target.Trial) error {
			switch attempts[len(on.batches)] {
			case '-':
				trial.History.Doubt("the state was not reached")
			case 'x':
				breakARule(trial)
			}
			return nil
		}
		report := on.run(t.Context(), named(t, "race"))
		wantVerdicts(t, report, "race "+want.verdict)
		if diff := cmp.Diff([]string{want.rate}, report.Cases[0].Rates()); diff != "" {
			t.Error(diff)
		}
	}
}

func TestResultsOutliveALostTarget(t *testing.T) {
	on := &scripted{play: func(trial *target.Trial) error {
		if trial.Scenario.Name == "fatal" {
			return errors.New("the server died")
		}
		return nil
	}}
	report := on.run(t.Context(), named(t, "before", "fatal", "after"))
	wantVerdicts(t, report, "before pass", "fatal error", "after error")
	if report.Targets[0].Error != "the server died" || !on.closed {
		t.Errorf("error %q, closed %v", report.Targets[0].Error, on.closed)
	}
}

func TestResultsOutliveAnInterrupt(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	on := &scripted{play: func(trial *target.Trial) error {
		if trial.Scenario.Name == "during" {
			interrupt()
			trial.Err = ctx.Err()
		}
		return nil
	}}
	report := on.run(ctx, named(t, "before", "during", "after"))
	wantVerdicts(t, report, "before pass")
	if !report.Interrupted || report.Targets[0].Error != "" || !on.closed {
		t.Errorf("interrupted %v, error %q, closed %v", report.Interrupted, report.Targets[0].Error, on.closed)
	}
}

func TestATargetThatDoesNotOpenLeavesTheOthersToRun(t *testing.T) {
	closed := &scripted{openErr: errors.New("connection refused")}
	report := runner.Run(t.Context(), []target.Target{closed, &scripted{}}, named(t, "a"), runner.Options{})
	wantVerdicts(t, report, "a pass")
	if report.Targets[0].Error != "connection refused" || !closed.closed {
		t.Errorf("error %q, closed %v", report.Targets[0].Error, closed.closed)
	}
}

func TestAFileOfTheSuiteKeepsItsName(t *testing.T) {
	scenarios, err := runner.Load("../fixtures/jetstream/purge/by-subject.scn", "../fixtures/jetstream/purge")
	if err != nil {
		t.Fatal(err)
	}
	same := func(s *conformance.Scenario) bool { return s.Name == "jetstream/purge/by-subject" }
	if !same(scenarios[0]) || slices.ContainsFunc(scenarios[1:], same) || len(scenarios) < 2 {
		t.Errorf("loaded %d scenarios, the first as %s", len(scenarios), scenarios[0].Name)
	}
	if _, err := runner.Load(t.TempDir()); err == nil || !strings.Contains(err.Error(), "no .scn files") {
		t.Errorf("an empty folder gave %v", err)
	}
}
