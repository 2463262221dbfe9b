package fuzz_test

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/internal/must"
)

func TestTheMachinesTroubleIsNoFinding(t *testing.T) {
	for reason, trouble := range map[string]func(batch int) error{
		"the disk is full": func(int) error { return target.Hindrance{Cause: errors.New("the disk is full")} },
		"no answer": func(batch int) error {
			if batch > 1 {
				return nil
			}
			return errors.New("no answer")
		},
	} {
		plain := newTarget(t, "reference")
		on := &server{Target: plain, batchSize: 50, instead: func(batch int, trials []*target.Trial) (bool, error) {
			err := plain.Play(t.Context(), trials)
			trials[0].Err = trouble(batch)
			return true, err
		}}
		report := must.Get(fuzz.Run(t.Context(), on, fuzz.Options{Protocols: []string{"jetstream"}, Seed: 1, Count: 10}))
		if len(report.Cases) > 0 || report.Fuzz.Undecided == 0 || report.Fuzz.Hindrance != reason {
			t.Errorf("%s: got %+v and %+v", reason, report.Cases, report.Fuzz)
		}
	}
}

func TestAFailureIsShrunkBeforeItsBatchEndsAndDroppedIfTheMachineCausedIt(t *testing.T) {
	const bug = "jetstream-duplicates-stored"
	for _, genuine := range []bool{true, false} {
		buggy, others := newTarget(t, "reference", bug), newTarget(t, "reference")
		if genuine {
			others = buggy
		}
		replayed := make(chan struct{})
		hear := sync.OnceFunc(func() { close(replayed) })
		on := &server{Target: others, batchSize: 20, parallel: 4, instead: func(batch int, trials []*target.Trial) (bool, error) {
			if batch > 1 {
				hear()
				return false, nil
			}
			err := buggy.Play(t.Context(), trials)
			if slices.ContainsFunc(trials, func(trial *target.Trial) bool { return trial.History.Failed() }) {
				<-replayed
			}
			for _, trial := range trials {
				trial.Err = target.Hindrance{Cause: errors.New("the disk is full")}
			}
			return true, err
		}}
		report := run(t, on, fuzz.Options{Protocols: jetStreamOnly, Seed: 1, Count: 20, With: conformance.Shape{"stream.replicas:3", "publish.id"}})
		if found := len(report.Cases) == 1; found != genuine {
			t.Errorf("with a real bug = %t, it found %s", genuine, summary(report))
		}
	}
}
