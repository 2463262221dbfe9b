package jetstream

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/conform/conform/internal/natswire"
)

const (
	// deliveryWindow is how far a consumer runs ahead of its slowest listener.
	deliveryWindow           = 256 << 10
	defaultInactiveThreshold = 5 * time.Second
)

// consumer pushes the contents of one replica to a subject, each message once.
type consumer struct {
	name    string
	config  *natswire.ConsumerConfig
	host    *replica
	filters []string

	delivered natswire.SequencePair
	// seen is the sequence up to which it has nothing left to deliver.
	seen uint64
	// superseded holds the sequences that last_per_subject passes over.
	superseded map[uint64]bool

	// due is when it next sends a heartbeat if heard, and else when it expires.
	due   time.Time
	heard bool
}

// newConsumer returns false for an unknown deliver policy.
func newConsumer(name string, config *natswire.ConsumerConfig, host *replica) (*consumer, bool) {
	c := &consumer{name: name, config: config, host: host, filters: config.FilterSubjects}
	if len(c.filters) == 0 {
		c.filters = []string{cmp.Or(config.FilterSubject, ">")}
	}
	st := &host.store
	switch config.DeliverPolicy {
	case "all":
		c.seen = max(1, st.firstSeq()) - 1
	case "new":
		c.seen = st.lastSeq
	case "by_start_sequence":
		c.seen = max(1, config.StartSeq) - 1
	case "last":
		for _, filter := range c.filters {
			if m := st.last(filter); m != nil {
				c.seen = max(c.seen, m.Seq-1)
			}
		}
	case "last_per_subject":
		c.superseded = supersededIn(st.messages)
	default:
		return nil, false
	}
	c.delivered.Stream = c.seen
	c.resetTimer()
	return c, true
}

func supersededIn(messages []*message) map[uint64]bool {
	superseded, hasNewer := map[uint64]bool{}, map[string]bool{}
	for _, m := range slices.Backward(messages) {
		superseded[m.Seq], hasNewer[m.Subject] = hasNewer[m.Subject], true
	}
	return superseded
}

func (c *consumer) remove() { c.host.stream.consumers = without(c.host.stream.consumers, c) }

func (c *consumer) wants(m *message) bool {
	return matchesAny(c.filters, m.Subject) && !c.superseded[m.Seq]
}

func (c *consumer) unseen() []*message {
	at, found := c.host.store.position(c.seen)
	if found {
		at++
	}
	return c.host.store.messages[at:]
}

func (c *consumer) pending() (count uint64) {
	for _, m := range c.unseen() {
		if c.wants(m) {
			count++
		}
	}
	return count
}

func (c *consumer) resetTimer() {
	now := c.host.stream.cluster.now()
	switch {
	case !c.heard:
		c.due = now.Add(cmp.Or(c.config.InactiveThreshold, defaultInactiveThreshold))
	case c.config.Heartbeat > 0:
		c.due = now.Add(c.config.Heartbeat)
	default:
		c.due = time.Time{}
	}
}

func (s *stream) serveConsumers() bool { return slices.ContainsFunc(s.consumers, (*consumer).step) }

func (c *consumer) step() bool {
	cluster := c.host.stream.cluster
	listeners := cluster.appendListeners(make([]*subscription, 0, usualListeners), c.config.DeliverSubject, nil)
	if heard := len(listeners) > 0; heard != c.heard {
		c.heard = heard
		c.resetTimer()
	}
	room := deliveryWindow
	for _, sub := range listeners {
		room = min(room, deliveryWindow-sub.session.backlog())
	}
	switch {
	case c.heard && room > 0 && c.seen < c.host.store.lastSeq:
		c.push(room)
	case c.due.IsZero() || cluster.now().Before(c.due):
		return false
	case c.heard:
		c.sendHeartbeat()
	default:
		c.remove()
	}
	return true
}

func (c *consumer) push(room int) {
	pending := c.pending()
	for _, m := range c.unseen() {
		if room <= 0 {
			return
		}
		if c.seen = m.Seq; c.wants(m) {
			pending--
			room -= int(c.host.store.size(m))
			c.send(m, pending)
		}
	}
	c.seen = c.host.store.lastSeq
}

func (c *consumer) send(m *message, pending uint64) {
	s := c.host.stream
	c.delivered = natswire.SequencePair{Consumer: c.delivered.Consumer + 1, Stream: m.Seq}
	op := natswire.Op{Subject: m.Subject, Header: m.Header, Payload: m.Data, Reply: natswire.Delivery{
		Stream: s.config.Name, Consumer: c.name, Attempt: 1, StreamSeq: m.Seq, ConsumerSeq: c.delivered.Consumer,
		UnixNano: uint64(m.Time.UnixNano()), Pending: pending,
	}.Subject()}
	if c.config.HeadersOnly {
		op.Header, op.Payload = m.Header.With("Nats-Msg-Size", strconv.Itoa(len(m.Data))), nil
	}
	s.cluster.deliver(c.config.DeliverSubject, nil, op)
	c.resetTimer()
}

func (c *consumer) sendHeartbeat() {
	header := natswire.StatusHeader(natswire.StatusControl, "Idle Heartbeat").
		With("Nats-Last-Consumer", strconv.FormatUint(c.delivered.Consumer, 10)).
		With("Nats-Last-Stream", strconv.FormatUint(c.delivered.Stream, 10))
	c.host.stream.cluster.respond(c.config.DeliverSubject, header, nil)
	c.resetTimer()
}
