package xdcr

import (
	"fmt"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/text"
)

const mostNamed = 5

// replays follows the reasons that a replication may have to stream old events
// again, and the signs that it did.
type replays struct {
	// due says that a backfill has a cause and is not proven to have finished.
	due bool
	// unseen names the proof that was missing at the last settle, if any.
	unseen string
	// basis is the policy under which none was last due.
	basis policy
	// failedOver says that a failover or a purge may have undone checkpoints.
	failedOver bool
	// ran has the source nodes seen to run a backfill since one fell due.
	ran []string
	// floors has each node's docs_checked before the last resume.
	floors [2]map[string]int64
	// checkpointed says that the scenario has waited for them to rise above 0.
	checkpointed bool

	// streams are the backfill streams of this window that had no cause.
	streams []stream
	// counted has the most that each node's backfill showed to have received in this window.
	counted map[string]int64
	// stragglers arrived in this window and were written in an earlier one.
	stragglers []*version
	// repeats were looked up or sent in this window, which has no write of their keys.
	repeats []*version
}

func (r *replays) fallDue() { r.due, r.unseen = true, "" }

type stream struct {
	mcbp.StreamRequest
	vbucket uint16
	request glimpse
}

func (j *Judge) backfillRequested(link Link, frame *mcbp.Frame, request mcbp.StreamRequest) {
	switch {
	case j.replays.due:
		j.replays.sawRun(link.Node)
	case len(j.replays.streams) < mostNamed:
		j.replays.streams = append(j.replays.streams, stream{request, frame.VBucket, glimpseOf(link, frame, Delivered)})
	}
}

// offered notes a lookup or a write by the replication from the source. A
// backfill's counters vanish when it ends, so this may be all that shows it.
func (j *Judge) offered(r *record) {
	if r.mayExpire || r.offeredIn == j.window.number+1 || r.versions == nil || r.versions[len(r.versions)-1].window == j.window.number {
		return
	}
	r.offeredIn = j.window.number + 1
	for _, v := range slices.Backward(r.versions) {
		if v.Side == Source {
			j.replays.repeats = append(j.replays.repeats, v)
			return
		}
	}
}

func (r *replays) sawRun(node string) {
	if !slices.Contains(r.ran, node) {
		r.ran = append(r.ran, node)
	}
}

// Resuming takes in the stats at the end of a pause, when every place has been
// read.
func (j *Judge) Resuming(stats Stats) {
	defer conformance.Log(j.history, resuming{stats})()
	if len(j.versions) > 0 && j.versions[len(j.versions)-1].pause == j.pause {
		j.history.Exercise(pauseStopsWrites)
	}
	if j.window.restream || j.replays.failedOver {
		return
	}
	for from, nodes := range stats {
		j.replays.floors[from] = make(map[string]int64, len(nodes))
		for _, node := range nodes {
			j.replays.floors[from][node.Node] = node.Main.Checked
		}
	}
	if main, _ := totals(stats[Source]); j.replays.checkpointed && main.Checked == 0 && main.Processed > 0 {
		j.history.Doubt("docs_checked is 0 during the pause, so nothing shows where the resume should start")
	}
}

func (j *Judge) checkReplays(stats Stats) {
	if j.replays.due {
		j.proveBackfill(stats[Source])
	} else {
		j.checkNoBackfill(stats[Source])
	}
	if stats.Idle() {
		j.checkFloors(stats)
	}
	j.replays.streams, j.replays.counted, j.replays.stragglers, j.replays.repeats = nil, nil, nil, nil
}

func (j *Judge) noteBackfills(nodes []NodeStats) {
	for _, node := range nodes {
		if !j.backfilled(node) {
			continue
		}
		if j.replays.counted == nil {
			j.replays.counted = map[string]int64{}
		}
		j.replays.counted[node.Node] = max(j.replays.counted[node.Node], node.Backfill.Received)
	}
}

// backfilled reports whether a node's backfill counters have moved since the
// last settle. Couchbase shows them only while the backfill runs.
func (j *Judge) backfilled(node NodeStats) bool {
	now := node.Backfill
	return now.Received > 0 && !slices.ContainsFunc(j.stats[Source], func(last NodeStats) bool {
		was := last.Backfill
		return last.Node == node.Node && was.Received == now.Received && was.Written == now.Written &&
			was.FailedAtSource == now.FailedAtSource && was.FailedAtTarget >= now.FailedAtTarget
	})
}

