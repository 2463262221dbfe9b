package xdcr

import (
	"testing"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/internal/mcbp"
)

func request(opcode memd.CmdCode, key string, valueBytes int) []byte {
	frame := mcbp.Frame{Opcode: opcode, Key: mcbp.AppendKey(nil, 8, key), Value: make([]byte, valueBytes)}
	return frame.Append(nil)
}

func TestAHoldCatchesOnlyItsKeysWritesToTheTarget(t *testing.T) {
	var tap Tap
	tap.set(trapFor(xdcr.Hold{Key: "k"}))
	write := request(memd.CmdSetMeta, "k", 0)
	for name, verdict := range map[string]Verdict{
		"another key":  tap.Inspect(xdcr.Link{}, false, request(memd.CmdSetMeta, "k-1", 0)),
		"a lookup":     tap.Inspect(xdcr.Link{}, false, request(memd.CmdGetMeta, "k", 0)),
		"the way back": tap.Inspect(xdcr.Link{From: xdcr.Target}, false, write),
		"half a frame": tap.Inspect(xdcr.Link{}, false, write[:len(write)-1]),
	} {
		if verdict.Action != Pass || tap.holding("k") {
			t.Errorf("%s did not simply pass: %v", name, verdict)
		}
	}
	for attempt := range 3 {
		if verdict := tap.Inspect(xdcr.Link{}, false, write); verdict.Action != Hold || !tap.holding("k") {
			t.Errorf("attempt %d was not held: %v", attempt, verdict)
		}
	}
}

func TestAFloodIsCutOffAndOwnedUpTo(t *testing.T) {
	var tap Tap
	write, kept := request(memd.CmdSetMeta, "k", 1<<20), 0
	for range maxQueuedBytes/len(write) + 5 {
		tap.Inspect(xdcr.Link{}, false, write)
	}
	complete := tap.drain(func(_ sighting, raw []byte) { kept += len(raw) })
	if complete || kept > maxQueuedBytes+len(write) {
		t.Errorf("kept %d bytes, and called that complete: %t", kept, complete)
	}
}
