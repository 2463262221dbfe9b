package couchbase

import (
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/conformance/frames"
	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
)

// Preview implements target.Previewer.
func (t *live) Preview(scenarios []*conformance.Scenario) []string {
	batches := map[string]bool{}
	pairs, twoWay, hostile := 0, 0, false
	for _, scenario := range scenarios {
		switch plan := t.Plan(scenario); {
		case plan.Skip != "":
		case scenario.Protocol == dcp.Protocol:
			batches[plan.Batch] = true
		case scenario.Protocol == frames.Memcached:
			hostile = true
		case scenario.Protocol != xdcr.Protocol:
		case isTwoWay(scenario):
			twoWay += max(plan.Attempts, 1)
			fallthrough
		default:
			pairs += max(plan.Attempts, 1)
		}
	}
	var lines []string
	if len(batches) > 0 {
		lines = append(lines,
			fmt.Sprintf("create %s or more for DCP, named conform-RUN-dcp-N", text.Count(len(batches), "bucket")),
			"in those buckets alone: add collections, purge tombstones, and change checkpoint and memory parameters")
	}
	if hostile {
		lines = append(lines, "create buckets named conform-RUN-frames-N, and send malformed traffic on connections to them")
	}
	if pairs > 0 {
		lines = slices.Concat(lines, []string{
			fmt.Sprintf("create %s for XDCR, named conform-RUN-source-N and conform-RUN-target-N", text.Count(2*pairs, "bucket")),
			fmt.Sprintf("create %s between those buckets", text.Count(pairs+twoWay, "replication")),
		}, t.previewLinks(twoWay > 0))
	}
	if lines == nil {
		return nil
	}
	return append(lines, fmt.Sprintf("keep at most %s of %d MiB for scenarios at a time, and remove or restore all of this at the end",
		text.Count(t.capacity, "bucket"), cluster.BucketMegabytes))
}

func (t *live) previewLinks(twoWay bool) (lines []string) {
	local, remote := t.clusters[xdcr.Source], t.clusters[xdcr.Target]
	const reference = "create the remote reference conform-RUN-remote-N on %s, to %s"
	lines = append(lines, fmt.Sprintf(reference, local.Address(), remote.Address()))
	if twoWay && local != remote {
		lines = append(lines, fmt.Sprintf(reference, remote.Address(), local.Address()))
	}
	if t.offer.noProxy != "" {
		return lines
	}
	for _, node := range remote.Nodes {
		now := "it has none"
		if node.Alternate != nil {
			now = "now " + node.Alternate.Hostname
		}
		lines = append(lines, fmt.Sprintf("change the alternate address of node %s (%s) to a proxy on %s", node.Management, now, local.LocalHost))
	}
	return append(lines, "create the bucket conform-RUN-undo-N, which records the alternate addresses to restore")
}
