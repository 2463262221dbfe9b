package framesgen

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/frames"
	"github.com/conform/conform/fuzz/internal/generate"
	"github.com/conform/conform/internal/mcbp"
)

// Memcached generates hostile traffic for a Couchbase data port.
var Memcached = traffic[mcbp.Frame]{
	protocol: frames.Memcached,
	valid:    validMemcached,
	encode:   encodeMemcached,
	step: func(piece frames.Piece) conformance.Step {
		return frames.SendHex{Bytes: frames.Hex(piece.Bytes), Split: piece.Split, Pipelined: piece.Pipelined}
	},
	spoilers: []func(*generate.Draft, mcbp.Frame) []byte{
		spoilOpcode, spoilField, spoilLengths, spoilExtras, spoilExtras, spoilFraming, spoilKey, spoilValue, spoilValue,
	},
}.generator()

func encodeMemcached(frame mcbp.Frame) []byte { return frame.Append(nil) }

func validMemcached(d *generate.Draft) []mcbp.Frame {
	switch d.Below(8) {
	case 0:
		return []mcbp.Frame{connectionRequest(d)}
	case 1, 2:
		return dcpConversation(d)
	}
	return []mcbp.Frame{documentRequest(d)}
}

func connectionRequest(d *generate.Draft) mcbp.Frame {
	features := mcbp.AppendFeatures(nil, memd.FeatureXerror, generate.Pick(d, memd.FeatureCollections, memd.FeatureSeqNo, memd.FeatureSnappy))
	return generate.Pick(d,
		mcbp.Frame{Opcode: memd.CmdHello, Key: []byte(`{"a":"conform","i":"1"}`), Value: features},
		mcbp.Frame{Opcode: memd.CmdNoop},
		mcbp.Frame{Opcode: memd.CmdGetErrorMap, Value: []byte{0, 2}},
		mcbp.Frame{Opcode: memd.CmdStat, Key: []byte("vbucket-seqno 0")},
		mcbp.Frame{Opcode: memd.CmdGetAllVBSeqnos, Extras: mcbp.SeqnoQuery{State: memd.VbucketStateActive, HasCollection: true}.Append(nil)},
		mcbp.Frame{Opcode: memd.CmdCollectionsGetID, Value: []byte("_default._default")},
	)
}

func documentRequest(d *generate.Draft) mcbp.Frame {
	store := mcbp.Store{Flags: 7}.Append(nil)
	meta := mcbp.WithMeta{Rev: uint64(d.Below(4)), CAS: 1 << 60}.Append(nil)
	lookup := mcbp.LookupSpec{Op: memd.SubDocOpGet, Flags: memd.SubdocFlagXattrPath, Path: generate.Pick(d, "_vv", "$document", "x.y[0]")}
	frame := generate.Pick(d,
		mcbp.Frame{Opcode: generate.Pick(d, memd.CmdGet, memd.CmdDelete)},
		withDocument(d, mcbp.Frame{Opcode: memd.CmdSet, Extras: store}),
		withDocument(d, mcbp.Frame{Opcode: generate.Pick(d, memd.CmdAdd, memd.CmdReplace), Extras: store}),
		withDocument(d, mcbp.Frame{Opcode: generate.Pick(d, memd.CmdSetMeta, mcbp.CmdAddMeta), Extras: meta}),
		mcbp.Frame{Opcode: memd.CmdDelMeta, Extras: meta},
		mcbp.Frame{Opcode: memd.CmdGetMeta, Extras: []byte{mcbp.GetMetaWithDatatype}},
		mcbp.Frame{Opcode: generate.Pick(d, memd.CmdTouch, memd.CmdGAT, memd.CmdGetLocked), Extras: mcbp.Uint32(uint32(0))},
		mcbp.Frame{Opcode: memd.CmdSubDocMultiLookup, Value: lookup.Append(nil)},
	)
	frame.Key = []byte(generate.Pick(d, "a", "a", "b", "c"))
	return frame
}

func withDocument(d *generate.Draft, frame mcbp.Frame) mcbp.Frame {
	if frame.Value = []byte(`{"name":"value","n":1}`); d.OneIn(3) {
		xattr := generate.Pick(d, mcbp.Xattr{Key: "x", Value: `{"y":[1]}`}, mcbp.Xattr{Key: "_vv", Value: `{"src":"s","ver":"0x0100000000000000"}`})
		frame.Value = append(mcbp.AppendXattrs(nil, []mcbp.Xattr{xattr}), frame.Value...)
		frame.Datatype |= mcbp.Xattrs
	}
	if d.OneIn(3) {
		frame.Value, frame.Datatype = mcbp.Compress(frame.Value), frame.Datatype|mcbp.Snappy
	}
	return frame
}

