package jetstream

import (
	"slices"

	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/reference/internal/knobs"
)

// Like those in bugs_current.go, these re-enact bugs that the linked nats-server has.
var (
	emptyCopyResumesFromIndex = &knobs.Bug{
		ID:       "jetstream-empty-copy-resumes-from-index",
		Rule:     "jetstream/copies-match",
		Upstream: "nats-server 2.15",
		Summary:  "After a kill, a stream with sources that holds nothing goes on from where it was when its index was last written.",
	}
	newSourceSkipsHistory = &knobs.Bug{
		ID:       "jetstream-new-source-skips-history",
		Rule:     "jetstream/copies-catch-up",
		Upstream: "nats-server 2.15",
		Summary:  "A stream that has removed its first message starts a source with no known position at the time of its own last message.",
	}
	longHeaderStallsSource = &knobs.Bug{
		ID:       "jetstream-long-header-stalls-source",
		Rule:     "jetstream/copies-catch-up",
		Upstream: "nats-server 2.15",
		Summary:  "A source refuses a message whose headers its own makes too long, and tries again for ever.",
	}
	recoveringOriginLooksNew = &knobs.Bug{
		ID:       "jetstream-recovering-origin-looks-new",
		Rule:     "jetstream/copies-match",
		Upstream: "nats-server 2.15",
		Summary:  "A source that reaches its origin before recovery has restored that stream's time of creation takes it for a new one.",
	}
	mirrorMovesUpAlone = &knobs.Bug{
		ID:       "jetstream-mirror-moves-up-alone",
		Rule:     "jetstream/replicas-catch-up",
		Upstream: "nats-server 2.15",
		Summary:  "Only the leader of a new mirror moves up to its origin's first sequence, so its followers fail on a gap that comes next.",
	}
	snapshotLacksBookmarks = &knobs.Bug{
		ID:       "jetstream-snapshot-lacks-positions",
		Rule:     "jetstream/copies-match",
		Upstream: "nats-server 2.15",
		Summary:  "A snapshot leaves out the sources' positions, so a replica that it brings up knows only those in the messages that remain.",
	}
)

// resumeFromIndex is for a store that has been read from disk.
func (st *store) resumeFromIndex(indexed []bookmark) {
	st.indexedMarks = indexed
	if len(st.config.Sources) > 0 && st.knobs.Has(recoveringOriginLooksNew) && st.knobs.Race(8) == 0 {
		st.bookmarks = nil
	}
	// What interest retention drops at once leaves no trace, even in the index.
	if len(st.config.Sources) > 0 && st.config.Retention == natswire.RetainInterest {
		strikes(st.knobs, emptyCopyResumesFromIndex)
	}
	if len(st.messages) == 0 && len(indexed) > 0 && st.config.Mirror == nil && !slices.Equal(indexed, st.bookmarks) && strikes(st.knobs, emptyCopyResumesFromIndex) {
		st.bookmarks = indexed
	}
}

// received returns a snapshot as it reaches a replica that has some bookmarks of its own.
func (s snapshot) received(own []bookmark, k *knobs.Knobs) snapshot {
	if len(s.config.Sources) == 0 || !k.Has(snapshotLacksBookmarks) {
		return s
	}
	learnt := image{bookmarks: own}
	for _, m := range s.messages {
		learnt.mark(m.copied)
	}
	for _, b := range s.bookmarks {
		if learnt.mark(&bookmark{origin: b.origin, incarnation: b.incarnation}); learnt.bookmarkIn(b.origin) != b {
			k.Corrupt(snapshotLacksBookmarks)
		}
	}
	s.bookmarks = learnt.bookmarks
	return s
}

// skipsHistory is for an origin in which the stream has no bookmark.
func (s *stream) skipsHistory(theirs *store) bool {
	if s.config.Mirror != nil || !s.knobs.Has(newSourceSkipsHistory) {
		return false
	}
	return theirs.lastSeq == 0 && !s.startsSourcesLate || s.leader.store.firstSeq() > 1 && strikes(s.knobs, newSourceSkipsHistory)
}

// copyFlaws is what only switches keep about a copy.
type copyFlaws struct {
	// startsSourcesLate says that each source, from firstSource on, begins when the one
	// before has caught up.
	startsSourcesLate bool
	firstSource       int
	// movedUpAlone says that a mirror has skipped to its origin's start, and stored nothing since.
	movedUpAlone bool
}

// haltsOnGap is for the next change that a copy is about to make.
func (s *stream) haltsOnGap(next change) bool {
	switch next := next.(type) {
	case purge:
		s.movedUpAlone = len(s.replicas) > 1 && s.knobs.Has(mirrorMovesUpAlone)
	case *message:
		if s.movedUpAlone && next.Seq > s.leader.store.lastSeq+1 {
			s.halt()
			return true
		}
		s.movedUpAlone = false
	}
	return false
}
