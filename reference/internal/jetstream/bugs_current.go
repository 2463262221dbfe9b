package jetstream

import (
	"slices"
	"time"

	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/reference/internal/knobs"
)

// These switches re-enact bugs that the linked nats-server has. The known-failure
// list names them, so each must go wrong just as the server does, and no further.
var (
	evictedCountedOnRecovery = &knobs.Bug{
		ID:       "jetstream-evicted-counted-on-recovery",
		Rule:     "jetstream/no-lost-message",
		Upstream: "nats-server 2.8 to 2.15",
		Summary:  "Recovery enforces the stream's limits before the limit per subject, so messages that had been evicted count toward them.",
	}
	raisedFirstSeqEmpties = &knobs.Bug{
		ID:       "jetstream-raised-first-seq-empties",
		Rule:     "jetstream/no-lost-message",
		Upstream: "nats-server 2.10 to 2.15",
		Summary:  "A store that starts below its configured first sequence is taken for a new one on opening, although an update raised that sequence.",
	}
	emptiedBlockKeepsFirst = &knobs.Bug{
		ID:       "jetstream-emptied-block-keeps-first",
		Rule:     "jetstream/counters-agree",
		Upstream: "nats-server 2.10 to 2.15",
		Summary:  "A purge by sequence that empties the last block does not move that block's first sequence.",
	}
	replacementRefused = &knobs.Bug{
		ID:       "jetstream-replacement-refused",
		Rule:     "jetstream/correct-reply",
		Upstream: "nats-server 2.12 to 2.15",
		Summary:  "A replicated stream that discards new messages does not count the room of the message that a publish replaces.",
	}
	purgeSeqTakenAsBound = &knobs.Bug{
		ID:       "jetstream-purge-seq-taken-as-bound",
		Rule:     "jetstream/no-over-purge",
		Upstream: "nats-server 2.9 to 2.15",
		Summary:  "A recovering replica bounds a replayed purge by the last sequence recorded with it only if the purge names no sequence.",
	}
	refusedDeleteReplayed = &knobs.Bug{
		ID:       "jetstream-refused-delete-replayed",
		Rule:     "jetstream/no-lost-message",
		Upstream: "nats-server 2.12 to 2.15",
		Summary:  "A replicated stream puts every delete into its log, and refuses one only on applying it.",
	}
	updateOvertakesLog = &knobs.Bug{
		ID:       "jetstream-update-overtakes-log",
		Rule:     "jetstream/no-lost-message",
		Upstream: "nats-server 2.15",
		Summary:  "A replica that is behind takes the newest settings at once, and applies older entries under them.",
	}
	wrongLastIDHalts = &knobs.Bug{
		ID:       "jetstream-wrong-last-id-halts",
		Rule:     "jetstream/replicas-catch-up",
		Upstream: "nats-server 2.15",
		Summary:  "Each replica checks the expected last id as it applies a publish, and takes a mismatch for a write error that it cannot get over.",
	}
	rollupCutShort = &knobs.Bug{
		ID:       "jetstream-rollup-cut-short",
		Rule:     "jetstream/no-resurrection",
		Upstream: "nats-server 2.10 to 2.15",
		Summary:  "A rollup is two writes, and recovery does not finish one that a kill came between.",
	}
	consumerStateFlushedLate = &knobs.Bug{
		ID:       "jetstream-consumer-state-flushed-late",
		Rule:     "jetstream/acks-hold",
		Upstream: "nats-server 2.15",
		Summary:  "A consumer with one replica confirms an ack at once, but writes its state up to 100 ms later.",
	}
	noWaitPullLingers = &knobs.Bug{
		ID:       "jetstream-no-wait-pull-lingers",
		Rule:     "jetstream/requests-answered",
		Upstream: "nats-server 2.15",
		Summary:  "A consumer at max_ack_pending does not end the pulls that asked not to wait.",
	}
	nakDelayPlusBackOff = &knobs.Bug{
		ID:       "jetstream-nak-delay-plus-backoff",
		Rule:     "jetstream/deliveries-arrive",
		Upstream: "nats-server 2.15",
		Summary:  "A nak's delay is kept as a time of delivery that allows for ack_wait, to which the current backoff step is then added.",
	}
	purgeCutShort = &knobs.Bug{
		ID:       "jetstream-purge-cut-short",
		Rule:     "jetstream/no-lost-message",
		Upstream: "nats-server 2.14 to 2.15",
		Summary:  "A full purge writes a tombstone for the last sequence before it drops the blocks, and recovery does not finish one that a kill came between.",
	}
	loneConsumerReadsStaleCopy = &knobs.Bug{
		ID:       "jetstream-lone-consumer-reads-stale-copy",
		Rule:     "jetstream/deliveries-right",
		Upstream: "nats-server 2.15",
		Summary:  "A durable consumer with one replica delivers from its node's copy before that has caught up.",
	}
)

// startAtRaisedFirstSeq is for a store that has been read from disk.
func (st *store) startAtRaisedFirstSeq() {
	if st.firstSeq() < st.config.FirstSeq && strikes(st.knobs, raisedFirstSeqEmpties) {
		st.truncate(st.lastSeq)
		st.lastSeq = st.config.FirstSeq - 1
	}
}

// skipBelowRaisedFirstSeq is for a new store, which starts at the configured
// sequence whatever its peers hold.
func (st *store) skipBelowRaisedFirstSeq(configured uint64) {
	if st.knobs.Has(raisedFirstSeqEmpties) && st.firstSeq() < configured {
		st.truncate(configured - 1)
	}
}

