package xdcr

import (
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/mcbp"
)

const (
	trailLength  = 8
	glimpseBytes = 256
)

// glimpse is the start of a frame, or a client's write. The history's window
// is soon filled by the polling of a settle, so each key keeps its own.
type glimpse struct {
	link  Link
	frame string
	fate  Fate
	wrote *version
}

func glimpseOf(link Link, frame *mcbp.Frame, fate Fate) glimpse {
	return glimpse{link: link, frame: string(frame.Raw[:min(len(frame.Raw), glimpseBytes)]), fate: fate}
}

func (r *record) remember(g glimpse) {
	if slices.Contains(r.trail, g) {
		return
	}
	if len(r.trail) == trailLength {
		r.trail = slices.Delete(r.trail, 0, 1)
	}
	r.trail = append(r.trail, g)
}

// describe never returns nil, for which the history would put in its latest
// frames: the driver's own polling.
func describe(trail []glimpse) []conformance.Message {
	messages := make([]conformance.Message, 0, len(trail))
	for _, g := range trail {
		if v := g.wrote; v != nil {
			messages = append(messages, conformance.Message{From: "client", To: v.Node, Text: fmt.Sprintf("%s, CAS %d", v, v.CAS)})
			continue
		}
		message := conformance.Message{Text: mcbp.Describe([]byte(g.frame)) + [...]string{Held: " (held)", Lost: " (lost)"}[g.fate]}
		if message.From, message.To = g.link.Parties(); mcbp.Magic(g.frame[0]).IsResponse() {
			message.From, message.To = message.To, message.From
		}
		messages = append(messages, message)
	}
	return messages
}
