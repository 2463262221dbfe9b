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
	{Zero: Hold{}, Summary: "hold the replicator's writes of a key on their way to the target"},
	{Zero: Await{}, Summary: "wait until such a write is held"},
	{Zero: Release{}, Summary: "let the held writes go on"},
	{Zero: Refuse{}, Summary: "answer the next writes of a key with an error"},
	{Zero: Lose{}, Summary: "lose the next write of a key, its reply or its connection"},
	{Zero: Restart{}, Role: conformance.Fault, Summary: "kill and start the replicator on a source node"},
	{Zero: Failover{}, Role: conformance.Fault, Summary: "fail a source node over to its replicas"},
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
	// Xattrs are a user attribute, and the one that transactions leave.
	Xattrs []string `scn:"xattrs,oneof=user|txn"`
}

// Delete deletes a document, if it exists.
type Delete struct {
	Key string `scn:"key,positional,required"`
	In  string `scn:"in"`
	On  Side   `scn:"on"`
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

// Refuse answers the next writes of a key in the target's place.
type Refuse struct {
	Key string `scn:"key,positional,required"`
	// Status is temporary-failure unless given.
	Status string `scn:"status,oneof=temporary-failure|no-memory|busy|no-access|locked|not-my-vbucket"`
	Times  int    `scn:"times,min=1,max=4"`
}

// Lose loses the next write of a key (the default), the reply to it, or the
// connection that carries it.
type Lose struct {
	Key  string `scn:"key,positional,required"`
	What string `scn:"what,oneof=request|reply|connection"`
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

// Verb implements conformance.Step.
func (Buckets) Verb() string { return "buckets" }

// Verb implements conformance.Step.
func (EnableVersioning) Verb() string { return "enable-versioning" }

// Verb implements conformance.Step.
func (Checkpoint) Verb() string { return "checkpoint" }

// Verb implements conformance.Step.
func (Replicate) Verb() string { return "replicate" }

// Verb implements conformance.Step.
func (Change) Verb() string { return "change" }

// Verb implements conformance.Step.
func (Pause) Verb() string { return "pause" }

// Verb implements conformance.Step.
func (Resume) Verb() string { return "resume" }

// Verb implements conformance.Step.
func (Set) Verb() string { return "set" }

// Verb implements conformance.Step.
func (Delete) Verb() string { return "delete" }

// Verb implements conformance.Step.
func (Expire) Verb() string { return "expire" }

// Verb implements conformance.Step.
func (Lock) Verb() string { return "lock" }

// Verb implements conformance.Step.
func (Unlock) Verb() string { return "unlock" }

// Verb implements conformance.Step.
func (DropCollection) Verb() string { return "drop-collection" }

// Verb implements conformance.Step.
func (CreateCollection) Verb() string { return "create-collection" }

// Verb implements conformance.Step.
func (Hold) Verb() string { return "hold" }

// Verb implements conformance.Step.
func (Await) Verb() string { return "await" }

// Verb implements conformance.Step.
func (Release) Verb() string { return "release" }

// Verb implements conformance.Step.
func (Refuse) Verb() string { return "refuse" }

// Verb implements conformance.Step.
func (Lose) Verb() string { return "lose" }

// Verb implements conformance.Step.
func (Restart) Verb() string { return "restart" }

// Verb implements conformance.Step.
func (Failover) Verb() string { return "failover" }

// Verb implements conformance.Step.
func (Wait) Verb() string { return "wait" }

// Verb implements conformance.Step.
func (Settle) Verb() string { return "settle" }

// Verb implements conformance.Step.
func (Expect) Verb() string { return "expect" }

// Verb implements conformance.Step.
func (ExpectStats) Verb() string { return "expect-stats" }

// Verb implements conformance.Step.
func (ExpectConflict) Verb() string { return "expect-conflict" }
