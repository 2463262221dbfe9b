package runner_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

// together is a target on which trouble hits the whole batch.
type together struct {
	*scripted
	trouble func(names []string) error
}

func (on together) Play(ctx context.Context, trials []*target.Trial) error {
	err := on.scripted.Play(ctx, trials)
	trouble := on.trouble(on.batches[len(on.batches)-1])
	for _, trial := range trials {
		trial.Err = trouble
	}
	return err
}

func (on together) run(t *testing.T, names ...string) *results.Report {
	t.Helper()
	on.batchSize = len(names)
	return runner.Run(t.Context(), []target.Target{on}, named(t, names...), runner.Options{})
}

var death = &conformance.Death{Node: "n1", Status: "exit status 2", Gist: "panic: no"}

func TestEachScenarioThatKillsItsServerIsFoundAndNoOther(t *testing.T) {
	on := together{&scripted{}, func(names []string) error {
		if slices.Contains(names, "fatal") || slices.Contains(names, "lethal") {
			return death
		}
		return nil
	}}
	// What a dying server does to another rule is no second finding.
	on.play = func(trial *target.Trial) error {
		if trial.Scenario.Name == "fatal" {
			breakARule(trial)
		}
		return nil
	}
	report := on.run(t, "a", "b", "fatal", "c", "d", "lethal", "e")
	wantVerdicts(t, report, "a pass", "b pass", "fatal fail", "c pass", "d pass", "lethal fail", "e pass")
	if found := report.Cases[2].Findings; len(found) != 1 || found[0].Rule != "jetstream/stays-alive" || found[0].Message != "n1 exited by itself (exit status 2)" {
		t.Errorf("got %+v", found)
	}
}

func TestADeathThatDoesNotComeBackIsStillAFinding(t *testing.T) {
	report := together{&scripted{}, func(names []string) error {
		if len(names) == 3 {
			return death
		}
		return nil
	}}.run(t, "a", "b", "c")
	wantVerdicts(t, report, "a fail", "b pass", "c pass")
	if message := report.Cases[0].Findings[0].Message; !strings.Contains(message, "this scenario and 2 others") {
		t.Errorf("got %q", message)
	}
}

func TestABatchInWhichAllAskForAnotherIsSplit(t *testing.T) {
	report := together{&scripted{}, func(names []string) error {
		if len(names) > 2 || slices.Contains(names, "never") {
			return target.ErrRegroup
		}
		return nil
	}}.run(t, "a", "b", "c", "never", "d")
	wantVerdicts(t, report, "a pass", "b pass", "c pass", "never error", "d pass")
}

func TestAHindranceOutranksAFinding(t *testing.T) {
	for _, trouble := range []error{target.Hindrance{Cause: errors.New("it was killed")}, errors.New("write n1.conf: no space left on device")} {
		on := together{&scripted{}, func([]string) error { return trouble }}
		on.play = func(trial *target.Trial) error { breakARule(trial); return nil }
		report := on.run(t, "a")
		if wantVerdicts(t, report, "a error"); report.Cases[0].Reason != trouble.Error() || len(report.Cases[0].Findings) > 0 {
			t.Errorf("got %+v", report.Cases[0])
		}
	}
}
