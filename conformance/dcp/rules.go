package dcp

import "github.com/conform/conform/conformance"

var rules = []*conformance.Rule{
	oneResponse, requestDecision, requestIsolation, negotiatedFormat,
	seqnoOrder, markerOrder, keyOncePerSnapshot, consistentSnapshot,
	snapshotEndReached, collectionFilter, noSilentPurge, streamEndArrives,
	cleanEnding, noRollbackLoop, flowControl, noop,
	durableWritePrepared, staysAlive,
}

var (
	oneResponse = &conformance.Rule{
		ID:          "dcp/one-response",
		Requirement: "Every request gets one response with its opcode and opaque, except a good buffer acknowledgement, which gets none.",
		Detail:      "Hanging up on a consumer that has kept talking breaks this rule too. The body of an error is free.",
	}
	requestDecision = &conformance.Rule{
		ID:          "dcp/request-decision",
		Requirement: "A stream request is accepted, refused or rolled back as its arguments, the failover log and the purge seqno dictate.",
		Detail: "The judge works out the answer from the request and the vbucket's public stats, and compares status, rollback seqno and failover log. " +
			"A request that the vbucket's state rules out may be refused for any other true cause. Close requests are judged likewise, and so are requests for the failover log and the high seqnos. An open or a control that the release has must not be refused, the purge seqno must be a tombstone's, and a promotion adds one entry to the failover log. Temporary failures are retried. If a purge overlaps the request, the answers from before and after it both pass.",
	}
	requestIsolation = &conformance.Rule{
		ID:          "dcp/request-isolation",
		Requirement: "A stream sends nothing before it is accepted, and a refused request neither starts a stream nor disturbs one.",
		Detail:      "A stream that falls silent with changes outstanding, after a second request for it was refused, counts as disturbed.",
	}
	negotiatedFormat = &conformance.Rule{
		ID:          "dcp/negotiated-format",
		Requirement: "A stream's messages carry its opaque, vbucket and stream id, and use only the opcodes, layouts and datatypes that were negotiated.",
		Detail:      "Fields that a message or a response does not use are 0 or empty. Where snappy was negotiated, each value may be compressed or not; where it was asked for, one that it halves must be. The JSON bit needs no negotiation, and the nru byte is free.",
	}
	seqnoOrder = &conformance.Rule{
		ID:          "dcp/seqno-order",
		Requirement: "Each event lies within the marker before it, and its seqno is above both the last event's and the requested start.",
		Detail:      "Seqnos may have gaps. An out-of-order snapshot has no marker and no order.",
	}
	markerOrder = &conformance.Rule{
		ID:          "dcp/marker-order",
		Requirement: "A marker is for memory or for disk and spans existing seqnos; the first starts with the requested snapshot, and each other after the one before it.",
		Detail:      "Boundaries are free, as are gaps between markers and the order of memory and disk snapshots. A disk-only stream has no memory snapshot.",
	}
	keyOncePerSnapshot = &conformance.Rule{
		ID:          "dcp/key-once-per-snapshot",
		Requirement: "No snapshot holds a key twice.",
	}
	consistentSnapshot = &conformance.Rule{
		ID:          "dcp/consistent-snapshot",
		Requirement: "At the end of each snapshot the consumer has exactly what the vbucket had at that seqno, and every change reaches an open stream.",
		Detail: "Each event is held against the write with its seqno: key, value, xattrs, datatype, CAS, revision, flags, expiry and delete time, or an event's ids, name, manifest uid and time to live. " +
			"A write may be left out only if the same snapshot replaces it, its tombstone was purged or its collection dropped. " +
			"A time that the writer cannot know may be a minute off the write's CAS. A disk snapshot without values or xattrs may zero CAS, flags and expiry, and make up the revision.",
	}
	snapshotEndReached = &conformance.Rule{
		ID:          "dcp/snapshot-end-reached",
		Requirement: "Every snapshot ends in an event at the marker's end: with collections on, if need be a seqno-advanced.",
		Detail: "This includes a snapshot that is resumed midway and that no new marker replaces, once a second stream has shown that its rest is in memory. " +
			"A seqno-advanced also carries a stream past a change that it has no message for, such as an abort. Without collections, an ephemeral backfill may end in another collection. " +
			"A STREAM_END that reports trouble may cut a snapshot short.",
	}
	collectionFilter = &conformance.Rule{
		ID:          "dcp/collection-filter",
		Requirement: "A stream carries only the collections it asked for, each between its create event and its drop event.",
		Detail:      "The documents of a dropped collection may be missing, and its create event too if they all are.",
	}
	noSilentPurge = &conformance.Rule{
		ID:          "dcp/no-silent-purge",
		Requirement: "A consumer that would miss a purged deletion is told to roll back.",
		Detail:      "Exempt are a first snapshot from 0, the ignore-purged-tombstones flag, and a request that presents the purge seqno. A marker that names the purge seqno names a true one.",
	}
	streamEndArrives = &conformance.Rule{
		ID:          "dcp/stream-end-arrives",
		Requirement: "A stream whose end seqno exists gets STREAM_END, after every change up to that seqno.",
		Detail: "Before the message counts as missing, the consumer acknowledges every byte, has a request answered on the same connection, and waits again. " +
			"A new request for a stream that has ended may discard its unsent STREAM_END, whatever the answer. Events past the end are legal. A filtered stream whose backfill had nothing to send may wait for a later write.",
	}
	cleanEnding = &conformance.Rule{
		ID:          "dcp/clean-ending",
		Requirement: "A stream that is ended gets one STREAM_END with a true reason and nothing after it, and can then be requested again.",
		Detail: "A close is reported only if the consumer asked for that. Data may follow the response to a close, until the STREAM_END. " +
			"Where a purge or a failover calls for a rollback, the reason may be rollback or, as every release sends it, state-changed. " +
			"A failed backfill, lost privileges, or too-slow for a consumer that lags, leave the case in doubt; the first two fail if they end three requests in a row.",
	}
	noRollbackLoop = &conformance.Rule{
		ID:          "dcp/no-rollback-loop",
		Requirement: "A consumer whose stream ends with a rollback can make progress: asking again either names a seqno to roll back to or works.",
		Detail: "The rule fails when three requests in a row from one position are accepted and then ended with reason state-changed or rollback, " +
			"while the vbucket's state, high seqno, purge seqno and failover log stay the same. No timer is involved, and no version is excused.",
	}
	flowControl = &conformance.Rule{
		ID:          "dcp/flow-control",
		Requirement: "A producer sends while the unacknowledged bytes are fewer than the consumer's buffer, and only then.",
		Detail:      "Whole frames count, over all streams of a connection. The last may overshoot. Responses and noops do not count.",
	}
	noop = &conformance.Rule{
		ID:          "dcp/noop",
		Requirement: "Noops come when enabled, only then and one at a time, and a consumer that is silent for 360 seconds is disconnected.",
		Detail:      "The disconnection may come from 10 seconds early to 30 seconds late. A noop is missed after twice its interval and 30 seconds.",
	}
	durableWritePrepared = &conformance.Rule{
		ID:          "dcp/durable-write-prepared",
		Requirement: "A durable write is prepared, and is reported as done only after its commit.",
		Detail:      "The prepare and the commit take a seqno each. A write that has taken only one when it succeeds has waited for no replica.",
	}
)
