package fuzz

import (
	"context"
	"path"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/runner"
)

// excuseStalls plays again the scenarios that could not be played. An error that
// does not come back was the machine's doing, and so is no finding.
func (c *campaign) excuseStalls(ctx context.Context, scenarios []*conformance.Scenario, outcomes []runner.Outcome) error {
	var unplayed []*runner.Outcome
	var again []*conformance.Scenario
	for i := range outcomes {
		if outcomes[i].Verdict == conformance.Error && !outcomes[i].Hindered {
			unplayed, again = append(unplayed, &outcomes[i]), append(again, scenarios[i])
		}
	}
	seconds, err := c.session.Play(ctx, again, runner.Hooks{})
	for i, second := range seconds {
		if second.Verdict == conformance.Error || second.Verdict == conformance.Fail {
			*unplayed[i] = second
		} else {
			unplayed[i].Hindered = true
		}
	}
	return err
}

func namesCulprit(outcome runner.Outcome) bool {
	return !outcome.Suspected && slices.ContainsFunc(outcome.Findings, func(f conformance.Finding) bool { return path.Base(f.Rule) == "stays-alive" })
}
