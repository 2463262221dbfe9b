package jetstream

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/natswire"
)

// timerSkew allows for the rates of the kit's clock and the server's.
const timerSkew = 5 * time.Millisecond

// Pulled judges what a consumer delivered. If it returns false, that is wrong, and
// the judge needs a reading to tell whether the stream is to blame.
func (j *Judge) Pulled(round Round) bool {
	defer conformance.Log(j.history, pulled{round})()
	j.reach(round.Returned)
	j.history.Exercise(deliveriesArrive)
	j.history.Exercise(deliveriesRight)
	j.history.Exercise(consumerLimitsHold)
	fault := j.roundFault(round)
	if fault != nil {
		fault.Frames = j.consumerFrames(round.Step.Name)
	}
	j.suspect(fault)
	return fault == nil
}

// keepFitting drops the worlds in which a consumer has a fault. If that would be
// all, it keeps them and returns the fault in the first.
func (j *Judge) keepFitting(name string, faultIn func(*world, *consumer) *verdict) (first *verdict) {
	var fitting []*world
	for _, w := range j.worlds {
		if c := w.consumers[name]; c != nil {
			fault := faultIn(w, c)
			if first = cmp.Or(first, fault); fault == nil {
				fitting = append(fitting, w)
			}
		}
	}
	if fitting == nil {
		return first
	}
	j.adopt(fitting)
	return nil
}

func (j *Judge) consumerFrames(name string) []conformance.Message {
	const shown, searched = 6, 64
	frames := slices.Compact(j.history.Latest(searched, func(frame conformance.Frame) bool {
		return natswire.Mentions(frame.Bytes, j.name+"."+name) && !bytes.Contains(frame.Bytes, []byte(natswire.APIConsumerInfo))
	}))
	return frames[max(0, len(frames)-shown):]
}

func (c *consumer) fault(rule *conformance.Rule, what, expected, actual string) *verdict {
	return &verdict{rule, conformance.Finding{Message: "consumer " + c.settings.Name + " " + what, Expected: expected, Actual: actual}}
}

func (j *Judge) roundFault(round Round) *verdict {
	name := round.Step.Name
	for _, handed := range round.Messages {
		if isMarker(handed.Message) && !j.everHeld(handed.Message) {
			j.elapse()
		}
		if handed.Delivery.Attempt > 1 {
			j.history.Exercise(redeliveryWaits)
		}
		fault := j.keepFitting(name, func(w *world, c *consumer) *verdict {
			// Only a change of leader shows that every replica of such a stream has evicted it.
			return w.take(c, handed, round.Sent, func(r *removal) bool { return j.clustered && w.config.hasRetention() && r.isLimit })
		})
		if fault = cmp.Or(fault, j.times.sight("consumer "+name, handed.Message.Seq, handed.Delivery.Time)); fault != nil || j.lostTrack {
			return fault
		}
	}
	return j.keepFitting(name, func(w *world, c *consumer) *verdict { return w.endRound(c, round) })
}

func (c *consumer) batchFault(step Pull, count int) *verdict {
	if step.Batch > 0 && count > step.Batch {
		return c.fault(consumerLimitsHold, "delivers more than "+quoted(step)+" asks for", strconv.Itoa(step.Batch), strconv.Itoa(count))
	}
	return nil
}

func (w *world) endRound(c *consumer, round Round) *verdict {
	if batch := round.Step.Batch; batch > 0 && len(round.Messages) >= batch {
		return c.batchFault(round.Step, len(round.Messages))
	}
	for seq, d := range c.open {
		d.spent = d.spent || c.isLast(d) && d.latest <= round.Returned
		c.open[seq] = d
	}
	return w.endingFault(c, round)
}

// endingFault is for a round that ended short of its batch.
func (w *world) endingFault(c *consumer, round Round) *verdict {
	if round.Status == 0 {
		return nil
	}
	want, also := natswire.StatusTimeout, 0
	if round.Step.NoWait {
		if e := w.firstOwed(c, round.Returned); e != nil && w.hasRoom(c, 0) {
			return c.fault(deliveriesArrive, "ends "+quoted(round.Step)+" with a message left", nameSeqs([]Message{e.Message}), "status "+strconv.Itoa(round.Status))
		}
		// A replicated consumer may have deliveries to confirm when it reaches the end.
		if want = natswire.StatusNotFound; len(round.Messages) > 0 && cmp.Or(c.settings.Replicas, w.config.Replicas) > 1 {
			also = natswire.StatusTimeout
		}
	}
	if round.Status == want || round.Status == also {
		return nil
	}
	return c.fault(correctReply, "ends "+quoted(round.Step)+" with the wrong status", strconv.Itoa(want), strconv.Itoa(round.Status))
}

