package xdcr

import (
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
)

const longestBodyShown = 80

// Read takes in what a place holds.
func (j *Judge) Read(place Place, document Document) {
	defer conformance.Log(j.history, read{place, document})()
	held, r := j.holding(place), j.record(place.Key)
	if document == held.document {
		return
	}
	before := *held
	held.document, held.version = document, j.identify(before, document)
	v := held.version
	if v != nil && v.Place == place && !v.original.exists() {
		if v.original = document; v.Kind == mutation && r.lockedIn == 0 && (document.CAS != v.CAS || document.Body != v.Body) {
			j.fail(arrivesUnchanged, r, fmt.Sprintf("%s reads back changed on its own side", v), fmt.Sprintf("CAS %d and the body that was written", v.CAS), held.String())
		}
	}
	if held.rewound = false; v != nil && v == before.version {
		j.checkStays(v, before, document)
		return
	}
	if before.rewound && (v != nil || !document.exists() || document.Deleted && r.mayExpire) {
		return
	}
	if before.document.exists() && (v == nil || v.Place != place) {
		j.history.Exercise(winnerSurvives)
		if j.compare(document, before.document) < 0 {
			j.fail(winnerSurvives, r, fmt.Sprintf("on the %s, %s was replaced by a version that loses to it", place.Side, place.name()),
				before.String(), held.String())
		}
	}
	j.checkArrival(v, before, document)
}

// checkArrival judges a document that no client wrote in its place. The version is nil if it is none.
func (j *Judge) checkArrival(v *version, before holding, document Document) {
	place, r := before.Place, j.record(before.Key)
	switch {
	case !document.exists(), v != nil && v.Place == place:
	case document.Deleted && r.mayExpire && (v == nil || !v.landed || !v.isTombstone()):
		// A tombstone made here cannot be told from one that came, but for its time.
		if v != nil && v.isTombstone() {
			j.checkDeleteTime(v, document.Expiry)
		}
	case v == nil:
		j.fail(arrivesUnchanged, r, fmt.Sprintf("the %s holds a version of %s that nobody wrote", place.Side, place.name()),
			"a version with the body or CAS of a client's write", fmt.Sprintf("body %q%s", text.Clip(document.Body, longestBodyShown), document.stamp()))
	default:
		if j.checkAdmitted(v, place) && v.window < j.window.number {
			j.replays.stragglers = append(j.replays.stragglers, v)
		}
		j.checkCopy(v, document)
		if v.Kind != Doomed && v.original.exists() && document.JSON != v.original.JSON {
			j.differs(v, "datatype", fmt.Sprint("JSON ", v.original.JSON), fmt.Sprint("JSON ", document.JSON))
		}
		// A document that came after the lookup may meet a write that has no lock.
		if !before.document.exists() || before.version != nil && (before.version.early || before.version.window < j.window.number) {
			j.checkSyncKept(v, document, before.document.Sync)
		}
	}
}

// checkStays holds a copy that has changed under its CAS to the same demands as
// a new one.
func (j *Judge) checkStays(v *version, before holding, document Document) {
	if v.Place != before.Place && v.Kind != Doomed && !before.rewound {
		j.checkCopy(v, document)
	}
}

// identify returns the version that a reading shows, or nil if it shows none.
func (j *Judge) identify(before holding, document Document) *version {
	r := j.record(before.Key)
	if !document.exists() {
		return nil
	}
	if !document.Deleted && document.Body != "" {
		for _, v := range slices.Backward(r.versions) {
			if v.Body == document.Body && !v.isTombstone() {
				return v
			}
		}
	}
	if doomed := before.version; doomed != nil && doomed.Kind == Doomed && doomed.Place == before.Place && document.Deleted && document.CAS != doomed.CAS {
		expired := doomed.Write
		expired.Kind, expired.CAS = expiration, document.CAS
		return j.add(expired)
	}
	return r.withCAS(document.CAS, document.Deleted, before.Side)
}

// checkAdmitted decides whether a version had any business arriving.
func (j *Judge) checkAdmitted(v *version, place Place) bool {
	if j.pause != 0 && v.pause == j.pause {
		j.fail(pauseStopsWrites, v.record, fmt.Sprintf("%s was made during a pause and reached the %s before the resume", v, place.Side),
			"no write while paused", "a copy in "+place.name())
	}
	obstacle := "the lack of a replication"
	for _, p := range j.window.policies {
		if obstacle = p.exclusion(v, place); obstacle == "" {
			return true
		}
	}
	j.fail(excludedNotWritten, v.record, fmt.Sprintf("%s reached the %s, although %s excludes it", v, place.Side, obstacle),
		"no copy", "a copy in "+place.name())
	return false
}
