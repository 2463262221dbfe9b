package jetstream

import (
	"slices"

	"github.com/conform/conform/reference/internal/knobs"
)

var syncedRemovalCounted = &knobs.Bug{
	ID:       "jetstream-synced-removal-counted",
	Rule:     "jetstream/no-lost-message",
	Upstream: "nats-server 2.15",
	Summary:  "A removal that a replica learns of from a snapshot leaves no tombstone, so after a crash the message counts toward the stream's limits.",
}

// catchUp takes a snapshot in place of entries that the leader no longer has. As in
// nats-server, only the messages past the replica's last are fetched, so one that a
// bug has cost it stays lost.
func (r *replica) catchUp(s snapshot) {
	own := r.store
	if !r.blank {
		s.messages = slices.DeleteFunc(s.messages, func(m *message) bool { return m.Seq <= own.lastSeq && own.get(m.Seq) == nil })
	}
	r.install(s.received(own.bookmarks, own.knobs))
	r.store.blocks.keepSynced(&r.store, own.blocks)
}

// keepSynced leaves in the blocks what a snapshot has removed above its first sequence.
func (b *blocks) keepSynced(st *store, own *blocks) {
	if b == nil || own == nil || !st.knobs.Has(syncedRemovalCounted) {
		return
	}
	for _, w := range own.written {
		if at, held := b.position(w.Seq); !held && at > 0 && (w.held || w.evicted) {
			b.written = slices.Insert(b.written, at, writtenMessage{message: w.message, block: b.written[at-1].block, evicted: true, synced: true})
		}
	}
}
