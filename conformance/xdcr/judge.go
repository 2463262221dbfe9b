package xdcr

import (
	"maps"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/hlv"
)

// Judge holds one scenario's events against the rules. It is told of each
// step, write, reading and frame in the order in which they happened.
//
// Settings take effect late, so the judge never knows which of them an event
// met. It works in windows instead, from one settle to the next: a version
// must arrive if every policy of the window lets it pass, and may if any does.
type Judge struct {
	history *conformance.History
	lww     bool
	// versionedLate says that versioning was turned on after the start.
	versionedLate bool
	sources       [2]hlv.Source

	records  map[string]*record
	versions []*version
	holdings map[Place]*holding
	// watched has the values of holdings, in a stable order.
	watched []*holding
	// rewound has those whose vbucket the latest step may have set back.
	rewound []*holding
	wire    wire

	// policy is the latest one. It counts once the window has any.
	policy policy
	window window
	// pause numbers the current pause from 1. It is 0 while running.
	pause, pauses int
	// unrouted has the source collections that at some time led nowhere.
	unrouted map[string]bool
	// countersReset says that a pipeline may have restarted since the first.
	countersReset bool
	// changed says that the settings are no longer the first ones.
	changed bool
	replays replays
	// stats are those of the last settle.
	stats Stats
}

// window is what has happened since the last settle.
type window struct {
	number   int
	policies []policy
	// restarts counts the events after which a pipeline starts from a checkpoint.
	restarts int
	// upset names the last restart or failover of a node.
	upset string
	// restream says that the main pipeline was sent back to seqno 0.
	restream bool
	// targetRewound says that the target may have lost what it had been sent.
	targetRewound bool
	// backlog has the successive readings of changes_left.
	backlog [2][]int64
}

// NewJudge returns a judge for two empty buckets, whose writes appear in
// version vectors under the given ids.
func NewJudge(history *conformance.History, buckets Buckets, sources [2]hlv.Source) *Judge {
	defer conformance.Log(history, created{buckets, sources})()
	return &Judge{
		history: history, lww: buckets.Resolution == "lww", sources: sources,
		records: map[string]*record{}, holdings: map[Place]*holding{}, wire: newWire(), unrouted: map[string]bool{},
	}
}

// Did takes in a step that the target has carried out. Writes, settles and
// expectations have methods of their own, and traps show in the frames.
func (j *Judge) Did(step conformance.Step) {
	defer conformance.Log(j.history, did{step})()
	j.endRewind()
	switch step := step.(type) {
	case Replicate:
		j.policy.Replicate = step.After(Change{})
		j.replays.basis = j.policy
		j.adopt(j.policy)
	case Change:
		j.change(step)
	case EnableVersioning:
		j.versionedLate = true
	case Checkpoint:
		j.replays.checkpointed = true
	case Pause:
		j.pauses++
		j.pause = j.pauses
	case Resume:
		j.pause = 0
		j.restarted()
	case DropCollection:
		j.turnOver(step.Name)
	case CreateCollection:
		j.turnOver(step.Name)
	case RenewCollection:
		j.renew(step.Name)
	case Lock:
		j.record(step.Key).lockedIn = j.window.number + 1
	case Restart:
		j.window.upset = "a restart of the replicator"
		j.restarted()
	case Failover:
		// The heir may hold a peer's task without the mark of its completion.
		j.replays.fallDue()
		j.upset("a failover")
	case Purge:
		j.rewind(Source, "a purge")
	case Promote:
		j.window.targetRewound = j.window.targetRewound || step.On == Target
		j.rewind(step.On, "a failover of the "+step.On.String()+"'s vbucket")
	case Refuse:
		j.record(step.Key).refused = true
	}
}

// upset notes an event after which checkpoints may no longer hold.
func (j *Judge) upset(cause string) {
	j.window.upset, j.replays.failedOver, j.replays.floors = cause, true, [2]map[string]int64{}
	j.restarted()
}

// rewind lets the readings that follow a step show a side as it once was.
func (j *Judge) rewind(side Side, cause string) {
	j.upset(cause)
	for _, held := range j.watched {
		if held.Side == side {
			held.rewound, j.rewound = true, append(j.rewound, held)
		}
	}
}

func (j *Judge) endRewind() {
	for _, held := range j.rewound {
		held.rewound = false
	}
	j.rewound = nil
}

func (j *Judge) change(step Change) {
	next := j.policy.after(step)
	j.changed = true
	if next.restreams(j.policy) {
		j.window.restream, j.replays.floors = true, [2]map[string]int64{}
		j.restarted()
	}
	if step.Map != nil {
		j.replays.fallDue()
	}
	if step.Map != nil || next.Mobile != j.policy.Mobile || next.Expression() != j.policy.Expression() {
		j.restarted()
	}
	j.adopt(next)
}

// turnOver notes that a collection on the target was dropped or created.
func (j *Judge) turnOver(collection string) {
	for _, held := range j.watched {
		if held.Side == Target && held.Collection == collection {
			held.version, held.document = nil, Document{}
		}
	}
	j.policy.turnovers = maps.Collect(maps.All(j.policy.turnovers))
	j.policy.turnovers[collection]++
	if j.replicating() {
		j.replays.fallDue()
		j.countersReset = true
		j.adopt(j.policy)
	}
}

// renew notes that a source collection was replaced. What it held may still
// arrive, or find no route.
func (j *Judge) renew(collection string) {
	for _, held := range j.watched {
		if held.Side == Source && held.Collection == collection {
			held.version, held.document = nil, Document{}
		}
	}
	j.unrouted[collection], j.countersReset = true, true
	j.replays.fallDue()
}

func (j *Judge) adopt(next policy) {
	j.policy = next
	j.window.policies = append(j.window.policies, next)
	for _, v := range j.versions {
		j.follow(v.Place, next)
		v.filterable = v.filterable || !next.passes(v)
	}
}

// follow watches the places to which policies send a document.
func (j *Judge) follow(origin Place, policies ...policy) {
	for _, p := range policies {
		if route, ok := p.route(origin); ok {
			j.holding(route.Place)
		} else if origin.Side == Source {
			j.unrouted[origin.Collection] = true
		}
	}
}

func (j *Judge) restarted() {
	j.window.restarts++
	j.countersReset = true
}

func (j *Judge) replicating() bool { return len(j.window.policies) > 0 }

// Places returns every place that a settle must read.
func (j *Judge) Places() []Place {
	places := make([]Place, 0, len(j.watched))
	for _, held := range j.watched {
		if held.Side == Source || j.policy.exists(held.Collection) {
			places = append(places, held.Place)
		}
	}
	return places
}

// Sampled takes in stats read between two settles. They show a backfill while
// it lasts, and illustrate a later failure.
func (j *Judge) Sampled(stats Stats) {
	defer conformance.Log(j.history, sampled{stats})()
	j.endRewind()
	const longestBacklog = 12
	j.noteBackfills(stats[Source])
	for side, nodes := range stats {
		main, backfill := totals(nodes)
		left, backlog := main.ChangesLeft+backfill.ChangesLeft, j.window.backlog[side]
		if len(backlog) == longestBacklog {
			backlog = backlog[1:]
		}
		j.window.backlog[side] = slices.Compact(append(backlog, left))
	}
}
