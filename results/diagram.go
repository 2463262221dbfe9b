package results

import (
	"slices"

	"github.com/conform/conform/conformance"
)

// diagram is a sequence diagram. Places are percentages of its width.
type diagram struct {
	Parties []party
	Arrows  []arrow
}

type party struct {
	Name  string
	Place int
}

// arrow is a frame, or a note, which has no width.
type arrow struct {
	conformance.Message
	Left, Width int
	Leftward    bool
}

// Only those who send or receive get a lifeline. A note about anyone else, such
// as several nodes at once, stands in the middle.
func diagramOf(frames []conformance.Message) diagram {
	var names []string
	for _, frame := range frames {
		for _, name := range []string{frame.From, frame.To} {
			if frame.To != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	place := func(name string) int {
		if at := slices.Index(names, name); at >= 0 && len(names) > 1 {
			return 100 * at / (len(names) - 1)
		}
		return 50
	}
	var d diagram
	for _, name := range names {
		d.Parties = append(d.Parties, party{name, place(name)})
	}
	for _, frame := range frames {
		from, to := place(frame.From), place(frame.From)
		if frame.To != "" {
			to = place(frame.To)
		}
		d.Arrows = append(d.Arrows, arrow{Message: frame, Left: min(from, to), Width: max(from-to, to-from), Leftward: to < from})
	}
	return d
}
