// Package all lists the protocols that the kit speaks.
package all

import (
	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/conformance/frames"
	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/conformance/xdcr"
)

// Protocols is in the order in which lists and reports show them.
var Protocols = []*conformance.Protocol{
	xdcr.Protocol,
	dcp.Protocol,
	jetstream.Protocol,
	frames.Memcached,
	frames.NATS,
}
