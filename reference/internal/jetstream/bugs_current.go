package jetstream

import (
	"slices"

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
)

// startAtRaisedFirstSeq is for a store that has been read from disk.
func (st *store) startAtRaisedFirstSeq() {
	if st.knobs.Has(raisedFirstSeqEmpties) && st.firstSeq() < st.config.FirstSeq {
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
	if len(s.replicas) == 1 || !s.knobs.Has(wrongLastIDHalts) {
		return
	}
	for _, r := range s.replicas {
		r.halted = true
	}
	s.leader, s.queue = nil, nil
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
