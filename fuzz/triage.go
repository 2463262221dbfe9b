package fuzz

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/fuzz/internal/shrink"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

const (
	// One bug has many shapes. After each that is shrunk for a symptom, the next
	// must wait for this many times more failures that no shape explains.
	backoff = 8
	// maxSuspects bounds the failures of a group that get a second look at once.
	maxSuspects = 16
	replays     = 5
	// sideBySide findings are shrunk at once on a real server, where a round
	// mostly waits, and one race could use up the time of all the others.
	sideBySide = 4
)

// triage sorts failures into groups by rule and shape, and decides which are
// worth the cost of shrinking.
type triage struct {
	options  Options
	name     string
	session  *runner.Session
	known    conformance.KnownFailures
	progress *tracker
	started  time.Time

	groups   []*group
	findings int
	backlogs map[symptom]*backlog
}

// group is one finding: its smallest failure stands for all with its shape.
type group struct {
	failure
	shape      conformance.Shape
	known      *conformance.KnownFailure
	reproduced results.Rate
	hits       int
	// minimal says that shrinking ran to its end, and that every replay failed.
	minimal bool
	// after is how long the campaign had run when it first failed.
	after time.Duration
	// suspects are its latest hits, and waves counts the waves that had any.
	suspects []failure
	waves    uint
}

// symptom is what tells bugs apart before any shrinking.
type symptom struct {
	rule             string
	atFault, cluster bool
}

func (f failure) symptom() symptom { return symptom{f.rule, f.atFault(), f.cluster} }

// backlog counts a symptom's unexplained failures, up to the one to shrink next.
type backlog struct{ failures, due int }

func (t *triage) full() bool {
	return t.options.MaxFindings > 0 && t.findings >= t.options.MaxFindings
}

// take handles the failures of a wave, and returns an error if the target is
// lost. Once it is, or shrinking has ended, failures are kept as they are.
func (t *triage) take(searching, shrinking context.Context, failures []failure, lost error) error {
	if lost = t.sort(shrinking, failures, lost); lost != nil || t.full() {
		return lost
	}
	others, lost := t.lookAgain(searching)
	if searching.Err() != nil {
		lost = nil
	}
	return t.sort(shrinking, others, lost)
}

func (t *triage) sort(ctx context.Context, failures []failure, lost error) error {
	failures = slices.DeleteFunc(failures, func(f failure) bool {
		return f.rule != unplayable && len(t.options.Rules) > 0 && !slices.Contains(t.options.Rules, f.rule)
	})
	slices.SortStableFunc(failures, func(a, b failure) int { return cmp.Compare(len(a.scenario.Steps), len(b.scenario.Steps)) })
	for len(failures) > 0 {
		canShrink := lost == nil && ctx.Err() == nil
		var due []*group
		if due, failures = t.pick(failures, canShrink); canShrink {
			var shrinkers errgroup.Group
			for _, found := range due {
				shrinkers.Go(func() error { return t.investigate(ctx, found) })
			}
			lost = shrinkers.Wait()
		}
		for _, found := range due {
			if found.shape = found.scenario.Shape(); !t.merge(found) && !t.full() {
				t.add(found)
			}
		}
	}
	return lost
}

// pick returns the failures to shrink side by side, one for a symptom, and
// those that their results may yet explain.
func (t *triage) pick(failures []failure, canShrink bool) (due []*group, later []failure) {
	width := 1
	if info := t.session.Info(); info.BatchSize > 1 || info.Parallel > 1 && !info.Deterministic {
		width = sideBySide
	}
	for i, f := range failures {
		switch {
		case len(due) == width:
			return due, append(later, failures[i:]...)
		case t.explain(f, func(*group) bool { return true }) || t.full():
		case slices.ContainsFunc(due, func(g *group) bool { return g.symptom() == f.symptom() }):
			later = append(later, f)
		case t.isDue(f.symptom(), canShrink):
			due = append(due, &group{failure: f, hits: 1, after: time.Since(t.started)})
		}
	}
	return due, later
}

// merge counts a new group toward an earlier one, if they are the same finding.
// A minimal scenario needs all its features, so one more makes it another.
func (t *triage) merge(found *group) bool {
	for _, g := range t.groups {
		if g.known == nil && g.sharesRule(found.failure) && slices.Equal(g.shape, found.shape) {
			g.hits++
			return true
		}
	}
	return t.explain(found.failure, func(g *group) bool { return g.known != nil || !found.minimal })
}

// explain counts a failure toward the group that it seems to belong to, if any.
func (t *triage) explain(f failure, eligible func(*group) bool) bool {
	at := slices.IndexFunc(t.groups, func(g *group) bool { return eligible(g) && g.covers(f) })
	if at < 0 {
		entries := t.known.OfRule(f.rule).OfShape(f.cause())
		if len(entries) == 0 {
			return false
		}
		at = len(t.groups)
		t.add(&group{failure: f, shape: entries[0].Shape, known: &entries[0], after: time.Since(t.started)})
	}
	g := t.groups[at]
	g.hits++
	if len(g.suspects) < maxSuspects {
		g.suspects = append(g.suspects, f)
	}
	if g.known != nil && len(f.scenario.Steps) < len(g.scenario.Steps) {
		g.failure = f
	}
	return true
}

