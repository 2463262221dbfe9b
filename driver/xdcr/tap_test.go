package xdcr

import (
	"testing"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/tap"
)

func request(opcode memd.CmdCode, key string, valueBytes int) []byte {
	frame := mcbp.Frame{Opcode: opcode, Key: mcbp.AppendKey(nil, 8, key), Value: make([]byte, valueBytes)}
	return frame.Append(nil)
}

func TestAHoldCatchesOnlyItsKeysWritesToTheTarget(t *testing.T) {
	var tapper Tap
	tapper.set((&player{site: newFakeSite()}).trapFor(xdcr.Hold{Key: "k"}))
	write := request(memd.CmdSetMeta, "k", 0)
	for name, verdict := range map[string]tap.Verdict{
		"another key":  tapper.Inspect(xdcr.Link{}, false, request(memd.CmdSetMeta, "k-1", 0)),
		"a lookup":     tapper.Inspect(xdcr.Link{}, false, request(memd.CmdGetMeta, "k", 0)),
		"the way back": tapper.Inspect(xdcr.Link{From: xdcr.Target}, false, write),
		"half a frame": tapper.Inspect(xdcr.Link{}, false, write[:len(write)-1]),
	} {
		if verdict != tap.Pass || tapper.holding("k") {
			t.Errorf("%s did not simply pass: %v", name, verdict)
		}
	}
	for attempt := range 3 {
		if verdict := tapper.Inspect(xdcr.Link{}, false, write); verdict != tap.Hold || !tapper.holding("k") {
			t.Errorf("attempt %d was not held: %v", attempt, verdict)
		}
	}
}

func TestAFloodIsCutOffAndOwnedUpTo(t *testing.T) {
	var tapper Tap
	write, kept := request(memd.CmdSetMeta, "k", 1<<20), 0
	for range maxQueuedBytes/len(write) + 5 {
		tapper.Inspect(xdcr.Link{}, false, write)
	}
	complete := tapper.drain(func(_ sighting, raw []byte) { kept += len(raw) })
	if complete || kept > maxQueuedBytes+len(write) {
		t.Errorf("kept %d bytes, and called that complete: %t", kept, complete)
	}
}
