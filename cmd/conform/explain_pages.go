package main

import (
	"regexp"
	"slices"
	"strings"

	"github.com/conform/conform/results"
)

// writeUp is a Markdown page of the kit's own.
type writeUp struct{ file, text string }

func readWriteUp(file string) writeUp {
	content, _ := results.WriteUps.ReadFile(file) // It is embedded.
	return writeUp{file, string(content)}
}

var link = regexp.MustCompile(`\[([^\]]*)\]\([^)]*\)`)

func plainWords(markdown string) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(link.ReplaceAllString(markdown, "$1"), "`", "")), " ")
}

func (p writeUp) title() string {
	line, _, _ := strings.Cut(p.text, "\n")
	return plainWords(strings.TrimPrefix(line, "#"))
}

// opening is all before the first heading below the title.
func (p writeUp) opening() string {
	opening, _, _ := strings.Cut(p.text, "\n## ")
	return opening
}

// paragraphs makes one of each item of a list and each row of a table.
func (p writeUp) paragraphs() (paragraphs []string) {
	for block := range strings.SplitSeq(strings.ReplaceAll(p.text, "\n- ", "\n\n"), "\n\n") {
		if block = strings.TrimSpace(block); !strings.HasPrefix(block, "|") {
			paragraphs = join(paragraphs, []string{plainWords(block)})
			continue
		}
		for _, row := range (writeUp{text: block}).rows() {
			paragraphs = append(paragraphs, row.words())
		}
	}
	return paragraphs
}

func (p writeUp) section(heading string) []string {
	_, rest, _ := strings.Cut(p.text, "\n## "+heading+"\n")
	return writeUp{text: writeUp{text: rest}.opening()}.paragraphs()
}

// fix is the page's section on versions, or on a page of many bugs this one's rows.
func (p writeUp) fix(b *realBug, cases []string) []string {
	paragraphs := p.section("Versions")
	// A table from the track record says no more than that does.
	if len(paragraphs) > 0 && strings.HasPrefix(paragraphs[0], "From the track record") {
		return nil
	}
	if paragraphs != nil {
		return paragraphs
	}
	for _, row := range p.rows() {
		if b.namedIn(strings.Join(row.cells, " "), cases) {
			paragraphs = append(paragraphs, row.words("Case", "Fault", "Expected", "Actual"))
		}
	}
	return paragraphs
}

type tableRow struct{ headings, cells []string }

func (p writeUp) rows() (rows []tableRow) {
	var headings []string
	for line := range strings.Lines(p.text) {
		inner, isRow := strings.CutPrefix(strings.TrimSpace(line), "| ")
		switch cells := strings.Split(strings.TrimSuffix(inner, " |"), " | "); {
		case strings.HasPrefix(line, "|-"):
		case !isRow:
			headings = nil
		case headings == nil:
			headings = cells
		case len(cells) == len(headings):
			rows = append(rows, tableRow{headings, cells})
		}
	}
	return rows
}

func (r tableRow) cell(heading string) string {
	if at := slices.Index(r.headings, heading); at >= 0 {
		return plainWords(r.cells[at])
	}
	return ""
}

// words leaves out the columns whose headings start in some ways.
func (r tableRow) words(without ...string) string {
	var parts []string
	for i, heading := range r.headings {
		if !slices.ContainsFunc(without, func(start string) bool { return strings.HasPrefix(heading, start) }) {
			parts = append(parts, strings.TrimPrefix(plainWords(heading)+": "+plainWords(r.cells[i]), ": "))
		}
	}
	return strings.Join(parts, "; ") + "."
}

// The track record sets a count of failures in bold.
func (r tableRow) failsOn(release string) bool { return strings.HasPrefix(r.cell(release), "**") }

var releaseHeading = regexp.MustCompile(`^\d+\.\d+\.\d+$`)

func releasesOf(rows []tableRow) (releases []string) {
	for _, row := range rows {
		releases = join(releases, slices.DeleteFunc(slices.Clone(row.headings), func(heading string) bool { return !releaseHeading.MatchString(heading) }))
	}
	return releases
}
