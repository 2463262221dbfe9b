package bucket

// span is what is left to send of a snapshot. Its items are a piece of the log
// itself, so that a stream which nobody reads holds no copy of its vbucket.
type span struct {
	items []*item
	// Versions that were replaced by end are left out. So are, from storage, those
	// that its first erasures took.
	end      uint64
	erasures uint32
	// unchecked, unless it is nil, is sent although it has been replaced.
	unchecked *item
}

// inSnapshot reports whether an item was part of the span's snapshot when that
// was taken, and is about what the stream has asked for.
func (st *stream) inSnapshot(s *span, it *item, fromStorage bool) bool {
	replaced := it.replacedAt != 0 && it.replacedAt <= s.end && it != s.unchecked
	if !fromStorage {
		return (!replaced || st.knobs.Has(bugNoDeduplication)) && st.filter.covers(it)
	}
	erased := it.erasedIn != 0 && it.erasedIn <= s.erasures
	return !replaced && !erased && (st.filter.covers(it) || st.filter.kind != defaultOnly && st.knobs.Has(bugBackfillIgnoresFilter))
}

// shows reports whether the client has a message for an item.
func (st *stream) shows(it *item) bool {
	return !it.pending && (it.event == nil || st.filter.kind != defaultOnly && (st.producer.flatEvents || !it.modifies()))
}

// extent has the seqnos of a span's first and last message, and of its last item
// that has none. Each is 0 if there is no such thing.
type extent struct{ first, last, hidden uint64 }

// survey reads through a span once, as its snapshot is taken.
func (st *stream) survey(s *span, fromStorage bool) (found extent) {
	for _, it := range s.items {
		if !st.inSnapshot(s, it, fromStorage) {
			continue
		}
		if st.filter.covers(it) {
			st.filter.pass(it)
		}
		if !st.shows(it) {
			found.hidden = it.seqno
		} else if found.last = it.seqno; found.first == 0 {
			found.first = it.seqno
		}
	}
	return found
}

// seek moves a span to its next message, and reports whether it has one.
func (st *stream) seek(s *span, fromStorage bool) bool {
	for len(s.items) > 0 && (!st.inSnapshot(s, s.items[0], fromStorage) || !st.shows(s.items[0])) {
		s.items = s.items[1:]
	}
	return len(s.items) > 0
}
