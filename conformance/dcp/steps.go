package dcp

import (
	"time"

	"github.com/conform/conform/conformance"
)

var kinds = []conformance.StepKind{
	{Zero: Bucket{}, Role: conformance.Setting, Summary: "Chooses a persistent or an ephemeral bucket, the size of its backfill buffer, and the vbucket."},
	{Zero: Set{}, Role: conformance.Action, Summary: "Writes one document, or count of them."},
	{Zero: Add{}, Role: conformance.Action, Summary: "Writes a document unless it exists."},
	{Zero: Delete{}, Role: conformance.Action, Summary: "Deletes a document."},
	{Zero: Touch{}, Role: conformance.Action, Summary: "Gives a document a new expiry time."},
	{Zero: Expire{}, Role: conformance.Action, Summary: "Writes a document that lives for one second, and sees it expire."},
	{Zero: Lock{}, Role: conformance.Action, Summary: "Locks a document until its next write."},
	{Zero: Eject{}, Role: conformance.Action, Summary: "Takes a document's value out of the cache, so that a backfill reads it from disk."},
	{Zero: CreateScope{}, Role: conformance.Fault, Summary: "Adds a scope."},
	{Zero: DropScope{}, Role: conformance.Fault, Summary: "Removes an empty scope."},
	{Zero: CreateCollection{}, Role: conformance.Fault, Summary: "Adds a collection."},
	{Zero: ModifyCollection{}, Role: conformance.Fault, Summary: "Gives a collection a new maximum time to live."},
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
	{Zero: Query{}, Role: conformance.Action, Summary: "Asks on the consumer's connection for the failover log or the high seqnos."},
	{Zero: Read{}, Role: conformance.Action, Summary: "Reads and acknowledges until every stream has caught up, or for some events."},
	{Zero: Stall{}, Role: conformance.Action, Summary: "Reads without acknowledging until the flow control window is shut."},
	{Zero: Ack{}, Role: conformance.Action, Summary: "Acknowledges bytes that have been read."},
	{Zero: Listen{}, Role: conformance.Action, Summary: "Reads for a time, answering noops or not."},
	{Zero: Expect{}, Role: conformance.Expectation, Summary: "States what a stream's consumer has seen."},
}

// Default names the default scope and the default collection.
const Default = "default"

// Bucket says what kind of bucket the scenario runs in. It comes first.
type Bucket struct {
	Type string `scn:"type,oneof=persistent|ephemeral"`
	// BackfillBuffer is how many bytes a backfill may queue before it pauses.
	BackfillBuffer int `scn:"backfill-buffer,min=1,max=1073741824"`
	// VBucket is the one to play in. Without it the target chooses, and never 0.
	VBucket *uint16 `scn:"vbucket,max=1023"`
}

// Ephemeral reports whether the bucket lives in memory only.
func (b Bucket) Ephemeral() bool { return b.Type == "ephemeral" }

// Set writes a document. With a count, the keys are KEY1, KEY2 and so on.
type Set struct {
	Key   Key    `scn:"key,positional,required"`
	Count int    `scn:"count,min=1,max=100000"`
	Size  int    `scn:"size,min=1,max=20971520"`
	Flags uint32 `scn:"flags"`
	// Binary makes the value something other than JSON.
	Binary bool `scn:"binary"`
	// Expires gives it an expiry time that the scenario never reaches.
	Expires bool `scn:"expires"`
	// Empty gives it a value of no bytes.
	Empty bool `scn:"empty"`
	// Compressed sends the value in snappy, which a server may store as it is.
	Compressed bool `scn:"compressed"`
	// Xattrs gives it attributes of the user's, the system's or both, and has it
	// written as a replicator does, with a revision above 32 bits. Any other write
	// keeps the attributes of the document that it replaces.
	Xattrs string `scn:"xattrs,oneof=user|system|both"`
	// Durable has the write prepared, and then committed or aborted.
	Durable string `scn:"durable,oneof=commit|abort"`
	// KeySize pads the key on the wire, and KeyByte goes before it. Both hold from
	// the key's first write on.
	KeySize int    `scn:"key-size,min=1,max=250"`
	KeyByte *uint8 `scn:"key-byte"`
}

// Add writes a document unless it exists.
type Add struct {
	Key Key `scn:"key,positional,required"`
}

// Delete deletes a document, if it exists.
type Delete struct {
	Key Key `scn:"key,positional,required"`
	// Xattrs leaves a tombstone with attributes, as a replicator does, whether or
	// not there is a document. Any other deletion keeps those of the system.
	Xattrs  string `scn:"xattrs,oneof=user|system|both"`
	Durable string `scn:"durable,oneof=commit|abort"`
}

