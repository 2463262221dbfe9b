package jetstream

import "github.com/conform/conform/reference/internal/knobs"

// Bugs lists the switches of this core.
var Bugs = []*knobs.Bug{
	purgeReplayedAsFull,
	purgeReplayedUnbounded,
	keepPurgeSkippedOnReplay,
	purgeBelowOneRemovesAll,
	filteredPurgeOneTooFar,
	purgeUndoneByCrash,
	deleteUndoneByCrash,
	firstSeqEmptiesOnRestart,
	purgeToHoleRefused,
	newSubjectLimitIgnored,
	subjectCountsOutlivePurge,
	subjectLimitUndoneByCrash,
	deletePastEndUnanswered,
	evictionUndoneByCrash,
	evictedCountedOnRecovery,
	raisedFirstSeqEmpties,
	emptiedBlockKeepsFirst,
	replacementRefused,
	purgeSeqTakenAsBound,
	refusedDeleteReplayed,
	updateOvertakesLog,
	syncedRemovalCounted,
	shortenedWindowIgnored,
	rollupCutShort,
	counterRebuiltFromMessages,
	duplicatesStored,
	uncommittedEntryReplayed,
	missedEntriesNeverSent,
	errorReplyCutShort,
	wrongLastIDHalts,
	replayedKeepPanics,
	acknowledgedWithoutQuorum,
	bytesNeverFall,
	duplicateWindowNeverEnds,
	followerStampsAnew,
	updateUndoneByCrash,
	startPulledBackToEnd,
	timeSearchJumpsHoles,
	backOffTimerNotReset,
	termTakenAsNak,
	progressIgnored,
	ackPendingOneOver,
	maxDeliverCountsRepeats,
	redeliveriesOutsideBatch,
	floorStallsAfterRedelivery,
	holeStaysOutstanding,
	onlyDeliveryNeverExhausts,
	deliveredCountsSkipped,
	exhaustedOutlivesRemoval,
	workersOverlapInPart,
	severalFiltersWantAll,
	exhaustedCountsAsAcked,
	followersKeepOldFilter,
	neverLosesToMaxAge,
	ttlLeavesNoMarker,
	mirrorChecksExpectedStream,
	duplicateStallsSource,
	sourceResumesFromCopies,
	recreatedOriginUnnoticed,
	loneServerScales,
	consumerStateFlushedLate,
	noWaitPullLingers,
	nakDelayPlusBackOff,
	purgeCutShort,
	loneConsumerReadsStaleCopy,
	removalAcksEarlier,
	ackAllSparesExhausted,
	purgeForgetsNaks,
	purgeForgetsExhausted,
	purgeLeavesOutstanding,
	droppedFilterDeafens,
	workerMayDropFilter,
	latestListLost,
	latestListIgnoresFilter,
	recoveredConsumerRepliesStale,
	lateInterestMissesDeliveries,
	recoveryAgesOutNever,
	fullStreamRefusesMarker,
	unmatchedRemovalUntold,
	recoveryPullsStartBack,
	emptyCopyResumesFromIndex,
	newSourceSkipsHistory,
	singlePurgeUncounted,
	purgeRaisesFloor,
	latestCountedOnce,
	longHeaderStallsSource,
	recoveringOriginLooksNew,
	mirrorMovesUpAlone,
	replicatedWorkerUnchecked,
	interestJudgedOnReplay,
	latestPickRequeued,
	latestPickDropped,
	floorTakenForAcks,
	latestPickUnrecorded,
	refusedWorkerRemembered,
	refusedStartRemembered,
	purgeTakesAllFilters,
	redeliveryShadowsAcks,
	purgeAcksEarlier,
	keepPurgeAppliedTwice,
	purgeBoundOnArrival,
	exhaustedAtFloorForgotten,
	snapshotLacksBookmarks,
	cutBlockUnnoticed,
	forgetfulNodeVotes,
	damageUnnoticed,
	compressedBlockReopened,
	syncAlwaysIgnored,
	powerLossLeavesHole,
	deposedLeaderAcknowledges,
	expectationCheckedOnArrival,
	waitingPullsShareMessage,
}

