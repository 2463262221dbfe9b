package jetstream

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/conform/conform/conformance/internal/refuse"
	"github.com/conform/conform/internal/natswire"
)

func (v *vetter) clustered() bool { return v.nodes > 1 }

// hasQuorum is about every stream, and takes each stopped node to hold a replica.
func (v *vetter) hasQuorum() bool {
	outvoted := func(s declared) bool { return 2*len(v.stopped) >= s.Replicas }
	return len(v.stopped) == 0 || v.stopped[0] != All && !v.lost && !slices.ContainsFunc(v.streams, outvoted)
}

// Each such publish leaves its outcome open, so there is only one in an outage.
func (v *vetter) publishWithoutQuorum(step Publish) error {
	if v.nodes != clusterSize || len(v.streams) > 1 || len(v.stopped) != clusterSize-1 || v.stream.Replicas == 1 || v.stream.inMemory() {
		return errNoQuorum
	}
	if v.gambled || step.Count > 1 {
		return errors.New("only one message may be published while two nodes are stopped; start one first")
	}
	v.gambled = true
	return v.request(step)
}

func (s Stream) inMemory() bool { return s.Storage == natswire.StorageMemory }

func (v *vetter) canStepDown() error {
	return refuse.If(v.clustered() && v.stream.Replicas == 1, "a single replica in a cluster has nobody to give way to")
}

func isNamed(node string) bool { return node != Leader && node != Follower && node != All }

func (v *vetter) canTakeDown(node string) error {
	v.faulted = true
	v.lost = len(v.stopped) > 0 && slices.ContainsFunc(v.streams, declared.inMemory)
	switch {
	case !v.clustered() && isNamed(node) && node != "n1":
		return errors.New("a stream with one replica runs on a lone server, n1; give it replicas=3")
	case isNamed(node) && int(node[1]-'0') > v.nodes:
		return fmt.Errorf("the cluster has no %s; give the stream replicas=5", node)
	case node == Follower && v.stream.Replicas == 1:
		return errors.New("a stream with one replica has no follower; give it replicas=3")
	case slices.Contains(v.stopped, node):
		return fmt.Errorf("%s is stopped", node)
	case len(v.stopped) > 0 && (!isNamed(node) || !isNamed(v.stopped[0])):
		return errors.New("while a node is stopped, both it and this one must be named n1, n2 or n3")
	case slices.ContainsFunc(v.streams, func(s declared) bool { return s.copied && s.inMemory() }):
		return errors.New("a stream that others copy must be on file to go through a fault")
	}
	return nil
}

func (v *vetter) stop(node string) error {
	err := v.canTakeDown(node)
	v.stopped = append(slices.Clone(v.stopped), node)
	return err
}

func (v *vetter) start(node string) error {
	at := slices.Index(v.stopped, node)
	v.gambled = false
	switch {
	case len(v.stopped) == 0:
		return errors.New("no node is stopped")
	case node == "" || node == All:
		v.stopped = nil
	case at < 0:
		return fmt.Errorf("%s is not what was stopped (%s)", node, strings.Join(v.stopped, ", "))
	default:
		v.stopped = slices.Delete(slices.Clone(v.stopped), at, at+1)
	}
	return nil
}
