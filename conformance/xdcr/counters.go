package xdcr

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
)

func (j *Judge) checkCounters(from Side, nodes []NodeStats) {
	j.history.Exercise(everyEventSettles)
	j.history.Exercise(changesLeftIsTrue)
	main, backfill := totals(nodes)
	switch {
	case slices.ContainsFunc(nodes, func(node NodeStats) bool { return node.Main.ChangesLeft != 0 }):
		j.stuck(from, "replication", main, j.unaccounted(from, main))
	case slices.ContainsFunc(nodes, func(node NodeStats) bool { return node.Backfill.ChangesLeft != 0 }):
		j.stuck(from, "backfill", backfill, int(backfill.Received-backfill.outcomes()))
	default:
		j.proveCounted(from, main)
		j.checkIdentity(from, main)
		j.checkRejectionsCounted(from, main)
		j.checkNoEcho(from, main)
	}
}

// proveCounted keeps counters that are missing, or that a pipeline's failure has
// reset, from passing for balanced ones.
func (j *Judge) proveCounted(from Side, c Counters) {
	if j.countersReset {
		return
	}
	written := 0
	for _, held := range j.watched {
		if held.Side == from && held.written {
			written++
		}
	}
	if c.Received < int64(written) {
		j.countersReset = true
		j.history.Doubt(fmt.Sprintf("docs_received_from_dcp is %d after writes to %s on the %s, so stats are missing or a pipeline restarted unasked",
			c.Received, text.Count(written, "document"), from))
	}
}

// unaccounted is the least number of received events that have no outcome.
func (j *Judge) unaccounted(from Side, c Counters) int {
	missing := int(c.Received - c.outcomes())
	for _, v := range j.versions {
		if from == Source && v.Side == Source && j.unrouted[v.Collection] {
			missing--
		}
	}
	return missing
}

func (j *Judge) stuck(from Side, pipeline string, c Counters, missing int) {
	if missing <= 0 {
		j.failCounters(changesLeftIsTrue, from,
			fmt.Sprintf("the %s from the %s never drains, although writes and faults have stopped: %s", pipeline, from, j.backlog(from)), "changes_left 0", c)
		return
	}
	message := fmt.Sprintf("the %s from the %s left %s without an outcome, so %s", pipeline, from, text.Count(missing, "event"), j.backlog(from))
	if rejected := j.rejected(from); int64(len(rejected)) > c.FailedAtTarget {
		message += fmt.Sprintf("; the %s answered EEXISTS to %s, which was sent without a lock", from.Other(), rejected[0])
	} else if at := slices.IndexFunc(j.versions, func(v *version) bool { return v.Side == from && v.awaitsLookup }); at >= 0 {
		message += fmt.Sprintf("; the lock on %s failed, and no new lookup followed", j.versions[at])
	}
	j.failCounters(everyEventSettles, from, message, "an outcome for each event received, and changes_left 0", c)
}

// backlog tells how changes_left moved since it last fell.
func (j *Judge) backlog(from Side) string {
	readings := j.window.backlog[from]
	start := len(readings) - 1
	for start > 0 && readings[start-1] > 0 && readings[start-1] < readings[start] {
		start--
	}
	// One rise may be just the stuck event's own arrival.
	if len(readings)-start < 3 {
		return fmt.Sprintf("changes_left is stuck at %d", readings[len(readings)-1])
	}
	var steps []string
	for _, reading := range readings[start:] {
		steps = append(steps, strconv.FormatInt(reading, 10))
	}
	return "changes_left keeps growing (" + strings.Join(steps, ", ") + ")"
}

func (j *Judge) checkIdentity(from Side, c Counters) {
	var fault string
	switch missing := j.unaccounted(from, c); {
	case missing > 0:
		fault = "left " + text.Count(missing, "event") + " without an outcome"
	// After a restart the filter counters come from the checkpoint, and may exceed the rest.
	case c.outcomes()-c.Filtered > c.Received, c.outcomes() > c.Received && !j.countersReset:
		fault = "counts more outcomes than it received events"
	case c.FailedAtTarget > c.Written:
		fault = "counts losses at the target that are not part of docs_written"
	default:
		return
	}
	j.failCounters(everyEventSettles, from, fmt.Sprintf("the replication from the %s %s", from, fault), "exactly one outcome for each event received", c)
}

// rejected returns the versions whose non-locking write was answered EEXISTS.
func (j *Judge) rejected(from Side) (versions []*version) {
	for _, v := range j.versions {
		if v.Side == from && v.rejection != nil {
			versions = append(versions, v)
		}
	}
	return versions
}

func (j *Judge) checkRejectionsCounted(from Side, c Counters) {
	rejected := j.rejected(from)
	if len(rejected) == 0 || j.countersReset {
		return
	}
	j.history.Exercise(conflictReplyHandled)
	if c.FailedAtTarget < int64(len(rejected)) {
		j.failCounters(conflictReplyHandled, from, fmt.Sprintf("EEXISTS to a non-locking write, such as %s, was not taken as a lost conflict", rejected[0]),
			fmt.Sprintf("docs_failed_cr_target of at least %d", len(rejected)), c)
	}
}

// Holding takes in fresh stats, read while a write of a key was held.
func (j *Judge) Holding(key string, stats Stats) {
	defer conformance.Log(j.history, heldBack{key, stats})()
	j.Sampled(stats)
	// A pipeline that is starting, and a backfill, may show 0.
	if j.window.restarts > 0 || j.replays.due {
		return
	}
	for _, v := range j.record(key).versions {
		if !v.held || v.answered || v.window != j.window.number {
			continue
		}
		j.history.Exercise(changesLeftIsTrue)
		if main, _ := totals(stats[Source]); (Stats{Source: stats[Source]}).Idle() {
			j.fail(changesLeftIsTrue, v.record, fmt.Sprintf("changes_left is 0 while %s is still held on its way", v), "changes_left above 0", main.summary())
		}
	}
}

// failCounters reports counters, with the frames most likely to explain them.
func (j *Judge) failCounters(rule *conformance.Rule, from Side, message, expected string, c Counters) {
	var trail []glimpse
	if len(j.versions) > 0 {
		trail = j.versions[len(j.versions)-1].record.trail
	}
	if at := slices.IndexFunc(j.versions, func(v *version) bool { return v.Side == from && v.setback.rule != nil }); at >= 0 {
		trail = j.versions[at].record.trail
	} else if rejected := j.rejected(from); len(rejected) > 0 {
		trail = rejected[0].rejection
	}
	j.history.Fail(rule, conformance.Finding{Message: message, Expected: expected, Actual: c.summary(), Frames: describe(trail)})
}
