package jetstream

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/internal/refuse"
	"github.com/conform/conform/internal/natswire"
)

func (v *vetter) clustered() bool { return v.nodes > 1 }

// hasQuorum is about every stream.
func (v *vetter) hasQuorum() bool {
	unserved := func(s declared) bool { return !v.outages.MustServe(s.Replicas, v.harmed) }
	return !v.outages.Any() || !v.lost && !slices.ContainsFunc(v.streams, unserved)
}

// settle follows each step. A driver reads the streams whenever it can.
func (v *vetter) settle() {
	if v.busy = v.busy && !v.hasLostMajority(); v.hasQuorum() && !v.busy {
		v.harmed = slices.DeleteFunc(slices.Clone(v.harmed), func(node string) bool { return !v.outages.Involves(node) })
		v.overlapping, v.gambled = 0, 0
	}
}

func (v *vetter) hasLostMajority() bool { return slices.ContainsFunc(v.streams, v.isHarmed) }

func (v *vetter) isHarmed(s declared) bool {
	return 2*len(v.harmed) > s.Replicas || slices.Contains(v.harmed, All)
}

func (s Stream) inMemory() bool { return s.Storage == natswire.StorageMemory }

func (v *vetter) canStepDown() error {
	return refuse.If(v.clustered() && v.stream.Replicas == 1, "a single replica in a cluster has nobody to give way to")
}

func isNamed(node string) bool { return node != Leader && node != Follower && node != All }

func (v *vetter) fault(step conformance.Step) (isFault bool, err error) {
	switch step := step.(type) {
	case Crash:
		err = v.takeDown(step.Node)
	case Restart:
		err = v.takeDown(step.Node)
	case PowerLoss:
		err = cmp.Or(v.takeDown(step.Node), v.losePower(step.Node))
	case Stop:
		if err = v.takeDown(step.Node); err == nil && step.PowerLoss {
			err = v.losePower(step.Node)
		}
	case Upgrade:
		v.upgraded, err = true, v.takeDown(step.Node)
	case Downgrade:
		err = cmp.Or(refuse.If(!v.upgraded, "no node has been upgraded"), v.takeDown(step.Node))
	case Start:
		err = canBringBack(step.Node, v.outages.Stopped, "stopped")
	case Pause:
		err = cmp.Or(v.strike(step.Node), v.keepsMemory())
	case Resume:
		err = canBringBack(step.Node, v.outages.Paused, "paused")
	case Partition:
		err = v.partition(step)
	case Heal:
		err = canBringBack(step.Node, slices.DeleteFunc(slices.Clone(nodeWords), func(node string) bool { return !v.outages.IsPartitioned(node) }), "cut off")
	case Damage:
		err = v.damage(step.Node)
	case Sync:
	default:
		return false, nil
	}
	v.outages = v.outages.After(step)
	return true, err
}

var nodeWords = []string{"n1", "n2", "n3", "n4", "n5", Leader, Follower}

// name refuses a node that the scenario lacks, or that could not be told from another.
func (v *vetter) name(node string) error {
	role := slices.IndexFunc(nodeWords, func(word string) bool { return !isNamed(word) && v.outages.Involves(word) })
	switch {
	case !v.clustered() && isNamed(node) && node != "n1":
		return errors.New("a stream with one replica runs on a lone server, n1; give it replicas=3")
	case isNamed(node) && int(node[1]-'0') > v.nodes:
		return fmt.Errorf("the cluster has no %s; give the stream replicas=5", node)
	case node == Follower && v.stream.Replicas == 1:
		return errors.New("a stream with one replica has no follower; give it replicas=3")
	case v.outages.Involves(node), node == All:
		return nil
	case isNamed(node) && role >= 0:
		return fmt.Errorf("%s may be the %s, which is out; name the nodes n1, n2 and n3 throughout, or give roles after names", node, nodeWords[role])
	case node == Leader && !v.hasQuorum():
		return errors.New("too many nodes are out for the stream to have a leader; name a node")
	}
	return refuse.If(!isNamed(node) && len(v.outages.Out()) == v.nodes, "every node is out")
}

