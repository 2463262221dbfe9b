package jetstream

import (
	"slices"
	"time"

	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/reference/internal/knobs"
)

// These switches are in consumers, retention, lifetimes and copies.
var (
	startPulledBackToEnd = &knobs.Bug{
		ID:       "jetstream-start-pulled-back-to-end",
		Rule:     "jetstream/deliveries-right",
		Upstream: "nats-server PRs 5785 and 6253",
		Summary:  "A consumer that starts beyond the stream's last sequence starts at the next message.",
	}
	timeSearchJumpsHoles = &knobs.Bug{
		ID:       "jetstream-time-search-jumps-holes",
		Rule:     "jetstream/deliveries-arrive",
		Upstream: "nats-server PR 7751",
		Summary:  "The search for a start time takes a deleted message for one that is too old.",
	}
	backOffTimerNotReset = &knobs.Bug{
		ID:       "jetstream-backoff-timer-not-reset",
		Rule:     "jetstream/deliveries-arrive",
		Upstream: "nats-server PR 6104",
		Summary:  "A new delivery does not bring forward a timer that is set for an older message's backoff.",
	}
	termTakenAsNak = &knobs.Bug{
		ID:      "jetstream-term-taken-as-nak",
		Rule:    "jetstream/acks-hold",
		Summary: "A message that a client terminates is queued for redelivery.",
	}
	progressIgnored = &knobs.Bug{
		ID:      "jetstream-progress-ignored",
		Rule:    "jetstream/redelivery-waits",
		Summary: "Word that a message is in progress is confirmed, but does not renew the wait for its ack.",
	}
	ackPendingOneOver = &knobs.Bug{
		ID:      "jetstream-ack-pending-one-over",
		Rule:    "jetstream/consumer-limits-hold",
		Summary: "A consumer stops only once it has more outstanding than max_ack_pending.",
	}
	maxDeliverCountsRepeats = &knobs.Bug{
		ID:      "jetstream-max-deliver-counts-repeats",
		Rule:    "jetstream/consumer-limits-hold",
		Summary: "The first delivery does not count toward max_deliver.",
	}
	redeliveriesOutsideBatch = &knobs.Bug{
		ID:      "jetstream-redeliveries-outside-batch",
		Rule:    "jetstream/consumer-limits-hold",
		Summary: "A redelivery does not count toward a pull's batch.",
	}
	floorStallsAfterRedelivery = &knobs.Bug{
		ID:       "jetstream-floor-stalls-after-redelivery",
		Rule:     "jetstream/consumer-counters-agree",
		Upstream: "nats-server PR 5008",
		Summary:  "The ack of a redelivered message does not move the floor while others are outstanding.",
	}
	holeStaysOutstanding = &knobs.Bug{
		ID:       "jetstream-hole-stays-outstanding",
		Rule:     "jetstream/consumer-counters-agree",
		Upstream: "nats-server PR 5075",
		Summary:  "A removed message stays outstanding unless it is below the stream's first sequence.",
	}
	onlyDeliveryNeverExhausts = &knobs.Bug{
		ID:       "jetstream-only-delivery-never-exhausts",
		Rule:     "jetstream/consumer-counters-agree",
		Upstream: "nats-server PR 5995",
		Summary:  "With max_deliver 1, a message whose ack is overdue stays outstanding until the next pull.",
	}
	deliveredCountsSkipped = &knobs.Bug{
		ID:       "jetstream-delivered-counts-skipped",
		Rule:     "jetstream/consumer-counters-agree",
		Upstream: "nats-server PR 6835",
		Summary:  "A consumer reports how far it has searched as how far it has delivered.",
	}
	exhaustedOutlivesRemoval = &knobs.Bug{
		ID:       "jetstream-exhausted-outlives-removal",
		Rule:     "jetstream/consumer-counters-agree",
		Upstream: "nats-server PR 8102",
		Summary:  "An exhausted message still counts as redelivered after its removal.",
	}
	workersOverlapInPart = &knobs.Bug{
		ID:       "jetstream-workers-overlap-in-part",
		Rule:     "jetstream/correct-reply",
		Upstream: "nats-server PR 5224",
		Summary:  "A work queue refuses a consumer's filter only if it contains another's, or is contained in it.",
	}
	severalFiltersWantAll = &knobs.Bug{
		ID:       "jetstream-several-filters-want-all",
		Rule:     "jetstream/removals-happen",
		Upstream: "nats-server PR 5384",
		Summary:  "An interest stream takes a consumer with several filters to want every new message.",
	}
	exhaustedCountsAsAcked = &knobs.Bug{
		ID:       "jetstream-exhausted-counts-as-acked",
		Rule:     "jetstream/no-early-removal",
		Upstream: "nats-server PR 6575",
		Summary:  "An interest stream takes a message that a consumer has exhausted for one that it has acked.",
	}
	followersKeepOldFilter = &knobs.Bug{
		ID:       "jetstream-followers-keep-old-filter",
		Rule:     "jetstream/no-early-removal",
		Upstream: "nats-server PR 7773",
		Summary:  "The followers of an interest stream judge a new message by the filters that its consumers were created with.",
	}
	neverLosesToMaxAge = &knobs.Bug{
		ID:      "jetstream-never-loses-to-max-age",
		Rule:    "jetstream/no-early-removal",
		Summary: "A message whose TTL is never still ages out.",
	}
	ttlLeavesNoMarker = &knobs.Bug{
		ID:       "jetstream-ttl-leaves-no-marker",
		Rule:     "jetstream/markers-placed",
		Upstream: "nats-server PR 6741",
		Summary:  "Only max_age leaves a delete marker, and a TTL does not.",
	}
	mirrorChecksExpectedStream = &knobs.Bug{
		ID:       "jetstream-mirror-checks-expected-stream",
		Rule:     "jetstream/copies-catch-up",
		Upstream: "nats-server PR 6961",
		Summary:  "A mirror holds a message's expected stream against its own name, and tries again for ever.",
	}
	duplicateStallsSource = &knobs.Bug{
		ID:       "jetstream-duplicate-stalls-source",
		Rule:     "jetstream/copies-catch-up",
		Upstream: "nats-server issue 4459, PRs 7651 and 7896",
		Summary:  "A source takes a repeated message id for a failure, and tries again.",
	}
	sourceResumesFromCopies = &knobs.Bug{
		ID:       "jetstream-source-resumes-from-copies",
		Rule:     "jetstream/copies-match",
		Upstream: "nats-server up to 2.14, probably PR 8282",
		Summary:  "A restarted source goes on from the newest copy that it still holds.",
	}
	recreatedOriginUnnoticed = &knobs.Bug{
		ID:       "jetstream-recreated-origin-unnoticed",
		Rule:     "jetstream/copies-catch-up",
		Upstream: "nats-server PR 8384",
		Summary:  "A source goes on from its old sequence in an origin that was deleted and created again.",
	}
	loneServerScales = &knobs.Bug{
		ID:       "jetstream-lone-server-scales",
		Rule:     "jetstream/correct-reply",
		Upstream: "nats-server PR 8464",
		Summary:  "A lone server accepts an update to several replicas, and then cannot open the stream when it starts.",
	}
	refusedStartRemembered = &knobs.Bug{
		ID:       "jetstream-refused-start-remembered",
		Rule:     "jetstream/correct-reply",
		Upstream: "nats-server 2.12 to 2.14",
		Summary:  "A cluster keeps the assignment of a consumer whose deliver policy a work queue has refused.",
	}
	purgeTakesAllFilters = &knobs.Bug{
		ID:       "jetstream-purge-takes-all-filters",
		Rule:     "jetstream/deliveries-arrive",
		Upstream: "nats-server up to 2.14",
		Summary:  "A purge that covers one of a consumer's filters moves it on as if it covered them all.",
	}
	redeliveryShadowsAcks = &knobs.Bug{
		ID:       "jetstream-redelivery-shadows-acks",
		Rule:     "jetstream/consumer-counters-agree",
		Upstream: "nats-server up to 2.14",
		Summary:  "Under ack policy all, an ack raises the floor to its delivery's number, so after that of a redelivery those of earlier deliveries are ignored.",
	}
)

