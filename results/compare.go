package results

import (
	"errors"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
)

// Comparison says what changed between a baseline and a later report.
type Comparison struct {
	// Pairs says which target was compared with which.
	Pairs []Pair `json:"pairs"`
	// Bugs groups the failures of both sides by their cause.
	Bugs []BugChange `json:"bugs,omitempty"`
	// Untested says in words what the comparison is silent about.
	Untested []string `json:"untested,omitempty"`
	// Regressed holds the cases that break a rule they did not break before,
	// even if the failure is a known one for the new version.
	Regressed []Change `json:"regressed,omitempty"`
	// Fixed holds the cases that broke a rule and now break none.
	Fixed []Change `json:"fixed,omitempty"`
	// Undecided holds the cases that had an answer and now have none.
	Undecided []Change `json:"undecided,omitempty"`
	// NotRun counts the baseline's cases that the later report lacks.
	NotRun int `json:"not_run,omitempty"`
}

// Pair is a target of the baseline and its successor. Before is nil for a
// target that is new.
type Pair struct {
	Before *Target `json:"before,omitempty"`
	After  Target  `json:"after"`
}

// Change is one case whose outcome changed. Before is empty if the baseline
// lacks the case.
type Change struct {
	Target string              `json:"target"`
	Name   string              `json:"name"`
	Before conformance.Verdict `json:"before,omitempty"`
	After  conformance.Verdict `json:"after"`
	// Rules are the ones newly broken, or those no longer broken.
	Rules []string `json:"rules,omitempty"`
}

// Compare holds a report against a baseline. A target is compared with its
// namesake, or else with the last one of its product, so that nats@v2.10.7
// follows nats@v2.9.25. It is an error if the two have nothing in common.
func Compare(baseline, report *Report) (*Comparison, error) {
	comparison, overlap := &Comparison{}, false
	for _, target := range report.targets() {
		pair := Pair{Before: predecessor(target, baseline.targets(), report.targets()), After: target}
		comparison.Pairs = append(comparison.Pairs, pair)
		var before []*Case
		if pair.Before != nil {
			before = baseline.casesOf(pair.Before.Name)
			overlap = overlap || baseline.Fuzz != nil && report.Fuzz != nil
			sides := [2]side{sideOf(*pair.Before, before), sideOf(target, report.casesOf(target.Name))}
			comparison.Bugs, comparison.Untested = append(comparison.Bugs, bugsOf(sides)...), append(comparison.Untested, untested(sides)...)
		}
		shared := comparison.add(pair, before, report.casesOf(target.Name))
		overlap = overlap || shared > 0
	}
	if !overlap {
		return nil, errors.New("the baseline has no case in common with the report")
	}
	if comparison.NotRun > 0 {
		comparison.Untested = append(comparison.Untested, text.Count(comparison.NotRun, "case")+" of the baseline, not run again")
	}
	return comparison, nil
}

func predecessor(target Target, earlier, later []Target) *Target {
	var sameProduct *Target
	for i, candidate := range earlier {
		if candidate.Name == target.Name {
			return &earlier[i]
		}
		if candidate.Product != "" && candidate.Product == target.Product {
			sameProduct = &earlier[i]
		}
	}
	if sameProduct == nil && len(earlier) == 1 && len(later) == 1 {
		return &earlier[0]
	}
	return sameProduct
}

// add returns how many cases both sides have.
func (c *Comparison) add(pair Pair, before, after []*Case) (shared int) {
	written := map[string]*Case{}
	// Campaigns seldom find the same scenario twice, so their findings are
	// compared by rule, and not finding one again proves nothing.
	var fuzzedRules []string
	for _, old := range before {
		if old.Fuzzed {
			fuzzedRules = union(fuzzedRules, old.broken())
		} else {
			written[old.Name] = old
		}
	}
	for _, now := range after {
		switch old := written[now.Name]; {
		case now.Fuzzed:
			c.addUnmatched(now, "", without(now.broken(), fuzzedRules))
		case old == nil:
			c.addUnmatched(now, "", now.broken())
		default:
			shared++
			c.addMatched(old, now, pair.Before.Version != "" && pair.Before.Version == pair.After.Version)
		}
	}
	c.NotRun += max(0, len(written)-shared)
	return shared
}

// With nothing to say that it used to hold, a known failure is no regression.
func (c *Comparison) addUnmatched(now *Case, before conformance.Verdict, rules []string) {
	if now.Verdict == conformance.Fail && len(rules) > 0 {
		c.Regressed = append(c.Regressed, change(now, before, rules))
	}
}

func (c *Comparison) addMatched(old, now *Case, sameVersion bool) {
	newlyBroken := without(now.broken(), old.broken())
	switch {
	case !old.decided():
		c.addUnmatched(now, old.Verdict, now.broken())
	case !now.decided():
		c.Undecided = append(c.Undecided, change(now, old.Verdict, nil))
	case sameVersion && now.Verdict == conformance.Known:
		// A known race hit this time and missed last time.
	case len(newlyBroken) > 0:
		c.Regressed = append(c.Regressed, change(now, old.Verdict, newlyBroken))
	case len(old.Findings) > 0 && len(now.Findings) == 0:
		c.Fixed = append(c.Fixed, change(now, old.Verdict, old.broken()))
	}
}

func change(now *Case, before conformance.Verdict, rules []string) Change {
	return Change{Target: now.Target, Name: now.Name, Before: before, After: now.Verdict, Rules: rules}
}

func without(all, unwanted []string) []string {
	return slices.DeleteFunc(all, func(id string) bool { return slices.Contains(unwanted, id) })
}
