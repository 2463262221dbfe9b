package xdcr

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/conform/conform/conformance"
)

const stateLive = "live"

func stateOf(document Document) string {
	switch {
	case !document.exists():
		return "absent"
	case document.Deleted:
		return "deleted"
	}
	return stateLive
}

// Expect checks a claim about the buckets against the last settle.
func (j *Judge) Expect(step Expect) {
	defer conformance.Log(j.history, expected{step})()
	for _, side := range []Side{Source, Target} {
		if on := cmp.Or(step.On, Target.String()); on != "both" && on != side.String() {
			continue
		}
		for _, place := range At(side, step.In, step.Key).numbered(step.Count) {
			held := j.holding(place)
			expected, actual := cmp.Or(step.State, stateLive), stateOf(held.document)
			if step.Value != "" {
				expected = "value " + step.Value
				if actual == stateLive && held.version != nil {
					actual = "value " + cmp.Or(held.version.Label, "without a label")
				}
			}
			j.history.Expect(fmt.Sprintf("state of %s on the %s", place.name(), side), expected, actual)
		}
	}
}

// ExpectStats checks a claim about the counters against the last settle.
func (j *Judge) ExpectStats(step ExpectStats) {
	defer conformance.Log(j.history, expectedStats{step})()
	var c Counters
	for _, node := range j.stats[step.From] {
		if step.Backfill {
			c = c.plus(node.Finished)
		} else {
			c = c.plus(node.Main)
		}
	}
	claim := func(what string, expected *uint32, actual int64) {
		if expected != nil {
			j.history.Expect("number of events "+what, strconv.FormatUint(uint64(*expected), 10), strconv.FormatInt(actual, 10))
		}
	}
	claim("received", step.Received, c.Received)
	claim("written and accepted", step.Landed, c.Written-c.FailedAtTarget)
	claim("lost to conflict resolution", step.Lost, c.FailedAtSource+c.FailedAtTarget)
	claim("filtered", step.Filtered, c.Filtered)
	claim("skipped as the target's own", step.Skipped, c.Skipped)
	claim("retried after a changed CAS", step.Retried, c.CASChanged)
}

// ExpectConflict checks a claim about the conflict log.
func (j *Judge) ExpectConflict(step ExpectConflict, log []Conflict) {
	defer conformance.Log(j.history, expectedConflict{step, log})()
	label := func(cas uint64, side Side) string {
		if v := j.record(step.Key).withCAS(cas, false, side); v != nil && v.Label != "" {
			return v.Label
		}
		return fmt.Sprintf("CAS %d", cas)
	}
	var records []string
	for _, conflict := range log {
		if conflict.Key == step.Key {
			records = append(records, label(conflict.SourceCAS, Source)+" against "+label(conflict.TargetCAS, Target))
		}
	}
	expected := step.Source + " against " + step.Target
	actual := expected
	if !slices.Contains(records, expected) {
		actual = fmt.Sprintf("records %q", records)
	}
	j.history.Expect("conflict log for "+step.Key, expected, actual)
}
