package results

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html/template"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
)

var (
	//go:embed page/page.html
	pageHTML string
	//go:embed page/page.css
	pageCSS string
	//go:embed page/page.js
	pageJS string
)

// The template escapes markup. Its "text" also shows control characters and
// those that turn the direction of writing.
var pageTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"text":     text.Printable,
		"join":     strings.Join,
		"duration": duration,
		"diagram":  diagramOf,
	}).Parse(pageHTML))
})

type page struct {
	Style      template.CSS
	Script     template.JS
	ScriptHash string

	Status          status
	Facts, Warnings []string
	Totals          []share
	Targets         []pageTarget
	Matrix          []ruleGroup
	Baseline        *Comparison
	Changes         []changeList
	Cases           []pageCase
}

type share struct {
	Verdict conformance.Verdict
	Count   int
}

type pageTarget struct {
	Name, Setup string
	Totals      []share
}

type pageCase struct {
	*Case
	Open            bool
	Gist            string
	Broken, Decided []string
	Breaches        []*breach
	Listing         []listedLine
}

// listedLine is a line of a scenario, or stands for Omitted lines.
type listedLine struct {
	Number, Omitted int
	Text            string
	Comment, Marked bool
}

func renderHTML(out io.Writer, report *Report) error {
	hash := sha256.Sum256([]byte(pageJS))
	cases := report.byUrgency()
	p := page{
		Style: template.CSS(pageCSS), Script: template.JS(pageJS), ScriptHash: base64.StdEncoding.EncodeToString(hash[:]),
		Status: report.status(), Facts: report.facts(), Warnings: report.warnings(),
		Totals: shares(cases), Matrix: report.matrix(), Baseline: report.Baseline,
	}
	if report.Baseline != nil {
		p.Changes = report.Baseline.lists()
	}
	for _, target := range report.targets() {
		p.Targets = append(p.Targets, pageTarget{target.Name, target.setup(), shares(report.casesOf(target.Name))})
	}
	for i, c := range cases {
		p.Cases = append(p.Cases, pageCaseOf(c, i == 0 && len(c.Findings) > 0))
	}
	return pageTemplate().Execute(out, p)
}

func shares(cases []*Case) []share {
	counts := tallyOf(cases)
	var present []share
	for _, verdict := range verdicts {
		if counts[verdict] > 0 {
			present = append(present, share{verdict, counts[verdict]})
		}
	}
	return present
}

func pageCaseOf(c *Case, open bool) pageCase {
	return pageCase{Case: c, Open: open, Gist: c.gist(), Broken: c.broken(), Decided: union(c.Rules, c.broken()), Breaches: c.breaches(), Listing: listing(c)}
}

// listing marks the failing steps, and leaves out what is far from them and
// from the opening lines. A failure in the final reading gets a line of its own.
func listing(c *Case) []listedLine {
	const context = 30
	var listed []listedLine
	number := 0
	for line := range strings.Lines(c.Scenario) {
		number++
		near := func(f conformance.Finding) bool { return max(number-f.PrintedLine, f.PrintedLine-number) <= context }
		switch {
		case number <= context || slices.ContainsFunc(c.Findings, near):
			listed = append(listed, listedLine{
				Number: number, Text: strings.TrimSuffix(line, "\n"), Comment: strings.HasPrefix(line, "#"),
				Marked: slices.ContainsFunc(c.Findings, func(f conformance.Finding) bool { return f.PrintedLine == number && !f.AtEnd }),
			})
		case listed[len(listed)-1].Omitted == 0:
			listed = append(listed, listedLine{Omitted: 1})
		default:
			listed[len(listed)-1].Omitted++
		}
	}
	if listed != nil && slices.ContainsFunc(c.Findings, func(f conformance.Finding) bool { return f.AtEnd }) {
		listed = append(listed, listedLine{Text: "(the final reading)", Marked: true})
	}
	return listed
}

// diagram is a sequence diagram. Places are percentages of its width.
type diagram struct {
	Parties []party
	Arrows  []arrow
}

type party struct {
	Name  string
	Place int
}

type arrow struct {
	conformance.Message
	Left, Width int
	Leftward    bool
}

func diagramOf(frames []conformance.Message) diagram {
	var names []string
	// Whoever only has things done to it, such as a killed node, goes last.
	for _, notes := range []bool{false, true} {
		for _, frame := range frames {
			for _, name := range []string{frame.From, frame.To} {
				if (frame.To == "") == notes && name != "" && !slices.Contains(names, name) {
					names = append(names, name)
				}
			}
		}
	}
	place := func(name string) int { return 100 * max(0, slices.Index(names, name)) / max(1, len(names)-1) }
	var d diagram
	for _, name := range names {
		d.Parties = append(d.Parties, party{name, place(name)})
	}
	for _, frame := range frames {
		from, to := place(frame.From), place(cmp.Or(frame.To, frame.From))
		d.Arrows = append(d.Arrows, arrow{Message: frame, Left: min(from, to), Width: max(from-to, to-from), Leftward: to < from})
	}
	return d
}
