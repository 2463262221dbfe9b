package mcbp

import "github.com/couchbase/gocbcore/v10/memd"

// This file holds only the constants that gocbcore's memd package lacks.

// Opcodes.
const (
	CmdVersion        memd.CmdCode = 0x0b
	CmdAuditPut       memd.CmdCode = 0x27
	CmdDcpPrepare     memd.CmdCode = 0x60
	CmdDcpSeqnoAck    memd.CmdCode = 0x61
	CmdDcpCommit      memd.CmdCode = 0x62
	CmdDcpAbort       memd.CmdCode = 0x63
	CmdSetParam       memd.CmdCode = 0x82
	CmdEvictKey       memd.CmdCode = 0x93
	CmdGetFailoverLog memd.CmdCode = 0x96
	CmdAddMeta        memd.CmdCode = 0xa4
	CmdCompact        memd.CmdCode = 0xb3
)

// StatusCASInvalid refuses a CAS too far in the future.
const StatusCASInvalid memd.StatusCode = 0x0f

// Flags of a DCP open.
const (
	OpenNoValueWithDatatype memd.DcpOpenFlag = 0x40
	OpenDeletedUserXattrs   memd.DcpOpenFlag = 0x100
)

// Flags of a stream request.
const (
	StreamTakeover               memd.DcpStreamAddFlag = 0x01
	StreamFromLatest             memd.DcpStreamAddFlag = 0x40
	StreamIgnorePurgedTombstones memd.DcpStreamAddFlag = 0x80
)

// Reasons for a stream's end.
const (
	StreamEndRollback       memd.StreamEndStatus = 6
	StreamEndLostPrivileges memd.StreamEndStatus = 8
)

// MarkerFlag describes a snapshot.
type MarkerFlag uint32

// Flags of a snapshot marker.
const (
	MarkerMemory MarkerFlag = 1 << iota
	MarkerDisk
	MarkerCheckpoint
)

// The extras of an out-of-order snapshot message.
const (
	OSOBegin uint32 = 1
	OSOEnd   uint32 = 2
)

// The extras of a set-param request, which name the parameter's family.
const (
	ParamFlush      uint32 = 1
	ParamCheckpoint uint32 = 3
	ParamDCP        uint32 = 4
)

// GetMetaWithDatatype is the extras byte that asks GET_META for the datatype.
const GetMetaWithDatatype = 0x02

// NoEnd is the end seqno of a stream that never ends by itself.
const NoEnd = ^uint64(0)

// LockedCAS is what a reader sees in place of a locked document's CAS.
const LockedCAS = ^uint64(0)

// MaxKeyBytes bounds a document's key, not counting its collection id.
const MaxKeyBytes = 250

// MaxCollectionKeyBytes does so outside the default collection.
const MaxCollectionKeyBytes = 246

// DefaultName is the name of the scope and the collection with id 0.
const DefaultName = "_default"
