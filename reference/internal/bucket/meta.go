package bucket

import (
	"cmp"
	"slices"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// maxCASLead is how far ahead of the clock a CAS from elsewhere may be.
const maxCASLead = 65 * time.Minute

// metaCommands are those by which a replicator moves a document whole.
var metaCommands = []command{
	{opcode: memd.CmdGetMeta, needs: needBucket, privilege: MayRead, run: getMeta},
	{opcode: memd.CmdSetMeta, needs: needBucket, privilege: MayWrite, run: writeWithMeta},
	{opcode: mcbp.CmdAddMeta, needs: needBucket, privilege: MayWrite, run: writeWithMeta},
	{opcode: memd.CmdDelMeta, needs: needBucket, privilege: MayWrite, run: writeWithMeta},
}

// lapsed reports whether an item is a tombstone or past its expiry. The meta
// commands leave the latter as it is: expiring it would make a new version for
// an incoming one to lose to.
func (vb *vbucket) lapsed(it *item) bool {
	return it.deleted || it.expiry != 0 && it.expiry <= vb.bucket.unixNow()
}

func getMeta(s *session, request *mcbp.Frame) mcbp.Frame {
	if len(request.Extras) > 1 || len(request.Value) > 0 {
		return request.Reply(memd.StatusInvalidArgs)
	}
	vb, key, status := s.locate(request)
	if status != memd.StatusSuccess {
		return request.Reply(status)
	}
	it := vb.documents[key]
	if it == nil {
		return request.Reply(memd.StatusKeyNotFound)
	}
	reply := request.Reply(memd.StatusSuccess)
	reply.CAS = vb.shownCAS(it)
	reply.Extras = mcbp.Meta{
		Deleted: vb.lapsed(it), Flags: it.flags, Expiry: it.expiry, Rev: it.rev, Datatype: it.datatype,
		HasDatatype: len(request.Extras) == 1 && request.Extras[0] == mcbp.GetMetaWithDatatype,
	}.Append(make([]byte, 0, 21))
	return reply
}

// writeWithMeta serves set, add and delete.
func writeWithMeta(s *session, request *mcbp.Frame) mcbp.Frame {
	meta, err := mcbp.ParseWithMeta(request.Extras)
	if err != nil || int(meta.TrailerBytes) > len(request.Value) || !s.bucket.allows(meta.Options) {
		return request.Reply(memd.StatusInvalidArgs)
	}
	vb, key, status := s.locate(request)
	if status != memd.StatusSuccess {
		return request.Reply(status)
	}
	it, status := s.incoming(key, request.Datatype, request.Value[:len(request.Value)-int(meta.TrailerBytes)])
	if status != memd.StatusSuccess {
		return request.Reply(status)
	}
	s.bucket.applyMeta(it, meta, request.Opcode == memd.CmdDelMeta)
	if status := vb.judge(it, meta.Options, request); status != memd.StatusSuccess {
		return request.Reply(status)
	}
	if meta.Options&memd.RegenerateCas != 0 {
		it.cas = vb.nextCAS()
	}
	if it.deleted && len(it.value) > 0 && s.bucket.spec.Ephemeral && s.cluster.knobs.Has(bugReplicatedDeleteTimeLost) {
		if it.misdated = -it.expiry; vb.documents[key] != nil {
			it.misdated += s.bucket.unixNow()
		}
	}
	return s.written(request, vb, vb.store(it))
}

func skipsResolution(options memd.SetMetaOption) bool {
	return options&(memd.SkipConflictResolution|memd.ForceMetaOp) != 0
}

// allows checks that a writer knows how the bucket resolves conflicts.
func (b *Bucket) allows(options memd.SetMetaOption) bool {
	knowsLWW, regenerates := options&memd.UseLwwConflictResolution != 0, options&memd.RegenerateCas != 0
	switch {
	case regenerates && !skipsResolution(options):
		return false
	case b.spec.LWW:
		return knowsLWW || regenerates
	}
	return !knowsLWW
}

func (b *Bucket) applyMeta(it *item, meta mcbp.WithMeta, deleted bool) {
	it.flags, it.expiry, it.rev, it.cas = meta.Flags, meta.Expiry, meta.Rev, meta.CAS
	switch {
	case deleted:
		it.value, _ = it.split()
		it.datatype &= mcbp.Xattrs
		it.deleted, it.expired = true, meta.Options&memd.IsExpiration != 0
		it.expiry = cmp.Or(it.expiry, b.unixNow())
	case it.expiry == 0 || it.expiry > maxRelativeExpiry:
		// The expiry is absolute already, but its collection may cap it.
		it.expiry = b.absoluteExpiry(it.key, it.expiry)
	}
}

// judge decides whether an item may replace what is stored. A lost conflict and
// a failed precondition share one status.
func (vb *vbucket) judge(it *item, options memd.SetMetaOption, request *mcbp.Frame) memd.StatusCode {
	b, old := vb.bucket, vb.documents[it.key]
	keepsCAS := options&memd.RegenerateCas == 0
	switch {
	case keepsCAS && (it.cas == 0 || it.cas == mcbp.LockedCAS):
		return memd.StatusKeyExists
	case keepsCAS && it.cas > b.clockCAS()+uint64(maxCASLead) && b.cluster.since(V76):
		return mcbp.StatusCASInvalid
	case old == nil && request.CAS != 0:
		return memd.StatusKeyNotFound
	case old == nil:
		return memd.StatusSuccess
	case !skipsResolution(options) && !b.prefers(it, old), request.Opcode == mcbp.CmdAddMeta && !vb.lapsed(old):
		return memd.StatusKeyExists
	case old.live():
		return vb.mayChange(old, request.CAS)
	case request.CAS == 0 || request.CAS == old.cas:
		return memd.StatusSuccess
	case it.deleted:
		return memd.StatusKeyExists
	}
	return memd.StatusKeyNotFound
}

// prefers resolves a conflict. The incoming item must be strictly ahead.
func (b *Bucket) prefers(incoming, stored *item) bool {
	rank := func(it *item) [5]uint64 {
		rank := [5]uint64{it.rev, it.cas}
		if b.spec.LWW {
			rank = [5]uint64{it.cas, it.rev}
		}
		if !incoming.deleted {
			rank[2], rank[3], rank[4] = uint64(it.expiry), uint64(it.flags), uint64(it.datatype&mcbp.Xattrs)
		}
		return rank
	}
	ours, theirs := rank(stored), rank(incoming)
	return slices.Compare(theirs[:], ours[:]) > 0
}
