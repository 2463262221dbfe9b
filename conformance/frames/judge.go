package frames

import (
	"slices"

	"github.com/conform/conform/conformance"
)

// HostileParty names the hostile client in a history.
const HostileParty = "hostile"

// Answer is what the target made of one write of the hostile client.
type Answer int

// The answers.
const (
	// Unknown means that some request may yet take effect.
	Unknown Answer = iota
	// Accepted means that every request was dealt with, and not all were refused.
	Accepted
	// Refused means that every request was refused, or never arrived in full.
	Refused
)

// Reading is the scenario's data as the bystander sees it.
type Reading struct {
	// Items describe the same things in the same order in every reading.
	Items []string
	// Timed says that some of it will change by itself.
	Timed bool
}

// Judge applies the rules to one scenario.
type Judge struct {
	history *conformance.History
	rules   []*conformance.Rule
	latest  Reading
	// unsettled says that a change can no longer be blamed on the latest write.
	unsettled bool
}

// NewJudge starts from the reading taken before any hostile traffic.
func NewJudge(protocol *conformance.Protocol, history *conformance.History, first Reading) *Judge {
	defer conformance.Log(history, seeded{first})()
	return &Judge{history: history, rules: protocol.Spec, latest: first, unsettled: first.Timed}
}

// Served takes the bystander's reading after a write.
func (j *Judge) Served(answer Answer, reading Reading) {
	defer conformance.Log(j.history, served{answer, reading})()
	j.history.Exercise(j.rules[keepsServing])
	before := j.latest
	if j.latest = reading; answer == Refused && !j.unsettled {
		j.compare(before.Items, reading.Items)
	}
	j.unsettled = j.unsettled || answer == Unknown || reading.Timed
}

func (j *Judge) compare(before, after []string) {
	if j.history.Exercise(j.rules[refusalChangesNothing]); slices.Equal(before, after) {
		return
	}
	at := 0
	for at < min(len(before), len(after))-1 && before[at] == after[at] {
		at++
	}
	j.fail(refusalChangesNothing, "a refused request changed data", before[at], after[at])
}

// Visited takes the outcome of a new client's attempt to log in and read. If the
// bystander was not served before it, neglect says how.
func (j *Judge) Visited(failure, neglect error) {
	defer conformance.Log(j.history, visited{textOf(failure), textOf(neglect)})()
	j.history.Exercise(j.rules[staysAlive])
	switch {
	case failure != nil:
		j.fail(staysAlive, "the server no longer serves new connections", "a new client is served", failure.Error())
	case neglect != nil:
		j.fail(keepsServing, "the server stopped serving another connection", "the bystander is served", neglect.Error())
	}
}

// fail shows the hostile client's frames, which the readings would crowd out.
func (j *Judge) fail(rule int, message, expected, actual string) {
	const shown = 5
	j.history.Fail(j.rules[rule], conformance.Finding{
		Message: message, Expected: expected, Actual: actual,
		Frames: j.history.Latest(shown, func(frame conformance.Frame) bool { return frame.Client == HostileParty }),
	})
}
