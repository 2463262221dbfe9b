package bucket

import "github.com/conform/conform/reference/internal/knobs"

// Bugs lists the switches of the DCP producer.
var Bugs = []*knobs.Bug{
	bugEphemeralRollbackLoop, bugMissedStreamEnd, bugEphemeralPurgeSeqnoLoop, bugBackfillIgnoresPurge,
	bugPurgeComparedWithSnapshot, bugDeadVBucketAnsweredTwice, bugDuplicateRequestTakesCursor, bugResumedSnapshotUnfinished,
	bugStreamIDUncounted, bugSeqnoAdvancedWithoutStreamID, bugOutOfOrderScanRestarts, bugGapAfterCursorDrop,
	bugItemsAfterStreamEnd, bugMarkerStartGoesBack, bugEphemeralDeleteTimeLost, bugNoEndWithStreamIDs,
	bugResumeRepeatsStart, bugNoDeduplication, bugBackfillIgnoresFilter, bugNoopsPileUp,
	bugIdleNeverClosed, bugExpiryKeptAsDeleteTime, bugDeletionFramingUnsized, bugLegacyBackfillStopsShort,
	bugPurgedTombstoneUnlinked, bugKeyScanRevivesTombstones, bugDroppedKeysBackfilled, bugSnapshotEndsOnAbort,
	bugAbortNotPassed, bugSeqnosCountAborts, bugFirstMarkerFromCheckpoint, bugOutOfOrderRangeEndsEarly,
	bugLockCASBackfilled, bugXattrsDropped, bugRevisionRestarts, bugPurgeSeqnoTooHigh, bugWindowOneByteLate,
	bugLegacySkipsTombstones, bugLegacyNewestPurged, bugOutOfOrderEventMissed, bugDeletionRaisesOldRevision,
	bugReplicatedDeleteTimeLost, bugKeyScanKeepsDatatype, bugKeyScanNamesVBucketZero,
	bugCloseFindsNoBackfill, bugEndsOneEarly, bugSkippedBackfillLosesDrop, bugResumedSnapshotSkipped,
	bugExpiryWithXattrsUndated, bugXattrTombstoneForgotten, bugStaleHeadBackfilled, bugSnapshotEndsOnPurged, bugBranchPastHigh,
	bugDurableWriteDropsXattrs, bugDeletionNotDurable, bugExpiryKeepsValue, bugFullBufferLosesDrop,
}

