// Package target gives the names of driver/target under the path at which they
// were first released.
package target

import "github.com/conform/conform/driver/target"

// These are the types of driver/target, which documents them.
type (
	Target    = target.Target
	Info      = target.Info
	Plan      = target.Plan
	Trial     = target.Trial
	Previewer = target.Previewer
	Cleaner   = target.Cleaner
	Leftover  = target.Leftover
)

// ErrRegroup is that of driver/target.
var ErrRegroup = target.ErrRegroup
