package couchbase

import (
	"fmt"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/driver/target"
	xdcrdriver "github.com/conform/conform/driver/xdcr"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
)

const (
	maxBatch = 32
	// An attempt at XDCR's race costs two buckets and minutes, one at DCP's a vbucket.
	dcpAttempts, xdcrAttempts = 8, 3

	// oldestXDCR brought docs_failed_cr_target, without which events do not add up.
	oldestXDCR = "7.1"

	needsPermission = "needs --allow-cluster-changes, to lead XDCR through a proxy"
)

// offer is all that decides which scenarios can run.
type offer struct {
	// xdcrVersion is the older of the two clusters'.
	dcpVersion, xdcrVersion cluster.Version
	enterprise              bool
	nodes                   int
	// ownsEngine says that the kit is the cluster manager of a memcached.
	ownsEngine bool
	// ownsReplicator says that the kit has started XDCR's processes.
	ownsReplicator bool
	// draftVectors says that the replicator's versioning predates its release.
	draftVectors bool
	// noProxy, if not empty, says why XDCR's frames are out of reach, and noLink
	// why no replication can start from a side.
	noProxy string
	noLink  [2]string
}

func (o offer) plan(scenario *conformance.Scenario) target.Plan {
	if scenario.Protocol == dcp.Protocol {
		return o.planDCP(scenario)
	}
	return o.planXDCR(scenario)
}

func (o offer) planXDCR(scenario *conformance.Scenario) target.Plan {
	// Scenarios share nothing, so each is a batch, and is reported as it ends.
	plan := target.Plan{Skip: o.whyNotXDCR(scenario), Batch: scenario.String()}
	if xdcrdriver.Races(scenario) {
		plan.Attempts = xdcrAttempts
	}
	return plan
}

// whyNotXDCR gives first the reasons that are hardest to do away with.
func (o offer) whyNotXDCR(scenario *conformance.Scenario) string {
	needs, buckets, version := xdcrdriver.NeedsOf(scenario), xdcrdriver.BucketsOf(scenario), o.xdcrVersion
	hasFilterBinary := version.AtLeast("7.2.1") || version.AtLeast("7.1.5") && !version.AtLeast("7.2")
	// The cases after the first say why this cluster lacks one of these.
	offers := target.Needs{xdcrdriver.Frames, xdcrdriver.Versioning, xdcrdriver.Filters, xdcrdriver.FilterBinary, xdcrdriver.ExplicitMapping, xdcrdriver.Tuning}.
		With(xdcrdriver.ForeignVectors, !o.draftVectors)
	if o.ownsReplicator {
		offers = append(offers, xdcrdriver.Restarts, xdcrdriver.Failovers, xdcrdriver.OwnBuckets)
	}
	switch unmet := needs.Unmet(offers); {
	case unmet != "":
		return unmet
	case !version.AtLeast(oldestXDCR):
		return "needs XDCR's per-node stats (from " + oldestXDCR + ".0)"
	case !o.enterprise && enterpriseFeatures(scenario) != "":
		return "needs the Enterprise edition for " + enterpriseFeatures(scenario)
	case needs.Has(xdcrdriver.Versioning) && !version.AtLeast("7.6.6"):
		return "needs cross-cluster versioning (from 7.6.6)"
	case needs.Has(xdcrdriver.FilterBinary) && !hasFilterBinary:
		return "needs filterBinary (from 7.1.5 and 7.2.1)"
	case buckets.Nodes > o.nodes:
		return fmt.Sprintf("needs %d data nodes", buckets.Nodes)
	case needs.Has(xdcrdriver.Frames) && o.noProxy != "":
		return o.noProxy
	case o.noLink[xdcr.Source] == "" && isTwoWay(scenario):
		return o.noLink[xdcr.Target]
	}
	return o.noLink[xdcr.Source]
}

func enterpriseFeatures(scenario *conformance.Scenario) string {
	var features []string
	needs := xdcrdriver.NeedsOf(scenario)
	if needs.Has(xdcrdriver.Versioning) {
		features = append(features, "cross-cluster versioning")
	}
	if xdcrdriver.BucketsOf(scenario).Resolution == "lww" {
		features = append(features, "timestamp conflict resolution")
	}
	if needs.Has(xdcrdriver.Filters) {
		features = append(features, "filters")
	}
	if needs.Has(xdcrdriver.ExplicitMapping) {
		features = append(features, "explicit mapping")
	}
	if needs.Has(xdcrdriver.Tuning) {
		features = append(features, string(xdcrdriver.Tuning))
	}
	return strings.Join(features, " and ")
}

func isTwoWay(scenario *conformance.Scenario) bool {
	return slices.ContainsFunc(scenario.Steps, func(step conformance.Step) bool {
		replicate, ok := step.(xdcr.Replicate)
		return ok && replicate.TwoWay
	})
}
