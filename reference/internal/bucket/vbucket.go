package bucket

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

const (
	maxFailoverEntries = 25
	// itemOverheadBytes stands for an item's metadata in memory figures.
	itemOverheadBytes = 64
	// maxLostWrites is how far back a failover can go.
	maxLostWrites = 1024
)

type docKey struct {
	collection uint32
	name       string
}

// item is one version of a document, or a system event.
type item struct {
	key docKey
	// value is the xattr section, if any, and the body. It is never compressed.
	value           []byte
	seqno, rev, cas uint64
	// expiry is in Unix seconds. For a tombstone it is the time of deletion.
	flags, expiry    uint32
	datatype         mcbp.Datatype
	deleted, expired bool
	// compressed says that the value came in snappy, and would be stored so.
	compressed bool
	// pending marks the prepare of a durable write or, if deleted, its abort.
	pending bool
	// stale marks a version that stays in an ephemeral list after it has been
	// replaced, since a backfill had yet to read it. Only a bug sets it.
	stale bool

	// erasedIn counts which erasure took it from storage, if any. A checkpoint or
	// an earlier scan may still hold it.
	erasedIn uint32
	// Under some bugs, storage shows a revision that is so much higher, and a
	// delete time that is off by so much.
	raised, misdated uint32
	// replacedAt is the seqno of the key's next version, or 0.
	replacedAt uint64
	lock       *lock
	event      *event
}

// lock keeps writers out until a time, unless they present its CAS.
type lock struct {
	until time.Time
	cas   uint64
}

func (it *item) bytes() int { return itemOverheadBytes + len(it.key.name) + len(it.value) }

// stored reports whether a scan of storage would find the item.
func (it *item) stored() bool { return it.replacedAt == 0 && it.erasedIn == 0 }

func (it *item) modifies() bool {
	return it.event != nil && it.event.Event == memd.StreamEventCollectionChanged
}

// live reports whether there is an item and it is no tombstone.
func (it *item) live() bool { return it != nil && !it.deleted }

type vbucket struct {
	bucket *Bucket
	id     uint16
	// state is that of the owner's copy.
	state     memd.VbucketState
	failovers mcbp.FailoverLog
	branches  int

	high, purgeSeqno uint64
	// latestReplacement is the seqno of the newest change to a key that existed.
	latestReplacement      uint64
	maxCAS, versionedSince uint64
	documents              map[docKey]*item
	// collectionHighs counts every change, and scopeHighs only system events.
	collectionHighs, scopeHighs map[uint32]uint64
	pendingTails                map[uint32]pendingTail
	// Only bugs fill these: the keys whose last prepare had no xattrs, and the tombstones
	// that a purge has spared but taken from their keys.
	barePrepares map[docKey]bool
	unlinked     []*item

	// log is in seqno order. It has every change after memoryStart, and before
	// that at least what is stored. Streams share it, so it is only added to or
	// replaced.
	log      []*item
	erasures uint32
	// garbage counts the items that have left storage since log was last swept.
	garbage int
	checkpoints
	// undo has the latest writes since the last system event.
	undo queue[write]

	streams []*stream
	hold    Stage
	cut     cut
	// busy has the next stream request refused for the moment.
	busy bool
	// awaitsReplica makes durable writes time out.
	awaitsReplica bool
}

type write struct {
	item, replaced *item
	collectionHigh uint64
}

func newVBucket(b *Bucket, id uint16) *vbucket {
	vb := &vbucket{
		bucket: b, id: id, state: memd.VbucketStateActive,
		maxCAS: b.versionedSince, versionedSince: b.versionedSince,
		documents: map[docKey]*item{}, collectionHighs: map[uint32]uint64{}, scopeHighs: map[uint32]uint64{},
		pendingTails: map[uint32]pendingTail{}, barePrepares: map[docKey]bool{},
	}
	vb.branch()
	for _, e := range b.events {
		vb.record(e)
	}
	return vb
}

// branch starts a new history at the high seqno.
func (vb *vbucket) branch() {
	const uuidBits = 48
	hash := fnv.New64a()
	fmt.Fprint(hash, vb.branches, vb.id, vb.bucket.uuid)
	vb.branches++
	log := mcbp.FailoverLog{{UUID: max(1, hash.Sum64()>>(64-uuidBits)), Seqno: vb.high}}
	// It is a race with the writing of that checkpoint to disk.
	if c := vb.bucket.cluster; vb.branches > 1 && !vb.bucket.spec.Ephemeral && c.knobs.Has(bugBranchPastHigh) && !c.sometimes(2) {
		log[0].Seqno++
	}
	for _, entry := range vb.failovers {
		if entry.Seqno <= vb.high && len(log) < maxFailoverEntries {
			log = append(log, entry)
		}
	}
	vb.failovers = log
}

func (vb *vbucket) nextCAS() uint64 {
	vb.maxCAS = max(vb.bucket.clockCAS(), vb.maxCAS+1)
	return vb.maxCAS
}

