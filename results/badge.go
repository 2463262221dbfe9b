package results

import (
	"fmt"
	"io"

	"github.com/conform/conform/conformance"
)

var badgeColours = map[conformance.Verdict]string{
	conformance.Pass:         "#1a7f37",
	conformance.Fail:         "#cf222e",
	conformance.Error:        "#8250df",
	conformance.Inconclusive: "#9a6700",
}

// textLength makes the words fit whichever font the viewer has.
const badgeSVG = `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="20" role="img" aria-label="conform: %[2]s">
  <title>conform: %[2]s</title>
  <rect width="%[1]d" height="20" rx="3" fill="%[3]s"/>
  <path d="M3 0h55v20H3a3 3 0 0 1-3-3V3a3 3 0 0 1 3-3z" fill="#444d56"/>
  <g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11">
    <text x="6" y="14" textLength="46">conform</text>
    <text x="64" y="14" textLength="%[4]d">%[2]s</text>
  </g>
</svg>
`

// The badge holds only counts and our own words, so nothing needs escaping.
func renderBadge(out io.Writer, report *Report) error {
	const labelAndMargins, pixelsPerTenLetters = 70, 61
	status := report.status()
	width := len(status.Brief) * pixelsPerTenLetters / 10
	_, err := fmt.Fprintf(out, badgeSVG, labelAndMargins+width, status.Brief, badgeColours[status.Verdict], width)
	return err
}
