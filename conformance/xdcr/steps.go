package xdcr

import (
	"time"

	"github.com/conform/conform/conformance"
)

var kinds = []conformance.StepKind{
	{Zero: Buckets{}, Role: conformance.Setting, Summary: "describe the two buckets"},
	{Zero: EnableVersioning{}, Summary: "turn on cross-cluster versioning in both buckets"},
	{Zero: Replicate{}, Role: conformance.Setting, Summary: "start replicating, one way or both"},
	{Zero: Change{}, Summary: "change the replication's settings"},
	{Zero: Checkpoint{}, Summary: "wait until the checkpoints cover all that was processed"},
	{Zero: Pause{}, Summary: "pause the replication"},
	{Zero: Resume{}, Summary: "resume the replication"},
	{Zero: Set{}, Summary: "write documents"},
	{Zero: Delete{}, Summary: "delete a document"},
	{Zero: Expire{}, Summary: "make a document expire"},
	{Zero: Lock{}, Summary: "lock a document on the target"},
	{Zero: Unlock{}, Summary: "unlock it"},
	{Zero: DropCollection{}, Summary: "drop a collection on the target"},
	{Zero: CreateCollection{}, Summary: "create it again"},
	{Zero: RenewCollection{}, Summary: "drop a collection on the source and create it again"},
	{Zero: Hold{}, Summary: "hold the replicator's writes of a key on their way to the target"},
	{Zero: Await{}, Summary: "wait until such a write is held"},
	{Zero: Release{}, Summary: "let the held writes go on"},
	{Zero: Refuse{}, Summary: "answer the next requests about a key with an error"},
	{Zero: Lose{}, Summary: "lose the next request about a key, its reply or its connection"},
	{Zero: Restart{}, Role: conformance.Fault, Summary: "kill and start the replicator on a source node"},
	{Zero: Failover{}, Role: conformance.Fault, Summary: "fail a source node over to its replicas"},
	{Zero: Purge{}, Summary: "purge the tombstones of a source vbucket"},
	{Zero: Promote{}, Summary: "hand a vbucket to a replica, which may lack the latest writes"},
	{Zero: Wait{}, Summary: "let time pass"},
	{Zero: Settle{}, Summary: "stop the faults, wait for the replication to drain, and judge both buckets"},
	{Zero: Expect{}, Role: conformance.Expectation, Summary: "state what a bucket holds"},
	{Zero: ExpectStats{}, Role: conformance.Expectation, Summary: "state a pipeline's counters"},
	{Zero: ExpectConflict{}, Role: conformance.Expectation, Summary: "state a record of the conflict log"},
}

// Buckets describes both buckets. If given, it is the first step.
type Buckets struct {
	// Resolution is the conflict resolution: seqno (the default) or lww.
	Resolution string `scn:"resolution,oneof=seqno|lww"`
	// Versioning turns on enableCrossClusterVersioning before the first write.
	Versioning bool `scn:"versioning"`
	// Nodes above one spreads the source over at least that many nodes, with
	// one replica.
	Nodes int `scn:"nodes,min=1,max=3"`
	// Collections are created on both sides, in the default scope.
	Collections []string `scn:"collections"`
	// FirstID is the id that the first of them gets on the target.
	FirstID uint32 `scn:"first-id,min=16,max=4000000000"`
}

// EnableVersioning turns on enableCrossClusterVersioning in both buckets. It
// comes before Replicate, and what was written until then is not versioned.
type EnableVersioning struct{}

// Replicate starts the replication. A scenario without it gets one with the
// default settings at its end.
type Replicate struct {
	// TwoWay adds a replication back, which shares every setting and pause.
	TwoWay bool `scn:"two-way"`
	Mobile bool `scn:"mobile"`
	// Map makes the mapping explicit.
	Map              []Mapping `scn:"map"`
	FilterBinary     bool      `scn:"filter-binary"`
	FilterDeletion   bool      `scn:"filter-deletion"`
	FilterExpiration bool      `scn:"filter-expiration"`
	BypassExpiry     bool      `scn:"bypass-expiry"`
	// KeyPrefix sets a filter expression that passes only keys starting so.
	KeyPrefix string `scn:"key-prefix"`
	// AbsentKey picks between the two legal writes after a lookup that found
	// nothing: a locking ADD or a non-locking SET.
	AbsentKey string `scn:"absent-key,oneof=add|set"`
	// PeerOrder orders the push and the pull that follow a change of mapping.
	PeerOrder string `scn:"peer-order,oneof=pull-first|push-first"`
	// SkipPull turns off preReplicateVBMasterCheck, by which a starting pipeline
	// asks its peers for their copies of its checkpoints and backfill tasks.
	SkipPull bool `scn:"skip-pull"`
	// Having adds to the filter expression: the body has a tag, or the document
	// a user xattr.
	Having string `scn:"having,oneof=tag|xattr"`
	// SkipRestream has a later change of the expression leave old documents be.
	SkipRestream bool `scn:"skip-restream"`
	// Compression is the compressionType, whose default depends on the edition.
	Compression string `scn:"compression,oneof=auto|none"`
	// Threshold is the optimisticReplicationThreshold.
	Threshold *uint32 `scn:"threshold,max=20971520"`
	// Narrow asks for one nozzle at each end and the smallest batches, and
	// Throttled for the least networkUsageLimit. No outcome may depend on them.
	Narrow    bool `scn:"narrow"`
	Throttled bool `scn:"throttled"`
}

