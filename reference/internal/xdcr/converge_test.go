package xdcr

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"

	"github.com/conform/conform/internal/tap"
)

const stormKeys = 5

var stormVerdicts = []tap.Verdict{
	tap.Hold, tap.Hold, tap.Drop, tap.Cut, tap.Refuse(memd.StatusTmpFail), tap.Refuse(memd.StatusLocked),
	tap.Refuse(memd.StatusNotMyVBucket), tap.Refuse(memd.StatusInternalError),
}

// storm writes to both buckets while it disturbs both replications.
func storm(r *rig, random *rand.Rand, both [2]*Replication) {
	decide := func(Frame) tap.Verdict {
		if random.IntN(12) > 0 {
			return tap.Pass
		}
		return stormVerdicts[random.IntN(len(stormVerdicts))]
	}
	both[0].Tap, both[1].Tap = decide, decide
	for step := range 60 {
		side := random.IntN(2)
		site, replication := [2]*site{r.a, r.b}[side], both[side]
		key := at(0, fmt.Sprint(random.IntN(stormKeys)))
		// Two clusters that write in the same instant could give the same CAS.
		r.wait(time.Duration(100+random.IntN(200)) * time.Microsecond)
		switch choice := random.IntN(20); choice {
		case 0:
			replication.Pause()
		case 1, 2:
			replication.Resume()
		case 3:
			replication.RestartNode(random.IntN(2))
		case 4:
			site.cluster.FailOver(0)
		case 5, 6:
			replication.Release(decide)
		case 7, 8:
			r.wait(time.Duration(random.IntN(1500)) * time.Second)
		case 9, 10, 11:
			site.remove(key)
		default:
			site.set(key, fmt.Sprintf("%0*d", 1+choice%2*300, step))
		}
	}
	for _, replication := range both {
		replication.Tap = nil
		replication.Release(passAll)
		replication.Resume()
	}
	r.wait(2 * time.Minute)
}

func TestBothSidesConverge(t *testing.T) {
	properties := newProperties(200)
	properties.Property("whatever befalls the frames and the nodes", prop.ForAll(func(seed uint64, lww, versioning bool) string {
		r := newRig(t, rigOptions{nodes: 2, lww: lww, versioning: versioning, seed: seed})
		both := [2]*Replication{r.replicate(r.a, r.b, DefaultSettings()), r.replicate(r.b, r.a, DefaultSettings())}
		storm(r, rand.New(rand.NewPCG(seed, 0)), both)
		for i := range stormKeys {
			if a, b := r.a.state(at(0, fmt.Sprint(i))), r.b.state(at(0, fmt.Sprint(i))); a != b {
				return fmt.Sprintf("key %d is %s on one side and %s on the other", i, a, b)
			}
		}
		for _, replication := range both {
			sum := func(stat Stat) int64 { return total(replication, Main, stat) }
			if sum(ChangesLeft) != 0 || sum(DocsReceivedFromDCP) != sum(DocsWritten)+sum(DocsFailedCRSource)+sum(TargetDocsSkipped) {
				return fmt.Sprintf("the figures do not add up: %v %v", replication.Stats(0, Main), replication.Stats(1, Main))
			}
		}
		return ""
	}, gen.UInt64(), gen.Bool(), gen.Bool()))
	properties.TestingRun(t)
}
