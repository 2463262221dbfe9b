package jetstream

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/reference/internal/knobs"
)

// message is never modified once it has its sequence, so replicas share it.
type message struct {
	natswire.StoredMessage
	id, rollup string
	ttl        time.Duration
	// copied is its place in the origin, if it has one.
	copied *bookmark
	// unwanted says that it only uses up its sequence and its id.
	unwanted bool
	// Only a switch sets checkedOnArrival.
	checkedOnArrival bool
}

// image is the contents of a store.
type image struct {
	config *settings
	// messages is sorted by sequence.
	messages []*message
	lastSeq  uint64
	// bookmarks is replaced, never modified.
	bookmarks []bookmark
}

func emptyImage(config *settings) image {
	return image{config: config, lastSeq: max(1, config.FirstSeq) - 1}
}

func (i image) clone() image {
	i.messages = slices.Clone(i.messages)
	return i
}

// position returns the index of the first message at or after seq.
func (i *image) position(seq uint64) (at int, found bool) {
	return slices.BinarySearchFunc(i.messages, seq, func(m *message, seq uint64) int { return cmp.Compare(m.Seq, seq) })
}

// after returns the messages above a sequence.
func (i *image) after(seq uint64) []*message {
	at, found := i.position(seq)
	if found {
		at++
	}
	return i.messages[at:]
}

func (i *image) hasSequences() bool { return i.lastSeq < math.MaxUint64-1 }

func (i *image) firstSeq() uint64 {
	switch {
	case len(i.messages) > 0:
		return i.messages[0].Seq
	case i.lastSeq == 0:
		// A first sequence that an update gave has no bearing on the counter.
		return min(i.config.FirstSeq, 1)
	}
	return i.lastSeq + 1
}

func (i *image) get(seq uint64) *message {
	if at, found := i.position(seq); found {
		return i.messages[at]
	}
	return nil
}

// next returns the oldest match at or after seq, or nil.
func (i *image) next(filter string, seq uint64) *message {
	at, _ := i.position(seq)
	for _, m := range i.messages[at:] {
		if natswire.Matches(filter, m.Subject) {
			return m
		}
	}
	return nil
}

// last returns the newest match, or nil.
func (i *image) last(filter string) *message {
	for _, m := range slices.Backward(i.messages) {
		if natswire.Matches(filter, m.Subject) {
			return m
		}
	}
	return nil
}

// size is what a message counts toward max_bytes, as in nats-server.
func (i *image) size(m *message) int64 {
	const memoryOverhead, fileOverhead, fileHeaderOverhead = 16, 30, 4
	size := int64(len(m.Subject) + len(m.Header) + len(m.Data))
	switch {
	case i.config.inMemory():
		return size + memoryOverhead
	case len(m.Header) > 0:
		return size + fileOverhead + fileHeaderOverhead
	}
	return size + fileOverhead
}

// store is one replica's contents while its node runs, with their indexes.
type store struct {
	image
	knobs    *knobs.Knobs
	journal  *journal
	blocks   *blocks
	bytes    int64
	subjects map[string]int64
	// noneBefore has for a subject a sequence below which it holds nothing.
	noneBefore map[string]uint64
	ids        recentIDs
	// indexedMarks are the bookmarks as of the latest purge or clean stop. Only a switch reads them.
	indexedMarks []bookmark
}

func openStore(contents image, j *journal, k *knobs.Knobs) store {
	st := store{image: contents, knobs: k, journal: j, subjects: map[string]int64{}, noneBefore: map[string]uint64{}}
	for _, m := range st.messages {
		st.index(m)
	}
	if st.get(st.lastSeq) == nil {
		st.ids.latest = ""
	}
	return st
}

func (st *store) index(m *message) {
	st.bytes += st.size(m)
	st.subjects[m.Subject]++
	st.ids.add(m, st.config.DuplicateWindow)
}

func (st *store) add(m *message) {
	st.messages, st.lastSeq = append(st.messages, m), m.Seq
	st.index(m)
	st.mark(m.copied)
	st.write(record{added: m})
	st.blocks.add(st, m)
}

// cause is why a message is removed.
type cause uint8

const (
	byStreamLimit cause = iota
	bySubjectLimit
	byDelete
	// bySelection is a purge with a filter or a count to keep, or a rollup.
	bySelection
	// byTruncation is a purge of everything below a sequence.
	byTruncation
	// byConsent is a TTL, or that no consumer needs it.
	byConsent
)

// forget takes a message out of the indexes and leaves its tombstone. The
// caller takes it out of the list.
func (st *store) forget(m *message, why cause) {
	if !st.knobs.Has(bytesNeverFall) {
		st.bytes -= st.size(m)
	}
	st.blocks.remove(m, why)
	if st.needsTombstone(why) {
		st.write(record{removed: m.Seq})
	}
	if why == byTruncation && st.config.inMemory() && st.knobs.Has(subjectCountsOutlivePurge) {
		return
	}
	if st.subjects[m.Subject]--; st.subjects[m.Subject] == 0 {
		delete(st.subjects, m.Subject)
		delete(st.noneBefore, m.Subject)
	}
}

func (st *store) removeAt(at int, why cause) {
	st.forget(st.messages[at], why)
	if at <= len(st.messages)/2 {
		copy(st.messages[1:], st.messages[:at])
		st.messages[0], st.messages = nil, st.messages[1:]
	} else {
		st.messages = slices.Delete(st.messages, at, at+1)
	}
}