// A shrunk finding also stands for the other rules that it breaks, and a known
// one only for the rule on the list.
func (g *group) sharesRule(f failure) bool {
	return g.scenario.Protocol == f.scenario.Protocol && (g.rule == f.rule || g.known == nil && g.outcome.Breaks(f.rule))
}

func (g *group) covers(f failure) bool {
	return g.sharesRule(f) && (g.known != nil || g.atFault() == f.atFault()) && f.cause().Has(g.shape)
}

func (t *triage) isDue(seen symptom, canShrink bool) bool {
	b := t.backlogs[seen]
	if b == nil {
		t.backlogs[seen] = &backlog{due: backoff}
		return true
	}
	if b.failures++; b.failures < b.due || !canShrink {
		return false
	}
	b.failures, b.due = 0, b.due*backoff
	return true
}

func (t *triage) add(found *group) {
	t.groups = append(t.groups, found)
	if found.known == nil {
		t.findings++
		if t.options.Found != nil {
			t.options.Found(t.caseOf(found))
		}
	}
	t.progress.Update(func(p *Progress) { p.Findings, p.Known = t.findings, len(t.groups)-t.findings })
}

// investigate shrinks a group's failure and replays the result.
func (t *triage) investigate(ctx context.Context, found *group) (lost error) {
	what := cmp.Or(found.rule, "an error")
	announce := func(smaller *conformance.Scenario) {
		t.progress.doing(fmt.Sprintf("shrinking %s, now %s", what, text.Count(len(smaller.Steps), "step")))
	}
	announce(found.scenario)
	budget, cancel := context.WithTimeout(ctx, t.options.ShrinkTime)
	defer cancel()
	if found.failure, lost = found.shrunk(budget, t.session, announce); lost != nil {
		return lost
	}
	inTime := budget.Err() == nil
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
	found.minimal = inTime && found.reproduced.Hits == tries
	if ctx.Err() != nil {
		return nil
	}
	return lost
}

// lookAgain keeps one bug from hiding another with the same rule. It takes each
// feature of a group's shape out of the group's latest failures: what fails even
// so has another cause. The looks grow rarer, so that they cost little in all.
func (t *triage) lookAgain(ctx context.Context) ([]failure, error) {
	var variants []*conformance.Scenario
	var clusters []bool
	for _, g := range t.groups {
		suspects := g.suspects
		if g.suspects = nil; len(suspects) == 0 {
			continue
		}
		if g.waves++; bits.OnesCount(g.waves) != 1 {
			continue
		}
		for _, suspect := range suspects {
			for _, feature := range g.shape {
				if variant := shrink.Without(suspect.cause(), feature); len(variant.Steps) > 0 {
					variants, clusters = append(variants, variant), append(clusters, suspect.cluster)
				}
			}
		}
	}
	if len(variants) == 0 {
		return nil, nil
	}
	t.progress.doing("looking behind the failures seen before")
	outcomes, err := t.session.Play(ctx, variants, runner.Hooks{})
	var failures []failure
	for i, outcome := range outcomes {
		failures = append(failures, failuresOf(variants[i], outcome, clusters[i])...)
	}
	// These are no generated scenarios, so only the news among them counts.
	return slices.DeleteFunc(failures, func(f failure) bool {
		return slices.ContainsFunc(t.groups, func(g *group) bool { return g.covers(f) })
	}), err
}

func (t *triage) caseOf(g *group) results.Case {
	shape := strings.Join(g.shape, ",")
	c := results.Case{
		Target: t.name, Verdict: g.outcome.Verdict, Rules: g.outcome.Rules, Findings: []conformance.Finding{},
		Fuzzed: true, Seconds: g.after.Seconds(),
		Name:   fmt.Sprintf("%s/fuzz/%s-%06x", g.scenario.Protocol.Name, path.Base(cmp.Or(g.rule, "error")), hash(shape)&0xffffff),
		Reason: fmt.Sprintf("%s had the shape %s", text.Count(g.hits, "failing scenario"), shape),
	}
	switch {
	case g.known != nil:
		c.Verdict, c.Reason = conformance.Known, fmt.Sprintf("%s (%s)", g.known.Reason, c.Reason)
	case g.rule == unplayable:
		c.Reason = g.outcome.Reason
	}
	if g.reproduced.Tries > 0 {
		c.Reproduced = &g.reproduced
	}
	saved := g.scenario.With(g.scenario.Steps)
	saved.Story = []string{fmt.Sprintf("Found by conform fuzz on %s with seed %d: %s", t.name, t.options.Seed, cmp.Or(g.rule, "it could not be played"))}
	c.Scenario = saved.String()
	for _, finding := range g.findings() {
		if g.known == nil || finding.Rule == g.rule {
			finding.PrintedLine += len(saved.Story)
			finding.Line = finding.PrintedLine
			c.Findings = append(c.Findings, finding)
		}
	}
	return c
}
