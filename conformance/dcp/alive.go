package dcp

import "github.com/conform/conform/conformance"

var staysAlive = &conformance.Rule{
	ID:          "dcp/stays-alive",
	Requirement: "A server never crashes or exits by itself.",
	Detail: "Only a server that the kit started can be seen to. The scenarios that were under way are played again apart, until one is left. " +
		"A signal from outside, and an exit for lack of memory, disk space or another resource, are errors and no findings.",
}
