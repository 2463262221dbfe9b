package bucket

import (
	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// AwaitReplica makes a vbucket's durable writes time out, as when a replica does
// not answer, or lets them succeed again.
func (b *Bucket) AwaitReplica(id uint16, await bool) { b.vbucket(id).awaitsReplica = await }

func mayBeDurable(opcode memd.CmdCode) bool {
	return opcode == memd.CmdSet || opcode == memd.CmdAdd || opcode == memd.CmdReplace || opcode == memd.CmdDelete
}

func isDurable(request *mcbp.Frame) bool { return hasFraming(request, mcbp.FramingDurability) }

func hasFraming(request *mcbp.Frame, wanted mcbp.FramingID) bool {
	for framing := request.Framing; len(framing) > 0; {
		var id mcbp.FramingID
		if id, _, framing, _ = mcbp.CutFraming(framing); id == wanted { // Checked with the header.
			return true
		}
	}
	return false
}

// apply stores a local write and answers it. A durable one is prepared first, and
// is decided at once.
func (s *session) apply(request *mcbp.Frame, vb *vbucket, it *item) mcbp.Frame {
	durable := isDurable(request)
	if durable && it.deleted && it.datatype.Has(mcbp.Xattrs) && s.cluster.knobs.Has(bugDeletionNotDurable) {
		durable = false
	}
	if it.deleted && (vb.bucket.spec.Ephemeral || durable && vb.awaitsReplica) {
		defer vb.raise(vb.documents[it.key])
	}
	if durable {
		vb.pend(&item{key: it.key, replacedAt: vb.high + 2})
		vb.garbage++
		if vb.bucket.spec.Ephemeral && s.cluster.knobs.Has(bugDurableWriteDropsXattrs) {
			vb.barePrepares[it.key] = !it.datatype.Has(mcbp.Xattrs)
		}
		if vb.awaitsReplica {
			vb.pend(&item{key: it.key, deleted: true, expiry: vb.bucket.unixNow()})
			return request.Reply(memd.StatusSyncWriteAmbiguous)
		}
		defer func() { vb.undo = queue[write]{} }()
	}
	return s.written(request, vb, vb.revise(it))
}

// pend gives a prepare or an abort its seqno. No failover goes back beyond it.
func (vb *vbucket) pend(it *item) {
	it.pending, vb.undo = true, queue[write]{}
	collection := it.key.collection
	vb.pendingTails[collection] = pendingTail{visible: vb.visibleHigh(collection), newest: vb.high + 1}
	vb.collectionHighs[collection] = vb.high + 1
	vb.append(it)
}

// pendingTail is the latest run of prepares and aborts in a collection: the
// seqno before it, and its last.
type pendingTail struct{ visible, newest uint64 }

// visibleHigh returns a collection's newest seqno that is no prepare or abort.
func (vb *vbucket) visibleHigh(collection uint32) uint64 {
	if tail := vb.pendingTails[collection]; tail.newest == vb.collectionHighs[collection] {
		return tail.visible
	}
	return vb.collectionHighs[collection]
}
