// Package frames holds the steps and rules for hostile traffic: bytes, well
// formed or not, that one client sends while another goes about its business.
// The target may refuse them or hang up. It must stay alive, keep serving the
// other client, and change no data on a request that it refused.
package frames

import (
	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/natswire"
)

var (
	// NATS is hostile traffic on a NATS client port.
	NATS = newProtocol("nats-frames", 4222, SendText{}, confinedNATS, natswire.Describe)
	// Memcached is hostile traffic on a Couchbase data port.
	Memcached = newProtocol("memcached-frames", 11210, SendHex{}, confinedMemcached, mcbp.Describe)
)

// The places of the rules in a protocol's Spec.
const (
	staysAlive = iota
	keepsServing
	refusalChangesNothing
)

func newProtocol(name string, port uint16, send Sender, confined func([]byte) error, describe func([]byte) string) *conformance.Protocol {
	protocol := &conformance.Protocol{
		Name: name,
		Port: port,
		Kinds: []conformance.StepKind{
			{Zero: send, Summary: "Write bytes on the hostile connection"},
			{Zero: Connect{}, Summary: "Replace the hostile connection with a new one"},
		},
		Spec: []*conformance.Rule{
			staysAlive: {
				ID:          name + "/stays-alive",
				Requirement: "Whatever one client sends, the server goes on accepting and answering new connections.",
				Detail:      "A new client logs in and reads the scenario's data at the end, and whenever the bystander is not served.",
			},
			keepsServing: {
				ID:          name + "/keeps-serving",
				Requirement: "Whatever one client sends, or leaves unfinished, the server goes on answering its other connections.",
				Detail:      "A bystander, connected from the start, reads the scenario's data after every write of the hostile client.",
			},
			refusalChangesNothing: {
				ID:          name + "/refusal-changes-nothing",
				Requirement: "A request that the server refuses, or that never arrives in full, changes no data.",
				Detail: "The bystander's readings before and after are compared when nothing in a write was accepted. " +
					"The rule rests for the remainder of a scenario once a request has no answer that is surely its own, " +
					"or data has been given a time limit, since either may change data later.",
			},
		},
		NewVetter: func() func(conformance.Step) error { return (&vetter{confined: confined}).vet },
		Describe:  describe,
		SpecOnly:  true,
	}
	protocol.Replay = func(history *conformance.History) []conformance.Handler { return replay(protocol, history) }
	return protocol
}
