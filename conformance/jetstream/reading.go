package jetstream

import (
	"fmt"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
)

// Plausible reports whether the leader's counters fit a possible state. If
// not, it takes a reading to tell what is wrong.
func (j *Judge) Plausible(counters Counters) bool {
	return !j.inFlux() && slices.ContainsFunc(j.worlds, func(w *world) bool { return w.counterFault(counters) == nil })
}

// Assess says whether a reading is worth repeating. What it finds wrong whatever
// the next reading shows, it keeps for Conclude.
func (j *Judge) Assess(reading Reading) Standing {
	defer conformance.Log(j.history, assessed{reading})()
	inFlux, held := j.inFlux(), j.worlds
	j.worlds, _ = j.guidedBy(reading)
	defer func() { j.worlds = held }()
	w, faults := j.closest(reading)
	for _, replica := range reading.Replicas {
		// A reading that spans a change need fit no state at all.
		if inFlux && len(faults) > 0 {
			break
		}
		if fault := j.sightCopy(replica, w); fault != nil {
			fault.Frames = j.deliveriesOf(replica)
			j.suspect(fault)
		}
	}
	switch {
	case j.impasse != nil:
		return Wrong
	case len(faults) == 0 && !w.isExpiring(j.now):
		j.suspect(j.times.sightCounters(w, reading.Counters))
		return Right
	case slices.ContainsFunc(faults, func(v verdict) bool { return v.rule == replicasCatchUp || v.rule == copiesCatchUp }):
		return Behind
	case inFlux:
		return Trailing
	}
	return Wrong
}

// guidedBy returns the worlds as they are if the stream has changed by itself in
// the way that a reading suggests, as far as that is legal.
func (j *Judge) guidedBy(reading Reading) (guided []*world, whole bool) {
	if j.impasse, whole = nil, true; !j.inFlux() || len(reading.Replicas) == 0 {
		return j.worlds, whole
	}
	shown := map[uint64]Message{}
	for _, message := range reading.leader().Messages {
		shown[message.Seq] = message
	}
	worlds := j.worlds
	if j.unsynced {
		worlds = j.rewind(reading, shown)
	} else if j.episode.open {
		worlds, whole = j.linearize(reading, shown)
	}
	for _, w := range worlds {
		guided = append(guided, w.clone().follow(shown, reading.Counters.LastSeq, j.now)...)
	}
	for _, w := range guided {
		w.expireAs(shown, reading.Counters.LastSeq, j.now)
	}
	return guided, whole
}

func (r Reading) leader() Replica {
	if len(r.Replicas) == 0 {
		return Replica{}
	}
	return r.Replicas[max(0, slices.IndexFunc(r.Replicas, func(replica Replica) bool { return replica.Leader }))]
}

// Conclude judges a reading that waiting will not improve.
func (j *Judge) Conclude(reading Reading) {
	defer conformance.Log(j.history, concluded{reading})()
	// Some possible states are missing.
	if j.lostTrack {
		return
	}
	var whole bool
	j.worlds, whole = j.guidedBy(reading)
	w, faults := j.closest(reading)
	j.exercise(w, reading)
	if j.vague = j.vague || !whole; j.impasse != nil {
		faults = []verdict{*j.impasse}
	}
	if len(faults) > 0 && j.rewound && j.unsynced && slices.ContainsFunc(reading.leader().Messages, func(m Message) bool { return !j.everHeld(m) }) {
		j.loseTrack("a second power loss brought back too much of what the first had lost")
		return
	}
	if len(faults) > 0 && !j.episode.open && j.hasStragglers() && reading.Counters.LastSeq > w.lastSeq {
		j.loseTrack(stragglerUnknown)
		return
	}
	if len(faults) > 0 && w.guessed {
		j.loseTrack("too many messages were gone too soon")
		return
	}
	if len(faults) > 0 && w.mayCopyRepeat() && reading.Counters.LastSeq > w.lastSeq {
		j.loseTrack(repeatUnknown)
		return
	}
	if late := w.overdueFault(j.now); len(faults) == 0 && late != nil {
		faults = []verdict{*late}
	}
	if len(faults) > 0 && j.impasse == nil && j.eachReplicaPossible(reading) {
		faults = []verdict{disagreement(reading)}
	}
	for _, fault := range faults {
		fault.Frames = slices.Concat(j.landmarks, fault.Frames)
		j.fail(fault)
	}
	if j.dispute != nil && len(faults) == 0 {
		j.fail(*j.dispute)
	}
	if j.Done() {
		return
	}
	j.endEpisode()
	j.endRewinding(w)
	fitting := slices.DeleteFunc(j.worlds, func(w *world) bool { return len(w.faultsIn(reading)) > 0 })
	for _, w := range fitting {
		w.confirmRemovals()
	}
	j.adopt(fitting)
	j.calm = j.leader != "" && !slices.ContainsFunc(j.worlds, func(w *world) bool { return len(w.pending)+len(w.stragglers) > 0 })
	j.observe("the stream", fmt.Sprintf("%s, last sequence %d", describeSeqs(seqsOf(w.messages())), reading.Counters.LastSeq))
}