// Touch gives a document a new expiry time, if it exists.
type Touch struct {
	Key Key `scn:"key,positional,required"`
	// Get makes it a get-and-touch.
	Get bool `scn:"get"`
}

// Expire writes a document that lives for one second, and reads it until it
// has expired.
type Expire struct {
	Key Key `scn:"key,positional,required"`
}

// Lock locks a document, if it exists, until the scenario next writes to it.
type Lock struct {
	Key Key `scn:"key,positional,required"`
}

// Eject takes a document's value out of a persistent bucket's cache.
type Eject struct {
	Key Key `scn:"key,positional,required"`
}

// CreateScope adds a scope to the bucket.
type CreateScope struct {
	Name string `scn:"name,positional,required"`
	// ID is above that of every earlier scope. Later ones count on from it.
	ID uint32 `scn:"id,min=8"`
}

// DropScope removes a scope that has no collections left.
type DropScope struct {
	Name string `scn:"name,positional,required"`
}

// CreateCollection adds a collection. Its name is unique across scopes.
type CreateCollection struct {
	Name  string `scn:"name,positional,required"`
	Scope string `scn:"scope"`
	// ID is above that of every earlier collection. Later ones count on from it.
	ID uint32 `scn:"id,min=8"`
	// Expires gives it a maximum time to live, which the scenario never reaches.
	Expires bool `scn:"expires"`
}

// ModifyCollection gives a collection a new maximum time to live.
type ModifyCollection struct {
	Name string `scn:"name,positional,required"`
}

// DropCollection removes a collection and its documents.
type DropCollection struct {
	Name string `scn:"name,positional,required"`
}

// Checkpoint closes the open checkpoint, so that later writes do not replace
// earlier ones in memory.
type Checkpoint struct{}

// Evict discards the checkpoints that no open stream needs, so that a new
// stream has to backfill.
type Evict struct{}

// Purge removes tombstones.
type Purge struct{}

// DropCursors takes every stream's checkpoint cursor away, as a server does
// when short of memory.
type DropCursors struct {
	// During is the state in which a stream must be shown to have lost it.
	During string `scn:"during,oneof=backfill"`
}

// HoldBackfills keeps backfills from starting until ReleaseBackfills.
type HoldBackfills struct{}

// ReleaseBackfills ends HoldBackfills.
type ReleaseBackfills struct{}

// State changes the vbucket's state.
type State struct {
	To string `scn:"to,positional,required,oneof=active|replica|dead"`
}

// Failover starts a new branch of the vbucket's history.
type Failover struct {
	// Lose is how many of the newest writes the new branch lacks. It reaches
	// no further back than the last fault, failover or expiry.
	Lose int `scn:"lose,min=1,max=1000"`
}

// Connect opens the consumer's connection, dropping the one before it. The
// first step that needs a connection implies one with no arguments.
type Connect struct {
	// Legacy leaves collections out of HELLO.
	Legacy bool `scn:"legacy"`
	// Buffer turns flow control on, with a window of that many bytes.
	Buffer      int  `scn:"buffer,min=1,max=2147483647"`
	StreamIDs   bool `scn:"stream-ids"`
	DeleteTimes bool `scn:"delete-times"`
	Expirations bool `scn:"expirations"`
	NoValue     bool `scn:"no-value"`
	Xattrs      bool `scn:"xattrs"`
	// Snappy asks for compressed values.
	Snappy bool `scn:"snappy"`
	// OSO allows out-of-order snapshots, without or with seqno-advanced.
	OSO string `scn:"oso,oneof=plain|advanced"`
	// PurgeMarkers asks for version 2.2 markers, which carry the purge seqno.
	PurgeMarkers bool `scn:"purge-markers"`
	// EndOnClose asks for a STREAM_END after each close.
	EndOnClose bool `scn:"end-on-close"`
	// Noop is the noop interval in seconds. Zero leaves noops off.
	Noop *int `scn:"noop,max=360"`

	// NoJSON leaves JSON out of HELLO.
	NoJSON bool `scn:"no-json"`
	// AcceptSnappy allows compressed values without asking for them.
	AcceptSnappy bool `scn:"accept-snappy"`
	// DatatypeOnly asks for no values, but for the datatype that each is stored with.
	DatatypeOnly bool `scn:"datatype-only"`
	// DeletedXattrs is Xattrs, and asks for the user's on tombstones too.
	DeletedXattrs bool `scn:"deleted-xattrs"`
	// BareExpirations enables expirations without the delete times that they need.
	BareExpirations bool `scn:"bare-expirations"`
	// FlatBuffers asks for system events in that form, and so for modifications.
	FlatBuffers    bool   `scn:"flatbuffers"`
	Priority       string `scn:"priority,oneof=low|medium|high"`
	BackfillOrder  string `scn:"backfill-order,oneof=round-robin|sequential"`
	CursorDropping string `scn:"cursor-dropping,oneof=on|off"`
	V7Statuses     bool   `scn:"v7-statuses"`
}

