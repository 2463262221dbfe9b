package mcbp

import "github.com/couchbase/gocbcore/v10/memd"

// AppendOpen encodes the extras of a DCP open.
func AppendOpen(dst []byte, flags memd.DcpOpenFlag) []byte {
	return be.AppendUint32(be.AppendUint32(dst, 0), uint32(flags))
}

// ParseOpen undoes AppendOpen.
func ParseOpen(extras []byte) (memd.DcpOpenFlag, error) {
	if len(extras) != 8 {
		return 0, wrongSize("an open's extras", extras, 8)
	}
	return memd.DcpOpenFlag(be.Uint32(extras[4:])), nil
}

// StreamRequest is the extras of a stream request.
type StreamRequest struct {
	Flags                                memd.DcpStreamAddFlag
	Start, End, UUID, SnapStart, SnapEnd uint64
}

// Append encodes it.
func (r StreamRequest) Append(dst []byte) []byte {
	dst = be.AppendUint32(be.AppendUint32(dst, uint32(r.Flags)), 0)
	return appendUint64s(dst, r.Start, r.End, r.UUID, r.SnapStart, r.SnapEnd)
}

// ParseStreamRequest decodes it.
func ParseStreamRequest(extras []byte) (StreamRequest, error) {
	if len(extras) != 48 {
		return StreamRequest{}, wrongSize("a stream request's extras", extras, 48)
	}
	return StreamRequest{
		Flags: memd.DcpStreamAddFlag(be.Uint32(extras)),
		Start: be.Uint64(extras[8:]), End: be.Uint64(extras[16:]), UUID: be.Uint64(extras[24:]),
		SnapStart: be.Uint64(extras[32:]), SnapEnd: be.Uint64(extras[40:]),
	}, nil
}

func appendUint64s(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = be.AppendUint64(dst, n)
	}
	return dst
}

// FailoverLog lists the branches of a vbucket's history, newest first, each
// with the seqno at which it began.
type FailoverLog []Token

// Append encodes it.
func (log FailoverLog) Append(dst []byte) []byte {
	for _, entry := range log {
		dst = entry.Append(dst)
	}
	return dst
}

// ParseFailoverLog decodes it.
func ParseFailoverLog(value []byte) (FailoverLog, error) {
	return parseList("a failover log", value, 16, readToken)
}

// MarkerVersion is the layout of a snapshot marker.
type MarkerVersion uint8

// Version 1 lies in the extras; the others lie in the value.
const (
	MarkerV1 MarkerVersion = iota
	MarkerV20
	MarkerV22
)

// Marker opens a snapshot.
type Marker struct {
	Version    MarkerVersion
	Start, End uint64
	Flags      MarkerFlag
	// MaxVisible and HighCompleted came with version 2.0.
	MaxVisible, HighCompleted uint64
	// Purge and HighPrepared came with version 2.2.
	Purge, HighPrepared uint64
}

// Encode returns the marker's extras and value, built in scratch if it fits.
func (m Marker) Encode(scratch []byte) (extras, value []byte) {
	fields := be.AppendUint32(appendUint64s(scratch[:0], m.Start, m.End), uint32(m.Flags))
	switch m.Version {
	case MarkerV20:
		return []byte{0}, appendUint64s(fields, m.MaxVisible, m.HighCompleted)
	case MarkerV22:
		return []byte{2}, appendUint64s(fields, m.MaxVisible, m.HighCompleted, m.Purge, m.HighPrepared)
	default:
		return fields, nil
	}
}

// ParseMarker decodes a marker of any version.
func ParseMarker(extras, value []byte) (Marker, error) {
	var m Marker
	fields := value
	switch {
	case len(extras) == 20 && len(value) == 0:
		fields = extras
	case len(extras) == 1 && extras[0] == 0 && len(value) == 36:
		m.Version = MarkerV20
	case len(extras) == 1 && extras[0] == 2 && len(value) == 52:
		m.Version, m.Purge, m.HighPrepared = MarkerV22, be.Uint64(value[36:]), be.Uint64(value[44:])
	default:
		return m, malformed("no snapshot marker has %d bytes of extras and %d of value", len(extras), len(value))
	}
	m.Start, m.End, m.Flags = be.Uint64(fields), be.Uint64(fields[8:]), MarkerFlag(be.Uint32(fields[16:]))
	if m.Version != MarkerV1 {
		m.MaxVisible, m.HighCompleted = be.Uint64(fields[20:]), be.Uint64(fields[28:])
	}
	return m, nil
}

// Mutation is the extras of a DCP mutation.
type Mutation struct {
	Seqno, Rev              uint64
	Flags, Expiry, LockTime uint32
	MetaBytes               uint16
	NRU                     uint8
}

// Append encodes it.
func (m Mutation) Append(dst []byte) []byte {
	dst = be.AppendUint64(be.AppendUint64(dst, m.Seqno), m.Rev)
	dst = be.AppendUint32(be.AppendUint32(be.AppendUint32(dst, m.Flags), m.Expiry), m.LockTime)
	return append(be.AppendUint16(dst, m.MetaBytes), m.NRU)
}