// lookup returns a key's document or tombstone, or nil. A document whose time
// has come expires first.
func (vb *vbucket) lookup(key docKey) *item {
	it := vb.documents[key]
	if it.live() && it.expiry != 0 && it.expiry <= vb.bucket.unixNow() {
		vb.bucket.cluster.knobs.Reach("dcp/document-expired")
		tombstone := vb.tombstoneFor(it)
		if tombstone.expired = true; vb.bucket.spec.Ephemeral {
			defer vb.raise(it)
			if len(tombstone.value) > 0 && vb.bucket.cluster.knobs.Has(bugExpiryWithXattrsUndated) {
				tombstone.misdated = -tombstone.expiry
			}
		}
		if len(tombstone.value) == 0 && it.datatype.Has(mcbp.Xattrs) && vb.bucket.cluster.knobs.Has(bugExpiryKeepsValue) {
			tombstone.value, tombstone.datatype = it.value, it.datatype
		}
		return vb.revise(tombstone)
	}
	return it
}

// raise is called for a version that a backfill may still find after a change to it
// has been tried.
func (vb *vbucket) raise(old *item) {
	if vb.bucket.cluster.knobs.Has(bugDeletionRaisesOldRevision) {
		old.raised++
	}
}

// locked reports whether a lock on the item is in force.
func (vb *vbucket) locked(it *item) bool {
	return it != nil && it.lock != nil && vb.bucket.cluster.now().Before(it.lock.until)
}

// tombstoneFor returns what is left of a deleted document: its system xattrs.
func (vb *vbucket) tombstoneFor(it *item) *item {
	tombstone := &item{key: it.key, flags: it.flags, expiry: vb.bucket.unixNow(), deleted: true}
	if it.expiry != 0 && vb.bucket.cluster.knobs.Has(bugExpiryKeptAsDeleteTime) {
		tombstone.expiry = it.expiry
	}
	if tombstone.value = systemXattrs(it); len(tombstone.value) > 0 {
		tombstone.datatype = mcbp.Xattrs
	}
	return tombstone
}

// systemXattrs returns an xattr section without the item's user attributes.
func systemXattrs(it *item) []byte {
	xattrs, _, _ := mcbp.ParseValue(it.datatype, it.value) // Checked when it was written.
	return mcbp.AppendXattrs(nil, slices.DeleteFunc(xattrs, func(x mcbp.Xattr) bool { return !x.IsSystem() }))
}

// revise stores a local write, which gets the next revision and a new CAS.
func (vb *vbucket) revise(it *item) *item {
	it.rev, it.cas = 1, vb.nextCAS()
	if old := vb.documents[it.key]; old.live() || old != nil && !vb.forgets(old) {
		it.rev = old.rev + uint64(old.raised) + 1
	}
	return vb.store(it)
}

// forgets reports whether a tombstone's revision is lost to the key's next write.
func (vb *vbucket) forgets(tombstone *item) bool {
	c := vb.bucket.cluster
	// It leaves the cache once it is on disk, which the write may forestall.
	uncounted := len(tombstone.value) > 0 && !tombstone.expired && !vb.bucket.spec.Ephemeral
	return c.knobs.Has(bugRevisionRestarts) || uncounted && c.knobs.Has(bugXattrTombstoneForgotten) && !c.sometimes(3)
}

// store makes a new item its key's current version, with its metadata as given.
func (vb *vbucket) store(it *item) *item {
	old := vb.documents[it.key]
	if vb.undo.push(write{it, old, vb.collectionHighs[it.key.collection]}); vb.undo.len() > maxLostWrites {
		vb.undo.pop()
	}
	if old != nil {
		old.replacedAt, vb.latestReplacement = vb.high+1, vb.high+1
		old.stale = vb.bucket.spec.Ephemeral && vb.bucket.cluster.knobs.Has(bugStaleHeadBackfilled) && vb.awaitsBackfill(old)
		vb.garbage++
		vb.bucket.storedBytes -= old.bytes()
	}
	vb.documents[it.key] = it
	vb.bucket.storedBytes += it.bytes()
	vb.maxCAS = max(vb.maxCAS, it.cas)
	vb.collectionHighs[it.key.collection] = vb.high + 1
	if it.live() && it.expiry != 0 {
		vb.bucket.armPager()
	}
	vb.append(it)
	vb.purgeUnlinked()
	return it
}

// record gives a system event a seqno in this vbucket.
func (vb *vbucket) record(e *event) {
	switch e.Event {
	case memd.StreamEventCollectionDelete:
		keepsDocuments := vb.bucket.spec.Ephemeral && vb.bucket.cluster.knobs.Has(bugDroppedKeysBackfilled)
		vb.eraseAll(func(it *item) bool {
			return it.key.collection == e.Collection && (it.event == nil && !keepsDocuments || it.event != nil && !it.event.aboutScope())
		})
	case memd.StreamEventCollectionChanged:
		vb.eraseAll(func(it *item) bool { return it.key.collection == e.Collection && it.modifies() })
	case memd.StreamEventScopeDelete:
		vb.eraseAll(func(it *item) bool { return it.event != nil && it.event.aboutScope() && it.event.Scope == e.Scope })
	}
	if !e.aboutScope() {
		vb.collectionHighs[e.Collection] = vb.high + 1
	}
	vb.scopeHighs[e.Scope] = vb.high + 1
	vb.undo = queue[write]{}
	// A creation and its drop must not share a snapshot, as they share a key.
	vb.closeCheckpoint()
	vb.append(&item{key: docKey{collection: e.Collection}, event: e})
}

