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
		Requirement: "An acknowledged message stays readable, with its sequence, subject, headers and body, until a request or a limit removes it.",
		Detail: "A request that got no answer may have taken effect, or may yet, and every such outcome is accepted. " +
			"It outlasts kills, pauses, partitions, upgrades and the loss or damage of a minority's disks, and with sync-interval=always any power loss. " +
			"A stream in memory may vanish when a majority of its replicas is down at once. A publish to a stream that has lost its quorum need not be answered, " +
			"but if it is acknowledged it must survive. A wrong reading counts even if the next is right, unless lag or a recovery explains it.",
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
			"An update that lowers both limits may apply them in either order. Under max-bytes, a message that is about to be replaced may count or not.",
	}
	sequencesAdvance = &conformance.Rule{
		ID:          "jetstream/sequences-advance",
		Requirement: "Each stored publish gets the next sequence exactly once, and the last sequence never falls.",
		Detail: "A purge with no filter and a sequence past the end moves the counter there. " +
			"After a restart or a change of leader, the id of a message that is no longer stored may be remembered or forgotten. " +
			"An id is remembered for its duplicate window, counted from when its publish was sent. It is forgotten too late only if " +
			"the publish is still called a duplicate after it has been repeated for 20 seconds and one more window.",
	}
	countersAgree = &conformance.Rule{
		ID:          "jetstream/counters-agree",
		Requirement: "A stream's counters, its per-subject counts, the numbers on its deliveries and reads of its messages agree with each other.",
		Detail: "A stream that was never written to may report a first sequence of 1, or of 0 with or without 0 as a hole. " +
			"A message counts as the bytes of its subject, headers and body, plus 16 in memory, and on file 30, or 34 with headers.",
	}
	timestampsHold = &conformance.Rule{
		ID:          "jetstream/timestamps-hold",
		Requirement: "A message has one timestamp, on every replica and in every reply, which tells when it was stored and does not precede that of an earlier message.",
		Detail: "It covers first_ts and last_ts, while their messages are stored. The server's clock may be set to anything, since timestamps are measured from " +
			"the stream's creation, with a minute of slack. After a change of leader, or if the kit's own clock is set back, their order has that slack too.",
	}
	settingsHold = &conformance.Rule{
		ID:          "jetstream/settings-hold",
		Requirement: "A stream or consumer reports the configuration that it was last given, and a stream the time of its creation.",
		Detail:      "Sealing also sets discard new, denies deletes and purges, and ends rollups. Metadata, and settings that the kit never sends, are free.",
	}
	replicasAgree = &conformance.Rule{
		ID:          "jetstream/replicas-agree",
		Requirement: "Once a cluster is quiet, its replicas hold the same messages, and only ones that were published.",
		Detail:      "It catches what the other rules cannot pin on one replica, such as an unanswered request that took effect on some replicas only. Followers may lag until a deadline.",
	}
	replicasCatchUp = &conformance.Rule{
		ID:          "jetstream/replicas-catch-up",
		Requirement: "Once faults stop, the stream gets a leader and every running replica catches up with it.",
		Detail:      "This is liveness, kept apart from wrong contents. It fails only after the server has shown that it still answers, and 90 seconds have passed, or 30 in a small batch with no fault, election or update.",
	}
	correctReply = &conformance.Rule{
		ID:          "jetstream/correct-reply",
		Requirement: "A reply reports what its request did: the message read, the number purged, the stream's name, or the right error code and status.",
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
		Detail:      "A reply comes on its request's subject and subscription, has its request's type, and from a lone server comes once. Extra JSON fields are free.",
	}
)
