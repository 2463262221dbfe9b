// Package markdown helps the tools that generate the project's own pages.
package markdown

import "strings"

var markup = strings.NewReplacer(`|`, `\|`, `<`, `\<`, `*`, `\*`, `$`, `\$`, `[`, `\[`)

// Text escapes the signs in a sentence of ours that would be taken for markup.
func Text(sentence string) string { return markup.Replace(sentence) }

// Table renders cells that are already Markdown.
func Table(header []string, rows [][]string) string {
	row := func(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }
	var table strings.Builder
	table.WriteString(row(header) + strings.Repeat("|---", len(header)) + "|\n")
	for _, cells := range rows {
		table.WriteString(row(cells))
	}
	return table.String()
}
