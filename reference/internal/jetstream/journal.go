package jetstream

import "slices"

// journal is what a file store has written since its replica's last snapshot.
type journal []record

// record has one field set.
type record struct {
	added      *message
	configured *settings
	marked     *bookmark
	// removed is a tombstone for one sequence, and truncated for all up to it.
	removed, truncated uint64
}

func (st *store) write(r record) {
	if !st.config.inMemory() {
		*st.journal = append(*st.journal, r)
	}
}

func (st *store) needsTombstone(why cause) bool {
	switch why {
	case byStreamLimit, byConsent:
		return true
	case bySubjectLimit:
		return !st.knobs.Has(subjectLimitUndoneByCrash)
	case byDelete:
		return !st.knobs.Has(deleteUndoneByCrash)
	case bySelection:
		return !st.knobs.Has(purgeUndoneByCrash)
	}
	return false
}

// readOnto returns the contents that the journal leads to from a snapshot's.
func (j journal) readOnto(base image) image {
	contents := base.clone()
	var tombstones []uint64
	var floor uint64
	for _, r := range j {
		switch {
		case r.added != nil:
			contents.messages, contents.lastSeq = append(contents.messages, r.added), r.added.Seq
			contents.mark(r.added.copied)
		case r.marked != nil:
			contents.mark(r.marked)
		case r.configured != nil:
			contents.config = r.configured
		case r.removed != 0:
			tombstones = append(tombstones, r.removed)
		default:
			floor, contents.lastSeq = max(floor, r.truncated), max(contents.lastSeq, r.truncated)
		}
	}
	slices.Sort(tombstones)
	contents.messages = slices.DeleteFunc(contents.messages, func(m *message) bool {
		_, buried := slices.BinarySearch(tombstones, m.Seq)
		return buried || m.Seq <= floor
	})
	return contents
}

// afterReading finishes opening a store that was read from disk.
func (st *store) afterReading() {
	if st.knobs.Has(firstSeqEmptiesOnRestart) && st.config.FirstSeq > 0 && st.firstSeq() <= st.config.FirstSeq {
		st.truncate(st.lastSeq)
	}
	if st.knobs.Has(counterRebuiltFromMessages) {
		st.lastSeq = emptyImage(st.config).lastSeq
		if newest := st.last(">"); newest != nil {
			st.lastSeq = newest.Seq
		}
	}
	// Limits hold whatever the disk says.
	if !st.knobs.Has(subjectLimitUndoneByCrash) {
		st.enforceSubjectLimit()
	}
	st.enforceStreamLimits()
	st.startAtRaisedFirstSeq()
	st.rebuildBookmarks()
}
