package xdcr

import (
	"testing"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

func TestAProxysRefusalMayOvertakeTheHandshake(t *testing.T) {
	rig := newRig(t, rigOptions{})
	r := rig.replicate(rig.a, rig.b, DefaultSettings())
	l := r.dial(r.Target, Frame{Link: WriteLink})
	write := mcbp.Frame{Opcode: memd.CmdSetMeta, Opaque: r.opaque()}
	refusal := write.Reply(memd.StatusTmpFail)
	l.split.Feed(refusal.Append(nil))

	if reply := l.receive(); reply == nil || reply.Opaque != write.Opaque {
		t.Errorf("got %v, want the refusal", reply)
	}
	if reply := l.receive(); reply != nil || l.lost || l.handshakes != 0 {
		t.Errorf("then %v, with %d handshake replies to come; lost: %t", reply, l.handshakes, l.lost)
	}
}
