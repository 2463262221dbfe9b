package couchbase

import (
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/runner/target"
)

// seat gives out the vbuckets, and returns the trials that got one. A trial's own
// follows from its steps, so a replay gets the same. If that is taken it borrows
// the next, unless it has named its own: then it waits for another batch.
func (s *sharedBucket) seat(trials []*target.Trial) (seated []*target.Trial, places []*dcpPlace) {
	// A producer that forgets to name the vbucket names 0.
	unnamed := slices.DeleteFunc(slices.Clone(s.free), func(vbucket uint16) bool { return vbucket == 0 && len(s.free) > 1 })
	take := func(trial *target.Trial, choices []uint16) {
		at := slices.IndexFunc(choices, func(vbucket uint16) bool { return !slices.Contains(s.used, vbucket) })
		if at < 0 {
			trial.Err = target.ErrRegroup
			return
		}
		s.used, seated = append(s.used, choices[at]), append(seated, trial)
		places = append(places, &dcpPlace{sharedBucket: s, vbucket: choices[at], node: s.owners[choices[at]], borrowed: at > 0})
	}
	for _, trial := range trials {
		switch named := dcp.BucketOf(trial.Scenario).VBucket; {
		case named == nil:
		case slices.Contains(s.free, *named):
			take(trial, []uint16{*named})
		default:
			trial.History.Skip(fmt.Sprintf("needs vbucket %d; the bucket has %d, and the kit keeps the last on each node for itself", *named, s.VBuckets))
		}
	}
	for _, trial := range trials {
		if dcp.BucketOf(trial.Scenario).VBucket == nil {
			own := int(checksumOf(trial.Scenario) % uint32(len(unnamed)))
			take(trial, slices.Concat(unnamed[own:], unnamed[:own]))
		}
	}
	return seated, places
}

func checksumOf(scenario *conformance.Scenario) (sum uint32) {
	for _, step := range scenario.Steps {
		sum = crc32.Update(sum, crc32.IEEETable, []byte(conformance.FormatStep(step)))
	}
	return sum
}
