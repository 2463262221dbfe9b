package results

import (
	"cmp"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
)

// ruleGroup is one protocol's part of the matrix of rules by targets.
type ruleGroup struct {
	Protocol string
	Rows     []ruleRow
}

type ruleRow struct {
	conformance.Rule
	// Name is the id without its protocol.
	Name  string
	Cells []ruleCell
}

// ruleCell is how one rule fared on one target. Its verdict is empty if the
// rule never had anything to decide there.
type ruleCell struct {
	Target  string
	Verdict conformance.Verdict
	// Count is how many of the Total cases have the verdict.
	Count, Total int
	Fuzzed       bool
}

// matrix puts the protocols and rules that most need attention first.
func (r *Report) matrix() []ruleGroup {
	targets := r.targets()
	outcomes := r.ruleOutcomes()
	var groups []ruleGroup
	for _, rule := range r.allRules() {
		protocol, name, _ := strings.Cut(rule.ID, "/")
		row := ruleRow{Rule: rule, Name: cmp.Or(name, rule.ID)}
		for _, target := range targets {
			row.Cells = append(row.Cells, r.cell(rule.ID, target.Name, outcomes[ruleOnTarget{rule.ID, target.Name}]))
		}
		at := slices.IndexFunc(groups, func(g ruleGroup) bool { return g.Protocol == protocol })
		if at < 0 {
			at, groups = len(groups), append(groups, ruleGroup{Protocol: protocol})
		}
		groups[at].Rows = append(groups[at].Rows, row)
	}
	for _, group := range groups {
		slices.SortStableFunc(group.Rows, func(a, b ruleRow) int { return a.urgency() - b.urgency() })
	}
	slices.SortStableFunc(groups, func(a, b ruleGroup) int { return a.Rows[0].urgency() - b.Rows[0].urgency() })
	return groups
}

// allRules also returns those that only the cases name.
func (r *Report) allRules() []conformance.Rule {
	var rules []conformance.Rule
	listed := map[string]bool{}
	add := func(rule conformance.Rule) {
		if !listed[rule.ID] {
			listed[rule.ID], rules = true, append(rules, rule)
		}
	}
	for _, rule := range r.Rules {
		add(rule)
	}
	for _, c := range r.Cases {
		for _, finding := range c.Findings {
			add(conformance.Rule{ID: finding.Rule, Requirement: finding.Requirement})
		}
		for _, id := range c.Rules {
			add(conformance.Rule{ID: id})
		}
	}
	return rules
}

type ruleOnTarget struct{ rule, target string }

// A case that breaks one rule still counts in favour of the others it tried.
func (r *Report) ruleOutcomes() map[ruleOnTarget]tally {
	outcomes := map[ruleOnTarget]tally{}
	for i := range r.Cases {
		c := &r.Cases[i]
		broken := c.broken()
		for _, rule := range union(c.Rules, broken) {
			key, verdict := ruleOnTarget{rule, c.Target}, c.Verdict
			if c.decided() && !slices.Contains(broken, rule) {
				if c.Fuzzed {
					continue // its whole campaign counts instead
				}
				verdict = conformance.Pass
			}
			if outcomes[key] == nil {
				outcomes[key] = tally{}
			}
			outcomes[key][verdict]++
		}
	}
	return outcomes
}

func (r *Report) cell(rule, target string, counts tally) ruleCell {
	cell := ruleCell{Target: target, Fuzzed: slices.ContainsFunc(r.Parts, func(p Part) bool {
		return p.Fuzz != nil && slices.Contains(p.Targets, target) && slices.Contains(p.Fuzz.Rules, rule)
	})}
	if r.Parts == nil && r.Fuzz != nil {
		cell.Fuzzed = slices.Contains(r.Fuzz.Rules, rule)
	}
	// Cases that proved nothing show only where no other case proved anything.
	for _, verdict := range []conformance.Verdict{conformance.Fail, conformance.Known, conformance.Pass, conformance.Inconclusive} {
		cell.Total += counts[verdict]
		if cell.Verdict == "" && (counts[verdict] > 0 || verdict == conformance.Pass && cell.Fuzzed) {
			cell.Verdict, cell.Count = verdict, counts[verdict]
		}
	}
	return cell
}

func (row ruleRow) urgency() int {
	most := len(verdicts)
	for _, cell := range row.Cells {
		if cell.Verdict != "" {
			most = min(most, urgency(cell.Verdict))
		}
	}
	return most
}

// Meaning spells the cell out, for its tooltip and for screen readers.
func (c ruleCell) Meaning() string {
	cases := text.Count(c.Count, "case")
	switch {
	case c.Verdict == conformance.Fail:
		return "broken in " + cases
	case c.Verdict == conformance.Known:
		return "known to be broken in " + cases
	case c.Verdict == conformance.Inconclusive:
		return "tried without proof in " + cases
	case c.Fuzzed && c.Count == 0:
		return "held under fuzzing"
	case c.Fuzzed:
		return "held in " + cases + " and under fuzzing"
	}
	return "held in " + cases
}
