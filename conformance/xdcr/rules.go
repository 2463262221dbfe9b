package xdcr

import "github.com/conform/conform/conformance"

var (
	latestVersionArrives = &conformance.Rule{
		ID:          "xdcr/latest-version-arrives",
		Requirement: "Once a replication has drained, the target holds the source's latest version of every mapped, unfiltered document, or one that beats or ties it.",
		Detail: "Decided from both buckets' contents, in each direction that replicates, so a two-way replication must converge. " +
			"Earlier versions may be missing, and a version that met a change of settings on its way may or may not arrive. " +
			"A loss with a known cause is reported under that cause's rule.",
	}
	arrivesUnchanged = &conformance.Rule{
		ID:          "xdcr/arrives-unchanged",
		Requirement: "A document arrives with its key, body, datatype, flags, expiry, revision, CAS and xattrs unchanged, a tombstone with its time, and an expiration as one.",
		Detail: "Each copy, and each write in the frames, is compared with what its writer read back. The txn xattr is stripped, " +
			"bypass-expiry zeroes the expiry of a live document, and with mobile on the target keeps its own _sync. That an expiration carries option 0x10 can be seen only in the frames.",
	}
	winnerSurvives = &conformance.Rule{
		ID:          "xdcr/winner-survives",
		Requirement: "A replicated write never replaces a version that beats it, and one that skips conflict resolution carries the lock from its lookup.",
		Detail: "Every reading of a document must beat the reading before it: by revision and then CAS on seqno buckets, " +
			"by CAS and then revision on lww buckets. The lock can be seen only in the frames.",
	}
	forceAcceptOnLWW = &conformance.Rule{
		ID:          "xdcr/force-accept-on-lww",
		Requirement: "A with-meta write carries FORCE_ACCEPT (0x02) exactly when the target bucket resolves conflicts by timestamp.",
		Detail:      "Needs the frames. Without them the mistake shows as events that never settle, since the target refuses such writes.",
	}
	everyEventSettles = &conformance.Rule{
		ID:          "xdcr/every-event-settles",
		Requirement: "Every event received from DCP gets exactly one outcome: written, lost to conflict resolution, filtered, skipped or unrouted.",
		Detail: "Decided from the main pipeline's counters after writes and faults have stopped. docs_failed_cr_target is part of docs_written, not an addend. " +
			"Unrouted documents have no counter and the filter counters survive a restart, so each widens the range that is accepted.",
	}
	changesLeftIsTrue = &conformance.Rule{
		ID:          "xdcr/changes-left-is-true",
		Requirement: "changes_left reaches 0 once writes and faults stop, and is not 0 while a change is still on its way.",
		Detail: "Readings may be stale, rise or be briefly negative, and a backfill may show 0 before it begins. " +
			"The second half is decided while a write is held, from a reading taken after the stats have refreshed.",
	}
	conflictReplyHandled = &conformance.Rule{
		ID:          "xdcr/conflict-reply-handled",
		Requirement: "EEXISTS is final for a non-locking write and counts in docs_failed_cr_target; for a locking write, EEXISTS or ENOENT leads to a new lookup.",
		Detail: "Needs the frames. A write is locking if it is an ADD or has a CAS in its header, whatever the settings. " +
			"Counters are compared with replies only if no pipeline has restarted and no frame was lost.",
	}
	transientFailureRetried = &conformance.Rule{
		ID:          "xdcr/transient-failure-retried",
		Requirement: "A temporary error, a lock, NOT_MY_VBUCKET or a lost frame or connection never settles an event.",
		Detail:      "Fails when a version that met one of these never arrives, or is never sent again. Any timing of retries and any number of duplicates is allowed.",
	}
	restartLosesNothing = &conformance.Rule{
		ID:          "xdcr/restart-loses-nothing",
		Requirement: "No checkpoint passes an unsettled change, and no pause, restart, failover or rollback loses one.",
		Detail: "Fails when a version that was on its way across one of these never arrives, whether the main stream or a backfill owed it. " +
			"What the target loses in a failover of its own must be sent again, within two checkpoint intervals.",
	}
	excludedNotWritten = &conformance.Rule{
		ID:          "xdcr/excluded-not-written",
		Requirement: "An event that is filtered or unmapped when it is processed is not written.",
		Detail: "Settings take effect late and per node, so a version is excluded only if every setting in force since the settle before its write excludes it. " +
			"Tightening a filter or removing a mapping deletes nothing.",
	}
	backfillDelivers = &conformance.Rule{
		ID:          "xdcr/backfill-delivers",
		Requirement: "A new or repaired mapping, or a restream, delivers the documents that already exist.",
		Detail:      "A repaired mapping is given a whole poll of the target's manifest to be noticed.",
	}
	noNeedlessBackfill = &conformance.Rule{
		ID:          "xdcr/no-needless-backfill",
		Requirement: "A finished backfill does not run again without a new cause, and a resumed replication streams from its checkpoints.",
		Detail: "A change of mapping, collections or filter expression, a failover, and a backfill not proven to have finished are all causes. " +
			"With none of them, a backfill's stream request or moving counters fail the rule. Those counters vanish when it ends, " +
			"so an old document also fails it by arriving, or by being looked up or sent again, while the main pipeline receives nothing. " +
			"The main pipeline may repeat whatever docs_checked did not cover.",
	}
	pauseStopsWrites = &conformance.Rule{
		ID:          "xdcr/pause-stops-writes",
		Requirement: "After a pause has taken effect, nothing is written until the replication resumes.",
		Detail:      "Decided from the buckets' contents. Only versions written after the replication reported the pause count, since earlier ones may be in flight.",
	}
	versionVectorKept = &conformance.Rule{
		ID:          "xdcr/version-vector-kept",
		Requirement: "With cross-cluster versioning, a copy's _vv is the document's effective version vector, and nothing is echoed to the bucket that wrote it.",
		Detail: "The vector must name the writing bucket and the CAS, and keep the versions before them. " +
			"An echo shows as more documents sent or looked up than that side wrote. " +
			"A conflict log may not name two versions of which one was written over the other.",
	}
	wellFormedExchange = &conformance.Rule{
		ID:          "xdcr/well-formed-exchange",
		Requirement: "A request uses only what its connection has negotiated, names a document where it lives, and gets one reply that fits it.",
		Detail: "Needs the frames. Snappy, xattrs, JSON, collections and framing extras each need their HELLO feature. " +
			"A write has no option but FORCE_ACCEPT, SKIP_CONFLICT_RESOLUTION and, on a deletion, IS_EXPIRATION, and an opaque that no unanswered write has. " +
			"A lookup asks for tombstones too.",
	}
	errorStatusObeyed = &conformance.Rule{
		ID:          "xdcr/error-status-obeyed",
		Requirement: "After NOT_MY_VBUCKET or UNKNOWN_COLLECTION, a write waits for a new map or manifest and is not just sent again.",
		Detail: "Needs the frames. It fails at the fourth such write on the connection that gave the reply, since a resend may cross it. " +
			"The statuses after which a write must be resent, looked up again or given up are those of transient-failure-retried and conflict-reply-handled.",
	}
	savesBandwidth = &conformance.Rule{
		ID:          "xdcr/saves-bandwidth",
		Requirement: "With compression on, a value that compresses well travels compressed; a document above optimisticReplicationThreshold is looked up before it is sent.",
		Detail:      "Needs the frames. Compression is judged only where a scenario asks for it, on values that shrink to a quarter. A small document may be looked up too.",
	}
	resumesFromATruePosition = &conformance.Rule{
		ID:          "xdcr/resumes-from-a-true-position",
		Requirement: "A stream starts at 0, or at a seqno that was received, with that seqno's snapshot and a vbucket UUID that covers the snapshot.",
		Detail:      "Needs the frames of the source's streams, which only the reference shows. The main pipeline's streams have no end and no filter.",
	}
	countersAreTrue = &conformance.Rule{
		ID:          "xdcr/counters-are-true",
		Requirement: "Each counter counts only what has happened, and the count of filtered documents survives a restart.",
		Detail: "No counter may exceed the events that could have raised it, going by the clients' writes and, where there are frames, by the replies. " +
			"While no pipeline has restarted and no write has gone out twice, the counters of writes must equal the replies. " +
			"It is reported only when no other rule fails.",
	}
)

var rules = []*conformance.Rule{
	latestVersionArrives, arrivesUnchanged, winnerSurvives, forceAcceptOnLWW, everyEventSettles, changesLeftIsTrue,
	conflictReplyHandled, transientFailureRetried, restartLosesNothing, excludedNotWritten, backfillDelivers,
	noNeedlessBackfill, pauseStopsWrites, versionVectorKept, wellFormedExchange, errorStatusObeyed, savesBandwidth,
	resumesFromATruePosition, countersAreTrue,
}
