// Package jetstreamgen generates JetStream scenarios.
package jetstreamgen

import (
	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/fuzz/internal/generate"
)

// Generator draws from every JetStream step but expect.
var Generator = generate.New(generate.Grammar[*model]{
	Protocol: jetstream.Protocol,
	Start:    start,
	Moves: []generate.Move[*model]{
		{Play: (*model).publish, Weight: 8, Always: true},
		{Play: (*model).publishAgain, Weight: 2},
		{Play: (*model).publishIfLast, Weight: 2},
		{Play: (*model).rollUp, Weight: 2},
		{Play: (*model).purgeAll},
		{Play: (*model).purgeSubject, Weight: 2},
		{Play: (*model).purgeBelow, Weight: 2},
		{Play: (*model).purgeKeeping, Weight: 2},
		{Play: (*model).delete, Weight: 3},
		{Play: (*model).get, Weight: 2},
		{Play: (*model).updateLimits, Weight: 2},
		{Play: (*model).updateOther},
		{Play: (*model).stepDown},
		{Play: (*model).publishContent, Weight: 2},
		{Play: (*model).publishIfNamed},
		{Play: (*model).outwait},
		{Play: (*model).info},
		{Play: (*model).updateOptions},
	},
	MaxMoves: 24,
})

func start(d *generate.Draft) *model {
	if d.Shared.OneIn(5) {
		d.Add(jetstream.Server{SyncInterval: "always"})
	}
	scheduleFaults(d)
	stream := drawStream(d)
	if stream != (jetstream.Stream{}) {
		d.Add(stream)
	}
	m := &model{stream: stream, last: max(stream.FirstSeq, 1) - 1, subjects: allSubjects[:d.Between(1, len(allSubjects))]}
	// A cluster that stalls on a last id holds up its whole batch for minutes.
	m.expectsIDs = !d.Cluster || d.Shared.OneIn(12)
	if stream.Kind == "" && d.OneIn(12) {
		m.subjects = oddSubjects
	}
	return m
}

func drawStream(d *generate.Draft) jetstream.Stream {
	stream := jetstream.Stream{Storage: generate.Maybe(d, 4, "memory")}
	if d.Cluster {
		stream.Replicas = 3
	}
	if d.OneIn(12) {
		stream.Kind = generate.Pick(d, "kv", "kv", "object")
		return stream
	}
	stream.MaxMsgs = generate.Maybe(d, 4, uint32(d.Small(1, 6)))
	stream.MaxMsgsPerSubject = generate.Maybe(d, 3, uint32(d.Small(1, 3)))
	stream.Discard = generate.Maybe(d, 4, "new")
	stream.FirstSeq = generate.Maybe(d, 8, generate.Pick[uint64](d, 1, 2, 126, 1000, 1<<16-2, 1<<32-2, 1<<32))
	stream.DenyPurge, stream.DenyDelete, stream.DenyRollup = d.OneIn(24), d.OneIn(24), d.OneIn(24)
	drawOptions(d, &stream)
	return stream
}

// scheduleFaults rolls the shared dice alone, since a batch meets at its faults.
func scheduleFaults(d *generate.Draft) {
	dice := d.Shared
	if d.Cluster && dice.OneIn(8) {
		scheduleLostQuorum(d)
		return
	}
	// A batch splits up at a role, since each stream has its own leader.
	nodes := []string{"n1", "n1", "n1", jetstream.Leader, jetstream.All}
	if d.Cluster {
		nodes = []string{"n1", "n1", "n2", "n2", "n3", "n3", jetstream.All, jetstream.All, jetstream.Leader, jetstream.Follower}
	}
	for range generate.Pick(dice, 0, 1, 1, 1, 1, 2, 2, 3) {
		node, inflight := generate.Pick(dice, nodes...), dice.OneIn(4)
		switch roll := dice.Below(8); {
		case roll < 4:
			d.Schedule(jetstream.Crash{Node: node, Inflight: inflight})
		case roll < 6:
			d.Schedule(jetstream.Restart{Node: node, Inflight: inflight})
		default:
			d.Schedule(jetstream.Stop{Node: node, Kill: dice.NextBool(), Inflight: inflight})
			if d.Cluster && dice.OneIn(4) {
				d.Schedule(jetstream.Crash{Node: generate.Pick(dice, "n1", "n2", "n3")})
			}
			d.Schedule(jetstream.Start{Node: generate.Maybe(dice, 2, node)})
		}
	}
}

// scheduleLostQuorum publishes to the last node that runs, and then has the other
// two go on without it.
func scheduleLostQuorum(d *generate.Draft) {
	nodes := generate.Pick(d.Shared, []string{"n2", "n3", "n1"}, []string{"n3", "n1", "n2"}, []string{"n1", "n2", "n3"})
	d.Schedule(jetstream.Stop{Node: nodes[0], Kill: true}, jetstream.Stop{Node: nodes[1], Kill: d.Shared.NextBool()})
	d.ScheduleAfter(func(d *generate.Draft) { d.Add(jetstream.Publish{Subject: "a"}) }, jetstream.Stop{Node: nodes[2], Kill: true})
	d.Schedule(jetstream.Start{Node: nodes[0]}, jetstream.Start{Node: nodes[1]}, jetstream.Start{})
}
