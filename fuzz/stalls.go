package fuzz

import (
	"context"
	"path"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/runner"
)

// stalls are the scenarios of a wave that could not be played.
type stalls struct {
	wave     []specimen
	outcomes []runner.Outcome
}

// takeStalls leaves them without an outcome in the wave.
func takeStalls(wave []specimen, outcomes []runner.Outcome) (taken stalls) {
	for i, outcome := range outcomes {
		if outcome.Verdict == conformance.Error && !outcome.Hindered {
			taken.wave, taken.outcomes, outcomes[i] = append(taken.wave, wave[i]), append(taken.outcomes, outcome), runner.Outcome{}
		}
	}
	return taken
}

// excuse plays them again. An error that does not come back was the machine's
// doing, and so is no finding.
func (s stalls) excuse(ctx context.Context, session *runner.Session) error {
	seconds, err := session.Play(ctx, scenariosOf(s.wave), runner.Hooks{})
	for i, second := range seconds {
		if second.Verdict == conformance.Error || second.Verdict == conformance.Fail {
			s.outcomes[i] = second
		} else {
			s.outcomes[i].Hindered = true
		}
	}
	return err
}

func namesCulprit(outcome runner.Outcome) bool {
	return !outcome.Suspected && slices.ContainsFunc(outcome.Findings, func(f conformance.Finding) bool { return path.Base(f.Rule) == "stays-alive" })
}