// strike is for a fault that needs a node's process.
func (v *vetter) strike(node string) error {
	v.faulted = true
	switch silent := slices.Concat(v.outages.Stopped, v.outages.Paused); {
	case slices.Contains(v.outages.Stopped, node):
		return fmt.Errorf("%s is stopped", node)
	case slices.Contains(silent, node):
		return fmt.Errorf("%s is paused", node)
	case len(silent) > 0 && (node == All || slices.Contains(silent, All) || !v.clustered()):
		return errors.New("start or resume the nodes first")
	}
	return v.name(node)
}

func (v *vetter) takeDown(node string) error {
	inMemory := slices.ContainsFunc(v.streams, declared.inMemory)
	v.lost = len(v.outages.Stopped) > 0 && inMemory
	return cmp.Or(
		v.strike(node),
		refuse.If(inMemory && (v.busy || len(v.outages.Paused)+len(v.outages.CutOff)+len(v.outages.Links) > 0), mixesMemory),
		refuse.If(slices.ContainsFunc(v.streams, func(s declared) bool { return s.copied && s.inMemory() }), "a stream that others copy must be on file to go through a fault"),
	)
}

const mixesMemory = "a stream in memory cannot lose a node while others are paused or cut off, or requests are outstanding"

func (v *vetter) keepsMemory() error {
	return refuse.If(len(v.outages.Stopped) > 0 && slices.ContainsFunc(v.streams, declared.inMemory), mixesMemory)
}

func (v *vetter) partition(step Partition) error {
	v.faulted = true
	switch {
	case !v.clustered():
		return errors.New("a lone server has no others to be cut off from; give the stream replicas=3")
	case slices.Contains(v.outages.CutOff, step.Node) || step.From != "" && v.outages.Parts(step.Node, step.From):
		return fmt.Errorf("%s is cut off already", step.Node)
	case step.From != "" && (step.From == step.Node || isNamed(step.From) != isNamed(step.Node)):
		return errors.New("a link lies between two named nodes, or between leader and follower")
	case !v.outages.Answers(All):
		return errors.New("start or resume the nodes first")
	}
	return cmp.Or(v.name(step.Node), v.name(cmp.Or(step.From, step.Node)), v.keepsMemory())
}

func (v *vetter) losePower(node string) error {
	if v.syncs {
		return nil
	}
	return cmp.Or(v.harm(node), refuse.If(slices.ContainsFunc(v.streams, func(s declared) bool { return v.isHarmed(s) && (s.copied || s.IsCopy()) }),
		"nothing is promised of a copy once a majority has lost what it had not synced; start with server sync-interval=always"))
}

func (v *vetter) damage(node string) error {
	stopped := slices.Contains(v.outages.Stopped, node) || slices.Contains(v.outages.Stopped, All) && isNamed(node)
	return cmp.Or(
		refuse.If(!stopped, node+" must be stopped first"),
		v.name(node), v.harm(node),
		refuse.If(v.hasLostMajority(), "nothing is promised unless a majority of each stream's replicas keeps its disks"),
	)
}

func (v *vetter) harm(node string) error {
	v.harmed = union(v.harmed, []string{node})
	return refuse.If(slices.ContainsFunc(v.streams, func(s declared) bool { return s.placed != nil }), "a consumer with replicas of its own may have its only disk on that node")
}

func (v *vetter) replace(node string) error {
	return cmp.Or(
		refuse.If(v.stream.Replicas == 1 || v.stream.Replicas == v.nodes, "needs a stream with replicas=3, and spare nodes; start with server nodes=5"),
		refuse.If(v.stream.placed != nil, "a consumer with replicas of its own may have its only one on that node"), v.name(node),
		refuse.If(v.outages.Any(), "the new replica is empty, so with a node out no majority need form; bring every node back first"),
	)
}

func canBringBack(node string, out []string, state string) error {
	switch {
	case len(out) == 0:
		return errors.New("no node is " + state)
	case node != "" && node != All && !slices.Contains(out, node):
		return fmt.Errorf("%s is not what was %s (%s)", node, state, strings.Join(out, ", "))
	}
	return nil
}
