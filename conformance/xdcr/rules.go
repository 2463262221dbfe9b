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
		Requirement: "A document arrives with its key, body, flags, expiry, revision, CAS and user xattrs unchanged, and an expiration arrives as one.",
		Detail: "Each copy is compared with what its writer read back. The txn xattr is stripped, bypass-expiry zeroes the expiry, " +
			"and system xattrs may differ. That an expiration carries option 0x10 can be seen only in the frames.",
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
		Detail:      "Fails when a version that met one of these never arrives. Any timing of retries and any number of duplicates is allowed.",
	}
	restartLosesNothing = &conformance.Rule{
		ID:          "xdcr/restart-loses-nothing",
		Requirement: "No checkpoint passes an unsettled change, and no pause, restart or failover loses one.",
		Detail:      "Fails when a version that was on its way across one of these never arrives, whether the main stream or a backfill owed it.",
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
			"An echo shows as more documents sent or looked up than that side wrote.",
	}
)

var rules = []*conformance.Rule{
	latestVersionArrives, arrivesUnchanged, winnerSurvives, forceAcceptOnLWW, everyEventSettles, changesLeftIsTrue,
	conflictReplyHandled, transientFailureRetried, restartLosesNothing, excludedNotWritten, backfillDelivers,
	noNeedlessBackfill, pauseStopsWrites, versionVectorKept,
}