// removeWhere offers the messages oldest first, and returns how many went.
func (st *store) removeWhere(why cause, doomed func(*message) bool) uint64 {
	before := len(st.messages)
	st.messages = slices.DeleteFunc(st.messages, func(m *message) bool {
		if !doomed(m) {
			return false
		}
		st.forget(m, why)
		return true
	})
	return uint64(before - len(st.messages))
}

// truncate removes everything up to seq, and moves the counter at least there.
func (st *store) truncate(seq uint64) uint64 {
	if st.blocks != nil {
		return st.blocks.truncate(st, seq)
	}
	return st.removeUpTo(seq)
}

func (st *store) removeUpTo(seq uint64) uint64 {
	st.lastSeq = max(st.lastSeq, seq)
	st.write(record{truncated: seq})
	return st.removeWhere(byTruncation, func(m *message) bool { return m.Seq <= seq })
}

func exceeds(amount, limit int64) bool { return limit != unlimited && amount > limit }

// A stream that discards new messages keeps its old ones, even over a lowered limit.
func (st *store) enforceStreamLimits() {
	if st.config.Discard == natswire.DiscardNew {
		return
	}
	for len(st.messages) > 0 && (exceeds(int64(len(st.messages)), st.config.MaxMsgs) || exceeds(st.bytes, st.config.MaxBytes)) {
		st.knobs.Reach("jetstream/evicted-by-stream-limit")
		if st.blocks.missesOldest(st) {
			return
		}
		st.removeAt(0, byStreamLimit)
	}
}

func (st *store) overSubjectLimit(m *message) bool {
	return st.config.MaxMsgsPerSubject != unlimited && st.subjects[m.Subject] > st.config.MaxMsgsPerSubject
}

// oldestOn goes on from where it last looked, so that eviction is not quadratic.
func (st *store) oldestOn(subject string) *message {
	oldest := st.next(subject, st.noneBefore[subject])
	if oldest != nil {
		st.noneBefore[subject] = oldest.Seq
	}
	return oldest
}

func (st *store) evictOnSubjectOf(m *message) {
	for st.overSubjectLimit(m) {
		oldest := st.oldestOn(m.Subject)
		if oldest == nil {
			return
		}
		st.knobs.Reach("jetstream/evicted-by-subject-limit")
		at, _ := st.position(oldest.Seq)
		st.removeAt(at, bySubjectLimit)
	}
}

func (st *store) enforceSubjectLimit() {
	if st.removeWhere(bySubjectLimit, st.overSubjectLimit) > 0 {
		st.knobs.Reach("jetstream/evicted-by-subject-limit")
	}
}

func (st *store) state(asked natswire.StreamInfoRequest) natswire.StreamState {
	state := natswire.StreamState{
		Messages: uint64(len(st.messages)), Bytes: uint64(st.bytes), NumSubjects: uint64(len(st.subjects)),
		FirstSeq: st.firstSeq(), LastSeq: st.lastSeq,
	}
	if state.Messages > 0 {
		state.NumDeleted = state.LastSeq - state.FirstSeq + 1 - state.Messages
		state.FirstTime, state.LastTime = st.messages[0].Time, st.messages[len(st.messages)-1].Time
	}
	if asked.DeletedDetails && state.NumDeleted > 0 {
		state.Deleted = st.holes()
	}
	if asked.SubjectsFilter != "" {
		state.Subjects = map[string]uint64{}
		for subject, count := range st.subjects {
			if natswire.Matches(asked.SubjectsFilter, subject) {
				state.Subjects[subject] = uint64(count)
			}
		}
	}
	st.blocks.miscount(&state)
	return state
}

func (st *store) holes() []uint64 {
	const mostListed = 1 << 20
	var holes []uint64
	stored := st.messages
	for seq := st.firstSeq(); seq <= st.lastSeq && len(holes) < mostListed; seq++ {
		if len(stored) > 0 && stored[0].Seq == seq {
			stored = stored[1:]
		} else {
			holes = append(holes, seq)
		}
	}
	return holes
}

// recentIDs remembers the message ids of the duplicate window, even those of
// removed messages.
type recentIDs struct {
	byID map[string]*sighting
	// inOrder is oldest first.
	inOrder []*sighting
	// latest is the id of the last message, which may have none.
	latest string
	// nextSweep is a time before which no id ages. Only a bug sets it.
	nextSweep time.Time
}

type sighting struct {
	id  string
	seq uint64
	at  time.Time
}

func (r *recentIDs) add(m *message, window time.Duration) {
	const mostRemembered = 1 << 20
	if r.latest = m.id; m.id == "" {
		return
	}
	for len(r.inOrder) > 0 && (m.Time.Sub(r.inOrder[0].at) >= window && !m.Time.Before(r.nextSweep) || len(r.inOrder) == mostRemembered) {
		if oldest := r.inOrder[0]; r.byID[oldest.id] == oldest {
			delete(r.byID, oldest.id)
		}
		r.inOrder = r.inOrder[1:]
	}
	if r.byID == nil {
		r.byID = map[string]*sighting{}
	}
	seen := &sighting{id: m.id, seq: m.Seq, at: m.Time}
	r.byID[m.id], r.inOrder = seen, append(r.inOrder, seen)
}

// original returns the sequence of the message that m repeats, or 0.
func (st *store) original(m *message) uint64 {
	seen := st.ids.byID[m.id]
	if seen == nil {
		return 0
	}
	if m.Time.Sub(seen.at) >= st.config.DuplicateWindow {
		st.knobs.Reach("jetstream/duplicate-window-over")
		if !st.knobs.Has(duplicateWindowNeverEnds) && !m.Time.Before(st.ids.nextSweep) {
			return 0
		}
	}
	return seen.seq
}
