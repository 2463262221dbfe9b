package xdcr

import (
	"time"

	"github.com/conform/conform/reference/internal/knobs"
)

// never is a timer that is not set.
var never time.Time

func due(timer, now time.Time) bool { return !timer.IsZero() && !timer.After(now) }

func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

type stepper interface{ step(now time.Time) bool }

// stepAny lets one of some parts that run side by side make a move.
func stepAny[S stepper](k *knobs.Knobs, parts []S, now time.Time) bool {
	first := k.Choose(len(parts))
	for i := range parts {
		if parts[(first+i)%len(parts)].step(now) {
			return true
		}
	}
	return false
}
