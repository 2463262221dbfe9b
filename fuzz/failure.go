package fuzz

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/fuzz/internal/shrink"
	"github.com/conform/conform/runner"
)

// unplayable stands in for the rule when a scenario could not be run.
const unplayable = ""

const (
	unbatchedWidth = 8
	// maxCopies of a candidate fill a batch's spare room, to catch a race.
	maxCopies = 4
	// controls are the copies of the original that show whether it reproduces.
	controls = 8
)

var errNotReproduced = errors.New("the failure did not reproduce")

// failure is one rule broken by one scenario.
type failure struct {
	scenario *conformance.Scenario
	outcome  runner.Outcome
	rule     string
}

func failuresOf(scenario *conformance.Scenario, outcome runner.Outcome) []failure {
	if outcome.Verdict == conformance.Error {
		return []failure{{scenario, outcome, unplayable}}
	}
	var failures []failure
	for _, finding := range outcome.Findings {
		if !slices.ContainsFunc(failures, func(f failure) bool { return f.rule == finding.Rule }) {
			failures = append(failures, failure{scenario, outcome, finding.Rule})
		}
	}
	return failures
}

func (f failure) recursIn(outcome runner.Outcome) bool {
	if f.rule == unplayable {
		return outcome.Verdict == conformance.Error
	}
	return outcome.Breaks(f.rule)
}

// findings puts those of the failure's own rule first.
func (f failure) findings() []conformance.Finding {
	var own, others []conformance.Finding
	for _, finding := range f.outcome.Findings {
		if finding.Rule == f.rule {
			own = append(own, finding)
		} else {
			others = append(others, finding)
		}
	}
	return append(own, others...)
}

// Shrink takes a scenario and its failing outcome, and returns the smallest
// scenario it can find that breaks the same rule, with that one's outcome. When
// ctx ends it returns the best so far, as it does along with any error.
func Shrink(ctx context.Context, session *runner.Session, scenario *conformance.Scenario, outcome runner.Outcome, rule string) (*conformance.Scenario, runner.Outcome, error) {
	if !outcome.Breaks(rule) {
		return scenario, outcome, fmt.Errorf("the outcome does not break %q", rule)
	}
	smallest, err := failure{scenario, outcome, rule}.shrunk(ctx, session, nil)
	return smallest.scenario, smallest.outcome, err
}

// shrunk returns an error only if the target was lost.
func (f failure) shrunk(ctx context.Context, session *runner.Session, progress func(*conformance.Scenario)) (failure, error) {
	info := session.Info()
	o := &oracle{held: f, session: session, proven: info.Deterministic, outcomes: map[*conformance.Scenario]runner.Outcome{f.scenario: f.outcome}}
	shrinker := shrink.Shrinker{Fails: o.fails, Width: unbatchedWidth, Progress: progress}
	if info.BatchSize > 1 {
		shrinker.Width, shrinker.MaxBatches = max(unbatchedWidth, info.BatchSize-controls), info.Parallel
		shrinker.Batch = func(s *conformance.Scenario) string { return session.Plan(s).Batch }
	}
	smallest, err := shrinker.Shrink(ctx, f.scenario)
	if errors.Is(err, errNotReproduced) {
		err = nil
	}
	return failure{smallest, o.outcomes[smallest], f.rule}, err
}

// oracle tells the shrinker which candidates break the rule being held.
type oracle struct {
	held    failure
	session *runner.Session
	// proven says that the failure has been seen again.
	proven   bool
	outcomes map[*conformance.Scenario]runner.Outcome
}

func (o *oracle) fails(ctx context.Context, candidates []*conformance.Scenario) ([]bool, error) {
	copies := max(1, min(maxCopies, (o.session.Info().BatchSize-controls)/len(candidates)))
	played := slices.Repeat(candidates, copies)
	if !o.proven {
		played = append(played, slices.Repeat([]*conformance.Scenario{o.held.scenario}, controls)...)
	}
	outcomes, err := o.session.Play(ctx, played, runner.Hooks{})
	if err != nil {
		return nil, err
	}
	for i, outcome := range outcomes {
		if o.held.recursIn(outcome) {
			o.outcomes[played[i]], o.proven = outcome, true
		}
	}
	if !o.proven {
		return nil, errNotReproduced
	}
	fails := make([]bool, len(candidates))
	for i, candidate := range candidates {
		_, fails[i] = o.outcomes[candidate]
	}
	return fails, nil
}
