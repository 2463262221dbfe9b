// Package jetstreamgen generates JetStream scenarios.
package jetstreamgen

import (
	"cmp"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/fuzz/internal/generate"
)

// Generator draws from every JetStream step but expect.
var Generator = generate.New(generate.Grammar[*scene]{
	Protocol: jetstream.Protocol,
	Start:    start,
	Moves: []generate.Move[*scene]{
		{Play: orThemed((*model).publish), Weight: 8, Always: true},
		{Play: orThemed((*model).publishAgain), Weight: 2},
		{Play: orThemed((*model).publishIfLast), Weight: 2},
		{Play: orThemed((*model).rollUp), Weight: 2},
		{Play: orThemed((*model).purgeAll)},
		{Play: orThemed((*model).purgeSubject), Weight: 2},
		{Play: orThemed((*model).purgeBelow), Weight: 2},
		{Play: orThemed((*model).purgeKeeping), Weight: 2},
		{Play: orThemed((*model).delete), Weight: 3},
		{Play: orThemed((*model).get), Weight: 2},
		{Play: orThemed((*model).updateLimits), Weight: 2},
		{Play: orThemed((*model).updateOther)},
		{Play: orThemed((*model).stepDown)},
		{Play: orThemed((*model).publishContent), Weight: 2},
		{Play: orThemed((*model).publishIfNamed)},
		{Play: orThemed((*model).outwait)},
		{Play: orThemed((*model).info)},
		{Play: orThemed((*model).updateOptions)},
		{Play: (*scene).await},
		{Play: (*scene).replace, Weight: 2},
	},
	MaxMoves: 24,
	Hardship: conformance.Shape{"partition|pause|damage|power-loss|stop.power-loss"},
	Later:    conformance.Shape{"consumer|stream.name|publish.expect-last-id|server.nodes|partition|pause|power-loss|restart|crash.node:leader|crash.node:follower"},
})

func start(d *generate.Draft) *scene {
	server := jetstream.Server{SyncInterval: generate.Maybe(d.Shared, 5, "always")}
	var faults []conformance.Step
	if !scheduleHardships(d, &server) {
		faults = drawFaults(d)
	}
	stream := drawStream(d)
	m := newModel(d, stream)
	// A cluster that stalls on a last id holds up its whole batch for minutes.
	m.expectsIDs = !d.Cluster || d.Shared.OneIn(12)
	if stream.Kind == "" && d.OneIn(12) {
		m.subjects = oddSubjects
	}
	s := &scene{streams: []*model{m}, recreatesOrigins: d.Shared.OneIn(8)}
	if m.nodes = 1; d.Cluster {
		m.nodes = 3
	}
	if d.Cluster && d.Shared.OneIn(6) && faults != nil {
		server.Nodes, faults = 5, spreadOverFive(d.Shared, faults)
	}
	m.nodes, m.crowded = max(m.nodes, server.Nodes), d.Shared.OneIn(4)
	for _, fault := range faults {
		d.ScheduleAfter(m.stock, fault)
	}
	// Themes wait, and would hold up the faults of a batch that has none.
	if d.Shared.NextBool() {
		s.drawTheme(d, &server)
	}
	if faults == nil && !d.OneIn(16) {
		// Many faults are refused on a stream in memory, which would leave its batch.
		m.stream.Storage = ""
	}
	if server != (jetstream.Server{}) {
		d.Add(server)
	}
	if m.stream != (jetstream.Stream{}) {
		d.Add(m.stream)
	}
	// Every cluster starts with three replicas, by which users choose or avoid clusters.
	if m.nodes == 5 && m.stream.Kind == "" && (faults == nil || d.NextBool()) {
		m.add(d, jetstream.Update{Replicas: 5})
	}
	return s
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

// drawFaults rolls the shared dice alone, since a batch meets at its faults. It
// returns nil if it has scheduled them itself.
func drawFaults(d *generate.Draft) []conformance.Step {
	dice := d.Shared
	if d.Cluster && dice.OneIn(8) {
		scheduleLostQuorum(d)
		return nil
	}
	// A batch splits up at a role, since each stream has its own leader.
	nodes := []string{"n1", "n1", "n1", jetstream.Leader, jetstream.All}
	if d.Cluster {
		nodes = []string{"n1", "n1", "n2", "n2", "n3", "n3", jetstream.All, jetstream.All, jetstream.Leader, jetstream.Follower}
	}
	faults := []conformance.Step{}
	for range generate.Pick(dice, 0, 1, 1, 1, 1, 2, 2, 3) {
		node, inflight := generate.Pick(dice, nodes...), dice.OneIn(4)
		switch roll := dice.Below(8); {
		case roll < 4:
			faults = append(faults, jetstream.Crash{Node: node, Inflight: inflight})
		case roll < 6:
			faults = append(faults, jetstream.Restart{Node: node, Inflight: inflight})
		default:
			faults = append(faults, jetstream.Stop{Node: node, Kill: dice.NextBool(), Inflight: inflight})
			if d.Cluster && dice.OneIn(4) {
				faults = append(faults, jetstream.Crash{Node: generate.Pick(dice, "n1", "n2", "n3")})
			}
			start := jetstream.Start{Node: generate.Maybe(dice, 2, node)}
			start.Hasty = start.Node == "" && inflight
			faults = append(faults, start)
		}
	}
	return faults
}

// spreadOverFive renames the nodes that the faults strike.
func spreadOverFive(dice generate.Dice, faults []conformance.Step) []conformance.Step {
	names := map[string]string{"n1": generate.Pick(dice, "n1", "n4", "n4"), "n2": generate.Pick(dice, "n2", "n5", "n5")}
	rename := func(node *string) { *node = cmp.Or(names[*node], *node) }
	for i, fault := range faults {
		switch fault := fault.(type) {
		case jetstream.Crash:
			rename(&fault.Node)
			faults[i] = fault
		case jetstream.Restart:
			rename(&fault.Node)
			faults[i] = fault
		case jetstream.Stop:
			rename(&fault.Node)
			faults[i] = fault
		case jetstream.Start:
			rename(&fault.Node)
			faults[i] = fault
		}
	}
	return faults
}

// scheduleLostQuorum publishes to the last node that runs, and then has the other
// two go on without it.
func scheduleLostQuorum(d *generate.Draft) {
	nodes := generate.Pick(d.Shared, []string{"n2", "n3", "n1"}, []string{"n3", "n1", "n2"}, []string{"n1", "n2", "n3"})
	d.Schedule(jetstream.Stop{Node: nodes[0], Kill: true}, jetstream.Stop{Node: nodes[1], Kill: d.Shared.NextBool()})
	d.ScheduleAfter(func(d *generate.Draft) { d.Add(jetstream.Publish{Subject: "a"}) }, jetstream.Stop{Node: nodes[2], Kill: true})
	d.Schedule(jetstream.Start{Node: nodes[0]}, jetstream.Start{Node: nodes[1]}, jetstream.Start{})
}
