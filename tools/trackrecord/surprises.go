package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/markdown"
	"github.com/conform/conform/results"
)

const surprisesOpening = `
## Where this differs from what was known

The command knows which releases were reported to have each bug. It lists here every measurement that disagrees, and
every failure that no row above accounts for.

`

const unexplained = "**Not traced.**"

// explanation says why some cases go otherwise than was known on some releases.
type explanation struct {
	// cases is a glob below jetstream/, and rule the one that they break, or "" for any.
	cases, rule string
	releases    conformance.Versions
	why         string
	// switchID is that of the realBug which these cases show.
	switchID string
	// ofTheRange says that it explains the releases, and names no cause.
	ofTheRange bool
}

// surprise is a measurement on one release that disagrees with realBugs.
type surprise struct{ what, why string }

func (r release) surprises() []surprise {
	var found []surprise
	for _, bug := range realBugs {
		seen, expected := r.sighting(bug.covers, bug.showsIn), bug.affected.Contains(r.version)
		switch {
		case seen.shown > 0 && !expected:
			found = append(found, surprise{fmt.Sprintf("Shows %q", bug.title), r.explain(bug.rule, bug.covers)})
		case seen.shown == 0 && expected:
			found = append(found, surprise{fmt.Sprintf("Does not show %q", bug.title), r.explain(bug.rule, bug.covers)})
		}
	}
	for _, c := range r.cases {
		accounted := isDiscovered(c.Name) || slices.ContainsFunc(realBugs, func(b realBug) bool { return b.showsIn(c) })
		if failed(c) && !accounted {
			what := fmt.Sprintf("%s breaks %s", code(strings.TrimPrefix(c.Name, "jetstream/")), code(strings.TrimPrefix(c.Findings[0].Rule, "jetstream/")))
			found = append(found, surprise{what, r.explain(c.Findings[0].Rule, func(name string) bool { return name == c.Name })})
		}
	}
	return found
}

func (r release) explain(rule string, covers func(name string) bool) string {
	for _, e := range explanations {
		concerns := func(c results.Case) bool { return covers(c.Name) && e.covers(c.Name) }
		if (e.rule == "" || e.rule == rule) && e.releases.Contains(r.version) && slices.ContainsFunc(r.cases, concerns) {
			return e.why
		}
	}
	return unexplained
}

func (e explanation) covers(name string) bool {
	return doublestar.MatchUnvalidated("jetstream/"+e.cases, name)
}

// surprisesSection has a row for each explanation.
func surprisesSection(measured []release) string {
	type row struct {
		why            string
		versions, what []string
	}
	var rows []*row
	for _, r := range measured {
		for _, s := range r.surprises() {
			at := slices.IndexFunc(rows, func(have *row) bool {
				return have.why == s.why && (s.why != unexplained || have.what[0] == s.what)
			})
			if at < 0 {
				at, rows = len(rows), append(rows, &row{why: s.why})
			}
			rows[at].versions, rows[at].what = append(rows[at].versions, r.version), append(rows[at].what, s.what)
		}
	}
	var cells [][]string
	for _, row := range rows {
		slices.Sort(row.what)
		cells = append(cells, []string{strings.Join(slices.Compact(row.versions), ", "), strings.Join(slices.Compact(row.what), "<br>"), row.why})
	}
	if cells == nil {
		return surprisesOpening + "There is none.\n"
	}
	// Rounds finish in any order, and the page must not.
	slices.SortFunc(cells, func(a, b []string) int { return cmp.Compare(a[1], b[1]) })
	return surprisesOpening + markdown.Table([]string{"Releases", "Measured", "Why"}, cells)
}
