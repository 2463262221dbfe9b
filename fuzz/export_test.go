package fuzz

import "testing"

// ForgetSwitches makes every planted bug one that no switch re-enacts.
func ForgetSwitches(tb testing.TB) {
	all := everyBug
	everyBug = nil
	tb.Cleanup(func() { everyBug = all })
}

// ShrinkOnTheServer has a campaign shrink as it must for a bug that no switch re-enacts.
func ShrinkOnTheServer(options *Options) { options.unguided = true }
