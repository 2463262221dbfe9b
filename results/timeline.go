package results

import (
	"fmt"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
)

// timelineRow is a span with its bar, in percentages of the width. Bars go by the
// order of events and not by the clock, since a fault takes seconds and a request microseconds.
type timelineRow struct {
	conformance.Span
	Left, Width int
}

func timelineOf(spans []conformance.Span) (rows []timelineRow) {
	var times []float64
	for _, span := range spans {
		times = append(times, span.From, span.To)
	}
	times = slices.Compact(slices.Sorted(slices.Values(times)))
	place := func(at float64) int { return 100 * slices.Index(times, at) / max(len(times)-1, 1) }
	for _, span := range spans {
		rows = append(rows, timelineRow{span, place(span.From), max(place(span.To)-place(span.From), 0)})
	}
	return rows
}

func (r timelineRow) Words() string {
	if r.Outcome == "" {
		return r.Party + " " + r.Text
	}
	return r.Party + ": " + r.Text + " -> " + r.Outcome
}

func (r timelineRow) Times() string {
	if r.Outcome == "" {
		return fmt.Sprintf("%.1f ms", r.From)
	}
	return fmt.Sprintf("%.1f to %.1f ms", r.From, r.To)
}

func (r timelineRow) String() string {
	const columns = 20
	stroke := "="
	if r.Marked {
		stroke = "#"
	} else if r.Outcome == "" {
		stroke = "!"
	}
	from, to := r.Left*(columns-1)/100, (r.Left+r.Width)*(columns-1)/100
	return fmt.Sprintf("|%-*s| %s (%s)", columns, strings.Repeat(" ", from)+strings.Repeat(stroke, to-from+1), r.Words(), r.Times())
}