// proveBackfill ends a backfill's cause once each node with documents to
// backfill has been seen at it. changes_left is also 0 before one has begun.
func (j *Judge) proveBackfill(nodes []NodeStats) {
	r := &j.replays
	// One that filters all it reads leaves no sign. That matters once a restart
	// could bring it back, since a second run then looks like the first.
	if r.unseen != "" && j.window.restarts > 0 {
		j.history.Doubt(r.unseen)
	}
	for _, node := range nodes {
		if r.counted[node.Node] > 0 {
			r.sawRun(node.Node)
		}
	}
	for _, v := range slices.Concat(r.stragglers, r.repeats) {
		r.sawRun(v.Node)
	}
	// A restream takes a backfill's place, and a failover moves the documents.
	if !j.window.restream && !r.failedOver {
		for _, v := range j.versions {
			if v.Side != Source || !j.policy.reroutes(r.basis, v.Place) || slices.Contains(r.ran, v.Node) {
				continue
			}
			// The main pipeline may have had the new mapping in time for a recent one.
			if v.window < j.window.number && j.policy.reroutes(j.window.policies[0], v.Place) {
				r.unseen = fmt.Sprintf("neither the stats nor the target show that %s ran a backfill of %s", v.Node, v.Collection)
			}
			return
		}
	}
	r.due, r.unseen, r.basis, r.ran = false, "", j.policy, nil
}

func (j *Judge) checkNoBackfill(nodes []NodeStats) {
	if j.window.restarts > 0 {
		j.history.Exercise(noNeedlessBackfill)
	}
	for _, node := range nodes {
		var (
			signs  []string
			frames []glimpse
		)
		for _, s := range j.replays.streams {
			if s.request.link.Node == node.Node {
				signs = append(signs, fmt.Sprintf("vbucket %d from seqno %d to %d", s.vbucket, s.Start, s.End))
				frames = append(frames, s.request)
			}
		}
		if signs != nil {
			signs = []string{"it streamed " + strings.Join(signs, " and ")}
		} else if received := j.replays.counted[node.Node]; received > 0 {
			signs = []string{"its backfill pipeline received " + text.Count(int(received), "event")}
		}
		leaked, repeated := ofNode(j.replays.stragglers, node), ofNode(j.replays.repeats, node)
		// Otherwise an older checkpoint, a rollback or a restream may have sent them.
		mainIdle := node.Main.Received == 0 && j.window.restarts <= 1 && !j.window.restream && !j.replays.failedOver
		old := slices.Concat(leaked, repeated)
		if signs == nil && (len(old) == 0 || !mainIdle) {
			continue
		}
		if len(leaked) > 0 {
			signs = append(signs, nameAll(leaked)+", filtered the first time, reached the target")
		} else if len(repeated) > 0 {
			signs = append(signs, nameAll(repeated)+", settled long before, went to the target again")
		}
		if len(old) > 0 {
			trail := old[0].record.trail
			frames = append(frames, trail[max(0, len(trail)-2):]...)
		}
		j.history.Fail(noNeedlessBackfill, conformance.Finding{
			Message:  fmt.Sprintf("%s ran a backfill that nothing called for: %s", node.Node, strings.Join(signs, "; ")),
			Expected: "no backfill, since every earlier one had finished and no mapping or collection has changed",
			Actual:   "a backfill, while the main pipeline received " + text.Count(int(node.Main.Received), "event"),
			Frames:   describe(frames),
		})
	}
}

// ofNode keeps the versions that were written on a node of the source.
func ofNode(versions []*version, node NodeStats) []*version {
	return slices.DeleteFunc(slices.Clone(versions), func(v *version) bool { return v.Side != Source || v.Node != node.Node })
}

func nameAll(versions []*version) string {
	var names []string
	for _, v := range versions[:min(len(versions), mostNamed)] {
		names = append(names, fmt.Sprintf("%s in vbucket %d", v.name(), v.VBucket))
	}
	if len(versions) > mostNamed {
		names = append(names, "…")
	}
	noun := "binary document"
	if slices.ContainsFunc(versions, func(v *version) bool { return !v.Binary }) {
		noun = "document"
	}
	return fmt.Sprintf("%s (%s)", text.Count(len(versions), noun), strings.Join(names, ", "))
}

// checkFloors requires that a resumed pipeline received no more events than
// there are seqnos above its checkpoints.
func (j *Judge) checkFloors(stats Stats) {
	for _, from := range j.policy.Origins() {
		for _, node := range stats[from] {
			floor := j.replays.floors[from][node.Node]
			if above := node.Main.Processed - floor; floor > 0 && node.Main.Received > above {
				j.failCounters(noNeedlessBackfill, from, node.Node+" resumed from below its checkpoints and streamed old events again",
					fmt.Sprintf("at most %d received, since docs_checked was %d and docs_processed is %d", above, floor, node.Main.Processed), node.Main)
			}
		}
	}
}
