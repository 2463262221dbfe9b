package jetstream

import "github.com/conform/conform/conformance"

var staysAlive = &conformance.Rule{
	ID:          "jetstream/stays-alive",
	Requirement: "A server never panics or exits by itself, whether it is serving, shutting down or recovering.",
	Detail: "Only a server that the kit started can be seen to. The scenarios that shared it are played again apart, until one is left. " +
		"A signal from outside, and an exit for lack of memory, disk space or another resource, are errors and no findings.",
}
