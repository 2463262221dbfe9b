package xdcr

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/hlv"
	"github.com/conform/conform/internal/text"
)

// checkVector compares a copy's _vv with the effective vector of its original.
func (j *Judge) checkVector(v *version, copied Document) {
	if v.record.lockedIn != 0 || !v.Versioned && (j.mayBeAdopted(v) || !v.original.exists()) {
		return
	}
	// A vector that is there already is brought up to date in any case.
	if !v.Versioned && v.original.Vector == "" {
		if copied.Vector != "" {
			j.fail(versionVectorKept, v.record, fmt.Sprintf("%s arrived with a _vv, although versioning does not cover it", v), "no _vv", text.Printable(copied.Vector))
		}
		return
	}
	j.history.Exercise(versionVectorKept)
	expected := hlv.Vector{CAS: v.CAS, Current: hlv.Version{Source: j.sources[v.Side], CAS: v.CAS}}
	actual, err := hlv.Parse([]byte(copied.Vector))
	if expected.Previous = actual.Previous; v.original.exists() {
		expected.Previous = ancestry(v.original.Vector, expected.Current.Source)
	}
	var fault string
	switch {
	case copied.Vector == "":
		fault = "no _vv"
	case err != nil:
		fault = "a malformed _vv"
	case actual.CAS != expected.CAS || actual.Current != expected.Current:
		fault = "a _vv that names another version as the current one"
	case len(actual.Merged) > 0 || !slices.Equal(actual.Previous, expected.Previous):
		fault = "a _vv that misstates the versions before it"
	default:
		return
	}
	j.fail(versionVectorKept, v.record, fmt.Sprintf("%s arrived with %s", v, fault), string(expected.Encode()), cmp.Or(text.Printable(copied.Vector), "no _vv"))
}

// mayBeAdopted reports whether the other side may take a copy for a versioned write
// of its own, and send it back with a vector. All that it has to go by is the CAS.
func (j *Judge) mayBeAdopted(v *version) bool {
	return j.versionedLate && j.policy.TwoWay && !v.Versioned
}

// ancestry returns the previous versions of a local write that was made over a
// stored vector: the latest of each other source, in the order of hlv.Parse.
func ancestry(stored string, writer hlv.Source) []hlv.Version {
	old, err := hlv.Parse([]byte(stored))
	if err != nil {
		return nil
	}
	newest := old.Merged
	if len(newest) == 0 {
		newest = []hlv.Version{old.Current}
	}
	var previous []hlv.Version
	for _, candidate := range slices.Concat(newest, old.Previous) {
		if candidate.Source != writer && !slices.ContainsFunc(previous, func(v hlv.Version) bool { return v.Source == candidate.Source }) {
			previous = append(previous, candidate)
		}
	}
	slices.SortFunc(previous, func(a, b hlv.Version) int { return cmp.Or(cmp.Compare(a.CAS, b.CAS), cmp.Compare(a.Source, b.Source)) })
	return previous
}

// checkNoEcho requires that a side's replication has considered sending no
// more documents than the side wrote itself.
func (j *Judge) checkNoEcho(from Side, main Counters) {
	if !j.policy.TwoWay {
		return
	}
	var own int64
	for _, v := range j.versions {
		if !v.Versioned || v.record.mayExpire {
			return
		}
		if v.Side == from {
			own++
		}
	}
	j.history.Exercise(versionVectorKept)
	if considered := main.Written + main.FailedAtSource; considered > own {
		j.failCounters(versionVectorKept, from, fmt.Sprintf("the replication from the %s offered the %s its own writes back", from, from.Other()),
			fmt.Sprintf("at most %d written or lost at the source, and the rest in target_docs_skipped", own), main)
	}
}

// Logged takes in the conflict log of the replication from the source.
func (j *Judge) Logged(log []Conflict) {
	defer conformance.Log(j.history, logged{log})()
	for _, conflict := range log {
		r := j.record(conflict.Key)
		ours, theirs := r.withCAS(conflict.SourceCAS, false, Source), r.withCAS(conflict.TargetCAS, false, Target)
		if ours == nil || theirs == nil || !ours.Versioned || !theirs.Versioned || r.mayExpire {
			continue
		}
		if j.history.Exercise(versionVectorKept); j.follows(ours, theirs) || j.follows(theirs, ours) {
			j.fail(versionVectorKept, r, fmt.Sprintf("%s and %s are logged as a conflict, although one was written over the other", ours, theirs),
				"no record, since one vector contains the other", "a record in the conflict log")
		}
	}
}

// follows reports whether a version was written in sight of another.
func (j *Judge) follows(later, earlier *version) bool {
	return later == earlier || slices.ContainsFunc(ancestry(later.original.Vector, j.sources[later.Side]), func(seen hlv.Version) bool {
		return seen.Source == j.sources[earlier.Side] && seen.CAS >= earlier.CAS
	})
}
