package fuzz_test

import (
	"errors"
	"testing"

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
