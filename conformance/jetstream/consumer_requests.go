package jetstream

import (
	"cmp"
	"slices"
	"strings"

	"github.com/conform/conform/internal/natswire"
)

func (w *world) consumerOutcomes(request Request, clustered bool) []outcome {
	step := request.Step.(Consumer)
	if refusals := refusalsAmong(slices.Concat(w.flawsIn(step, clustered), w.queueFlawsIn(step))...); refusals != nil {
		return refusals
	}
	outcomes := []outcome{{effect: func(w *world) {
		if c := w.consumers[step.Name]; c != nil {
			w.reconfigure(c, request)
		} else {
			w.consumers[step.Name] = w.newConsumer(request)
			// A leader tells its followers how far it has searched.
			w.consumers[step.Name].moved = clustered || step.Deliver == "last-per-subject"
		}
		w.release(0, quoted(step))
	}}}
	// Older releases want a delivery more than there are steps.
	if limit := step.maxDeliver(); limit > 0 && uint64(len(step.BackOff)) == limit {
		outcomes = append(outcomes, refusal(natswire.CodeBackOffTooLong))
	}
	return outcomes
}

func (w *world) flawsIn(step Consumer, clustered bool) []ground {
	replicas, old := max(w.config.Replicas, 1), w.consumers[step.Name]
	return []ground{
		{natswire.CodeConsumerReplicasExceed, step.Replicas > replicas},
		{natswire.CodeReplicasNotSupported, step.Replicas > 1 && !clustered},
		{natswire.CodeConsumerReplicasDiffer, step.Replicas != 0 && step.Replicas != replicas && w.config.hasRetention()},
		{natswire.CodeBackOffTooLong, step.maxDeliver() > 0 && uint64(len(step.BackOff)) > step.maxDeliver()},
		{natswire.CodeAckPendingNeedsAcks, step.Push && step.Ack == natswire.AckNone && step.MaxAckPending != nil && *step.MaxAckPending > 0},
		{natswire.CodeInvalidPolicy, step.Deliver == "last-per-subject" && len(step.Filter) == 0},
		{natswire.CodeFiltersOverlap, hasNestedFilters(step.Filter)},
		{natswire.CodeConsumerCreateFailed, old != nil && !old.settings.mayBecome(step)},
	}
}

func (w *world) queueFlawsIn(step Consumer) []ground {
	if w.config.Retention != natswire.RetainWorkQueue {
		return nil
	}
	hasRivals, collides := false, false
	for name, other := range w.consumers {
		if name != step.Name {
			hasRivals, collides = true, collides || filtersOverlap(step.Filter, other.settings.Filter)
		}
	}
	return []ground{
		{natswire.CodePullNeedsAcks, step.Ack == natswire.AckNone && !step.Push},
		{natswire.CodeQueueNeedsExplicitAcks, step.ackPolicy() != natswire.AckExplicit},
		{natswire.CodeQueueNeedsDeliverAll, step.start() != Consumer{}.start()},
		{natswire.CodeQueueHasConsumer, hasRivals && len(step.Filter) == 0},
		{natswire.CodeQueueFilterTaken, collides},
	}
}

// start is where a consumer begins, in a form that can be compared.
type start struct {
	policy string
	seq    uint64
	time   Moment
	byTime bool
}

func (c Consumer) start() start {
	if c.StartTime != nil {
		return start{time: *c.StartTime, byTime: true}
	}
	return start{policy: cmp.Or(c.Deliver, "all"), seq: c.StartSeq}
}

func (c Consumer) mayBecome(next Consumer) bool {
	return c.start() == next.start() && c.ackPolicy() == next.ackPolicy() && c.Push == next.Push
}

func hasNestedFilters(filters []string) bool {
	for i, outer := range filters {
		for k, inner := range filters {
			if i != k && natswire.Matches(outer, inner) && (strings.HasSuffix(outer, ">") || !strings.HasSuffix(inner, ">")) {
				return true
			}
		}
	}
	return false
}

// filtersOverlap takes no filter for one that covers everything.
func filtersOverlap(some, others []string) bool {
	return len(some) == 0 || len(others) == 0 || slices.ContainsFunc(some, func(one string) bool {
		return slices.ContainsFunc(others, func(other string) bool { return natswire.Overlap(one, other) })
	})
}

