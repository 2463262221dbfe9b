package jetstream

import (
	"slices"
	"time"

	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/reference/internal/knobs"
)

// Like those in bugs_current.go, these re-enact bugs that the linked nats-server has.
var (
	removalAcksEarlier = &knobs.Bug{
		ID:       "jetstream-removal-acks-earlier",
		Rule:     "jetstream/consumer-counters-agree",
		Upstream: "nats-server 2.15",
		Summary:  "The removal of an outstanding message is handled as a term, which under ack policy all settles every message before it.",
	}
	ackAllSparesExhausted = &knobs.Bug{
		ID:       "jetstream-ack-all-spares-exhausted",
		Rule:     "jetstream/removals-happen",
		Upstream: "nats-server 2.15",
		Summary:  "An ack under policy all passes over the earlier messages that have run out of deliveries.",
	}
	droppedFilterDeafens = &knobs.Bug{
		ID:       "jetstream-dropped-filter-deafens",
		Rule:     "jetstream/no-early-removal",
		Upstream: "nats-server 2.15",
		Summary:  "A consumer whose filter is taken away is signalled for no subject, where it should be for all.",
	}
	workerMayDropFilter = &knobs.Bug{
		ID:       "jetstream-worker-may-drop-filter",
		Rule:     "jetstream/correct-reply",
		Upstream: "nats-server 2.15",
		Summary:  "A work queue checks an updated consumer's filters one by one, so it passes one that has none.",
	}
	latestListLost = &knobs.Bug{
		ID:       "jetstream-latest-list-lost",
		Rule:     "jetstream/deliveries-right",
		Upstream: "nats-server 2.15",
		Summary:  "The messages that last_per_subject has picked are listed only in the memory of the consumer's leader.",
	}
	latestListIgnoresFilter = &knobs.Bug{
		ID:       "jetstream-latest-list-ignores-filter",
		Rule:     "jetstream/deliveries-right",
		Upstream: "nats-server 2.15",
		Summary:  "The messages that last_per_subject has picked are delivered although the filter has changed.",
	}
	recoveredConsumerRepliesStale = &knobs.Bug{
		ID:       "jetstream-recovered-consumer-replies-stale",
		Rule:     "jetstream/settings-hold",
		Upstream: "nats-server 2.15",
		Summary:  "A lone server answers the first update of a recovered consumer with the info that it took on recovery.",
	}
	lateInterestMissesDeliveries = &knobs.Bug{
		ID:       "jetstream-late-interest-misses-deliveries",
		Rule:     "jetstream/removals-happen",
		Upstream: "nats-server 2.15",
		Summary:  "A stream that an update gave interest retention has no queue for the deliveries that need no ack.",
	}
	recoveryAgesOutNever = &knobs.Bug{
		ID:       "jetstream-recovery-ages-out-never",
		Rule:     "jetstream/no-early-removal",
		Upstream: "nats-server 2.15",
		Summary:  "Recovery drops what is older than max_age without looking for a TTL of never.",
	}
	fullStreamRefusesMarker = &knobs.Bug{
		ID:       "jetstream-full-stream-refuses-marker",
		Rule:     "jetstream/removals-happen",
		Upstream: "nats-server 2.15",
		Summary:  "The marker that would remove an expired message is held to the limits, so a full stream refuses it, as does one for small messages.",
	}
	unmatchedRemovalUntold = &knobs.Bug{
		ID:       "jetstream-unmatched-removal-untold",
		Rule:     "jetstream/consumer-counters-agree",
		Upstream: "nats-server 2.15",
		Summary:  "A consumer hears of a removal only if its filter matches, so a message that it delivered under an earlier filter stays outstanding.",
	}
	recoveryPullsStartBack = &knobs.Bug{
		ID:       "jetstream-recovery-pulls-start-back",
		Rule:     "jetstream/deliveries-right",
		Upstream: "nats-server 2.15",
		Summary:  "A recovering consumer with one replica takes a start beyond the stream's end for lost data, and goes back to that end.",
	}
	latestCountedOnce = &knobs.Bug{
		ID:       "jetstream-latest-counted-once",
		Rule:     "jetstream/consumer-counters-agree",
		Upstream: "nats-server 2.15",
		Summary:  "Counting anew, a last_per_subject consumer takes one message for each subject, although it will deliver all the later ones.",
	}
	replicatedWorkerUnchecked = &knobs.Bug{
		ID:       "jetstream-replicated-worker-unchecked",
		Rule:     "jetstream/correct-reply",
		Upstream: "nats-server 2.15",
		Summary:  "A cluster does not check an updated consumer's filters against the others of a work queue.",
	}
	interestJudgedOnReplay = &knobs.Bug{
		ID:       "jetstream-interest-judged-on-replay",
		Rule:     "jetstream/no-resurrection",
		Upstream: "nats-server 2.15",
		Summary:  "A replica that catches up from the log keeps or drops each message by the consumers that it knows then.",
	}
	latestPickRequeued = &knobs.Bug{
		ID:       "jetstream-latest-pick-requeued",
		Rule:     "jetstream/deliveries-right",
		Upstream: "nats-server 2.15",
		Summary:  "The last message that last_per_subject picked is queued as a redelivery if the pull that it was taken for has just expired.",
	}
	latestPickDropped = &knobs.Bug{
		ID:       "jetstream-latest-pick-dropped",
		Rule:     "jetstream/deliveries-arrive",
		Upstream: "nats-server 2.15",
		Summary:  "Any earlier message that last_per_subject picked is never delivered if the pull that it was taken for has just expired.",
	}
	latestPickUnrecorded = &knobs.Bug{
		ID:       "jetstream-latest-pick-unrecorded",
		Rule:     "jetstream/consumer-counters-agree",
		Upstream: "nats-server 2.15",
		Summary:  "A consumer's next leader does not know that the last message which last_per_subject picked awaits its ack, unless that ended the stream.",
	}
	floorTakenForAcks = &knobs.Bug{
		ID:       "jetstream-floor-taken-for-acks",
		Rule:     "jetstream/no-early-removal",
		Upstream: "nats-server 2.15",
		Summary:  "A recovering replica of a work queue removes what a consumer's filter now covers below its ack floor, delivered or not.",
	}
	refusedWorkerRemembered = &knobs.Bug{
		ID:       "jetstream-refused-worker-remembered",
		Rule:     "jetstream/correct-reply",
		Upstream: "nats-server 2.15",
		Summary:  "A cluster keeps the assignment of a consumer that a work queue has refused, and takes the next request of that name for an update.",
	}
	exhaustedAtFloorForgotten = &knobs.Bug{
		ID:       "jetstream-exhausted-at-floor-forgotten",
		Rule:     "jetstream/no-early-removal",
		Upstream: "nats-server 2.15",
		Summary:  "Reading a consumer's state drops the record of a message that ran out of deliveries, if the ack floor stands just on it.",
	}
)

