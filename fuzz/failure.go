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

var errNotReproduced = errors.New("the failure did not reproduce")

// failure is one rule broken by one scenario.
type failure struct {
	scenario *conformance.Scenario
	outcome  runner.Outcome
	rule     string
	// cluster says that it was generated for several nodes.
	cluster bool
}

func failuresOf(scenario *conformance.Scenario, outcome runner.Outcome, cluster bool) []failure {
	if outcome.Verdict == conformance.Error && !outcome.Hindered {
		return []failure{{scenario, outcome, unplayable, cluster}}
	}
	var failures []failure
	for _, finding := range outcome.Findings {
		if !slices.ContainsFunc(failures, func(f failure) bool { return f.rule == finding.Rule }) {
			failures = append(failures, failure{scenario, outcome, finding.Rule, cluster})
		}
	}
	return failures
}

// step is the index of the step at which the rule broke, or else of the last.
func (f failure) step() int {
	own := slices.IndexFunc(f.outcome.Findings, func(finding conformance.Finding) bool { return finding.Rule == f.rule })
	for at := range f.scenario.Steps {
		if own >= 0 && f.scenario.PrintedLine(at) == f.outcome.Findings[own].PrintedLine {
			return at
		}
	}
	return len(f.scenario.Steps) - 1
}

// cause leaves out the steps that came too late to be to blame.
func (f failure) cause() *conformance.Scenario {
	return f.scenario.With(f.scenario.Steps[:f.step()+1])
}

// atFault tells damage that a fault did from damage that a request did.
func (f failure) atFault() bool {
	at := f.step()
	return f.rule != unplayable && at >= 0 && f.scenario.Protocol.RoleOf(f.scenario.Steps[at]) == conformance.Fault
}

func (f failure) recursIn(outcome runner.Outcome) bool {
	if f.rule == unplayable {
		return outcome.Verdict == conformance.Error && !outcome.Hindered
	}
	return outcome.Breaks(f.rule) && !outcome.Suspected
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
	smallest, err := failure{scenario: scenario, outcome: outcome, rule: rule}.shrunk(ctx, session, nil)
	return smallest.scenario, smallest.outcome, err
}

// shrunk returns an error only if the target was lost. It starts without the
// steps after the failure, since a fault among them would slow every round.
func (f failure) shrunk(ctx context.Context, session *runner.Session, progress func(*conformance.Scenario)) (failure, error) {
	f = f.beforeIdleFaults(ctx, session)
	start := f.cause()
	smallest, err := f.shrunkFrom(ctx, start, session, progress)
	if errors.Is(err, errNotReproduced) && len(start.Steps) < len(f.scenario.Steps) {
		smallest, err = f.shrunkFrom(ctx, f.scenario, session, progress)
	}
	switch {
	case errors.Is(err, errNotReproduced):
		return smallest, nil
	case err != nil:
		return smallest, err
	}
	return smallest.beforeIdleFaults(ctx, session), nil
}

// beforeIdleFaults drops the last faults if their checks only noticed what was
// done before them.
func (f failure) beforeIdleFaults(ctx context.Context, session *runner.Session) failure {
	for f.atFault() && f.step() > 0 {
		before := f.scenario.With(f.scenario.Steps[:f.step()])
		// A lost target shows again in the first round of shrinking.
		outcomes, _ := session.Play(ctx, []*conformance.Scenario{before}, runner.Hooks{})
		if !f.recursIn(outcomes[0]) {
			break
		}
		f.scenario, f.outcome = before, outcomes[0]
	}
	return f
}

func (f failure) shrunkFrom(ctx context.Context, start *conformance.Scenario, session *runner.Session, progress func(*conformance.Scenario)) (failure, error) {
	o := &oracle{held: f, start: start, session: session, outcomes: map[*conformance.Scenario]runner.Outcome{}}
	shrinker := shrink.Shrinker{Fails: o.fails, Width: unbatchedWidth, Progress: progress}
	if size := session.Info().BatchSize; size > 1 {
		shrinker.Width, shrinker.MaxBatches = max(unbatchedWidth, min(batchedWidth, size-controls)), roundBatches
		shrinker.Batch = func(s *conformance.Scenario) string { return session.Plan(s).Batch }
	}
	smallest, err := shrinker.Shrink(ctx, start)
	if o.copies == 0 && ctx.Err() == nil {
		// There was nothing to try, so the start itself has not been played.
		_, err = o.fails(ctx, nil)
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
	held    failure
	start   *conformance.Scenario
	session *runner.Session
	// copies of each candidate are played. It is 0 until the controls have been.
	copies int
	// outcomes holds those of the scenarios that failed.
	outcomes map[*conformance.Scenario]runner.Outcome
}

// holds keeps a bug in recovery from sliding into a shallower one of its rule.
func (o *oracle) holds(scenario *conformance.Scenario, outcome runner.Outcome) bool {
	return o.held.recursIn(outcome) && (!o.held.atFault() || failure{scenario: scenario, outcome: outcome, rule: o.held.rule}.atFault())
}

func (o *oracle) fails(ctx context.Context, candidates []*conformance.Scenario) ([]bool, error) {
	played := slices.Repeat(candidates, max(o.copies, 1))
	if o.copies == 0 {
		played = append(played, slices.Repeat([]*conformance.Scenario{o.start}, controls)...)
	}
	outcomes, err := o.session.Play(ctx, played, runner.Hooks{})
	o.copies = max(o.copies, 1)
	for i, outcome := range outcomes {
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
