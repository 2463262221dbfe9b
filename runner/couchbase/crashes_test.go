package couchbase

import (
	"testing"

	"github.com/conform/conform/conformance"
)

func TestACrashIsClaimedWhateverItsNumbers(t *testing.T) {
	var seen crashes
	first, second := &engineRun{}, &engineRun{}
	seen.note(first, &conformance.Death{Gist: "conform-868ea10065dd-dcp-1: 5 did not rise"}, nil)
	for _, in := range []*engineRun{second, second, first} {
		seen.note(in, &conformance.Death{Gist: "no memory at 0xfe"}, nil)
	}
	seen.claim(&conformance.Death{Gist: "conform-c56a198c532c-dcp-20: 17 did not rise"})
	if got := seen.take(); len(got) != 1 || got[0].Death.Gist != "no memory at 0xfe" || got[0].Others != 1 || seen.take() != nil {
		t.Errorf("got %+v", got)
	}
}
