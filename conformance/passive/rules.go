package passive

import (
	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/all"
)

// role is a party's part in a connection. A DCP producer is the server.
type role int

const (
	client role = iota
	server
)

func (r role) String() string { return [...]string{"client", "server"}[r] }

// rule is one that frames alone can decide, or cast doubt on.
type rule struct {
	*conformance.Rule
	bit    ruleSet
	binds  role
	remedy string
}

type ruleSet uint64

func setOf(rules ...*rule) (set ruleSet) {
	for _, r := range rules {
		set |= r.bit
	}
	return set
}

var judged []*rule

func declare(r *conformance.Rule, binds role, remedy string) *rule {
	judged = append(judged, &rule{r, 1 << len(judged), binds, remedy})
	return judged[len(judged)-1]
}

// shared takes a rule that scenarios are judged by.
func shared(id string, binds role, remedy string) *rule {
	_, r, err := conformance.FindRule(id, all.Protocols...)
	if err != nil {
		panic(err)
	}
	return declare(r, binds, remedy)
}

// Clients has the rules about DCP consumers. No scenario is judged by them.
var Clients = &conformance.Protocol{Name: "dcp-client", SpecOnly: true}

func consumerRule(name, requirement, detail, remedy string) *rule {
	r := &conformance.Rule{ID: Clients.Name + "/" + name, Requirement: requirement, Detail: detail}
	Clients.Spec = append(Clients.Spec, r)
	return declare(r, client, remedy)
}

// Remedy says what to do about a rule that watched traffic breaks. It is empty for
// a rule that needs to know the writes.
func Remedy(id string) string {
	for _, r := range judged {
		if r.ID == id {
			return r.remedy
		}
	}
	return ""
}

const (
	distrust = "Do not trust what the consumer has had of this vbucket since: stream it again from 0, and report the server's release."
	reopen   = "Open a new connection and resume from the last whole snapshot. Report the server's release if it happens again."
)

var (
	oneResponse      = shared("dcp/one-response", server, reopen)
	requestDecision  = shared("dcp/request-decision", server, distrust)
	requestIsolation = shared("dcp/request-isolation", server, reopen)
	negotiatedFormat = shared("dcp/negotiated-format", server, "Turn off the option whose messages are malformed, since a client may misread them in silence.")
	seqnoOrder       = shared("dcp/seqno-order", server, distrust)
	markerOrder      = shared("dcp/marker-order", server, "Take positions only from the ends of whole snapshots, and report the server's release.")
	keyOnce          = shared("dcp/key-once-per-snapshot", server, "Apply events in order, which leaves the right version. Report the server's release.")
	snapshotEnd      = shared("dcp/snapshot-end-reached", server, "Treat the next marker as the end of the snapshot before it, and report the server's release.")
	collectionFilter = shared("dcp/collection-filter", server, "Have the consumer drop what it did not ask for, and report the server's release.")
	noSilentPurge    = shared("dcp/no-silent-purge", server, distrust)
	streamEndArrives = shared("dcp/stream-end-arrives", server,
		"The consumer has all that it asked for, so it may close the stream and go on. Upgrade the server: this is how MB-31481 shows.")
	cleanEnding    = shared("dcp/clean-ending", server, reopen)
	noRollbackLoop = shared("dcp/no-rollback-loop", server,
		"Write to one of the stream's collections, or touch a document there: the consumer is then told to roll back to 0. Upgrade the server: on an ephemeral bucket this is how MB-62940 shows.")
	flowControl = shared("dcp/flow-control", server, "Leave the consumer room beyond the buffer that it declares, and report the server's release.")
	noop        = shared("dcp/noop", server, "Answer every noop that comes, and report the server's release.")

	conflictReply = shared("xdcr/conflict-reply-handled", client,
		"The write never settles (xdcr/every-event-settles), so changes_left stays above 0 and its vbucket's checkpoint stands still. Upgrade the source cluster: with mobile on, this is how MB-62838 shows.")
	errorStatusObeyed = shared("xdcr/error-status-obeyed", client, "Check that the replicator can read the target's cluster map and manifest, then pause and resume the replication.")
	wellFormedWrite   = shared("xdcr/well-formed-exchange", client, "Report the replicator's release. The target refuses such a write, so the document does not arrive.")
	wellFormedReply   = shared("xdcr/well-formed-exchange", server, "Report the target's release, or look at any proxy in front of it.")

	wellFormed       = shared("jetstream/well-formed", server, "Report the server's release, or look at any proxy in front of it.")
	sequencesAdvance = shared("jetstream/sequences-advance", server,
		"Unless the stream was created anew or restored, it has lost acknowledged messages. Compare its replicas, and publish those again.")
	deliveriesRight = shared("jetstream/deliveries-right", server,
		"Unless the consumer was created anew or reset, it has lost its place. Expect repeats, and look in the server's log for a restart or a new leader.")
	acksHold = shared("jetstream/acks-hold", server,
		"Make the handler safe to repeat, keyed by the stream sequence. Look in the server's log for a restart or a new leader.")
)

