package fuzz

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/fuzz/internal/shrink"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

const replays = 5

// Examine does for one played scenario what a campaign does for many: it returns
// a case for each bug that the outcome shows, shrunk unless it is among the known
// failures, which must be those of the session's target. When ctx ends it returns
// what it has. An error means that the target was lost.
func Examine(ctx context.Context, session *runner.Session, scenario *conformance.Scenario, outcome runner.Outcome, known conformance.KnownFailures) ([]results.Case, error) {
	failures := failuresOf(scenario, outcome, false)
	if len(failures) == 0 {
		return nil, nil
	}
	t := newTriage("", session, known, Options{ShrinkTime: DefaultShrinkTime}, &tracker{})
	err := t.sort(ctx, failures, nil)
	var cases []results.Case
	for _, g := range t.groups {
		cases = append(cases, t.caseOf(g))
	}
	return cases, err
}

// investigate shrinks a group's failure, and replays the result unless it is known.
func (t *triage) investigate(ctx context.Context, found *group) (lost error) {
	what := cmp.Or(found.rule, "an error")
	announce := func(smaller *conformance.Scenario) {
		t.progress.doing(fmt.Sprintf("shrinking %s, now %s", what, text.Count(len(smaller.Steps), "step")))
	}
	announce(found.scenario)
	budget, cancel := context.WithTimeout(ctx, t.options.ShrinkTime)
	defer cancel()
	if found.failure, found.known, lost = t.known.narrowed(budget, t.session, found.failure); found.known != nil || budget.Err() != nil {
		return nil
	}
	if lost != nil {
		return lost
	}
	search := search{session: t.session, progress: announce, strays: t.straysFrom(found.failure), settles: t.settlesFrom(found.failure)}
	if found.failure, found.minimal, lost = search.shrink(budget, found.failure); lost != nil {
		return lost
	}
	if t.attribute(found); found.known != nil {
		return nil
	}
	t.progress.doing("replaying " + what)
	tries := replays
	if t.session.Info().Deterministic {
		tries = 1
	}
	outcomes, lost := t.session.Play(ctx, slices.Repeat([]*conformance.Scenario{found.scenario}, tries), runner.Hooks{})
	for _, outcome := range outcomes {
		if outcome.Verdict != "" {
			found.reproduced.Tries++
		}
		if found.recursIn(outcome) {
			found.reproduced.Hits++
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return lost
}

// straysFrom keeps a failure from shrinking into another bug that the target is
// seen or known to have.
func (t *triage) straysFrom(start failure) func(failure) bool {
	own, others := cast{start.bugs, t.all.info}, t.usual
	if len(start.bugs) > 0 {
		others = t.all
	}
	others.bugs = slices.DeleteFunc(slices.Clone(others.bugs), func(bug string) bool { return slices.Contains(start.bugs, bug) })
	corrupted := len(t.usual.corrupting(start)) > 0
	return func(f failure) bool {
		if !corrupted && len(t.usual.corrupting(f)) > 0 {
			return true
		}
		// One play with them all clears most candidates.
		if len(others.of(f)) == 0 || len(others.reenact(f.scenario, f.rule, others.of(f), others.info.Seed)) == 0 {
			return false
		}
		return len(own.plainly(f, sameOutcome)) == 0 && len(others.alone(f, sameOutcome)) > 0
	}
}

// settlesFrom ends the shrinking of a failure that only timing kept from being
// re-enacted, as soon as a smaller one in the same words is.
func (t *triage) settlesFrom(start failure) func(failure) bool {
	// Which of its publishes a short window takes for duplicates is timing too.
	byTheClock := timed(start.rule) || start.scenario.Has(shortWindow)
	return func(f failure) bool {
		return byTheClock && len(start.bugs) == 0 && !t.session.Info().Deterministic &&
			among(start.ownFindings(), f.ownFindings(), sameWords) && len(t.usual.plainly(f, sameOutcome)) > 0
	}
}

// attribute looks for the cause of a failure that is as small as it will get. A
// real server may now differ from a switch in how it goes wrong: had the switch's
// bug no part in the failure, shrinking would have removed what brings it out.
func (t *triage) attribute(found *group) {
	f := found.failure
	if found.bugs = t.causes(f); len(found.bugs) == 0 && !t.session.Info().Deterministic {
		found.bugs = t.usual.anyhow(f, nearlySame)
	}
	if len(found.bugs) == 0 && found.minimal {
		found.bugs = t.usual.corrupting(f)
	}
	if found.known = t.known.naming(f, found.bugs); found.known == nil && found.minimal {
		found.known = t.known.fitting(f)
	}
	found.attributed = true
}

// file counts an investigated failure toward the group that it belongs to, which
// may be its own.
func (t *triage) file(ctx context.Context, found *group) *group {
	if found.known == nil && !found.attributed {
		t.attribute(found)
	}
	if found.known != nil {
		return t.knownGroup(found)
	}
	if !found.minimal {
		found.resembles = t.known.lookalike(found.failure)
	}
	found.looks = []look{{found.rule, found.atFault(), shrink.Essence(found.scenario)}}
	for _, g := range t.groups {
		if g.known == nil && g.resembles == found.resembles && t.sameBug(ctx, g, found) {
			if both := shared(g.bugs, found.bugs); len(both) > 0 {
				g.bugs = both
			}
			g.looks = append(g.looks, found.looks...)
			g.count(found.failure)
			return g
		}
	}
	if found.count(found.failure); !t.full() {
		t.add(found)
	}
	return found
}

// sameBug goes by the switches that re-enact two findings, or else by their
// essential steps, whatever rules they break.
func (t *triage) sameBug(ctx context.Context, g, found *group) bool {
	switch {
	case g.scenario.Protocol != found.scenario.Protocol || (g.rule == unplayable) != (found.rule == unplayable):
		return false
	case len(g.bugs) > 0 && len(found.bugs) > 0 || len(shared(t.usual.bugs, slices.Concat(g.bugs, found.bugs))) > 0:
		return len(shared(g.bugs, found.bugs)) > 0
	case slices.ContainsFunc(g.looks, func(l look) bool { return slices.Equal(l.essence, found.looks[0].essence) }):
		return true
	case !found.minimal && g.lookOf(found.failure) != nil:
		return true
	}
	return t.failsWithOnly(ctx, found, g) || t.failsWithOnly(ctx, g, found)
}

// failsWithOnly reports whether one finding has all the essential steps of another,
// and needs its further ones only to show that one's damage in another way.
func (t *triage) failsWithOnly(ctx context.Context, larger, smaller *group) bool {
	essence := slices.MinFunc(smaller.looks, func(a, b look) int { return len(a.essence) - len(b.essence) }).essence
	if !larger.scenario.Has(essence) {
		return false
	}
	further := slices.DeleteFunc(slices.Clone(larger.looks[0].essence), func(feature string) bool { return slices.Contains(essence, feature) })
	// A lost target shows again in the next wave.
	outcomes, _ := t.session.Play(ctx, []*conformance.Scenario{shrink.Without(larger.scenario, further...)}, runner.Hooks{})
	return len(outcomes[0].Findings) > 0 || larger.recursIn(outcomes[0])
}
