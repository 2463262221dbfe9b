package fuzz

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/results"
)

// group is one bug: a finding or a known failure. Its own failure stands for all
// that are counted under it.
type group struct {
	failure
	standing
	name  string
	known *conformance.KnownFailure
	// looks are those of its shrunk failures, its own first.
	looks []look
	// after is how long the campaign had run when it first failed.
	after time.Duration

	hits  int
	rules []string
	// unexamined failures had its symptom, and came when no shrinking was due.
	unexamined int
	// suspects only look like it. waves counts the waves that had any.
	suspects []failure
	waves    uint
}

// standing is what shrinking has made of a failure.
type standing struct {
	// resembles is an entry that it could neither be attributed to nor told from.
	resembles  *conformance.KnownFailure
	reproduced results.Rate
	// minimal says that it reproduced, and that shrinking ran to its end, and
	// attributed that its cause has been sought since.
	minimal, outOfTime, attributed bool
	// hurried says that time ran out before every listed switch had been tried on it.
	hurried bool
}

func (g *group) isFinding() bool { return g.known == nil && g.resembles == nil && !g.hurried }

// look is what a failure must have in common with a shrunk one to pass for it.
type look struct {
	rule    string
	atFault bool
	essence conformance.Shape
}

func (g *group) count(f failure) {
	if !f.variant {
		g.hits++
	}
	if !slices.Contains(g.rules, f.rule) {
		g.rules = append(g.rules, f.rule)
	}
	if g.known != nil && !g.minimal && len(f.scenario.Steps) < len(g.scenario.Steps) {
		g.failure = f
	}
}

func (g *group) suspect(f failure) {
	if len(g.suspects) < maxSuspects && !f.variant {
		g.suspects = append(g.suspects, f)
	}
}

// lookOf returns the look that a failure has, or nil.
func (g *group) lookOf(f failure) *look {
	for i, l := range g.looks {
		if g.scenario.Protocol == f.scenario.Protocol && l.rule == f.rule && (g.known != nil || l.atFault == f.atFault()) && f.cause().Has(l.essence) {
			return &g.looks[i]
		}
	}
	return nil
}

func (g *group) shape() string {
	if g.known != nil {
		return strings.Join(g.known.Shape, ",") + g.known.Says
	}
	return strings.Join(g.scenario.Shape(), ",")
}

// nameBy tells the group from others by a text, which should be the same in any
// campaign that meets its bug.
func (g *group) nameBy(text string) {
	protocol := g.scenario.Protocol.Name
	if g.name = fmt.Sprintf("%s/fuzz/%s-%06x", protocol, path.Base(cmp.Or(g.rule, "error")), hash(text)&0xffffff); g.known != nil && g.known.Bug != "" {
		g.name = protocol + "/fuzz/" + strings.TrimPrefix(text, protocol+"-")
	}
}

func (g *group) account() string {
	account := text.Count(max(g.hits, 1), "failing scenario")
	switch {
	case g.known != nil && g.known.Bug != "":
		account += " re-enacted by --bug " + g.known.Bug
	case g.known != nil && g.known.Says != "":
		account += fmt.Sprintf(" had the words %q", g.known.Says)
	case g.known != nil:
		account += " had the cause of one that shrank to the shape " + g.shape()
	case len(g.bugs) > 0:
		account += " had the shape " + g.shape() + " or the same cause, which --bug " + strings.Join(g.bugs, " or ") + " re-enacts"
	default:
		account += " had the shape " + g.shape()
	}
	if others := slices.DeleteFunc(slices.Sorted(slices.Values(g.rules)), func(rule string) bool { return rule == g.rule }); len(others) > 0 {
		account += "; some broke " + strings.Join(others, ", ")
	}
	if g.unexamined > 0 {
		account += fmt.Sprintf("; %d more with this symptom went unexamined", g.unexamined)
	}
	return account
}

// asCase takes the first line of the saved scenario's story, less the rule.
func (g *group) asCase(target, foundBy string) results.Case {
	c := results.Case{
		Target: target, Name: g.name, Verdict: g.outcome.Verdict, Reason: g.account(), Rules: g.outcome.Rules,
		Findings: []conformance.Finding{}, Fuzzed: true, Seconds: g.after.Seconds(),
	}
	switch {
	case g.known != nil:
		c.Verdict, c.Reason = conformance.Known, fmt.Sprintf("%s (%s)", g.known.Reason, c.Reason)
	case g.hurried:
		c.Verdict, c.Reason = conformance.Inconclusive, fmt.Sprintf("not attributed: there was no time to try the known failures on it (%s)", c.Reason)
	case g.resembles != nil:
		c.Verdict, c.Reason = conformance.Inconclusive, fmt.Sprintf(
			"not attributed: it has the features of the known failure at %s, but could not be shrunk to the end (%s)", g.resembles.Source, c.Reason)
	case g.rule == unplayable:
		c.Reason = g.outcome.Reason
	}
	switch {
	case g.known != nil && g.known.Bug != "":
		c.Bugs = []string{g.known.Bug}
	case g.known == nil:
		c.Bugs = g.bugs
	}
	if c.Shape = g.scenario.Shape(); g.reproduced.Tries > 0 {
		c.Reproduced = &g.reproduced
	}
	saved := g.scenario.With(g.scenario.Steps)
	saved.Story = []string{foundBy + ": " + cmp.Or(g.rule, "it could not be played")}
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
