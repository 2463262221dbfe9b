package fuzz

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/fuzz/internal/shrink"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

// maxSuspects bounds the failures of a group that get a second look at once.
const maxSuspects = 16

// A search for an order of overlapping requests may take a second, and re-enacting
// one failure hundreds of them. So each has reenactingLimit on a real server, and all
// that are left at the campaign's end share it.
var reenactingLimit = 30 * time.Second

// triage sorts failures into groups by cause, and decides which are worth the
// cost of shrinking.
type triage struct {
	options  Options
	name     string
	session  *runner.Session
	progress *tracker
	started  time.Time
	// ended is when shrinking was first seen to be over.
	ended func() time.Time

	known knownList
	// usual are the target's bugs by the built-in list, whichever list is in use,
	// and all the switches that may tell causes apart.
	usual, all cast

	groups   []*group
	findings int

	schedule
	room *room
	// endSearch is called once the target is lost, or there are findings enough.
	endSearch func()
}

// newTriage takes the known failures of the session's target.
func newTriage(name string, session *runner.Session, known conformance.KnownFailures, options Options, progress *tracker) *triage {
	info := session.Info()
	builtIn, _ := fixtures.Known()
	t := &triage{
		options: options, name: name, session: session, progress: progress, started: time.Now(), ended: sync.OnceValue(time.Now),
		schedule: schedule{backlogs: map[symptom]*backlog{}, turns: map[symptom]int{}, finished: make(chan func(), sideBySide)}, room: newRoom(info), endSearch: func() {},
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

func (t *triage) full() bool {
	return t.options.MaxFindings > 0 && t.findings >= t.options.MaxFindings
}

// explain counts a failure toward the group that it belongs to, if that can be
// told without shrinking. What costs least is tried first.
func (t *triage) explain(shrinking context.Context, f *failure) bool {
	if t.countIfPlainlyKnown(shrinking, f) {
		return true
	}
	f.overdue = t.patience(shrinking)
	defer func() { f.overdue = nil }()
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

// countIfPlainlyKnown tries a failure once, by its words and on the reference without freedoms.
func (t *triage) countIfPlainlyKnown(shrinking context.Context, f *failure) bool {
	if f.triedPlainly {
		return false
	}
	f.triedPlainly = true
	if entry := t.known.quoting(*f); entry != nil {
		t.knownGroup(&group{failure: *f, known: entry, after: time.Since(t.started)})
		return true
	}
	timed := *f
	timed.overdue = t.patience(shrinking)
	return t.countIfKnown(*f, t.known.plainly(timed, sameOutcome))
}

// patience gives a failure its overdue.
func (t *triage) patience(shrinking context.Context) func() bool {
	started := time.Now()
	return func() bool {
		if shrinking.Err() != nil && time.Since(t.ended()) > reenactingLimit {
			return true
		}
		return !t.all.info.Deterministic && time.Since(started) > reenactingLimit
	}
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
		if found.known.Bug == "" && found.known.Says == "" {
			found.looks = []look{{rule: found.rule, essence: found.known.Shape}}
		}
		at = len(t.groups)
		t.add(found)
	}
	t.groups[at].count(found.failure)
	return t.groups[at]
}

// lookAgain keeps one bug from hiding another that looks like it. It takes each
// feature of a group's look out of the group's latest suspects: what fails even
// so has another cause. The looks grow rarer, so that they cost little in all.
func (t *triage) lookAgain(ctx context.Context) {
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
		return
	}
	t.progress.doing("looking behind the failures seen before")
	t.start(func() func() {
		outcomes, lost := t.session.Play(ctx, variants, runner.Hooks{})
		return func() {
			if ctx.Err() == nil {
				t.lost = cmp.Or(t.lost, lost)
			}
			var failures []failure
			for i, outcome := range outcomes {
				for _, f := range failuresOf(variants[i], outcome, clusters[i]) {
					f.variant = true
					failures = append(failures, f)
				}
			}
			t.enqueue(failures)
		}
	})
}

func (t *triage) caseOf(g *group) results.Case {
	if t.name == "" {
		return g.asCase("", "Found by fuzzing")
	}
	if len(t.options.Given) > 0 {
		return g.asCase(t.name, "Shrunk by conform fuzz on "+t.name)
	}
	return g.asCase(t.name, fmt.Sprintf("Found by conform fuzz on %s with seed %d", t.name, t.options.Seed))
}
