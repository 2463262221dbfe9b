package jetstream

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/conform/conform/internal/natswire"
)

// ledger is what a consumer has delivered, and what became of it.
type ledger struct {
	delivered, floor natswire.SequencePair
	// seen is the sequence up to which it has no first delivery to make.
	seen uint64
	// outstanding is sorted by sequence.
	outstanding []unacked
	// again lists the outstanding messages that are due, in the order that they fell due.
	again []uint64
	// exhausted holds, sorted, the messages that reached max_deliver with no ack.
	exhausted []unacked
}

type unacked struct {
	seq     uint64
	subject string
	// before is how far the consumer had got when this was first delivered.
	before     natswire.SequencePair
	deliveries int
	// since is when the wait for its ack began. A nak puts nakDue in place of that wait.
	since, nakDue time.Time
	due           bool
	// ghost says that a bug keeps it outstanding although it is removed.
	ghost bool
}

// find returns nil unless the message is outstanding.
func (l *ledger) find(seq uint64) (at int, u *unacked) { return search(l.outstanding, seq) }

func search(list []unacked, seq uint64) (at int, u *unacked) {
	at, found := slices.BinarySearchFunc(list, seq, func(u unacked, seq uint64) int { return cmp.Compare(u.seq, seq) })
	if !found {
		return at, nil
	}
	return at, &list[at]
}

func (l *ledger) isExhausted(seq uint64) bool {
	_, u := search(l.exhausted, seq)
	return u != nil
}

func (l *ledger) redelivered() (count uint64) {
	for _, list := range [...][]unacked{l.outstanding, l.exhausted} {
		for i := range list {
			if list[i].deliveries > 1 {
				count++
			}
		}
	}
	return count
}

func (l *ledger) unqueue(u *unacked) {
	if u.due {
		u.due, l.again = false, without(l.again, u.seq)
	}
}

// ackWait is how long the consumer waits for an ack after so many deliveries.
func (c *consumer) ackWait(deliveries int) time.Duration {
	if steps := c.config.BackOff; len(steps) > 0 {
		return steps[min(deliveries, len(steps))-1]
	}
	return c.config.AckWait
}

// dueAt returns the zero time for a message that is due already.
func (c *consumer) dueAt(u *unacked) time.Time {
	switch {
	case u.due:
		return time.Time{}
	case !u.nakDue.IsZero():
		return u.nakDue
	}
	due := u.since.Add(max(c.ackWait(u.deliveries), time.Millisecond))
	if oldest := &c.outstanding[0]; u != oldest && len(c.config.BackOff) > 0 && c.stream.knobs.Has(backOffTimerNotReset) {
		if timer := c.dueAt(oldest); timer.After(due) {
			return timer
		}
	}
	return due
}

func (c *consumer) usedUp(u *unacked) bool {
	limit := c.config.MaxDeliver
	if limit != unlimited && c.stream.knobs.Has(maxDeliverCountsRepeats) {
		limit++
	}
	return limit != unlimited && u.deliveries >= limit
}

func (c *consumer) noticeOverdue() bool {
	var overdue []uint64
	now := c.now()
	for i := range c.outstanding {
		if u := &c.outstanding[i]; reached(c.dueAt(u), now) {
			overdue = append(overdue, u.seq)
		}
	}
	for _, seq := range overdue {
		c.fallDue(seq)
	}
	return len(overdue) > 0
}

func (c *consumer) fallDue(seq uint64) {
	_, u := c.find(seq)
	waits := c.habits.exhaustsOnNextDelivery
	if c.config.MaxDeliver == 1 {
		waits = c.stream.knobs.Has(onlyDeliveryNeverExhausts)
	}
	if c.usedUp(u) && !waits {
		c.exhaust(seq)
	} else if !u.due {
		u.due, c.again = true, append(c.again, seq)
	}
}

func (c *consumer) exhaust(seq uint64) {
	c.stream.knobs.Reach("jetstream/deliveries-exhausted")
	_, u := c.find(seq)
	spent, floor := *u, c.floor
	if c.strike(seq); !c.habits.floorPassesExhausted {
		c.floor = floor
	}
	at, _ := search(c.exhausted, seq)
	c.exhausted = slices.Insert(c.exhausted, at, spent)
}

// strike takes a message off the ledger, and reports whether it was there.
func (c *consumer) strike(seq uint64) bool {
	c.beforeChange()
	at, u := c.find(seq)
	if u == nil {
		if at, u = search(c.exhausted, seq); u != nil {
			c.exhausted = slices.Delete(c.exhausted, at, at+1)
		}
		return u != nil
	}
	c.unqueue(u)
	stalls := u.deliveries > 1 && c.stream.knobs.Has(floorStallsAfterRedelivery) || seq < c.floorRaisedTo
	if at == 0 {
		c.outstanding = c.outstanding[1:]
	} else {
		c.outstanding = slices.Delete(c.outstanding, at, at+1)
	}
	if len(c.outstanding) == 0 {
		c.floor = c.delivered
	} else if oldest := &c.outstanding[0]; at == 0 && !stalls {
		if c.floor = oldest.before; !c.habits.keepsFloorLow {
			c.floor.Stream = oldest.seq - 1
		}
	}
	return true
}

