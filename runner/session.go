// Package runner plays scenarios on targets and on the reference, and gives
// verdicts on them.
package runner

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/reference/inprocess"
	"github.com/conform/conform/results"
)

// raceAttempts all miss a race of one in three less than once in a hundred runs.
const raceAttempts = 12

// Session is an open target. Its methods may be called from several goroutines.
type Session struct {
	target    target.Target
	info      target.Info
	reference target.Target
	// slots bounds the batches under way, over all calls of Play.
	slots     chan struct{}
	recordDir string
	// repeatRaces has the suite's cases that show a bug only sometimes played often.
	repeatRaces bool
}

// Outcome is how one scenario went. Its Verdict is empty if it did not finish
// because the context ended or the target was lost.
type Outcome struct {
	conformance.Judgement
	// Raced is set if the scenario was repeated because it rests on a race. It
	// counts the attempts that reached the state, and Broken those that broke a rule.
	Raced   *results.Rate
	Broken  int
	Elapsed time.Duration
	// Recording is set if it has findings, and the session keeps records.
	Recording *Recording
	// Hindered marks an Error that is a target.Hindrance. Suspected marks a death
	// of the server that any scenario of its batch may have caused.
	Hindered, Suspected bool
}

// Hooks let the caller of Play watch. Each may be nil, gets the index of a
// scenario, and may be called for different scenarios at once.
type Hooks struct {
	// Reached hears of the states that the scenario takes the reference to,
	// whatever becomes of it on a real server.
	Reached func(index int, state string)
	// AllReached is called once Reached has heard all of those. On a real server that
	// is before anything is played on it.
	AllReached func()
	// Trace returns the receiver of a scenario's frames, or nil.
	Trace func(index int) func(conformance.Frame)
	// Failing may get a failure before its batch has ended. The outcome that follows
	// stands, and may put it down to the machine.
	Failing func(index int, outcome Outcome)
	// Done gets each outcome as soon as it is known.
	Done func(index int, outcome Outcome)
}

// Open starts or reaches a target. On an error there is nothing to close.
func Open(ctx context.Context, t target.Target) (*Session, error) {
	reference, err := inprocess.New(inprocess.Options{})
	if err != nil {
		return nil, err
	}
	info, err := t.Open(ctx)
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	info.BatchSize, info.Parallel = max(info.BatchSize, 1), max(info.Parallel, 1)
	return &Session{target: t, info: info, reference: reference, slots: make(chan struct{}, info.Parallel)}, nil
}

// Info describes the target.
func (s *Session) Info() target.Info { return s.info }

// Plan says whether and with which others a scenario can run.
func (s *Session) Plan(scenario *conformance.Scenario) target.Plan {
	if !s.Speaks(scenario.Protocol) {
		return target.Plan{Skip: s.target.Name() + " does not speak " + scenario.Protocol.Name}
	}
	plan := s.target.Plan(scenario)
	if s.repeatRaces && !s.info.Deterministic && s.info.BatchSize >= 2*raceAttempts && fixtures.IsRace(scenario) {
		plan.Attempts = max(plan.Attempts, raceAttempts)
	}
	return plan
}

// Close removes all that the target created.
func (s *Session) Close() error { return s.target.Close() }

// Speaks reports whether scenarios of a protocol are the target's business.
func (s *Session) Speaks(protocol *conformance.Protocol) bool {
	return slices.Contains(s.info.Protocols, protocol.Name)
}

// Play runs scenarios in as few batches as the target allows, and returns an
// outcome for each. An error means that ctx ended or the target was lost; the
// outcomes reached until then are still returned.
func (s *Session) Play(ctx context.Context, scenarios []*conformance.Scenario, hooks Hooks) ([]Outcome, error) {
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	r := &round{Session: s, scenarios: scenarios, hooks: hooks, outcomes: make([]Outcome, len(scenarios))}
	r.prepareModels(context.WithoutCancel(ctx))
	if hooks.Reached != nil && !s.info.Deterministic {
		r.playModels()
	}
	if hooks.AllReached != nil && s.info.Deterministic {
		defer hooks.AllReached()
	} else if hooks.AllReached != nil {
		hooks.AllReached()
	}
	batches := r.plan()
	queue := make(chan []int, len(batches))
	for _, members := range batches {
		queue <- members
	}
	close(queue)
	var workers sync.WaitGroup
	for range min(s.info.Parallel, len(batches)) {
		workers.Go(func() {
			for members := range queue {
				if err := r.playBatch(ctx, members, r.finish); err != nil {
					abandon(err)
					return
				}
			}
		})
	}
	workers.Wait()
	return r.outcomes, context.Cause(ctx)
}

// Replay plays each scenario several times, and counts for each how often it
// broke the rule of the same index.
func (s *Session) Replay(ctx context.Context, scenarios []*conformance.Scenario, rules []string, tries int) ([]results.Rate, error) {
	outcomes, err := s.Play(ctx, slices.Repeat(scenarios, tries), Hooks{})
	rates := make([]results.Rate, len(scenarios))
	for i, outcome := range outcomes {
		at := i % len(scenarios)
		if outcome.Verdict != "" {
			rates[at].Tries++
		}
		if outcome.Breaks(rules[at]) {
			rates[at].Hits++
		}
	}
	return rates, err
}

// Unclaimed yields, once, a failure for each death of a shared server that no
// scenario has answered for. Its scenario is a copy of one that was under way.
func (s *Session) Unclaimed() iter.Seq2[*conformance.Scenario, Outcome] {
	return func(yield func(*conformance.Scenario, Outcome) bool) {
		witness, ok := s.target.(target.Witness)
		if !ok {
			return
		}
		for i, crash := range witness.Unclaimed() {
			scenario := crash.Scenario.With(crash.Scenario.Steps)
			scenario.Name, scenario.File = fmt.Sprintf("%s/unclaimed-%d", scenario.Protocol.StaysAlive.ID, i+1), ""
			history := conformance.NewHistory(scenario, nil)
			history.Died(crash.Death, crash.Others)
			judgement := history.Judge(nil)
			// No step is to blame.
			finding := &judgement.Findings[0]
			finding.Step, finding.Line, finding.PrintedLine, finding.AtEnd = "", 0, 0, false
			if !yield(scenario, Outcome{Judgement: judgement, Suspected: true}) {
				return
			}
		}
	}
}

// Breaks reports whether a rule is among the findings.
func (o Outcome) Breaks(rule string) bool {
	return slices.ContainsFunc(o.Findings, func(f conformance.Finding) bool { return f.Rule == rule })
}
