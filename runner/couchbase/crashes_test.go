package couchbase

import (
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
)

func TestACrashIsClaimedWhateverItsNumbers(t *testing.T) {
	var seen crashes
	first, second := &engineRun{}, &engineRun{}
	seen.note(first, &conformance.Death{Gist: "conform-868ea10065dd-dcp-1: 5 did not rise"}, nil, false)
	for _, in := range []*engineRun{second, second, first} {
		seen.note(in, &conformance.Death{Gist: "no memory at 0xfe"}, nil, false)
	}
	seen.claim(&conformance.Death{Gist: "conform-c56a198c532c-dcp-20: 17 did not rise"})
	if got := seen.take(); len(got) != 1 || got[0].Death.Gist != "no memory at 0xfe" || got[0].Others != 1 || seen.take() != nil {
		t.Errorf("got %+v", got)
	}
}

func TestACrashThatNamesAStreamHasOneSuspect(t *testing.T) {
	bucket := newNames().next(dcpRole)
	for gist, want := range map[string][2]bool{"a segmentation fault": {true, true}, "ActiveStream(eq_dcpq:" + bucket + ":51-1 (vb:51))": {false, true}} {
		var e engine
		var dead engineRun
		var got [2]bool
		trials := [2]*target.Trial{{Scenario: &conformance.Scenario{}}, {Scenario: &conformance.Scenario{}}}
		for i, vbucket := range []string{":5", ":51"} {
			dead.consumers.Store(trials[i], bucket+vbucket)
			_ = e.accuse(trials[i], &dead, &conformance.Death{Gist: gist}, false, false)
			_, got[i] = e.suspects.Load(trials[i].Scenario)
		}
		if stands := e.Unclaimed()[0].Scenario == trials[1].Scenario; got != want || stands == want[0] {
			t.Errorf("%s: got the suspects %v, and the second stands for them: %t", gist, got, stands)
		}
	}
}
