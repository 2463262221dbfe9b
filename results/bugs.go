package results

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/all"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/internal/text"
)

// BugChange is what an upgrade does about one bug.
type BugChange struct {
	Target string `json:"target"`
	// Status is "new", "fixed", "both", or "unsure" if one side could not show it.
	Status string `json:"status"`
	// Title is the reason of its known failure, or else the words of a finding.
	Title string `json:"title"`
	// Effect is what it does, and Trigger what its shortest case takes.
	Effect  string `json:"effect"`
	Trigger string `json:"trigger,omitempty"`
	Link    string `json:"link,omitempty"`
	// Note qualifies the status.
	Note  string   `json:"note,omitempty"`
	Cases []string `json:"cases"`

	// builtIn says that the title is the kit's own text.
	builtIn  bool
	severity int
}

const (
	bugNew    = "new"
	bugFixed  = "fixed"
	bugInBoth = "both"
	bugUnsure = "unsure"
)

// side is the cases of one target of a pair.
type side struct {
	target Target
	cases  []*Case
	// listed are the built-in entries for its version, and product those for any.
	listed, product conformance.KnownFailures
}

func sideOf(target Target, cases []*Case) side {
	builtIn, _ := fixtures.Known()
	return side{
		target: target, cases: cases, listed: builtIn.For(target.Name, target.Product, target.Version),
		product: slices.DeleteFunc(builtIn, func(k conformance.KnownFailure) bool { return k.Target != target.Product }),
	}
}

// bugOf names the cause of a case's first finding. A version that the built-in list
// lacks is taken to fail a case for the reason that others do.
func (s side) bugOf(c *Case) (key string, bug BugChange) {
	first := c.Findings[0]
	for _, list := range []conformance.KnownFailures{s.listed, s.product} {
		entries := list.OfCase(c.Name).OfRule(first.Rule)
		if c.Fuzzed {
			entries = slices.DeleteFunc(slices.Clone(list), func(k conformance.KnownFailure) bool { return !slices.Contains(c.Bugs, k.Bug) })
		}
		if len(entries) > 0 {
			return entries[0].Reason, BugChange{Title: entries[0].Reason, Link: entries[0].Link, builtIn: true}
		}
	}
	if c.Verdict == conformance.Known && !c.Fuzzed {
		return c.Reason, BugChange{Title: c.Reason}
	}
	return first.Rule, BugChange{Title: "On no list, and breaks " + first.Rule + ": " + first.Message}
}

func (s side) named(name string) *Case {
	if at := slices.IndexFunc(s.cases, func(c *Case) bool { return c.Name == name && !c.Fuzzed }); at >= 0 {
		return s.cases[at]
	}
	return nil
}

// sighted is a bug with the cases that show it, before and after.
type sighted struct {
	BugChange
	shown [2][]*Case
}

func bugsOf(sides [2]side) (bugs []BugChange) {
	var order []*sighted
	byKey := map[string]*sighted{}
	for at, s := range sides {
		for _, c := range s.cases {
			if len(c.Findings) == 0 || !c.decided() {
				continue
			}
			key, bug := s.bugOf(c)
			if byKey[key] == nil {
				byKey[key] = &sighted{BugChange: bug}
				order = append(order, byKey[key])
			}
			byKey[key].shown[at] = append(byKey[key].shown[at], c)
		}
	}
	for _, bug := range order {
		bug.Target = sides[1].target.Name
		bug.describe()
		bug.judge(sides)
		bugs = append(bugs, bug.BugChange)
	}
	slices.SortStableFunc(bugs, func(a, b BugChange) int { return a.severity - b.severity })
	return bugs
}

func (b *sighted) describe() {
	cases := slices.Concat(b.shown[1], b.shown[0])
	worst := slices.MinFunc(cases, func(x, y *Case) int { return severity(x.Findings[0].Rule) - severity(y.Findings[0].Rule) }).Findings[0].Rule
	b.Effect, b.severity = Effect(worst), severity(worst)
	var shortest *conformance.Scenario
	for _, c := range cases {
		b.Cases = union(b.Cases, []string{c.Name})
		scenario, err := conformance.Parse(c.Name, []byte(c.Scenario), all.Protocols...)
		if err == nil && c.Findings[0].Rule == worst && (shortest == nil || len(scenario.Steps) < len(shortest.Steps)) {
			shortest = scenario
		}
	}
	if shortest != nil {
		b.Trigger = Trigger(shortest)
	}
}

