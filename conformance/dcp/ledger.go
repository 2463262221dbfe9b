package dcp

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/conform/conform/internal/mcbp"
)

// subject is a document, or one event in the life of a collection or scope.
type subject struct {
	name, key  string
	index      int
	scope      uint32
	collection *collection
	newest     uint64
	writes     uint32
}

type collection struct {
	name      string
	id, scope uint32
	// These are seqnos. Visible is the newest that is no prepare or abort.
	created, high, visible, dropped uint64
	creation, modification          *subject
}

// entry is what is kept of a change.
type entry struct {
	subject           *subject
	seqno, replacedAt uint64
	// For a change to the manifest, cas is its uid and expiry the maximum TTL.
	cas uint64
	// rev, if the writer does not know it, is learnt from the first stream that
	// carries the entry. It is at least leastRev.
	rev, leastRev               uint64
	write                       uint32
	digest, size, flags, expiry uint32
	xattrs                      xattrDigests
	kind                        ChangeKind
	json, exactExpiry           bool
}

func (e *entry) String() string {
	if e.kind.isDocument() || e.kind.isPending() {
		return fmt.Sprintf("the %v of %s at seqno %d", e.kind, e.subject.name, e.seqno)
	}
	return fmt.Sprintf("the %v %s at seqno %d", e.kind, e.subject.name, e.seqno)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func digest(value []byte) uint32 { return crc32.Checksum(value, castagnoli) }

func secondsOf(cas uint64) uint32 { return uint32(cas / uint64(time.Second)) }

// ledger is what the vbucket must hold, going by what was done to it.
type ledger struct {
	// entries are in seqno order. Up to blindThrough some are lacking: those of
	// the vbucket's past, and replaced ones that trim has forgotten.
	entries      []entry
	blindThrough uint64
	base, high   uint64
	nextTrim     int
	// highAtPurge is the high seqno at the latest news of a purge.
	highAtPurge uint64

	subjects    []*subject
	documents   map[string]*subject
	collections []*collection
	scopes      []uint32
}

const (
	firstTrim = 8192
	// maxLost is the most writes that a failover may lose. The versions that
	// they replaced must outlast a trim.
	maxLost = 1000
)

func newLedger(high uint64) ledger {
	return ledger{
		blindThrough: high, base: high, high: high, nextTrim: firstTrim,
		documents:   map[string]*subject{},
		collections: []*collection{{name: Default}},
		scopes:      []uint32{0},
	}
}

func (l *ledger) add(change Change) {
	added := entry{seqno: change.Seqno, kind: change.Kind}
	switch {
	case change.Kind.isDocument():
		l.fillDocument(&added, change)
	case change.Kind.isPending():
		added.subject = l.enrol(subject{name: change.Name, collection: l.collection(change.Collection)})
	default:
		added.subject, added.cas, added.expiry = l.changeManifest(change), change.Manifest, uint32(change.TTL/time.Second)
	}
	if previous := l.at(added.subject.newest); previous != nil {
		previous.replacedAt = change.Seqno
	}
	added.becomeNewest()
	l.entries, l.high = append(l.entries, added), change.Seqno
}

func (e *entry) becomeNewest() {
	e.subject.newest = e.seqno
	if in := e.subject.collection; in != nil {
		if in.high = e.seqno; !e.kind.isPending() {
			in.visible = e.seqno
		}
	}
}

func (l *ledger) fillDocument(added *entry, change Change) {
	document := l.documents[change.Name]
	if document == nil {
		in := l.collection(change.Collection)
		document = l.enrol(subject{name: change.Name, key: change.Key, scope: in.scope, collection: in})
		l.documents[change.Name] = document
	}
	added.subject, added.cas, added.rev, added.leastRev = document, change.CAS, change.Rev, 1
	added.digest, added.size, added.flags = digest(change.Value), uint32(len(change.Value)), change.Flags
	added.json, added.expiry, added.exactExpiry = json.Valid(change.Value), change.Expiry, change.Expiry != 0
	if change.TTL > 0 && !added.exactExpiry {
		added.expiry = secondsOf(change.CAS + uint64(change.TTL))
	}
	switch previous := l.at(document.newest); {
	case change.Xattrs != nil:
		// The writer has built the section.
		added.xattrs, _, _ = digestXattrs(mcbp.Xattrs, change.Xattrs)
	case previous != nil && !previous.kind.isTombstone():
		added.succeed(previous)
	case previous != nil && previous.seqno > l.highAtPurge && !previous.exactExpiry:
		// A server may have forgotten a tombstone that a purge has met, even the newest,
		// or one that came with a time of its own.
		added.leastRev = max(previous.rev, previous.leastRev) + 1
	}
	if !change.Filler {
		document.writes++
		added.write = document.writes
	}
}

// succeed gives a change what it takes over from the live document before it.
func (e *entry) succeed(previous *entry) {
	e.leastRev = max(previous.rev, previous.leastRev) + 1
	if e.rev == 0 && previous.rev != 0 {
		e.rev = previous.rev + 1
	}
	if e.xattrs = previous.xattrs; e.kind.isTombstone() {
		e.xattrs.all = e.xattrs.system
	}
	if e.kind == Touched {
		e.digest, e.size, e.flags, e.json = previous.digest, previous.size, previous.flags, previous.json
	}
}

func (l *ledger) changeManifest(change Change) *subject {
	if in := l.collection(change.Collection); change.Kind == CollectionModified {
		if in.modification == nil {
			in.modification = l.enrol(subject{name: change.Name, scope: change.Scope, collection: in})
		}
		return in.modification
	}
	changed := l.enrol(subject{name: change.Name, scope: change.Scope})
	switch change.Kind {
	case CollectionCreated:
		changed.collection = &collection{name: change.Name, id: change.Collection, scope: change.Scope, created: change.Seqno, creation: changed}
		l.collections = append(l.collections, changed.collection)
	case CollectionDropped:
		changed.collection = l.collection(change.Collection)
		changed.collection.dropped = change.Seqno
	case ScopeCreated:
		l.scopes = append(l.scopes, change.Scope)
	default:
		l.scopes = slices.DeleteFunc(l.scopes, func(id uint32) bool { return id == change.Scope })
	}
	return changed
}

func (l *ledger) enrol(added subject) *subject {
	added.index = len(l.subjects)
	l.subjects = append(l.subjects, &added)
	return &added
}

// collection finds one by id, dropped or not.
func (l *ledger) collection(id uint32) *collection {
	for _, candidate := range l.collections {
		if candidate.id == id {
			return candidate
		}
	}
	return nil
}

// after returns the index of the first entry above a seqno.
func (l *ledger) after(seqno uint64) int {
	index, found := slices.BinarySearchFunc(l.entries, seqno, func(e entry, seqno uint64) int { return cmp.Compare(e.seqno, seqno) })
	if found {
		index++
	}
	return index
}

// at returns the entry with a seqno, or nil.
func (l *ledger) at(seqno uint64) *entry {
	if index := l.after(seqno) - 1; index >= 0 && l.entries[index].seqno == seqno {
		return &l.entries[index]
	}
	return nil
}

// trim forgets the versions that were replaced by a seqno, which keeps memory
// in proportion to the keys.
func (l *ledger) trim(through uint64) {
	through = min(through, max(l.high, maxLost)-maxLost)
	l.entries = slices.DeleteFunc(l.entries, func(e entry) bool { return e.replacedAt != 0 && e.replacedAt <= through })
	l.blindThrough = max(l.blindThrough, through)
	l.nextTrim = max(firstTrim, 2*len(l.entries))
}

// cut loses the writes above a seqno, so that older versions count again.
func (l *ledger) cut(high uint64) {
	kept := l.after(high)
	for _, lost := range l.entries[kept:] {
		lost.subject.newest, lost.subject.writes = 0, 0
		if in := lost.subject.collection; in != nil {
			in.high, in.visible = 0, 0
		}
	}
	l.entries, l.high = l.entries[:kept], high
	for i := range l.entries {
		e := &l.entries[i]
		if e.replacedAt > high {
			e.replacedAt = 0
		}
		e.subject.writes = max(e.write, e.subject.writes)
		e.becomeNewest()
	}
}

// seqnoOf resolves a point that is no landmark. A write that never happened,
// or was lost, stands for the nearest earlier one, or else for 0.
func (l *ledger) seqnoOf(point parsedPoint) uint64 {
	if in, name := point.key.Split(); name == wholeCollection {
		return l.collections[slices.IndexFunc(l.collections, func(c *collection) bool { return c.name == in })].high
	}
	document := l.documents[string(point.key)]
	for i := len(l.entries) - 1; i >= 0; i-- {
		e := &l.entries[i]
		if e.subject == document && (point.write == 0 || e.write != 0 && int(e.write) <= point.write) {
			return e.seqno
		}
	}
	return 0
}

// label names a seqno in a way that means the same on every target.
func (l *ledger) label(seqno uint64) string {
	e := l.at(seqno)
	switch {
	case seqno == 0:
		return pointZero
	case seqno > l.high && seqno > 1<<63:
		return pointMax
	case seqno > l.high:
		return fmt.Sprintf("%s+%d", pointHigh, seqno-l.high)
	case e == nil:
		return fmt.Sprintf("seqno %d", seqno)
	case e.kind.isDocument():
		return fmt.Sprintf("%s@%d", e.subject.name, e.write)
	}
	return fmt.Sprintf("the %v %s", e.kind, e.subject.name)
}