// flaws is what only switches keep about a consumer.
type flaws struct {
	firstFilters []string
	unflushed    []datedLedger
	// pickedUpTo is the stream's last sequence when last_per_subject picked.
	pickedUpTo uint64
	// lastPick is the last of those picks, unless it is at pickedUpTo.
	lastPick uint64
	// deafAfter is the last sequence that it heard of, if it is deaf.
	deaf      bool
	deafAfter uint64
	// miscount is added to the pending messages that it reports.
	miscount           int
	pendingBeforePurge uint64
	// floorRaisedTo is the newest sequence that a purge has taken for settled.
	floorRaisedTo uint64
	// ackedFloor is where the latest ack has left the floor, and ackedDelivery the highest delivery that was acked.
	ackedFloor, ackedDelivery uint64
	// recovered is the configuration that its next reply will show.
	recovered *natswire.ConsumerConfig
}

// strikes says whether a bug is on, and notes the damage that it then does.
func strikes(k *knobs.Knobs, bug *knobs.Bug) bool {
	if !k.Has(bug) {
		return false
	}
	k.Corrupt(bug)
	return true
}

// countAnew is for a consumer that has lost its running count of pending messages.
func (c *consumer) countAnew() {
	if c.config.DeliverPolicy != natswire.DeliverLastPerSubject || c.host == nil || !c.stream.knobs.Has(latestCountedOnce) {
		return
	}
	c.miscount = 0
	seen := map[string]bool{}
	for _, m := range c.host.store.after(c.seen) {
		if c.wants(m) && seen[m.Subject] && strikes(c.stream.knobs, latestCountedOnce) {
			c.miscount--
		}
		seen[m.Subject] = seen[m.Subject] || c.wants(m)
	}
}

