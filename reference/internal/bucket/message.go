package bucket

import (
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// freshNRU is how warm a document is that nobody has read.
const freshNRU = 2

// message waits in a ready queue. It is an item, a span of them, or else has an
// opcode.
type message struct {
	item         *item
	span         *span
	marker       *mcbp.Marker
	number       uint64
	opcode       memd.CmdCode
	fromBackfill bool
}

// encode returns a frame that is valid until the connection's next one.
func (st *stream) encode(m message) mcbp.Frame {
	scratch := &st.producer.scratch
	scratch.framing = mcbp.AppendStreamID(scratch.framing[:0], st.id)
	frame := mcbp.Frame{Opcode: m.opcode, VBucket: st.vb.id, Opaque: st.opaque, Framing: scratch.framing}
	switch {
	case m.item != nil && m.item.event != nil:
		e := m.item.event.SystemEvent
		e.Seqno = m.item.seqno
		frame.Opcode, frame.Key = memd.CmdDcpEvent, []byte(m.item.event.name)
		if st.producer.flatEvents {
			frame.Extras, frame.Value = e.EncodeFlat(m.item.event.name)
		} else {
			frame.Extras, frame.Value = e.Encode(nil)
		}
	case m.item != nil:
		st.encodeDocument(&frame, m)
	case m.marker != nil:
		frame.Extras, frame.Value = m.marker.Encode(nil)
	case m.opcode == memd.CmdDcpSeqNoAdvanced:
		frame.Extras = mcbp.Uint64(m.number)
		if st.knobs.Has(bugSeqnoAdvancedWithoutStreamID) {
			frame.Framing = nil
		}
	default:
		frame.Extras = mcbp.Uint32(uint32(m.number))
	}
	return frame
}

func (st *stream) encodeDocument(frame *mcbp.Frame, m message) {
	p, it := st.producer, m.item
	scratch := &p.scratch
	if p.session.hasCollections() {
		scratch.key = mcbp.AppendKey(scratch.key[:0], it.key.collection, it.key.name)
	} else {
		scratch.key = append(scratch.key[:0], it.key.name...)
	}
	frame.Key, frame.CAS = scratch.key, it.cas
	if m.fromBackfill && it.lock != nil && (it.stored() || st.vb.bucket.spec.Ephemeral) && st.knobs.Has(bugLockCASBackfilled) {
		frame.CAS = it.lock.cas
	}
	frame.Value, frame.Datatype = p.valueOf(it)
	keyAlone := m.fromBackfill && st.scansKeysOnly()
	if keyAlone && st.knobs.Has(bugKeyScanNamesVBucketZero) {
		frame.VBucket = 0
	}
	if keyAlone && st.knobs.Has(bugKeyScanKeepsDatatype) {
		if frame.Datatype = it.datatype; it.compressed {
			frame.Datatype |= mcbp.Snappy
		}
	}
	if it.deleted && (!keyAlone || !st.knobs.Has(bugKeyScanRevivesTombstones)) {
		deletion := st.deletionOf(m)
		frame.Opcode, scratch.extras = deletion.Layout.Opcode(), deletion.Append(scratch.extras[:0])
	} else {
		mutation := mcbp.Mutation{Seqno: it.seqno, Rev: it.rev, Flags: it.flags, Expiry: it.expiry, NRU: uint8(freshNRU ^ st.knobs.Choose(4))}
		if m.fromBackfill {
			mutation.Rev += uint64(it.raised)
		}
		if keyAlone && p.cluster.since(V76) != p.cluster.sometimes(2) {
			frame.CAS, mutation.Rev, mutation.Flags, mutation.Expiry = 0, 1, 0, 0
		}
		frame.Opcode, scratch.extras = memd.CmdDcpMutation, mutation.Append(scratch.extras[:0])
	}
	frame.Extras = scratch.extras
}

// scansKeysOnly reports whether a backfill need not read documents from disk.
func (st *stream) scansKeysOnly() bool {
	p := st.producer
	return !st.vb.bucket.spec.Ephemeral && p.has(memd.DcpOpenFlagNoValue) && !p.has(memd.DcpOpenFlagIncludeXattrs)
}

func (st *stream) deletionOf(m message) mcbp.Deletion {
	p, it := st.producer, m.item
	deletion := mcbp.Deletion{Seqno: it.seqno, Rev: it.rev, DeleteTime: it.expiry}
	if p.has(memd.DcpOpenFlagIncludeDeleteTimes) {
		deletion.Layout = mcbp.DeletionV2
		if it.expired && p.expirations {
			deletion.Layout = mcbp.Expiration
		}
	}
	if m.fromBackfill {
		deletion.DeleteTime += it.misdated
	}
	if m.fromBackfill && st.vb.bucket.spec.Ephemeral && st.knobs.Has(bugEphemeralDeleteTimeLost) {
		deletion.DeleteTime = 0
	}
	return deletion
}

// valueOf returns the parts of an item that the client asked for. The JSON bit
// is the item's, whatever HELLO said.
func (p *producer) valueOf(it *item) ([]byte, mcbp.Datatype) {
	xattrs, body := it.split()
	datatype := it.datatype & mcbp.JSON
	switch {
	case !p.has(memd.DcpOpenFlagIncludeXattrs) || p.cluster.knobs.Has(bugXattrsDropped):
		xattrs = nil
	case it.deleted && !p.has(mcbp.OpenDeletedUserXattrs):
		xattrs = systemXattrs(it)
	}
	switch {
	case p.has(mcbp.OpenNoValueWithDatatype):
		body, datatype = nil, it.datatype
	case p.has(memd.DcpOpenFlagNoValue):
		body, datatype = nil, 0
	}
	value := body
	if len(xattrs) > 0 {
		datatype |= mcbp.Xattrs
		if value = it.value; len(xattrs)+len(body) != len(value) {
			value = slices.Concat(xattrs, body)
		}
	}
	if len(value) > 0 && (p.forceCompression || p.session.features.has(memd.FeatureSnappy) && it.compressed != p.cluster.sometimes(3)) {
		if compressed := mcbp.Compress(value); len(compressed) <= maxBodyBytes {
			return compressed, datatype | mcbp.Snappy
		}
	}
	return value, datatype
}
