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
	Name:      "xdcr",
	Port:      11210,
	Kinds:     kinds,
	Spec:      rules,
	NewVetter: newVetter,
	Replay:    replay,
	Describe:  mcbp.Describe,
}
