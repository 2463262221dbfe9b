package jetstream

import (
	"math"
	"slices"

	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/reference/internal/knobs"
)

// Like those in bugs_current.go, these re-enact bugs that the linked nats-server has.
var (
	purgeForgetsNaks = &knobs.Bug{
		ID:       "jetstream-purge-forgets-naks",
		Rule:     "jetstream/deliveries-arrive",
		Upstream: "nats-server 2.15",
		Summary:  "A purge empties a consumer's queue of due redeliveries, whatever it removed.",
	}
	purgeForgetsExhausted = &knobs.Bug{
		ID:       "jetstream-purge-forgets-exhausted",
		Rule:     "jetstream/no-over-purge",
		Upstream: "nats-server 2.15",
		Summary:  "A purge makes a consumer with nothing outstanding forget the messages that ran out of deliveries.",
	}
	purgeLeavesOutstanding = &knobs.Bug{
		ID:       "jetstream-purge-leaves-outstanding",
		Rule:     "jetstream/consumer-counters-agree",
		Upstream: "nats-server 2.15",
		Summary:  "A consumer looks for several messages that a purge by subject removed only if its ack floor is below the stream's first sequence.",
	}
	singlePurgeUncounted = &knobs.Bug{
		ID:       "jetstream-single-purge-uncounted",
		Rule:     "jetstream/consumer-counters-agree",
		Upstream: "nats-server 2.15",
		Summary:  "A purge of one message names its own filter as the subject, so a consumer whose filter does not match that goes on counting the message.",
	}
	purgeRaisesFloor = &knobs.Bug{
		ID:       "jetstream-purge-raises-floor",
		Rule:     "jetstream/deliveries-arrive",
		Upstream: "nats-server 2.15",
		Summary:  "A purge by subject raises a consumer's count of settled deliveries past a message that is still outstanding.",
	}
	purgeAcksEarlier = &knobs.Bug{
		ID:       "jetstream-purge-acks-earlier",
		Rule:     "jetstream/no-over-purge",
		Upstream: "nats-server 2.15",
		Summary:  "A purge records an ack for each outstanding message that it removed, which under ack policy all settles the earlier ones too.",
	}
	purgeBoundOnArrival = &knobs.Bug{
		ID:       "jetstream-purge-bound-on-arrival",
		Rule:     "jetstream/linearizable",
		Upstream: "nats-server 2.15",
		Summary:  "A replicated stream bounds a purge, and checks a publish's expected sequence, by a store that lacks the other of the two.",
	}
	keepPurgeAppliedTwice = &knobs.Bug{
		ID:       "jetstream-keep-purge-applied-twice",
		Rule:     "jetstream/no-over-purge",
		Upstream: "nats-server 2.15",
		Summary:  "After a kill, a purge with keep that no later entry of the log shows to be committed is applied again, with no bound.",
	}
)

// beforePurge takes the message that is about to roll others up, or nil for a purge.
func (s *stream) beforePurge(rollup *message) {
	for _, c := range s.consumers {
		if s.knobs.Has(singlePurgeUncounted) && c.host != nil {
			if c.pendingBeforePurge = c.pending(); rollup != nil && c.covers(rollup.Subject) {
				c.pendingBeforePurge++
			}
		}
	}
}

// mishandlePurge follows either. An empty filter covers everything.
func (s *stream) mishandlePurge(p purge, purged uint64) {
	for _, c := range s.consumers {
		if !c.working() || c.showsOwnCopy() {
			continue
		}
		if purged == 1 && !p.truncates() && !c.covers(p.filter()) && c.pendingBeforePurge > c.pending() && strikes(s.knobs, singlePurgeUncounted) {
			c.miscount++
		}
		c.mishandlePurge(p.Filter, purged)
	}
}

func (c *consumer) mishandlePurge(filter string, purged uint64) {
	st, k := c.store(), c.stream.knobs
	within := func(own string) bool { return natswire.Matches(filter, own) }
	heeds := filter == "" || c.covers(filter) || slices.ContainsFunc(c.filters, within)
	coversAll := filter == "" || len(c.filters) > 0 && !slices.ContainsFunc(c.filters, func(own string) bool { return !within(own) })
	if !coversAll && slices.ContainsFunc(c.filters, within) && strikes(k, purgeTakesAllFilters) {
		c.skipOtherFilters(filter)
	}
	for _, seq := range c.listed(func(seq uint64) bool { return st.get(seq) == nil }) {
		overlooked := !coversAll && (!heeds || c.floor.Stream >= st.firstSeq())
		at, u := c.find(seq)
		followsStored := u != nil && at > 0 && st.get(c.outstanding[0].seq) != nil
		if followsStored && !overlooked && strikes(k, purgeRaisesFloor) {
			c.floorRaisedTo = seq
		}
		// Only the removal of one message by a filter is told to the consumers by itself.
		if purged == 1 && filter != "" {
			continue
		}
		switch {
		case u != nil && overlooked && strikes(k, purgeLeavesOutstanding):
			u.ghost = true
		case followsStored && c.purgeSettlesEarlier():
			c.settle(seq)
		case k.Has(removalAcksEarlier):
			c.strike(seq)
		}
	}
	if c.forgetRemoved(); heeds {
		c.resetAfterPurge()
	}
}

func (c *consumer) resetAfterPurge() {
	k := c.stream.knobs
	if len(c.again) > 0 && strikes(k, purgeForgetsNaks) {
		c.forgetNaks()
	}
	if len(c.outstanding) == 0 && len(c.exhausted) > 0 && strikes(k, purgeForgetsExhausted) {
		// In a cluster a check of what is below the ack floor may follow soon.
		if len(c.peers) > 1 && k.Race(2) == 0 {
			for _, u := range c.exhausted {
				c.stream.noteSettled(u.seq)
			}
		}
		c.exhausted = nil
	}
	c.countAnew()
}

// purgeSettlesEarlier is for an outstanding message that a purge has removed. Only a
// replicated consumer acts on the ack that is recorded for it.
func (c *consumer) purgeSettlesEarlier() bool {
	return c.config.AckPolicy == natswire.AckAll && c.stream.config.Retention != natswire.RetainLimits &&
		strikes(c.stream.knobs, purgeAcksEarlier) && len(c.peers) > 1
}

// boundOnArrival returns the last sequence that a purge which has just come will reach, if a switch fixes it now.
func (s *stream) boundOnArrival() uint64 {
	if s == nil || s.leader == nil || len(s.replicas) == 1 || !s.knobs.Has(purgeBoundOnArrival) {
		return math.MaxUint64
	}
	return s.leader.store.lastSeq
}

// missesPurge is for a publish that has just come.
func (s *stream) missesPurge() bool {
	if len(s.replicas) == 1 || s.idle() || !s.knobs.Has(purgeBoundOnArrival) {
		return false
	}
	_, purges := s.leader.log[len(s.leader.log)-1].change.(purge)
	return purges && len(s.queue) == 0 && strikes(s.knobs, purgeBoundOnArrival)
}

// noteUnconfirmed is for a purge that has just been committed. A real leader has by now
// logged the requests that wait, with the commit index from before it.
func (s *stream) noteUnconfirmed(p purge) {
	if p.Keep > 0 && len(s.queue) > 0 && s.knobs.Has(keepPurgeAppliedTwice) {
		s.unconfirmedPurge = s.leader.committed
	}
}
