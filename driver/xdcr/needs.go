package xdcr

import (
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/driver/target"
)

// What a scenario may need, beyond its faults and the buckets that BucketsOf
// describes.
const (
	// Frames is met if the replication from the source passes a Tap.
	Frames target.Need = "the replicator's frames"

	// These are settings, which every Site takes and a cluster may refuse.
	Versioning      target.Need = "cross-cluster versioning"
	Filters         target.Need = "filters"
	FilterBinary    target.Need = "filterBinary"
	ExplicitMapping target.Need = "explicit mapping"
	Tuning          target.Need = "compression or a bandwidth limit"

	// ForeignVectors is met by every replicator that was released with Versioning.
	ForeignVectors target.Need = "version vectors in the format of 7.6.6"

	// These take a Site with Internals.
	choices          target.Need = "a choice that the replicator makes for itself"
	backfillCounters target.Need = "the counters of a finished backfill"
	conflictLog      target.Need = "the reference's conflict log"
	streamFrames     target.Need = "the frames of the replicator's streams"
)

// BucketsOf returns the buckets that a scenario plays on.
func BucketsOf(scenario *conformance.Scenario) xdcr.Buckets {
	var buckets xdcr.Buckets
	if len(scenario.Steps) > 0 {
		buckets, _ = scenario.Steps[0].(xdcr.Buckets)
	}
	buckets.Nodes = max(buckets.Nodes, 1)
	return buckets
}

// NeedsOf says what a scenario needs.
func NeedsOf(scenario *conformance.Scenario) (needs target.Needs) {
	var settings xdcr.Replicate
	for _, step := range scenario.Steps {
		switch step := step.(type) {
		case xdcr.Buckets:
			needs = needs.With(Versioning, step.Versioning).With(OwnBuckets, step.FirstID != 0)
		case xdcr.Set:
			// To an older replicator a vector is an xattr like any other.
			vector := slices.Contains(step.Xattrs, "vector") || slices.Contains(step.Xattrs, "merged")
			needs = needs.With(Versioning, vector).With(ForeignVectors, vector)
		case xdcr.EnableVersioning:
			needs = needs.With(Versioning, true)
		case xdcr.Replicate:
			settings, needs = step, needs.With(choices, step.AbsentKey != "" || step.PeerOrder != "")
		case xdcr.Change:
			settings = settings.After(step)
		case xdcr.Hold, xdcr.Lose:
			needs = needs.With(Frames, true)
		case xdcr.Refuse:
			needs = needs.With(Frames, true).With(streamFrames, step.Request == "stream")
		case xdcr.ExpectStats:
			needs = needs.With(backfillCounters, step.Backfill)
		case xdcr.ExpectConflict:
			needs = needs.With(conflictLog, true)
		}
		if f, _ := faultOf(step); f != nil {
			needs = needs.With(f.need, true)
		}
		filters := settings.FilterBinary || settings.FilterDeletion || settings.FilterExpiration || settings.BypassExpiry || settings.Expression() != ""
		needs = needs.With(Filters, filters).With(FilterBinary, settings.FilterBinary).With(ExplicitMapping, settings.Map != nil).
			With(Tuning, settings.Compression == "auto" || settings.Throttled)
	}
	return needs
}

func offersOf(site Site, tapped bool) target.Needs {
	_, open := site.(Internals)
	offers := target.Needs{Versioning, ForeignVectors, Filters, FilterBinary, ExplicitMapping, Tuning}.With(Frames, tapped).
		With(choices, open).With(backfillCounters, open).With(conflictLog, open).With(streamFrames, open)
	for _, f := range faults {
		offers = offers.With(f.need, f.offeredBy(site))
	}
	return offers
}

// Races reports whether the outcome turns on the order of a push and a pull
// between peers, so that a Site which cannot force it should play it several times.
func Races(scenario *conformance.Scenario) bool {
	var settings xdcr.Replicate
	remapped := false
	for _, step := range scenario.Steps {
		switch step := step.(type) {
		case xdcr.Replicate:
			settings = step
		case xdcr.Change:
			settings = settings.After(step)
			remapped = remapped || step.Map != nil && !settings.SkipPull
		case xdcr.Resume:
			if remapped {
				return BucketsOf(scenario).Nodes > 1
			}
		}
	}
	return false
}
