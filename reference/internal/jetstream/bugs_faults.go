package jetstream

import (
	"slices"

	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/reference/internal/knobs"
)

var (
	forgetfulNodeVotes = &knobs.Bug{
		ID:       "jetstream-forgetful-node-votes",
		Rule:     "jetstream/no-lost-message",
		Upstream: "nats-server issue 7567",
		Summary:  "A node that has lost acknowledged entries with its power votes as if it had not, and the old leader keeps what the new one lacks.",
	}
	damageUnnoticed = &knobs.Bug{
		ID:       "jetstream-damage-unnoticed",
		Rule:     "jetstream/no-lost-message",
		Upstream: "nats-server issue 7549",
		Summary:  "After a clean stop a replica trusts its index, so a message whose record is damaged is never fetched again.",
	}
	compressedBlockReopened = &knobs.Bug{
		ID:       "jetstream-compressed-block-reopened",
		Rule:     "jetstream/no-lost-message",
		Upstream: "nats-server 2.15",
		Summary:  "After a power loss a compressed block is the last one again, and a message is appended to it as if it were plain.",
	}
	syncAlwaysIgnored = &knobs.Bug{
		ID:      "jetstream-sync-always-ignored",
		Rule:    "jetstream/no-lost-message",
		Summary: "With sync_interval always, a write is acknowledged before it is synced.",
	}
	powerLossLeavesHole = &knobs.Bug{
		ID:      "jetstream-power-loss-leaves-hole",
		Rule:    "jetstream/loses-only-tail",
		Summary: "A store syncs its newer writes first, and recovery goes on past the one that is missing.",
	}
	deposedLeaderAcknowledges = &knobs.Bug{
		ID:      "jetstream-deposed-leader-acknowledges",
		Rule:    "jetstream/linearizable",
		Summary: "A leader that has been cut off acknowledges publishes without a quorum.",
	}
	expectationCheckedOnArrival = &knobs.Bug{
		ID:      "jetstream-expectation-checked-on-arrival",
		Rule:    "jetstream/linearizable",
		Summary: "A publish's expected sequence is checked when it arrives, and not again after those that were ahead of it.",
	}
	waitingPullsShareMessage = &knobs.Bug{
		ID:      "jetstream-waiting-pulls-share-message",
		Rule:    "jetstream/redelivery-waits",
		Summary: "A message is handed to every pull that waits, not just to one.",
	}
	cutBlockUnnoticed = &knobs.Bug{
		ID:       "jetstream-cut-block-unnoticed",
		Rule:     "jetstream/no-lost-message",
		Upstream: "nats-server 2.15",
		Summary:  "With sync_interval always, a replica whose block is cut short takes its last sequence from its index, and so fetches nothing.",
	}
)

// strandAbsent has the replicas that miss an unsound election find, at times, no common past with its winner.
func (s *stream) strandAbsent() {
	if s.hasSoundQuorum() {
		return
	}
	s.knobs.Corrupt(forgetfulNodeVotes)
	stranded := s.knobs.Race(2) == 1
	for _, r := range s.replicas {
		r.halted = r.halted || stranded && r.node.out()
	}
}

func (r *replica) overlooks(harm Harm) bool {
	k, held, syncs := r.stream.knobs, r.snapshot.messages, r.stream.cluster.config.SyncAlways
	// The damage may also strike a tombstone, or a message that is gone anyway.
	struck := len(r.journal) == 0 && (harm == FlippedBit && strikes(k, damageUnnoticed) || harm == CutBlock && syncs && strikes(k, cutBlockUnnoticed))
	if !struck || len(held) == 0 {
		return false
	}
	at := (len(held)/2 + k.Race(len(held))) % len(held)
	if r.snapshot.messages = held[:at:at]; harm == FlippedBit {
		r.snapshot.messages = slices.Concat(held[:at], held[at+1:])
	}
	r.sync()
	return true
}

// reopenCompressedBlock takes all that was synced for one full block.
func (r *replica) reopenCompressedBlock() {
	if k := r.stream.knobs; k.Has(compressedBlockReopened) && r.stream.config.Compression == "s2" {
		k.Corrupt(compressedBlockReopened)
		r.compressedUpTo = new(r.synced.journal.readOnto(r.synced.snapshot.image).lastSeq)
	}
}

func (r *replica) loseSpoiledBlock() {
	if r.compressedUpTo == nil {
		return
	}
	if held := r.journal.readOnto(r.snapshot.image); held.lastSeq > *r.compressedUpTo {
		held.messages = nil
		r.snapshot.image, r.journal, r.compressedUpTo = held, nil, nil
	}
}

func (r *replica) leavesHole() bool {
	if !r.stream.knobs.Has(powerLossLeavesHole) {
		return false
	}
	synced := r.synced.journal.readOnto(r.synced.snapshot.image).lastSeq
	at := slices.IndexFunc(r.journal, func(written record) bool { return written.added != nil && written.added.Seq > synced })
	if at < 0 {
		return false
	}
	r.journal = slices.Delete(r.journal, at, at+1)
	return true
}

func (r *replica) acknowledgeAlone(inbox string) {
	if r.stream.knobs.Has(deposedLeaderAcknowledges) {
		r.stream.ack(inbox, natswire.PubAck{Seq: r.store.lastSeq + 1})
	}
}

func (s *stream) checkOnArrival(m *message) {
	m.checkedOnArrival = s.leader != nil && (s.knobs.Has(expectationCheckedOnArrival) || s.missesPurge()) && s.leader.store.checkExpectations(m) == nil
}

func (c *consumer) shareWithWaiting(served *pull, delivery natswire.Op) {
	for _, p := range c.pulls {
		if p != served && c.stream.knobs.Has(waitingPullsShareMessage) {
			c.stream.cluster.deliver(p.inbox, nil, delivery)
		}
	}
}
