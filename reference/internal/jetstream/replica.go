package jetstream

import (
	"math"
	"slices"
	"time"
)

// A replica takes a snapshot once its log outweighs its store by logSlackBytes,
// which keeps both the log and the cost of snapshots in proportion.
const (
	logSlackBytes = 1 << 20
	entryBytes    = 256
)

// snapshotHabit says when else the replicas of a stream take snapshots.
type snapshotHabit int

const (
	onlyWhenDue snapshotHabit = iota
	onFirstLeading
	atRandom
	snapshotHabits
)

// entry is a place in the log. The first of each term holds no change.
type entry struct {
	term   uint64
	change change
}

// snapshot stands for the log up to an index.
type snapshot struct {
	image
	index, term uint64
}

// disk is what outlives a crash, for a stream with file storage.
type disk struct {
	snapshot snapshot
	// log holds the entries after the snapshot, applied up to index committed.
	log       []entry
	committed uint64
	journal   journal
}

// replica is one node's copy of a stream.
type replica struct {
	stream *stream
	node   *node
	disk
	store store
	// synced is what a power loss leaves of the disk.
	synced disk
	// compressedUpTo is the last sequence of a compressed block that takes new messages.
	compressedUpTo *uint64

	// blank says that it holds nothing of the stream's past, not even its start.
	blank bool
	// missedEntries says that entries were committed while it was down.
	missedEntries bool
	// forgetful says that it may have lost entries which it had acknowledged.
	forgetful bool
	// halted says that it applies nothing more. Only a bug leads there.
	halted       bool
	stalledUntil time.Time
	appliedBytes int64
}

func (r *replica) lastIndex() uint64 { return r.snapshot.index + uint64(len(r.log)) }

func (r *replica) termAt(index uint64) uint64 {
	if index == r.snapshot.index {
		return r.snapshot.term
	}
	return r.log[index-r.snapshot.index-1].term
}

func (r *replica) lastTerm() uint64 { return r.termAt(r.lastIndex()) }

// behind reports whether another's log is newer, so that r may not lead.
func (r *replica) behind(other *replica) bool {
	if r.blank != other.blank {
		return r.blank
	}
	if r.lastTerm() != other.lastTerm() {
		return r.lastTerm() < other.lastTerm()
	}
	return r.lastIndex() < other.lastIndex()
}

func (r *replica) current(leader *replica) bool {
	return !r.node.out() && !r.forgetful && !r.behind(leader) && r.committed >= leader.committed
}

// commit applies the log up to an index, and returns the last change's result.
func (r *replica) commit(index uint64) (result uint64) {
	for ; r.committed < index; r.committed++ {
		next := r.log[r.committed-r.snapshot.index].change
		if r.haltsAt(next) {
			return 0
		}
		if m, ok := next.(*message); ok && r.stream.knobs.Has(followerStampsAnew) && r != r.stream.leader {
			own := *m
			own.Time, next = r.stream.cluster.now().UTC(), &own
		}
		if m, ok := next.(*message); ok && r != r.stream.leader {
			next = r.stream.asFollowersSee(m)
		}
		if r.appliedBytes += entryBytes; next != nil {
			result = next.apply(&r.store)
		}
		if m, ok := next.(*message); ok {
			r.appliedBytes += r.store.size(m)
		}
	}
	const oddsOfEarlySnapshot = 24
	if r.appliedBytes > r.store.bytes+logSlackBytes || r.stream.snapshots == atRandom && r.stream.rarely(oddsOfEarlySnapshot) {
		r.takeSnapshot()
	}
	return result
}

func (r *replica) currentSnapshot() snapshot {
	return snapshot{image: r.store.clone(), index: r.committed, term: r.termAt(r.committed)}
}

func (r *replica) takeSnapshot() {
	uncommitted := slices.Clone(r.log[r.committed-r.snapshot.index:])
	r.disk, r.appliedBytes = disk{snapshot: r.currentSnapshot(), log: uncommitted, committed: r.committed}, 0
}

// install replaces all that the replica holds.
func (r *replica) install(s snapshot) {
	r.disk, r.blank, r.appliedBytes = disk{snapshot: s, committed: s.index}, false, 0
	r.store = openStore(s.clone(), &r.journal, r.stream.knobs)
	r.store.blocks = newBlocks(&r.store)
	r.store.skipBelowRaisedFirstSeq(r.stream.config.FirstSeq)
	r.sync()
}

