package jetstream

import "github.com/conform/conform/conformance"

// These rules are about what may happen within a window of time.
var (
	deliveriesArrive = &conformance.Rule{
		ID:          "jetstream/deliveries-arrive",
		Requirement: "A durable consumer delivers every stored message that matches, in order, and again when its ack is overdue or a nak asks for that.",
		Detail: "A message is late only when pull after pull has ended empty for four seconds, with no pause counted for more than half a second. " +
			"After a fault its timers may start anew. Messages that a changed filter lets in may be passed over, if they were stored before the change.",
	}
	deliveriesRight = &conformance.Rule{
		ID:          "jetstream/deliveries-right",
		Requirement: "A consumer delivers only stored messages that match its filter and deliver policy, unchanged and rightly numbered.",
		Detail: "The order among redeliveries is free, and after a fault a delivery may have been counted that no client saw. " +
			"A key's history and a bucket's watcher are held to this too.",
	}
	acksHold = &conformance.Rule{
		ID:          "jetstream/acks-hold",
		Requirement: "A message whose ack or term was confirmed is never delivered again, and no fault undoes a consumer's progress.",
		Detail:      "An ack that went unanswered may have counted or not. Before it kills a node, the kit gives a consumer with one replica a second to write its state.",
	}
	redeliveryWaits = &conformance.Rule{
		ID:          "jetstream/redelivery-waits",
		Requirement: "A message does not come again before its AckWait, its step of BackOff or the delay of its nak is over.",
		Detail: "The time counts from when the pull, nak or report of progress was sent, so no stall can make a delivery early. " +
			"After a fault, or a change of these settings, an outstanding message may come at any time.",
	}
	consumerLimitsHold = &conformance.Rule{
		ID:          "jetstream/consumer-limits-hold",
		Requirement: "A consumer keeps to the batch of a pull, to MaxDeliver and to MaxAckPending.",
		Detail:      "Redeliveries flow at MaxAckPending. A message that may have been removed, or have run out of deliveries, does not count toward it.",
	}
	consumerCountersAgree = &conformance.Rule{
		ID:          "jetstream/consumer-counters-agree",
		Requirement: "A consumer's position, ack floor and counts of pending, outstanding and redelivered messages fit what it has delivered and been told.",
		Detail: "They may lag for four seconds. The floor may be anywhere from the end of the settled prefix to below the oldest outstanding message, " +
			"and may stall at one that has run out of deliveries. One that a changed MaxDeliver has given up need not count as redelivered. In a cluster, and after a removal, a fault or a change of filter, the position may move over messages that it has no use for.",
	}
	noEarlyRemoval = &conformance.Rule{
		ID:          "jetstream/no-early-removal",
		Requirement: "A work queue or interest stream keeps a message until it is acknowledged by all who need it, and none expires before its age or TTL.",
		Detail:      "A message that has run out of deliveries stays. A lifetime counts from when the publish was sent, less 50 ms for the clocks of two nodes.",
	}
	removalsHappen = &conformance.Rule{
		ID:          "jetstream/removals-happen",
		Requirement: "Every replica removes a message once retention no longer needs it, or its age or TTL is over.",
		Detail: "The server gets ten seconds of answering readings. A message that matches a consumer which need not deliver it may stay or go, " +
			"as may those that were settled before a stream changed to interest.",
	}
	markersPlaced = &conformance.Rule{
		ID:          "jetstream/markers-placed",
		Requirement: "With marker-ttl, a subject whose last message expires gets one delete marker, and no other subject does.",
		Detail:      "The order of markers that are due together is free. A marker's own expiry leaves none.",
	}
	copiesMatch = &conformance.Rule{
		ID:          "jetstream/copies-match",
		Requirement: "A mirror holds its origin's matching messages under their sequences, and a stream with sources holds each once, in its origin's order.",
		Detail: "Sources may interleave in any way, and a message that the origin lost before it was copied may be there or not. " +
			"The headers that a copy adds or strips, and so its bytes, are free.",
	}
	copiesCatchUp = &conformance.Rule{
		ID:          "jetstream/copies-catch-up",
		Requirement: "A mirror or a stream with sources gets all that its origins hold, after faults too, and from an origin that was created anew.",
		Detail:      "It gets 90 seconds of answering readings, or 30 on a lone server with no fault and no stream created anew.",
	}
)
