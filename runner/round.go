package runner

import (
	"slices"
	"sync"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/results"
)

// round is one call of Play. A batch in it is a list of scenario indexes, in
// which a race appears once for each attempt.
type round struct {
	*Session
	scenarios []*conformance.Scenario
	hooks     Hooks
	// models has one for each scenario that has no outcome yet.
	models []model

	mu       sync.Mutex
	outcomes []Outcome
	races    map[int]*race
}

// race gathers the attempts at one scenario.
type race struct {
	attempts int
	rate     results.Rate
	telling  Outcome
}

// The most telling attempt at a race stands for all of them.
var leastTellingFirst = []conformance.Verdict{"", conformance.Skipped, conformance.Inconclusive, conformance.Pass, conformance.Error, conformance.Fail}

func (r *round) plan() (batches [][]int) {
	type group struct {
		protocol *conformance.Protocol
		batch    string
	}
	filling := map[group]int{}
	r.races = map[int]*race{}
	for index, scenario := range r.scenarios {
		plan := r.Plan(scenario)
		if plan.Skip != "" {
			r.finish(index, Outcome{Judgement: conformance.Judgement{Verdict: conformance.Skipped, Reason: plan.Skip}})
			continue
		}
		if plan.Attempts > 1 {
			r.races[index] = &race{attempts: plan.Attempts}
		}
		for range max(plan.Attempts, 1) {
			key := group{scenario.Protocol, plan.Batch}
			at, started := filling[key]
			if !started || len(batches[at]) == r.info.BatchSize {
				at, batches = len(batches), append(batches, nil)
				filling[key] = at
			}
			batches[at] = append(batches[at], index)
		}
	}
	return batches
}

func (r *round) newTrial(index int) *target.Trial {
	var trace func(conformance.Frame)
	if r.hooks.Trace != nil {
		trace = r.hooks.Trace(index)
	}
	trial := &target.Trial{Scenario: r.scenarios[index], History: conformance.NewHistory(r.scenarios[index], trace), Reached: r.reached(index)}
	if r.hooks.Failing != nil {
		trial.Ended = func() {
			if trial.History.Failed() {
				r.hooks.Failing(index, Outcome{Judgement: r.judge(trial, r.models[index])})
			}
		}
	}
	return trial
}

func (r *round) finish(index int, outcome Outcome) {
	if race := r.races[index]; race != nil {
		r.mu.Lock()
		last := race.add(outcome)
		outcome = race.telling
		r.mu.Unlock()
		if !last {
			return
		}
	}
	r.outcomes[index], r.models[index] = outcome, nil
	if r.hooks.Done != nil {
		r.hooks.Done(index, outcome)
	}
}

// add reports whether that was the last attempt.
func (r *race) add(attempt Outcome) bool {
	r.rate.Tries++
	if attempt.Verdict == conformance.Pass || attempt.Verdict == conformance.Fail {
		r.rate.Hits++
	}
	elapsed, broken := r.telling.Elapsed+attempt.Elapsed, r.telling.Broken
	if attempt.Verdict == conformance.Fail {
		broken++
	}
	if slices.Index(leastTellingFirst, attempt.Verdict) > slices.Index(leastTellingFirst, r.telling.Verdict) {
		r.telling = attempt
	}
	r.telling.Raced, r.telling.Broken, r.telling.Elapsed = &r.rate, broken, elapsed
	return r.rate.Tries == r.attempts
}
