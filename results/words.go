package results

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
)

// This file holds the wording that the formats share. What it returns may hold
// a target's text, so each format still escapes it in its own way.

// verdicts lists them from the one that most needs attention to the least.
var verdicts = []conformance.Verdict{
	conformance.Fail, conformance.Error, conformance.Inconclusive,
	conformance.Known, conformance.Pass, conformance.Skipped,
}

func urgency(verdict conformance.Verdict) int { return slices.Index(verdicts, verdict) }

// byUrgency returns the cases, those that most need attention first.
func (r *Report) byUrgency() []*Case {
	cases := make([]*Case, len(r.Cases))
	for i := range r.Cases {
		cases[i] = &r.Cases[i]
	}
	slices.SortStableFunc(cases, func(a, b *Case) int { return urgency(a.Verdict) - urgency(b.Verdict) })
	return cases
}

type tally map[conformance.Verdict]int

func tallyOf(cases []*Case) tally {
	counts := tally{}
	for _, c := range cases {
		counts[c.Verdict]++
	}
	return counts
}

// status is a report in a few words. Its verdict is Pass only if something
// ran and nothing is in doubt.
type status struct {
	Verdict         conformance.Verdict
	Headline, Brief string
}

func (r *Report) status() status {
	counts := tallyOf(r.byUrgency())
	failed, passed, known := counts[conformance.Fail], counts[conformance.Pass], counts[conformance.Known]
	changes := cmp.Or(r.Baseline, &Comparison{})
	switch {
	case changes.Regressed != nil:
		return status{conformance.Fail, text.Count(len(changes.Regressed), "case") + " newly failed", fmt.Sprintf("%d newly failed", len(changes.Regressed))}
	case failed > 0 && r.Baseline != nil:
		return status{conformance.Fail, text.Count(failed, "case") + " failed, as in the baseline", fmt.Sprintf("%d failed", failed)}
	case failed > 0:
		return status{conformance.Fail, text.Count(failed, "case") + " failed", fmt.Sprintf("%d failed", failed)}
	case counts[conformance.Error] > 0:
		return status{conformance.Error, text.Count(counts[conformance.Error], "case") + " could not run", "error"}
	case slices.ContainsFunc(r.Targets, func(t Target) bool { return t.Error != "" }):
		return status{conformance.Error, "A target could not be tested", "error"}
	case r.Interrupted || r.Missing != nil || changes.Undecided != nil:
		return status{conformance.Inconclusive, "The results are incomplete", "incomplete"}
	case counts[conformance.Inconclusive] > 0:
		return status{conformance.Inconclusive, text.Count(counts[conformance.Inconclusive], "case") + " proved nothing", "inconclusive"}
	case known > 0:
		return status{conformance.Pass, fmt.Sprintf("%d passed, with %s", passed, text.Count(known, "known failure")), fmt.Sprintf("%d passed, %d known", passed, known)}
	case passed > 0:
		return status{conformance.Pass, text.Count(passed, "case") + " passed", fmt.Sprintf("%d passed", passed)}
	case r.Fuzz.Decided() > 0:
		return status{conformance.Pass, "No rule broke in " + text.Count(r.Fuzz.Decided(), "fuzzed scenario"), "no findings"}
	}
	return status{conformance.Inconclusive, "Nothing was tested", "nothing ran"}
}

