package xdcr

import (
	"fmt"
	"slices"
)

// Counters are one pipeline's public stats on one node.
type Counters struct {
	Received       int64 // docs_received_from_dcp
	Written        int64 // docs_written
	FailedAtSource int64 // docs_failed_cr_source
	FailedAtTarget int64 // docs_failed_cr_target
	Filtered       int64 // docs_filtered and docs_unable_to_filter
	Skipped        int64 // target_docs_skipped
	CASChanged     int64 // add_, set_ and deletion_docs_cas_changed
	Processed      int64 // docs_processed
	Checked        int64 // docs_checked
	ChangesLeft    int64 // changes_left
}

// Add takes in one stat by its public name, and ignores those that no rule
// uses.
func (c *Counters) Add(name string, value int64) {
	switch name {
	case "docs_received_from_dcp":
		c.Received += value
	case "docs_written":
		c.Written += value
	case "docs_failed_cr_source":
		c.FailedAtSource += value
	case "docs_failed_cr_target":
		c.FailedAtTarget += value
	case "docs_filtered", "docs_unable_to_filter":
		c.Filtered += value
	case "target_docs_skipped":
		c.Skipped += value
	case "add_docs_cas_changed", "set_docs_cas_changed", "deletion_docs_cas_changed":
		c.CASChanged += value
	case "docs_processed":
		c.Processed += value
	case "docs_checked":
		c.Checked += value
	case "changes_left":
		c.ChangesLeft += value
	}
}

// NodeStats are the stats of one replication on one node.
type NodeStats struct {
	Node           string
	Main, Backfill Counters
	// Finished has the counters of the node's last backfill, if it recalls them.
	// Couchbase wipes them when the backfill ends, so no rule uses them.
	Finished Counters
}

// Stats has the nodes of each replication, by the side it starts from.
type Stats [2][]NodeStats

// Conflict is a record of the conflict log.
type Conflict struct {
	Key                  string
	SourceCAS, TargetCAS uint64
}

// Idle reports whether no pipeline has changes left.
func (s Stats) Idle() bool {
	for _, nodes := range s {
		for _, node := range nodes {
			if node.Main.ChangesLeft != 0 || node.Backfill.ChangesLeft != 0 {
				return false
			}
		}
	}
	return true
}

// Backfilling reports whether any node shows a backfill pipeline's counters.
func (s Stats) Backfilling() bool {
	return slices.ContainsFunc(slices.Concat(s[:]...), func(node NodeStats) bool { return node.Backfill != Counters{} })
}

// Checkpointed reports whether the checkpoints cover all that was processed.
func (s Stats) Checkpointed() bool {
	return !slices.ContainsFunc(slices.Concat(s[:]...), func(node NodeStats) bool { return node.Main.Checked < node.Main.Processed })
}

func totals(nodes []NodeStats) (main, backfill Counters) {
	for _, node := range nodes {
		main, backfill = main.plus(node.Main), backfill.plus(node.Backfill)
	}
	return main, backfill
}

func (c Counters) plus(d Counters) Counters {
	return Counters{
		c.Received + d.Received, c.Written + d.Written, c.FailedAtSource + d.FailedAtSource, c.FailedAtTarget + d.FailedAtTarget,
		c.Filtered + d.Filtered, c.Skipped + d.Skipped, c.CASChanged + d.CASChanged,
		c.Processed + d.Processed, c.Checked + d.Checked, c.ChangesLeft + d.ChangesLeft,
	}
}

// outcomes counts the events that have one. Losses at the target are among
// those written.
func (c Counters) outcomes() int64 { return c.Written + c.FailedAtSource + c.Filtered + c.Skipped }

func (c Counters) summary() string {
	return fmt.Sprintf("%d received, %d written, %d lost to conflict resolution (%d at the source, %d at the target), %d filtered, %d skipped, changes_left %d",
		c.Received, c.Written, c.FailedAtSource+c.FailedAtTarget, c.FailedAtSource, c.FailedAtTarget, c.Filtered, c.Skipped, c.ChangesLeft)
}
