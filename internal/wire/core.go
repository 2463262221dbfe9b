// Package wire connects clients to deterministic cores: in process on a
// simulated clock (Sim), or over TCP on the real one (Host).
package wire

import "time"

// Core is a server that owns no goroutine, socket or clock. It reads the time
// from a function that its creator gave it. Calls never overlap.
type Core interface {
	// Step does one piece of the background work that is due, and reports
	// whether there was any.
	Step() bool
	// NextTimer returns the time at which work next falls due, if any will.
	NextTimer() (time.Time, bool)
}

// Session is a core's end of one connection.
type Session interface {
	// Feed gives it bytes from the client, split anywhere. It must not keep p.
	Feed(p []byte)
	// Drain fills p with bytes for the client and returns how many. It is
	// called only as fast as the client reads, so output made on demand here
	// is subject to back-pressure.
	Drain(p []byte) int
	// Ended reports whether the core has hung up. What can still be drained
	// is delivered first.
	Ended() bool
	// Hangup tells it that the client is gone.
	Hangup()
}

// Cores steps several cores as one, the earlier ones first.
type Cores []Core

// Step implements Core.
func (cores Cores) Step() bool {
	for _, core := range cores {
		if core.Step() {
			return true
		}
	}
	return false
}

// NextTimer implements Core.
func (cores Cores) NextTimer() (next time.Time, found bool) {
	for _, core := range cores {
		if at, ok := core.NextTimer(); ok && (!found || at.Before(next)) {
			next, found = at, true
		}
	}
	return next, found
}
