package xdcr

import (
	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/xdcr"
)

// Needs is what a scenario asks of a Site, beyond the buckets that BucketsOf
// describes.
type Needs struct {
	// Frames says that the replication from the source must pass a Tap.
	Frames bool
	// Filters, FilterBinary and ExplicitMapping are Enterprise settings.
	Filters, FilterBinary, ExplicitMapping bool
	// Versioning says that cross-cluster versioning is on, from the start or later.
	Versioning bool
	// Upsets, if not empty, names what is done to a node, for which the kit must
	// have started it.
	Upsets string
	// Internals, if not empty, names something that only the reference offers.
	Internals string
	// Race says that the outcome turns on the order of a push and a pull between
	// peers, so that a Site which cannot force it should play it several times.
	Race bool
}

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
func NeedsOf(scenario *conformance.Scenario) Needs {
	var (
		needs    Needs
		settings xdcr.Replicate
		remapped bool
	)
	for _, step := range scenario.Steps {
		switch step := step.(type) {
		case xdcr.Buckets:
			needs.Versioning = step.Versioning
		case xdcr.EnableVersioning:
			needs.Versioning = true
		case xdcr.Replicate:
			settings = step
			if step.AbsentKey != "" || step.PeerOrder != "" {
				needs.Internals = "a choice that the replicator makes for itself"
			}
		case xdcr.Change:
			settings = settings.After(step)
			remapped = remapped || step.Map != nil && !settings.SkipPull
		case xdcr.Resume:
			needs.Race = needs.Race || remapped && BucketsOf(scenario).Nodes > 1
		case xdcr.Hold, xdcr.Lose, xdcr.Refuse:
			needs.Frames = true
		case xdcr.Restart:
			needs.Upsets = "a restart of a node's replicator"
		case xdcr.Failover:
			needs.Upsets = "a failover"
		case xdcr.ExpectStats:
			if step.Backfill {
				needs.Internals = "the counters of a finished backfill"
			}
		case xdcr.ExpectConflict:
			needs.Internals = "the reference's conflict log"
		}
		needs.FilterBinary = needs.FilterBinary || settings.FilterBinary
		needs.ExplicitMapping = needs.ExplicitMapping || settings.Map != nil
		needs.Filters = needs.Filters || settings.FilterBinary || settings.FilterDeletion || settings.FilterExpiration ||
			settings.BypassExpiry || settings.KeyPrefix != ""
	}
	return needs
}