// take is told which removals the consumer's node may not have made yet.
func (w *world) take(c *consumer, handed Handed, sent int64, mayLag func(*removal) bool) *verdict {
	message, about := handed.Message, handed.Delivery
	name := nameSeqs([]Message{message})
	d, isOpen := c.open[message.Seq]
	removed := w.removalOf(message.Seq)
	switch {
	case !w.everHeld(message):
		return c.fault(deliveriesRight, "delivers a message that the stream never held", "one of "+describeSeqs(seqsOf(w.messages())), describeMessage(message))
	case c.marks[message.Seq] == settled:
		return c.wentBack("delivers "+name+" again, although it was settled", "no further delivery", fmt.Sprint("delivery ", about.Attempt))
	case removed != nil && !mayLag(removed):
		return c.fault(deliveriesRight, "delivers "+name+", which was removed by "+removed.by, "one of "+describeSeqs(seqsOf(w.messages())), name)
	}
	fault := w.firstDeliveryFault(c, handed)
	if isOpen {
		fault = c.redeliveryFault(d, handed)
	}
	if fault = cmp.Or(fault, c.numberingFault(d, handed)); fault != nil {
		return fault
	}
	wait := c.wait(about.Attempt)
	c.open[message.Seq] = debt{attempts: about.Attempt, earliest: max(sent, d.earliest) + wait - int64(timerSkew), latest: handed.Received + wait}
	c.deliveries, c.reached, c.next = about.Number, max(c.reached, message.Seq), max(c.next, message.Seq+1)
	if c.settings.Ack == natswire.AckNone {
		c.unreplicated = cmp.Or(c.settings.Replicas, w.config.Replicas) > 1
		w.settle(c, message.Seq, "its delivery to "+c.settings.Name)
	}
	return nil
}

func (w *world) firstDeliveryFault(c *consumer, handed Handed) *verdict {
	if _, isOpen := c.open[handed.Message.Seq]; isOpen {
		return nil
	}
	name, expected := nameSeqs([]Message{handed.Message}), "nothing"
	owed := w.firstOwed(c, handed.Received)
	if owed != nil {
		expected = nameSeqs([]Message{owed.Message})
	}
	outstanding := 0
	for seq := range c.open {
		if len(c.open) >= c.room && w.isOutstanding(c, seq, handed.Received) {
			outstanding++
		}
	}
	switch e := (&entry{Message: handed.Message}); {
	case !c.matches(e.Subject):
		return c.fault(deliveriesRight, "delivers a message outside its filter", expected, name)
	case !c.mayDeliver(e):
		return c.fault(deliveriesRight, "delivers a message from before its position", expected, name)
	case owed != nil && owed.Seq < e.Seq:
		return c.fault(deliveriesArrive, "passes over a message", expected, name)
	case c.room > 0 && outstanding >= c.room:
		return c.fault(consumerLimitsHold, "delivers a new message at its max-ack-pending", fmt.Sprintf("nothing while %d are outstanding", outstanding), name)
	}
	return nil
}

func (c *consumer) redeliveryFault(d debt, handed Handed) *verdict {
	name := nameSeqs([]Message{handed.Message})
	if limit := c.settings.maxDeliver(); limit > 0 && d.attempts >= limit {
		return c.fault(consumerLimitsHold, "delivers "+name+" beyond its max-deliver", fmt.Sprint(limit), fmt.Sprint(d.attempts+1))
	}
	if early := time.Duration(d.earliest - handed.Received); early > timerSkew {
		return c.fault(redeliveryWaits, fmt.Sprintf("delivers %s again at least %s too early", name, early.Round(time.Millisecond)), "nothing yet", name)
	}
	return nil
}

