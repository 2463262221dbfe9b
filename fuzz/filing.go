package fuzz

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/fuzz/internal/shrink"
	"github.com/conform/conform/runner"
)

// file counts an investigated failure toward the group that it belongs to, which
// may be its own. Findings that it shows to be one bug are merged.
func (t *triage) file(ctx context.Context, found *group) *group {
	if found.known == nil && !found.attributed {
		t.attribute(ctx, found)
	}
	if found.known != nil {
		return t.knownGroup(found)
	}
	found.looks = []look{{found.rule, found.atFault(), shrink.Essence(found.scenario)}}
	found.count(found.failure)
	var home *group
	for _, g := range slices.Clone(t.groups) {
		switch {
		case g.known != nil || (g.resembles != found.resembles || g.hurried != found.hurried) && g.minimal || !t.sameBug(ctx, g, found):
		case home == nil:
			home = g
		default:
			t.merge(home, g)
		}
	}
	if home != nil {
		t.merge(home, found)
		return home
	}
	if !t.full() {
		t.add(found)
	}
	return found
}

// refile puts what has come of more shrinking in the place of a finding.
func (t *triage) refile(ctx context.Context, old, again *group) {
	if !slices.Contains(t.groups, old) || again.known == nil && !again.minimal && !again.simplerThan(old) {
		return
	}
	t.remove(old)
	// Its own failure is counted already.
	again.variant = true
	t.merge(t.file(ctx, again), old)
}

// merge has one group stand for another too, by the simpler of their failures.
func (t *triage) merge(into, from *group) {
	t.remove(from)
	for _, b := range t.backlogs {
		if b.latest == from {
			b.latest = into
		}
	}
	into.hits, into.unexamined, into.after = into.hits+from.hits, into.unexamined+from.unexamined, min(into.after, from.after)
	into.rules = slices.Compact(slices.Sorted(slices.Values(slices.Concat(into.rules, from.rules))))
	if into.known != nil {
		return
	}
	bugs := into.bugs
	if both := shared(into.bugs, from.bugs); len(both) > 0 {
		bugs = both
	}
	if !from.simplerThan(into) {
		into.bugs, into.looks = bugs, append(into.looks, from.looks...)
		return
	}
	announced := into.isFinding()
	into.failure, into.standing, into.looks = from.failure, from.standing, append(from.looks, into.looks...)
	if len(bugs) > 0 {
		into.bugs = bugs
	}
	t.christen(into)
	t.tally(into, !announced)
}

func (g *group) simplerThan(other *group) bool {
	if g.minimal != other.minimal {
		return g.minimal
	}
	return cmp.Or(cmp.Compare(len(g.scenario.Steps), len(other.scenario.Steps)), cmp.Compare(len(g.scenario.Shape()), len(other.scenario.Shape()))) < 0
}

func (t *triage) add(found *group) {
	t.christen(found)
	t.groups = append(t.groups, found)
	t.tally(found, true)
}

func (t *triage) remove(g *group) {
	if at := slices.Index(t.groups, g); at >= 0 {
		t.groups = slices.Delete(t.groups, at, at+1)
		t.tally(g, false)
	}
}

func (t *triage) christen(found *group) {
	if found.nameBy(found.shape()); found.known != nil && found.known.Bug != "" {
		found.nameBy(found.known.Bug)
	}
	for n := len(t.groups); slices.ContainsFunc(t.groups, func(g *group) bool { return g != found && g.name == found.name }); n++ {
		found.nameBy(fmt.Sprint(found.name, "-", n))
	}
}

// tally counts the groups anew after a change to one, which may be news.
func (t *triage) tally(changed *group, isNews bool) {
	t.progress.Update(func(p *Progress) {
		p.Known, p.Findings = 0, 0
		for _, g := range t.groups {
			if g.known != nil {
				p.Known++
			} else if g.isFinding() {
				p.Findings++
			}
		}
		// Within an update, it cannot overlap with a call of Progress.
		if t.findings = p.Findings; isNews && changed.isFinding() && t.options.Found != nil {
			t.options.Found(t.caseOf(changed))
		}
	})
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
	case !found.minimal && g.lookOf(found.failure) != nil, !g.minimal && found.lookOf(g.failure) != nil:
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
	variants := []*conformance.Scenario{shrink.Without(larger.scenario, further...)}
	// Its fault may need the servers' settings, as a power loss does to leave anything behind.
	if fewer := slices.DeleteFunc(slices.Clone(further), func(feature string) bool { return strings.HasPrefix(feature, "server.") }); len(fewer) > 0 && len(fewer) < len(further) {
		variants = append(variants, shrink.Without(larger.scenario, fewer...))
	}
	// A lost target shows again in the next wave.
	outcomes, _ := t.session.Play(ctx, variants, runner.Hooks{})
	return slices.ContainsFunc(outcomes, func(outcome runner.Outcome) bool { return len(outcome.Findings) > 0 || larger.recursIn(outcome) })
}
