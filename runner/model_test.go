package runner_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/runner"
)

// The reference is a target too, so the tests below can put another in its place.
func playAgainst(t *testing.T, reference, on *scripted, hooks runner.Hooks) runner.Outcome {
	t.Helper()
	session := must.Get(runner.Open(t.Context(), on))
	session.ReplaceReference(reference)
	return must.Get(session.Play(t.Context(), named(t, "case"), hooks))[0]
}

func doing(act func(*target.Trial)) *scripted {
	return &scripted{play: func(trial *target.Trial) error { act(trial); return nil }}
}

func TestABrokenReferenceBlamesNobody(t *testing.T) {
	for _, on := range []*scripted{{}, doing(breakARule)} {
		got := playAgainst(t, doing(breakARule), on, runner.Hooks{})
		if got.Verdict != conformance.Error || got.Findings != nil || !strings.Contains(got.Reason, "a fault in conform") {
			t.Errorf("got %+v", got)
		}
	}
}

func TestWhatTheReferenceCannotPlayIsJudgedByTheRules(t *testing.T) {
	for _, giveUp := range []func(*target.Trial){
		func(trial *target.Trial) { trial.History.Skip("no such step") },
		func(trial *target.Trial) { trial.Err = errors.New("no such step") },
	} {
		reference := doing(func(trial *target.Trial) { trial.History.Observe("the reply", "one"); giveUp(trial) })
		got := playAgainst(t, reference, doing(func(trial *target.Trial) { trial.History.Observe("the reply", "another") }), runner.Hooks{})
		if got.Verdict != conformance.Pass || len(got.Rules) != 1 || !strings.HasSuffix(got.Reason, "cannot play this scenario: no such step") {
			t.Errorf("a target that breaks no rule got %+v", got)
		}
		if got := playAgainst(t, reference, doing(breakARule), runner.Hooks{}); got.Verdict != conformance.Fail {
			t.Errorf("a target that breaks one got %+v", got)
		}
	}
}

func TestTheReferencePlaysOnceWhateverTheTargetDoes(t *testing.T) {
	for name, on := range map[string]*scripted{
		"passes":  {},
		"hiccups": doing(func(trial *target.Trial) { trial.Err = errors.New("no answer") }),
		"skips":   {plan: func(*conformance.Scenario) target.Plan { return target.Plan{Skip: "needs more"} }},
		"races":   {plan: func(*conformance.Scenario) target.Plan { return target.Plan{Attempts: 3} }},
	} {
		plays := 0
		playAgainst(t, doing(func(trial *target.Trial) { trial.Reached("a state") }), on, runner.Hooks{Reached: func(int, string) { plays++ }})
		if plays != 1 {
			t.Errorf("beside a target that %s, the reference played %d times", name, plays)
		}
	}
}
