package xdcr

import (
	"fmt"
	"slices"
	"strconv"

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
		v.original = document
	}
	if v != nil && v == before.version {
		return
	}
	if before.document.exists() && (v == nil || v.Place != place) {
		j.history.Exercise(winnerSurvives)
		if j.compare(document, before.document) < 0 {
			j.fail(winnerSurvives, r, fmt.Sprintf("on the %s, %s was replaced by a version that loses to it", place.Side, place.name()),
				before.String(), held.String())
		}
	}
	switch {
	case !document.exists(), v != nil && v.Place == place:
	case document.Deleted && r.mayExpire:
		// A tombstone made here cannot be told from one that came.
	case v == nil:
		j.fail(arrivesUnchanged, r, fmt.Sprintf("the %s holds a version of %s that nobody wrote", place.Side, place.name()),
			"a version with the body or CAS of a client's write", fmt.Sprintf("body %q%s", text.Clip(document.Body, longestBodyShown), document.stamp()))
	default:
		j.checkAdmitted(v, place)
		j.checkCopy(v, document)
		j.checkVector(v, document)
	}
}

// identify returns the version that a reading shows, or nil if it shows none.
func (j *Judge) identify(before holding, document Document) *version {
	r := j.record(before.Key)
	if !document.exists() {
		return nil
	}
	if !document.Deleted {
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
func (j *Judge) checkAdmitted(v *version, place Place) {
	if j.pause != 0 && v.pause == j.pause {
		j.fail(pauseStopsWrites, v.record, fmt.Sprintf("%s was made during a pause and reached the %s before the resume", v, place.Side),
			"no write while paused", "a copy in "+place.name())
	}
	obstacle := "the lack of a replication"
	for _, p := range j.window.policies {
		if obstacle = p.exclusion(v, place); obstacle == "" {
			if v.window < j.window.number {
				j.replays.stragglers = append(j.replays.stragglers, v)
			}
			return
		}
	}
	j.fail(excludedNotWritten, v.record, fmt.Sprintf("%s reached the %s, although %s excludes it", v, place.Side, obstacle),
		"no copy", "a copy in "+place.name())
}

func (j *Judge) checkCopy(v *version, copied Document) {
	j.history.Exercise(arrivesUnchanged)
	differs := func(field, expected, actual string) {
		j.fail(arrivesUnchanged, v.record, fmt.Sprintf("%s arrived with its %s changed", v, field), expected, actual)
	}
	number := func(field string, expected, actual uint64) {
		if expected != actual {
			differs(field, strconv.FormatUint(expected, 10), strconv.FormatUint(actual, 10))
		}
	}
	value := func(field, expected, actual string) {
		if expected != actual {
			differs(field, strconv.Quote(text.Clip(expected, longestBodyShown)), strconv.Quote(text.Clip(actual, longestBodyShown)))
		}
	}
	if v.record.lockedIn == 0 {
		number("CAS", v.CAS, copied.CAS)
	}
	if !copied.Deleted {
		value("body", v.Body, copied.Body)
	}
	if !v.original.exists() {
		return
	}
	number("revision", v.original.Rev, copied.Rev)
	if v.Kind != mutation {
		return
	}
	number("flags", uint64(v.original.Flags), uint64(copied.Flags))
	value("user xattr", v.original.User, copied.User)
	if copied.Txn != "" {
		j.fail(arrivesUnchanged, v.record, fmt.Sprintf("%s arrived with its txn xattr", v), "no txn xattr", text.Clip(copied.Txn, longestBodyShown))
	}
	var expiry uint32
	for _, p := range j.window.policies {
		if expiry = v.original.Expiry; p.BypassExpiry {
			expiry = 0
		}
		if expiry == copied.Expiry {
			return
		}
	}
	number("expiry", uint64(expiry), uint64(copied.Expiry))
}
