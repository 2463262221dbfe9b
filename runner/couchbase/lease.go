package couchbase

import (
	"context"
	"slices"
	"time"

	"github.com/conform/conform/runner/couchbase/internal/cluster"
)

const (
	// removalLimit bounds cleaning up, which goes on after Ctrl-C.
	removalLimit = 5 * time.Minute
	// A cluster that was lost gets a brief try, since it may be back, or have lost only a node.
	lostRemovalLimit = 5 * time.Second
)

// lease is a share of the room for buckets, and what has been made in it.
type lease struct {
	target  *live
	buckets int64
	undo    []func(ctx context.Context)
}

func (t *live) lease(ctx context.Context, buckets int64) (*lease, error) {
	if err := t.room.Acquire(ctx, buckets); err != nil {
		return nil, err
	}
	return &lease{target: t, buckets: buckets}, nil
}

// onEnd adds to what end does, last first. What that fails to remove is found
// again by name when the target closes.
func (l *lease) onEnd(undo func(ctx context.Context)) { l.undo = append(l.undo, undo) }

// removeOnEnd is onEnd for what would go anyway with clusters of the kit's own.
func (l *lease) removeOnEnd(remove func(ctx context.Context)) {
	if l.target.owned == nil {
		l.onEnd(remove)
	}
}

func (l *lease) end() {
	ctx, cancel := context.WithTimeout(l.target.watch.alive, removalLimit)
	defer cancel()
	for _, undo := range slices.Backward(l.undo) {
		undo(ctx)
	}
	l.target.room.Release(l.buckets)
}

// endAfter leaves end to the background if a batch on a process of the kit's own
// was cut short. From 7.6 that can take a minute to let go of the connections,
// and if the run is over, the buckets go with the process.
func (l *lease) endAfter(batch context.Context) {
	if batch.Err() != nil && l.target.offer.ownsEngine {
		l.target.watch.running.Go(l.end)
		return
	}
	l.end()
}

// create asks for a bucket, which then warms up in the background.
func (l *lease) create(ctx context.Context, on *cluster.Cluster, spec cluster.BucketSpec) error {
	l.removeOnEnd(func(ctx context.Context) { _ = on.DeleteBucket(ctx, spec.Name) })
	return on.CreateBucket(ctx, spec)
}

func (l *lease) open(ctx context.Context, on *cluster.Cluster, name string) (*cluster.Bucket, error) {
	bucket, err := on.OpenBucket(ctx, name)
	if err == nil {
		l.onEnd(func(context.Context) { bucket.Close() })
	}
	return bucket, err
}
