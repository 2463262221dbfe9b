package passive

import (
	"fmt"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// noops is what the producer has asked the consumer to answer.
type noops struct {
	latest      glimpse
	opaque      uint32
	outstanding bool
	// piled says that several were outstanding, so that any answer may be right.
	piled   bool
	overdue *claim

	// marker is the stream whose marker awaits an answer, if any.
	marker        *stream
	markerAsked   glimpse
	markerOverdue *claim
}

func (f *feed) noop(frame *mcbp.Frame) {
	n, now := &f.noops, f.glimpse(server, frame.Raw)
	b := breach{rule: noop, actual: mcbp.Describe(frame.Raw), frames: []glimpse{n.latest, now}}
	switch f.exercise(noop); {
	case !f.whole():
	case !f.terms.Noops:
		b.message, b.expected = "a noop came although noops were not enabled", "no noop"
	case n.outstanding:
		b.message, b.expected = "a noop came while the one before it was unanswered", "at most one noop outstanding"
	}
	if b.message != "" {
		f.raise(b)
	}
	n.latest, n.opaque, n.outstanding, n.piled = now, frame.Opaque, true, n.piled || n.outstanding
}

// replied takes a response of the consumer's. One to a mutation or a stream end is free.
func (f *feed) replied(frame *mcbp.Frame) {
	n := &f.noops
	if frame.Opcode == memd.CmdDcpSnapshotMarker {
		n.marker = nil
		f.withdraw(&n.markerOverdue)
	}
	if frame.Opcode != memd.CmdDcpNoop {
		return
	}
	b := breach{rule: noopAnswered, actual: mcbp.Describe(frame.Raw), frames: []glimpse{n.latest, f.glimpse(client, frame.Raw)}}
	switch {
	case frame.Status != memd.StatusSuccess:
		b.message, b.expected = "the consumer answered a noop with an error", "ok"
	case n.piled, !n.outstanding && !f.whole():
	case !n.outstanding:
		b.message, b.expected = "the consumer answered a noop that was not waiting for an answer", "one answer to each noop"
	case frame.Opaque != n.opaque:
		b.message, b.expected = "the consumer answered a noop with the wrong opaque, for which a producer hangs up", fmt.Sprintf("opaque=%d", n.opaque)
	default:
		f.exercise(noopAnswered)
	}
	if n.outstanding = false; b.message != "" {
		f.raise(b)
	}
	f.withdraw(&n.overdue)
}

func (f *feed) checkReplies(closing bool) {
	n := &f.noops
	if n.outstanding {
		f.whenOverdue(&n.overdue, n.latest.at.Time, closing, !f.heard.After(n.latest.at.Time), func(unproved bool, waited time.Duration) *claim {
			return f.raise(breach{
				rule: noopAnswered, unproved: unproved, at: n.latest.at, message: "the consumer did not answer a noop; a producer hangs up after 360 silent seconds",
				expected: "an answer", actual: fmt.Sprintf("none in %v", waited), frames: []glimpse{n.latest},
			})
		})
	}
	// The answer is owed once the snapshot is whole.
	if s := n.marker; s != nil && s.phase == flowing && s.last >= s.snapshot.End {
		f.whenOverdue(&n.markerOverdue, s.event.at.Time, closing, true, func(unproved bool, waited time.Duration) *claim {
			return s.raise(breach{
				rule: negotiationKept, unproved: unproved, at: n.markerAsked.at, message: "the consumer did not answer a marker that asks for an answer",
				expected: "a response with the marker's opcode and opaque", actual: fmt.Sprintf("none in %v", waited),
			})
		})
	}
}