func (j *Judge) exercise(w *world, reading Reading) {
	note := func(rule *conformance.Rule, hadWork bool) {
		if hadWork {
			j.history.Exercise(rule)
		}
	}
	note(countersAgree, true)
	note(linearizable, len(j.episode.operations) > 1)
	note(losesOnlyTail, j.unsynced)
	note(sequencesAdvance, w.lastSeq > 0)
	note(noLostMessage, w.count > 0)
	note(noOverPurge, len(w.purges) > 0)
	note(noResurrection, w.removals() > 0)
	note(noEarlyRemoval, len(w.entries) > 0 && (w.config.hasRetention() || w.config.hasLifetimes()))
	note(removalsHappen, w.removals() > 0 && w.config.hasRetention() || w.hasExpired())
	note(markersPlaced, w.config.MarkerTTL > 0 && w.hasExpired())
	note(copiesMatch, w.config.IsCopy() && len(w.entries) > 0)
	note(copiesCatchUp, w.config.IsCopy() && len(w.entries) > 0)
	note(limitsHold, w.config.MaxMsgs > 0 || w.config.MaxMsgsPerSubject > 0 || w.config.MaxBytes > 0)
	note(timestampsHold, w.count > 0 && j.name != "")
	note(replicasAgree, len(reading.Replicas) > 1)
	note(replicasCatchUp, len(reading.Replicas) > 1)
}

// closest returns the world that the reading fits best, and how it does not.
func (j *Judge) closest(reading Reading) (best *world, faults []verdict) {
	for _, w := range j.worlds {
		these := w.faultsIn(reading)
		if best == nil || len(these) < len(faults) || len(these) == len(faults) && len(faults) > 0 && w.distance(reading) < best.distance(reading) {
			best, faults = w, these
		}
	}
	return best, faults
}

// distance counts the messages that the replicas lack or have too many. One that
// was never stored in this world outweighs all others.
func (w *world) distance(reading Reading) (messages int) {
	for _, replica := range reading.Replicas {
		messages += len(without(w.messages(), replica.Messages))
		for _, extra := range without(replica.Messages, w.messages()) {
			if messages++; extra.Seq > w.lastSeq {
				messages += maxMessages
			}
		}
	}
	return messages
}

// eachReplicaPossible reports whether the replicas differ although each of
// them, all caught up, could be right on its own.
func (j *Judge) eachReplicaPossible(reading Reading) bool {
	differ := false
	for _, replica := range reading.Replicas {
		differ = differ || !slices.Equal(replica.Messages, reading.Replicas[0].Messages)
		if !replica.Current || !j.unsynced && !slices.ContainsFunc(j.worlds, func(w *world) bool { return slices.Equal(w.messages(), replica.Messages) }) {
			return false
		}
	}
	return differ
}

func disagreement(reading Reading) verdict {
	copies := make([]string, len(reading.Replicas))
	for i, replica := range reading.Replicas {
		copies[i] = replica.Node + " holds " + describeSeqs(seqsOf(replica.Messages))
	}
	return verdict{replicasAgree, conformance.Finding{
		Message: "the replicas settled an open outcome differently", Expected: "the same messages on every replica", Actual: strings.Join(copies, ", "),
	}}
}

