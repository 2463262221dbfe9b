package jetstream

import (
	"cmp"
	"slices"

	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/reference/internal/knobs"
)

// blocks is the layout of nats-server's file store, which decides how four of
// its bugs show. A correct store needs none of it, so it is nil unless one of
// those is switched on.
type blocks struct {
	// written is sorted by sequence. A message stays in it as long as its block.
	written []writtenMessage
	// The block numbered last takes the writes, until its used bytes reach size.
	last       int
	used, size int64
	// indexed says that nothing was written after the index, which recovery then
	// reads in place of the blocks.
	indexed bool
	stale   *staleBlock
	// missed says that an eviction has had a stale block read again, which costs it its last sequence.
	missed bool
}

type writtenMessage struct {
	*message
	block int
	// evicted says that a limit removed it, which leaves no tombstone. Only an
	// index that was written afterwards says that it is gone.
	held, evicted, goneInIndex bool
	// synced says that a snapshot removed it, which counts as an eviction.
	synced bool
}

// staleBlock is a last block that was emptied, and still starts where it did.
type staleBlock struct {
	// phantoms are gone, but the block takes them for its first messages.
	phantoms []*message
	// holes are those after them, which it goes on listing.
	holes []uint64
	// firstSeq is the stream's, which removals no longer move.
	firstSeq uint64
	// uncounted messages were taken off the count in place of phantoms.
	uncounted uint64
}

const tombstoneBytes = 30

func newBlocks(st *store) *blocks {
	k := st.knobs
	if st.config.inMemory() || !slices.ContainsFunc([]*knobs.Bug{evictionUndoneByCrash, evictedCountedOnRecovery, emptiedBlockKeepsFirst, syncedRemovalCounted}, k.Has) {
		return nil
	}
	const smallBlock, usualBlock = 32_000, 4 << 20
	b := &blocks{size: usualBlock}
	if limit := st.config.MaxBytes; limit != unlimited && limit < 4*smallBlock {
		b.size = smallBlock
	}
	for _, m := range st.messages {
		b.add(st, m)
	}
	return b
}

func (b *blocks) position(seq uint64) (at int, found bool) {
	return slices.BinarySearchFunc(b.written, seq, func(w writtenMessage, seq uint64) int { return cmp.Compare(w.Seq, seq) })
}

func (b *blocks) write(bytes int64) {
	if b.used > 0 && b.used+bytes > b.size {
		b.last, b.used = b.last+1, 0
	}
	b.used, b.indexed = b.used+bytes, false
}

func (b *blocks) add(st *store, m *message) {
	if b == nil {
		return
	}
	if b.stale != nil && len(st.messages) == 1 {
		b.stale.firstSeq = m.Seq
	}
	b.write(st.size(m))
	b.cutAfter(m.Seq - 1)
	b.written = append(b.written, writtenMessage{message: m, block: b.last, held: true})
}

func (b *blocks) cutAfter(seq uint64) {
	if b != nil {
		at, _ := b.position(seq + 1)
		b.written = b.written[:at]
	}
}

// remove deletes a block with its last message, except that a purge by sequence
// spares the one that takes the writes.
func (b *blocks) remove(m *message, why cause) {
	if b == nil {
		return
	}
	at, found := b.position(m.Seq)
	if !found {
		return
	}
	w := &b.written[at]
	w.held, w.evicted = false, why == byStreamLimit || why == bySubjectLimit
	block := w.block
	if !w.evicted {
		b.write(tombstoneBytes)
	}
	held := func(w writtenMessage) bool { return w.held && w.block == block }
	if slices.ContainsFunc(b.written[at:], held) || slices.ContainsFunc(b.written[:at], held) {
		return
	}
	if block == b.last && (why == byTruncation || why == bySelection && b.stale != nil) {
		return
	}
	b.written, b.stale = slices.DeleteFunc(b.written, func(w writtenMessage) bool { return w.block == block }), nil
	if block == b.last {
		b.last, b.used, b.indexed = b.last+1, tombstoneBytes, false
	}
}

func (b *blocks) writeIndex() {
	if b == nil {
		return
	}
	// The index of a stale block fails its own check.
	b.indexed = b.stale == nil
	for i := range b.written {
		b.written[i].goneInIndex = !b.written[i].held
	}
}

