package couchbase

import (
	"fmt"
	"slices"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	driver "github.com/conform/conform/driver/dcp"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/runner/couchbase/internal/memcached"
)

func (o offer) dcpCapabilities() dcp.Capabilities {
	capabilities := dcp.Profile(string(o.dcpVersion))
	if o.ownsEngine || resizesBackfillBuffer(o.dcpVersion) {
		capabilities |= dcp.BackfillBuffer
	}
	return capabilities
}

func (o offer) planDCP(scenario *conformance.Scenario) target.Plan {
	// Eviction affects one vbucket, so nobody has to meet for it.
	meetings := slices.DeleteFunc(slices.Clone(scenario.Steps), func(step conformance.Step) bool { return step == dcp.Evict{} })
	plan := target.Plan{Skip: o.whyNotDCP(scenario), Batch: fmt.Sprint(o.dcpBucketOf(scenario), listensLong(scenario), target.Faults(scenario.With(meetings)))}
	if scenario.Has(conformance.Shape{"drop-cursors.during"}) {
		plan.Attempts = dcpAttempts
	}
	return plan
}

func (o offer) whyNotDCP(scenario *conformance.Scenario) string {
	offers := append(driver.Features(o.dcpCapabilities()), driver.Provocations).
		With(driver.Branches, o.ownsEngine).With(driver.Manager, o.ownsEngine).With(driver.Checkpoints, closesCheckpoints(o.dcpVersion))
	named := dcp.BucketOf(scenario).VBucket
	switch unmet := driver.NeedsOf(scenario).Unmet(offers); {
	case unmet != "":
		return unmet
	case !o.ownsEngine && o.refusesStreamsDuringHold(scenario):
		return "needs a stream request while backfills are held, which from 7.6.0 only the cluster manager may make"
	case o.ownsEngine && named != nil && *named >= memcached.VBuckets:
		return fmt.Sprintf("needs vbucket %d; the bucket has %d", *named, memcached.VBuckets)
	case dropsIdleCursor(scenario):
		return "needs a cursor drop on a stream that has caught up, and a server drops only those that lag"
	case losesWritesAfterFault(scenario):
		return "needs a replica that has been through the same faults, durable writes and xattrs as the vbucket it replaces"
	case provokesWithoutDefault(scenario):
		return "needs a purge or a cursor drop without the default collection, in which the kit writes to bring those about"
	}
	return ""
}

func (o offer) refusesStreamsDuringHold(scenario *conformance.Scenario) bool {
	return o.dcpVersion.AtLeast("7.6") && scenario.Has(conformance.Shape{"hold-backfills"})
}

// listensLong keeps a scenario out of a batch that would have to wait for it.
func listensLong(scenario *conformance.Scenario) bool {
	var total time.Duration
	for _, step := range scenario.Steps {
		if listen, ok := step.(dcp.Listen); ok {
			total += listen.For
		}
	}
	return total > 5*time.Second
}

func dropsIdleCursor(scenario *conformance.Scenario) bool {
	stalled, held := false, false
	for _, step := range scenario.Steps {
		switch step.(type) {
		case dcp.Stall:
			stalled = true
		case dcp.Read:
			stalled = false
		case dcp.HoldBackfills:
			held = true
		case dcp.ReleaseBackfills:
			held = false
		case dcp.DropCursors:
			if !stalled && !held {
				return true
			}
		}
	}
	return false
}

func losesWrites(step conformance.Step) bool {
	failover, ok := step.(dcp.Failover)
	return ok && failover.Lose > 0
}

func losesWritesAfterFault(scenario *conformance.Scenario) bool {
	first := slices.IndexFunc(scenario.Steps, func(step conformance.Step) bool {
		return scenario.Protocol.RoleOf(step) == conformance.Fault ||
			scenario.With([]conformance.Step{step}).Has(conformance.Shape{"set.durable|delete.durable|set.xattrs|delete.xattrs"})
	})
	return first >= 0 && slices.ContainsFunc(scenario.Steps[first:], losesWrites)
}

func provokesWithoutDefault(scenario *conformance.Scenario) bool {
	drop := slices.Index(scenario.Steps, conformance.Step(dcp.DropCollection{Name: dcp.Default}))
	return drop >= 0 && scenario.With(scenario.Steps[drop:]).Has(conformance.Shape{"purge|drop-cursors"})
}
