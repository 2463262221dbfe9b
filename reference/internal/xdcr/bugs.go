package xdcr

import "github.com/conform/conform/reference/internal/knobs"

// Faults of real replicators.
var (
	lostCREvent = &knobs.Bug{
		ID: "xdcr-lost-cr-event", Rule: "xdcr/every-event-settles", Upstream: "Couchbase MB-62838",
		Summary: "The mobile setting, not the write, decides whether EEXISTS is final. With it on, a deletion or a write with no lock is resent for ever; with it off, a failed lock loses the document.",
	}
	stalePeerBackfill = &knobs.Bug{
		ID: "xdcr-stale-peer-backfill", Rule: "xdcr/no-needless-backfill", Upstream: "Couchbase XDCR 7.2.4 to 8.0, no fix found",
		Summary: "A finished backfill leaves no mark, so a peer's copy of its task brings it back.",
	}
	unlockedDelete = &knobs.Bug{
		ID: "xdcr-unlocked-delete", Rule: "xdcr/winner-survives", Upstream: "Couchbase XDCR up to 8.0, no fix found",
		Summary: "After a lookup that found nothing, a delete skips conflict resolution although it holds no lock.",
	}
	addOverTombstone = &knobs.Bug{
		ID: "xdcr-add-over-tombstone", Rule: "xdcr/winner-survives", Upstream: "Couchbase XDCR up to 8.0, no fix found",
		Summary: "After a lookup that found nothing, an add skips conflict resolution although a tombstone does not stop it.",
	}
	retriedAddUnguarded = &knobs.Bug{
		ID: "xdcr-retried-add-unguarded", Rule: "xdcr/winner-survives", Upstream: "Couchbase XDCR up to 8.0, no fix found",
		Summary: "A write whose lock failed is retried as a set that skips conflict resolution, even if the new lookup finds nothing to lock.",
	}
	checkpointsIgnoreBackfill = &knobs.Bug{
		ID: "xdcr-checkpoints-ignore-backfill", Rule: "xdcr/restart-loses-nothing", Upstream: "Couchbase XDCR up to 8.0, no fix found",
		Summary: "The main pipeline's checkpoints stay valid although the target has lost what a later backfill wrote.",
	}
	scalarWithXattrsDropped = &knobs.Bug{
		ID: "xdcr-scalar-with-xattrs-dropped", Rule: "xdcr/latest-version-arrives", Upstream: "Couchbase XDCR up to 8.0, no fix found",
		Summary: "The search for a txn xattr takes a JSON body that is no object or array for invalid, and the document is dropped.",
	}
	trailingSpaceDropped = &knobs.Bug{
		ID: "xdcr-trailing-space-dropped", Rule: "xdcr/latest-version-arrives", Upstream: "Couchbase MB-60674",
		Summary: "An expression, or the search for a txn xattr, takes a JSON body that ends in white space for invalid, and the document is dropped.",
	}
	emptyBackfillNeverEnds = &knobs.Bug{
		ID: "xdcr-empty-backfill-never-ends", Rule: "xdcr/changes-left-is-true", Upstream: "Couchbase MB-66499",
		Summary: "A backfill's end is noticed by a periodic scan, which only a stream that brought an event starts.",
	}
	backfillEndsWithStream = &knobs.Bug{
		ID: "xdcr-backfill-ends-with-stream", Rule: "xdcr/restart-loses-nothing", Upstream: "Couchbase MB-65680",
		Summary: "A backfill waits only for the events that it had noted when its stream ended, and the end overtakes them.",
	}
	binaryFilterDropsDeletes = &knobs.Bug{
		ID: "xdcr-binary-filter-drops-deletes", Rule: "xdcr/latest-version-arrives", Upstream: "Couchbase MB-62294",
		Summary: "The binary filter takes tombstones, which are not JSON, for binary documents.",
	}
	lockedCASCompared = &knobs.Bug{
		ID: "xdcr-locked-cas-compared", Rule: "xdcr/transient-failure-retried", Upstream: "Couchbase MB-59745",
		Summary: "The all-ones CAS of a locked target document is compared as if it were real.",
	}
	unsortedCRLosses = &knobs.Bug{
		ID: "xdcr-unsorted-cr-losses", Rule: "xdcr/changes-left-is-true", Upstream: "Couchbase MB-41964",
		Summary: "The tracker looks for a loss at the source only above the last one reported.",
	}
	backfillEndFromTracker = &knobs.Bug{
		ID: "xdcr-backfill-end-from-tracker", Rule: "xdcr/backfill-delivers", Upstream: "Couchbase MB-47763",
		Summary: "A backfill's end comes from the running pipeline alone, so one raised during a pause is empty.",
	}
	recreatedCollectionMissed = &knobs.Bug{
		ID: "xdcr-recreated-collection-missed", Rule: "xdcr/backfill-delivers", Upstream: "Couchbase MB-65793",
		Summary: "Target collections are compared by name, so one dropped and created between two polls gets no backfill.",
	}
	emptyXattrFlag = &knobs.Bug{
		ID: "xdcr-empty-xattr-flag", Rule: "xdcr/every-event-settles", Upstream: "Couchbase MB-51906",
		Summary: "A write keeps the xattr datatype bit after its only xattr is stripped.",
	}
	pausedRestreamSkipped = &knobs.Bug{
		ID: "xdcr-paused-restream-skipped", Rule: "xdcr/backfill-delivers", Upstream: "Couchbase MB-66141",
		Summary: "A change that calls for a restream keeps the checkpoints if the replication is paused.",
	}
	bypassZeroesDeleteTime = &knobs.Bug{
		ID: "xdcr-bypass-zeroes-delete-time", Rule: "xdcr/arrives-unchanged", Upstream: "Couchbase MB-67626",
		Summary: "Bypassing the expiry also zeroes a tombstone's time, which travels in the same field.",
	}
	expirationTimeLost = &knobs.Bug{
		ID: "xdcr-expiration-time-lost", Rule: "xdcr/arrives-unchanged", Upstream: "Couchbase MB-67535",
		Summary: "The time in a DCP expiration is not read, so the write carries 0.",
	}
	rollbackDropsBackfill = &knobs.Bug{
		ID: "xdcr-rollback-drops-backfill", Rule: "xdcr/restart-loses-nothing", Upstream: "Couchbase MB-50900",
		Summary: "A backfill whose stream is rolled back gives up its task.",
	}
	idleTargetUnwatched = &knobs.Bug{
		ID: "xdcr-idle-target-unwatched", Rule: "xdcr/restart-loses-nothing", Upstream: "Couchbase MB-59669",
		Summary: "A checkpoint notices a failover of the target only in a vbucket that has made progress.",
	}
	notMyVBucketResent = &knobs.Bug{
		ID: "xdcr-not-my-vbucket-resent", Rule: "xdcr/error-status-obeyed", Upstream: "Couchbase MB-52554",
		Summary: "A write that was answered NOT_MY_VBUCKET stays in flight, and goes to the same node again.",
	}
	notRecompressed = &knobs.Bug{
		ID: "xdcr-not-recompressed", Rule: "xdcr/saves-bandwidth", Upstream: "Couchbase MB-61770",
		Summary: "A value that was decompressed to edit its xattrs is sent as it then is.",
	}
	uuidOfThroughSeqno = &knobs.Bug{
		ID: "xdcr-uuid-of-through-seqno", Rule: "xdcr/resumes-from-a-true-position", Upstream: "Couchbase MB-40777",
		Summary: "A checkpoint takes the vbucket UUID of its seqno, which may not know the end of its snapshot.",
	}
	filterCountsRunAhead = &knobs.Bug{
		ID: "xdcr-filter-counts-run-ahead", Rule: "xdcr/counters-are-true", Upstream: "Couchbase MB-34115",
		Summary: "A checkpoint counts the documents that were filtered above its seqno, so a resume counts them twice.",
	}
)

