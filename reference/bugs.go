// Package reference is a correct implementation of each protocol, with
// switches that re-enact known bugs. Serve offers it over TCP.
package reference

import "github.com/conform/conform/reference/internal/switches"

// Bug describes a switch.
type Bug struct {
	// ID is what --bug takes.
	ID string
	// Rule is the id of the rule that catches it.
	Rule string
	// Upstream names the real fault that it re-enacts. It is empty for a
	// switch made up to prove that a rule can fail.
	Upstream string
	// Summary says which decision it changes.
	Summary string
}

// Bugs lists every switch.
func Bugs() []Bug {
	bugs := make([]Bug, len(switches.All))
	for i, bug := range switches.All {
		bugs[i] = Bug(*bug)
	}
	return bugs
}