// bisectOverHoles is lastBefore, gone wrong.
func (st *store) bisectOverHoles(t time.Time) uint64 {
	low, high := max(1, st.firstSeq())-1, st.lastSeq
	for low < high {
		middle := high - (high-low)/2
		if m := st.get(middle); m == nil || m.Time.Before(t) {
			low = middle
		} else {
			high = middle - 1
		}
	}
	return low
}

// asFollowersSee returns the message that a follower applies in place of m.
func (s *stream) asFollowersSee(m *message) *message {
	wanted := func(c *consumer) bool { return covers(c.firstFilters, m.Subject) }
	if !s.knobs.Has(followersKeepOldFilter) || s.config.Retention != natswire.RetainInterest || slices.ContainsFunc(s.consumers, wanted) {
		return m
	}
	dropped := *m
	dropped.unwanted = true
	return &dropped
}

// refusesCopy reports whether copying is stuck at a message.
func (s *stream) refusesCopy(original *message, repeats bool) bool {
	if s.config.Mirror != nil {
		return s.knobs.Has(mirrorChecksExpectedStream) && original.Header.Get(natswire.HeaderExpectedStream) != ""
	}
	return repeats && s.knobs.Has(duplicateStallsSource)
}

// rebuildBookmarks is for a store that has been read from disk.
func (st *store) rebuildBookmarks() {
	if st.knobs.Has(sourceResumesFromCopies) {
		st.bookmarks = nil
		for _, m := range st.messages {
			st.mark(m.copied)
		}
	}
}

// skipOtherFilters is for a purge that covers some of the consumer's filters, but not all.
func (c *consumer) skipOtherFilters(purged string) {
	st := c.store()
	passed := st.lastSeq
	if left := st.next(purged, 1); left != nil {
		passed = left.Seq - 1
	}
	for _, seq := range c.listed(func(seq uint64) bool { return seq <= passed }) {
		c.strike(seq)
	}
	if passed > c.seen {
		c.skipTo(passed)
	}
}

// ignoresAck takes the number of the delivery that is acked.
func (c *consumer) ignoresAck(delivery uint64) bool {
	if c.config.AckPolicy != natswire.AckAll || !c.stream.knobs.Has(redeliveryShadowsAcks) {
		return false
	}
	shadowed := delivery < c.ackedDelivery
	c.ackedDelivery = max(c.ackedDelivery, delivery)
	return shadowed
}
