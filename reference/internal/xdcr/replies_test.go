package xdcr

import (
	"fmt"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/hlv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/tap"
	"github.com/conform/conform/reference/internal/knobs"
)

// race holds the write of a key that the target lacks, lets the target change,
// and then releases it.
func race(r *rig, how AbsentKey, atSource, atTarget func()) *Replication {
	settings := DefaultSettings()
	settings.Mobile = true
	replication := r.replicate(r.a, r.b, settings)
	replication.AbsentKey = how
	replication.Tap = onFirstWrite(tap.Hold)
	atSource()
	r.wait(time.Millisecond)
	atTarget()
	replication.Release(passAll)
	r.settle()
	return replication
}

func TestTrackerGrowsOnlyWhenAnOutcomeIsLost(t *testing.T) {
	key := at(0, "k")
	for name, c := range map[string]struct {
		bugs    []*knobs.Bug
		backlog func(laterWrites int) int
	}{
		"correct":      {nil, func(int) int { return 0 }},
		lostCREvent.ID: {[]*knobs.Bug{lostCREvent}, func(laterWrites int) int { return 1 + laterWrites }},
	} {
		r := newRig(t, rigOptions{versioning: true, bugs: c.bugs})
		replication := race(r, PlainSet, func() { r.a.set(key, "1") }, func() { r.b.set(key, "2") })
		for later := range 20 {
			if got, want := backlog(replication), c.backlog(later); got != want {
				t.Fatalf("%s: the tracker holds %d entries after %d later writes, want %d", name, got, later, want)
			}
			r.expect(replication, Main, map[Stat]int64{ChangesLeft: int64(c.backlog(later))})
			r.a.set(key, "3")
			r.settle()
		}
	}
}

func TestAWriteWithoutAnOutcomeIsResentForEver(t *testing.T) {
	key := at(0, "k")
	r := newRig(t, rigOptions{versioning: true, bugs: []*knobs.Bug{lostCREvent}})
	replication := race(r, PlainSet, func() { r.a.set(key, "1") }, func() { r.b.set(key, "2") })
	connections := map[int]bool{}
	replication.Tap = func(frame Frame) tap.Verdict {
		if isWrite(frame) {
			connections[frame.Connection] = true
		}
		return tap.Pass
	}
	r.wait(5 * time.Minute)
	if len(connections) < 3 {
		t.Errorf("it was resent on %d connections, want a new one after each round", len(connections))
	}
	r.expect(replication, Main, map[Stat]int64{DocsWritten: 0, ChangesLeft: 1})
}

func TestRaceForAnAbsentKeyIsCountedAndLogged(t *testing.T) {
	key := at(0, "k")
	for how, want := range map[AbsentKey]map[Stat]int64{
		PlainSet:   {DocsWritten: 1, DocsFailedCRTarget: 1, DocsFailedCRSource: 0, AddDocsCASChanged: 0, ChangesLeft: 0},
		LockingAdd: {DocsWritten: 0, DocsFailedCRTarget: 0, DocsFailedCRSource: 1, AddDocsCASChanged: 1, ChangesLeft: 0},
	} {
		r := newRig(t, rigOptions{versioning: true, lww: true})
		var loser, winner uint64
		replication := race(r, how, func() { loser = r.a.set(key, "1") }, func() { winner = r.b.set(key, "2") })
		r.expect(replication, Main, want)
		r.b.expectValue(key, "2")
		log := replication.Conflicts()
		if len(log) != 1 || log[0].SourceWon || log[0].Source.CAS != loser ||
			log[0].Target.Vector.Current != (hlv.Version{Source: replication.target.ID, CAS: winner}) {
			t.Errorf("the conflict log is %+v, want one entry in which %d loses to %d", log, loser, winner)
		}
	}
}

