// Package target gives the names of driver/target under the path at which they
// were first released.
package target

import "github.com/conform/conform/driver/target"

type (
	// Target is that of driver/target.
	Target = target.Target
	// Info is that of driver/target.
	Info = target.Info
	// Plan is that of driver/target.
	Plan = target.Plan
	// Trial is that of driver/target.
	Trial = target.Trial
	// Previewer is that of driver/target.
	Previewer = target.Previewer
	// Cleaner is that of driver/target.
	Cleaner = target.Cleaner
	// Leftover is that of driver/target.
	Leftover = target.Leftover
)

// ErrRegroup is that of driver/target.
var ErrRegroup = target.ErrRegroup