// judge says that a side lacks a bug only if it passes a case that shows it on the other.
func (b *sighted) judge(sides [2]side) {
	if b.Status = bugInBoth; b.shown[0] != nil && b.shown[1] != nil {
		return
	}
	shown, other, status, word := b.shown[0], sides[1], bugFixed, "new"
	if shown == nil {
		shown, other, status, word = b.shown[1], sides[0], bugNew, "old"
	}
	var passed, skipped, masked *Case
	for _, c := range shown {
		switch twin := other.named(c.Name); {
		case twin == nil || c.Fuzzed:
		case twin.Verdict == conformance.Pass:
			if passed == nil || twin.Raced != nil {
				passed = twin
			}
		case twin.Verdict == conformance.Skipped:
			skipped = twin
		case len(twin.Findings) > 0:
			masked = twin
		}
	}
	switch race := cmp.Or(passed, &Case{}).Raced; {
	case passed != nil && slices.ContainsFunc(other.listed, func(k conformance.KnownFailure) bool { return k.Bug != "" && k.Reason == b.Title }):
		b.Note = "The " + word + " version is known to have it, although it did not show this time."
	case passed != nil && race != nil:
		b.Status, b.Note = status, fmt.Sprintf("A race, which the %s version passed %d times.", word, race.Hits)
	case passed != nil:
		b.Status = status
	case skipped != nil && status == bugNew:
		b.Status, b.Note = status, "It concerns only what the old version lacks."
	case masked != nil:
		b.Status, b.Note = bugUnsure, "The "+word+" version fails the same cases by another bug, which may hide this one."
	default:
		b.Status, b.Note = bugUnsure, "The "+word+" version gave no answer to a case that shows it."
	}
}

// untested says what a comparison is silent about.
func untested(sides [2]side) (gaps []string) {
	for _, s := range sides {
		var reasons []string
		counts := map[string]int{}
		for _, c := range s.cases {
			reason := "gave no answer"
			if c.Verdict == conformance.Skipped {
				reason = "skipped: " + c.Reason
			}
			if counts[reason]++; !c.decided() && !slices.Contains(reasons, reason) {
				reasons = append(reasons, reason)
			} else if c.decided() {
				counts[reason]--
			}
		}
		for _, reason := range reasons {
			gaps = append(gaps, fmt.Sprintf("%s on %s, %s", text.Count(counts[reason], "case"), s.target.Name, reason))
		}
	}
	before, after := sides[0].target, sides[1].target
	if after.Product == "nats" && before.Product == "nats" && before.Version != after.Version && !strings.Contains(after.Name, "..") {
		gaps = append(gaps, fmt.Sprintf("The upgrade itself, since each run began with empty stores: conform run --target nats@v%s..v%s", before.Version, after.Version))
	}
	return gaps
}

// BugList is the bugs of one status, the worst first.
type BugList struct {
	Title string
	// Verdict gives it its colour.
	Verdict conformance.Verdict
	Bugs    []BugChange
}

// BugLists returns those that are not empty, in the order of their weight in a decision.
func (c *Comparison) BugLists() (lists []BugList) {
	for _, list := range []struct {
		status string
		BugList
	}{
		{bugNew, BugList{Title: "New in it", Verdict: conformance.Fail}},
		{bugFixed, BugList{Title: "Fixed by upgrading", Verdict: conformance.Pass}},
		{bugUnsure, BugList{Title: "Seen on one side, and not ruled out on the other", Verdict: conformance.Inconclusive}},
		{bugInBoth, BugList{Title: "In both", Verdict: conformance.Known}},
	} {
		if list.Bugs = slices.DeleteFunc(slices.Clone(c.Bugs), func(b BugChange) bool { return b.Status != list.status }); len(list.Bugs) > 0 {
			lists = append(lists, list.BugList)
		}
	}
	return lists
}

// Summary counts the bugs of a list, and those of them that have the worst effects.
func (l BugList) Summary() string {
	summary, losing := text.Count(len(l.Bugs), "bug"), 0
	for _, bug := range l.Bugs {
		if strings.HasPrefix(bug.Effect, "loses") {
			losing++
		}
	}
	if losing > 0 {
		summary += fmt.Sprintf(", %d of them losing data", losing)
	}
	return summary
}
