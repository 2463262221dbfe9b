package main

import (
	"cmp"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/reference"
	"github.com/conform/conform/results"
)

// lore is all that the kit knows of real bugs. It is put together from the known-failure
// list, the switches, the track record and the write-ups, and has no facts of its own.
type lore struct {
	bugs      []*realBug
	scenarios []*conformance.Scenario
	pages     []writeUp
}

// realBug has what shares an upstream number, a switch or a reason.
type realBug struct {
	reasons, upstream, numbers, rules []string
	// cases are globs.
	cases    []string
	switches []reference.Bug
	known    []conformance.KnownFailure
	// measured are its rows of the track record.
	measured []tableRow
}

func loadLore() (l *lore, err error) {
	l = new(lore)
	known, err := fixtures.Known()
	if err != nil {
		return nil, err
	}
	if l.scenarios, err = fixtures.Scenarios(); err != nil {
		return nil, err
	}
	files, _ := fs.Glob(results.WriteUps, "findings/[a-z]*.md") // The pattern is sound.
	for _, file := range files {
		l.pages = append(l.pages, readWriteUp(file))
	}
	switches := reference.Bugs()
	for _, entry := range known {
		// These repeat the track record.
		if strings.HasPrefix(entry.Source, "fixtures/releases.txt") {
			continue
		}
		b := &realBug{reasons: []string{entry.Reason}, numbers: numbersIn(entry.Reason), rules: []string{entry.Rule}, cases: []string{entry.Case}, known: []conformance.KnownFailure{entry}}
		if at := slices.IndexFunc(switches, func(s reference.Bug) bool { return s.ID == entry.Bug }); at >= 0 {
			b.switches = switches[at : at+1]
		}
		l.add(b)
	}
	for _, s := range switches {
		if s.Upstream != "" {
			l.add(&realBug{reasons: []string{s.Summary}, upstream: []string{s.Upstream}, numbers: numbersIn(s.Upstream), rules: []string{s.Rule}, switches: []reference.Bug{s}})
		}
	}
	l.addTrackRecord(readWriteUp("releases.md").rows())
	return l, nil
}

func (l *lore) addTrackRecord(rows []tableRow) {
	for _, row := range rows {
		switch title := row.cell("Bug"); {
		case row.cell("Upstream") != "":
			upstream := row.cell("Upstream")
			l.add(&realBug{reasons: []string{title}, upstream: []string{"nats-server " + upstream}[:min(1, len(numbersIn(upstream)))], numbers: numbersIn(upstream), measured: []tableRow{row}})
		case row.cell("Cases") != "":
			l.add(&realBug{reasons: []string{title}, rules: []string{row.cell("Rule")}, cases: []string{row.cell("Cases")}})
		case row.cell("Case") != "":
			for _, b := range l.bugs {
				if b.shownBy(row.cell("Case")) {
					b.measured = append(b.measured, row)
				}
			}
		}
	}
}

// add goes by a report's first number, since a fix may be named by several bugs. Switches
// that cite one report in different words are different bugs.
func (l *lore) add(part *realBug) {
	at := slices.IndexFunc(l.bugs, func(b *realBug) bool {
		return slices.Contains(b.reasons, part.reasons[0]) || len(part.switches) > 0 && slices.Contains(b.switches, part.switches[0])
	})
	if at < 0 && len(part.numbers) > 0 {
		at = slices.IndexFunc(l.bugs, func(b *realBug) bool {
			return len(b.numbers) > 0 && b.numbers[0] == part.numbers[0] &&
				(b.switches == nil || part.switches == nil || b.switches[0].Upstream == part.switches[0].Upstream)
		})
	}
	if at < 0 {
		at, l.bugs = len(l.bugs), append(l.bugs, new(realBug))
	}
	b := l.bugs[at]
	b.reasons, b.numbers, b.rules, b.cases = join(b.reasons, part.reasons), join(b.numbers, part.numbers), join(b.rules, part.rules), join(b.cases, part.cases)
	if b.upstream == nil {
		b.upstream = part.upstream
	}
	b.switches, b.known, b.measured = join(b.switches, part.switches), append(b.known, part.known...), append(b.measured, part.measured...)
}