var (
	bugCloseFindsNoBackfill = &knobs.Bug{
		ID: "dcp-close-finds-no-backfill", Rule: "dcp/stays-alive",
		Summary: "Closing a backfilling stream cancels its backfill, which is gone if it has queued all its items.",
	}
	bugEphemeralRollbackLoop = &knobs.Bug{
		ID: "dcp-ephemeral-rollback-loop", Rule: "dcp/no-rollback-loop", Upstream: "Couchbase MB-62940",
		Summary: "An ephemeral backfill does not exempt a filtered stream that has seen every change to its collections from the purge check.",
	}
	bugMissedStreamEnd = &knobs.Bug{
		ID: "dcp-missed-stream-end", Rule: "dcp/stream-end-arrives", Upstream: "Couchbase MB-31481",
		Summary: "A stream that needs no second backfill after a cursor drop reports nothing to send without looking at its queue again.",
	}
	bugEphemeralPurgeSeqnoLoop = &knobs.Bug{
		ID: "dcp-ephemeral-purge-seqno-loop", Rule: "dcp/no-rollback-loop", Upstream: "Couchbase kv_engine backfill_memory.cc (read in the source, never observed)",
		Summary: "An ephemeral backfill does not exempt a request that named the current purge seqno from the purge check.",
	}
	bugBackfillIgnoresPurge = &knobs.Bug{
		ID: "dcp-backfill-ignores-purge", Rule: "dcp/no-silent-purge", Upstream: "Couchbase MB-29480, MB-29512",
		Summary: "A backfill does not check whether a purge has overtaken its stream.",
	}
	bugPurgeComparedWithSnapshot = &knobs.Bug{
		ID: "dcp-purge-compared-with-snapshot", Rule: "dcp/request-decision", Upstream: "Couchbase MB-27604",
		Summary: "A request's snapshot start, not its start, is compared with the purge seqno.",
	}
	bugDeadVBucketAnsweredTwice = &knobs.Bug{
		ID: "dcp-dead-vbucket-answered-twice", Rule: "dcp/one-response", Upstream: "Couchbase MB-25820",
		Summary: "A stream request is accepted before its vbucket is found to be dead.",
	}
	bugDuplicateRequestTakesCursor = &knobs.Bug{
		ID: "dcp-duplicate-request-takes-cursor", Rule: "dcp/request-isolation", Upstream: "Couchbase MB-38356",
		Summary: "Refusing a second request for a vbucket removes the cursor of the first stream.",
	}
	bugResumedSnapshotUnfinished = &knobs.Bug{
		ID: "dcp-resumed-snapshot-unfinished", Rule: "dcp/snapshot-end-reached", Upstream: "Couchbase MB-47009",
		Summary: "A stream resumed in mid-snapshot is not carried to the snapshot's end when its filter leaves nothing there.",
	}
	bugStreamIDUncounted = &knobs.Bug{
		ID: "dcp-stream-id-uncounted", Rule: "dcp/flow-control", Upstream: "Couchbase MB-40277",
		Summary: "Flow control leaves out the three bytes of each frame's stream id.",
	}
	bugSeqnoAdvancedWithoutStreamID = &knobs.Bug{
		ID: "dcp-seqno-advanced-without-stream-id", Rule: "dcp/negotiated-format", Upstream: "Couchbase MB-40277",
		Summary: "Seqno-advanced messages are framed without their stream id.",
	}
	bugOutOfOrderScanRestarts = &knobs.Bug{
		ID: "dcp-oso-scan-restarts", Rule: "dcp/consistent-snapshot", Upstream: "Couchbase MB-40365",
		Summary: "An out-of-order scan that pauses on a full buffer resumes from its first key.",
	}
	bugGapAfterCursorDrop = &knobs.Bug{
		ID: "dcp-gap-after-cursor-drop", Rule: "dcp/consistent-snapshot", Upstream: "Couchbase MB-22960",
		Summary: "A cursor placed after a drop is trusted to follow on from the last change read.",
	}
	bugItemsAfterStreamEnd = &knobs.Bug{
		ID: "dcp-items-after-stream-end", Rule: "dcp/clean-ending", Upstream: "Couchbase MB-18625",
		Summary: "A checkpoint read that was pending when its stream closed still runs.",
	}
	bugMarkerStartGoesBack = &knobs.Bug{
		ID: "dcp-marker-start-goes-back", Rule: "dcp/marker-order", Upstream: "Couchbase MB-50543",
		Summary: "Each later marker of a batch of checkpoints starts where a stream's first marker would.",
	}
	bugEphemeralDeleteTimeLost = &knobs.Bug{
		ID: "dcp-ephemeral-delete-time-lost", Rule: "dcp/consistent-snapshot", Upstream: "Couchbase MB-34262",
		Summary: "An ephemeral backfill does not copy a tombstone's delete time.",
	}
	bugExpiryKeptAsDeleteTime = &knobs.Bug{
		ID: "dcp-expiry-kept-as-delete-time", Rule: "dcp/consistent-snapshot", Upstream: "Couchbase MB-33919",
		Summary: "A tombstone gets a delete time only if its document had no expiry time.",
	}
	bugDeletionFramingUnsized = &knobs.Bug{
		ID: "dcp-deletion-framing-unsized", Rule: "dcp/negotiated-format", Upstream: "Couchbase kv_engine connection.cc (seen on 7.0.5)",
		Summary: "The header of a deletion with a delete time leaves out the length of its framing extras.",
	}
	bugLegacyBackfillStopsShort = &knobs.Bug{
		ID: "dcp-legacy-backfill-stops-short", Rule: "dcp/stream-end-arrives", Upstream: "Couchbase MB-56084",
		Summary: "An ephemeral backfill without collections counts as read only what it has sent.",
	}
	bugPurgedTombstoneUnlinked = &knobs.Bug{
		ID: "dcp-purged-tombstone-unlinked", Rule: "dcp/key-once-per-snapshot", Upstream: "Couchbase kv_engine ephemeral_tombstone_purger.cc (seen on 6.0.5 and 7.0.5)",
		Summary: "An ephemeral purge forgets the key of the newest tombstone, or of any during a backfill, but keeps the item, so the key's next write does not replace it.",
	}
	bugKeyScanRevivesTombstones = &knobs.Bug{
		ID: "dcp-key-scan-revives-tombstones", Rule: "dcp/consistent-snapshot", Upstream: "Couchbase kv_engine backfill_disk.cc (seen on 7.6.4)",
		Summary: "A backfill that reads only keys makes a live document of each, without asking whether it is deleted.",
	}
	bugNoEndWithStreamIDs = &knobs.Bug{
		ID: "dcp-no-end-with-stream-ids", Rule: "dcp/clean-ending", Upstream: "Couchbase MB-42309",
		Summary: "A change of vbucket state or history removes streams that have ids without ending them.",
	}
	bugDroppedKeysBackfilled = &knobs.Bug{
		ID: "dcp-dropped-keys-backfilled", Rule: "dcp/collection-filter", Upstream: "Couchbase MB-40649",
		Summary: "An ephemeral backfill does not ask whether a document's collection has been dropped.",
	}
	bugSnapshotEndsOnAbort = &knobs.Bug{
		ID: "dcp-snapshot-ends-on-abort", Rule: "dcp/snapshot-end-reached", Upstream: "Couchbase MB-36948",
		Summary: "A backfill without collections ends its snapshot at the newest seqno, although that is an abort which it does not send.",
	}
	bugAbortNotPassed = &knobs.Bug{
		ID: "dcp-abort-not-passed", Rule: "dcp/snapshot-end-reached", Upstream: "Couchbase MB-48368",
		Summary: "A memory snapshot ends at its last message, with no seqno-advanced for an abort after it.",
	}
	bugSeqnosCountAborts = &knobs.Bug{
		ID: "dcp-seqnos-count-aborts", Rule: "dcp/request-decision", Upstream: "Couchbase MB-50413",
		Summary: "A client without collections is told the default collection's high seqno, although that is an abort which it cannot be sent.",
	}
	bugFirstMarkerFromCheckpoint = &knobs.Bug{
		ID: "dcp-first-marker-from-checkpoint", Rule: "dcp/marker-order", Upstream: "Couchbase MB-59759",
		Summary: "A stream's first marker starts where its checkpoint does, even before the requested snapshot.",
	}
	bugOutOfOrderRangeEndsEarly = &knobs.Bug{
		ID: "dcp-oso-range-ends-early", Rule: "dcp/consistent-snapshot", Upstream: "Couchbase MB-67551",
		Summary: "An out-of-order scan stops at the key that is one byte 0xff.",
	}
	bugLockCASBackfilled = &knobs.Bug{
		ID: "dcp-lock-cas-backfilled", Rule: "dcp/consistent-snapshot", Upstream: "Couchbase MB-59746",
		Summary: "A backfill takes a document from the cache with the CAS of its last lock, even after the unlock.",
	}
	bugLegacySkipsTombstones = &knobs.Bug{
		ID: "dcp-legacy-skips-tombstones", Rule: "dcp/consistent-snapshot", Upstream: "Couchbase MB-49630",
		Summary: "A disk backfill without collections is skipped if the default collection has only tombstones.",
	}
	bugLegacyNewestPurged = &knobs.Bug{
		ID: "dcp-legacy-newest-purged", Rule: "dcp/clean-ending", Upstream: "Couchbase MB-50383",
		Summary: "A disk backfill without collections fails if the default collection's newest change has been purged.",
	}
	bugOutOfOrderEventMissed = &knobs.Bug{
		ID: "dcp-oso-event-missed", Rule: "dcp/collection-filter", Upstream: "Couchbase MB-51117",
		Summary: "An out-of-order scan looks for a collection's event up to the next id, whose key is the lower one where LEB128 carries.",
	}
	bugDeletionRaisesOldRevision = &knobs.Bug{
		ID: "dcp-deletion-raises-old-revision", Rule: "dcp/consistent-snapshot", Upstream: "Couchbase kv_engine vbucket.cc (seen on 6.0, 7.0.5 and 7.6.4)",
		Summary: "A deletion, an expiry or a touch sets its revision on the version before it, which a backfill or an abort can bring to light.",
	}
	bugReplicatedDeleteTimeLost = &knobs.Bug{
		ID: "dcp-replicated-delete-time-lost", Rule: "dcp/consistent-snapshot", Upstream: "Couchbase kv_engine stored-value.cc (seen on 7.0.5 and 7.6.4)",
		Summary: "An ephemeral bucket does not store the time of a replicated deletion that has xattrs.",
	}
	bugKeyScanKeepsDatatype = &knobs.Bug{
		ID: "dcp-key-scan-keeps-datatype", Rule: "dcp/negotiated-format", Upstream: "Couchbase MB-55958",
		Summary: "A backfill that reads only keys leaves each with the datatype of the value that it has left out.",
	}
	bugKeyScanNamesVBucketZero = &knobs.Bug{
		ID: "dcp-key-scan-names-vbucket-zero", Rule: "dcp/negotiated-format", Upstream: "Couchbase MB-70468",
		Summary: "A backfill that reads only keys makes its items without their vbucket.",
	}
	bugEndsOneEarly = &knobs.Bug{
		ID: "dcp-ends-one-early", Rule: "dcp/stream-end-arrives", Upstream: "Couchbase kv_engine active_stream.cc (seen on 7.6.4)",
		Summary: "A stream takes the seqno that its new cursor will read next for one that it has read.",
	}
	bugSkippedBackfillLosesDrop = &knobs.Bug{
		ID: "dcp-skipped-backfill-loses-drop", Rule: "dcp/consistent-snapshot", Upstream: "Couchbase kv_engine backfill_by_seqno_disk.cc (seen on 7.6.4)",
		Summary: "A filtered disk backfill is skipped by the high seqnos of the collections that are left, although one has been dropped since.",
	}
	bugResumedSnapshotSkipped = &knobs.Bug{
		ID: "dcp-resumed-snapshot-skipped", Rule: "dcp/consistent-snapshot", Upstream: "Couchbase MB-65581",
		Summary: "A stream whose first read of memory finds nothing is carried to the end of its requested snapshot, although more of that is yet to be read.",
	}
	bugExpiryWithXattrsUndated = &knobs.Bug{
		ID: "dcp-expiry-with-xattrs-undated", Rule: "dcp/consistent-snapshot", Upstream: "Couchbase kv_engine hash_table.cc (seen on 7.0.5 and 7.6.4)",
		Summary: "An ephemeral bucket does not store the time at which a document with a system xattr expires.",
	}
	bugXattrTombstoneForgotten = &knobs.Bug{
		ID: "dcp-xattr-tombstone-forgotten", Rule: "dcp/consistent-snapshot", Upstream: "Couchbase kv_engine vbucket.cc (seen on 7.0.5 and 7.6.4)",
		Summary: "A deletion that keeps an xattr leaves the cache without a note of its revision, so the key's next write counts anew.",
	}
	bugStaleHeadBackfilled = &knobs.Bug{
		ID: "dcp-stale-head-backfilled", Rule: "dcp/key-once-per-snapshot", Upstream: "Couchbase MB-43847",
		Summary: "An ephemeral backfill does not ask whether the first item of its list has been replaced.",
	}
	bugSnapshotEndsOnPurged = &knobs.Bug{
		ID: "dcp-snapshot-ends-on-purged", Rule: "dcp/marker-order", Upstream: "Couchbase MB-38444",
		Summary: "An ephemeral backfill stops short of the high seqno, even at a purged one, and the next starts after its last item.",
	}
	bugBranchPastHigh = &knobs.Bug{
		ID: "dcp-branch-past-high-seqno", Rule: "dcp/request-decision", Upstream: "Couchbase MB-34329",
		Summary: "A new branch of history begins where an empty checkpoint does, one past the high seqno.",
	}
	bugDurableWriteDropsXattrs = &knobs.Bug{
		ID: "dcp-durable-write-drops-xattrs", Rule: "dcp/consistent-snapshot", Upstream: "Couchbase kv_engine vbucket.cc (seen on 7.0.5 and 7.6.4)",
		Summary: "A durable write to an ephemeral bucket asks the key's last prepare, not its document, whether there are xattrs to keep.",
	}
	bugDeletionNotDurable = &knobs.Bug{
		ID: "dcp-deletion-not-durable", Rule: "dcp/durable-write-prepared", Upstream: "Couchbase kv_engine remove_context.cc (seen on 7.0.5 and 7.6.4)",
		Summary: "A deletion that keeps a system xattr is stored without the request's durability requirement.",
	}
	bugExpiryKeepsValue = &knobs.Bug{
		ID: "dcp-expiry-keeps-value", Rule: "dcp/consistent-snapshot", Upstream: "Couchbase MB-40467",
		Summary: "An expiry prunes a document only if it has a system xattr, so one with user xattrs alone leaves a tombstone with its whole value.",
	}
	bugFullBufferLosesDrop = &knobs.Bug{
		ID: "dcp-full-buffer-loses-drop", Rule: "dcp/consistent-snapshot", Upstream: "Couchbase MB-53806",
		Summary: "A backfill takes a dropped collection out of its filter before it finds the buffer full, so the event no longer passes when it is offered again.",
	}
	bugXattrsDropped = &knobs.Bug{
		ID: "dcp-xattrs-dropped", Rule: "dcp/consistent-snapshot",
		Summary: "Xattrs are left out although they were asked for.",
	}
	bugRevisionRestarts = &knobs.Bug{
		ID: "dcp-revision-restarts", Rule: "dcp/consistent-snapshot",
		Summary: "A write over a tombstone counts its revision from 1.",
	}
	bugPurgeSeqnoTooHigh = &knobs.Bug{
		ID: "dcp-purge-seqno-too-high", Rule: "dcp/request-decision",
		Summary: "The purge seqno is set to the one after the newest purged tombstone.",
	}
	bugWindowOneByteLate = &knobs.Bug{
		ID: "dcp-window-one-byte-late", Rule: "dcp/flow-control",
		Summary: "A window that is exactly full counts as open.",
	}
	bugResumeRepeatsStart = &knobs.Bug{
		ID: "dcp-resume-repeats-start", Rule: "dcp/seqno-order",
		Summary: "A resumed stream reads from its start seqno, not from the one after.",
	}
	bugNoDeduplication = &knobs.Bug{
		ID: "dcp-no-deduplication", Rule: "dcp/key-once-per-snapshot",
		Summary: "A checkpoint keeps every version of a key.",
	}
	bugBackfillIgnoresFilter = &knobs.Bug{
		ID: "dcp-backfill-ignores-filter", Rule: "dcp/collection-filter",
		Summary: "A backfill does not apply its stream's collection filter.",
	}
	bugNoopsPileUp = &knobs.Bug{
		ID: "dcp-noops-pile-up", Rule: "dcp/noop",
		Summary: "A noop is sent although the last one has not been answered.",
	}
	bugIdleNeverClosed = &knobs.Bug{
		ID: "dcp-idle-never-closed", Rule: "dcp/noop",
		Summary: "A client's silence is not timed.",
	}
)
