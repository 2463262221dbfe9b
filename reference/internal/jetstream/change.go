package jetstream

import (
	"cmp"
	"math"
	"slices"

	"github.com/conform/conform/internal/natswire"
)

// change is a decision of a stream's leader. A recovering replica replays its
// log onto a store that may already reflect it, and later changes too, so
// applying a change again must do nothing.
type change interface {
	// apply returns how many messages a purge or a rollup removed, and otherwise 0.
	apply(st *store) uint64
}

func (m *message) apply(st *store) uint64 {
	if m.Seq <= st.lastSeq {
		return 0
	}
	if st.add(m); m.unwanted {
		st.removeAt(len(st.messages)-1, byConsent)
	} else {
		st.evictOnSubjectOf(m)
		st.enforceStreamLimits()
	}
	if m.rollup != "" && (st.config.AllowRollup || !st.knobs.Has(updateOvertakesLog)) {
		return st.removeWhere(bySelection, func(older *message) bool {
			return older != m && (m.rollup == natswire.RollupAll || older.Subject == m.Subject)
		})
	}
	return 0
}

func (s *settings) apply(st *store) uint64 {
	old := st.config
	if s.revision <= old.revision {
		return 0
	}
	st.config = s
	st.keepSweep(old)
	// Whether a replica expires messages by itself changes at another moment on each.
	if s.Replicas > 1 && old.MarkerTTL == 0 && s.MarkerTTL > 0 && len(st.messages) > 0 {
		strikes(st.knobs, updateOvertakesLog)
	}
	if !st.knobs.Has(updateUndoneByCrash) {
		st.write(record{configured: s})
	}
	st.enforceStreamLimits()
	if old.MaxMsgsPerSubject != unlimited || !st.knobs.Has(newSubjectLimitIgnored) {
		st.enforceSubjectLimit()
	}
	return 0
}

// deletion removes the message with that sequence.
type deletion uint64

func (d deletion) apply(st *store) uint64 {
	if at, found := st.position(uint64(d)); found {
		st.removeAt(at, byDelete)
	}
	return 0
}

// removal takes out messages that have expired, or that no consumer needs.
type removal struct {
	seqs []uint64
	why  cause
	// afterReview says that a consumer was deleted or narrowed. Only a switch reads it.
	afterReview bool
}

func (r removal) apply(st *store) uint64 {
	for _, seq := range r.seqs {
		if at, found := st.position(seq); found {
			st.removeAt(at, r.why)
		}
	}
	return 0
}

type purge struct {
	natswire.PurgeRequest
	// bound is the stream's last sequence when the purge was decided. Later
	// messages are neither removed nor counted among those to keep.
	bound uint64
}

func (p purge) filter() string { return cmp.Or(p.Filter, ">") }

func (p purge) truncates() bool { return p.filter() == ">" && p.Keep == 0 }

// names goes by the request alone.
func (p purge) names(m *message) bool {
	return (p.Seq == 0 || m.Seq < p.Seq) && natswire.Matches(p.filter(), m.Subject)
}

func (p purge) apply(st *store) uint64 {
	if st.config.Sealed && st.knobs.Has(updateOvertakesLog) {
		return 0
	}
	purged := p.removeFrom(st)
	if purged > 0 && p.truncates() {
		st.indexedMarks = st.bookmarks
	}
	return purged
}

func (p purge) removeFrom(st *store) uint64 {
	if p.Seq == 1 && strikes(st.knobs, purgeBelowOneRemovesAll) {
		p.Seq = 0
	}
	if p.truncates() {
		if p.Seq == 0 {
			return st.truncate(min(p.bound, st.lastSeq))
		}
		return st.truncate(p.Seq - 1)
	}
	if p.Seq > 0 && st.knobs.Has(filteredPurgeOneTooFar) {
		p.Seq++
	}
	selected := func(m *message) bool { return m.Seq <= p.bound && p.names(m) }
	var left uint64
	for _, m := range st.messages {
		if selected(m) {
			left++
		}
	}
	return st.removeWhere(bySelection, func(m *message) bool {
		if left <= p.Keep || !selected(m) {
			return false
		}
		left--
		return true
	})
}

// replay applies a purge during recovery.
func (p purge) replay(st *store, endsLog bool) {
	st.knobs.Reach(p.replayState())
	if st.lastSeq > p.bound {
		st.knobs.Reach("jetstream/purge-replayed-under-later-writes")
	}
	if slices.ContainsFunc(st.after(p.bound), p.names) {
		st.knobs.Reach(p.replayState() + "-over-later-writes")
	}
	switch {
	// A real replica that was killed needs a later entry to know that this one was
	// committed. With its freedoms, so does this one.
	case st.knobs.Has(purgeReplayedAsFull) && (!endsLog || st.knobs.Plain()):
		p.PurgeRequest = natswire.PurgeRequest{}
	case st.knobs.Has(purgeReplayedUnbounded), st.knobs.Has(purgeSeqTakenAsBound) && p.Seq > 0:
		p.bound = math.MaxUint64
	case st.knobs.Has(replayedKeepPanics) && p.Keep > 0:
		p.Seq = st.messages[len(st.messages)-int(p.Keep)].Seq
	case st.knobs.Has(keepPurgeSkippedOnReplay) && p.Keep > 0:
		return
	}
	p.apply(st)
}

func (p purge) replayState() string {
	switch {
	case p.truncates():
		return "jetstream/truncating-purge-replayed"
	case p.Keep > 0:
		return "jetstream/keep-purge-replayed"
	case p.Seq > 0:
		return "jetstream/bounded-purge-replayed"
	}
	return "jetstream/filtered-purge-replayed"
}
