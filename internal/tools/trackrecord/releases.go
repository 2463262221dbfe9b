package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/tools/markdown"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

const releasesOpening = `# Bugs caught in real servers

Each column is a release of nats-server, built from its source and run as real processes, which the kit kills and
restarts. A cell says in how many playings the bug showed, of those that came to a verdict; a dash means that the release
lacks the feature. Nothing on this page ran on the reference: for that, see [switches.md](switches.md).

`

func (b realBug) glob() string { return "jetstream/" + b.cases }

func (b realBug) covers(name string) bool { return doublestar.MatchUnvalidated(b.glob(), name) }

// sighting is how one bug's scenarios went on one release.
type sighting struct{ shown, decided, undecided int }

func (b realBug) sighting(cases []results.Case) sighting {
	var s sighting
	for _, c := range cases {
		switch {
		case !b.covers(c.Name) || c.Verdict == conformance.Skipped:
		case c.Verdict != conformance.Pass && c.Verdict != conformance.Fail:
			s.undecided++
		default:
			if s.decided++; b.showsIn(c) {
				s.shown++
			}
		}
	}
	return s
}

// Any failure counts against a control.
func (b realBug) showsIn(c results.Case) bool {
	return breaks(c, b.rule) || b.affected == nil && len(c.Findings) > 0
}

func (s sighting) String() string {
	cell := fmt.Sprintf("%d/%d", s.shown, s.decided)
	switch {
	case s == sighting{}:
		return "–"
	case s.shown > 0:
		cell = "**" + cell + "**"
	}
	if s.undecided > 0 {
		cell += fmt.Sprintf(" (%d undecided)", s.undecided)
	}
	return cell
}

func releasesPage(ctx context.Context, o options) (string, error) {
	scenarios, err := runner.Load()
	if err != nil {
		return "", err
	}
	scenarios = slices.DeleteFunc(scenarios, func(s *conformance.Scenario) bool {
		return !slices.ContainsFunc(realBugs, func(b realBug) bool { return b.covers(s.Name) })
	})
	var measured []release
	for _, version := range releases {
		if !strings.Contains(version, o.only) {
			continue
		}
		r := release{version: version}
		for round := range o.rounds {
			report, err := play(ctx, "nats@v"+version, nil, scenarios)
			if err != nil {
				return "", err
			}
			log.Printf("%s, round %d: %d of %d failed, in %.0f s", version, round+1, report.Count(conformance.Fail), len(report.Cases), report.Seconds)
			r.cases = append(r.cases, report.Cases...)
		}
		measured = append(measured, r)
	}
	return releasesOpening + sightingsTable(measured) + "\n" + provenance(fmt.Sprintf("-rounds %d releases", o.rounds)) +
		surprises(measured) + replayTable(), nil
}

type release struct {
	version string
	cases   []results.Case
}

func sightingsTable(measured []release) string {
	header := []string{"Bug", "Upstream"}
	for _, r := range measured {
		header = append(header, r.version)
	}
	var rows [][]string
	for _, bug := range realBugs {
		row := []string{bug.title, bug.upstream}
		for _, r := range measured {
			row = append(row, bug.sighting(r.cases).String())
		}
		rows = append(rows, row)
	}
	return markdown.Table(header, rows)
}

func surprises(measured []release) string {
	var lines []string
	for _, r := range measured {
		lines = append(lines, r.surprises()...)
	}
	const heading = "\n## Against expectation\n\nThe command knows which releases should have each bug, and lists here whatever disagrees.\n\n"
	if lines == nil {
		return heading + "Nothing did.\n"
	}
	return heading + "- " + strings.Join(lines, "\n- ") + "\n"
}

func (r release) surprises() []string {
	var lines []string
	for _, bug := range realBugs {
		seen, expected := bug.sighting(r.cases), bug.affected != nil && bug.affected.Contains(r.version)
		switch {
		case seen.shown > 0 && !expected:
			lines = append(lines, fmt.Sprintf("%s unexpectedly shows %q.", r.version, bug.title))
		case seen.shown == 0 && expected:
			lines = append(lines, fmt.Sprintf("%s did not show %q.", r.version, bug.title))
		}
	}
	for _, c := range r.cases {
		if len(c.Findings) == 0 || slices.ContainsFunc(realBugs, func(b realBug) bool { return b.covers(c.Name) && b.showsIn(c) }) {
			continue
		}
		line := fmt.Sprintf("%s fails %s in another way, breaking %s.", r.version, code(c.Name), code(c.Findings[0].Rule))
		if !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return lines
}

func replayTable() string {
	var rows [][]string
	for _, bug := range realBugs {
		if bug.affected != nil {
			rows = append(rows, []string{bug.title, code(bug.rule), code(bug.glob())})
		}
	}
	return "\n## Seeing one for yourself\n\n    conform run --target nats@vVERSION --known none --run 'CASES'\n\n" +
		markdown.Table([]string{"Bug", "Rule", "Cases"}, rows)
}
