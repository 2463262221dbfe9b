// Package jetstream holds the steps and rules for NATS JetStream streams.
package jetstream

import (
	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/natswire"
)

// Protocol is JetStream.
var Protocol = &conformance.Protocol{
	Name: "jetstream",
	Port: 4222,
	Kinds: []conformance.StepKind{
		{Zero: Server{}, Role: conformance.Setting, Summary: "Set up the servers"},
		{Zero: Stream{}, Role: conformance.Setting, Summary: "Create the scenario's stream"},
		{Zero: Update{}, Summary: "Change the stream's settings"},
		{Zero: Publish{}, Summary: "Publish to a subject and wait for the acknowledgement"},
		{Zero: Purge{}, Summary: "Purge everything, or by subject, sequence or number to keep"},
		{Zero: Delete{}, Summary: "Delete one message"},
		{Zero: Get{}, Summary: "Read one message from the leader"},
		{Zero: KV{}, Summary: "Call nats.go's key-value API"},
		{Zero: Object{}, Summary: "Call nats.go's object store API"},
		{Zero: Stepdown{}, Summary: "Make the stream's leader give way"},
		{Zero: Crash{}, Role: conformance.Fault, Summary: "Kill a node and start it again"},
		{Zero: Restart{}, Role: conformance.Fault, Summary: "Shut a node down cleanly and start it again"},
		{Zero: Stop{}, Role: conformance.Fault, Summary: "Take a node down until start"},
		{Zero: Start{}, Role: conformance.Fault, Summary: "Start stopped nodes"},
		{Zero: Expect{}, Role: conformance.Expectation, Summary: "Pin the stream's contents, or the latest reply"},
	},
	Spec: []*conformance.Rule{
		noOverPurge, noLostMessage, noResurrection, limitsHold, sequencesAdvance, countersAgree,
		replicasAgree, replicasCatchUp, correctReply, requestsAnswered, wellFormed,
	},
	NewVetter: newVetter,
	Replay:    replay,
	Describe:  natswire.Describe,
}
