package fuzz

import (
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/reference/inprocess"
)

// ForgetSwitches makes every planted bug one that no switch re-enacts.
func ForgetSwitches(tb testing.TB) {
	all := everyBug
	everyBug = nil
	tb.Cleanup(func() { everyBug = all })
}

// ShrinkOnTheServer has a campaign shrink as it must for a bug that no switch re-enacts.
func ShrinkOnTheServer(options *Options) { options.unguided = true }

// FailsOnlyWith reports whether a switch makes a scenario fail on the reference.
func FailsOnlyWith(scenario *conformance.Scenario, bug string) bool {
	return play(scenario, inprocess.Options{Bugs: []string{bug}}).Failed() && !play(scenario, inprocess.Options{}).Failed()
}

// AllowNoTimeToReenact makes every failure of a real server overdue at once.
func AllowNoTimeToReenact(tb testing.TB) {
	limit := reenactingLimit
	reenactingLimit = -1
	tb.Cleanup(func() { reenactingLimit = limit })
}
