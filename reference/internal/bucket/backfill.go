package bucket

import (
	"cmp"
	"slices"
	"strings"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// itemsPerStep bounds how long one backfill keeps everything else waiting, and
// how many items it has queued.
const itemsPerStep = 1024

type backfillPhase uint8

const (
	opening backfillPhase = iota
	scanning
	completing
)

// backfill reads a snapshot of storage for a stream.
type backfill struct {
	phase backfillPhase
	// whole is storage as the scan found it, and rest what is yet to be queued.
	whole, rest span
	// end is where the snapshot ends, last its greatest seqno that has a message,
	// and queued that of the latest one.
	end, last, queued uint64
	outOfOrder        bool
	starved           bool
}

func (st *stream) advanceBackfill() {
	switch bf := st.backfill; {
	case st.vb.bucket.tooFullToBackfill():
		st.vb.bucket.snoozeBackfills()
	case bf.phase == opening && st.vb.hold != BeforeScan:
		st.openScan(bf)
	case bf.phase == scanning:
		st.scan(bf)
	case bf.phase == completing && st.vb.hold != BeforeCompletion && (st.ready.len() == 0 || !bf.drainedFirst(st)):
		if st.ready.len() == 0 {
			st.knobs.Reach("dcp/backfill-completed-after-drain")
		}
		st.backfill = nil
		st.wake()
	}
}

// drainedFirst reports whether completion waits for the ready queue to empty.
func (bf *backfill) drainedFirst(st *stream) bool {
	return bf.phase == completing && st.producer.cluster.options.LandRaces
}

func (st *stream) openScan(bf *backfill) {
	vb := st.vb
	skip := st.maySkipBackfill()
	if !skip && st.overtakenByPurge() {
		// No release lets the reason "rollback" reach the wire.
		st.end(memd.StreamEndStateChanged)
		return
	}
	from := st.lastRead
	st.cursor, st.lastRead = vb.high, vb.high
	st.hasCursor = !st.has(memd.DcpStreamAddFlagDiskOnly)
	vb.bucket.watchMemory()
	st.schedule()
	if skip {
		st.knobs.Reach("dcp/backfill-skipped")
		bf.phase = completing
		return
	}
	bf.phase, bf.end = scanning, vb.high
	ephemeralLegacy := st.filter.kind == defaultOnly && vb.bucket.spec.Ephemeral
	if ephemeralLegacy && st.knobs.Has(bugSnapshotEndsOnPurged) && !st.marked {
		bf.end = min(vb.high, max(st.End, vb.latestReplacement))
	}
	bf.whole = span{items: vb.between(from, bf.end), end: bf.end, erasures: vb.erasures, unchecked: st.staleHead()}
	found := st.survey(&bf.whole, true)
	bf.last = found.last
	short := bf.end < vb.high
	if short || ephemeralLegacy && st.knobs.Has(bugLegacyBackfillStopsShort) {
		st.lastRead = max(from, bf.last)
	}
	legacyDisk := st.filter.kind == defaultOnly && !vb.bucket.spec.Ephemeral && vb.bucket.manifest.UID != 0
	switch {
	case short:
		st.cursor, st.backfillDue = max(bf.end, vb.memoryStart), vb.memoryStart > bf.end
		st.mark(from+1, bf.end, st.diskFlags())
	case legacyDisk && st.knobs.Has(bugLegacySkipsTombstones) && !vb.hasLiveDocument(0):
		bf.phase = completing
	case legacyDisk && st.knobs.Has(bugLegacyNewestPurged) && !vb.stores(vb.collectionHighs[0]) && vb.hasLiveDocument(0):
		st.end(memd.StreamEndBackfillFailed)
	case st.filter.kind == defaultOnly && st.legacyEnd(bf.whole, found) == 0:
		// Such a client could not be told that an empty snapshot is over.
		bf.phase = completing
	case from == 0 && st.mayGoOutOfOrder():
		st.knobs.Reach("dcp/out-of-order-snapshot")
		bf.outOfOrder = true
		st.sortByKey(bf)
		st.enqueue(message{opcode: memd.CmdDcpOsoSnapshot, number: uint64(mcbp.OSOBegin)})
	default:
		if st.filter.kind == defaultOnly {
			bf.end = st.legacyEnd(bf.whole, found)
		}
		st.mark(from+1, bf.end, st.diskFlags())
	}
	bf.rest = bf.whole
}

func (st *stream) diskFlags() mcbp.MarkerFlag {
	if st.producer.cluster.since(V65) {
		return mcbp.MarkerDisk | mcbp.MarkerCheckpoint
	}
	return mcbp.MarkerDisk
}

// awaitsBackfill reports whether a scan under way has yet to reach an item.
func (vb *vbucket) awaitsBackfill(it *item) bool {
	return slices.ContainsFunc(vb.streams, func(st *stream) bool { return st.backfill != nil && slices.Contains(st.backfill.rest.items, it) })
}

func (vb *vbucket) isBeingScanned() bool {
	return slices.ContainsFunc(vb.streams, func(st *stream) bool { return st.backfill != nil && st.backfill.phase == scanning })
}

// staleHead returns the first item of an ephemeral list if it is stale, or nil.
func (st *stream) staleHead() *item {
	if !st.knobs.Has(bugStaleHeadBackfilled) {
		return nil
	}
	log := st.vb.log
	if at := slices.IndexFunc(log, func(it *item) bool { return it.stale || it.stored() }); at >= 0 && log[at].stale {
		return log[at]
	}
	return nil
}

// legacyEnd ends a snapshot for a client that has no seqno-advanced. An ephemeral
// bucket goes by its newest visible item, whatever that item's collection.
func (st *stream) legacyEnd(whole span, found extent) uint64 {
	end := found.last
	for _, it := range slices.Backward(whole.items) {
		if st.vb.bucket.spec.Ephemeral && !it.pending {
			end = it.seqno
			break
		}
	}
	if st.knobs.Has(bugSnapshotEndsOnAbort) {
		return max(end, found.hidden)
	}
	return end
}

// sortByKey is the one thing that makes a stream copy its part of the log.
func (st *stream) sortByKey(bf *backfill) {
	var items []*item
	for rest := bf.whole; st.seek(&rest, true); rest.items = rest.items[1:] {
		switch it := rest.items[0]; {
		case strings.HasPrefix(it.key.name, "\xff") && st.knobs.Has(bugOutOfOrderRangeEndsEarly):
		case it.event != nil && st.knobs.Has(bugOutOfOrderEventMissed) &&
			string(mcbp.AppendKey(nil, it.key.collection+1, "")) < string(mcbp.AppendKey(nil, it.key.collection, "")):
		default:
			items = append(items, it)
		}
	}
	slices.SortStableFunc(items, inKeyOrder)
	bf.whole.items = items
}

// inKeyOrder leaves system events, which have no name, ahead of all documents.
func inKeyOrder(a, b *item) int { return cmp.Compare(a.key.name, b.key.name) }

func (st *stream) mayGoOutOfOrder() bool {
	b := st.vb.bucket
	switch {
	case !st.producer.outOfOrder || b.spec.Ephemeral || b.params.inOrderOnly:
		return false
	case st.filter.kind == someCollections && len(st.filter.collections) == 1:
		return true
	}
	filtered := st.filter.kind == someCollections || st.filter.kind == oneScope
	return filtered && b.cluster.since(V76) && !b.cluster.sometimes(4)
}

// maySkipBackfill reports whether the filter rules out every item unread.
func (st *stream) maySkipBackfill() bool {
	c := st.producer.cluster
	able := c.since(V76)
	if st.vb.bucket.spec.Ephemeral {
		// The releases with the rollback loop had no such shortcut to hide it.
		able = c.since(V80) && !st.knobs.Has(bugEphemeralRollbackLoop)
	}
	if !st.vb.bucket.spec.Ephemeral && st.knobs.Has(bugSkippedBackfillLosesDrop) {
		left := st.filter
		left.collections = slices.DeleteFunc(slices.Clone(left.collections), func(id uint32) bool { return !left.bucket.collections[id].live })
		return left.unchangedSince(st.vb, st.lastRead)
	}
	return able && st.filter.nothingAfter(st.vb, st.lastRead) && !st.owesSnapshotEnd()
}

// overtakenByPurge is the second check: tombstones that the stream still needs
// may have been purged since it was accepted. It must exempt every request that
// the first check did, or the client is accepted and ended over and over.
func (st *stream) overtakenByPurge() bool {
	vb := st.vb
	if st.lastRead == 0 || st.lastRead >= vb.purgeSeqno {
		return false
	}
	st.knobs.Reach("dcp/backfill-behind-purge")
	caughtUp := st.filter.unchangedSince(vb, st.Start)
	knowsPurge := st.knownPurge == vb.purgeSeqno
	if vb.bucket.spec.Ephemeral {
		caughtUp = caughtUp && !st.knobs.Has(bugEphemeralRollbackLoop)
		knowsPurge = knowsPurge && !st.knobs.Has(bugEphemeralPurgeSeqnoLoop)
	}
	exempt := caughtUp || knowsPurge || st.has(mcbp.StreamIgnorePurgedTombstones)
	return !exempt && !st.knobs.Has(bugBackfillIgnoresPurge)
}

func (st *stream) scan(bf *backfill) {
	p := st.producer
	for budget := itemsPerStep >> p.cluster.knobs.Choose(11); st.seek(&bf.rest, true); budget-- {
		if st.ready.len() >= itemsPerStep {
			// Emptying the queue schedules it again.
			return
		}
		if budget == 0 {
			st.schedule()
			return
		}
		if p.backfillBytes >= st.vb.bucket.params.backfillBytes {
			st.starve(bf)
			return
		}
		st.queueFromBackfill(bf)
	}
	st.finishScan(bf)
}

func (st *stream) queueFromBackfill(bf *backfill) {
	it := bf.rest.items[0]
	if bf.queued > 0 && !bf.outOfOrder && st.producer.cluster.sometimes(8) {
		st.advanceTo(bf.queued, it.seqno-1)
	}
	bf.rest.items, bf.queued = bf.rest.items[1:], it.seqno
	st.backfillBytes += it.bytes()
	st.producer.backfillBytes += it.bytes()
	st.enqueue(message{item: it, fromBackfill: true})
}

// starve pauses the scan until the connection has sent some of what was read.
func (st *stream) starve(bf *backfill) {
	st.knobs.Reach("dcp/backfill-buffer-full")
	if bf.outOfOrder && st.knobs.Has(bugOutOfOrderScanRestarts) {
		bf.rest = bf.whole
	}
	if it := bf.rest.items[0]; st.filter.kind == someCollections && it.event != nil && it.event.Event == memd.StreamEventCollectionDelete && st.knobs.Has(bugFullBufferLosesDrop) {
		if bf.rest.items = bf.rest.items[1:]; bf.last == it.seqno {
			bf.last = bf.queued
		}
	}
	if !bf.starved {
		bf.starved = true
		st.producer.starved.push(st)
	}
}

func (st *stream) releaseBackfillBytes(bytes int) {
	p := st.producer
	st.backfillBytes -= bytes
	p.backfillBytes -= bytes
	for p.starved.len() > 0 && p.backfillBytes <= st.vb.bucket.params.backfillBytes/2 {
		if waiting, _ := p.starved.pop(); waiting.backfill != nil {
			waiting.backfill.starved = false
			waiting.schedule()
		}
	}
}

func (st *stream) finishScan(bf *backfill) {
	if !bf.outOfOrder || st.producer.advancesAfterOSO {
		st.advanceTo(bf.last, bf.end)
	}
	if bf.outOfOrder {
		st.marked, st.markedUpTo = true, bf.end
		st.enqueue(message{opcode: memd.CmdDcpOsoSnapshot, number: uint64(mcbp.OSOEnd)})
	}
	bf.phase, bf.whole, bf.rest = completing, span{}, span{}
	if st.producer.cluster.sometimes(2) {
		st.advanceBackfill()
	} else {
		st.schedule()
	}
}
