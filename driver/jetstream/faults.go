package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/driver/target"
)

// Stopper is a Cluster that can shut a node down cleanly.
type Stopper interface {
	Cluster
	// Stop returns once the node is gone.
	Stop(ctx context.Context, node int) error
}

// Pauser is a Cluster that can freeze a node, so that it keeps its connections
// and reads none. Kill and Close must work on a paused node.
type Pauser interface {
	Cluster
	Pause(ctx context.Context, node int) error
	Resume(ctx context.Context, node int) error
}

// Partitioner is a Cluster that can hold up all traffic between two nodes, if its
// Setup asked for Links.
type Partitioner interface {
	Cluster
	// Link is told of every pair after each change, also of those that stay as they are.
	Link(ctx context.Context, a, b int, up bool) error
}

// PowerCutter is a Cluster that knows what its nodes have synced, if its Setup
// asked for Disks.
type PowerCutter interface {
	Cluster
	// CutPower is Kill, and then drops what the node had written and not synced.
	CutPower(ctx context.Context, node int) error
	// WriteBack syncs all that every node has written.
	WriteBack(ctx context.Context) error
	// SyncsAlways reports whether the servers are set to sync every write.
	SyncsAlways() bool
}

// Damager is a Cluster that can change the files of a stopped node.
type Damager interface {
	Cluster
	// Damage is given both File and How, and returns the paths that it has changed.
	// That of a block has its stream's name for one of its folders.
	Damage(ctx context.Context, node int, damage js.Damage) (paths []string, err error)
}

// Upgrader is a Cluster with two releases, whose nodes start on the first.
type Upgrader interface {
	Stopper
	// Install chooses the release that a stopped node starts on next, 0 or 1.
	Install(ctx context.Context, node, release int) error
}

// Hampered is a Cluster that has the methods for a fault which it cannot always make.
type Hampered interface {
	// Hampers returns why a need cannot be met on this system, or nil.
	Hampers(need target.Need) error
}

// What the faults need of a Cluster.
const (
	kills          target.Need = "a node that the kit can kill and start"
	CleanShutdowns target.Need = "a node that the kit can shut down cleanly and start"
	Pauses         target.Need = "a node that the kit can pause"
	partitions     target.Need = "a cluster whose links the kit can cut"
	PowerLosses    target.Need = "a node whose syncs the kit can watch"
	damages        target.Need = "a node whose files the kit can change"
	TwoReleases    target.Need = "two releases"
)

func is[C Dialer](cluster Dialer) bool { _, ok := cluster.(C); return ok }

func faultsOfferedBy(cluster Dialer) target.Needs {
	offers := target.Needs{}.With(kills, is[Cluster](cluster)).With(CleanShutdowns, is[Stopper](cluster)).With(Pauses, is[Pauser](cluster)).
		With(partitions, is[Partitioner](cluster)).With(PowerLosses, is[PowerCutter](cluster)).With(damages, is[Damager](cluster)).With(TwoReleases, is[Upgrader](cluster))
	return slices.DeleteFunc(offers, func(need target.Need) bool { return hampers(cluster, need) != nil })
}

func hampers(cluster Dialer, need target.Need) error {
	if hampered, ok := cluster.(Hampered); ok {
		return hampered.Hampers(need)
	}
	return nil
}

// fault is what a step does to the servers.
type fault struct {
	need target.Need
	// names are the nodes as the step gives them. None stands for every node that it applies to.
	names []string
	// what says in a trace what became of them.
	what string
	// arm, if not nil, prepares the proof that it struck, and strike ends with that proof.
	arm    func(ctx context.Context, s *Servers, nodes []int) (proof, error)
	strike func(ctx context.Context, s *Servers, nodes []int) error
	// leaves returns the step that gives the outages afterwards, for one node.
	leaves func(node string) conformance.Step

	// A fault that mends does not wait for the streams first, and one that is inflight
	// not even for the latest request.
	mends, inflight bool
	// One that endsProcess may be abrupt, and may lose power too.
	endsProcess, abrupt, losesPower bool
}

type missedError struct{ error }

// Missed is a Cluster's error for a fault that did not strike as it should. The
// scenarios of the batch are then inconclusive.
func Missed(cause error) error { return missedError{cause} }

func faultOf(step conformance.Step) (fault, bool) {
	switch step := step.(type) {
	case js.Crash:
		return kill(step.Node, step.Inflight).andBack(), true
	case js.Restart:
		return shutdown(step.Node, step.Inflight).andBack(), true
	case js.PowerLoss:
		return cutPower(step.Node, step.Inflight).andBack(), true
	case js.Stop:
		f := shutdown(step.Node, step.Inflight)
		if step.PowerLoss {
			f = cutPower(step.Node, step.Inflight)
		} else if step.Kill {
			f = kill(step.Node, step.Inflight)
		}
		f.leaves = func(node string) conformance.Step { return js.Stop{Node: node} }
		return f, true
	case js.Start:
		return fault{
			need: kills, names: given(step.Node), what: "started", mends: true, strike: start,
			leaves: func(node string) conformance.Step { return js.Start{Node: node} },
		}, true
	case js.Upgrade:
		return install(step.Node, 1, "upgraded"), true
	case js.Downgrade:
		return install(step.Node, 0, "downgraded"), true
	case js.Pause:
		return fault{
			need: Pauses, names: []string{step.Node}, what: "paused", arm: witnessSilence, strike: onEach(Pauser.Pause),
			leaves: func(node string) conformance.Step { return js.Pause{Node: node} },
		}, true
	case js.Resume:
		return fault{
			need: Pauses, names: given(step.Node), what: "resumed", mends: true, strike: onEach(Pauser.Resume),
			leaves: func(node string) conformance.Step { return js.Resume{Node: node} },
		}, true
	case js.Partition:
		return partition(step), true
	case js.Heal:
		return fault{
			need: partitions, names: given(step.Node), what: "joined again", mends: true, strike: relink,
			leaves: func(node string) conformance.Step { return js.Heal{Node: node} },
		}, true
	case js.Damage:
		return damage(step), true
	case js.Sync:
		return fault{need: PowerLosses, names: []string{js.All}, what: "synced", strike: writeBack}, true
	}
	return fault{}, false
}

