package xdcr

import (
	"fmt"
	"math"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// tally counts the replies to one side's writes, over all its pipelines' runs.
type tally struct {
	// tapped says that its frames are seen at all.
	tapped bool
	// untidy says that the replicator may not have acted on each of these replies.
	untidy                       bool
	written, rejected, lockFails int64
}

func (t *tally) count(f *flight, from Side, status memd.StatusCode, fate Fate, final bool) {
	switch {
	case fate == Lost:
		t.untidy = true
		return
	case status == mcbp.StatusCASInvalid:
		// Releases before 7.6.4 resend it.
		t.written, t.untidy = t.written+1, true
	case final && status == memd.StatusKeyExists:
		t.written, t.rejected = t.written+1, t.rejected+1
	case final:
		t.written++
	case status == memd.StatusKeyExists || status == memd.StatusKeyNotFound:
		t.lockFails++
	}
	if final && f.version != nil {
		f.version.sends[from].finals++
		t.untidy = t.untidy || f.version.sends[from].finals > 1
	}
}

func (j *Judge) tidy(from Side) bool { return !j.wire.tallies[from].untidy && !j.countersReset }

// events counts what one run of a side's main pipeline can have met.
type events struct {
	all, own, sent, filterable, echoes, rivalled int64
}

func (j *Judge) eventsOf(from Side) (e events) {
	for _, v := range j.versions {
		if v.Side != from && !j.policy.TwoWay {
			continue
		}
		// A doomed copy expires by itself, and an adopted one gains a vector. Those travel too.
		weight := int64(1)
		if v.Kind == Doomed && j.policy.TwoWay || j.mayBeAdopted(v) {
			weight = 3
		}
		add := func(counter *int64, counts bool) {
			if counts {
				*counter += weight
			}
		}
		add(&e.all, true)
		add(&e.own, v.Side == from && weight == 1)
		add(&e.sent, v.sends[from].written)
		add(&e.filterable, v.filterable || weight > 1)
		add(&e.echoes, v.Side != from && v.Versioned || weight > 1)
		found := slices.ContainsFunc(v.record.lookups[from], func(seen sighting) bool { return seen.cas != 0 })
		add(&e.rivalled, found && (v.sends[from].finals == 0 || weight > 1 || !j.tidy(from)))
	}
	return e
}

// surelyFiltered counts the documents that every run must have dropped.
func (j *Judge) surelyFiltered(from Side) (count int64) {
	if j.changed || j.replays.failedOver || j.policy.TwoWay {
		return 0
	}
	for _, held := range j.watched {
		if v := held.version; v != nil && v.Place == held.Place && v.Side == from && v.Kind != Doomed && !j.unrouted[v.Collection] {
			if _, may := j.policy.matches(v); !may || j.policy.filter(v) != "" {
				count++
			}
		}
	}
	return count
}

// checkTallies holds each counter of a drained pipeline between its bounds.
func (j *Judge) checkTallies(from Side, c Counters) {
	j.history.Exercise(countersAreTrue)
	within := func(name string, actual, least, most int64, going string) {
		if actual >= least && actual <= most {
			return
		}
		expected := fmt.Sprintf("%s of at most %d", name, most)
		if actual < least {
			expected = fmt.Sprintf("%s of at least %d", name, least)
		}
		j.failCounters(countersAreTrue, from, fmt.Sprintf("%s is %d for the replication from the %s, which does not fit %s", name, actual, from, going), expected, c)
	}
	const writes, replies = "what clients wrote", "the replies to its requests"
	e, t := j.eventsOf(from), j.wire.tallies[from]
	within("docs_received_from_dcp", c.Received, 0, e.all, writes)
	within("docs_filtered", c.Filtered, j.surelyFiltered(from), e.filterable, writes)
	within("target_docs_skipped", c.Skipped, 0, e.echoes, writes)
	if !j.countersReset {
		within("docs_processed", c.Processed, max(e.own, c.Received), math.MaxInt64, writes)
		within("docs_checked", c.Checked, 0, c.Processed, "docs_processed")
	}
	if !t.tapped || !j.wire.strict() {
		return
	}
	least := t
	if !j.tidy(from) || c.Received < e.sent {
		least = tally{}
	}
	within("docs_written", c.Written, least.written, t.written, replies)
	within("docs_failed_cr_target", c.FailedAtTarget, least.rejected, t.rejected, replies)
	within("the sum of docs_cas_changed", c.CASChanged, least.lockFails, t.lockFails, replies)
	within("docs_failed_cr_source", c.FailedAtSource, 0, e.rivalled, replies)
}
