package jetstream

import (
	"slices"
	"time"

	"github.com/conform/conform/internal/natswire"
)

// retention is what a work queue or interest stream may have to remove. It is
// part of what the consumers keep, and so outlives the stream's leader.
type retention struct {
	// settled lists messages that some consumer is done with.
	settled []uint64
	// review says that any message may have lost its last consumer, and reviewed
	// that this is why some are listed.
	review, reviewed bool
	releaseAt        time.Time
	// openedPlain says that the stream had limits retention when it was last opened.
	openedPlain bool
	// refused holds the consumers that a switch remembers, by name.
	refused map[string]*natswire.ConsumerConfig
}

func (s *stream) noteSettled(seq uint64) {
	if s.config.Retention != natswire.RetainLimits {
		s.settled = append(s.settled, seq)
	}
}

// noteDelivered is for a stream that has just taken up interest retention. If it
// has consumers, what none of them has come to may stay.
func (s *stream) noteDelivered() {
	for _, m := range s.leader.store.messages {
		if len(s.consumers) == 0 || slices.ContainsFunc(s.consumers, func(c *consumer) bool { return m.Seq <= c.delivered.Stream }) {
			s.noteSettled(m.Seq)
		}
	}
}

func (s *stream) reviewInterest() {
	s.review = s.config.Retention == natswire.RetainInterest
	s.wake()
}

// hurryRelease sees that a consumer never gets what another has taken off a work queue.
func (s *stream) hurryRelease() {
	if len(s.settled) > 0 {
		s.releaseAt = s.cluster.now()
	}
}

// release proposes to remove what no consumer needs, and reports whether it did.
func (s *stream) release() bool {
	st := &s.leader.store
	if s.review {
		s.review, s.settled, s.reviewed = false, nil, true
		for _, m := range st.messages {
			s.settled = append(s.settled, m.Seq)
		}
	}
	s.settled = slices.DeleteFunc(s.settled, func(seq uint64) bool {
		m := st.get(seq)
		return m == nil || s.retains(m)
	})
	if s.reviewed = s.reviewed && len(s.settled) > 0; !s.mayProceed(&s.releaseAt, len(s.settled) > 0) {
		return false
	}
	s.knobs.Reach("jetstream/released-by-" + s.config.Retention)
	s.propose(removal{seqs: slices.Clone(s.settled), why: byConsent, afterReview: s.reviewed}, nil)
	return true
}

// retains is for a message that some consumer is done with.
func (s *stream) retains(m *message) bool {
	if s.config.Retention == natswire.RetainInterest {
		return slices.ContainsFunc(s.consumers, func(c *consumer) bool { return c.needs(m) })
	}
	return s.config.Retention == natswire.RetainLimits
}

func (c *consumer) needs(m *message) bool {
	if !c.wants(m) {
		return false
	}
	_, u := c.find(m.Seq)
	return m.Seq > c.seen || u != nil || c.isExhausted(m.Seq) && !c.stream.knobs.Has(exhaustedCountsAsAcked)
}

// unwanted reports whether a new message is dropped for want of interest.
func (s *stream) unwanted(m *message) bool {
	return s.config.Retention == natswire.RetainInterest && !slices.ContainsFunc(s.consumers, func(c *consumer) bool {
		return c.covers(m.Subject) && !c.deaf || len(c.filters) > 1 && s.knobs.Has(severalFiltersWantAll)
	})
}

// checkWorker refuses a consumer that a work queue cannot have. If it is an
// update, old is the consumer so far.
func (s *stream) checkWorker(config *natswire.ConsumerConfig, old *consumer) *natswire.APIError {
	filters := filtersOf(config)
	collide := natswire.Overlap
	if s.knobs.Has(workersOverlapInPart) {
		collide = nested
	}
	rival := func(c *consumer) bool {
		return c != old && (len(filters) == 0 || len(c.filters) == 0 || slices.ContainsFunc(filters, func(filter string) bool {
			return slices.ContainsFunc(c.filters, func(other string) bool { return collide(filter, other) })
		}))
	}
	switch {
	case s.config.Retention != natswire.RetainWorkQueue:
	case old != nil && len(filters) == 0 && s.knobs.Has(workerMayDropFilter):
	case old != nil && !s.cluster.lone() && s.knobs.Has(replicatedWorkerUnchecked):
	case old == nil && config.AckPolicy != natswire.AckExplicit:
		return refusal(400, natswire.CodeQueueNeedsExplicitAcks, "a work queue needs explicit acks")
	case old == nil && config.DeliverPolicy != natswire.DeliverAll:
		return refusal(400, natswire.CodeQueueNeedsDeliverAll, "a work queue needs deliver policy all")
	case old == nil && len(filters) == 0 && len(s.consumers) > 0:
		return refusal(400, natswire.CodeQueueHasConsumer, "a consumer without a filter must be a work queue's only one")
	case slices.ContainsFunc(s.consumers, rival):
		return refusal(400, natswire.CodeQueueFilterTaken, "another consumer of the work queue has those subjects")
	}
	return nil
}
