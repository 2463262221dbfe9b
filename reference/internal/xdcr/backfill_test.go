package xdcr

import (
	"fmt"
	"testing"
	"time"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/tap"
	"github.com/conform/conform/reference/internal/knobs"
)

const oldDocuments = 12

// unmapped has settled on a source with a collection that it does not map yet.
type unmapped struct {
	*rig
	replication *Replication
	orders      uint32
}

func newUnmapped(t *testing.T, options rigOptions, value string) unmapped {
	r := newRig(t, options)
	u := unmapped{rig: r, orders: r.a.createCollection("orders")}
	r.b.createCollection("orders")
	settings := DefaultSettings()
	settings.FilterBinary, settings.ExplicitMapping = true, true
	settings.MappingRules = map[string]string{"_default._default": "_default._default"}
	u.replication = r.replicate(r.a, r.b, settings)
	for i := range oldDocuments {
		r.a.set(at(u.orders, fmt.Sprint(i)), value)
	}
	r.settle()
	return u
}

func (u unmapped) addRule() {
	u.change(u.replication, func(s *Settings) { s.MappingRules["_default.orders"] = "_default.orders" })
}

func (u unmapped) arrived(collection uint32) (count int) {
	for i := range oldDocuments {
		if u.b.value(at(collection, fmt.Sprint(i))) != "" {
			count++
		}
	}
	return count
}

// expectFinished requires a figure of the last backfill, and that the public ones are wiped.
func (u unmapped) expectFinished(stat Stat, want int64) {
	u.Helper()
	u.expect(u.replication, Backfill, map[Stat]int64{stat: 0, DocsReceivedFromDCP: 0, ChangesLeft: 0})
	var got int64
	for node := range u.replication.nodes {
		got += u.replication.LastBackfill(node)[stat]
	}
	if got != want {
		u.Errorf("the last backfill's %s = %d, want %d", stat, got, want)
	}
}

func TestFinishedBackfillStaysFinished(t *testing.T) {
	stale := []*knobs.Bug{stalePeerBackfill}
	for name, c := range map[string]struct {
		bugs           []*knobs.Bug
		order          PeerOrder
		restart, leaks bool
	}{
		"correct":                       {nil, PullFirst, true, false},
		"no mark":                       {stale, PullFirst, false, true},
		"no mark, but the pull memory":  {stale, PushFirst, false, false},
		"no mark, and the memory wiped": {stale, PushFirst, true, true},
	} {
		for nodes := 2; nodes <= 3; nodes++ {
			u := newUnmapped(t, rigOptions{nodes: nodes, bugs: c.bugs}, "binary")
			u.replication.PeerOrder = c.order
			u.addRule()
			u.wait(time.Hour)
			u.expectFinished(BinaryFiltered, oldDocuments)
			u.change(u.replication, func(s *Settings) { s.FilterBinary = false })
			u.replication.Pause()
			if c.restart {
				u.replication.RestartNode(0)
			}
			u.replication.Resume()
			u.settle()
			if leaked := u.arrived(u.orders); leaked > 0 != c.leaks {
				t.Errorf("%s, %d nodes: %d binary documents arrived", name, nodes, leaked)
			}
		}
	}
}

func TestFailoverFinishesAPeersBackfill(t *testing.T) {
	for _, bugs := range [][]*knobs.Bug{nil, {peerTasksDropped}} {
		u := newUnmapped(t, rigOptions{nodes: 2, bugs: bugs}, "{}")
		u.replication.Tap = func(frame Frame) tap.Verdict {
			if frame.Node == 0 && isWrite(frame) {
				return tap.Hold
			}
			return tap.Pass
		}
		u.addRule()
		u.settle()
		u.a.cluster.FailOver(0)
		u.settle()
		if got := u.arrived(u.orders); got < oldDocuments != (bugs != nil) {
			t.Errorf("with %d bugs, %d of %d documents arrived", len(bugs), got, oldDocuments)
		}
	}
}

func TestFailoverRaisesABackfillThatWasNeverPushed(t *testing.T) {
	u := newUnmapped(t, rigOptions{nodes: 2}, "{}")
	u.wait(time.Hour)
	u.replication.Pause()
	u.addRule()
	u.a.cluster.FailOver(0)
	u.replication.Resume()
	u.settle()
	u.expect(u.replication, Main, map[Stat]int64{DocsReceivedFromDCP: 0})
	u.expectFinished(DocsWritten, oldDocuments)
}

func TestRecreatedTargetCollectionIsFilledAgain(t *testing.T) {
	u := newUnmapped(t, rigOptions{}, "{}")
	u.addRule()
	u.settle()
	u.check(u.b.bucket.DropCollection(mcbp.DefaultName, "orders"))
	recreated := u.b.createCollection("orders")
	u.settle()
	if got := u.arrived(recreated); got != oldDocuments {
		t.Errorf("%d of %d documents arrived", got, oldDocuments)
	}
}

func TestRollbackFallsBackToAnOlderCheckpoint(t *testing.T) {
	r := newRig(t, rigOptions{lww: true})
	replication, key := r.replicate(r.a, r.b, DefaultSettings()), at(0, "k")
	for _, value := range []string{"kept", "lost"} {
		r.a.set(key, value)
		r.wait(time.Hour)
	}
	r.a.bucket.Failover(key.VBucket, 1)
	r.a.set(key, "written in its place")
	r.settle()
	r.b.expectValue(key, "written in its place")
	r.expect(replication, Main, map[Stat]int64{DocsChecked: 1, ChangesLeft: 0})
}

func TestTargetFailoverResendsWhatItLost(t *testing.T) {
	r := newRig(t, rigOptions{nodes: 2})
	r.replicate(r.a, r.b, DefaultSettings())
	key := at(0, "k")
	r.a.set(key, "1")
	r.wait(time.Hour)
	r.b.bucket.Failover(key.VBucket, 1)
	r.b.cluster.FailOver(r.b.bucket.Owner(key.VBucket))
	r.settle()
	r.b.expectValue(key, "1")
}

func TestIdleReplicationHasNoTimer(t *testing.T) {
	u := newUnmapped(t, rigOptions{nodes: 2}, "{}")
	u.addRule()
	u.wait(time.Hour)
	if next, set := u.replication.NextTimer(); set {
		t.Errorf("a timer is set for %v from now", next.Sub(u.sim.Now()))
	}
}
