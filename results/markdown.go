package results

import (
	"cmp"
	"fmt"
	"html"
	"io"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
)

// GitHub drops a step summary over 1 MiB, and nobody reads one near that size.
const (
	longestMarkdownList  = 50
	longestMarkdownSpan  = 200
	longestMarkdownBlock = 6 << 10
	markdownBudget       = 512 << 10
)

var markdownIcons = map[conformance.Verdict]string{
	conformance.Pass: "✅", conformance.Fail: "❌", conformance.Error: "🚫", conformance.Inconclusive: "⚠️",
}

// markdown sets all text from a report as code, where no markup, link or
// mention is recognised.
type markdown struct{ strings.Builder }

func (m *markdown) line(format string, values ...any) { fmt.Fprintf(m, format+"\n", values...) }

func renderMarkdown(out io.Writer, report *Report) error {
	var m markdown
	status := report.status()
	m.line("## %s conform: %s\n", markdownIcons[status.Verdict], status.Headline)
	m.line("%s\n", codeSpans(report.facts(), " · "))
	for _, warning := range report.warnings() {
		m.line("> ⚠️ %s\n", codeSpan(warning))
	}
	m.totals(report)
	if report.Baseline != nil {
		m.comparison(report.Baseline)
	}
	cases := map[conformance.Verdict][]*Case{}
	for _, c := range report.byUrgency() {
		cases[c.Verdict] = append(cases[c.Verdict], c)
	}
	m.failures(cases[conformance.Fail])
	m.reasons("Passed with warnings", slices.DeleteFunc(cases[conformance.Pass], func(c *Case) bool { return len(c.Warnings) == 0 }))
	m.reasons("Could not run", cases[conformance.Error])
	m.reasons("Inconclusive", cases[conformance.Inconclusive])
	m.reasons("Known failures", cases[conformance.Known])
	m.reasons("Skipped", cases[conformance.Skipped])
	_, err := io.WriteString(out, m.String())
	return err
}

func (m *markdown) totals(report *Report) {
	header, ruler := "| Target | Version |", "|---|---|"
	for _, verdict := range verdicts {
		header, ruler = header+" "+string(verdict)+" |", ruler+"--:|"
	}
	m.line("%s\n%s", header, ruler)
	for _, target := range report.targets() {
		row := "| " + codeSpan(target.Name) + " | " + codeSpan(target.setup()) + " |"
		counts := tallyOf(report.casesOf(target.Name))
		for _, verdict := range verdicts {
			row += fmt.Sprintf(" %d |", counts[verdict])
		}
		m.line("%s", row)
	}
	m.line("")
}

func (m *markdown) comparison(comparison *Comparison) {
	m.line("### Against the baseline: %s\n", comparison)
	for _, pair := range comparison.Pairs {
		m.line("- %s", codeSpan(pair.String()))
	}
	m.line("")
	for _, list := range comparison.BugLists() {
		m.line("#### %s %s: %s\n\n| Effect | Bug | It takes | Cases |\n|---|---|---|--:|", cmp.Or(markdownIcons[list.Verdict], "➖"), list.Title, list.Summary())
		listSome(m, list.Bugs, m.bug)
	}
	if comparison.Untested != nil {
		m.line("#### Not tested\n")
		listSome(m, comparison.Untested, func(gap string) { m.line("- %s", codeSpan(gap)) })
	}
	m.line("<details><summary>The cases that changed</summary>\n")
	defer m.line("</details>\n")
	for _, list := range comparison.lists() {
		m.line("| %s %s | Target | Before | After | Rules |\n|---|---|---|---|---|", markdownIcons[list.Verdict], list.Title)
		listSome(m, list.Changes, func(c Change) {
			m.line("| %s | %s | %s | %s | %s |", codeSpan(c.Name), codeSpan(c.Target),
				codeSpan(cmp.Or(string(c.Before), "absent")), codeSpan(string(c.After)), codeSpans(c.Rules, " "))
		})
	}
}

func (m *markdown) bug(bug BugChange) {
	title := codeSpan(bug.Title)
	if bug.builtIn {
		title = strings.NewReplacer("|", `\|`, "_", `\_`, "<", "&lt;").Replace(bug.Title)
	}
	if bug.builtIn && bug.Link != "" {
		title += " [More](" + bug.Link + ")"
	}
	if bug.Note != "" {
		title += "<br>" + codeSpan(bug.Note)
	}
	m.line("| %s | %s | %s | %d |", codeSpan(bug.Effect), title, codeSpan(bug.Trigger), len(bug.Cases))
}

func (m *markdown) failures(cases []*Case) {
	if len(cases) == 0 {
		return
	}
	m.line("### Failures\n")
	listSome(m, cases, func(c *Case) {
		open := ""
		if c == cases[0] {
			open = " open"
		}
		m.line("<details%s><summary>%s on %s</summary>\n", open, codeElement(c.Name), codeElement(c.Target))
		m.line("<pre>%s</pre>\n\n</details>\n", html.EscapeString(text.Clip(c.Explain(), longestMarkdownBlock)))
	})
}

func (m *markdown) reasons(title string, cases []*Case) {
	if len(cases) == 0 {
		return
	}
	m.line("<details><summary>%s (%d)</summary>\n\n| Case | Target | Reason |\n|---|---|---|", title, len(cases))
	listSome(m, cases, func(c *Case) {
		m.line("| %s | %s | %s |", codeSpan(c.Name), codeSpan(c.Target), codeSpan(c.gist()))
	})
	m.line("</details>\n")
}

func listSome[T any](m *markdown, items []T, write func(T)) {
	for i, item := range items {
		if i == longestMarkdownList || m.Len() > markdownBudget {
			m.line("\n%d more are in index.html.", len(items)-i)
			break
		}
		write(item)
	}
	m.line("")
}

func codeSpans(values []string, separator string) string {
	spans := make([]string, len(values))
	for i, value := range values {
		spans[i] = codeSpan(value)
	}
	return strings.Join(spans, separator)
}

// codeSpan uses backticks unless some renderer might let the text out of them.
func codeSpan(value string) string {
	plain := text.Printable(text.Clip(value, longestMarkdownSpan))
	switch {
	case plain == "":
		return ""
	case strings.ContainsAny(plain, "`|<>[\\"):
		return codeElement(value)
	}
	return "`" + plain + "`"
}

// Markdown is still read inside an inline element, but not inside an entity.
func codeElement(value string) string {
	var out strings.Builder
	for _, r := range text.Printable(text.Clip(value, longestMarkdownSpan)) {
		if strings.ContainsRune("&<>\"'`|\\*_[]~$!:", r) {
			fmt.Fprintf(&out, "&#%d;", r)
		} else {
			out.WriteRune(r)
		}
	}
	return "<code>" + out.String() + "</code>"
}
