package fuzz

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/fuzz/internal/shrink"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

const (
	// After a failure that is shrunk and brings no news, the next with its symptom
	// must wait for this many times more. The wait grows slowly under known failures.
	findingBackoff, knownBackoff = 4, 2
	// On a real server, shrinking that brings no news may take one part in so many
	// of the time, beyond the first failure with each symptom.
	idleShare = 5
	// maxSuspects bounds the failures of a group that get a second look at once.
	maxSuspects = 16
	// sideBySide findings are shrunk at once on a real server, where a round
	// mostly waits, and one race could use up the time of all the others.
	sideBySide = 4
)

// triage sorts failures into groups by cause, and decides which are worth the
// cost of shrinking.
type triage struct {
	options  Options
	name     string
	session  *runner.Session
	progress *tracker
	started  time.Time

	known knownList
	// usual are the target's bugs by the built-in list, whichever list is in use,
	// and all the switches that may tell causes apart.
	usual, all cast

	groups   []*group
	findings int
	backlogs map[symptom]*backlog
	// idle is the time spent on shrinking that brought no new finding.
	idle time.Duration
}

// newTriage takes the known failures of the session's target.
func newTriage(name string, session *runner.Session, known conformance.KnownFailures, options Options, progress *tracker) *triage {
	info := session.Info()
	builtIn, _ := fixtures.Known()
	t := &triage{
		options: options, name: name, session: session, progress: progress, started: time.Now(), backlogs: map[symptom]*backlog{},
		known: newKnownList(known, info), all: cast{everyBug, info},
	}
	t.usual = newKnownList(slices.Concat(known, builtIn.For(name, info.Product, info.Version)), info).cast
	return t
}

// symptom is what tells bugs apart before any shrinking.
type symptom struct {
	rule             string
	atFault, cluster bool
	lookalike        *conformance.KnownFailure
	bug              string
}

func (f failure) symptom() symptom {
	if len(f.bugs) > 0 {
		return symptom{bug: f.bugs[0], lookalike: f.lookalike}
	}
	return symptom{rule: f.rule, atFault: f.atFault(), cluster: f.cluster, lookalike: f.lookalike}
}

// backlog counts a symptom's unexplained failures, up to the one to shrink next.
type backlog struct {
	failures, due int
	// latest is where the last one that was shrunk belongs.
	latest *group
}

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
		var due []failure
		due, failures = t.pick(ctx, failures, lost == nil && ctx.Err() == nil)
		started, findings := time.Now(), t.findings
		found := make([]*group, len(due))
		var shrinkers errgroup.Group
		for i, f := range due {
			if found[i] = (&group{failure: f, after: time.Since(t.started)}); lost == nil && ctx.Err() == nil {
				shrinkers.Go(func() error { return t.investigate(ctx, found[i]) })
			}
		}
		lost = cmp.Or(lost, shrinkers.Wait())
		for i, f := range due {
			t.backlogs[f.symptom()].settle(found[i], t.file(ctx, found[i]))
		}
		if t.findings == findings {
			t.idle += time.Since(started)
		}
	}
	return lost
}

func (b *backlog) settle(found, filedUnder *group) {
	switch b.latest = filedUnder; {
	case filedUnder.known != nil:
		b.due = max(1, b.due*knownBackoff)
	case filedUnder == found && found.minimal:
		b.due = 1
	default:
		b.due = max(b.due, 1) * findingBackoff
	}
}

// pick returns the failures to shrink side by side, one for a symptom, and
// those that their results may yet explain.
func (t *triage) pick(ctx context.Context, failures []failure, canShrink bool) (due, later []failure) {
	width := 1
	if info := t.session.Info(); info.BatchSize > 1 || info.Parallel > 1 && !info.Deterministic {
		width = sideBySide
	}
	for i, f := range failures {
		// After Ctrl-C, only a new symptom is worth the wait for its re-enactment.
		hurried := errors.Is(ctx.Err(), context.Canceled) && t.backlogs[f.symptom()] != nil
		switch {
		case len(due) == width:
			return due, append(later, failures[i:]...)
		case t.full() || !hurried && t.explain(&f):
		case slices.ContainsFunc(due, func(other failure) bool { return other.symptom() == f.symptom() }):
			later = append(later, f)
		case t.isDue(f, canShrink):
			due = append(due, f)
		}
	}
	return due, later
}

