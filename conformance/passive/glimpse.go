package passive

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/flow"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/text"
)

const glimpseBytes = 144

// glimpse is a frame as a finding may come to show it. It never has a document's
// value or a message's body, which the dialects do not pass on.
type glimpse struct {
	from  role
	at    flow.Moment
	order uint64
	// start is of a memcached frame, and words stand for any other.
	start []byte
	words string
}

// retake reuses the glimpse's bytes, so it is not for one that has been copied.
func (g *glimpse) retake(c *connection, from role, frame []byte) {
	g.from, g.at, g.order = from, c.now, c.judge.order
	g.start = append(g.start[:0], frame[:min(len(frame), glimpseBytes)]...)
}

func (c *connection) glimpse(from role, frame []byte) (g glimpse) {
	g.retake(c, from, frame)
	return g
}

func describe(glimpses []glimpse) (messages []conformance.Message) {
	glimpses = slices.SortedFunc(slices.Values(glimpses), func(a, b glimpse) int { return cmp.Compare(a.order, b.order) })
	for _, g := range slices.CompactFunc(glimpses, func(a, b glimpse) bool { return a.order == b.order }) {
		if g.order == 0 {
			continue
		}
		words := text.Clip(g.words, 2*glimpseBytes)
		if words == "" {
			words = mcbp.Describe(g.start)
		}
		if g.at.Packet > 0 {
			words += fmt.Sprintf(" (packet %d)", g.at.Packet)
		}
		messages = append(messages, conformance.Message{From: g.from.String(), To: (server - g.from).String(), Text: words})
	}
	return messages
}