// dcpConversation stops anywhere, so that each of its requests is sometimes last.
func dcpConversation(d *generate.Draft) []mcbp.Frame {
	control := generate.Pick(d, [2]string{"connection_buffer_size", "100"}, [2]string{"set_noop_interval", "1"}, [2]string{"enable_stream_id", "true"})
	stream := mcbp.Frame{Opcode: memd.CmdDcpStreamReq, Extras: mcbp.StreamRequest{End: generate.Pick(d, 2, mcbp.NoEnd)}.Append(nil)}
	var requests []mcbp.Frame
	if d.OneIn(2) {
		requests = append(requests, mcbp.Frame{Opcode: memd.CmdHello, Value: mcbp.AppendFeatures(nil, memd.FeatureXerror, memd.FeatureCollections)})
		stream.Value = []byte(generate.Pick(d, `{"collections":["0"],"uid":"0"}`, `{"scope":"0","sid":1}`))
	}
	rest := []mcbp.Frame{
		{Opcode: memd.CmdDcpOpenConnection, Extras: mcbp.AppendOpen(nil, memd.DcpOpenFlagProducer), Key: []byte("conform-frames")},
		{Opcode: memd.CmdDcpControl, Key: []byte("enable_noop"), Value: []byte("true")},
		generate.Pick(d, stream, stream, mcbp.Frame{Opcode: memd.CmdDcpControl, Key: []byte(control[0]), Value: []byte(control[1])}),
		generate.Pick(d, stream, mcbp.Frame{Opcode: memd.CmdDcpBufferAck, Extras: mcbp.Uint32(uint32(50))},
			mcbp.Frame{Opcode: memd.CmdDcpCloseStream}, mcbp.Frame{Opcode: memd.CmdDcpGetFailoverLog}, mcbp.Frame{Magic: mcbp.Response, Opcode: memd.CmdDcpNoop}),
	}
	return append(requests, rest[:d.Between(1, len(rest))]...)
}

func spoilOpcode(d *generate.Draft, frame mcbp.Frame) []byte {
	others := validMemcached(d)
	frame.Opcode = generate.Pick(d, others[len(others)-1].Opcode, others[0].Opcode, memd.CmdAppend, memd.CmdIncrement, memd.CmdUnlockKey, memd.CmdDcpMutation, 0xff)
	return encodeMemcached(frame)
}

func spoilField(d *generate.Draft, frame mcbp.Frame) []byte {
	switch d.Below(4) {
	case 0:
		frame.Magic = generate.Pick(d, mcbp.Response, mcbp.FlexibleRequest, mcbp.FlexibleResponse, mcbp.ServerRequest, mcbp.ServerResponse, 0xff)
	case 1:
		frame.Datatype ^= 1 << d.Small(0, 7)
	case 2:
		frame.VBucket = generate.Pick[uint16](d, 1, 1024, 0xffff)
	default:
		frame.CAS = generate.Pick(d, 1, 1<<63, mcbp.NoEnd)
	}
	return encodeMemcached(frame)
}

func spoilLengths(d *generate.Draft, frame mcbp.Frame) []byte {
	const keyLengthAt, extrasLengthAt, bodyLengthAt = 2, 4, 8
	switch data := encodeMemcached(frame); d.Below(3) {
	case 0:
		binary.BigEndian.PutUint16(data[keyLengthAt:], uint16(nearby(d, len(frame.Key))))
		return data
	case 1:
		data[extrasLengthAt] = byte(nearby(d, len(frame.Extras)))
		return data
	default:
		binary.BigEndian.PutUint32(data[bodyLengthAt:], uint32(nearby(d, len(data)-mcbp.HeaderBytes)))
		return data
	}
}

// spoilExtras gives them another size, or sets one of their words to an edge.
func spoilExtras(d *generate.Draft, frame mcbp.Frame) []byte {
	const wordBytes = 4
	if words := len(frame.Extras) / wordBytes; words > 0 && d.OneIn(2) {
		edge := generate.Pick[uint32](d, 0, 1, 1<<d.Below(32), 1<<32-1)
		binary.BigEndian.PutUint32(frame.Extras[wordBytes*d.Below(words):], edge)
	} else {
		size := byte(nearby(d, len(frame.Extras)))
		frame.Extras = append(frame.Extras, bytes.Repeat([]byte{generate.Pick[byte](d, 0, 1, 0xff)}, int(size))...)[:size]
	}
	return encodeMemcached(frame)
}

func spoilFraming(d *generate.Draft, frame mcbp.Frame) []byte {
	for range d.Small(1, 3) {
		frame.Framing = mcbp.AppendFraming(frame.Framing, mcbp.FramingID(d.Small(0, 20)), bytes.Repeat([]byte{1}, d.Small(0, 20)))
	}
	if d.OneIn(3) {
		frame.Framing = flipByte(d, frame.Framing)
	}
	return encodeMemcached(frame)
}

func spoilKey(d *generate.Draft, frame mcbp.Frame) []byte {
	long := slices.Concat(frame.Key, bytes.Repeat([]byte("k"), generate.Pick(d, 200, 249, 250, 4000)))
	overlongID := slices.Concat(bytes.Repeat([]byte{0x80}, d.Between(1, 6)), frame.Key)
	frame.Key = generate.Pick(d, nil, long, overlongID, flipByte(d, frame.Key), slices.Concat(frame.Key, []byte(generate.Pick(d, oddNumbers...))))
	return encodeMemcached(frame)
}

func spoilValue(d *generate.Draft, frame mcbp.Frame) []byte {
	oddNumber := func(d *generate.Draft, _ []byte) []byte { return []byte(generate.Pick(d, oddNumbers...)) }
	frame.Value = generate.Pick(d, spoilJSON, spoilJSON, truncate, flipByte, splice, oddNumber)(d, frame.Value)
	return encodeMemcached(frame)
}