// Change changes the settings that it names.
type Change struct {
	Map              []Mapping `scn:"map"`
	FilterBinary     *bool     `scn:"filter-binary"`
	FilterDeletion   *bool     `scn:"filter-deletion"`
	FilterExpiration *bool     `scn:"filter-expiration"`
	BypassExpiry     *bool     `scn:"bypass-expiry"`
	// KeyPrefix replaces the filter expression, and AnyKey removes it.
	KeyPrefix string `scn:"key-prefix"`
	Mobile    *bool  `scn:"mobile"`
	SkipPull  *bool  `scn:"skip-pull"`
	// Having replaces that part of the expression, and "any" removes it.
	Having       string  `scn:"having,oneof=tag|xattr|any"`
	SkipRestream *bool   `scn:"skip-restream"`
	Threshold    *uint32 `scn:"threshold,max=20971520"`
}

// AnyKey is the key prefix that stands for no filter expression.
const AnyKey = "*"

// Checkpoint waits until the periodic checkpoints cover all that was processed.
// The stats of a paused replication need not show the checkpoint of its pause.
type Checkpoint struct{}

// Pause pauses the replication and waits until it says so.
type Pause struct{}

// Resume resumes it.
type Resume struct{}

// Set writes a document, by default a small JSON one in the source's default
// collection. Every write has a body of its own.
type Set struct {
	Key string `scn:"key,positional,required"`
	In  string `scn:"in"`
	On  Side   `scn:"on"`
	// Value is a label by which expectations name this version.
	Value string `scn:"value"`
	// Count above one writes the keys KEY-1 to KEY-Count.
	Count  int  `scn:"count,min=1,max=2000"`
	Binary bool `scn:"binary"`
	// Large takes the body past optimisticReplicationThreshold.
	Large bool   `scn:"large"`
	Flags uint32 `scn:"flags"`
	// Expires gives it an expiry later than the end of any scenario.
	Expires bool `scn:"expires"`
	// Expiry gives it one in Unix seconds, from 2038 on.
	Expiry uint32 `scn:"expiry,min=2147483647"`
	// Xattrs are, in this order: a user attribute, the one that transactions
	// leave, a system attribute, Sync Gateway's, a user attribute of over 64 KiB,
	// and a _vv with the writes of other buckets, or with a merge of them.
	Xattrs []string `scn:"xattrs,oneof=user|txn|system|sync|long|vector|merged"`
	// Body is a JSON object unless given. A spaced one has white space around it,
	// and a repetitive one compresses well.
	Body string `scn:"body,oneof=empty|array|number|spaced|repetitive"`
	// Size is the body's exact length.
	Size int `scn:"size,min=64,max=20971520"`
	// Tagged gives the body what having=tag asks for.
	Tagged bool `scn:"tagged"`
	// Compressed sends it in snappy, which a bucket stores as it is.
	Compressed bool `scn:"compressed"`
	// Durable waits for a majority.
	Durable bool `scn:"durable"`
	// Rev raises the revision to at least this.
	Rev uint64 `scn:"rev,max=140737488355328"`
}

// Delete deletes a document, if it exists.
type Delete struct {
	Key string `scn:"key,positional,required"`
	In  string `scn:"in"`
	On  Side   `scn:"on"`
	// Durable waits for a majority.
	Durable bool `scn:"durable"`
}

// Expire writes a document whose expiry has passed and reads it, which makes
// the bucket record an expiration.
type Expire struct {
	Key string `scn:"key,positional,required"`
	In  string `scn:"in"`
	On  Side   `scn:"on"`
}