// forgetNaks leaves the messages that are due to their timers, which start anew if
// they have run out.
func (c *consumer) forgetNaks() {
	for i := range c.outstanding {
		if u := &c.outstanding[i]; u.due {
			if u.due = false; reached(c.dueAt(u), c.now()) {
				u.since, u.nakDue = c.now(), time.Time{}
			}
		}
	}
	c.again = nil
}

// ackEarlier is for an outstanding message that has been removed.
func (c *consumer) ackEarlier(seq uint64) {
	stored := func(other uint64) bool { return other < seq && c.store().get(other) != nil }
	if c.config.AckPolicy == natswire.AckAll && c.stream.knobs.Has(removalAcksEarlier) && len(c.listed(stored)) > 0 {
		c.stream.knobs.Corrupt(removalAcksEarlier)
		c.settle(seq)
	}
}

// unheard counts the pending messages that a deaf consumer was not told of.
func (c *consumer) unheard() int {
	if !c.deaf {
		return 0
	}
	return len(c.store().after(max(c.seen, c.deafAfter)))
}

// takeOver is for a process that starts to lead the consumer.
func (c *consumer) takeOver() {
	c.deaf = false
	if _, u := c.find(c.lastPick); u != nil && len(c.peers) > 1 && strikes(c.stream.knobs, latestPickUnrecorded) {
		c.strike(c.lastPick)
	}
	if c.seen < c.pickedUpTo && strikes(c.stream.knobs, latestListLost) {
		c.superseded, c.pickedUpTo = nil, 0
	}
	if c.peers != nil {
		c.countAnew()
	}
}

func (c *consumer) noteLastPick(st *store) {
	if !st.knobs.Has(latestPickUnrecorded) {
		return
	}
	for _, m := range st.messages {
		if c.wants(m) {
			c.lastPick = m.Seq
		}
	}
	if c.lastPick == c.pickedUpTo {
		c.lastPick = 0
	}
}

// stillPicked is for a message that the consumer does not want.
func (c *consumer) stillPicked(m *message) bool {
	return m.Seq <= c.pickedUpTo && !c.superseded[m.Seq] && covers(c.firstFilters, m.Subject) && strikes(c.stream.knobs, latestListIgnoresFilter)
}

// ageOutNever is for a replica that has been read from disk.
func (r *replica) ageOutNever() {
	s := r.stream
	if !s.knobs.Has(recoveryAgesOutNever) || s.config.MaxAge == 0 || s.config.MarkerTTL > 0 {
		return
	}
	r.store.removeWhere(byConsent, func(m *message) bool {
		return m.ttl == never && strikes(s.knobs, recoveryAgesOutNever) && reached(m.Time.Add(s.config.MaxAge), s.cluster.now())
	})
}

// takeFloorForAcks is for one that has been, too.
func (r *replica) takeFloorForAcks() {
	s := r.stream
	if !s.knobs.Has(floorTakenForAcks) || s.config.Retention != natswire.RetainWorkQueue || len(s.replicas) == 1 {
		return
	}
	r.store.removeWhere(byConsent, func(m *message) bool {
		passedOver := func(c *consumer) bool {
			return m.Seq <= c.floor.Stream && c.covers(m.Subject) && !covers(c.firstFilters, m.Subject)
		}
		return slices.ContainsFunc(s.consumers, passedOver) && strikes(s.knobs, floorTakenForAcks)
	})
}

// refusesMarker is for a message that has expired.
func (s *stream) refusesMarker(m *message) bool {
	st := &s.leader.store
	if !s.knobs.Has(fullStreamRefusesMarker) || !s.leavesMarker(m) || st.subjects[m.Subject] != 1 {
		return false
	}
	marker := s.markerFor(m.Subject)
	tooLarge := exceeds(int64(len(marker.Header)), int64(s.config.MaxMsgSize))
	return (tooLarge || st.checkRoom(marker) != nil || s.refuseReplacement(marker) != nil) && strikes(s.knobs, fullStreamRefusesMarker)
}

// missesRemoval is for an outstanding message that has been removed.
func (c *consumer) missesRemoval(u *unacked) bool {
	return c.deaf && strikes(c.stream.knobs, droppedFilterDeafens) || !c.covers(u.subject) && strikes(c.stream.knobs, unmatchedRemovalUntold)
}

