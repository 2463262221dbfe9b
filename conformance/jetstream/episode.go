package jetstream

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
)

// Operation is a request that may have overlapped others.
type Operation struct {
	Client, Node string
	// Request has no Returned if no reply came.
	Request Request
	Reply   Reply
	// Messages are those that a pull got. It has Returned if it was filled, or ended by a status.
	Messages []Handed
	// Counted says that the status told how many it had been sent.
	Counted bool
}

func (op Operation) isAnswered() bool { return op.Request.Returned != 0 }

// episode is the operations since a stream was last read, if their order is not known.
type episode struct {
	open bool
	// disturbed says that another process may have answered some of them.
	disturbed  bool
	operations []Operation
	faults     []moment
	// stuck is one more than the place of the operation for which no order was left.
	stuck int
}

type moment struct {
	party, what string
	at          int64
}

// Launched says that requests are about to be sent which may overlap. The judge takes
// them as they end, and decides on all at the next reading.
func (j *Judge) Launched() {
	defer conformance.Log(j.history, launched{})()
	j.episode.open, j.free, j.latest, j.times.loose = true, true, nil, true
	j.episode.disturbed = j.episode.disturbed || j.clustered && !j.calm
	j.lingering = lingering{}
}

// Overlapped takes one of those requests, once it is answered or given up.
func (j *Judge) Overlapped(op Operation) {
	defer conformance.Log(j.history, overlapped{op})()
	j.episode.operations = append(j.episode.operations, op)
	if j.latest = nil; !op.isAnswered() {
		j.astray, j.times.openEnded = "a request went unanswered", true
	} else {
		j.latest = new(op.Reply.outcome())
		j.reach(op.Request.Returned)
		j.history.Exercise(correctReply)
	}
	if pull, ok := op.Request.Step.(Pull); ok {
		j.history.Exercise(deliveriesRight)
		j.suspect(j.keepFitting(pull.Name, func(_ *world, c *consumer) *verdict { return c.batchFault(pull, len(op.Messages)) }))
	}
}

// note opens an episode at a fault that may let stragglers through.
func (e *episode) note(party, what string, now int64, hasStragglers bool) {
	if e.open = e.open || hasStragglers; e.open {
		e.disturbed, e.faults = true, append(e.faults, moment{party, what, now})
	}
}

const stragglerUnknown = "an unanswered publish may have been stored too late"

func (l *ledger) hasStragglers() bool {
	return slices.ContainsFunc(l.worlds, func(w *world) bool { return len(w.stragglers) > 0 })
}

// endEpisode follows a reading that fits. Nothing promises that a read sees the latest
// write, so all that is asked of one is a message that was stored.
func (j *Judge) endEpisode() {
	for at, op := range j.episode.operations {
		if message := op.Reply.Message; message != (Message{}) && !j.everHeld(message) {
			j.episode.stuck = at + 1
			j.fail(verdict{correctReply, conformance.Finding{Message: "wrong reply to " + quoted(op.Request.Step), Expected: "a message that was stored", Actual: describeMessage(message)}})
		}
	}
	j.episode = episode{}
}

// timeline keeps the operations around the one that is stuck, or else the latest.
func (e *episode) timeline() (spans []conformance.Span) {
	const mostSpans = 40
	if len(e.operations) == 0 {
		return nil
	}
	start, end := int64(never), int64(0)
	for _, op := range e.operations {
		start, end = min(start, op.Request.Sent), max(end, op.Request.Sent, op.Request.Returned)
	}
	for _, fault := range e.faults {
		end = max(end, fault.at)
	}
	since := func(at int64) float64 { return float64(time.Duration(max(at-start, 0)).Microseconds()) / 1000 }
	for at, op := range e.operations {
		spans = append(spans, conformance.Span{
			Party: op.Client + " via " + op.Node, Text: conformance.FormatStep(op.Request.Step), Outcome: op.outcome(),
			From: since(op.Request.Sent), To: since(cmp.Or(op.Request.Returned, end)), Marked: at+1 == e.stuck,
		})
	}
	for _, fault := range e.faults {
		spans = append(spans, conformance.Span{Party: fault.party, Text: fault.what, From: since(fault.at), To: since(fault.at)})
	}
	slices.SortStableFunc(spans, func(a, b conformance.Span) int { return cmp.Compare(a.From, b.From) })
	last := len(spans)
	if marked := slices.IndexFunc(spans, func(s conformance.Span) bool { return s.Marked }); marked >= 0 {
		last = min(last, max(marked+mostSpans/4, mostSpans))
	}
	return spans[max(last-mostSpans, 0):last]
}

func (op Operation) outcome() string {
	var got []string
	for _, handed := range op.Messages {
		got = append(got, fmt.Sprintf("sequence %d, delivery %d", handed.Message.Seq, handed.Delivery.Attempt))
	}
	switch _, pulls := op.Request.Step.(Pull); {
	case !op.isAnswered():
		got = append(got, "unknown")
	case !pulls:
		return describeReply(op.Request, op.Reply.outcome())
	case got == nil:
		return "nothing"
	}
	return text.Clip(strings.Join(got, "; "), 200)
}
