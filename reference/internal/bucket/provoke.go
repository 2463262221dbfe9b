package bucket

import (
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// This file has what a test of a consumer needs to see and to do.

// cut hangs up on a consumer after so many more messages of a kind.
type cut struct {
	opcode memd.CmdCode
	left   int
	then   func()
}

func (c *cut) strikes(sent memd.CmdCode) bool {
	if c.left == 0 || sent != c.opcode {
		return false
	}
	c.left--
	return c.left == 0
}

// CutAfter hangs up on the consumer that is sent a vbucket's nth message of a kind
// from now, and calls then before anything else happens. With n = 0 it calls that off.
func (b *Bucket) CutAfter(id uint16, opcode memd.CmdCode, n int, then func()) {
	b.vbucket(id).cut = cut{opcode, n, then}
}

// EndStreams ends a vbucket's streams with a reason, true or not.
func (b *Bucket) EndStreams(id uint16, reason memd.StreamEndStatus) {
	for _, st := range b.vbucket(id).streams {
		st.end(reason)
	}
}

// DisconnectConsumers hangs up on the bucket's DCP connections.
func (b *Bucket) DisconnectConsumers() {
	for _, s := range b.cluster.sessions() {
		if s.bucket == b && s.producer != nil {
			s.end()
		}
	}
}

// SendNoops sends one at once to each consumer of a vbucket that can be sent one.
func (b *Bucket) SendNoops(id uint16) {
	for _, st := range b.vbucket(id).streams {
		if p := st.producer; p.noops && !p.noopOutstanding {
			p.sendNoop()
		}
	}
}

// Pinch has the windows of a vbucket's consumers hold a single message, or lets them be.
func (b *Bucket) Pinch(id uint16, pinched bool) {
	for _, st := range b.vbucket(id).streams {
		st.producer.pinched = pinched
	}
}

// RefuseOnce answers the next stream request that would be accepted with a temporary failure.
func (b *Bucket) RefuseOnce(id uint16) { b.vbucket(id).busy = true }

// ForgetHistory leaves a vbucket with a failover log that no consumer knows, as in a
// bucket that has been created anew.
func (b *Bucket) ForgetHistory(id uint16) {
	b.Failover(id, 0)
	vb := b.vbucket(id)
	vb.failovers = mcbp.FailoverLog{{UUID: vb.failovers[0].UUID}}
}

// Write stores a document as if it had come compressed, or with no value deletes it.
// The caller must not change the value afterwards.
func (b *Bucket) Write(id uint16, collection uint32, name string, value []byte, expired bool) {
	vb, it := b.vbucket(id), &item{key: docKey{collection, name}, value: value, compressed: true}
	if value == nil {
		it = vb.tombstoneFor(it)
		it.expired = expired
	}
	vb.revise(it)
}

// Abort uses a seqno for a durable write that came to nothing, which a consumer
// with collections hears of as a seqno-advanced.
func (b *Bucket) Abort(id uint16, collection uint32) {
	b.vbucket(id).pend(&item{key: docKey{collection, "aborted"}, deleted: true, expiry: b.unixNow()})
}

// Changed reports whether a vbucket holds a change in a range of seqnos, to one of
// some collections or, for nil, to any.
func (b *Bucket) Changed(id uint16, after, upTo uint64, collections []uint32) bool {
	if int(id) >= len(b.vbuckets) {
		return false
	}
	vb := b.vbucket(id)
	return slices.ContainsFunc(vb.between(min(after, vb.high), min(upTo, vb.high)), func(it *item) bool {
		return it.stored() && !it.pending && it.event == nil && (collections == nil || slices.Contains(collections, it.key.collection))
	})
}

// Follower describes the consumer of a stream that has no end.
type Follower struct {
	// Collection is one that its filter covers.
	Collection                                     uint32
	Collections, Filtered, OutOfOrder, Expirations bool
	Window                                         int
	// CaughtUp says that it has been sent everything and has room for more, and
	// Prompt that it owes no answer to a noop.
	CaughtUp, Prompt bool
}

// Followed returns the lowest vbucket that has a follower, or false.
func (b *Bucket) Followed() (id uint16, found bool) {
	for id, vb := range b.vbuckets {
		if vb != nil && vb.followed() != nil {
			return uint16(id), true
		}
	}
	return 0, false
}

func (vb *vbucket) followed() *stream {
	if at := slices.IndexFunc(vb.streams, func(st *stream) bool { return st.End == mcbp.NoEnd }); at >= 0 {
		return vb.streams[at]
	}
	return nil
}

// Follower returns that of a vbucket, or false.
func (b *Bucket) Follower(id uint16) (f Follower, found bool) {
	vb := b.vbucket(id)
	st := vb.followed()
	if st == nil {
		return f, false
	}
	p := st.producer
	f = Follower{
		Collections: p.session.hasCollections(), Filtered: st.filter.kind == someCollections || st.filter.kind == oneScope,
		Expirations: p.expirations && p.has(memd.DcpOpenFlagIncludeDeleteTimes), Window: p.window, Prompt: !p.noopOutstanding,
		CaughtUp: st.state == inMemory && !st.behind() && !st.backfillDue && st.ready.len() == 0 && p.session.unread() == 0 && (p.window == 0 || p.unacked < p.window),
	}
	f.OutOfOrder = f.Filtered && p.outOfOrder && !b.spec.Ephemeral
	for _, scope := range slices.Backward(b.manifest.Scopes) {
		for _, collection := range slices.Backward(scope.Collections) {
			if st.filter.covers(&item{key: docKey{collection: uint32(collection.ID)}}) {
				f.Collection = uint32(collection.ID)
			}
		}
	}
	return f, true
}
