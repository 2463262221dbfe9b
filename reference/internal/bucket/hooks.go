package bucket

import (
	"math"

	"github.com/couchbase/gocbcore/v10/memd"
)

// Stage is a point in a backfill's life at which it can be held.
type Stage int

// A backfill opens its scan, reads, and then reports that it is complete.
const (
	RunFreely Stage = iota
	// BeforeScan comes before the second purge check and the marker.
	BeforeScan
	// BeforeCompletion comes after the last item has been queued.
	BeforeCompletion
)

// HoldBackfills stops a vbucket's backfills at a stage, until it is called again.
func (b *Bucket) HoldBackfills(id uint16, at Stage) {
	vb := b.vbucket(id)
	vb.hold = at
	vb.scheduleStreams()
}

func (vb *vbucket) scheduleStreams() {
	for _, st := range vb.streams {
		st.schedule()
	}
}

// Purge erases a vbucket's tombstones, of any age, except for its newest item.
func (b *Bucket) Purge(id uint16) {
	if vb := b.vbuckets[id]; vb != nil {
		vb.purge(math.MaxUint32)
	}
}

// CloseCheckpoint makes a vbucket's next write start a new memory snapshot.
func (b *Bucket) CloseCheckpoint(id uint16) { b.vbucket(id).closeCheckpoint() }

// DropCheckpoints frees all of a vbucket's checkpoints that no cursor needs, so
// that reading those changes takes a backfill.
func (b *Bucket) DropCheckpoints(id uint16) { b.vbucket(id).dropCheckpoints() }

// DropCursors takes the cursor from each of a vbucket's streams that allows it,
// as lack of memory would.
func (b *Bucket) DropCursors(id uint16) {
	b.vbucket(id).dropCursors(func(*stream) bool { return true })
}

// Failover starts a new branch of a vbucket's history, as when a replica that
// lacks the latest writes takes over. It loses at most 1024 of them, and none
// from before the latest system event or purged tombstone. Streams end with
// "state changed".
func (b *Bucket) Failover(id uint16, lose int) {
	vb := b.vbucket(id)
	if vb.loseWrites(lose) {
		b.cluster.knobs.Reach("dcp/failover-lost-writes")
	}
	for _, st := range vb.streams {
		st.endWithVBucket()
	}
	b.cluster.revision++
	vb.reload()
	vb.branch()
}

// States are those that SetState takes, by name.
var States = map[string]memd.VbucketState{
	"active": memd.VbucketStateActive, "replica": memd.VbucketStateReplica, "dead": memd.VbucketStateDead,
}

// SetState changes the state of the owner's copy of a vbucket, which ends its
// streams. Becoming active starts a new branch of its history.
func (b *Bucket) SetState(id uint16, state memd.VbucketState) {
	vb := b.vbucket(id)
	if vb.state == state {
		return
	}
	vb.state = state
	for _, st := range vb.streams {
		if st.producer.session.node.index == b.Owner(id) {
			st.endWithVBucket()
		}
	}
	if state == memd.VbucketStateActive {
		vb.branch()
	}
}

// FailBackfills gives a vbucket's backfills a read error.
func (b *Bucket) FailBackfills(id uint16) {
	b.vbucket(id).endBackfills(memd.StreamEndBackfillFailed)
}

// EndSlowBackfills ends a vbucket's backfilling streams as too slow, as a server
// does when their files fill its disk.
func (b *Bucket) EndSlowBackfills(id uint16) {
	b.vbucket(id).endBackfills(memd.StreamEndTooSlow)
}

func (vb *vbucket) endBackfills(reason memd.StreamEndStatus) {
	for _, st := range vb.streams {
		if st.state == backfilling {
			st.end(reason)
		}
	}
}
