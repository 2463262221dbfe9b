package xdcr

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
)

func TestThroughSeqnoInAnyOrderOfOutcomes(t *testing.T) {
	properties := newProperties(300)
	properties.Property("it is the last seqno before the first unsettled one", prop.ForAll(func(gaps []uint8, seed uint64) bool {
		track := newTracker(position{})
		seqnos := []uint64{0}
		for i, gap := range gaps {
			seqnos = append(seqnos, seqnos[i]+1+uint64(gap))
			track.receive(position{seqno: seqnos[i+1]})
		}
		settled := make([]bool, len(gaps)+1)
		for _, i := range rand.New(rand.NewPCG(seed, 0)).Perm(len(gaps)) {
			track.settle(seqnos[i+1])
			settled[i] = true
			done := slices.Index(settled, false)
			if track.through.seqno != seqnos[done] || len(track.pending) != len(gaps)-done {
				return false
			}
		}
		return true
	}, gen.SliceOf(gen.UInt8Range(0, 3)), gen.UInt64()))
	properties.TestingRun(t)
}
