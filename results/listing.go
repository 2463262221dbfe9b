package results

import (
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
)

// listedLine is a step of a scenario or a whole comment, or stands for Omitted
// lines.
type listedLine struct {
	Number, Omitted int
	Text            string
	Comment, Marked bool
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
		here := func(f conformance.Finding) bool { return f.PrintedLine == number && !f.AtEnd }
		line, comment := strings.CutPrefix(strings.TrimSuffix(line, "\n"), "#")
		last := len(listed) - 1
		switch far := number > context && !slices.ContainsFunc(c.Findings, near); {
		case far && listed[last].Omitted > 0:
			listed[last].Omitted++
		case far:
			listed = append(listed, listedLine{Omitted: 1})
		case comment && last >= 0 && listed[last].Comment:
			listed[last].Text += line
		case comment:
			listed = append(listed, listedLine{Text: strings.TrimSpace(line), Comment: true})
		default:
			listed = append(listed, listedLine{Number: number, Text: line, Marked: slices.ContainsFunc(c.Findings, here)})
		}
	}
	if listed != nil && slices.ContainsFunc(c.Findings, func(f conformance.Finding) bool { return f.AtEnd }) {
		listed = append(listed, listedLine{Text: "(the final reading)", Marked: true})
	}
	return listed
}
