package bucket

import (
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// streamRequest is what a client asked for, as the checks have adjusted it.
type streamRequest struct {
	mcbp.StreamRequest
	vb     *vbucket
	opaque uint32
	id     uint16
	filter filter
	// knownPurge is the purge seqno that the client last saw, or 0.
	knownPurge uint64
}

func (r *streamRequest) has(flag memd.DcpStreamAddFlag) bool { return r.Flags&flag != 0 }

// requestStream runs its checks in the server's order: the first failure is the
// one that the client hears.
func requestStream(s *session, frame *mcbp.Frame) mcbp.Frame {
	p := s.producer
	r := &streamRequest{opaque: frame.Opaque}
	for _, check := range []func(*streamRequest, *mcbp.Frame) memd.StatusCode{
		p.checkForm, p.checkVBucket, p.checkRange, p.checkFilter, p.checkUnique,
	} {
		if status := check(r, frame); status != memd.StatusSuccess {
			return frame.Reply(status)
		}
	}
	if seqno, needed := r.rollback(); needed {
		return replyWith(frame, memd.StatusRollback, mcbp.Uint64(seqno))
	}
	if status := r.settleRange(); status != memd.StatusSuccess {
		return frame.Reply(status)
	}
	if status := p.checkAlive(r, frame); status != memd.StatusSuccess {
		return frame.Reply(status)
	}
	if s.cluster.since(V76) && s.bucket.tooFullToBackfill() {
		return frame.Reply(memd.StatusOutOfMemory)
	}
	if r.vb.busy {
		r.vb.busy = false
		return frame.Reply(memd.StatusTmpFail)
	}
	if p.wasBusy = !p.wasBusy && s.cluster.sometimes(16); p.wasBusy {
		return frame.Reply([]memd.StatusCode{memd.StatusTmpFail, memd.StatusOutOfMemory}[s.cluster.knobs.Choose(2)])
	}
	p.startStream(r)
	return replyWith(frame, memd.StatusSuccess, r.vb.failovers.Append(nil))
}

func (p *producer) checkForm(r *streamRequest, frame *mcbp.Frame) memd.StatusCode {
	known := mcbp.StreamTakeover | memd.DcpStreamAddFlagDiskOnly | memd.DcpStreamAddFlagLatest |
		memd.DcpStreamAddFlagActiveOnly | memd.DcpStreamAddFlagStrictVBUUID
	if p.cluster.since(V76) {
		known |= mcbp.StreamFromLatest
	}
	var err error
	r.StreamRequest, err = mcbp.ParseStreamRequest(frame.Extras)
	if p.cluster.since(V72) {
		known |= mcbp.StreamIgnorePurgedTombstones
	} else {
		// Older releases overlook the flags that they do not know.
		r.Flags &= known
	}
	switch {
	case err != nil || len(frame.Key) > 0 || frame.Datatype != 0 || r.has(^known),
		len(frame.Value) > 0 && !p.session.hasCollections():
		return memd.StatusInvalidArgs
	case r.has(mcbp.StreamTakeover):
		return memd.StatusNotSupported
	}
	return memd.StatusSuccess
}

func (p *producer) checkVBucket(r *streamRequest, frame *mcbp.Frame) memd.StatusCode {
	b := p.session.bucket
	if !b.Ready() {
		return b.warmupStatus()
	}
	state := b.stateOn(p.session.node, frame.VBucket)
	if state == 0 || state != memd.VbucketStateActive && r.has(memd.DcpStreamAddFlagActiveOnly) {
		return memd.StatusNotMyVBucket
	}
	if r.vb = b.vbucket(frame.VBucket); p.cluster.sinceBackport(7_06_08, 7_02_08) {
		return p.checkAlive(r, frame)
	}
	return memd.StatusSuccess
}

// checkAlive comes last on older releases.
func (p *producer) checkAlive(r *streamRequest, frame *mcbp.Frame) memd.StatusCode {
	if p.session.bucket.stateOn(p.session.node, frame.VBucket) != memd.VbucketStateDead {
		return memd.StatusSuccess
	}
	if p.cluster.knobs.Has(bugDeadVBucketAnsweredTwice) {
		// The state is looked at only after the request has been accepted.
		p.session.respond(replyWith(frame, memd.StatusSuccess, r.vb.failovers.Append(nil)))
	}
	return memd.StatusNotMyVBucket
}

func (p *producer) checkRange(r *streamRequest, _ *mcbp.Frame) memd.StatusCode {
	if r.has(mcbp.StreamFromLatest) {
		r.Start, r.SnapStart, r.SnapEnd = r.vb.high, r.vb.high, r.vb.high
		if r.UUID == 0 {
			r.UUID = r.vb.failovers[0].UUID
		}
	}
	switch {
	case !p.noops && (p.has(memd.DcpOpenFlagIncludeXattrs) || p.session.hasCollections()):
		return memd.StatusNotSupported
	case r.Start > r.End || r.SnapStart > r.Start || r.Start > r.SnapEnd:
		return memd.StatusRangeError
	}
	return memd.StatusSuccess
}

func (p *producer) checkFilter(r *streamRequest, frame *mcbp.Frame) memd.StatusCode {
	status := r.parseOptions(p.session, frame.Value)
	switch {
	case status != memd.StatusSuccess:
		return status
	case !p.session.user.Privileges.Has(MayStream):
		return memd.StatusAccessError
	case (r.id != 0) != p.streamIDs:
		return memd.StatusDCPStreamIDInvalid
	}
	return memd.StatusSuccess
}

func (p *producer) checkUnique(r *streamRequest, _ *mcbp.Frame) memd.StatusCode {
	existing := p.streams[streamKey{r.vb.id, r.id}]
	switch {
	case existing == nil:
		return memd.StatusSuccess
	case existing.state == dead:
		// This happens even if the request is then refused.
		p.forget(existing)
		return memd.StatusSuccess
	}
	p.cluster.knobs.Reach("dcp/duplicate-request")
	if p.cluster.knobs.Has(bugDuplicateRequestTakesCursor) {
		// Cleaning up after the refused stream removes the cursor of its name.
		existing.hasCursor = false
	}
	return memd.StatusKeyExists
}

// rollback decides whether the client's history can be continued, and if not,
// from which seqno it can.
func (r *streamRequest) rollback() (seqno uint64, needed bool) {
	vb, k := r.vb, r.vb.bucket.cluster.knobs
	if r.Start == 0 && (!r.has(memd.DcpStreamAddFlagStrictVBUUID) || r.UUID == 0) {
		return 0, false
	}
	if r.mayHaveMissedPurge() {
		k.Reach("dcp/rollback-behind-purge")
		return 0, true
	}
	branch := slices.IndexFunc(vb.failovers, func(entry mcbp.Token) bool { return entry.UUID == r.UUID })
	if branch < 0 {
		k.Reach("dcp/rollback-unknown-history")
		return 0, true
	}
	upper := vb.high
	if branch > 0 {
		upper = vb.failovers[branch-1].Seqno
	}
	// A client at either edge of a snapshot holds no part of it, or all.
	snapStart, snapEnd := r.SnapStart, r.SnapEnd
	switch r.Start {
	case snapStart:
		snapEnd = r.Start
	case snapEnd:
		snapStart = r.Start
	}
	if snapEnd <= upper {
		return 0, false
	}
	k.Reach("dcp/rollback-diverged")
	return min(upper, snapStart), true
}

func (r *streamRequest) mayHaveMissedPurge() bool {
	vb, k := r.vb, r.vb.bucket.cluster.knobs
	position := r.Start
	if k.Has(bugPurgeComparedWithSnapshot) {
		position = r.SnapStart
	}
	if r.Start == 0 || position >= vb.purgeSeqno {
		return false
	}
	if r.Start < vb.purgeSeqno {
		k.Reach("dcp/request-behind-purge")
	}
	return !r.has(mcbp.StreamIgnorePurgedTombstones) && !r.filter.unchangedSince(vb, r.Start) && r.knownPurge != vb.purgeSeqno
}

// settleRange applies the flags that choose the end seqno.
func (r *streamRequest) settleRange() memd.StatusCode {
	high := r.vb.high
	if r.has(memd.DcpStreamAddFlagLatest) {
		r.End = high
		if filterHigh, defined := r.filter.high(r.vb); defined && r.vb.bucket.cluster.since(V76) {
			r.End = filterHigh
		}
	}
	if r.has(memd.DcpStreamAddFlagDiskOnly) {
		r.End = high
	}
	if r.Start > r.End || r.Start > high {
		return memd.StatusRangeError
	}
	if r.Start == r.SnapStart && r.SnapEnd > high {
		r.SnapEnd = r.SnapStart
	}
	return memd.StatusSuccess
}
