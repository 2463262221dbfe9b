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

const (
	// A round of shrinking tries so many candidates. On a cluster, creating more
	// streams than batchedWidth costs more than another restart does.
	unbatchedWidth = 8
	batchedWidth   = 64
	roundBatches   = 4
	// controls are the copies of the original that show whether it reproduces.
	controls = 4
	// racyCopies of each candidate are played if some of the controls passed.
	racyCopies = 3
)

var (
	errNotReproduced = errors.New("the failure did not reproduce")
	errSettled       = errors.New("the cause of the failure is clear")
)

// Shrink takes a scenario and its failing outcome, and returns the smallest
// scenario it can find that breaks the same rule, with that one's outcome. When
// ctx ends it returns the best so far, as it does along with any error.
func Shrink(ctx context.Context, session *runner.Session, scenario *conformance.Scenario, outcome runner.Outcome, rule string) (*conformance.Scenario, runner.Outcome, error) {
	if !outcome.Breaks(rule) {
		return scenario, outcome, fmt.Errorf("the outcome does not break %q", rule)
	}
	smallest, _, err := search{session: session}.shrink(ctx, failure{scenario: scenario, outcome: outcome, rule: rule})
	return smallest.scenario, smallest.outcome, err
}

// search shrinks failures on a target. Its functions may be nil.
type search struct {
	session  *runner.Session
	progress func(*conformance.Scenario)
	// strays says that a candidate fails for another cause than the original.
	strays func(failure) bool
	// settles says that a candidate shows the cause, so that the search may end.
	settles func(failure) bool
}

// shrink returns an error only if the target was lost. It starts without the
// steps after the failure, since a fault among them would slow every round.
func (s search) shrink(ctx context.Context, f failure) (smallest failure, minimal bool, err error) {
	f = s.beforeIdleFaults(ctx, f)
	start := f.cause()
	smallest, err = s.from(ctx, f, start)
	if errors.Is(err, errNotReproduced) && len(start.Steps) < len(f.scenario.Steps) {
		smallest, err = s.from(ctx, f, f.scenario)
	}
	switch {
	case errors.Is(err, errNotReproduced), errors.Is(err, errSettled):
		return smallest, false, nil
	case err != nil:
		return smallest, false, err
	}
	minimal = ctx.Err() == nil
	return s.beforeIdleFaults(ctx, smallest), minimal, nil
}

// beforeIdleFaults drops the last faults if their checks only noticed what was
// done before them.
func (s search) beforeIdleFaults(ctx context.Context, f failure) failure {
	for f.atFault() && f.step() > 0 {
		before := f.scenario.With(f.scenario.Steps[:f.step()])
		// A lost target shows again in the first round of shrinking.
		outcomes, _ := s.session.Play(ctx, []*conformance.Scenario{before}, runner.Hooks{})
		if !f.recursIn(outcomes[0]) || s.strays != nil && s.strays(failure{scenario: before, outcome: outcomes[0], rule: f.rule}) {
			break
		}
		f.scenario, f.outcome = before, outcomes[0]
	}
	return f
}

func (s search) from(ctx context.Context, f failure, start *conformance.Scenario) (failure, error) {
	o := &oracle{search: s, held: f, start: start, outcomes: map[*conformance.Scenario]runner.Outcome{}}
	shrinker := shrink.Shrinker{Fails: o.fails, Width: unbatchedWidth, Progress: s.progress}
	if size := s.session.Info().BatchSize; size > 1 {
		shrinker.Width, shrinker.MaxBatches = max(unbatchedWidth, min(batchedWidth, size-controls)), roundBatches
		shrinker.Batch = func(candidate *conformance.Scenario) string { return s.session.Plan(candidate).Batch }
	}
	smallest, err := shrinker.Shrink(ctx, start)
	if o.copies == 0 && ctx.Err() == nil {
		// There was nothing to try, so the start itself has not been played.
		_, err = o.fails(ctx, nil)
	}
	if o.settled != nil {
		return *o.settled, errSettled
	}
	if outcome, seen := o.outcomes[smallest]; seen {
		f.scenario, f.outcome = smallest, outcome
	}
	if ctx.Err() != nil {
		return f, nil
	}
	return f, err
}

// oracle tells the shrinker which candidates break the rule being held.
type oracle struct {
	search
	held  failure
	start *conformance.Scenario
	// copies of each candidate are played. It is 0 until the controls have been.
	copies int
	// outcomes holds those of the scenarios that failed.
	outcomes map[*conformance.Scenario]runner.Outcome
	settled  *failure
}

// holds keeps a bug in recovery from sliding into a shallower one of its rule.
func (o *oracle) holds(scenario *conformance.Scenario, outcome runner.Outcome) bool {
	f := failure{scenario: scenario, outcome: outcome, rule: o.held.rule}
	return o.held.recursIn(outcome) && (!o.held.atFault() || f.atFault()) && (o.strays == nil || !o.strays(f))
}

func (o *oracle) fails(ctx context.Context, candidates []*conformance.Scenario) ([]bool, error) {
	played := slices.Repeat(candidates, max(o.copies, 1))
	if o.copies == 0 {
		played = append(played, slices.Repeat([]*conformance.Scenario{o.start}, controls)...)
	}
	outcomes, err := o.session.Play(ctx, played, runner.Hooks{})
	o.copies = max(o.copies, 1)
	for i, outcome := range outcomes {
		f := o.held
		if f.scenario, f.outcome = played[i], outcome; err == nil && o.settles != nil && f.recursIn(outcome) && o.settles(f) {
			o.settled = &f
			return nil, errSettled
		}
		if o.holds(played[i], outcome) {
			o.outcomes[played[i]] = outcome
		} else if played[i] == o.start {
			o.copies = racyCopies
		}
	}
	if err == nil && len(o.outcomes) == 0 {
		err = errNotReproduced
	}
	fails := make([]bool, len(candidates))
	for i, candidate := range candidates {
		_, fails[i] = o.outcomes[candidate]
	}
	return fails, err
}