// explain counts a failure toward the group that it belongs to, if that can be
// told without shrinking. What costs least is tried first.
func (t *triage) explain(f *failure) bool {
	if !f.reenacted && t.countIfKnown(*f, t.known.plainly(*f, sameOutcome)) {
		return true
	}
	for _, g := range t.groups {
		switch {
		case g.lookOf(*f) == nil:
		// Looks alone count only for a finding, and where no switch tells more.
		case g.known == nil && len(g.bugs) == 0 && len(f.bugs) == 0:
			g.count(*f)
			g.suspect(*f)
			return true
		case len(cast{g.bugs, t.all.info}.alone(*f, sameOutcome)) > 0:
			g.count(*f)
			return true
		}
	}
	if g := t.sameCause(t.suspected().alone(*f, sameOutcome)); g != nil {
		g.count(*f)
		return true
	}
	if !f.reenacted {
		if f.reenacted, f.bugs = true, t.causes(*f); t.countIfKnown(*f, f.bugs) {
			return true
		}
		f.lookalike = t.known.lookalike(*f)
	}
	g := t.sameCause(f.bugs)
	if g != nil {
		g.count(*f)
	}
	return g != nil
}

// causes returns the switches that repeat a failure, the target's own by preference.
func (t *triage) causes(f failure) []string {
	if bugs := t.usual.anyhow(f, sameOutcome); len(bugs) > 0 {
		return bugs
	}
	return t.all.alone(f, sameOutcome)
}

// suspected returns the switches that re-enact the findings so far.
func (t *triage) suspected() cast {
	suspected := cast{info: t.all.info}
	for _, g := range t.groups {
		if g.known == nil {
			suspected.bugs = append(suspected.bugs, g.bugs...)
		}
	}
	return suspected
}

func shared(a, b []string) []string {
	return slices.DeleteFunc(slices.Clone(a), func(bug string) bool { return !slices.Contains(b, bug) })
}

// sameCause returns the finding that one of the switches re-enacts too, or nil.
// Those of its switches that fail to re-enact the new failure are ruled out.
func (t *triage) sameCause(bugs []string) *group {
	for _, g := range t.groups {
		if both := shared(g.bugs, bugs); g.known == nil && len(both) > 0 {
			g.bugs = both
			return g
		}
	}
	return nil
}

func (t *triage) countIfKnown(f failure, bugs []string) bool {
	entry := t.known.naming(f, bugs)
	if entry != nil {
		t.knownGroup(&group{failure: f, known: entry, after: time.Since(t.started)})
	}
	return entry != nil
}

// knownGroup counts a failure toward its entry.
func (t *triage) knownGroup(found *group) *group {
	at := slices.IndexFunc(t.groups, func(g *group) bool { return g.known == found.known })
	if at < 0 {
		if found.known.Bug == "" {
			found.looks = []look{{rule: found.rule, essence: found.known.Shape}}
		}
		at = len(t.groups)
		t.add(found)
	}
	t.groups[at].count(found.failure)
	return t.groups[at]
}

func (t *triage) isDue(f failure, canShrink bool) bool {
	seen := f.symptom()
	b := t.backlogs[seen]
	if b == nil {
		t.backlogs[seen] = &backlog{}
		return true
	}
	affordable := t.session.Info().Deterministic || t.idle*idleShare < time.Since(t.started)
	if b.failures++; b.failures >= b.due && canShrink && affordable {
		b.failures = 0
		return true
	}
	if b.latest.suspect(f); !f.variant {
		b.latest.unexamined++
	}
	return false
}

func (t *triage) add(found *group) {
	if found.nameBy(found.shape()); found.known != nil && found.known.Bug != "" {
		found.nameBy(found.known.Bug)
	}
	if slices.ContainsFunc(t.groups, func(g *group) bool { return g.name == found.name }) {
		found.nameBy(fmt.Sprint(found.name, "-", len(t.groups)))
	}
	t.groups = append(t.groups, found)
	t.progress.Update(func(p *Progress) {
		switch {
		case found.known != nil:
			p.Known++
		case found.resembles == nil:
			t.findings++
			// Within an update, it cannot overlap with a call of Progress.
			if p.Findings++; t.options.Found != nil {
				t.options.Found(t.caseOf(found))
			}
		}
	})
}

// lookAgain keeps one bug from hiding another that looks like it. It takes each
// feature of a group's look out of the group's latest suspects: what fails even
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
			for _, feature := range cmp.Or(g.lookOf(suspect), &look{}).essence {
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
		for _, f := range failuresOf(variants[i], outcome, clusters[i]) {
			f.variant = true
			failures = append(failures, f)
		}
	}
	return failures, err
}

func (t *triage) caseOf(g *group) results.Case {
	if t.name == "" {
		return g.asCase("", "Found by fuzzing")
	}
	return g.asCase(t.name, fmt.Sprintf("Found by conform fuzz on %s with seed %d", t.name, t.options.Seed))
}