func given(node string) []string {
	if node == "" || node == js.All {
		return nil
	}
	return []string{node}
}

// onEach takes a method of the interface by which a cluster offers a fault.
func onEach[C Dialer](act func(C, context.Context, int) error) func(context.Context, *Servers, []int) error {
	return func(ctx context.Context, s *Servers, nodes []int) error {
		return s.onEach(nodes, func(node int) error { return act(s.Cluster.(C), ctx, node) })
	}
}

func kill(node string, inflight bool) fault {
	return fault{need: kills, names: []string{node}, what: "killed", strike: onEach(Cluster.Kill), inflight: inflight, endsProcess: true, abrupt: true}
}

func shutdown(node string, inflight bool) fault {
	return fault{need: CleanShutdowns, names: []string{node}, what: "shut down cleanly", strike: onEach(Stopper.Stop), inflight: inflight, endsProcess: true}
}

func cutPower(node string, inflight bool) fault {
	f := kill(node, inflight)
	f.need, f.what, f.strike, f.losesPower = PowerLosses, "lost power", onEach(PowerCutter.CutPower), true
	return f
}

func (f fault) andBack() fault {
	down := f.strike
	f.what += " and started again"
	f.strike = func(ctx context.Context, s *Servers, nodes []int) error {
		if err := down(ctx, s, nodes); err != nil {
			return err
		}
		return start(ctx, s, nodes)
	}
	return f
}

// start is an upgrade on a target with two releases, unless the scenario has its own.
func start(ctx context.Context, s *Servers, nodes []int) error {
	if s.upgradesUnasked {
		return s.startOn(ctx, nodes, 1)
	}
	return onEach(Cluster.Start)(ctx, s, nodes)
}

func install(node string, release int, what string) fault {
	f := shutdown(node, false)
	down := f.strike
	f.need, f.what = TwoReleases, what
	f.strike = func(ctx context.Context, s *Servers, nodes []int) error {
		if err := down(ctx, s, nodes); err != nil {
			return err
		}
		return s.startOn(ctx, nodes, release)
	}
	return f
}

func (s *Servers) startOn(ctx context.Context, nodes []int, release int) error {
	return s.onEach(nodes, func(node int) error {
		s.releaseOf[node] = release
		if err := cmp.Or(s.Cluster.(Upgrader).Install(ctx, node, release), s.Cluster.(Cluster).Start(ctx, node)); err != nil || s.releases == nil {
			return err
		}
		aside := s.aside(ctx)
		defer aside.hangUp()
		greeting, err := aside.greet(node, deafLimit)
		if err == nil && greeting.Version != s.releases[release] {
			return missedError{fmt.Errorf("%s runs %.40q, not %s", nodeNames[node], greeting.Version, s.releases[release])}
		}
		return err
	})
}

func partition(step js.Partition) fault {
	if step.From == "" {
		return fault{
			need: partitions, names: []string{step.Node}, what: "cut off", arm: witnessSeparation, strike: relink,
			leaves: func(node string) conformance.Step { return js.Partition{Node: node} },
		}
	}
	return fault{need: partitions, names: []string{step.Node, step.From}, what: "cut off from each other", arm: witnessSeparation, strike: relink}
}

// relink makes the links what the outages say.
func relink(ctx context.Context, s *Servers, _ []int) (err error) {
	for a := range s.Nodes {
		for b := range a {
			err = cmp.Or(err, s.Cluster.(Partitioner).Link(ctx, a, b, !s.outages.Parts(nodeNames[a], nodeNames[b])))
		}
	}
	return err
}

func damage(step js.Damage) fault {
	step.File, step.How = cmp.Or(step.File, "block"), cmp.Or(step.How, "flip")
	return fault{
		need: damages, names: []string{step.Node}, what: fmt.Sprintf("damaged (%s, %s)", step.File, step.How), mends: true,
		strike: func(ctx context.Context, s *Servers, nodes []int) (err error) {
			if s.damaged, err = s.Cluster.(Damager).Damage(ctx, nodes[0], step); err == nil && len(s.damaged) == 0 {
				return missedError{fmt.Errorf("%s has no %s to damage", nodeNames[nodes[0]], strings.Replace(step.File, "all", "file", 1))}
			}
			return err
		},
	}
}

func writeBack(ctx context.Context, s *Servers, _ []int) error {
	return s.Cluster.(PowerCutter).WriteBack(ctx)
}
