package jetstream

import (
	"slices"
	"time"

	"github.com/conform/conform/internal/natswire"
)

// consumer hands out the messages of a stream, and keeps track of their acks.
//
// Its peers write every change through to each other, and one that returns
// catches up before it counts, so the group has one ledger. It works while it
// has a host, which takes a quorum of the peers.
type consumer struct {
	stream  *stream
	name    string
	config  *natswire.ConsumerConfig
	filters []string
	created time.Time
	habits  consumerHabits

	peers []*replica
	host  *replica

	ledger
	// superseded holds the sequences that last_per_subject passes over.
	superseded map[uint64]bool
	tally      tally
	// removalsSeen is how many messages the stream had lost when the ledger was
	// last held against it.
	removalsSeen uint64

	pulls []*pull
	// heard says that someone listens on the deliver subject.
	heard                bool
	lastActive, lastSent time.Time

	flaws
}

// consumerHabits are the freedoms that a consumer takes throughout its life.
type consumerHabits struct {
	shufflesRedeliveries, exhaustsOnNextDelivery, keepsFloorLow, floorPassesExhausted bool
}

// tally remembers a count of the unseen messages up to a sequence. It holds as
// long as the store still has as many there.
type tally struct {
	upTo           uint64
	stored, wanted int
}

func newConsumer(s *stream, name string, config *natswire.ConsumerConfig) *consumer {
	c := &consumer{stream: s, name: name, config: config, filters: filtersOf(config), created: s.cluster.now().UTC()}
	if c.firstFilters = c.filters; c.takesAcks() {
		c.habits = consumerHabits{s.rarely(2), s.rarely(2), s.rarely(2), s.rarely(2)}
	}
	c.lead(s.pickHost())
	c.regroup()
	c.start(c.store())
	return c
}

func (c *consumer) now() time.Time  { return c.stream.cluster.now() }
func (c *consumer) durable() bool   { return c.config.Durable != "" }
func (c *consumer) pushes() bool    { return c.config.DeliverSubject != "" }
func (c *consumer) takesAcks() bool { return c.config.AckPolicy != natswire.AckNone }

// showsOwnCopy says that it reads its node's replica, however far that lags.
// Any other waits until the stream's leader has committed its whole log.
func (c *consumer) showsOwnCopy() bool {
	s := c.stream
	if len(c.peers) > 1 || s.config.Retention != natswire.RetainLimits {
		return false
	}
	return !c.durable() || len(s.replicas) > 1 && s.knobs.Has(loneConsumerReadsStaleCopy)
}

func (c *consumer) working() bool { return c.host != nil && (c.showsOwnCopy() || c.stream.idle()) }

// store is for a consumer that is working.
func (c *consumer) store() *store {
	if c.showsOwnCopy() {
		return &c.host.store
	}
	return &c.stream.leader.store
}

// start opens a new ledger where the deliver policy says.
func (c *consumer) start(st *store) {
	passed := max(1, st.firstSeq()) - 1
	switch c.config.DeliverPolicy {
	case natswire.DeliverNew:
		passed = st.lastSeq
	case natswire.DeliverFromSeq:
		if passed = max(passed, c.config.StartSeq-1); st.knobs.Has(startPulledBackToEnd) {
			passed = min(passed, st.lastSeq)
		}
	case natswire.DeliverFromTime:
		passed = st.lastBefore(c.config.StartTime)
	case natswire.DeliverLast:
		if len(c.filters) == 0 {
			passed = max(passed, max(1, st.lastSeq)-1)
			break
		}
		for _, m := range slices.Backward(st.messages) {
			if c.covers(m.Subject) {
				passed = m.Seq - 1
				break
			}
		}
	case natswire.DeliverLastPerSubject:
		c.superseded, c.pickedUpTo = supersededIn(st.messages), st.lastSeq
		if at := slices.IndexFunc(st.messages, c.wants); at >= 0 {
			passed = st.messages[at].Seq - 1
		}
		c.noteLastPick(st)
	}
	at := natswire.SequencePair{Stream: passed}
	c.ledger, c.tally = ledger{delivered: at, floor: at, seen: passed}, tally{}
}

// lastBefore returns the sequence after which the messages from a time on begin.
func (st *store) lastBefore(t time.Time) uint64 {
	if st.knobs.Has(timeSearchJumpsHoles) {
		return st.bisectOverHoles(t)
	}
	for _, m := range st.messages {
		if !m.Time.Before(t) {
			return m.Seq - 1
		}
	}
	return st.lastSeq
}