func TestWriteForAnAbsentKeySparesALaterVersion(t *testing.T) {
	key := at(0, "k")
	for _, bugs := range [][]*knobs.Bug{nil, {unlockedDelete, addOverTombstone}} {
		r := newRig(t, rigOptions{versioning: true, lww: true, bugs: bugs})
		race(r, LockingAdd, func() { r.a.set(key, "1") }, func() { r.b.set(key, "2"); r.b.remove(key) })
		if revived := r.b.value(key) != ""; revived != (bugs != nil) {
			t.Errorf("with %d bugs, an add revived a later tombstone: %t", len(bugs), revived)
		}
		r = newRig(t, rigOptions{versioning: true, lww: true, bugs: bugs})
		r.a.set(key, "1")
		r.a.remove(key)
		race(r, LockingAdd, func() {}, func() { r.b.set(key, "2") })
		if erased := r.b.value(key) == ""; erased != (bugs != nil) {
			t.Errorf("with %d bugs, a delete erased a later document: %t", len(bugs), erased)
		}
	}
}

func TestReplyTable(t *testing.T) {
	const value = `{"n":1}`
	type outcome struct {
		arrives bool
		stats   map[Stat]int64
	}
	retried := outcome{true, map[Stat]int64{DocsWritten: 1, DocsFailedCRTarget: 0}}
	settled := outcome{false, map[Stat]int64{DocsWritten: 1, DocsFailedCRTarget: 0}}
	lost := outcome{false, map[Stat]int64{DocsWritten: 1, DocsFailedCRTarget: 1}}
	lookedUpAgain := outcome{true, map[Stat]int64{DocsWritten: 1, AddDocsCASChanged: 1}}
	backfilled := outcome{true, map[Stat]int64{DocsWritten: 0}}
	for verdict, outcomes := range map[tap.Verdict][2]outcome{
		tap.Refuse(memd.StatusKeyExists):         {lost, lookedUpAgain},
		tap.Refuse(memd.StatusKeyNotFound):       {settled, lookedUpAgain},
		tap.Refuse(mcbp.StatusCASInvalid):        {settled, settled},
		tap.Refuse(memd.StatusTmpFail):           {retried, retried},
		tap.Refuse(lastGuardrail):                {retried, retried},
		tap.Refuse(memd.StatusLocked):            {retried, retried},
		tap.Refuse(memd.StatusNotMyVBucket):      {retried, retried},
		tap.Refuse(memd.StatusInternalError):     {retried, retried},
		tap.Refuse(memd.StatusCollectionUnknown): {backfilled, backfilled},
		tap.Drop:                                 {retried, retried},
		tap.Cut:                                  {retried, retried},
	} {
		for i, how := range []AbsentKey{PlainSet, LockingAdd} {
			t.Run(fmt.Sprintf("%v locking=%t", verdict, how == LockingAdd), func(t *testing.T) {
				r := newRig(t, rigOptions{versioning: true})
				replication := r.replicate(r.a, r.b, DefaultSettings())
				replication.AbsentKey = how
				replication.Tap = onFirstWrite(verdict)
				r.a.set(at(0, "k"), value)
				r.settle()
				r.expect(replication, Main, outcomes[i].stats)
				r.expect(replication, Main, map[Stat]int64{ChangesLeft: 0, DocsReceivedFromDCP: 1})
				if arrived := r.b.value(at(0, "k")) == value; arrived != outcomes[i].arrives {
					t.Errorf("arrived = %t", arrived)
				}
			})
		}
	}
}

func TestRefusedStreamIsRequestedAgainAlone(t *testing.T) {
	r := newRig(t, rigOptions{})
	settings := DefaultSettings()
	settings.Paused = true
	replication := r.replicate(r.a, r.b, settings)
	key := at(0, "k")
	var requests [rigVBuckets]int
	replication.Tap = func(frame Frame) tap.Verdict {
		if request, _ := mcbp.Decode(frame.Bytes); request.Opcode == memd.CmdDcpStreamReq && !frame.FromBucket {
			if requests[request.VBucket]++; request.VBucket == key.VBucket && requests[key.VBucket] < 3 {
				return tap.Refuse(memd.StatusTmpFail)
			}
		}
		return tap.Pass
	}
	replication.Resume()
	r.a.set(key, "1")
	r.settle()
	r.b.expectValue(key, "1")
	want := [rigVBuckets]int{1, 1, 1, 1}
	if want[key.VBucket] = 3; requests != want {
		t.Errorf("the vbuckets had %v requests, want %v", requests, want)
	}
}

