package mcbp

import "github.com/couchbase/gocbcore/v10/memd"

// Opcodes that only a cluster manager sends.
const (
	CmdSetVBucket       memd.CmdCode = 0x3d
	CmdDeleteVBucket    memd.CmdCode = 0x3f
	CmdCreateBucket     memd.CmdCode = 0x85
	CmdDeleteBucket     memd.CmdCode = 0x86
	CmdCreateCheckpoint memd.CmdCode = 0xaa
	CmdSetClusterConfig memd.CmdCode = 0xb4
	CmdSetManifest      memd.CmdCode = 0xb9
)

// VBucketState is a vbucket's state, as SET_VBUCKET names it.
type VBucketState uint32

// The states of a vbucket.
const (
	VBucketActive  VBucketState = 1
	VBucketReplica VBucketState = 2
	VBucketDead    VBucketState = 4
)

// SetVBucket asks for a vbucket to be in a state, and creates it if need be.
func SetVBucket(vbucket uint16, state VBucketState) Frame {
	return Frame{Opcode: CmdSetVBucket, VBucket: vbucket, Extras: Uint32(uint32(state))}
}

// SetTopology names the nodes that must have a durable write to an active
// vbucket, as JSON strings. The first is the server itself.
func SetTopology(vbucket uint16, nodes string) Frame {
	return Frame{Opcode: CmdSetVBucket, VBucket: vbucket, Datatype: JSON, Extras: []byte{byte(VBucketActive)}, Value: []byte(`{"topology":[[` + nodes + `]]}`)}
}