// truncate removes everything up to seq, and returns how many it counts.
func (b *blocks) truncate(st *store, seq uint64) (purged uint64) {
	first := st.firstSeq()
	if b.stale != nil {
		first = b.stale.firstSeq
	}
	switch {
	case seq >= st.lastSeq:
		*b = blocks{size: b.size, used: tombstoneBytes}
		return st.removeUpTo(seq)
	case seq == 0 || len(st.messages) == 0 || first > seq+1:
		return st.removeUpTo(seq)
	}
	purged = st.removeUpTo(seq)
	if b.stale != nil {
		uncounted := min(uint64(len(b.stale.phantoms)), uint64(len(st.messages)))
		if purged += uncounted; uncounted < uint64(len(st.messages)) {
			b.stale = &staleBlock{firstSeq: st.firstSeq(), uncounted: uncounted, holes: b.stale.holes}
			return purged
		}
		st.removeUpTo(st.lastSeq)
	}
	if len(st.messages) == 0 && st.knobs.Has(emptiedBlockKeepsFirst) {
		st.knobs.Corrupt(emptiedBlockKeepsFirst)
		b.goStale(first, seq, st.lastSeq)
	}
	if b.indexed = false; purged > 0 {
		b.writeIndex()
	}
	return purged
}

func (b *blocks) goStale(first, purgedUpTo, last uint64) {
	if b.stale != nil && len(b.stale.phantoms) > 0 {
		first = b.stale.phantoms[0].Seq
	}
	stale := &staleBlock{firstSeq: last + 1}
	for _, w := range b.written {
		switch {
		case w.block != b.last || w.Seq < first:
		case w.Seq <= purgedUpTo:
			stale.phantoms = append(stale.phantoms, w.message)
		default:
			stale.holes = append(stale.holes, w.Seq)
		}
	}
	if len(stale.phantoms) == 0 {
		return
	}
	// The index's check overlooks a block that starts at 1. Otherwise it fails, and
	// the stream's counters are taken from the block.
	if b.stale = stale; stale.phantoms[0].Seq > 1 {
		stale.firstSeq = stale.phantoms[0].Seq
	}
}

// missesOldest reports whether an eviction finds nothing at the stream's first
// sequence. The block is then read again, phantoms and all.
func (b *blocks) missesOldest(st *store) bool {
	if b == nil || b.stale == nil || st.get(b.stale.firstSeq) != nil {
		return false
	}
	phantoms := b.stale.phantoms
	b.stale, b.missed = nil, true
	b.revive(st, phantoms)
	return true
}

func (b *blocks) revive(st *store, messages []*message) {
	all := slices.Concat(st.messages, messages)
	slices.SortFunc(all, func(a, b *message) int { return cmp.Compare(a.Seq, b.Seq) })
	st.messages = slices.CompactFunc(all, func(a, b *message) bool { return a.Seq == b.Seq })
	*st = openStore(st.image, st.journal, st.knobs)
	st.blocks = b
	for i, w := range b.written {
		b.written[i].held = st.get(w.Seq) != nil
	}
}

// reopen brings back the evicted messages that the blocks still hold.
func (b *blocks) reopen(st *store) {
	if b == nil {
		return
	}
	var evicted, synced []*message
	for _, w := range b.written {
		switch {
		case !w.evicted || b.indexed && w.goneInIndex || w.Seq > st.lastSeq:
		case w.synced:
			synced = append(synced, w.message)
		default:
			evicted = append(evicted, w.message)
		}
	}
	b.stale = nil
	b.revive(st, slices.Concat(evicted, synced))
	if st.knobs.Has(evictedCountedOnRecovery) {
		st.enforceStreamLimits()
	}
	if !st.knobs.Has(evictionUndoneByCrash) {
		st.removeWhere(byStreamLimit, func(m *message) bool { return slices.Contains(evicted, m) })
	}
	// The snapshot is applied again only after the limits.
	if len(synced) > 0 {
		st.enforceStreamLimits()
		st.removeWhere(byStreamLimit, func(m *message) bool { return slices.Contains(synced, m) })
	}
}

// miscount gives the counters of a stream with a stale block.
func (b *blocks) miscount(state *natswire.StreamState) {
	if b == nil || b.stale == nil {
		return
	}
	state.FirstSeq, state.Messages = b.stale.firstSeq, state.Messages-min(state.Messages, b.stale.uncounted)
	if state.NumDeleted > 0 {
		state.NumDeleted += uint64(len(b.stale.holes))
		state.Deleted = slices.Concat(b.stale.holes, state.Deleted)
	}
}
