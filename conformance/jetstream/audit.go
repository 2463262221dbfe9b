package jetstream

import (
	"cmp"
	"fmt"

	"github.com/conform/conform/conformance"
)

// consumerOpened judges the reply that created or changed a consumer. Its counters
// may lag, and are left to an audit.
func (j *Judge) consumerOpened(state ConsumerState) *verdict {
	return j.keepFitting(state.Name, func(_ *world, c *consumer) *verdict {
		c.room = state.MaxAckPending
		return c.settingsFault(state)
	})
}

func (c *consumer) settingsFault(state ConsumerState) *verdict {
	return echoFault("consumer "+c.settings.Name, c.echo, state.Config)
}

// Audit reports whether a consumer's counters are right. They may lag, so wrong ones
// are a finding only if they are final.
func (j *Judge) Audit(state ConsumerState, final bool) bool {
	defer conformance.Log(j.history, audited{state, final})()
	j.reach(state.Returned)
	j.history.Exercise(consumerCountersAgree)
	for _, w := range j.worlds {
		if c := w.consumers[state.Name]; c != nil {
			if c.leader != "" && c.leader != state.Leader {
				j.shake(state.Name)
			}
			if c.leader = state.Leader; len(c.open) < int(c.deliveries) {
				j.history.Exercise(acksHold)
			}
		}
	}
	// The count of deliveries tells whether a pull with no answer was served, and so which fault is the true one.
	var truest *verdict
	fault := j.keepFitting(state.Name, func(w *world, c *consumer) *verdict {
		if fault := w.auditFault(c, state); fault != nil {
			if c.deliveries == state.Deliveries {
				truest = cmp.Or(truest, fault)
			}
			return fault
		}
		c.resume(state)
		return nil
	})
	if fault != nil && final {
		fault = cmp.Or(truest, fault)
		fault.Frames = j.consumerFrames(state.Name)
		j.fail(*fault)
	}
	return fault == nil
}

// resume lets a process that has taken over start every timer anew.
func (c *consumer) resume(state ConsumerState) {
	if c.unreplicated = false; !c.shaken {
		return
	}
	for seq, d := range c.open {
		d.latest, d.unsure = max(d.latest, state.Returned+c.wait(d.attempts)), d.unsure || state.Deliveries > c.deliveries
		c.open[seq] = d
	}
	c.shaken, c.deliveries = false, state.Deliveries
}

// span is the values that a counter may rightly have.
type span struct{ least, most uint64 }

func (s *span) count(surely, maybe bool) {
	if surely {
		s.least++
	}
	if surely || maybe {
		s.most++
	}
}

func (s span) String() string {
	switch s.most {
	case s.least:
		return fmt.Sprint(s.least)
	case never:
		return fmt.Sprintf("%d or more", s.least)
	}
	return fmt.Sprintf("%d to %d", s.least, s.most)
}

func (w *world) auditFault(c *consumer, state ConsumerState) *verdict {
	deliveries := span{c.deliveries, c.deliveries}
	if c.shaken && len(c.open) > 0 {
		deliveries.most = never
	}
	var pending span
	for _, e := range w.from(c.next) {
		pending.count(c.owes(e) && !w.mayGo(e, state.Returned), c.mayDeliver(e))
	}
	if w.config.MarkerTTL > 0 && w.isExpiring(state.Returned) {
		pending.most = never
	}
	ackPending, redelivered := w.openCounts(c, state)
	if c.shaken && (state.Deliveries < c.deliveries || state.AckPending > ackPending.most) {
		return c.wentBack("has gone back on what it delivered, or on an ack that it confirmed",
			fmt.Sprintf("%s delivered, %s outstanding", deliveries, ackPending), fmt.Sprintf("%d delivered, %d outstanding", state.Deliveries, state.AckPending))
	}
	for _, counter := range []struct {
		name   string
		legal  span
		actual uint64
	}{
		{"delivered.consumer_seq", deliveries, state.Deliveries},
		{"num_ack_pending", ackPending, state.AckPending},
		{"num_pending", pending, state.Pending},
		{"num_redelivered", redelivered, state.Redelivered},
		{"delivered.stream_seq", w.position(c, state.Returned), state.Delivered},
		{"ack_floor.stream_seq", w.floor(c, state), state.Floor},
		{"ack_floor.consumer_seq", span{0, state.Deliveries}, state.FloorDeliveries},
	} {
		if counter.actual < counter.legal.least || counter.actual > counter.legal.most {
			return c.fault(consumerCountersAgree, "reports the wrong "+counter.name, counter.legal.String(), fmt.Sprint(counter.actual))
		}
	}
	return c.settingsFault(state)
}

// openCounts allows that only a pull finds out that a message which has come again
// has run out of deliveries.
func (w *world) openCounts(c *consumer, state ConsumerState) (ackPending, redelivered span) {
	for seq, d := range c.open {
		e := w.entryOf(seq)
		if e == nil {
			continue
		}
		exhausted := c.settings.maxDeliver() == 1 && d.attempts == 1 && !d.queued && !d.unsure && !c.shaken && d.latest <= state.Asked
		ackPending.count(w.isOutstanding(c, seq, state.Returned), !exhausted)
		redelivered.count(d.attempts > 1 && !d.unsure && !w.mayGo(e, state.Returned) && c.matches(e.Subject), d.attempts > 1 || c.isLast(d))
	}
	return ackPending, redelivered
}

// position may pass what the consumer had no use for, once more than deliveries
// have had a say in it.
func (w *world) position(c *consumer, now int64) span {
	if c.deliveries > 0 && !c.moved && len(w.purges) == 0 && w.removals() == 0 && !w.config.HasWindows() {
		return span{c.reached, c.reached}
	}
	if e := w.firstOwed(c, now); e != nil {
		return span{c.reached, e.Seq - 1}
	}
	// The last sequence of these may move by itself.
	if w.config.Mirror != "" || w.config.MarkerTTL > 0 {
		return span{c.reached, never}
	}
	return span{c.reached, max(w.lastSeq, c.next-1)}
}

// floor is at least the end of the settled prefix, and below all that is outstanding.
func (w *world) floor(c *consumer, state ConsumerState) span {
	floor, blocked := span{0, state.Delivered}, c.stalledAt
	for seq, d := range c.open {
		if w.isOutstanding(c, seq, state.Returned) {
			floor.most = min(floor.most, seq-1)
		}
		if w.entryOf(seq) != nil || c.isLast(d) {
			blocked = min(blocked, seq)
		}
	}
	for seq, mark := range c.marks {
		if mark == settled && seq < blocked {
			floor.least = max(floor.least, seq)
		}
	}
	return floor
}