// pullStartBack is for a consumer whose host has stopped.
func (c *consumer) pullStartBack(st *store) {
	if len(c.peers) == 1 && c.seen > st.lastSeq && strikes(st.knobs, recoveryPullsStartBack) {
		c.seen, c.delivered.Stream, c.floor.Stream, c.tally = st.lastSeq, st.lastSeq, st.lastSeq, tally{}
	}
}

// forgetExhaustedAtFloor is for a consumer that will be read from a disk. A work queue keeps the message.
func (c *consumer) forgetExhaustedAtFloor() {
	seq, s := c.ackedFloor, c.stream
	if c.isExhausted(seq) && strikes(s.knobs, exhaustedAtFloorForgotten) && len(c.runningPeers()) == 0 && c.strike(seq) && s.config.Retention == natswire.RetainInterest {
		s.noteSettled(seq)
	}
}

// sparesExhausted is for a message that an ack under policy all covers. The ack does
// nothing at all once the floor has passed its own message.
func (c *consumer) sparesExhausted(seq, acked uint64) bool {
	belowFloor := len(c.outstanding) == 0 || c.outstanding[0].seq > acked
	return c.isExhausted(seq) && (seq < acked || belowFloor) && strikes(c.stream.knobs, ackAllSparesExhausted)
}

// judgeInterestAnew is for a replica that is about to follow the leader. It may not
// have heard of any consumer yet.
func (r *replica) judgeInterestAnew(leader *replica) {
	s := r.stream
	if !s.knobs.Has(interestJudgedOnReplay) || s.config.Retention != natswire.RetainInterest || !r.blank && !r.missedEntries {
		return
	}
	// Without freedoms, only one that kept its store is ahead of the consumers' log.
	knowsNone := (s.knobs.Race(2) == 0) != r.blank
	if r.blank {
		r.install(leader.snapshot)
	}
	if r.committed < leader.snapshot.index || r.committed > leader.committed {
		return
	}
	s.knobs.Corrupt(interestJudgedOnReplay)
	r.copyLog(leader)
	for at := r.committed - r.snapshot.index; at < leader.committed-r.snapshot.index; at++ {
		switch logged := r.log[at].change.(type) {
		case *message:
			own := *logged
			own.unwanted, r.log[at].change = logged.rollup == "" && (knowsNone || s.unwanted(logged)), &own
		case removal:
			if logged.afterReview {
				r.log[at].change = nil
			}
		}
	}
	r.commit(leader.committed)
}

// mislaysPick is for a message's first delivery. One bug strikes the last pick, the other the rest.
func (c *consumer) mislaysPick(m *message, bug *knobs.Bug) bool {
	k := c.stream.knobs
	if m.Seq >= c.pickedUpTo || c.pushes() || !k.Has(bug) || !c.wants(m) {
		return false
	}
	pickedLater := func(later *message) bool { return later.Seq <= c.pickedUpTo && c.wants(later) }
	return slices.ContainsFunc(c.store().after(m.Seq), pickedLater) == (bug == latestPickDropped) && k.Race(4) == 0
}

// rememberRefused is for a new consumer that a work queue cannot have.
func (s *stream) rememberRefused(config *natswire.ConsumerConfig, why *natswire.APIError) {
	byItsHosts := why.Code == natswire.CodeQueueFilterTaken && slices.ContainsFunc(s.consumers, func(c *consumer) bool { return len(c.filters) == 0 })
	remembered := byItsHosts && s.knobs.Has(refusedWorkerRemembered) || why.Code == natswire.CodeQueueNeedsDeliverAll && s.knobs.Has(refusedStartRemembered)
	if s.cluster.lone() || !remembered || len(s.refused) == maxConsumersPerStream {
		return
	}
	if byItsHosts {
		s.knobs.Corrupt(refusedWorkerRemembered)
	}
	if s.refused == nil {
		s.refused = map[string]*natswire.ConsumerConfig{}
	}
	s.refused[config.Name] = config
}

func (s *stream) checkAgainstRefused(config *natswire.ConsumerConfig) *natswire.APIError {
	if old := s.refused[config.Name]; old != nil {
		return (&consumer{stream: s, config: old}).checkUpdate(config)
	}
	return nil
}
