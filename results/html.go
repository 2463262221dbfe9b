package results

import (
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
		"split":    strings.Split,
		"duration": duration,
		"diagram":  diagramOf,
		"timeline": timelineOf,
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
	Target
	// Label is short enough to head a column.
	Label, Setup    string
	NameSaysVersion bool
	Totals          []share
}

type pageCase struct {
	*Case
	Open            bool
	Gist            string
	Broken, Decided []string
	Breaches        []*breach
	Listing         []listedLine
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
	targets := report.targets()
	for _, target := range targets {
		p.Targets = append(p.Targets, pageTarget{target, label(target, targets), target.setup(), target.nameSaysVersion(), shares(report.casesOf(target.Name))})
	}
	for i, c := range cases {
		p.Cases = append(p.Cases, pageCaseOf(c, i == 0 && len(c.Findings) > 0))
	}
	return pageTemplate().Execute(out, p)
}

// label cuts a path or an address down to its last part, unless another target
// would then look the same.
func label(target Target, all []Target) string {
	last := func(t Target) string { return t.Name[strings.LastIndexAny(t.Name, `/\`)+1:] }
	alike := func(other Target) bool {
		return other.Name != target.Name && last(other) == last(target) && other.Version == target.Version
	}
	if last(target) == "" || slices.ContainsFunc(all, alike) {
		return target.Name
	}
	return last(target)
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