// letUpdateOvertake is for a replica that is about to follow the leader.
func (r *replica) letUpdateOvertake(leader *replica) {
	k, newest := r.stream.knobs, leader.store.config
	if !k.Has(updateOvertakesLog) || newest.revision == 0 || k.Race(4) == 1 {
		return
	}
	if r.blank {
		r.install(leader.snapshot)
	}
	if r.committed < leader.snapshot.index || r.store.config.revision >= newest.revision {
		return
	}
	// The update may also arrive when the replica is part of the way.
	if k.Race(3) == 1 {
		r.copyLog(leader)
		r.commit(r.committed + uint64(k.Race(int(leader.committed-r.committed))))
	}
	newest.apply(&r.store)
}

// haltOnWrongLastID is for a publish that the leader has refused for that.
func (s *stream) haltOnWrongLastID() {
	if len(s.replicas) > 1 && s.knobs.Has(wrongLastIDHalts) {
		s.halt()
	}
}

func (s *stream) halt() {
	for _, r := range s.replicas {
		r.halted = true
	}
	s.leader, s.queue = nil, nil
}

// haltsAfterMissedEviction is for a publish that the leader is about to serve.
func (s *stream) haltsAfterMissedEviction() bool {
	b := s.leader.store.blocks
	if b == nil || !b.missed || len(s.replicas) == 1 {
		return false
	}
	s.halt()
	return true
}

// haltsAt is for a follower, which may have forgotten an id that the leader knows.
func (r *replica) haltsAt(next change) bool {
	m, ok := next.(*message)
	if ok && r.stream.knobs.Has(wrongLastIDHalts) && r != r.stream.leader && m.Seq > r.store.lastSeq && r.store.checkLastID(m) != nil {
		r.halted = true
	}
	return r.halted
}

// cutRollupShort is for a replica that is being killed.
func (r *replica) cutRollupShort() {
	s := r.stream
	if !s.knobs.Has(rollupCutShort) || s.leader == nil || s.idle() || s.knobs.Race(4) != 0 {
		return
	}
	m, ok := s.leader.log[len(s.leader.log)-1].change.(*message)
	if !ok || m.rollup == "" {
		return
	}
	s.onCommit = nil
	s.finishWork()
	if at := slices.IndexFunc(r.journal, func(written record) bool { return written.added == m }); at >= 0 {
		r.journal = r.journal[:at+1]
	}
}

// refuseReplacement returns the refusal of a full stream, even for a message that
// would only take another's place.
func (s *stream) refuseReplacement(m *message) *natswire.APIError {
	st := &s.leader.store
	switch {
	case !s.knobs.Has(replacementRefused) || len(s.replicas) == 1 || st.config.Discard != natswire.DiscardNew:
		return nil
	case exceeds(int64(len(st.messages))+1, st.config.MaxMsgs):
		return errMaxMsgs
	case exceeds(st.bytes+st.size(m), st.config.MaxBytes):
		return errMaxBytes
	}
	return nil
}

// cutPurgeShort is for a replica that is being killed. With peers, the log would
// finish the purge.
func (r *replica) cutPurgeShort() {
	s := r.stream
	if !s.knobs.Has(purgeCutShort) || len(s.replicas) > 1 || s.idle() || s.knobs.Race(4) != 0 {
		return
	}
	p, ok := r.log[len(r.log)-1].change.(purge)
	if ok && p.truncates() && (p.Seq == 0 || p.Seq == r.store.lastSeq+1) && r.store.get(r.store.lastSeq) != nil {
		r.log, s.queue, s.onCommit = r.log[:len(r.log)-1], nil, nil
		deletion(r.store.lastSeq).apply(&r.store)
	}
}

const flushPeriod = 100 * time.Millisecond

// datedLedger is a ledger as it was until some time.
type datedLedger struct {
	ledger
	until time.Time
}

// beforeChange keeps the ledgers that the disk may still hold.
func (c *consumer) beforeChange() {
	const mostKept = 256
	if !c.stream.knobs.Has(consumerStateFlushedLate) || len(c.peers) > 1 || !c.durable() {
		return
	}
	if c.dropFlushed(); len(c.unflushed) < mostKept {
		old := c.ledger
		old.outstanding, old.again, old.exhausted = slices.Clone(old.outstanding), slices.Clone(old.again), slices.Clone(old.exhausted)
		c.unflushed = append(c.unflushed, datedLedger{old, c.now()})
	}
}

func (c *consumer) dropFlushed() {
	c.unflushed = slices.DeleteFunc(c.unflushed, func(old datedLedger) bool { return c.now().Sub(old.until) >= flushPeriod })
}

// loseUnflushed is for a consumer whose host is killed.
func (c *consumer) loseUnflushed() {
	if c.dropFlushed(); len(c.unflushed) == 0 {
		return
	}
	if at := c.stream.knobs.Race(len(c.unflushed) + 1); at < len(c.unflushed) {
		c.ledger, c.tally, c.removalsSeen = c.unflushed[at].ledger, tally{}, 0
	}
}

// lagBehindConsumers is for a replica that has just started. A consumer that needs
// no peers is at work some time before the replica hears from its leader.
func (r *replica) lagBehindConsumers() {
	const lag = 500 * time.Millisecond
	s := r.stream
	early := func(c *consumer) bool { return c.host == r && c.durable() && c.showsOwnCopy() }
	if slices.ContainsFunc(s.consumers, early) && s.leader != nil && s.knobs.Race(4) != 1 {
		r.stalledUntil = s.cluster.now().Add(lag)
	}
}
