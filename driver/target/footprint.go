package target

import (
	"context"

	"github.com/conform/conform/conformance"
)

// Previewer is a Target on a server that others use too. Its Open changes
// nothing there.
type Previewer interface {
	// Preview says what playing the scenarios would create and change, one
	// thing a line. It is called after Open, and changes nothing itself.
	Preview(scenarios []*conformance.Scenario) []string
}

// Cleaner is a Target on a server that outlives the kit, where a killed run
// leaves things behind.
type Cleaner interface {
	// Leftovers is called in place of Open, and before Close. It lists what any
	// run of the kit has left, in an order in which it can be removed.
	Leftovers(ctx context.Context) ([]Leftover, error)
}

// Discerner is a Cleaner that says what it spares.
type Discerner interface {
	// LookAlikes names what the latest Leftovers left out, although it has a name
	// like the kit's, since nothing shows that a run made it.
	LookAlikes() []string
}

// Leftover is one thing that a run created or changed.
type Leftover struct {
	// What names it: "bucket conform-5f0c2a91d3e7-dcp-1".
	What   string
	Remove func(ctx context.Context) error
}
