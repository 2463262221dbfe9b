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
	Name:       "dcp",
	Port:       11210,
	Spec:       rules,
	StaysAlive: staysAlive,
	NewVetter:  newVetter,
	Replay:     replay,
	Describe:   mcbp.Describe,
	Kinds:      kinds,
}