// facts says what made the report, and with which seeds.
func (r *Report) facts() []string {
	facts := []string{strings.TrimSpace("conform " + r.Kit)}
	if !r.Started.IsZero() {
		facts = append(facts, r.Started.UTC().Format("2006-01-02 15:04 UTC"))
	}
	if r.Seconds > 0 {
		facts = append(facts, duration(r.Seconds))
	}
	if r.Shard != "" {
		facts = append(facts, "shard "+r.Shard)
	}
	if len(r.Parts) > 1 {
		facts = append(facts, text.Count(len(r.Parts), "report")+" merged")
	}
	var seeds []string
	for _, part := range r.parts() {
		if part.Fuzz != nil && !part.Fuzz.Given {
			seeds = union(seeds, []string{strconv.FormatUint(part.Fuzz.Seed, 10)})
		}
	}
	if r.Fuzz != nil {
		origin := " given"
		if seeds != nil {
			origin = " fuzzed from seed " + strings.Join(seeds, ", ")
		}
		facts = append(facts, text.Count(r.Fuzz.Scenarios, "scenario")+origin)
		if r.Fuzz.Undecided > 0 {
			facts = append(facts, fmt.Sprintf("%d of them skipped or inconclusive", r.Fuzz.Undecided))
		}
		if r.Fuzz.Hindrance != "" {
			facts = append(facts, "some hindered: "+r.Fuzz.Hindrance)
		}
	}
	return facts
}

// warnings says why the cases are not the whole story.
func (r *Report) warnings() []string {
	var warnings []string
	for _, target := range r.Targets {
		if target.Error != "" {
			warnings = append(warnings, target.Name+": "+target.Error)
		}
	}
	if r.Interrupted {
		warnings = append(warnings, "Interrupted before the end")
	}
	for _, shard := range r.Missing {
		warnings = append(warnings, "Missing: "+shard)
	}
	return warnings
}

// setup says what stood behind the target's name.
func (t Target) setup() string {
	words := []string{t.Product, t.Version, text.Command(t.Flags...)}
	if t.Product == t.Name {
		words = words[1:]
	}
	if seed := strconv.FormatUint(t.Seed, 10); t.Seed != 0 && !slices.Contains(t.Flags, seed) {
		words = append(words, "seed "+seed)
	}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
}

func (t Target) nameSaysVersion() bool {
	return t.Version == "" || strings.Contains(t.Name, "@v"+t.Version)
}

// String names both targets, and their versions where the names do not.
func (p Pair) String() string {
	name := func(t Target) string {
		if t.nameSaysVersion() {
			return t.Name
		}
		return t.Name + " (" + t.Version + ")"
	}
	if p.Before == nil {
		return name(p.After) + " is not in the baseline"
	}
	return name(*p.Before) + " → " + name(p.After)
}

type changeList struct {
	Title   string
	Verdict conformance.Verdict
	Changes []Change
}

func (c *Comparison) lists() []changeList {
	return slices.DeleteFunc([]changeList{
		{"Newly failing", conformance.Fail, c.Regressed},
		{"No longer decided", conformance.Inconclusive, c.Undecided},
		{"Fixed", conformance.Pass, c.Fixed},
	}, func(list changeList) bool { return len(list.Changes) == 0 })
}

// String gives the totals.
func (c *Comparison) String() string {
	totals := fmt.Sprintf("%d newly failing, %d fixed", len(c.Regressed), len(c.Fixed))
	if len(c.Undecided) > 0 {
		totals += fmt.Sprintf(", %d no longer decided", len(c.Undecided))
	}
	if c.NotRun > 0 {
		totals += fmt.Sprintf(", %d not run again", c.NotRun)
	}
	return totals
}

// gist is the one line that says most about a case.
func (c *Case) gist() string {
	if len(c.Findings) > 0 && (c.Reason == "" || c.Verdict == conformance.Fail && c.Fuzzed) {
		return c.Findings[0].Message
	}
	if c.Reason == "" && len(c.Warnings) > 0 {
		return "warning: " + c.Warnings[0].Message
	}
	return c.Reason
}

func duration(seconds float64) string {
	exact := time.Duration(seconds * float64(time.Second))
	switch {
	case exact >= time.Minute:
		return exact.Round(time.Second).String()
	case exact >= time.Second:
		return exact.Round(100 * time.Millisecond).String()
	case exact >= time.Millisecond:
		return exact.Round(time.Millisecond).String()
	}
	return "<1ms"
}
