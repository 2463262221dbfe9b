// Package xdcr holds the steps and rules of Couchbase's cross data center
// replication. A scenario plays on two buckets, the source and the target. The
// Judge decides from what the buckets hold and from the public stats, and also
// from the replicator's frames where a target can show them.
package xdcr

import (
	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/mcbp"
)

// Protocol describes XDCR to the pipeline.
var Protocol = &conformance.Protocol{
	Name: "xdcr",
	Port: 11210,
	Kinds: []conformance.StepKind{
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
	},
	Spec:      rules,
	NewVetter: newVetter,
	Describe:  mcbp.Describe,
}
