package bucket

import (
	"encoding/json"
	"slices"
	"strconv"

	"github.com/couchbase/gocbcore/v10/memd"
)

type filterKind int

const (
	everything filterKind = iota
	someCollections
	oneScope
	// defaultOnly is the filter of a connection without collections, which
	// cannot be sent system events.
	defaultOnly
)

// filter decides which changes a stream carries.
type filter struct {
	bucket      *Bucket
	kind        filterKind
	collections []uint32
	scope       uint32
	// undropped counts the collections, or the scope, whose drop the stream has
	// yet to read.
	undropped int
}

// streamOptions is the JSON value of a stream request.
type streamOptions struct {
	Collections []ID    `json:"collections"`
	Scope       *ID     `json:"scope"`
	StreamID    *uint16 `json:"sid"`
	ManifestUID *string `json:"uid"`
	PurgeSeqno  *string `json:"purge_seqno"`
}

// parseOptions fills in the parts of a request that its value gives.
func (r *streamRequest) parseOptions(s *session, value []byte) memd.StatusCode {
	r.filter = filter{bucket: s.bucket}
	if !s.hasCollections() {
		return r.filter.choose(defaultOnly, []ID{0})
	}
	if len(value) == 0 {
		return memd.StatusSuccess
	}
	var options streamOptions
	err := json.Unmarshal(value, &options)
	if !s.cluster.since(V80) {
		options.PurgeSeqno = nil
	}
	if err == nil && options.PurgeSeqno != nil {
		r.knownPurge, err = strconv.ParseUint(*options.PurgeSeqno, 10, 64)
	}
	if err != nil {
		return memd.StatusInvalidArgs
	}
	if options.StreamID != nil {
		if r.id = *options.StreamID; r.id == 0 {
			return memd.StatusDCPStreamIDInvalid
		}
	}
	switch {
	case !options.valid():
		return memd.StatusInvalidArgs
	case options.Scope != nil:
		return r.filter.chooseScope(uint32(*options.Scope))
	case options.Collections != nil:
		return r.filter.choose(someCollections, options.Collections)
	}
	return memd.StatusSuccess
}

func (o streamOptions) valid() bool {
	if o.Collections != nil {
		return o.Scope == nil && len(o.Collections) > 0
	}
	return o.Scope != nil || o.StreamID != nil || o.ManifestUID != nil || o.PurgeSeqno != nil
}

func (f *filter) choose(kind filterKind, collections []ID) memd.StatusCode {
	for _, id := range collections {
		if !f.bucket.collections[uint32(id)].live {
			return memd.StatusCollectionUnknown
		}
		if !slices.Contains(f.collections, uint32(id)) {
			f.collections = append(f.collections, uint32(id))
		}
	}
	f.kind, f.undropped = kind, len(f.collections)
	return memd.StatusSuccess
}

func (f *filter) chooseScope(id uint32) memd.StatusCode {
	if _, ok := f.bucket.manifest.scopeByID(id); !ok {
		return memd.StatusScopeUnknown
	}
	f.kind, f.scope, f.undropped = oneScope, id, 1
	return memd.StatusSuccess
}

// covers reports whether an item is about what the filter names.
func (f *filter) covers(it *item) bool {
	switch e := it.event; {
	case f.kind == everything:
		return true
	case f.kind == oneScope && e == nil:
		return f.bucket.collections[it.key.collection].scope == f.scope
	case f.kind == oneScope:
		return e.Scope == f.scope
	default:
		return (e == nil || !e.aboutScope()) && slices.Contains(f.collections, it.key.collection)
	}
}

// pass notes the drops that empty the filter, among the items that it covers.
func (f *filter) pass(it *item) {
	if it.event != nil && (f.kind == oneScope && it.event.Event == memd.StreamEventScopeDelete ||
		f.kind != oneScope && it.event.Event == memd.StreamEventCollectionDelete) {
		f.undropped--
	}
}

func (f *filter) empty() bool { return f.kind != everything && f.undropped == 0 }

// high returns the greatest high seqno among the filter's collections, which is
// undefined for a stream of everything.
func (f *filter) high(vb *vbucket) (high uint64, defined bool) {
	for _, id := range f.collections {
		high = max(high, vb.collectionHighs[id])
	}
	if f.kind == oneScope {
		scope, _ := f.bucket.manifest.scopeByID(f.scope)
		for _, collection := range scope.Collections {
			high = max(high, vb.collectionHighs[uint32(collection.ID)])
		}
	}
	return high, f.kind != everything
}

// unchangedSince reports whether the filter's collections are known to have no
// change after a seqno.
func (f *filter) unchangedSince(vb *vbucket, seqno uint64) bool {
	high, defined := f.high(vb)
	return defined && high <= seqno
}

// nothingAfter is unchangedSince for everything that the stream carries, which
// for a scope includes events about collections that are no longer in it.
func (f *filter) nothingAfter(vb *vbucket, seqno uint64) bool {
	return f.unchangedSince(vb, seqno) && (f.kind != oneScope || vb.scopeHighs[f.scope] <= seqno)
}