// listed returns the sequences on the ledger that a test holds for.
func (l *ledger) listed(test func(seq uint64) bool) (seqs []uint64) {
	for _, list := range [...][]unacked{l.outstanding, l.exhausted} {
		for i := range list {
			if test(list[i].seq) {
				seqs = append(seqs, list[i].seq)
			}
		}
	}
	return seqs
}

// forgetRemoved strikes the messages that the stream no longer holds.
func (c *consumer) forgetRemoved() {
	st, k := c.store(), c.stream.knobs
	removals := st.lastSeq - uint64(len(st.messages))
	if removals == c.removalsSeen {
		return
	}
	c.removalsSeen = removals
	for _, seq := range c.listed(func(seq uint64) bool { return seq <= st.lastSeq && st.get(seq) == nil }) {
		k.Reach("jetstream/unacked-message-removed")
		_, u := c.find(seq)
		if u == nil && k.Has(exhaustedOutlivesRemoval) || u != nil && (u.ghost || c.missesRemoval(u) || seq > st.firstSeq() && k.Has(holeStaysOutstanding)) {
			continue
		}
		if u != nil {
			c.ackEarlier(seq)
		}
		c.strike(seq)
	}
}

// skipPurged moves the consumers up to the stream's first sequence, as they may.
func (s *stream) skipPurged() {
	passed := max(1, s.leader.store.firstSeq()) - 1
	for _, c := range s.consumers {
		if !c.working() || c.showsOwnCopy() || passed <= c.delivered.Stream || s.rarely(2) {
			continue
		}
		c.forgetRemoved()
		c.skipTo(passed)
	}
}

func (c *consumer) skipTo(passed uint64) {
	c.seen, c.delivered.Stream, c.tally = max(c.seen, passed), passed, tally{}
	c.floor = c.delivered
}

// acknowledge takes what a client sent to a delivery's reply subject, and reports
// whether a consumer listens there.
func (c *Cluster) acknowledge(op *natswire.Op) bool {
	about, ok := natswire.ParseDelivery(op.Subject)
	if !ok {
		return false
	}
	target, _ := c.findConsumer(about.Stream, about.Consumer)
	if target == nil || !target.takesAcks() {
		return false
	}
	inbox, body := op.Reply, bytes.Clone(op.Payload)
	return target.submit(func() { target.takeAck(about, body, inbox) })
}

func (c *consumer) takeAck(of natswire.Delivery, body []byte, inbox string) {
	c.lastActive = c.now()
	seq, k, confirms := of.StreamSeq, c.stream.knobs, true
	is := func(verb string) bool { return bytes.HasPrefix(body, []byte(verb)) }
	switch {
	case is(natswire.AckAndNext):
		c.settle(seq)
		c.takePull(inbox, body[len(natswire.AckAndNext):])
		return
	case is(natswire.Nak):
		c.nak(seq, nakDelay(body[len(natswire.Nak):]))
	case is(natswire.Term) && k.Has(termTakenAsNak):
		c.nak(seq, 0)
	case len(body) == 0, string(body) == natswire.Ack, string(body) == "+OK", is(natswire.Term):
		confirms = c.ignoresAck(of.ConsumerSeq) || c.settle(seq)
	case string(body) == natswire.Progress:
		if _, u := c.find(seq); u != nil && !k.Has(progressIgnored) {
			k.Reach("jetstream/ack-wait-renewed")
			c.beforeChange()
			u.since, u.nakDue = c.now().Add(c.stream.lateness()), time.Time{}
		}
	}
	if confirms {
		c.stream.cluster.respond(inbox, nil, nil)
	}
}

// settle returns false for a message that the consumer has not come to.
func (c *consumer) settle(seq uint64) bool {
	if seq > c.seen {
		return false
	}
	seqs := []uint64{seq}
	if c.config.AckPolicy == natswire.AckAll {
		seqs = c.listed(func(other uint64) bool {
			return other <= seq && !c.sparesExhausted(other, seq)
		})
	}
	outstanding := len(c.outstanding)
	for _, seq := range seqs {
		if c.strike(seq) {
			c.stream.noteSettled(seq)
		}
	}
	if len(c.outstanding) < outstanding {
		c.ackedFloor = c.floor.Stream
	}
	return true
}

// nakDelay takes a delay that it cannot read for none.
func nakDelay(argument []byte) time.Duration {
	var asked natswire.NakDelay
	if json.Unmarshal(argument, &asked) != nil {
		asked.Delay, _ = time.ParseDuration(string(bytes.TrimSpace(argument)))
	}
	return asked.Delay
}

func (c *consumer) nak(seq uint64, delay time.Duration) {
	_, u := c.find(seq)
	if u == nil || seq < c.floorRaisedTo && u.deliveries == 1 {
		return
	}
	s := c.stream
	if delay <= 0 {
		s.knobs.Reach("jetstream/nak")
		c.fallDue(seq)
		return
	}
	s.knobs.Reach("jetstream/nak-with-delay")
	c.beforeChange()
	c.unqueue(u)
	if u.nakDue = c.now().Add(delay).Add(s.lateness()); s.knobs.Has(nakDelayPlusBackOff) {
		u.nakDue = u.nakDue.Add(c.ackWait(u.deliveries) - c.config.AckWait)
	}
}