// eraseAll takes the stored items that match out of storage.
func (vb *vbucket) eraseAll(match func(*item) bool) {
	vb.erasures++
	for _, it := range vb.log {
		if !it.stored() || !match(it) {
			continue
		}
		it.erasedIn = vb.erasures
		vb.garbage++
		if vb.documents[it.key] == it {
			delete(vb.documents, it.key)
		}
		if it.event == nil && !it.pending {
			vb.bucket.storedBytes -= it.bytes()
		}
	}
}

// purge erases the tombstones made up to a time. The newest item always stays,
// so that the high seqno survives a restart.
func (vb *vbucket) purge(deletedBy uint32) {
	vb.eraseAll(func(it *item) bool {
		unlinks := !it.pending && vb.bucket.spec.Ephemeral && vb.bucket.cluster.knobs.Has(bugPurgedTombstoneUnlinked)
		if !it.deleted || it.seqno == vb.high && !unlinks || it.expiry > deletedBy {
			return false
		}
		// The key's next write will not know of this version, so the two must
		// not share a snapshot.
		vb.closeCheckpoint()
		if unlinks && (it.seqno == vb.high || vb.isBeingScanned()) {
			if vb.documents[it.key] == it {
				delete(vb.documents, it.key)
			}
			vb.unlinked = append(vb.unlinked, it)
			return false
		}
		vb.purgeSeqno = max(vb.purgeSeqno, it.seqno)
		if vb.bucket.cluster.knobs.Has(bugPurgeSeqnoTooHigh) {
			vb.purgeSeqno = it.seqno + 1
		}
		return true
	})
}

// purgeUnlinked is the purger's next pass, which may come after any write.
func (vb *vbucket) purgeUnlinked() {
	if vb.unlinked == nil || vb.isBeingScanned() || !vb.bucket.cluster.sometimes(2) {
		return
	}
	vb.eraseAll(func(it *item) bool { return slices.Contains(vb.unlinked, it) })
	for _, it := range vb.unlinked {
		vb.purgeSeqno = max(vb.purgeSeqno, it.seqno)
	}
	vb.unlinked = nil
}

// loseWrites undoes up to count of the latest writes, and reports whether there
// were any to undo.
func (vb *vbucket) loseWrites(count int) bool {
	before, floor := vb.high, uint64(0)
	if vb.purgeSeqno > 0 {
		// The newest item is never a purged one.
		floor = vb.purgeSeqno + 1
	}
	for ; count > 0 && vb.undo.len() > 0 && vb.high > floor; count-- {
		last := vb.undo.popNewest()
		key := last.item.key
		vb.bucket.storedBytes -= last.item.bytes()
		delete(vb.documents, key)
		if last.replaced != nil {
			// A stream that has yet to send its snapshot must go on seeing it replaced.
			restored := *last.replaced
			restored.replacedAt = 0
			vb.documents[key] = &restored
			vb.bucket.storedBytes += last.replaced.bytes()
		}
		vb.collectionHighs[key.collection] = last.collectionHigh
		vb.high--
	}
	return vb.high < before
}

// reload rebuilds the log from storage alone, as on a node that has restarted.
func (vb *vbucket) reload() {
	log := slices.DeleteFunc(slices.Clone(vb.log), func(it *item) bool { return it.event == nil && !it.pending || !it.stored() })
	for _, it := range vb.documents {
		log = append(log, it)
	}
	slices.SortFunc(log, func(a, b *item) int { return cmp.Compare(a.seqno, b.seqno) })
	vb.log, vb.garbage, vb.unlinked = log, 0, nil
	vb.bucket.checkpointBytes -= vb.memoryBytes
	vb.checkpoints = checkpoints{memoryStart: vb.high}
}

func (vb *vbucket) hasLiveDocument(collection uint32) bool {
	return slices.ContainsFunc(vb.log, func(it *item) bool {
		return it.key.collection == collection && it.stored() && it.live() && it.event == nil
	})
}

func (vb *vbucket) stores(seqno uint64) bool {
	return slices.ContainsFunc(vb.between(seqno-1, seqno), (*item).stored)
}

// between returns the part of the log after one seqno and up to another.
func (vb *vbucket) between(after, upTo uint64) []*item {
	past := func(seqno uint64) int {
		at, _ := slices.BinarySearchFunc(vb.log, seqno+1, func(it *item, seqno uint64) int { return cmp.Compare(it.seqno, seqno) })
		return at
	}
	return vb.log[past(min(after, upTo)):past(upTo)]
}
