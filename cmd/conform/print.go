package main

import (
	"fmt"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/results"
)

var verdictsInTotals = []struct {
	verdict conformance.Verdict
	word    string
}{
	{conformance.Pass, "passed"},
	{conformance.Fail, "failed"},
	{conformance.Known, "known"},
	{conformance.Skipped, "skipped"},
	{conformance.Inconclusive, "inconclusive"},
	{conformance.Error, "could not run"},
}

// report ends with the failures and totals, which is what stays on the screen.
func (t terminal) report(report *results.Report, verbose bool) {
	for _, verdict := range []conformance.Verdict{conformance.Pass, conformance.Skipped, conformance.Known, conformance.Inconclusive, conformance.Error} {
		if verdict != conformance.Pass || verbose {
			t.groupedByReason(report, verdict, verbose)
		}
	}
	for i := range report.Cases {
		c := &report.Cases[i]
		if why, fixed := strings.CutPrefix(c.Reason, results.FixedPrefix); fixed && c.Verdict == conformance.Pass {
			t.line(t.green("FIXED") + " " + t.bold(c.Name) + t.plain(" on "+c.Target))
			t.paragraph("  ", strings.TrimSpace(why))
			t.line("")
		}
	}
	for i := range report.Cases {
		if report.Cases[i].Verdict == conformance.Fail {
			t.failure(&report.Cases[i])
		}
	}
	for _, target := range report.Targets {
		t.totals(report, target)
	}
	if report.Interrupted {
		t.line(t.yellow("Interrupted: these are the results so far."))
	}
}

// One cause often stops many cases, and is then said once.
func (t terminal) groupedByReason(report *results.Report, verdict conformance.Verdict, verbose bool) {
	const namesShown = 5
	type cause struct{ target, reason string }
	var causes []cause
	names := map[cause][]string{}
	for i := range report.Cases {
		if c := &report.Cases[i]; c.Verdict == verdict {
			key := cause{c.Target, c.Reason}
			if names[key] == nil {
				causes = append(causes, key)
			}
			names[key] = append(names[key], c.Name+aside(c))
		}
	}
	label := t.yellow(strings.ToUpper(string(verdict)))
	if verdict == conformance.Pass {
		label = t.green("PASS")
	}
	for _, key := range causes {
		shown := names[key]
		if !verbose && verdict != conformance.Known && len(shown) > namesShown+1 {
			shown = append(shown[:namesShown:namesShown], fmt.Sprintf("and %d more", len(shown)-namesShown))
		}
		for _, name := range shown {
			t.line(label + " " + t.plain(name) + t.faint(" on "+key.target))
		}
		if key.reason != "" {
			t.paragraph("  ", key.reason)
		}
		t.line("")
	}
}

func aside(c *results.Case) string {
	var notes []string
	if c.Verdict == conformance.Known && len(c.Findings) > 0 {
		notes = append(notes, c.Findings[0].Rule)
	}
	notes = append(notes, c.Rates()...)
	if notes == nil {
		return ""
	}
	return " (" + strings.Join(notes, ", ") + ")"
}

func (t terminal) failure(c *results.Case) {
	label := t.red("FAIL")
	if c.Verdict == conformance.Inconclusive {
		label = t.yellow("INCONCLUSIVE")
	}
	t.explained(label, c)
}

func (t terminal) explained(label string, c *results.Case) {
	t.line(label + " " + t.bold(c.Name) + t.plain(" on "+c.Target))
	for line := range strings.Lines(results.Emphasis{Rule: t.red, Label: t.faint}.Explain(c)) {
		t.line("  " + strings.TrimSuffix(line, "\n"))
	}
	t.line("")
}

func (t terminal) totals(report *results.Report, target results.Target) {
	counts, all := map[conformance.Verdict]int{}, 0
	for i := range report.Cases {
		if report.Cases[i].Target == target.Name {
			counts[report.Cases[i].Verdict]++
			all++
		}
	}
	if all == 0 {
		if target.Error == "" && !report.Interrupted && report.Fuzz == nil {
			t.line(t.bold(target.Name) + ": no case is of a protocol that it speaks")
		}
		return
	}
	var parts []string
	for _, total := range verdictsInTotals {
		part := fmt.Sprintf("%d %s", counts[total.verdict], total.word)
		switch {
		case total.verdict == conformance.Fail && counts[total.verdict] > 0:
			parts = append(parts, t.red(part))
		case total.verdict == conformance.Pass && counts[total.verdict] > 0:
			parts = append(parts, t.green(part))
		case total.verdict == conformance.Pass || total.verdict == conformance.Fail || counts[total.verdict] > 0:
			parts = append(parts, part)
		}
	}
	name := target.Name
	if target.Version != "" && !strings.HasSuffix(name, "@v"+target.Version) && target.Product != "reference" {
		name += " (" + target.Version + ")"
	}
	t.line(fmt.Sprintf("%s: %s, %s", t.bold(name), text.Count(all, "case"), strings.Join(parts, ", ")))
}