// ParseMutation decodes it.
func ParseMutation(extras []byte) (Mutation, error) {
	if len(extras) != 31 {
		return Mutation{}, wrongSize("a mutation's extras", extras, 31)
	}
	return Mutation{
		Seqno: be.Uint64(extras), Rev: be.Uint64(extras[8:]),
		Flags: be.Uint32(extras[16:]), Expiry: be.Uint32(extras[20:]), LockTime: be.Uint32(extras[24:]),
		MetaBytes: be.Uint16(extras[28:]), NRU: extras[30],
	}, nil
}

// DeletionLayout is one of the three ways in which a tombstone travels.
type DeletionLayout uint8

// Only DeletionV1 lacks the delete time.
const (
	DeletionV1 DeletionLayout = iota
	DeletionV2
	Expiration
)

// Opcode returns the opcode that goes with the layout.
func (l DeletionLayout) Opcode() memd.CmdCode {
	if l == Expiration {
		return memd.CmdDcpExpiration
	}
	return memd.CmdDcpDeletion
}

// Deletion is the extras of a DCP deletion or expiration.
type Deletion struct {
	Layout     DeletionLayout
	Seqno, Rev uint64
	DeleteTime uint32
	// Spare is what follows the other fields, and is no longer used.
	Spare uint16
}

// Append encodes it.
func (d Deletion) Append(dst []byte) []byte {
	dst = be.AppendUint64(be.AppendUint64(dst, d.Seqno), d.Rev)
	switch d.Layout {
	case DeletionV2:
		return append(be.AppendUint32(dst, d.DeleteTime), byte(d.Spare))
	case Expiration:
		return be.AppendUint32(dst, d.DeleteTime)
	default:
		return be.AppendUint16(dst, d.Spare)
	}
}

// ParseDeletion decodes the extras of either opcode.
func ParseDeletion(opcode memd.CmdCode, extras []byte) (Deletion, error) {
	var d Deletion
	switch {
	case opcode == memd.CmdDcpDeletion && len(extras) == 18:
		d.Spare = be.Uint16(extras[16:])
	case opcode == memd.CmdDcpDeletion && len(extras) == 21:
		d.Layout, d.DeleteTime, d.Spare = DeletionV2, be.Uint32(extras[16:]), uint16(extras[20])
	case opcode == memd.CmdDcpExpiration && len(extras) == 20:
		d.Layout, d.DeleteTime = Expiration, be.Uint32(extras[16:])
	default:
		return d, malformed("no %s has %d bytes of extras", OpcodeName(opcode), len(extras))
	}
	d.Seqno, d.Rev = be.Uint64(extras), be.Uint64(extras[8:])
	return d, nil
}

// SystemEvent is a change to scopes or collections. The name of what it
// creates is the frame's key.
type SystemEvent struct {
	Seqno       uint64
	Event       memd.StreamEventCode
	Version     uint8
	ManifestUID uint64
	Scope       uint32
	// Collection is absent from scope events.
	Collection uint32
	// MaxTTL is absent from version 0.
	MaxTTL uint32
	// FlatName is the name as a FlatBuffers value repeats it.
	FlatName string
}

// valueBytes returns the size of the event's value, or 0 if it has no layout.
func (e SystemEvent) valueBytes() int {
	switch {
	case e.Event == memd.StreamEventCollectionCreate && e.Version == 1:
		return 20
	case e.Version != 0:
		return 0
	case e.Event == memd.StreamEventCollectionCreate || e.Event == memd.StreamEventCollectionDelete:
		return 16
	case e.Event == memd.StreamEventScopeCreate || e.Event == memd.StreamEventScopeDelete:
		return 12
	}
	return 0
}

// Encode returns the event's extras and value, built in scratch if they fit.
func (e SystemEvent) Encode(scratch []byte) (extras, value []byte) {
	b := append(be.AppendUint32(be.AppendUint64(scratch[:0], e.Seqno), uint32(e.Event)), e.Version)
	b = be.AppendUint32(be.AppendUint64(b, e.ManifestUID), e.Scope)
	b = be.AppendUint32(be.AppendUint32(b, e.Collection), e.MaxTTL)
	return b[:13], b[13 : 13+e.valueBytes()]
}

// ParseSystemEvent undoes Encode and EncodeFlat.
func ParseSystemEvent(extras, value []byte) (SystemEvent, error) {
	if len(extras) != 13 {
		return SystemEvent{}, wrongSize("a system event's extras", extras, 13)
	}
	e := SystemEvent{Seqno: be.Uint64(extras), Event: memd.StreamEventCode(be.Uint32(extras[8:])), Version: extras[12]}
	if e.Version == FlatVersion {
		err := e.readFlat(value)
		return e, err
	}
	if size := e.valueBytes(); size == 0 || size != len(value) {
		return e, malformed("no system event %d of version %d has a value of %d bytes", e.Event, e.Version, len(value))
	}
	var padded [20]byte
	copy(padded[:], value)
	e.ManifestUID, e.Scope = be.Uint64(padded[:]), be.Uint32(padded[8:])
	e.Collection, e.MaxTTL = be.Uint32(padded[12:]), be.Uint32(padded[16:])
	return e, nil
}

// IsEvent reports whether a DCP message has a seqno of its own.
func IsEvent(opcode memd.CmdCode) bool {
	switch opcode {
	case memd.CmdDcpMutation, memd.CmdDcpDeletion, memd.CmdDcpExpiration, memd.CmdDcpEvent, memd.CmdDcpSeqNoAdvanced:
		return true
	}
	return false
}