const sameConsumer = " Across connections it is a violation only if they have one name, or are declared to be one consumer's; otherwise it is a warning."

var (
	requestInRange = consumerRule("request-in-range",
		"A stream request starts within its snapshot, and no later than its end.",
		"The request alone proves it. The from-latest flag overrides start and snapshot.",
		"Adopt a marker's bounds only with its first event, and save them together with the seqno.")
	resumeSkipsNothing = consumerRule("resume-skips-nothing",
		"A resume starts no higher than the last event that was sent.",
		"A marker's end counts only once its snapshot is complete. A start that may have been learnt from a query or from another consumer is free beyond that marker. "+
			"It is a violation only where the kit knows of a change in between, as serve does."+sameConsumer,
		"Save the seqno of each event once it is handled, never a marker's end ahead of time.")
	partialSnapshot = consumerRule("partial-snapshot-declared",
		"A resume from inside a snapshot carries that snapshot's bounds.",
		"It is a violation if the true bounds would have drawn a rollback, and otherwise a warning."+sameConsumer,
		"Save the marker's start and end with each position, and send them back.")
	unorderedSnapshot = consumerRule("unordered-snapshot-finished",
		"A position is taken from an out-of-order snapshot only after its end, and is then its greatest seqno.",
		"Resuming from the last seqno, not the greatest, only repeats events, and is a warning."+sameConsumer,
		"Save no position between the two OSO messages. At the second, save the greatest seqno seen.")
	uuidBelongs = consumerRule("uuid-belongs-to-position",
		"A request's uuid names a branch of history that holds its start.",
		"It fails for a start above 0 with uuid 0, for a branch that had ended below the start when that was received, and for a new uuid with a seqno that only the old branch had."+sameConsumer,
		"Take the first entry of the failover log that each accepted request returns, and save its uuid with the seqnos that follow. After a rollback, take the newest entry at or below the seqno.")
	rollbackObeyed = consumerRule("rollback-obeyed",
		"After a rollback the next request starts no higher than the seqno named, and differs from the one refused.",
		"It fails for a higher start on the same connection, or for three identical requests in a row. Going back further is free. A changed filter or end is a warning."+sameConsumer,
		"Discard what lies above the seqno named, and ask again from there with start and both snapshot bounds equal.")
	streamEndHandled = consumerRule("stream-end-handled",
		"After a stream ends for trouble, or a request is refused for the moment, a consumer that still wants the data asks again.",
		"The reasons are state-changed, too-slow, backfill-failed, rollback and any unknown one. Giving up is legal, so it is a warning unless a deadline has been declared. "+
			"State-changed counts only where every node is seen. Repeating a request that ends at once, or whose filter has been emptied, is a warning too.",
		"Ask again after every reason but ok, closed, filter-empty and privileges-lost, rather than after a list of known ones.")
	acksOnlySent = consumerRule("acks-only-what-was-sent",
		"A consumer acknowledges no more bytes than the producer has sent on that connection.",
		"Every request of the producer's counts, at its size on the wire, except a noop. Responses do not count.",
		"Count each frame as it came, before decompressing, and leave out noops and responses. Keep a count for each connection.")
	acksEverything = consumerRule("acks-everything",
		"A consumer acknowledges every message in the end, so that its window opens again.",
		"A slow application looks the same, so a window that stays shut is a warning unless a deadline has been declared. "+
			"It is also a warning if the acknowledgements add up only with one kind of message, or every header, left out.",
		"Count every message but a noop, header included, even those that the application never sees.")
	noopAnswered = consumerRule("noop-answered",
		"A consumer answers each noop, with success and that noop's opaque.",
		"A wrong answer fails at once. A missing one is a warning, unless a deadline has been declared and the consumer sends nothing else either.",
		"Answer from the code that reads the socket, copying the opaque, even while the application is busy.")
	positionAdvances = consumerRule("position-advances",
		"A seqno-advanced or a system event moves the consumer's position.",
		"Resuming from an earlier position is legal, so it is a warning, given when two resumes in a row start at the last document although later events had come.",
		"Save the seqno of every event. A position that falls behind the purge seqno is rolled back to 0.")
	negotiationKept = consumerRule("negotiation-kept",
		"A consumer opens first, enables noops with collections or xattrs, uses stream ids exactly when it has enabled them, and answers a marker that asks for it.",
		"Trying a control that the server refuses is free. A second request for a live stream is a warning, since retries race.",
		"Send the open and the controls before any stream request, and go by which of them were accepted.")
)

var (
	resumeRules = setOf(resumeSkipsNothing, partialSnapshot, unorderedSnapshot, uuidBelongs, streamEndHandled, positionAdvances)
	// countingRules need every frame of a connection.
	countingRules = setOf(oneResponse, requestIsolation, flowControl, noop, acksOnlySent, acksEverything)
	termsRules    = setOf(negotiatedFormat, negotiationKept, snapshotEnd, collectionFilter)
	requestRules  = setOf(requestDecision, collectionFilter, noSilentPurge, streamEndArrives, noRollbackLoop) | resumeRules
)