// numberingFault allows for deliveries that were counted, and lost in a fault.
func (c *consumer) numberingFault(d debt, handed Handed) *verdict {
	name, about := nameSeqs([]Message{handed.Message}), handed.Delivery
	mayHaveRisen := d.attempts > 0 && d.earliest == 0
	switch {
	case about.Attempt != d.attempts+1 && (!mayHaveRisen || about.Attempt <= d.attempts):
		return c.fault(deliveriesRight, "gives "+name+" the wrong count of deliveries", fmt.Sprint(d.attempts+1), fmt.Sprint(about.Attempt))
	case about.Number != c.deliveries+1 && (!c.shaken || about.Number <= c.deliveries):
		return c.fault(deliveriesRight, "gives "+name+" the wrong consumer sequence", fmt.Sprint(c.deliveries+1), fmt.Sprint(about.Number))
	}
	return nil
}

// firstOwed returns the next message that must have a first delivery, or nil.
func (w *world) firstOwed(c *consumer, now int64) *entry {
	for _, e := range w.from(c.next) {
		if c.owes(e) && !w.mayGo(e, now) {
			return e
		}
	}
	return nil
}

// hasRoom reports whether max-ack-pending must let a new message through. Those
// that have run out of deliveries by spentBy take no room.
func (w *world) hasRoom(c *consumer, spentBy int64) bool {
	taken := 0
	for seq, d := range c.open {
		if w.entryOf(seq) != nil && (d.unsure || !c.isLast(d) || d.latest > spentBy) {
			taken++
		}
	}
	return c.room <= 0 || taken < c.room
}

// nextDue returns by when a waiting pull must next get a message, and which. Seq
// is 0 if only the end of a last delivery falls due.
func (w *world) nextDue(c *consumer, now int64) (by int64, seq uint64) {
	if e := w.firstOwed(c, now); e != nil && w.hasRoom(c, now) {
		return 0, e.Seq
	}
	by = never
	for _, open := range slices.Sorted(maps.Keys(c.open)) {
		d, e := c.open[open], w.entryOf(open)
		if e == nil || w.mayGo(e, now) || d.spent || !c.matches(e.Subject) || d.latest >= by {
			continue
		}
		if by, seq = d.latest, open; c.isLast(d) {
			seq = 0
		}
	}
	return by, seq
}

// NextDue returns by when a pull that waits on a consumer must next get a message,
// or see one run out of deliveries. It may lie in the past, or never come.
func (j *Judge) NextDue(name string, now int64) (latest int64) {
	for _, w := range j.worlds {
		if c := w.consumers[name]; c != nil {
			by, _ := w.nextDue(c, now)
			latest = max(latest, by)
		}
	}
	return latest
}

// Starved says that pull after pull has ended empty, for seconds, while a message
// was due. A reading should follow, in case the stream has lost it.
func (j *Judge) Starved(name string, now int64) {
	defer conformance.Log(j.history, starved{name, now})()
	j.suspect(j.keepFitting(name, func(w *world, c *consumer) *verdict {
		by, seq := w.nextDue(c, now)
		if seq == 0 || by > now {
			return nil
		}
		message, _ := w.stored(seq)
		what := "does not deliver " + nameSeqs([]Message{message})
		if by > 0 {
			what += " again, although that is due"
		}
		fault := c.fault(deliveriesArrive, what, fmt.Sprintf("delivery %d of sequence %d", c.open[seq].attempts+1, seq), "nothing")
		fault.Frames = j.consumerFrames(name)
		return fault
	}))
}

// PullIgnored says that a consumer which goes on answering has left a pull with
// neither its messages nor a status.
func (j *Judge) PullIgnored(step Pull) {
	defer conformance.Log(j.history, pullIgnored{step})()
	j.fail(verdict{requestsAnswered, conformance.Finding{
		Message: "no end to " + quoted(step) + ", while the consumer went on answering other requests", Expected: "a status", Actual: "silence",
		Frames: j.consumerFrames(step.Name),
	}})
}

// ConsumerStalled says that a consumer is gone or has no leader, although its
// stream answers.
func (j *Judge) ConsumerStalled(name, what string) {
	defer conformance.Log(j.history, consumerStalled{name, what})()
	j.fail(verdict{deliveriesArrive, conformance.Finding{
		Message: "consumer " + name + " cannot be reached", Expected: "a leader, with every running replica current", Actual: what, Frames: j.consumerFrames(name),
	}})
}
