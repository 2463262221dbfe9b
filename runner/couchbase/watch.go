package couchbase

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/conform/conform/internal/grace"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
)

const (
	watchInterval = 2 * time.Second
	// watchGrace lets a dropped connection or two pass.
	watchGrace = time.Second
)

var errLost = errors.New("the cluster was lost in mid-run")

// watch notices that a cluster has died, so that the run ends at once and with
// one message, and not by a timeout in every scenario.
type watch struct {
	clusters []*cluster.Cluster
	// alive ends with the grace, or when a cluster dies.
	grace, alive context.Context
	end          context.CancelCauseFunc
	running      sync.WaitGroup
}

func startWatch(ctx context.Context, clusters []*cluster.Cluster) *watch {
	w := &watch{clusters: clusters, grace: grace.After(ctx)}
	w.alive, w.end = context.WithCancelCause(w.grace)
	w.running.Go(func() {
		for (wire.RealTime{}).Sleep(w.alive, watchInterval) == nil {
			w.check()
		}
	})
	return w
}

func (w *watch) stop() {
	w.end(nil)
	w.running.Wait()
}

func (w *watch) check() {
	for _, c := range w.clusters {
		var failure error
		_, _ = wire.Poll(w.alive, wire.RealTime{}, watchGrace, func() (bool, error) {
			failure = c.Check(w.alive)
			return failure == nil, nil
		})
		if failure != nil {
			w.end(fmt.Errorf("%w: %w", errLost, failure))
		}
	}
}

// lost returns nil unless a cluster has died.
func (w *watch) lost() error {
	if cause := context.Cause(w.alive); errors.Is(cause, errLost) {
		return cause
	}
	return nil
}

// bind returns a context that also ends when a cluster dies, with no grace.
func (w *watch) bind(ctx context.Context) (bound context.Context, release func()) {
	bound, cancel := context.WithCancelCause(ctx)
	unbind := context.AfterFunc(w.alive, func() { cancel(context.Cause(w.alive)) })
	return grace.With(bound, w.alive), func() { unbind(); cancel(nil) }
}
