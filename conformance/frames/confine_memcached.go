package frames

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// unassignedOpcode is reserved as invalid.
const unassignedOpcode memd.CmdCode = 0xff

// confinedOpcodes act only on their connection or on the documents of its
// bucket, as long as the key has the prefix given. None of them is quiet.
var confinedOpcodes = map[memd.CmdCode]string{
	memd.CmdGet: "", memd.CmdSet: "", memd.CmdAdd: "", memd.CmdReplace: "", memd.CmdDelete: "",
	memd.CmdIncrement: "", memd.CmdDecrement: "", memd.CmdAppend: "", memd.CmdPrepend: "",
	memd.CmdTouch: "", memd.CmdGAT: "", memd.CmdGetLocked: "", memd.CmdUnlockKey: "", memd.CmdSubDocMultiLookup: "",
	memd.CmdGetMeta: "", memd.CmdSetMeta: "", mcbp.CmdAddMeta: "", memd.CmdDelMeta: "",
	memd.CmdNoop: "", memd.CmdHello: "", mcbp.CmdVersion: "", memd.CmdGetErrorMap: "", memd.CmdGetAllVBSeqnos: "",
	memd.CmdCollectionsGetID: "", memd.CmdCollectionsGetManifest: "", unassignedOpcode: "",
	memd.CmdDcpControl: "", memd.CmdDcpStreamReq: "", memd.CmdDcpCloseStream: "", memd.CmdDcpGetFailoverLog: "",
	memd.CmdDcpBufferAck: "", memd.CmdDcpNoop: "", memd.CmdDcpMutation: "", memd.CmdDcpSnapshotMarker: "",
	// One group of statistics resets them all.
	memd.CmdStat: "vbucket",
	// Opening a name that is in use closes its other connection.
	memd.CmdDcpOpenConnection: "conform",
}

// confinedMemcached follows the frames by their total lengths alone, as a
// server does that refuses one and reads on.
func confinedMemcached(data []byte) error {
	for len(data) >= mcbp.HeaderBytes {
		size := min(uint64(len(data)), mcbp.HeaderBytes+uint64(binary.BigEndian.Uint32(data[8:])))
		if err := confinedFrame(data[:size]); err != nil {
			return err
		}
		data = data[size:]
	}
	return nil
}

func confinedFrame(raw []byte) error {
	opcode := memd.CmdCode(raw[1])
	keyPrefix, allowed := confinedOpcodes[opcode]
	if !allowed {
		return fmt.Errorf("it holds %s", mcbp.OpcodeName(opcode))
	}
	frame, err := mcbp.Decode(raw)
	if err != nil {
		// No server can run a frame whose parts do not fit.
		return nil
	}
	if !bytes.HasPrefix(frame.Key, []byte(keyPrefix)) {
		return fmt.Errorf("the key of %s must start with %q", mcbp.OpcodeName(opcode), keyPrefix)
	}
	if opcode == memd.CmdDcpStreamReq {
		if request, err := mcbp.ParseStreamRequest(frame.Extras); err == nil && request.Flags&mcbp.StreamTakeover != 0 {
			return errors.New("a takeover moves a vbucket")
		}
	}
	return nil
}