var (
	purgeReplayedAsFull = &knobs.Bug{
		ID:       "jetstream-purge-replayed-as-full",
		Rule:     "jetstream/no-over-purge",
		Upstream: "nats-server issue 4196, PRs 4212 and 4213",
		Summary:  "A recovering replica replays every purge as the removal of all that was stored at the time.",
	}
	purgeReplayedUnbounded = &knobs.Bug{
		ID:       "jetstream-purge-replayed-unbounded",
		Rule:     "jetstream/no-over-purge",
		Upstream: "nats-server issue 4196, its naive repair",
		Summary:  "A recovering replica replays a purge without the last sequence recorded with it, so it reaches later messages.",
	}
	keepPurgeSkippedOnReplay = &knobs.Bug{
		ID:       "jetstream-keep-purge-skipped-on-replay",
		Rule:     "jetstream/no-resurrection",
		Upstream: "nats-server 2.15 with sync_interval: always",
		Summary:  "A recovering replica skips purges with keep, although its store may not reflect them.",
	}
	purgeBelowOneRemovesAll = &knobs.Bug{
		ID:       "jetstream-purge-below-one-removes-all",
		Rule:     "jetstream/no-over-purge",
		Upstream: "nats-server issue 4696, PRs 4698 and 8241",
		Summary:  "A purge up to sequence 1 is taken as one with no sequence.",
	}
	filteredPurgeOneTooFar = &knobs.Bug{
		ID:      "jetstream-filtered-purge-one-too-far",
		Rule:    "jetstream/no-over-purge",
		Summary: "A purge with a filter takes its sequence as the last to remove, not the first to keep.",
	}
	purgeUndoneByCrash = &knobs.Bug{
		ID:       "jetstream-purge-undone-by-crash",
		Rule:     "jetstream/no-resurrection",
		Upstream: "nats-server PR 6685",
		Summary:  "A rollup, or a purge with a filter or keep, writes no tombstones.",
	}
	deleteUndoneByCrash = &knobs.Bug{
		ID:       "jetstream-delete-undone-by-crash",
		Rule:     "jetstream/no-resurrection",
		Upstream: "nats-server up to 2.9, probably PR 4450",
		Summary:  "A delete writes no tombstone.",
	}
	firstSeqEmptiesOnRestart = &knobs.Bug{
		ID:       "jetstream-first-seq-empties-on-restart",
		Rule:     "jetstream/no-lost-message",
		Upstream: "nats-server PR 6753",
		Summary:  "A file store that still starts at its configured first sequence is purged on opening, as a new one would be.",
	}
	purgeToHoleRefused = &knobs.Bug{
		ID:       "jetstream-purge-to-hole-refused",
		Rule:     "jetstream/correct-reply",
		Upstream: "nats-server PR 5264",
		Summary:  "A memory store refuses a purge up to a sequence that it no longer holds.",
	}
	newSubjectLimitIgnored = &knobs.Bug{
		ID:       "jetstream-new-subject-limit-ignored",
		Rule:     "jetstream/limits-hold",
		Upstream: "nats-server PR 8254",
		Summary:  "An update enforces the limit per subject only if there was one before.",
	}
	subjectCountsOutlivePurge = &knobs.Bug{
		ID:       "jetstream-subject-counts-outlive-purge",
		Rule:     "jetstream/counters-agree",
		Upstream: "nats-server PRs 3860 and 6187",
		Summary:  "A memory store leaves its counts per subject alone when it purges up to a sequence.",
	}
	subjectLimitUndoneByCrash = &knobs.Bug{
		ID:       "jetstream-subject-limit-undone-by-crash",
		Rule:     "jetstream/no-resurrection",
		Upstream: "nats-server PR 3579",
		Summary:  "The limit per subject acts only in memory: it writes no tombstones, and recovery does not enforce it.",
	}
	deletePastEndUnanswered = &knobs.Bug{
		ID:       "jetstream-delete-past-end-unanswered",
		Rule:     "jetstream/requests-answered",
		Upstream: "nats-server issue 7308, PR 7348",
		Summary:  "A replicated file stream drops a delete past its last sequence without a reply.",
	}
	evictionUndoneByCrash = &knobs.Bug{
		ID:       "jetstream-eviction-undone-by-crash",
		Rule:     "jetstream/no-resurrection",
		Upstream: "nats-server issue 8505",
		Summary:  "Limits write no tombstones, trusting recovery to evict the same messages again.",
	}
	counterRebuiltFromMessages = &knobs.Bug{
		ID:      "jetstream-counter-rebuilt-from-messages",
		Rule:    "jetstream/sequences-advance",
		Summary: "Recovery takes the last sequence from the newest message that is still stored.",
	}
	duplicatesStored = &knobs.Bug{
		ID:      "jetstream-duplicates-stored",
		Rule:    "jetstream/sequences-advance",
		Summary: "The leader does not look a message's id up before storing it.",
	}
	uncommittedEntryReplayed = &knobs.Bug{
		ID:      "jetstream-uncommitted-entry-replayed",
		Rule:    "jetstream/replicas-agree",
		Summary: "A recovering replica replays its whole log, past the last entry known to be committed.",
	}
	missedEntriesNeverSent = &knobs.Bug{
		ID:      "jetstream-missed-entries-never-sent",
		Rule:    "jetstream/replicas-catch-up",
		Summary: "The leader sends nothing more to a follower that was down during a commit.",
	}
	replayedKeepPanics = &knobs.Bug{
		ID:      "jetstream-replayed-keep-panics",
		Rule:    "jetstream/stays-alive",
		Summary: "Replaying a purge with keep counts back from the newest message, and past the oldest if the store holds fewer by then.",
	}
	acknowledgedWithoutQuorum = &knobs.Bug{
		ID:      "jetstream-acknowledged-without-quorum",
		Rule:    "jetstream/no-lost-message",
		Summary: "A leader whose followers are all down commits on its own.",
	}
	bytesNeverFall = &knobs.Bug{
		ID:      "jetstream-bytes-never-fall",
		Rule:    "jetstream/counters-agree",
		Summary: "A message that is removed still counts toward the stream's bytes.",
	}
	duplicateWindowNeverEnds = &knobs.Bug{
		ID:      "jetstream-duplicate-window-never-ends",
		Rule:    "jetstream/sequences-advance",
		Summary: "The leader does not look at the age of an id that it still remembers.",
	}
	followerStampsAnew = &knobs.Bug{
		ID:      "jetstream-follower-stamps-anew",
		Rule:    "jetstream/timestamps-hold",
		Summary: "A follower stores a message with the time of its own clock, not the one in the log.",
	}
	updateUndoneByCrash = &knobs.Bug{
		ID:      "jetstream-update-undone-by-crash",
		Rule:    "jetstream/settings-hold",
		Summary: "An update is not written down until the next snapshot.",
	}
	errorReplyCutShort = &knobs.Bug{
		ID:      "jetstream-error-reply-cut-short",
		Rule:    "jetstream/well-formed",
		Summary: "The API builds a refusal in a buffer that is too small, and sends what fits.",
	}
)
