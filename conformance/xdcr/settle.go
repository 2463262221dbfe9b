package xdcr

import (
	"fmt"
	"iter"
	"slices"

	"github.com/conform/conform/conformance"
)

// debt is a version that a replication must have delivered by the end of the
// window, unless its destination holds one that wins.
type debt struct {
	*version
	destination *holding
	// backfill says that only a backfill or a restream is sure to cover it.
	backfill bool
}

func (j *Judge) debts() iter.Seq[debt] {
	return func(yield func(debt) bool) {
		for _, held := range j.watched {
			if v := held.version; v != nil && v.Place == held.Place && v.original.exists() {
				if d, owed := j.debtOf(v); owed && !yield(d) {
					return
				}
			}
		}
	}
}

func (j *Judge) debtOf(v *version) (debt, bool) {
	route, routed := j.policy.route(v.Place)
	drops := func(p policy) bool {
		// A restream makes up for what an earlier expression dropped.
		must, _ := p.matches(v)
		return p.filter(v) != "" || !must && p.restreamed == j.policy.restreamed
	}
	if !routed || v.abandoned || slices.ContainsFunc(j.window.policies, drops) {
		return debt{}, false
	}
	opening := j.window.policies[0]
	backfill := j.policy.reroutes(opening, v.Place) || j.policy.restreams(opening)
	again := j.window.targetRewound && v.delivered == route && !slices.ContainsFunc(j.window.policies, func(p policy) bool { return !p.passes(v) })
	return debt{v, j.holding(route.Place), backfill}, backfill || again || v.window == j.window.number
}

func (j *Judge) paid(d debt) bool {
	return d.destination.version == d.version || j.compare(d.destination.document, d.original) >= 0
}

// Delivered reports whether the latest readings show all that must arrive.
func (j *Judge) Delivered() bool {
	for d := range j.debts() {
		if !j.paid(d) {
			return false
		}
	}
	return true
}

// Settled ends a window. Faults have stopped, every place has been read, and
// the stats are either steady or as good as they got in the time allowed.
func (j *Judge) Settled(stats Stats) {
	defer conformance.Log(j.history, settled{stats})()
	j.Sampled(stats)
	for _, from := range j.policy.Origins() {
		j.checkCounters(from, stats[from])
	}
	// What a stuck replication has failed to deliver says nothing new.
	if stats.Idle() {
		j.checkDebts()
		j.checkLookupsRedone()
	}
	j.checkReplays(stats)
	// Whatever else has gone wrong shows in the counters too, and says more.
	if stats.Idle() && !j.history.Failed() {
		for _, from := range j.policy.Origins() {
			main, _ := totals(stats[from])
			j.checkTallies(from, main)
		}
	}
	j.stats = stats
	j.window = window{number: j.window.number + 1, policies: []policy{j.policy}}
}

func (j *Judge) checkDebts() {
	for _, v := range j.versions {
		if v.window == j.window.number && j.policy.filter(v) != "" || j.unrouted[v.Collection] {
			j.history.Exercise(excludedNotWritten)
		}
	}
	for d := range j.debts() {
		blame := j.blame(d)
		j.history.Exercise(latestVersionArrives)
		j.history.Exercise(blame.rule)
		if j.paid(d) {
			d.delivered, _ = j.policy.route(d.Place)
			j.checkFollowedUp(d.version)
			j.observe(d)
			continue
		}
		message := fmt.Sprintf("%s never reached the %s, and changes_left is 0", d.version, d.destination.Side)
		if blame.cause != "" {
			message += ": " + blame.cause
		}
		j.fail(blame.rule, d.record, message, d.String()+d.original.stamp()+", or a version that beats it", d.destination.String())
	}
}

// blame returns the hardest thing that a version had to get through.
func (j *Judge) blame(d debt) setback {
	switch {
	case d.setback.rule != nil:
		return d.setback
	case d.record.lockedIn == j.window.number+1:
		return setback{transientFailureRetried, "the target's document was locked for a while"}
	case j.window.upset != "":
		return setback{restartLosesNothing, "it was lost in " + j.window.upset}
	case d.backfill:
		return setback{backfillDelivers, "a backfill or restream should have covered it"}
	case j.window.restarts > 0:
		return setback{restartLosesNothing, "it was lost when the pipeline restarted"}
	}
	return setback{rule: latestVersionArrives}
}

// observe offers an outcome for comparison, if nothing could have raced it.
func (j *Judge) observe(d debt) {
	if d.record.mayExpire || d.record.refused || j.replays.failedOver || slices.ContainsFunc(d.record.versions, func(v *version) bool { return v.Place != d.Place }) {
		return
	}
	j.history.Observe(d.destination.name()+" on the "+d.destination.Side.String(), stateOf(d.destination.document)+" "+d.destination.document.Body)
}

func (j *Judge) checkLookupsRedone() {
	// After a restart the event comes again, and may be filtered this time.
	if j.window.restarts > 0 || len(j.window.policies) > 1 {
		return
	}
	for _, v := range j.versions {
		if v.window == j.window.number && v.awaitsLookup && !v.landed {
			j.fail(conflictReplyHandled, v.record, fmt.Sprintf("the lock on the write of %s failed, and no new lookup followed", v), "a new lookup, then conflict resolution again", "no lookup")
		}
	}
}