// join keeps the order, and leaves out what is empty or repeated.
func join[T comparable](list, more []T) []T {
	var empty T
	for _, item := range more {
		if item != empty && !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

var (
	citation = regexp.MustCompile(`MB-\d+|\b(?:issues?|PRs?) \d+(?:(?:,| and|, and) \d+)*`)
	digits   = regexp.MustCompile(`\d+`)
)

func numbersIn(words string) []string {
	return digits.FindAllString(strings.Join(citation.FindAllString(words, -1), " "), -1)
}

func (b *realBug) title() string { return b.reasons[0] }

func (b *realBug) shownBy(name string) bool {
	return slices.ContainsFunc(b.cases, func(glob string) bool { return doublestar.MatchUnvalidated(glob, name) })
}

func (l *lore) casesOf(b *realBug) (names []string) {
	for _, scenario := range l.scenarios {
		if b.shownBy(scenario.Name) {
			names = append(names, scenario.Name)
		}
	}
	return names
}

// releases returns those of the track record on which the bug showed, and those after the last of them.
func (b *realBug) releases() (with, later []string) {
	for _, release := range releasesOf(b.measured) {
		if slices.ContainsFunc(b.measured, func(row tableRow) bool { return row.failsOn(release) }) {
			with, later = append(with, release), nil
		} else {
			later = append(later, release)
		}
	}
	return with, later
}

func (b *realBug) affected() (lines []string) {
	var ranges []string
	for _, entry := range b.known {
		v := entry.Versions
		span := cmp.Or(v.From, "in any release")
		if v.From != v.To {
			span = cmp.Or(v.From, "from the first release") + " to " + cmp.Or(v.To, "the newest")
		}
		ranges = join(ranges, []string{entry.Target + " " + span})
	}
	if ranges != nil {
		lines = append(lines, "Listed as known: "+strings.Join(ranges, "; ")+".")
	}
	if with, _ := b.releases(); with != nil {
		lines = append(lines, "Its cases fail on nats-server "+strings.Join(with, ", ")+".")
	}
	return lines
}

// fix is for a bug with no write-up.
func (b *realBug) fix() string {
	if with, later := b.releases(); with != nil && later != nil {
		return "They pass on " + strings.Join(later, ", ") + "."
	}
	return "No fixed release is on record."
}

// workaroundCases are those so named that lie beside the bug's own.
func (l *lore) workaroundCases(cases []string) (lines []string) {
	for _, scenario := range l.scenarios {
		beside := slices.ContainsFunc(cases, func(name string) bool { return path.Dir(name) == path.Dir(scenario.Name) })
		if beside && strings.HasPrefix(path.Base(scenario.Name), "workaround-") {
			lines = append(lines, "Shown by the case "+scenario.Name+".")
		}
	}
	return lines
}

// pagesOf prefers a page that opens with the bug to one that names it further down. A page
// that cites a report which the track record shows as fixed is about some other bug.
func (l *lore) pagesOf(b *realBug) []writeUp {
	if _, later := b.releases(); later != nil && b.known == nil && b.measured[0].cell("Upstream") != "" {
		return nil
	}
	cases := l.casesOf(b)
	for _, part := range []func(writeUp) string{writeUp.opening, func(p writeUp) string { return p.text }} {
		if found := slices.DeleteFunc(slices.Clone(l.pages), func(p writeUp) bool { return !b.namedIn(part(p), cases) }); len(found) > 0 {
			return found
		}
	}
	return nil
}

// namedIn knows a case by its whole name, or by its last parts in backticks.
func (b *realBug) namedIn(words string, cases []string) bool {
	return len(b.numbers) > 0 && slices.Contains(numbersIn(words), b.numbers[0]) ||
		slices.ContainsFunc(b.switches, func(s reference.Bug) bool { return strings.Contains(words, "`"+s.ID+"`") }) ||
		slices.ContainsFunc(cases, func(name string) bool {
			_, short, _ := strings.Cut(name, "/")
			return strings.Contains(words, name+"`") || strings.Contains(words, name+"\n") || strings.Contains(words, "`"+short+"`")
		})
}
