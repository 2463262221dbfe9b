package dcp

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/internal/dcpform"
)

// filter is the part of a vbucket that a stream asked for.
type filter struct {
	// With neither a scope nor collections, it is the whole vbucket.
	scope       *uint32
	collections []uint32
}

func (f *filter) whole() bool { return f.scope == nil && f.collections == nil }

func (f *filter) holds(in *collection) bool {
	if f.scope != nil {
		return in.scope == *f.scope
	}
	return f.collections == nil || slices.Contains(f.collections, in.id)
}

// covers reports whether the changes to a subject belong in the stream.
func (f *filter) covers(s *subject) bool {
	if s.collection != nil {
		return f.holds(s.collection)
	}
	return f.whole() || f.scope != nil && *f.scope == s.scope
}

// exists reports whether anything that the filter names has not been dropped.
func (f *filter) exists(l *ledger) bool {
	if f.scope != nil {
		return slices.Contains(l.scopes, *f.scope)
	}
	return slices.ContainsFunc(l.collections, func(c *collection) bool { return c.dropped == 0 && f.holds(c) })
}

// high returns the seqno of the newest change to the collections that are left.
func (f *filter) high(l *ledger) uint64 {
	var high uint64
	for _, in := range l.collections {
		if in.dropped == 0 && f.holds(in) {
			high = max(high, in.high)
		}
	}
	return high
}

func (f *filter) label(l *ledger) string {
	if f.whole() {
		return "everything"
	}
	var names []string
	for _, in := range l.collections {
		if f.holds(in) {
			names = append(names, in.name)
		}
	}
	if f.scope != nil {
		return "the scope of [" + strings.Join(names, ",") + "]"
	}
	return "[" + strings.Join(names, ",") + "]"
}

// readOptions takes in a request's JSON, and returns the status that it earns.
func (f *Feed) readOptions(value []byte) memd.StatusCode {
	var given dcpform.Options
	if len(value) > 0 {
		err := json.Unmarshal(value, &given)
		empty := given.Collections == nil && given.Scope == nil && given.ID == nil && given.PurgeSeqno == nil && given.Manifest == nil
		if err != nil || empty {
			return memd.StatusInvalidArgs
		}
	}
	if given.ID != nil {
		if f.id = *given.ID; f.id == 0 {
			return memd.StatusDCPStreamIDInvalid
		}
	}
	if status := f.readFilter(given); status != memd.StatusSuccess {
		return status
	}
	if (given.ID != nil) != f.terms.StreamIDs {
		return memd.StatusDCPStreamIDInvalid
	}
	if given.PurgeSeqno != nil && f.judge.profile.Has(purgeSeqnos) {
		f.presentedPurge = *given.PurgeSeqno
	}
	return memd.StatusSuccess
}

func (f *Feed) readFilter(given dcpform.Options) memd.StatusCode {
	if !f.terms.Collections {
		given.Collections = []string{"0"}
	}
	if given.Scope != nil {
		id, err := strconv.ParseUint(*given.Scope, 16, 32)
		if err != nil || given.Collections != nil {
			return memd.StatusInvalidArgs
		}
		if f.filter.scope = new(uint32(id)); !f.filter.exists(&f.judge.ledger) {
			return memd.StatusScopeUnknown
		}
	}
	for _, hex := range given.Collections {
		id, err := strconv.ParseUint(hex, 16, 32)
		if err != nil {
			return memd.StatusInvalidArgs
		}
		if named := f.judge.collection(uint32(id)); named == nil || named.dropped != 0 {
			return memd.StatusCollectionUnknown
		}
		f.filter.collections = append(f.filter.collections, uint32(id))
	}
	return memd.StatusSuccess
}
