package couchbase

import (
	"context"
	"time"

	"github.com/conform/conform/reference"
	"github.com/conform/conform/runner/couchbase/internal/goxdcr"
	"github.com/conform/conform/runner/target"
)

// Hurry cuts the waits that pass in full even when all is well to what the
// reference needs.
func Hurry(t target.Target) {
	if r, ok := t.(*replicator); ok {
		r.timing.Refresh, r.timing.Lag = 200*time.Millisecond, 200*time.Millisecond
		return
	}
	l := t.(*live)
	l.timing.Refresh, l.timing.ManifestPoll, l.longestLag = 500*time.Millisecond, 2*time.Second, l.timing.Lag
}

// GiveUpAfter cuts the waits that pass in full only when a server is stuck.
func GiveUpAfter(t target.Target, limit time.Duration) {
	if r, ok := t.(*replicator); ok {
		r.timing.Patience = limit
		return
	}
	l := t.(*live)
	l.patience.Reply, l.timing.Patience = limit, limit
}

// AwaitProofsFor cuts the wait for the proof of a DCP fault.
func AwaitProofsFor(t target.Target, limit time.Duration) { t.(*live).patience.Provocation = limit }

// AwaitStartFor cuts the wait for a program or a replication that does not start.
func AwaitStartFor(t target.Target, limit time.Duration) {
	switch t := t.(type) {
	case *engine:
		t.options.StartLimit = limit
	case *replicator:
		t.firstStart = limit
	case *live:
		t.stateLimit = limit
	}
}

// StartGoxdcrCluster starts a cluster around a goxdcr, for New to connect to.
func StartGoxdcrCluster(ctx context.Context, path string, nodes int) (server *reference.Server, stop func(), err error) {
	program, err := goxdcr.Examine(ctx, path, nil, goxdcr.FirstStartLimit)
	if err != nil {
		return nil, nil, err
	}
	started, err := program.Start(ctx, nodes)
	if err != nil {
		return nil, nil, err
	}
	return started.Server, started.Close, nil
}
