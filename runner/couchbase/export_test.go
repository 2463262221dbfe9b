package couchbase

import (
	"time"

	"github.com/conform/conform/runner/target"
)

// Hurry cuts the waits that pass in full even when all is well to what the
// reference needs.
func Hurry(t target.Target) {
	l := t.(*live)
	l.timing.Refresh, l.timing.ManifestPoll, l.longestLag = 500*time.Millisecond, 2*time.Second, l.timing.Lag
}

// GiveUpAfter cuts the waits that pass in full only when a server is stuck.
func GiveUpAfter(t target.Target, limit time.Duration) {
	l := t.(*live)
	l.patience.Reply, l.timing.Patience = limit, limit
}

// AwaitProofsFor cuts the wait for the proof of a DCP fault.
func AwaitProofsFor(t target.Target, limit time.Duration) { t.(*live).patience.Provocation = limit }

// AwaitStartFor cuts the wait for a memcached that does not start.
func AwaitStartFor(t target.Target, limit time.Duration) { t.(*engine).options.StartLimit = limit }