// Disconnect drops the consumer's connection with whatever is unread.
type Disconnect struct{}

// Stream sends one stream request. By default it asks for every collection,
// from 0, with no end.
type Stream struct {
	Name   string   `scn:"name,positional"`
	Filter []string `scn:"filter"`
	Scope  string   `scn:"scope"`
	From   Point    `scn:"from"`
	To     Point    `scn:"to"`
	// SnapshotStart and SnapshotEnd default to From.
	SnapshotStart Point `scn:"snapshot-start"`
	SnapshotEnd   Point `scn:"snapshot-end"`
	// UUID defaults to the newest in the failover log.
	UUID       string   `scn:"uuid,oneof=zero|oldest|unknown"`
	Flags      []string `scn:"flags,oneof=disk-only|to-latest|active-only|strict-uuid|from-latest|ignore-purged|undefined"`
	PurgeSeqno Point    `scn:"purge-seqno"`
	// Flaw spoils the request's JSON. A wrong id is one that is missing where
	// stream ids are on, and present where they are off.
	Flaw string `scn:"flaw,oneof=empty-object|not-json|zero-id|wrong-id"`
	// ID is its stream id, where those are on. By default they count from 1.
	ID uint16 `scn:"id,min=1"`
	// Manifest is the uid that the request names, and ExtraKey adds a key that no
	// server knows. Neither changes the answer.
	Manifest string `scn:"manifest,oneof=zero|current|ahead"`
	ExtraKey bool   `scn:"extra-key"`
}

// Resume asks for a stream again from where its consumer stands, rolling back
// as often as it is told to. If the stream is still open, the consumer drops its
// connection first.
type Resume struct {
	Name string `scn:"name,positional"`
}

// Close sends a close-stream request.
type Close struct {
	Name string `scn:"name,positional"`
}

// Query asks what a consumer wants to know before it streams.
type Query struct {
	What string `scn:"what,positional,required,oneof=failover-log|seqnos"`
	// State and Collection narrow the seqnos.
	State      string `scn:"state,oneof=active|replica|dead"`
	Collection string `scn:"collection"`
}

// Read reads and acknowledges until every stream has caught up. A stream that
// ends with a rollback is resumed.
type Read struct {
	// Events stops it after that many.
	Events int `scn:"events,min=1,max=1000000"`
	// Exact acknowledges a shut window down to exactly full, and then by one byte,
	// so that the producer's count of every frame is put to the test.
	Exact bool `scn:"exact"`
}

// Stall reads without acknowledging, until the flow control window is shut or
// every stream has caught up.
type Stall struct{}

// Ack acknowledges bytes that have been read: all of them, unless told.
type Ack struct {
	Bytes int `scn:"bytes,min=1,max=1073741824"`
}

// Listen reads for a time, sending nothing but replies to noops.
type Listen struct {
	For time.Duration `scn:"duration,positional,required"`
	// Mute leaves the noops unanswered too.
	Mute bool `scn:"mute"`
}

// Expect states what a stream's consumer has seen since the stream, resume or
// close step that last named it.
type Expect struct {
	Name string `scn:"name,positional"`
	// Status is the first answer to that step.
	Status string `scn:"status,oneof=ok|not-found|exists|invalid|not-my-vbucket|range-error|rollback|not-supported|unknown-collection|unknown-scope|stream-id-invalid"`
	// Rollback is where it was last told to roll back to.
	Rollback Point `scn:"rollback"`
	// End is the reason of the first STREAM_END. "rollback" is also met by a
	// state-changed that stands for one.
	End string `scn:"end,oneof=none|ok|closed|state-changed|rollback|filter-empty"`
	// Holds lists the documents that it has, and Count counts them.
	Holds []Key `scn:"holds"`
	Count *int  `scn:"count"`
	// Saw lists kinds of message that must have come. A server is free to send
	// no out-of-order snapshot, so the lack of one only leaves the scenario in doubt.
	Saw        []string `scn:"saw,oneof=disk-marker|memory-marker|mutation|deletion|expiration|system-event|seqno-advanced|oso-snapshot|noop"`
	Connection string   `scn:"connection,oneof=open|closed"`
}