// Made-up faults.
var (
	peerTasksDropped = &knobs.Bug{
		ID: "xdcr-peer-tasks-dropped", Rule: "xdcr/restart-loses-nothing",
		Summary: "A node takes a peer's checkpoints but ignores its backfill tasks: the naive repair of the needless backfill.",
	}
	flagsDropped = &knobs.Bug{
		ID: "xdcr-flags-dropped", Rule: "xdcr/arrives-unchanged",
		Summary: "Documents are written with flags of 0.",
	}
	expirySentAsDelete = &knobs.Bug{
		ID: "xdcr-expiry-sent-as-delete", Rule: "xdcr/arrives-unchanged",
		Summary: "An expiration is written without the option that tells it from a deletion.",
	}
	forceAcceptOmitted = &knobs.Bug{
		ID: "xdcr-force-accept-omitted", Rule: "xdcr/force-accept-on-lww",
		Summary: "Writes to an lww bucket lack the option that it requires.",
	}
	crLossCountedTwice = &knobs.Bug{
		ID: "xdcr-cr-loss-counted-twice", Rule: "xdcr/every-event-settles",
		Summary: "A loss at the target is also counted as a loss at the source.",
	}
	changesLeftIgnoresUnsettled = &knobs.Bug{
		ID: "xdcr-changes-left-ignores-unsettled", Rule: "xdcr/changes-left-is-true",
		Summary: "A seqno counts as processed as soon as it is received.",
	}
	casMismatchFinal = &knobs.Bug{
		ID: "xdcr-cas-mismatch-final", Rule: "xdcr/conflict-reply-handled",
		Summary: "A write whose lock fails is settled as if it had lost conflict resolution.",
	}
	lostCRRetried = &knobs.Bug{
		ID: "xdcr-lost-cr-retried", Rule: "xdcr/conflict-reply-handled",
		Summary: "A write that lost conflict resolution is tried again as if its lock had failed.",
	}
	tmpfailSettles = &knobs.Bug{
		ID: "xdcr-tmpfail-settles", Rule: "xdcr/transient-failure-retried",
		Summary: "A write that meets a temporary error counts as written.",
	}
	checkpointPastUnsettled = &knobs.Bug{
		ID: "xdcr-checkpoint-past-unsettled", Rule: "xdcr/restart-loses-nothing",
		Summary: "A checkpoint holds the last seqno received, not the through-seqno.",
	}
	backfillUnfiltered = &knobs.Bug{
		ID: "xdcr-backfill-unfiltered", Rule: "xdcr/excluded-not-written",
		Summary: "The backfill pipeline applies no filters.",
	}
	resumeFromZero = &knobs.Bug{
		ID: "xdcr-resume-from-zero", Rule: "xdcr/no-needless-backfill",
		Summary: "A resumed replication discards its checkpoints.",
	}
	pauseIgnored = &knobs.Bug{
		ID: "xdcr-pause-ignored", Rule: "xdcr/pause-stops-writes",
		Summary: "A pause is reported but leaves the pipelines running.",
	}
	historyDropped = &knobs.Bug{
		ID: "xdcr-history-dropped", Rule: "xdcr/version-vector-kept",
		Summary: "A stamped vector holds the current version and no earlier ones.",
	}
	echo = &knobs.Bug{
		ID: "xdcr-echo", Rule: "xdcr/version-vector-kept",
		Summary: "A change is offered back to the bucket that made it.",
	}
	syncXattrLost = &knobs.Bug{
		ID: "xdcr-sync-xattr-lost", Rule: "xdcr/arrives-unchanged",
		Summary: "With mobile on, a write does not carry the target's _sync xattr.",
	}
	equalVersionUnseen = &knobs.Bug{
		ID: "xdcr-equal-version-unseen", Rule: "xdcr/version-vector-kept",
		Summary: "A vector contains a version only if it has a later one from the same source.",
	}
	snappyUnasked = &knobs.Bug{
		ID: "xdcr-snappy-unasked", Rule: "xdcr/well-formed-exchange",
		Summary: "Values are compressed on a connection whose HELLO did not ask for snappy.",
	}
)