// faultsIn looks at the counters only if the contents are right, since wrong
// contents make them differ too.
func (w *world) faultsIn(reading Reading) (faults []verdict) {
	if fault := w.lagFault(reading); fault != nil {
		return []verdict{*fault}
	}
	for _, replica := range reading.Replicas {
		if !slices.Equal(replica.Messages, w.messages()) || !replica.Current {
			faults = append(faults, w.copyFault(replica))
		}
	}
	if !slices.Equal(reading.leader().Messages, w.messages()) && slices.ContainsFunc(reading.Replicas, func(r Replica) bool { return !r.Current }) {
		// No follower is to blame for not catching up with a leader that is wrong.
		return slices.DeleteFunc(faults, func(fault verdict) bool { return fault.rule == replicasCatchUp })
	}
	if faults != nil {
		return faults
	}
	if fault := w.counterFault(reading.Counters); fault != nil {
		fault.Frames = reading.CounterFrames
		return []verdict{*fault}
	}
	for _, replica := range reading.Replicas {
		if fault := numberingFault(replica, false); fault != nil {
			return []verdict{*fault}
		}
	}
	return nil
}

func (w *world) copyFault(replica Replica) verdict {
	rule, message := w.diagnose(replica)
	return verdict{rule, conformance.Finding{
		Message:  "replica " + replica.Node + " " + message,
		Expected: describeSeqs(seqsOf(w.messages())) + " on every replica",
		Actual:   describeSeqs(seqsOf(replica.Messages)) + " on " + replica.Node,
		Frames:   replica.Frames,
	}}
}

// diagnose names the gravest thing that is wrong with a replica.
func (w *world) diagnose(replica Replica) (*conformance.Rule, string) {
	missing, extra := without(w.messages(), replica.Messages), without(replica.Messages, w.messages())
	if !replica.Leader && (!replica.Current || (len(missing) > 0 && missing[0].Seq > replica.Reached)) {
		return replicasCatchUp, "does not catch up with the leader"
	}
	if rule, message := w.diagnoseCopy(missing, extra); rule != nil {
		return rule, message
	}
	for _, message := range extra {
		twin := slices.IndexFunc(w.messages(), func(m Message) bool { return m.Body == message.Body && m.Subject == message.Subject })
		if twin >= 0 && w.messages()[twin].Seq != message.Seq && w.removalOf(message.Seq) == nil && message.Body != "" {
			return sequencesAdvance, fmt.Sprintf("holds the publish of sequence %d as sequence %d", w.messages()[twin].Seq, message.Seq)
		}
	}
	if len(missing) > 0 {
		return w.diagnoseMissing(missing, replica)
	}
	if len(extra) == 0 {
		return sequencesAdvance, "delivers its messages twice or out of order"
	}
	removed := w.removalOf(extra[0].Seq)
	switch {
	case !w.everHeld(extra[0]) && isMarker(extra[0]):
		return markersPlaced, "holds " + describeMessage(extra[0]) + ", a marker that nothing called for"
	case removed == nil || !w.everHeld(extra[0]):
		return replicasAgree, "holds " + describeMessage(extra[0]) + ", which nobody published"
	case removed.unseen:
		return removalsHappen, fmt.Sprintf("keeps %s, which should have been removed by %s", nameSeqs(extra[:1]), removed.by)
	case removed.isLimit && removed.faults == w.faults:
		return limitsHold, fmt.Sprintf("holds %s, which %s should have evicted", nameSeqs(extra[:1]), removed.by)
	}
	return noResurrection, fmt.Sprintf("holds %s, which was removed by %s", nameSeqs(extra[:1]), removed.by)
}

func (w *world) diagnoseMissing(missing []Message, replica Replica) (*conformance.Rule, string) {
	if isMarker(missing[0]) {
		return markersPlaced, "lacks the marker that is due as " + nameSeqs(missing[:1])
	}
	if at := slices.IndexFunc(replica.Messages, func(m Message) bool { return m.Seq == missing[0].Seq }); at >= 0 {
		return noLostMessage, fmt.Sprintf("holds %s in place of %s", describeMessage(replica.Messages[at]), describeMessage(missing[0]))
	}
	if purge, blamed := w.purgeThatSpared(missing[0]); blamed {
		return noOverPurge, fmt.Sprintf("is missing %s, which %s should have spared", nameSeqs(missing), quoted(purge.Purge))
	}
	if keeper := w.keeperOf(missing[0].Seq); keeper != "" {
		return noEarlyRemoval, fmt.Sprintf("is missing %s, although %s", nameSeqs(missing), keeper)
	}
	return noLostMessage, fmt.Sprintf("is missing %s, which nothing removed", nameSeqs(missing))
}

// without returns the messages of all that are not among some.
func without(all, some []Message) (rest []Message) {
	excluded := make(map[Message]bool, len(some))
	for _, message := range some {
		excluded[message] = true
	}
	for _, message := range all {
		if !excluded[message] {
			rest = append(rest, message)
		}
	}
	return rest
}
