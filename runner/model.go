package runner

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
)

// model is the reference's playing of a scenario. It takes place when it is
// first asked for, and once however often the target plays the scenario.
type model func() *target.Trial

func (r *round) prepareModels(ctx context.Context) {
	r.models = make([]model, len(r.scenarios))
	for index, scenario := range r.scenarios {
		r.models[index] = sync.OnceValue(func() *target.Trial {
			trial := &target.Trial{Scenario: scenario, History: conformance.NewHistory(scenario, nil), Reached: r.reached(index)}
			trial.Err = errors.Join(r.reference.Play(ctx, []*target.Trial{trial}), trial.Err)
			return trial
		})
	}
}

func (r *round) reached(index int) func(string) {
	if r.hooks.Reached == nil {
		return nil
	}
	return func(state string) { r.hooks.Reached(index, state) }
}

// playModels does not wait for the target, since a real server's hiccup must have
// no say in the scenarios that a campaign goes on to.
func (r *round) playModels() {
	var players errgroup.Group
	players.SetLimit(runtime.GOMAXPROCS(0))
	for _, play := range r.models {
		players.Go(func() error {
			play()
			return nil
		})
	}
	_ = players.Wait()
}

// judge holds a finished trial against the rules, and against the reference if
// that can play the scenario.
func (s *Session) judge(trial *target.Trial, play model) conformance.Judgement {
	if trial.Err != nil && !trial.History.Failed() {
		return conformance.Judgement{Verdict: conformance.Error, Reason: trial.Err.Error()}
	}
	if s.info.IsReference || trial.Err != nil {
		return trial.History.Judge(nil)
	}
	reference := play()
	own := reference.History.Judge(nil)
	if reference.History.Failed() {
		// Either the rules or the reference are wrong, so neither may accuse the target.
		return conformance.Judgement{Verdict: conformance.Error, Reason: fmt.Sprintf(
			"a fault in conform, not in the target: on this scenario the reference breaks %s: %s", own.Findings[0].Rule, own.Findings[0].Message)}
	}
	switch {
	case reference.Err != nil:
		own.Reason = reference.Err.Error()
	case own.Verdict != conformance.Skipped:
		return trial.History.Judge(reference.History)
	}
	judgement := trial.History.Judge(nil)
	if judgement.Reason == "" {
		judgement.Reason = "judged by the rules alone, since the reference cannot play this scenario: " + own.Reason
	}
	return judgement
}
