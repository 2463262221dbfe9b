// Package jetstream holds the steps and rules for NATS JetStream.
package jetstream

import (
	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/natswire"
)

// Protocol is JetStream.
var Protocol = &conformance.Protocol{
	Name:  "jetstream",
	Port:  4222,
	Kinds: kinds,
	Spec: []*conformance.Rule{
		noOverPurge, noLostMessage, noResurrection, limitsHold, sequencesAdvance, countersAgree, timestampsHold, settingsHold,
		replicasAgree, replicasCatchUp, correctReply, requestsAnswered, wellFormed, staysAlive,
		deliveriesArrive, deliveriesRight, acksHold, redeliveryWaits, consumerLimitsHold, consumerCountersAgree,
		noEarlyRemoval, removalsHappen, markersPlaced, copiesMatch, copiesCatchUp,
		linearizable, losesOnlyTail,
	},
	StaysAlive: staysAlive,
	NewVetter:  newVetter,
	Replay:     replay,
	Describe:   natswire.Describe,
}
