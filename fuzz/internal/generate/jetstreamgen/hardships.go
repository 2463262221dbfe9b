package jetstreamgen

import (
	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/fuzz/internal/generate"
)

// hardships schedules the faults of production. It rolls the shared dice alone.
type hardships struct {
	*generate.Draft
	dice generate.Dice
	// nodes are in the order in which they are struck.
	nodes []string
}

// scheduleHardships reports whether the batch has such faults in place of plain ones.
func scheduleHardships(d *generate.Draft, server *jetstream.Server) bool {
	h := hardships{Draft: d, dice: d.Shared, nodes: []string{"n1"}}
	if !d.Cluster {
		if !h.dice.OneIn(6) {
			return false
		}
		for range h.dice.Between(1, 2) {
			h.blow(generate.Pick(h.dice, "n1", "n1", jetstream.Leader, jetstream.All), false)
		}
		return true
	}
	if h.dice.NextBool() {
		return false
	}
	h.nodes = []string{"n1", "n2", "n3"}
	if h.dice.OneIn(6) {
		h.nodes, server.Nodes = []string{"n1", "n2", "n3", "n4", "n5"}, 5
	}
	h.dice.Rng.Shuffle(len(h.nodes), func(i, j int) { h.nodes[i], h.nodes[j] = h.nodes[j], h.nodes[i] })
	switch roll := h.dice.Below(8); {
	case roll < 2:
		h.moveMajority()
	case roll < 4:
		h.Schedule(h.takeOut(h.anyNode()))
	case roll == 4:
		h.cutLink()
	default:
		for range h.dice.Small(1, 2) {
			h.blow(generate.Pick(h.dice, h.anyNode(), h.anyNode(), h.anyNode(), jetstream.All), true)
		}
	}
	return true
}

func (h hardships) anyNode() string {
	return generate.Pick(h.dice, h.nodes[0], h.nodes[1], jetstream.Leader, jetstream.Follower)
}

// takeOut returns a way to take a node out of service, and the step that brings it back.
func (h hardships) takeOut(node string) (out, back conformance.Step) {
	named := generate.Pick(h.dice, node, node, node, "", jetstream.All)
	switch roll := h.dice.Below(8); {
	case roll < 4 && node != jetstream.All && h.Cluster:
		return jetstream.Partition{Node: node}, jetstream.Heal{Node: named}
	case roll < 7:
		return jetstream.Pause{Node: node}, jetstream.Resume{Node: named}
	}
	return jetstream.Stop{Node: node, Kill: true}, jetstream.Start{Node: named}
}

// blow strikes a node, and brings it back.
func (h hardships) blow(node string, mayDamage bool) {
	switch roll := h.dice.Below(16); {
	case roll < 6 && mayDamage && node != jetstream.All:
		if h.damage(node); h.dice.NextBool() {
			h.damage(h.nodes[2])
		}
	case roll < 11:
		if h.dice.NextBool() {
			h.Schedule(jetstream.Sync{})
		}
		h.Schedule(jetstream.PowerLoss{Node: node, Inflight: h.dice.OneIn(4)})
	case roll < 12:
		h.Schedule(jetstream.Stop{Node: node, PowerLoss: true}, jetstream.Start{})
	case roll < 14:
		h.Schedule(h.takeOut(node))
	default:
		if h.Schedule(jetstream.Upgrade{Node: node}); h.dice.NextBool() {
			h.Schedule(jetstream.Downgrade{Node: node})
		}
	}
}

// damage mostly goes for the messages themselves.
func (h hardships) damage(node string) {
	h.ScheduleAfter(write, jetstream.Stop{Node: node, Kill: h.dice.OneIn(4)})
	h.Schedule(jetstream.Damage{
		Node: node, File: generate.Pick(h.dice, "", "", "", "block", "block", "snapshot", "log", "all"),
		How: generate.Pick(h.dice, "", "", "flip", "flip", "truncate", "remove"),
	}, jetstream.Start{})
}

// moveMajority has one majority write, and then another go on, so that all rests on
// the node that they share.
func (h hardships) moveMajority() {
	minority := len(h.nodes) / 2
	var first, second []conformance.Step
	for _, node := range h.nodes[:minority] {
		out, back := h.takeOut(node)
		h.Schedule(out)
		first = append(first, naming(back, node))
	}
	for at, node := range h.nodes[minority+1:] {
		out, back := h.takeOut(node)
		if second = append(second, naming(back, node)); at == 0 {
			h.ScheduleAfter(write, out)
		} else {
			h.Schedule(out)
		}
	}
	switch shared := h.nodes[minority]; h.dice.Below(6) {
	case 0:
	case 1:
		h.Schedule(jetstream.Crash{Node: shared})
	case 2:
		h.Schedule(jetstream.Stop{Node: shared, Kill: true}, jetstream.Damage{Node: shared, File: "all", How: generate.Pick(h.dice, "remove", "truncate")}, jetstream.Start{Node: shared})
	default:
		h.Schedule(jetstream.PowerLoss{Node: shared})
	}
	h.Schedule(append(first, second...)...)
}

// naming keeps a step that mends from mending more than one node.
func naming(back conformance.Step, node string) conformance.Step {
	switch back.(type) {
	case jetstream.Heal:
		return jetstream.Heal{Node: node}
	case jetstream.Resume:
		return jetstream.Resume{Node: node}
	}
	return jetstream.Start{Node: node}
}

func (h hardships) cutLink() {
	link := generate.Pick(h.dice,
		jetstream.Partition{Node: h.nodes[0], From: h.nodes[1]}, jetstream.Partition{Node: h.nodes[0], From: h.nodes[1]},
		jetstream.Partition{Node: jetstream.Leader, From: jetstream.Follower}, jetstream.Partition{Node: jetstream.Follower, From: jetstream.Leader})
	h.Schedule(link, jetstream.Heal{})
}

// write gives the next fault something to lose.
func write(d *generate.Draft) { d.Add(jetstream.Publish{Subject: "a"}) }