func (w *world) newConsumer(request Request) *consumer {
	step := request.Step.(Consumer)
	c := &consumer{settings: step, echo: request.Config, next: 1, marks: map[uint64]mark{}, open: map[uint64]debt{}, stalledAt: never}
	switch {
	case step.StartSeq != 0:
		c.next = step.StartSeq
	case step.StartTime != nil:
		c.next = w.firstSince(request.StartTime)
		if step.StartTime.Offset > 0 {
			c.optionalUntil = request.Returned + int64(step.StartTime.Offset)
		}
	case step.Deliver == "new":
		c.next = w.lastSeq + 1
	case step.Deliver == "last" && len(step.Filter) == 0:
		// It is the last that was added, even if that is gone.
		c.next = max(1, w.lastSeq)
	case step.Deliver == "last":
		for _, e := range w.from(0) {
			if c.matches(e.Subject) {
				c.next = e.Seq
			}
		}
	case step.Deliver == "last-per-subject":
		for subject, places := range w.bySubject {
			for _, place := range allButNewest(places, 1) {
				if c.matches(subject) {
					c.marks[w.entries[place].Seq] = superseded
				}
			}
		}
	}
	c.begin = min(c.next, w.lastSeq+1)
	return c
}

// firstSince goes by the timestamps of the reading that a driver makes first.
func (w *world) firstSince(stamp int64) uint64 {
	for _, e := range w.from(0) {
		if w.stamps[e.Seq] >= stamp {
			return e.Seq
		}
	}
	return w.lastSeq + 1
}

func (w *world) reconfigure(c *consumer, request Request) {
	before := *c
	c.settings, c.echo = request.Step.(Consumer), request.Config
	if !slices.Equal(before.settings.Filter, c.settings.Filter) {
		c.moved = true
		for _, e := range w.from(c.next) {
			if !before.matches(e.Subject) && c.marks[e.Seq] == unmarked {
				c.marks[e.Seq] = optional
			}
		}
	}
	for seq, d := range c.open {
		d.unsure = (before.isLast(d) || c.isLast(d)) && before.settings.maxDeliver() != c.settings.maxDeliver() || d.unsure
		if before.wait(1) != c.wait(1) || before.wait(d.attempts) != c.wait(d.attempts) {
			d.earliest, d.latest = 0, max(d.latest, request.Returned)+c.wait(d.attempts)
		}
		c.open[seq] = d
	}
}

func (w *world) deleteConsumerOutcomes(step DeleteConsumer) []outcome {
	if w.consumers[step.Name] == nil {
		return []outcome{refusal(natswire.CodeConsumerNotFound)}
	}
	return []outcome{{effect: func(w *world) {
		delete(w.consumers, step.Name)
		w.release(0, quoted(step))
	}}}
}

// answer applies an ack, a nak, a term or a report of progress.
func (w *world) answer(request Request) {
	ack, _ := asAck(request.Step)
	c := w.consumers[ack.Name]
	if c == nil {
		return
	}
	d, isOpen := c.open[ack.Seq]
	sent, returned := request.Sent, latestReturn(request)
	// Its timer may have fired before the server heard of the request.
	mayBeDue := d.earliest <= returned
	switch step := request.Step.(type) {
	case Nak:
		if !mayBeDue || !c.isLast(d) {
			d.earliest = sent + int64(step.Delay)
		}
		d.latest, d.queued = returned+int64(step.Delay), step.Delay == 0
	case Progress:
		if !mayBeDue {
			d.earliest = sent + c.wait(d.attempts)
		}
		d.latest = returned + c.wait(d.attempts)
	default:
		w.acknowledge(c, ack.Seq, quoted(step))
		return
	}
	if isOpen {
		c.open[ack.Seq] = d
	}
}

func (w *world) acknowledge(c *consumer, seq uint64, by string) {
	if _, isOpen := c.open[seq]; isOpen {
		w.settle(c, seq, by)
	}
	if c.settings.Ack != natswire.AckAll {
		return
	}
	for earlier := range c.open {
		if earlier < seq {
			w.settle(c, earlier, by)
		}
	}
}
