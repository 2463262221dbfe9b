// Package protocols lists the protocols that the kit speaks.
package protocols

import (
	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/conformance/frames"
	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/conformance/xdcr"
)

// All is in the order in which lists and reports show them.
var All = []*conformance.Protocol{
	xdcr.Protocol,
	dcp.Protocol,
	jetstream.Protocol,
	frames.Memcached,
	frames.NATS,
}