// follow makes the replica's log the leader's, and applies what is committed.
func (r *replica) follow(leader *replica) {
	k := r.stream.knobs
	r.letUpdateOvertake(leader)
	r.judgeInterestAnew(leader)
	if r.hasForked(leader) {
		r.abandonFork(leader)
	}
	if r.blank || r.committed < leader.snapshot.index || r.committed > leader.lastIndex() {
		k.Reach("jetstream/caught-up-by-snapshot")
		r.catchUp(leader.currentSnapshot())
	} else if r.missedEntries {
		k.Reach("jetstream/caught-up-by-log")
	}
	if last := r.lastIndex(); last > r.committed && (last > leader.lastIndex() || leader.termAt(last) != r.lastTerm()) {
		k.Reach("jetstream/uncommitted-entry-dropped")
	}
	r.copyLog(leader)
	r.missedEntries, r.forgetful = false, false
	r.commit(leader.committed)
}

func (r *replica) copyLog(leader *replica) {
	r.log = append(r.log[:r.committed-r.snapshot.index], leader.log[r.committed-leader.snapshot.index:]...)
}

// recover rebuilds the store after a stop.
func (r *replica) recover() {
	s := r.stream
	if s.config.inMemory() {
		s.knobs.Reach("jetstream/memory-replica-restarted")
		r.install(snapshot{image: emptyImage(s.config)})
		r.blank = true
		return
	}
	if len(r.journal) > 0 {
		s.knobs.Reach("jetstream/store-read-from-journal")
	}
	r.loseSpoiledBlock()
	blocks, indexed := r.store.blocks, r.store.indexedMarks
	r.store = openStore(r.journal.readOnto(r.snapshot.image), &r.journal, s.knobs)
	blocks.reopen(&r.store)
	r.store.afterReading()
	r.store.resumeFromIndex(indexed)
	if len(s.replicas) == 1 {
		// A lone copy has only its store: what was not applied is lost.
		r.log = r.log[:r.committed-r.snapshot.index]
		return
	}
	if s.cluster.config.SyncAlways && r.committed > r.snapshot.index {
		s.knobs.Reach("jetstream/store-rebuilt-from-log")
		r.cutToSnapshot()
	}
	r.replayLog()
}

// cutToSnapshot drops the messages that the log will bring again.
func (r *replica) cutToSnapshot() {
	k, kept, blocks := r.stream.knobs, r.store.image, r.store.blocks
	at, _ := kept.position(r.snapshot.lastSeq + 1)
	kept.messages, kept.lastSeq = kept.messages[:at], min(kept.lastSeq, r.snapshot.lastSeq)
	kept.bookmarks = r.snapshot.bookmarks
	firstSeq := kept.config.FirstSeq
	if !k.Has(updateOvertakesLog) {
		kept.config = r.snapshot.config
	}
	blocks.cutAfter(kept.lastSeq)
	r.snapshot.image, r.journal = kept, nil
	r.store = openStore(kept.clone(), &r.journal, k)
	if r.store.blocks = blocks; r.snapshot.index == 0 {
		r.store.skipBelowRaisedFirstSeq(firstSeq)
	}
}

func (r *replica) replayLog() {
	entries := r.log[:r.committed-r.snapshot.index]
	if r.stream.knobs.Has(uncommittedEntryReplayed) {
		entries = r.log
	}
	if r.store.get(r.stream.deletedAhead) != nil {
		r.stream.knobs.Reach("jetstream/replayed-over-refused-delete")
	}
	if r.stream.deletedAhead > 0 {
		strikes(r.stream.knobs, refusedDeleteReplayed)
	}
	for at, e := range entries {
		switch p, purges := e.change.(purge); {
		case purges && r.snapshot.index+uint64(at)+1 == r.stream.unconfirmedPurge && strikes(r.stream.knobs, keepPurgeAppliedTwice):
			p.bound = math.MaxUint64
			p.apply(&r.store)
		case purges:
			p.replay(&r.store, at == len(entries)-1)
		case e.change != nil:
			e.change.apply(&r.store)
		}
	}
}
