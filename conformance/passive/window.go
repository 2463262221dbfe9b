package passive

import (
	"fmt"
	"slices"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

const (
	// A connection's first messages and acknowledgements are kept, to find what it leaves out.
	maxTallied = 4 << 10
	// So many totals that fit one omission, and not the truth, are no coincidence.
	convincingTotals = 4
)

// window is a connection's flow control.
type window struct {
	sent, acknowledged int
	// lost is the most that missed frames can have added to sent.
	lost int
	// A shut one has had no acknowledgement since a moment.
	shut    bool
	since   glimpse
	overdue *claim
	// uncounted is what was sent before there was a buffer, and overdrawn says that too much has been acknowledged.
	uncounted int
	overdrawn bool

	tallied []tallied
	totals  []int
}

type tallied struct {
	size    int32
	framing uint8
	opcode  memd.CmdCode
}

func (w *window) outstanding() int { return w.sent - w.uncounted - w.acknowledged }

// surelyOpen assumes the worst of what was not seen.
func (f *feed) surelyOpen() bool {
	return f.opened && (f.terms.Buffer == 0 || f.window.outstanding()+f.window.lost < f.terms.Buffer)
}

func (f *feed) sent(frame *mcbp.Frame, size int) {
	w := &f.window
	if w.shut && f.whole() {
		f.raise(breach{
			rule: flowControl, message: "the producer kept sending after the consumer's buffer was full",
			expected: fmt.Sprintf("nothing while %d or more bytes are unacknowledged", f.terms.Buffer),
			actual:   fmt.Sprintf("%s with %d unacknowledged", mcbp.OpcodeName(frame.Opcode), w.outstanding()), frames: []glimpse{w.since, f.latest},
		})
	}
	if w.sent += size; f.terms.Buffer == 0 {
		w.uncounted += size
		return
	}
	if len(w.tallied) < maxTallied {
		w.tallied = append(w.tallied, tallied{int32(size), uint8(len(frame.Framing)), frame.Opcode})
	}
	if !w.shut && w.outstanding() >= f.terms.Buffer {
		f.exercise(flowControl)
		w.shut, w.since = true, f.glimpse(server, frame.Raw)
	}
}

// measureWindow follows an acknowledgement or a control.
func (f *feed) measureWindow() {
	w := &f.window
	if f.terms.Buffer == 0 {
		w.uncounted = max(w.uncounted, w.sent-w.acknowledged)
	}
	f.withdraw(&w.overdue)
	if w.shut = f.terms.Buffer > 0 && w.outstanding() >= f.terms.Buffer; w.shut {
		w.since = f.glimpse(client, f.current.Raw)
	}
}

func (f *feed) acknowledged(frame *mcbp.Frame) {
	bytes, err := mcbp.ParseUint32(frame.Extras)
	if err != nil {
		return
	}
	w := &f.window
	w.acknowledged += int(bytes)
	if f.measureWindow(); !f.whole() {
		return
	}
	f.exercise(acksOnlySent, acksEverything)
	if len(w.tallied) < maxTallied && len(w.totals) < maxTallied && bytes > 0 {
		w.totals = append(w.totals, w.acknowledged)
	}
	// A consumer may acknowledge a frame of which only the start has come.
	arriving := &f.readers[0].halves[f.sideOf(server)]
	if sent := w.sent + max(arriving.size, len(arriving.kept)); w.acknowledged > sent && !w.overdrawn {
		w.overdrawn = true
		f.raise(breach{
			rule: acksOnlySent, message: fmt.Sprintf("the consumer acknowledged %d bytes more than it was sent", w.acknowledged-sent),
			expected: fmt.Sprintf("at most %d bytes in all", sent), actual: fmt.Sprint(w.acknowledged), frames: []glimpse{f.latest, f.glimpse(client, frame.Raw)},
		})
	}
}

func (f *feed) checkWindow(closing bool) {
	w := &f.window
	if closing && w.overdue == nil && (w.shut || len(w.totals) >= convincingTotals) {
		if omitted := w.omission(w.shut); omitted != "" {
			w.overdue = f.raise(breach{
				rule: acksEverything, unproved: true, message: "the consumer's acknowledgements add up only without " + omitted + ", so its window shuts for good in the end",
				expected: "every message but a noop, whole", actual: fmt.Sprintf("%d bytes of %d", w.acknowledged, w.sent), frames: []glimpse{f.latest},
			})
		}
	}
	if !w.shut {
		return
	}
	f.whenOverdue(&w.overdue, w.since.at.Time, closing, true, func(unproved bool, waited time.Duration) *claim {
		message := "the consumer's window stays shut, so none of its streams gets anything"
		if omitted := w.omission(true); omitted != "" {
			message += "; its acknowledgements add up only without " + omitted
		}
		return f.raise(breach{
			rule: acksEverything, unproved: unproved, at: w.since.at, message: message, expected: fmt.Sprintf("fewer than %d bytes unacknowledged", f.terms.Buffer),
			actual: fmt.Sprintf("%d, for %v", w.outstanding(), waited), frames: []glimpse{w.since},
		})
	})
}

// omission names what must be left out for the running totals of the acknowledgements
// to fall on the ends of frames, or is empty. A stall is evidence too.
func (w *window) omission(stalled bool) string {
	misses := func(counted func(tallied) int) (missed int) {
		sum, rest := 0, w.tallied
		for _, total := range w.totals {
			for ; sum < total && len(rest) > 0; rest = rest[1:] {
				sum += counted(rest[0])
			}
			if sum != total {
				missed++
			}
		}
		return missed
	}
	if missed := misses(func(t tallied) int { return int(t.size) }); missed == 0 || missed < convincingTotals && !stalled {
		return ""
	}
	var opcodes []memd.CmdCode
	for _, t := range w.tallied {
		if slices.Contains(opcodes, t.opcode) {
			continue
		}
		opcodes = append(opcodes, t.opcode)
		if misses(func(other tallied) int { return int(other.size) * count(other.opcode != t.opcode) }) == 0 {
			return "every " + mcbp.OpcodeName(t.opcode)
		}
	}
	switch {
	case misses(func(t tallied) int { return int(t.size) - mcbp.HeaderBytes }) == 0:
		return "the headers"
	case misses(func(t tallied) int { return int(t.size) - int(t.framing) }) == 0:
		return "the stream ids"
	}
	return ""
}

func count(yes bool) int {
	if yes {
		return 1
	}
	return 0
}