func supersededIn(messages []*message) map[uint64]bool {
	superseded, hasNewer := map[uint64]bool{}, map[string]bool{}
	for _, m := range slices.Backward(messages) {
		if hasNewer[m.Subject] {
			superseded[m.Seq] = true
		}
		hasNewer[m.Subject] = true
	}
	return superseded
}

func (c *consumer) update(config *natswire.ConsumerConfig) {
	s := c.stream
	if filters := filtersOf(config); !slices.Equal(filters, c.filters) {
		s.knobs.Reach("jetstream/consumer-filter-changed")
		if c.filters, c.tally = filters, (tally{}); s.rarely(2) {
			c.seen = c.delivered.Stream
		}
		if c.deaf = len(filters) == 0 && strikes(s.knobs, droppedFilterDeafens); c.deaf {
			c.deafAfter = s.leader.store.lastSeq
		}
		s.reviewInterest()
	}
	c.config, c.lastActive = config, c.now()
	c.regroup()
}

func (c *consumer) remove() {
	c.endPulls("Consumer Deleted")
	c.host, c.stream.consumers = nil, without(c.stream.consumers, c)
	c.stream.reviewInterest()
}

func (c *consumer) covers(subject string) bool { return covers(c.filters, subject) }

// covers takes no filters to mean every subject.
func covers(filters []string, subject string) bool {
	return len(filters) == 0 || matchesAny(filters, subject)
}

func (c *consumer) wants(m *message) bool { return c.covers(m.Subject) && !c.superseded[m.Seq] }

// pending counts the messages that are still to be delivered for the first time.
func (c *consumer) pending() uint64 {
	st := c.store()
	unseen := st.after(c.seen)
	if len(c.filters) == 0 && len(c.superseded) == 0 {
		return uint64(len(unseen))
	}
	uncounted := st.after(max(c.seen, c.tally.upTo))
	if len(unseen)-len(uncounted) != c.tally.stored {
		c.tally, uncounted = tally{}, unseen
	}
	for _, m := range uncounted {
		if c.tally.upTo, c.tally.stored = m.Seq, c.tally.stored+1; c.wants(m) {
			c.tally.wanted++
		}
	}
	return uint64(c.tally.wanted)
}

// pass moves on to the oldest message that it has not seen.
func (c *consumer) pass(m *message) {
	if c.seen = m.Seq; m.Seq > c.tally.upTo {
		return
	}
	if c.tally.stored--; c.wants(m) {
		c.tally.wanted--
	}
}

// info is for a consumer that is working. Of any other it gives what was last known.
func (c *consumer) info() natswire.ConsumerInfo {
	info := natswire.ConsumerInfo{Stream: c.stream.config.Name, Name: c.name, Config: *c.config, Created: c.created}
	if c.working() {
		c.forgetRemoved()
		info.Cluster, info.NumPending = c.clusterInfo(), c.pending()
		info.NumPending = uint64(max(0, int(info.NumPending)-c.unheard()+c.miscount))
		info.PushBound = c.pushes() && c.audience(c.config.DeliverSubject).present
	}
	info.Delivered, info.AckFloor, info.NumWaiting = c.delivered, c.floor, uint64(len(c.pulls))
	info.NumAckPending, info.NumRedelivered = uint64(len(c.outstanding)), c.redelivered()
	if c.stream.knobs.Has(deliveredCountsSkipped) {
		if info.Delivered.Stream = c.seen; len(c.outstanding) == 0 {
			info.AckFloor.Stream = c.seen
		}
	}
	return info
}

// step does what is due, and reports whether anything was.
func (c *consumer) step() bool {
	if !c.working() {
		return false
	}
	c.forgetRemoved()
	progressed := c.noticeOverdue()
	if c.pushes() {
		progressed = c.push() || progressed
	} else {
		progressed = c.servePulls() || progressed
	}
	if reached(c.abandonedAt(), c.now()) {
		c.remove()
		return true
	}
	return progressed
}

// abandonedAt is when it is removed for want of clients, or the zero time.
func (c *consumer) abandonedAt() time.Time {
	if c.config.InactiveThreshold == 0 || c.heard || len(c.pulls) > 0 {
		return time.Time{}
	}
	return c.lastActive.Add(c.config.InactiveThreshold)
}

func (c *consumer) nextTimer() (next time.Time) {
	if !c.working() {
		return next
	}
	next = earlier(c.abandonedAt(), c.heartbeatAt())
	for _, p := range c.pulls {
		next = earlier(next, earlier(p.expires, p.heartbeatAt))
	}
	for i := range c.outstanding {
		next = earlier(next, c.dueAt(&c.outstanding[i]))
	}
	return next
}
