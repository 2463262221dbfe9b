package bucket

import (
	"slices"
	"time"
)

const (
	removerDelay = 20 * time.Millisecond
	snoozeDelay  = 100 * time.Millisecond
	// baseMemoryBytes is what an empty bucket uses.
	baseMemoryBytes = 4 << 20
)

func (b *Bucket) runTimers() {
	c := b.cluster
	if c.fired(&b.remover) {
		b.recoverMemory()
	}
	if c.fired(&b.sweeper) {
		for _, vb := range b.inUse {
			vb.sweepCheckpoints()
		}
	}
	if c.fired(&b.backfillSnooze) {
		for _, vb := range b.inUse {
			vb.scheduleStreams()
		}
	}
	if c.fired(&b.closer) {
		for _, vb := range b.inUse {
			vb.dropCheckpoints()
		}
		c.arm(&b.closer, b.params.checkpointPeriod)
	}
	if c.fired(&b.pager) {
		b.expireDocuments()
	}
	if c.fired(&b.purgeAgeReset) {
		b.params.purgeAge = b.params.managedPurgeAge
	}
	if c.fired(&b.purger) {
		for _, vb := range b.inUse {
			vb.purge(uint32(max(0, c.now().Add(-b.params.purgeAge).Unix())))
		}
		b.armPurger()
	}
}

// armPurger schedules the task that does for an ephemeral bucket what
// compaction does for a persistent one.
func (b *Bucket) armPurger() {
	b.purger = timer{}
	if b.spec.Ephemeral && b.params.purgeInterval > 0 {
		b.cluster.arm(&b.purger, b.params.purgeInterval)
	}
}

func (b *Bucket) armPager() {
	if !b.pager.armed() {
		b.cluster.arm(&b.pager, b.params.pagerInterval)
	}
}

func (b *Bucket) expireDocuments() {
	for _, vb := range b.inUse {
		for _, it := range slices.Clone(vb.log) {
			if it.stored() && it.live() && it.expiry != 0 && vb.lookup(it.key).live() {
				b.armPager()
			}
		}
	}
}

// memoryUsed is the figure for one node. A persistent bucket can evict values
// to stay at its low watermark.
func (b *Bucket) memoryUsed() int {
	stored := b.storedBytes / max(1, len(b.homes))
	if !b.spec.Ephemeral {
		stored = min(stored, b.spec.QuotaBytes/2)
	}
	return baseMemoryBytes + stored
}

// full reports whether the bucket must refuse writes, having nowhere to evict to.
func (b *Bucket) full() bool { return b.memoryUsed() > b.spec.QuotaBytes }

// tooFullToBackfill stops every backfill of the bucket, at whatever stage.
func (b *Bucket) tooFullToBackfill() bool {
	return float64(b.memoryUsed()) >= float64(b.spec.QuotaBytes)*b.params.backfillThreshold/100
}

func (b *Bucket) snoozeBackfills() {
	if !b.backfillSnooze.armed() {
		b.cluster.arm(&b.backfillSnooze, snoozeDelay)
	}
}

func (b *Bucket) shortOfMemory() bool {
	share := float64(b.checkpointBytes) / float64(b.spec.QuotaBytes*len(b.homes))
	if !b.cluster.since(V71) && b.memoryUsed() > b.params.lowWatermark && share*100 >= b.params.cursorDropMark {
		return true
	}
	return share >= b.params.checkpointRatio*b.params.recoveryMark
}

// watchMemory must follow whatever could raise the pressure or add a cursor.
func (b *Bucket) watchMemory() {
	if !b.remover.armed() && b.shortOfMemory() {
		b.cluster.arm(&b.remover, removerDelay)
	}
}

// recoverMemory frees checkpoints, and if that is not enough, drops the cursors
// that closed ones hold. A cursor in the only checkpoint is never dropped.
func (b *Bucket) recoverMemory() {
	for _, vb := range b.inUse {
		vb.dropCheckpoints()
	}
	if !b.shortOfMemory() {
		return
	}
	for _, vb := range b.inUse {
		vb.dropCursors(func(st *stream) bool { return st.cursor < vb.high })
		vb.dropCheckpoints()
	}
}
