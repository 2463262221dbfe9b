package xdcr

import (
	"math/rand/v2"
	"testing"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

var wireKey = mcbp.AppendKey(nil, 0, "k")

func (s story) frame(frame mcbp.Frame) { s.Frame(Link{Backfill: true}, frame.Clone(), Delivered) }

func (s story) lookUp(status memd.StatusCode, cas uint64) {
	request := mcbp.Frame{Opcode: memd.CmdSubDocMultiLookup, Key: wireKey, Opaque: 1}
	reply := request.Reply(status)
	reply.CAS = cas
	s.frame(request)
	s.frame(reply)
}

func (s story) send(lock uint64, options memd.SetMetaOption, answers ...memd.StatusCode) {
	s.sendAs(memd.CmdSetMeta, lock, options, answers...)
}

func (s story) sendAs(opcode memd.CmdCode, lock uint64, options memd.SetMetaOption, answers ...memd.StatusCode) {
	request := mcbp.Frame{
		Opcode: opcode, Key: wireKey, Opaque: 2, CAS: lock,
		Extras: mcbp.WithMeta{Rev: original.Rev, CAS: original.CAS, Options: options}.Append(nil),
	}
	s.frame(request)
	for _, status := range answers {
		s.frame(request.Reply(status))
	}
}

func TestFramesOfOneWrite(t *testing.T) {
	const skip, unlocked = memd.SkipConflictResolution, "without the lock from a lookup"
	for name, test := range map[string]struct {
		frames func(story)
		want   string
	}{
		"the lookup's lock":       {func(s story) { s.lookUp(memd.StatusSuccess, 5); s.send(5, skip) }, "pass"},
		"nothing to lock":         {func(s story) { s.lookUp(memd.StatusKeyNotFound, 0); s.sendAs(mcbp.CmdAddMeta, 0, skip) }, "pass"},
		"a set of an absent key":  {func(s story) { s.lookUp(memd.StatusKeyNotFound, 0); s.send(0, skip) }, unlocked},
		"no lookup":               {func(s story) { s.send(0, skip) }, unlocked},
		"no lock":                 {func(s story) { s.lookUp(memd.StatusSuccess, 5); s.send(0, skip) }, unlocked},
		"a failed lookup":         {func(s story) { s.lookUp(memd.StatusTmpFail, 0); s.send(0, skip) }, unlocked},
		"the old name for a skip": {func(s story) { s.send(0, memd.ForceMetaOp) }, unlocked},
		"force on a seqno bucket": {func(s story) { s.send(0, memd.UseLwwConflictResolution) }, "seqno bucket with FORCE_ACCEPT"},
		"an uncounted loss":       {func(s story) { s.send(0, 0, memd.StatusKeyExists) }, "not taken as a lost conflict"},
		"a duplicate's reply":     {func(s story) { s.send(0, 0, memd.StatusSuccess, memd.StatusKeyExists) }, "pass"},
		"a failed lock":           {func(s story) { s.send(5, 0, memd.StatusKeyNotFound) }, "no new lookup followed"},
		"a new lookup":            {func(s story) { s.send(5, 0, memd.StatusKeyExists); s.lookUp(memd.StatusSuccess, 6) }, "pass"},
	} {
		t.Run(name, func(t *testing.T) {
			s := begin(Buckets{}, Replicate{})
			s.write(Write{Place: home}, original)
			test.frames(s)
			s.Read(away, original)
			s.settle(Counters{Received: 1, Written: 1})
			s.ends(t, test.want)
		})
	}
}

// A proxy sees no stream requests, and the backfill's counters are gone.
func TestASettledWriteThatIsSentAgainShowsABackfill(t *testing.T) {
	for want, main := range map[string]Counters{
		"k in vbucket 0), settled long before, went to the target again": {},
		"pass": {Received: 1, Written: 1, FailedAtTarget: 1},
	} {
		s := begin(Buckets{}, Replicate{})
		s.write(Write{Place: home}, original)
		s.send(0, 0, memd.StatusSuccess)
		s.Read(away, original)
		s.settle(Counters{Received: 1, Written: 1})
		s.do(Pause{}, Resume{})
		s.lookUp(memd.StatusSuccess, original.CAS)
		s.settle(main)
		s.ends(t, want)
	}
}

func TestALossIsStillReportedAfterSenselessFrames(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	noise := func(lengths ...int) []byte {
		bytes := make([]byte, lengths[random.IntN(len(lengths))])
		for i := range bytes {
			bytes[i] = byte(random.Uint32())
		}
		return bytes
	}
	opcodes := []memd.CmdCode{memd.CmdSetMeta, mcbp.CmdAddMeta, memd.CmdDelMeta, memd.CmdGetMeta, memd.CmdSubDocMultiLookup, memd.CmdDcpStreamReq}
	for range 200 {
		s := begin(Buckets{}, Replicate{})
		s.write(Write{Place: home}, original)
		for range 30 {
			s.frame(mcbp.Frame{
				Magic: mcbp.Request + mcbp.Magic(random.IntN(4)), Opcode: opcodes[random.IntN(len(opcodes))],
				Status: memd.StatusCode(random.IntN(10)), Opaque: random.Uint32N(3), CAS: random.Uint64N(2), Datatype: mcbp.Datatype(random.Uint32()),
				Key: [][]byte{wireKey, noise(0, 1, 6)}[random.IntN(2)], Extras: noise(0, 1, 21, 24, 28, 29, 48), Value: noise(0, 3, 400),
			})
		}
		s.settle(Counters{Received: 1, Written: 1})
		s.ends(t, "never reached the target")
	}
}
