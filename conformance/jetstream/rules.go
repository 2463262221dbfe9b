package jetstream

import "github.com/conform/conform/conformance"

var (
	noOverPurge = &conformance.Rule{
		ID:          "jetstream/no-over-purge",
		Requirement: "A purge removes only the messages that it selects, and none that is stored after it.",
		Detail: "Every replica's own contents are read after each fault and at the end, since a wrong replica still calls itself current. " +
			"A missing message counts here if a purge passed over it, or if it came later and matches a purge's filter.",
	}
	noLostMessage = &conformance.Rule{
		ID:          "jetstream/no-lost-message",
		Requirement: "An acknowledged message stays readable, with its sequence, subject and body, until a request or a limit removes it.",
		Detail: "A request that got no answer may have taken effect, or may yet, and every such outcome is accepted. " +
			"A stream in memory may vanish when a majority of its replicas is down at once.",
	}
	noResurrection = &conformance.Rule{
		ID:          "jetstream/no-resurrection",
		Requirement: "A message that was removed is never readable again, on any replica.",
		Detail:      "It covers purges, deletes and rollups, and evictions by a limit that a later fault undoes.",
	}
	limitsHold = &conformance.Rule{
		ID:          "jetstream/limits-hold",
		Requirement: "A stream never holds more than its limits allow, including limits set by an update.",
		Detail: "Discard old evicts the oldest message, overall or on the subject. Discard new refuses a publish to a full stream, unless it only replaces " +
			"a message under the per-subject limit. It evicts nothing for max-msgs, even if an update lowers that below what the stream holds (nats-server PR 4802). " +
			"An update that lowers both limits may apply them in either order.",
	}
	sequencesAdvance = &conformance.Rule{
		ID:          "jetstream/sequences-advance",
		Requirement: "Each stored publish gets the next sequence exactly once, and the last sequence never falls.",
		Detail: "A purge with no filter and a sequence past the end moves the counter there. " +
			"After a restart or a change of leader, the id of a message that is no longer stored may be remembered or forgotten.",
	}
	countersAgree = &conformance.Rule{
		ID:          "jetstream/counters-agree",
		Requirement: "A stream's counters, its per-subject counts and reads of its messages agree with each other.",
		Detail:      "A stream that was never written to may report a first sequence of 1, or of 0 with or without 0 as a hole. Byte counts and timestamps are free.",
	}
	replicasAgree = &conformance.Rule{
		ID:          "jetstream/replicas-agree",
		Requirement: "Once a cluster is quiet, its replicas hold the same messages, and only ones that were published.",
		Detail:      "It catches what the other rules cannot pin on one replica, such as an unanswered request that took effect on some replicas only. Followers may lag until a deadline.",
	}
	replicasCatchUp = &conformance.Rule{
		ID:          "jetstream/replicas-catch-up",
		Requirement: "Once faults stop, the stream gets a leader and every running replica catches up with it.",
		Detail:      "This is liveness, kept apart from wrong contents. It fails only after the server has shown that it still answers, and 90 seconds have passed.",
	}
	correctReply = &conformance.Rule{
		ID:          "jetstream/correct-reply",
		Requirement: "A reply reports what its request did: the message read, the number purged, or the right error code.",
		Detail: "Where several refusals apply, any of them is right, as is either code for deleting an absent message. Descriptions are free. " +
			"No responders and temporary errors are retried.",
	}
	requestsAnswered = &conformance.Rule{
		ID:          "jetstream/requests-answered",
		Requirement: "A request to a healthy stream gets a reply.",
		Detail: "Silence is normal around an election. So the same leader must keep answering other requests meanwhile, " +
			"and in a cluster only a request that is safe to repeat, and that goes unanswered twice, counts.",
	}
	wellFormed = &conformance.Rule{
		ID:          "jetstream/well-formed",
		Requirement: "Everything that the server sends is valid in the NATS protocol, and every API reply is JSON of the documented shape.",
		Detail:      "Extra JSON fields are free.",
	}
)
