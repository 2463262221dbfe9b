package main

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/markdown"
)

// versionsOpening starts the end of a write-up, which this file writes.
const versionsOpening = "## Versions\n\nFrom [the track record](../releases.md). A release that is in no column lacks a feature of the case.\n\n"

func updateWriteUps(measured []release, suite []*conformance.Scenario) error {
	files, err := filepath.Glob(filepath.Join("results", "findings", "*.md"))
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		if start, _, marked := strings.Cut(string(content), versionsOpening); marked {
			if err := os.WriteFile(file, []byte(start+versionsOpening+versionsTable(filepath.Base(file), measured, suite)), 0o644); err != nil {
				return err
			}
		}
	}
	return err
}

// versionsTable has a row for each case that the built-in list files under a write-up.
func versionsTable(page string, measured []release, suite []*conformance.Scenario) string {
	list := slices.DeleteFunc(handList(), func(k conformance.KnownFailure) bool { return path.Base(k.Link) != page })
	var rows [][]string
	for _, scenario := range suite {
		entries := list.OfCase(scenario.Name)
		if len(entries) == 0 {
			continue
		}
		var shows, passes, others []string
		for _, r := range measured {
			worst := conformance.Skipped
			for _, c := range r.cases {
				switch {
				case c.Name != scenario.Name || c.Verdict == conformance.Skipped || worst == conformance.Known:
				case len(c.Findings) > 0 && r.causeOf(c, c.Findings[0], handList()).reason == entries[0].Reason:
					worst = conformance.Known
				case c.Verdict != conformance.Pass:
					worst = conformance.Fail
				case worst == conformance.Skipped:
					worst = conformance.Pass
				}
			}
			if column := map[conformance.Verdict]*[]string{conformance.Known: &shows, conformance.Pass: &passes, conformance.Fail: &others}[worst]; column != nil {
				*column = append(*column, r.version)
			}
		}
		name := code(path.Base(scenario.Name))
		if entries[0].Sometimes {
			name += ", a race"
		}
		rows = append(rows, []string{name, strings.Join(shows, ", "), strings.Join(passes, ", "), strings.Join(others, ", ")})
	}
	return markdown.Table([]string{"Case", "Fails so on", "Passed on", "Ends otherwise on"}, rows)
}
