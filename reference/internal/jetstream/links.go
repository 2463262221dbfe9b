package jetstream

import (
	"slices"

	"github.com/conform/conform/internal/natswire"
)

// out reports whether the rest of the cluster must do without the node.
func (n *node) out() bool { return n.down || n.paused || n.cutOff }

func (n *node) reaches(other *node) bool { return !slices.Contains(n.parted, other) }

// Link cuts or mends the link between two nodes.
func (c *Cluster) Link(a, b int, up bool) {
	if c.nodes[a].reaches(&c.nodes[b]) == up {
		return
	}
	for _, ends := range [][2]*node{{&c.nodes[a], &c.nodes[b]}, {&c.nodes[b], &c.nodes[a]}} {
		n, other := ends[0], ends[1]
		if n.parted = without(n.parted, other); !up {
			n.parted = append(n.parted, other)
		}
		n.cutOff = 2*(len(c.nodes)-len(n.parted)) <= len(c.nodes)
	}
	c.regroup()
}

// Pause freezes a node, which keeps its connections.
func (c *Cluster) Pause(node int) {
	c.nodes[node].paused = true
	c.regroup()
}

// Resume lets a paused node go on with what its clients have sent meanwhile.
func (c *Cluster) Resume(node int) {
	n := &c.nodes[node]
	n.paused = false
	c.regroup()
	for _, s := range slices.Clone(c.sessions) {
		if s.node == n {
			s.Feed(nil)
		}
	}
}

// regroup follows a change in which nodes reach each other.
func (c *Cluster) regroup() {
	for _, s := range c.streams {
		s.wake()
		for _, consumer := range s.consumers {
			consumer.elect()
		}
		if s.leader != nil && s.leader.node.out() {
			s.knobs.Reach("jetstream/leader-cut-off")
			s.deposed = s.leader
			s.depose()
		}
	}
}

// serveApart is for a node with no majority, which can answer nothing.
func (c *Cluster) serveApart(op *natswire.Op, from *node) bool {
	for _, s := range c.streams {
		if r := s.deposed; r != nil && r.node == from && matchesAny(s.config.Subjects, op.Subject) {
			s.knobs.Reach("jetstream/published-to-old-leader")
			r.acknowledgeAlone(op.Reply)
			return true
		}
	}
	return false
}
