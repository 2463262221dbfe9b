package jetstream

import (
	"slices"

	"github.com/conform/conform/conformance"
)

// Outages are the nodes that faults keep out of service. Its lists are replaced,
// never changed, so a copy is independent.
type Outages struct {
	Stopped, Paused, CutOff []string
	// Links are cut between two nodes that still reach the others.
	Links [][2]string
}

// Out lists the nodes that are stopped, paused or cut off.
func (o Outages) Out() []string { return union(o.Stopped, o.Paused, o.CutOff) }

func union(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

// Any reports whether anything is still to be started, resumed or healed.
func (o Outages) Any() bool { return len(o.Stopped)+len(o.Paused)+len(o.CutOff)+len(o.Links) > 0 }

// Involves reports whether a node is out, or has a link cut.
func (o Outages) Involves(node string) bool {
	return slices.Contains(o.Out(), node) || o.IsPartitioned(node)
}

// IsPartitioned reports whether a node has any link cut.
func (o Outages) IsPartitioned(node string) bool {
	return slices.Contains(o.CutOff, node) || slices.ContainsFunc(o.Links, func(link [2]string) bool { return slices.Contains(link[:], node) })
}

// Answers reports whether a client can talk to a node.
func (o Outages) Answers(node string) bool {
	return !slices.ContainsFunc(slices.Concat(o.Stopped, o.Paused), func(silent string) bool { return silent == node || silent == All })
}

// Parts reports whether a partition lies between two nodes.
func (o Outages) Parts(a, b string) bool {
	return slices.Contains(o.CutOff, a) || slices.Contains(o.CutOff, b) || slices.Contains(o.Links, [2]string{a, b}) || slices.Contains(o.Links, [2]string{b, a})
}

// MayServe reports whether a majority of so many replicas is left. It takes each
// node that is out to hold one.
func (o Outages) MayServe(replicas int) bool {
	return 2*len(o.Out()) < replicas && !slices.Contains(o.Out(), All)
}

// MustServe reports whether they are bound to answer. A cut link may set off election
// after election, and a node that has lost data may rightly refuse to vote.
func (o Outages) MustServe(replicas int, harmed []string) bool {
	return !o.Any() || o.MayServe(replicas) && len(o.Links) == 0 && 2*len(union(o.Out(), harmed)) < replicas
}

// After returns the outages that a step leaves.
func (o Outages) After(step conformance.Step) Outages {
	less := func(nodes []string, back string) []string {
		return slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return back == "" || back == All || node == back })
	}
	switch step := step.(type) {
	case Stop:
		o.Stopped = union(o.Stopped, []string{step.Node})
	case Start:
		o.Stopped = less(o.Stopped, step.Node)
	case Pause:
		o.Paused = union(o.Paused, []string{step.Node})
	case Resume:
		o.Paused = less(o.Paused, step.Node)
	case Partition:
		if step.From == "" {
			o.CutOff = union(o.CutOff, []string{step.Node})
		} else {
			o.Links = append(slices.Clip(o.Links), [2]string{step.Node, step.From})
		}
	case Heal:
		o.CutOff = less(o.CutOff, step.Node)
		o.Links = slices.DeleteFunc(slices.Clone(o.Links), func(link [2]string) bool { return len(less(link[:], step.Node)) < len(link) })
	}
	return o
}