// Lock locks a document on the target until Unlock or Settle.
type Lock struct {
	Key string `scn:"key,positional,required"`
	In  string `scn:"in"`
}

// Unlock undoes Lock.
type Unlock struct {
	Key string `scn:"key,positional,required"`
	In  string `scn:"in"`
}

// DropCollection drops a collection on the target, which breaks its mapping.
type DropCollection struct {
	Name string `scn:"name,positional,required"`
}

// CreateCollection creates a dropped collection again, empty.
type CreateCollection struct {
	Name string `scn:"name,positional,required"`
}

// RenewCollection drops a collection on the source and creates it again, empty
// and with a new id. The target keeps its documents.
type RenewCollection struct {
	Name string `scn:"name,positional,required"`
}

// Hold stops every write of a key on its way to the target, until Release or
// Settle. Lookups and other keys pass.
type Hold struct {
	Key string `scn:"key,positional,required"`
}

// Await waits until a write of a key is held.
type Await struct {
	Key string `scn:"key,positional,required"`
}

// Release ends every Hold.
type Release struct{}

// Refuse answers the next requests about a key in the bucket's place.
type Refuse struct {
	Key string `scn:"key,positional,required"`
	// Status is temporary-failure unless given.
	Status string `scn:"status,oneof=temporary-failure|no-memory|busy|no-access|locked|not-my-vbucket|not-initialized|sync-write-pending|guardrail|exists|not-found|cas-invalid|invalid|internal-error"`
	Times  int    `scn:"times,min=1,max=4"`
	// Request is a write unless given. A stream is that of the key's vbucket.
	Request string `scn:"request,oneof=lookup|stream"`
}

// Lose loses the next request about a key (the default), the reply to it, or the
// connection that carries it.
type Lose struct {
	Key  string `scn:"key,positional,required"`
	What string `scn:"what,oneof=request|reply|connection"`
	// Request is a write unless given.
	Request string `scn:"request,oneof=lookup"`
}

// Restart kills the replicator on the source node that owns a key, so that it
// writes no last checkpoint, and starts it again.
type Restart struct {
	Owner string `scn:"owner,required"`
}

// Failover takes the source node that owns a key out of the cluster. Its
// replicas have caught up, so the source loses nothing.
type Failover struct {
	Owner string `scn:"owner,required"`
}

// Purge erases the tombstones of the source vbucket that has a key, except for
// its newest item. A stream that resumes from below them is rolled back to 0.
type Purge struct {
	Key string `scn:"key,positional,required"`
}

// Promote hands the vbucket that has a key to a replica on the same node, which
// starts a new branch of its history.
type Promote struct {
	Key string `scn:"key,positional,required"`
	On  Side   `scn:"on"`
	// Lose is how many of the latest writes the replica lacks, at most.
	Lose int `scn:"lose,min=1,max=1000"`
}

// Wait lets time pass. Checkpoints and pushes to peers come once a minute.
type Wait struct {
	For time.Duration `scn:"duration,positional,required"`
}

// Settle ends holds and locks, waits for the replication to drain, and reads
// everything.
type Settle struct{}

// Expect states what a bucket held at the Settle before it.
type Expect struct {
	Key string `scn:"key,positional,required"`
	In  string `scn:"in"`
	// On is the target unless given.
	On    string `scn:"on,oneof=source|target|both"`
	Count int    `scn:"count,min=1,max=2000"`
	// State is live unless given.
	State string `scn:"state,oneof=live|deleted|absent"`
	Value string `scn:"value"`
}

// ExpectStats states counters at the Settle before it, summed over the nodes.
type ExpectStats struct {
	// From is the side whose replication is meant.
	From Side `scn:"from"`
	// Backfill means the last backfill to finish, which only the reference recalls.
	Backfill bool    `scn:"backfill"`
	Received *uint32 `scn:"received"`
	// Landed is docs_written less docs_failed_cr_target.
	Landed *uint32 `scn:"landed"`
	// Lost counts lost conflicts at both ends, since either may notice one.
	Lost     *uint32 `scn:"lost"`
	Filtered *uint32 `scn:"filtered"`
	Skipped  *uint32 `scn:"skipped"`
	// Retried sums the three docs_cas_changed counters.
	Retried *uint32 `scn:"retried"`
}

// ExpectConflict states that the conflict log names two versions of a key, by
// their labels.
type ExpectConflict struct {
	Key    string `scn:"key,positional,required"`
	Source string `scn:"source,required"`
	Target string `scn:"target,required"`
}
