package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/markdown"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

const releasesOpening = `# Bugs caught in real servers

Each column is a release of nats-server, built from its source and run as real processes, which the kit kills and
restarts. A cell says in how many playings the bug showed, of those that came to a verdict; a dash means that the release
lacks the feature. A bug that needs a kill soon after a write, as those of PRs 4450 and 7676 do, can be missed in a busy
batch, and shows best when its cases are played alone. Nothing on this page ran on the reference: for that, see [switches.md](switches.md).
[jepsen.md](jepsen.md) says which of Jepsen's findings reproduce.

`

const knownOpening = `
## Bugs that were known

The upstream numbers are those of nats-io/nats-server, matched by description and release range, not by bisection.

`

const foundOpening = `
## Bugs that the kit found

A cell counts every failure of the scenario. On a release that the write-up does not name, the cause may be another.

`

func releasesPage(ctx context.Context, o options) (string, error) {
	suite, err := runner.Load()
	if err != nil {
		return "", err
	}
	suite = slices.DeleteFunc(suite, func(s *conformance.Scenario) bool { return s.Protocol.Port != jetstream.Protocol.Port })
	writeUps, err := readWriteUps()
	if err != nil {
		return "", err
	}
	measured, err := measureReleases(ctx, suite, o)
	if err != nil {
		return "", err
	}
	if o.only == "" {
		if err := errors.Join(os.WriteFile(listFile, []byte(knownList(measured)), 0o644), updateWriteUps(measured, suite)); err != nil {
			return "", err
		}
	}
	return releasesOpening + provenance(fmt.Sprintf("-rounds %d releases", o.rounds)) +
		knownOpening + knownTable(measured) + foundOpening + foundTable(measured, suite, writeUps) +
		surprisesSection(measured) + replaySection(), nil
}

func (b realBug) glob() string { return "jetstream/" + b.cases }

func (b realBug) covers(name string) bool { return doublestar.MatchUnvalidated(b.glob(), name) }

func (b realBug) showsIn(c results.Case) bool {
	return b.covers(c.Name) && slices.ContainsFunc(c.Findings, func(f conformance.Finding) bool {
		return (f.Rule == b.rule || f.Rule == b.orRule) && strings.Contains(f.Message, b.says)
	})
}

func failed(c results.Case) bool { return len(c.Findings) > 0 }

func isDiscovered(name string) bool {
	return slices.ContainsFunc(discovered, func(glob string) bool { return doublestar.MatchUnvalidated(glob, name) })
}

// inTheRest reports whether no row of either table covers a scenario.
func inTheRest(name string) bool {
	return !isDiscovered(name) && !slices.ContainsFunc(realBugs, func(b realBug) bool { return b.covers(name) })
}

// sighting is how some scenarios went on one release.
type sighting struct{ shown, decided, undecided int }

func (r release) sighting(covers func(name string) bool, shows func(results.Case) bool) sighting {
	var s sighting
	for _, c := range r.cases {
		switch {
		case !covers(c.Name) || c.Verdict == conformance.Skipped:
		case c.Verdict != conformance.Pass && c.Verdict != conformance.Fail:
			s.undecided++
		default:
			if s.decided++; shows(c) {
				s.shown++
			}
		}
	}
	return s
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

// sightings is a table with a column for each release.
type sightings struct {
	measured []release
	rows     [][]string
}

func (t *sightings) add(title, note string, covers func(name string) bool, shows func(results.Case) bool) {
	row := []string{title, note}
	for _, r := range t.measured {
		row = append(row, r.sighting(covers, shows).String())
	}
	t.rows = append(t.rows, row)
}

func (t *sightings) render(header ...string) string {
	for _, r := range t.measured {
		header = append(header, r.version)
	}
	return markdown.Table(header, t.rows)
}

func knownTable(measured []release) string {
	table := sightings{measured: measured}
	for _, bug := range realBugs {
		table.add(bug.title, bug.upstream, bug.covers, bug.showsIn)
	}
	table.add("Any failure in the rest of the suite", "[each is listed](#where-this-differs-from-what-was-known)", inTheRest, failed)
	return table.render("Bug", "Upstream")
}

func foundTable(measured []release, suite []*conformance.Scenario, writeUps []writeUp) string {
	table := sightings{measured: measured}
	for _, scenario := range suite {
		if !isDiscovered(scenario.Name) {
			continue
		}
		link := "–"
		for _, w := range writeUps {
			if strings.Contains(w.text, path.Base(scenario.Name)) {
				link = w.link
				break
			}
		}
		table.add(link, code(scenario.Name), func(name string) bool { return name == scenario.Name }, failed)
	}
	return table.render("Write-up", "Case")
}

// writeUp is a page under results/findings.
type writeUp struct{ link, text string }

var heading = regexp.MustCompile(`(?m)^# (.*)`)

func readWriteUps() ([]writeUp, error) {
	files, err := filepath.Glob(filepath.Join("results", "findings", "*.md"))
	if err != nil {
		return nil, err
	}
	var writeUps []writeUp
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		if title := heading.FindSubmatch(content); title != nil && filepath.Base(file) != "README.md" {
			writeUps = append(writeUps, writeUp{fmt.Sprintf("[%s](findings/%s)", title[1], filepath.Base(file)), string(content)})
		}
	}
	return writeUps, nil
}

func replaySection() string {
	var rows [][]string
	for _, bug := range realBugs {
		rows = append(rows, []string{bug.title, code(bug.rule), code(bug.glob())})
	}
	return "\n## Seeing one for yourself\n\n    conform run --target nats@vVERSION --known none --run 'CASES'\n\n" +
		markdown.Table([]string{"Bug", "Rule", "Cases"}, rows)
}