func TestSilenceBringsResendsAndThenANewConnection(t *testing.T) {
	r := newRig(t, rigOptions{})
	replication := r.replicate(r.a, r.b, DefaultSettings())
	start := r.sim.Now()
	var sent []string
	replication.Tap = func(frame Frame) tap.Verdict {
		if !isWrite(frame) {
			return tap.Pass
		}
		sent = append(sent, fmt.Sprintf("%v:%d", r.sim.Now().Sub(start).Round(time.Second), frame.Connection))
		return tap.Hold
	}
	r.a.set(at(0, "k"), "1")
	r.wait(63500 * time.Millisecond)
	if got, want := fmt.Sprint(sent), "[0s:2 1s:2 3s:2 7s:2 15s:2 31s:2 1m3s:3]"; got != want {
		t.Errorf("sent at %s, want %s", got, want)
	}
	if len(replication.held) != 1 {
		t.Errorf("%d frames are held, want only the new connection's", len(replication.held))
	}
}

func TestLockedTargetIsWaitedFor(t *testing.T) {
	key := at(0, "k")
	for _, options := range []rigOptions{{lww: true}, {lww: true, versioning: true}} {
		r := newRig(t, options)
		settings := DefaultSettings()
		settings.OptimisticThreshold = 0
		replication := r.replicate(r.a, r.b, settings)
		r.b.set(key, "1")
		r.b.call(memd.CmdGetLocked, key, mcbp.Uint32(uint32(15)), 0, nil)
		r.wait(time.Millisecond)
		r.a.set(key, "2")
		r.settle()
		r.expect(replication, Main, map[Stat]int64{ChangesLeft: 1})
		r.settle()
		r.b.expectValue(key, "2")
	}
}

func TestMobileKeepsEachSidesOwnState(t *testing.T) {
	r := newRig(t, rigOptions{versioning: true, lww: true})
	settings := DefaultSettings()
	settings.Mobile = true
	there, back := r.replicate(r.a, r.b, settings), r.replicate(r.b, r.a, settings)
	key := at(0, "k")
	first := r.a.set(key, "1")
	r.a.set(at(0, "_sync:seq"), "1")
	r.settle()
	// The target imports the first version after the source has written a second.
	there.Pause()
	importCAS := first + uint64(time.Minute)
	r.b.plant(key, 2, importCAS, "1", mcbp.Xattr{Key: hlv.Xattr, Value: r.b.xattr(key, hlv.Xattr)},
		mcbp.Xattr{Key: syncXattr, Value: `"b"`},
		mcbp.Xattr{Key: importXattr, Value: fmt.Sprintf(`{"cas":%q,"pRev":"1"}`, hlv.FormatCAS(importCAS))})
	r.a.plant(key, 2, first+1, "2", mcbp.Xattr{Key: syncXattr, Value: `"a"`})
	there.Resume()
	r.settle()
	r.b.expectValue(key, "2")
	r.b.expectValue(at(0, "_sync:seq"), "")
	if a, b := r.a.xattr(key, syncXattr), r.b.xattr(key, syncXattr); a != `"a"` || b != `"b"` {
		t.Errorf("_sync is %s at the source and %s at the target", a, b)
	}
	if cas := r.b.call(memd.CmdGetMeta, key, nil, 0, nil).CAS; cas <= importCAS {
		t.Errorf("the target's CAS went from %d back to %d", importCAS, cas)
	}
	r.expect(back, Main, map[Stat]int64{DocsWritten: 0, TargetDocsSkipped: 3})
}