// Bugs lists the replicator's switches.
var Bugs = []*knobs.Bug{
	lostCREvent, stalePeerBackfill, peerTasksDropped, unlockedDelete, addOverTombstone,
	binaryFilterDropsDeletes, lockedCASCompared, unsortedCRLosses, backfillEndFromTracker,
	recreatedCollectionMissed, emptyXattrFlag, pausedRestreamSkipped, bypassZeroesDeleteTime, expirationTimeLost,
	rollbackDropsBackfill, idleTargetUnwatched, notMyVBucketResent, notRecompressed, uuidOfThroughSeqno, filterCountsRunAhead,
	flagsDropped, expirySentAsDelete, forceAcceptOmitted, crLossCountedTwice, changesLeftIgnoresUnsettled,
	casMismatchFinal, lostCRRetried, tmpfailSettles, checkpointPastUnsettled, backfillUnfiltered,
	resumeFromZero, pauseIgnored, historyDropped, echo, syncXattrLost, equalVersionUnseen, checkpointsIgnoreBackfill, snappyUnasked,
	scalarWithXattrsDropped, retriedAddUnguarded, trailingSpaceDropped, emptyBackfillNeverEnds, backfillEndsWithStream,
}

// NeedsPeers reports whether a switch changes nothing on a cluster of one node.
func NeedsPeers(bug *knobs.Bug) bool { return bug == stalePeerBackfill || bug == peerTasksDropped }
