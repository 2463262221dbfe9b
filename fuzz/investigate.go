package fuzz

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/reference/inprocess"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

const replays = 5

func playsOn(session *runner.Session) int {
	if session.Info().Deterministic {
		return 1
	}
	return replays
}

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
	t.enqueue(failures)
	t.work(deadlines{ctx, ctx}, nil)
	var cases []results.Case
	for _, g := range t.groups {
		cases = append(cases, t.caseOf(g))
	}
	return cases, t.lost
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
		found.outOfTime = found.known == nil
		return nil
	}
	if lost != nil {
		return lost
	}
	if t.shrinkBySwitch(budget, found) {
		t.attribute(ctx, found)
		return nil
	}
	search := search{session: t.session, progress: announce, strays: t.straysFrom(budget, found.failure), settles: t.settlesFrom(found.failure)}
	if found.failure, found.minimal, lost = search.shrink(budget, found.failure); lost != nil {
		return lost
	}
	found.outOfTime = !found.minimal && budget.Err() != nil
	if t.attribute(ctx, found); found.known != nil {
		return nil
	}
	t.progress.doing("replaying " + what)
	outcomes, lost := t.session.Play(ctx, slices.Repeat([]*conformance.Scenario{found.scenario}, playsOn(t.session)), runner.Hooks{})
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

// shrinkBySwitch saves a real server all rounds but one, if a switch re-enacts the
// failure: the reference does the shrinking, and the server must then fail alike.
func (t *triage) shrinkBySwitch(ctx context.Context, found *group) (confirmed bool) {
	if t.session.Info().Deterministic || len(found.bugs) == 0 || t.options.unguided {
		return false
	}
	own := cast{found.bugs, t.all.info}
	bugs := own.plainly(found.failure, sameRule)
	double, err := inprocess.New(inprocess.Options{Bugs: bugs, Seed: own.info.Seed, Imitate: own.release()})
	if len(bugs) == 0 || err != nil {
		return false
	}
	session, err := runner.Open(ctx, double)
	if err != nil {
		return false
	}
	defer func() { _ = session.Close() }()
	// A real server has ways of its own, so the result must not rest on the plain reference's.
	free := own.withFreedoms(found.failure, bugs)
	strays := func(f failure) bool {
		return t.session.Plan(f.scenario).Skip != "" || free && !own.withFreedoms(f, bugs)
	}
	smallest, minimal, _ := search{session: session, strays: strays}.shrink(ctx, found.failure)
	if !minimal {
		return false
	}
	// A lost target shows again in the first round of shrinking.
	outcomes, _ := t.session.Play(ctx, slices.Repeat([]*conformance.Scenario{smallest.scenario}, replays), runner.Hooks{})
	var rate results.Rate
	for _, outcome := range outcomes {
		if smallest.outcome = outcome; outcome.Verdict != "" {
			rate.Tries++
		}
		if smallest.recursIn(outcome) && own.repeats(smallest, bugs, sameOutcome) {
			rate.Hits++
			found.failure, found.minimal = smallest, true
		}
	}
	if rate.Hits > 0 {
		found.reproduced = rate
	}
	return rate.Hits > 0
}

// straysFrom keeps a failure from shrinking into another bug that the target is
// seen or known to have.
func (t *triage) straysFrom(budget context.Context, start failure) func(failure) bool {
	own, others := cast{start.bugs, t.all.info}, t.usual
	if len(start.bugs) > 0 {
		others = t.all
	}
	others.bugs = slices.DeleteFunc(slices.Clone(others.bugs), func(bug string) bool { return slices.Contains(start.bugs, bug) })
	corrupted := len(t.usual.corrupting(start)) > 0
	return func(f failure) bool {
		f.overdue = func() bool { return budget.Err() != nil }
		if f.overdue() || !corrupted && len(t.usual.corrupting(f)) > 0 {
			return true
		}
		// One play with them all clears most candidates.
		if len(others.of(f)) == 0 || len(others.reenact(f, others.of(f), others.info.Seed)) == 0 {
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
func (t *triage) attribute(shrinking context.Context, found *group) {
	f := found.failure
	f.overdue = t.patience(shrinking)
	if found.bugs = t.causes(f); len(found.bugs) == 0 && !t.session.Info().Deterministic {
		found.bugs = t.usual.anyhow(f, nearlySame)
	}
	// That the smallest scenario needs a listed bug's damage says more than that another switch looks alike.
	if found.minimal && len(shared(found.bugs, t.usual.bugs)) == 0 {
		if damaging := t.usual.corrupting(f); len(damaging) > 0 {
			found.bugs = damaging
		}
	}
	if found.known = t.known.naming(f, found.bugs); found.known == nil && found.minimal {
		found.known = t.known.fitting(f)
	}
	if found.known == nil && !found.minimal {
		found.resembles = cmp.Or(t.known.lookalike(f), t.known.akin(f, found.bugs))
	}
	found.attributed, found.hurried = true, found.known == nil && len(found.bugs) == 0 && len(t.known.of(f)) > 0 && f.overdue()
}
