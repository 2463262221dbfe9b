package jetstream

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/internal/refuse"
)

const (
	maxClients     = 16
	maxOverlapping = 200
	// Each request that no majority can get takes a second.
	maxGambled = 8
)

// send decides whether a request can be made now. One that cannot overlap others
// waits for them first.
func (v *vetter) send(step conformance.Step, sender Sender) error {
	if sender.Client != "" {
		v.clients = union(v.clients, []string{sender.Client})
		if err := cmp.Or(vetName(sender.Client), refuse.If(len(v.clients) > maxClients, fmt.Sprint("more clients in one scenario than the limit of ", maxClients))); err != nil {
			return err
		}
	}
	if sender.Via != "" {
		if err := cmp.Or(v.name(sender.Via), refuse.If(!v.outages.Answers(sender.Via), sender.Via+" is stopped or paused")); err != nil {
			return err
		}
	}
	apart := slices.Contains(v.outages.CutOff, sender.Via)
	if !MayOverlap(step) {
		v.busy = false
		if !v.hasQuorum() {
			return errNoQuorum
		}
		return refuse.If(sender.Async || apart, "the kit must know this step's outcome, so it cannot be async, or go to a node that is cut off")
	}
	if v.busy = v.busy || sender.Async; !v.busy && !apart && v.hasQuorum() {
		return nil
	}
	return v.overlap(step, apart)
}

// overlap is for a request that is judged together with others, at the next reading.
func (v *vetter) overlap(step conformance.Step, apart bool) error {
	publish, isPublish := step.(Publish)
	pull, _ := step.(Pull)
	_, stepsDown := step.(Stepdown)
	count := max(publish.Count, 1)
	if unserved := !v.outages.MayServe(v.stream.Replicas); unserved || apart {
		if v.gambled += count; unserved && !apart && (!isPublish || v.stream.Replicas == 1 || !v.outages.Answers(All) || len(v.outages.Stopped)+len(v.outages.Paused) == v.nodes) {
			return errNoQuorum
		}
	}
	v.overlapping += count
	switch s := v.stream; {
	case v.lost && v.outages.Any(), v.hasLostMajority(), stepsDown && (apart || !v.hasQuorum()):
		return errNoQuorum
	case v.gambled > maxGambled:
		return fmt.Errorf("only %d requests may be sent where no majority can get them; start one node first, or heal or resume it", maxGambled)
	case v.overlapping > maxOverlapping:
		return fmt.Errorf("more requests than the limit of %d overlap; await them first, with a majority in service", maxOverlapping)
	case slices.Contains(s.pushed, pull.Name):
		return errors.New("a push consumer is listened to only while no other request is under way, and a majority must answer")
	case s.copied || s.IsCopy() || s.hasLifetimes():
		return errors.New("requests to a copy, its origin or a stream whose messages expire go one at a time, and to a majority")
	case s.hasRetention() && (s.MaxMsgs+s.MaxMsgsPerSubject+s.MaxBytes > 0 || !ignoresContents(step)):
		return errors.New("retention removes messages in its own time, so with it only pulls, acks and plain publishes may overlap, under no limit")
	}
	return nil
}

func ignoresContents(step conformance.Step) bool {
	switch step := step.(type) {
	case Purge, Delete:
		return false
	case Publish:
		return step.Rollup == "" && step.ExpectLastSubjectSeq == nil
	}
	return true
}
