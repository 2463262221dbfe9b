package couchbase

import (
	"errors"
	"fmt"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
	"github.com/conform/conform/runner/target"
)

func seatSteps(steps ...conformance.Step) (all []*target.Trial, places []*dcpPlace) {
	const vbuckets = 16
	s := &sharedBucket{Bucket: &cluster.Bucket{}, owners: make([]string, vbuckets)}
	for vbucket := range uint16(vbuckets - 1) {
		s.free = append(s.free, vbucket)
	}
	for _, step := range steps {
		scenario := &conformance.Scenario{Protocol: dcp.Protocol, Steps: []conformance.Step{step}}
		all = append(all, &target.Trial{Scenario: scenario, History: conformance.NewHistory(scenario, nil)})
	}
	_, places = s.seat(all)
	return all, places
}

func TestACaseGetsTheSameVBucketAloneOrSaysSo(t *testing.T) {
	var steps []conformance.Step
	for i := range 12 {
		steps = append(steps, dcp.Set{Key: dcp.Key(fmt.Sprint("k", i)), Count: i})
	}
	_, together := seatSteps(steps...)
	taken, borrowed := map[uint16]bool{0: true}, 0
	for i, place := range together {
		_, alone := seatSteps(steps[i])
		if taken[place.vbucket] || alone[0].borrowed || (alone[0].vbucket != place.vbucket) != place.borrowed {
			t.Errorf("case %d has vbucket %d in the batch (borrowed: %t), and %d alone", i, place.vbucket, place.borrowed, alone[0].vbucket)
		}
		if taken[place.vbucket] = true; place.borrowed {
			borrowed++
		}
	}
	if borrowed == 0 || borrowed == len(steps) {
		t.Errorf("%d of %d borrowed a vbucket", borrowed, len(steps))
	}
}

func TestANamedVBucketIsNeverExchanged(t *testing.T) {
	named := func(vbucket uint16) dcp.Bucket { return dcp.Bucket{VBucket: &vbucket} }
	trials, places := seatSteps(named(0), named(0), named(15))
	if len(places) != 1 || places[0].vbucket != 0 || !errors.Is(trials[1].Err, target.ErrRegroup) || trials[2].History.Judge(nil).Verdict != conformance.Skipped {
		t.Errorf("%d were seated; the second has %v, and the third %+v", len(places), trials[1].Err, trials[2].History.Judge(nil))
	}
}
