package jetstream

import (
	"strconv"
	"time"

	"github.com/conform/conform/internal/natswire"
)

// deliveryWindow is how far a consumer runs ahead of its slowest listener. It
// does the work of flow control, so no client is ever asked to answer for that.
const deliveryWindow = 256 << 10

type audience struct {
	present bool
	// room is how many bytes more it can be sent.
	room int
}

func (c *consumer) audience(subject string) audience {
	a := audience{room: deliveryWindow}
	for _, sub := range c.stream.cluster.appendListeners(make([]*subscription, 0, usualListeners), subject, nil) {
		a.present = a.present || !c.pushes() || sub.queue == c.config.DeliverGroup
		a.room = min(a.room, deliveryWindow-sub.session.backlog())
	}
	return a
}

func (c *consumer) atCap() bool {
	limit := c.config.MaxAckPending
	if limit > 0 && c.stream.knobs.Has(ackPendingOneOver) {
		return len(c.outstanding) > limit
	}
	return limit > 0 && len(c.outstanding) >= limit
}

// next returns the message to deliver, or nil. It is not used up until it is sent.
func (c *consumer) next() *message {
	st, k := c.store(), c.stream.knobs
	for len(c.again) > 0 {
		seq := c.again[0]
		if c.habits.shufflesRedeliveries {
			seq = c.again[k.Choose(len(c.again))]
		}
		_, u := c.find(seq)
		switch m := st.get(seq); {
		case seq > st.lastSeq:
			return nil
		case m == nil:
			c.strike(seq)
		case c.usedUp(u):
			c.exhaust(seq)
		default:
			return m
		}
	}
	if c.atCap() {
		k.Reach("jetstream/ack-pending-at-limit")
		return nil
	}
	for _, m := range st.after(c.seen) {
		if (c.wants(m) || c.stillPicked(m)) && !c.mislaysPick(m, latestPickDropped) {
			return m
		}
		c.pass(m)
	}
	return nil
}

// wrap returns the next message as a client gets it.
func (c *consumer) wrap(m *message) natswire.Op {
	about := natswire.Delivery{
		Stream: c.stream.config.Name, Consumer: c.name, Attempt: 1, StreamSeq: m.Seq, ConsumerSeq: c.delivered.Consumer + 1,
		UnixNano: uint64(m.Time.UnixNano()), Pending: c.pending(),
	}
	if _, u := c.find(m.Seq); u != nil {
		about.Attempt += uint64(u.deliveries)
	} else {
		about.Pending -= min(about.Pending, 1)
		if c.mislaysPick(m, latestPickRequeued) {
			about.Attempt++
		}
	}
	op := natswire.Op{Subject: m.Subject, Header: m.Header, Payload: m.Data, Reply: about.Subject()}
	if c.config.HeadersOnly {
		op.Header, op.Payload = m.Header.With("Nats-Msg-Size", strconv.Itoa(len(m.Data))), nil
	}
	return op
}

// weight is what a delivery counts toward a pull's max_bytes.
func weight(op *natswire.Op) int {
	return len(op.Subject) + len(op.Reply) + len(op.Header) + len(op.Payload)
}

// send enters a delivery in the ledger, and then makes it.
func (c *consumer) send(subject string, m *message, op natswire.Op) {
	s := c.stream
	c.beforeChange()
	c.lastSent = c.now()
	before := c.delivered
	c.delivered.Consumer++
	_, u := c.find(m.Seq)
	if u != nil {
		s.knobs.Reach("jetstream/redelivered")
		c.unqueue(u)
	} else {
		c.pass(m)
		if c.delivered.Stream = m.Seq; c.takesAcks() {
			c.outstanding = append(c.outstanding, unacked{seq: m.Seq, subject: m.Subject, before: before})
			u = &c.outstanding[len(c.outstanding)-1]
		}
	}
	if u != nil {
		u.deliveries, u.since, u.nakDue = u.deliveries+1, c.lastSent.Add(s.lateness()), time.Time{}
	} else {
		c.floor = c.delivered
		if !s.openedPlain || len(c.peers) > 1 || s.config.Retention == natswire.RetainLimits || !strikes(s.knobs, lateInterestMissesDeliveries) {
			s.noteSettled(m.Seq)
		}
	}
	s.cluster.deliver(subject, nil, op)
}

func (c *consumer) push() (progressed bool) {
	subject := c.config.DeliverSubject
	a := c.audience(subject)
	if a.present != c.heard {
		c.heard, c.lastActive, c.lastSent = a.present, c.now(), c.now()
	}
	for a.present && a.room > 0 {
		m := c.next()
		if m == nil {
			break
		}
		op := c.wrap(m)
		c.send(subject, m, op)
		a.room, progressed = a.room-weight(&op), true
	}
	if reached(c.heartbeatAt(), c.now()) {
		c.sendHeartbeat(subject)
		c.lastSent, progressed = c.now(), true
	}
	return progressed
}

// heartbeatAt is for a push consumer, and otherwise the zero time.
func (c *consumer) heartbeatAt() time.Time {
	if !c.heard || c.config.Heartbeat == 0 {
		return time.Time{}
	}
	return c.lastSent.Add(c.config.Heartbeat)
}

func (c *consumer) sendHeartbeat(subject string) {
	header := natswire.StatusHeader(natswire.StatusControl, "Idle Heartbeat").
		With("Nats-Last-Consumer", strconv.FormatUint(c.delivered.Consumer, 10)).
		With("Nats-Last-Stream", strconv.FormatUint(c.delivered.Stream, 10))
	c.stream.cluster.respond(subject, header, nil)
}
