package xdcr

import (
	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// The statuses with which a bucket's guardrails refuse a write.
const (
	firstGuardrail memd.StatusCode = 0x36
	lastGuardrail  memd.StatusCode = 0x38
)

func isTemporary(status memd.StatusCode) bool {
	switch status {
	case memd.StatusTmpFail, memd.StatusOutOfMemory, memd.StatusBusy, memd.StatusNotInitialized,
		memd.StatusSyncWriteInProgress, memd.StatusAccessError:
		return true
	}
	return status >= firstGuardrail && status <= lastGuardrail
}

func (p *pipeline) onReply(from *link, reply *mcbp.Frame) {
	switch c := p.inFlight[reply.Opaque]; {
	case c == nil:
		p.r.Knobs.Reach("xdcr/late-reply")
	case c.phase == writing:
		p.onWriteReply(c, from, reply.Status)
	case c.phase == lookingUp:
		p.onLookupReply(c, from, reply)
	default:
		if target, err := readLookup(reply, p.r.target.ID); err == nil && target != nil && target.storedCAS != mcbp.LockedCAS {
			p.logIfConflict(c, &target.version, false)
		}
		p.forget(c)
	}
}

func (p *pipeline) onLookupReply(c *change, from *link, reply *mcbp.Frame) {
	target, err := readLookup(reply, p.r.target.ID)
	locked := err == nil && target != nil && target.storedCAS == mcbp.LockedCAS
	if locked {
		p.r.Knobs.Reach("xdcr/lookup-found-lock")
	}
	switch {
	case locked && !p.r.Knobs.Has(lockedCASCompared):
		p.backOff(c)
	case err == nil:
		p.resolve(c, target)
	case c.usesVectors:
		p.onRefusal(c, from, reply.Status)
	default:
		// In plain mode a lookup only saves bandwidth.
		p.r.Knobs.Reach("xdcr/lookup-failed")
		p.write(c, unconditional)
	}
}

func (p *pipeline) onWriteReply(c *change, from *link, status memd.StatusCode) {
	k, locking := p.r.Knobs, c.locking
	if k.Has(lostCREvent) {
		locking = p.r.settings.Mobile
	}
	switch {
	case status == memd.StatusSuccess || status == mcbp.StatusCASInvalid || isTemporary(status) && k.Has(tmpfailSettles):
		p.written(c)
	case status != memd.StatusKeyExists && status != memd.StatusKeyNotFound:
		p.onRefusal(c, from, status)
	case locking && k.Has(lostCREvent) && (!c.locking || c.opcode == memd.CmdDelMeta):
		// Neither final nor retried, so it is resent as if no reply had come.
	case locking && !k.Has(casMismatchFinal) || !locking && k.Has(lostCRRetried):
		p.lockFailed(c)
	case status == memd.StatusKeyExists:
		p.loseAtTarget(c)
	default:
		p.written(c)
	}
}

func (p *pipeline) written(c *change) {
	p.counters[DocsWritten]++
	p.settle(c.stream, c.seqno)
	p.forget(c)
}

// lockFailed starts over, since the target has changed after the lookup.
func (p *pipeline) lockFailed(c *change) {
	p.r.Knobs.Reach("xdcr/lock-failed")
	switch c.opcode {
	case mcbp.CmdAddMeta:
		p.counters[AddDocsCASChanged]++
	case memd.CmdDelMeta:
		p.counters[DeletionDocsCASChanged]++
	default:
		p.counters[SetDocsCASChanged]++
	}
	c.setbacks++
	c.retried = true
	p.lookUp(c, lookingUp)
}

// loseAtTarget is final: the write has been judged, and counts as written.
func (p *pipeline) loseAtTarget(c *change) {
	k := p.r.Knobs
	k.Reach("xdcr/lost-at-target")
	p.counters[DocsFailedCRTarget]++
	if k.Has(crLossCountedTwice) {
		p.counters[DocsFailedCRSource]++
	}
	p.written(c)
	if c.usesVectors {
		p.lookUp(c, explaining)
	}
}

// onRefusal handles the statuses that say nothing about the document.
func (p *pipeline) onRefusal(c *change, from *link, status memd.StatusCode) {
	k := p.r.Knobs
	switch {
	case status == memd.StatusLocked:
		k.Reach("xdcr/target-locked")
		p.backOff(c)
	case isTemporary(status):
		k.Reach("xdcr/temporary-error")
		p.backOff(c)
	case status == memd.StatusNotMyVBucket:
		k.Reach("xdcr/not-my-vbucket")
		if p.failed = !k.Has(notMyVBucketResent); !p.failed {
			p.backOff(c)
		}
	case status == memd.StatusCollectionUnknown:
		k.Reach("xdcr/unknown-collection")
		p.breakMapping(c)
	default:
		k.Reach("xdcr/unexpected-status")
		// The others on the connection must not queue behind it again.
		c.setbacks++
		from.close()
	}
}

// breakMapping passes a document over, and leaves it to the backfill that the
// next look at the target's manifest will raise if the collection is there.
func (p *pipeline) breakMapping(c *change) {
	rec := &p.node.records[c.stream.vbucket]
	rec.covered = rec.covered.without(c.doc.collection)
	p.node.wrote(rec)
	p.r.pollSoon()
	p.settle(c.stream, c.seqno)
	p.forget(c)
}
