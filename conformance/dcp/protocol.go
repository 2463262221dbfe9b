// Package dcp holds the steps and rules of Couchbase's Database Change
// Protocol. A scenario has one vbucket, one writer and one consumer, which may
// run several streams.
package dcp

import (
	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/mcbp"
)

// Protocol is DCP, as seen by a consumer.
var Protocol = &conformance.Protocol{
	Name:      "dcp",
	Port:      11210,
	Spec:      rules,
	NewVetter: newVetter,
	Replay:    replay,
	Describe:  mcbp.Describe,
	Kinds: []conformance.StepKind{
		{Zero: Bucket{}, Role: conformance.Setting, Summary: "Chooses a persistent or an ephemeral bucket, and the size of its backfill buffer."},
		{Zero: Set{}, Role: conformance.Action, Summary: "Writes one document, or count of them."},
		{Zero: Add{}, Role: conformance.Action, Summary: "Writes a document unless it exists."},
		{Zero: Delete{}, Role: conformance.Action, Summary: "Deletes a document."},
		{Zero: Touch{}, Role: conformance.Action, Summary: "Gives a document a new expiry time."},
		{Zero: Expire{}, Role: conformance.Action, Summary: "Writes a document that lives for one second, and sees it expire."},
		{Zero: CreateScope{}, Role: conformance.Fault, Summary: "Adds a scope."},
		{Zero: DropScope{}, Role: conformance.Fault, Summary: "Removes an empty scope."},
		{Zero: CreateCollection{}, Role: conformance.Fault, Summary: "Adds a collection."},
		{Zero: DropCollection{}, Role: conformance.Fault, Summary: "Removes a collection."},
		{Zero: Checkpoint{}, Role: conformance.Action, Summary: "Closes the open checkpoint."},
		{Zero: Evict{}, Role: conformance.Fault, Summary: "Discards the checkpoints that no stream needs, so that a new stream backfills."},
		{Zero: Purge{}, Role: conformance.Fault, Summary: "Purges tombstones."},
		{Zero: DropCursors{}, Role: conformance.Fault, Summary: "Drops the checkpoint cursors of all streams."},
		{Zero: HoldBackfills{}, Role: conformance.Fault, Summary: "Keeps backfills from starting."},
		{Zero: ReleaseBackfills{}, Role: conformance.Fault, Summary: "Lets backfills start again."},
		{Zero: State{}, Role: conformance.Action, Summary: "Makes the vbucket active, a replica or dead."},
		{Zero: Failover{}, Role: conformance.Action, Summary: "Starts a new branch of history, which may lack the newest writes."},
		{Zero: Connect{}, Role: conformance.Action, Summary: "Opens the consumer's connection and negotiates its features."},
		{Zero: Disconnect{}, Role: conformance.Action, Summary: "Drops the consumer's connection."},
		{Zero: Stream{}, Role: conformance.Action, Summary: "Sends one stream request."},
		{Zero: Resume{}, Role: conformance.Action, Summary: "Asks for a stream again from where its consumer stands, rolling back if told to."},
		{Zero: Close{}, Role: conformance.Action, Summary: "Closes a stream."},
		{Zero: Read{}, Role: conformance.Action, Summary: "Reads and acknowledges until every stream has caught up, or for some events."},
		{Zero: Stall{}, Role: conformance.Action, Summary: "Reads without acknowledging until the flow control window is shut."},
		{Zero: Ack{}, Role: conformance.Action, Summary: "Acknowledges bytes that have been read."},
		{Zero: Listen{}, Role: conformance.Action, Summary: "Reads for a time, answering noops or not."},
		{Zero: Expect{}, Role: conformance.Expectation, Summary: "States what a stream's consumer has seen."},
	},
}
