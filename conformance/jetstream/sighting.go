package jetstream

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
)

// A reading that is wrong is repeated, so that a lasting fault is described as
// such. This file decides which wrong sightings count even if the next is right.

// exact reports whether the leader can have no excuse. In a cluster, one that is
// new, or recovers, may answer before it has applied all that is committed.
func (j *Judge) exact() bool { return (!j.clustered || j.calm) && !j.inFlux() }

// inFlux reports whether the stream may be changing by itself.
func (j *Judge) inFlux() bool {
	return j.AwaitsReading() || slices.ContainsFunc(j.worlds, func(w *world) bool {
		return w.trailing || w.isExpiring(j.now) || w.hasSpare() || slices.ContainsFunc(w.links, link.isBehind)
	})
}

func (j *Judge) suspect(fault *verdict) {
	if fault == nil || j.dispute != nil {
		return
	}
	if j.dispute = fault; fault.Frames == nil {
		fault.Frames = j.history.Latest(2, nil)
	}
}

// Opened judges the reply that created the stream. Until it is called, names,
// statuses and timestamps are not judged.
func (j *Judge) Opened(creation Creation) {
	defer conformance.Log(j.history, opened{creation})()
	w := j.worlds[0]
	w.prefixSize = creation.PrefixSize
	w.configure(w.config, creation.Config)
	j.name, j.echoes, j.leader, j.calm = creation.Name, []string{w.echo}, "", true
	j.times = timestamps{created: creation.Info.Created, asked: creation.Sent, now: creation.Returned, bySeq: map[uint64]int64{}}
	if j.times.born = j.times.created; w.config.Mirror != "" {
		// A mirror keeps the times of its origin.
		j.times.bySeq, j.times.born = w.links[0].origin.times.bySeq, w.links[0].origin.times.born
	}
	w.stamps = j.times.bySeq
	if j.history.Exercise(settingsHold); w.config.IsCopy() {
		j.suspect(w.settingsFault(creation.Info.Config))
		return
	}
	j.suspect(j.misfit(creation.Info))
}

// Glimpsed takes counters that the driver saw in passing. If it returns false they
// are wrong, and the judge needs a reading to say which rule that breaks.
func (j *Judge) Glimpsed(leader string, counters Counters) bool {
	defer conformance.Log(j.history, glimpsed{leader, counters})()
	if j.clustered && j.leader != "" && leader != j.leader {
		j.handOver()
	}
	switch j.leader = leader; {
	case j.exact():
		j.suspect(j.misfit(counters))
	case !slices.Contains(j.echoes, counters.Config):
		j.suspect(j.worlds[0].settingsFault(counters.Config))
	}
	return j.dispute == nil
}

// misfit returns nil if the counters fit a possible state.
func (j *Judge) misfit(counters Counters) (first *verdict) {
	for _, w := range j.worlds {
		fault := w.counterFault(counters)
		if fault == nil {
			return j.times.sightCounters(w, counters)
		}
		first = cmp.Or(first, fault)
	}
	return first
}

// sightCopy returns what no lag explains in a replica's copy.
func (j *Judge) sightCopy(replica Replica, closest *world) *verdict {
	fits := func(w *world) bool { return slices.Equal(w.messages(), replica.Messages) }
	if slices.ContainsFunc(j.worlds, fits) {
		if fault := numberingFault(replica, !replica.Leader); fault != nil && j.exact() {
			return fault
		}
		return j.times.sightCopy(replica)
	}
	if (j.clustered || replica.Stalled) && j.mayLag(replica) {
		return j.times.sightCopy(replica)
	}
	replica.Leader = true
	fault := closest.copyFault(replica)
	fault.Message += ", in one reading of several"
	return &fault
}

// mayLag reports whether a wrong copy could be an earlier state, or have lost a
// delivery between nodes.
func (j *Judge) mayLag(replica Replica) bool {
	var reached uint64
	for _, message := range replica.Messages {
		if message.Seq <= reached || !j.everHeld(message) {
			return false
		}
		reached = message.Seq
	}
	if !j.exact() || !arrivedWhole(replica) {
		return true
	}
	return !replica.Leader && slices.ContainsFunc(j.worlds, func(w *world) bool {
		missing := without(w.messages(), replica.Messages)
		return len(missing) == 0 || missing[0].Seq > reached
	})
}

func (j *Judge) everHeld(message Message) bool {
	return slices.ContainsFunc(j.worlds, func(w *world) bool { return w.everHeld(message) })
}

func arrivedWhole(replica Replica) bool {
	count := uint64(len(replica.Deliveries))
	if replica.LookedUp {
		return true
	}
	if count == 0 {
		return replica.Announced != nil && *replica.Announced == 0
	}
	last := replica.Deliveries[count-1]
	return last.Number == count && last.Pending == 0
}

// numberingFault checks what a consumer said about a copy that is right. On one
// that is still growing, it cannot tell how many messages will follow.
func numberingFault(replica Replica, growing bool) *verdict {
	wrong := func(what string, expected, actual uint64) *verdict {
		return &verdict{countersAgree, conformance.Finding{
			Message:  fmt.Sprintf("replica %s delivers %s, but with the wrong %s", replica.Node, describeSeqs(seqsOf(replica.Messages)), what),
			Expected: fmt.Sprint(expected), Actual: fmt.Sprint(actual), Frames: replica.Frames,
		}}
	}
	if replica.LookedUp {
		return nil
	}
	count := uint64(len(replica.Deliveries))
	if !growing && replica.Announced != nil && *replica.Announced != count {
		return wrong("num_pending at the start", count, *replica.Announced)
	}
	for i, delivery := range replica.Deliveries {
		switch number := uint64(i + 1); {
		case delivery.Number != number:
			return wrong("consumer sequence", number, delivery.Number)
		case delivery.Attempt != 1:
			return wrong("count of deliveries", 1, delivery.Attempt)
		case !growing && delivery.Pending != count-number:
			return wrong("count of pending messages", count-number, delivery.Pending)
		}
	}
	return nil
}

func (j *Judge) deliveriesOf(replica Replica) []conformance.Message {
	const shown = 3
	word := []byte("." + replica.Consumer + ".")
	return j.history.LatestFrames(shown, func(frame conformance.Frame) bool { return bytes.Contains(frame.Bytes, word) })
}
