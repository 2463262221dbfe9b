package couchbase

import (
	"context"
	"net"

	"github.com/conform/conform/conformance/xdcr"
	hostile "github.com/conform/conform/driver/frames"
	"github.com/conform/conform/internal/grace"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
	"github.com/conform/conform/runner/target"
)

// playFrames has the trials take turns in a new bucket. The death of the cluster
// is a finding here, so the watch must not end a trial.
func (t *live) playFrames(ctx context.Context, trials []*target.Trial) error {
	ctx = grace.With(ctx, t.watch.alive)
	// With all the room taken nothing else is under way, so a crash has one suspect.
	lease, err := t.lease(ctx, int64(t.capacity))
	if err != nil {
		return err
	}
	defer lease.end()
	on, name := t.clusters[xdcr.Source], t.names.next(framesRole)
	if err := lease.create(ctx, on, cluster.BucketSpec{Name: name}); err != nil {
		return err
	}
	bucket, err := lease.open(ctx, on, name)
	if err != nil {
		return err
	}
	node, err := bucket.Owner(0)
	if err != nil {
		return err
	}
	dial := func(ctx context.Context) (net.Conn, error) { return on.Dial(ctx, node.KV) }
	site := hostile.Memcached{Site: hostile.Site{Dial: dial, Clock: wire.RealTime{}}, Login: on.Login(name)}
	for len(trials) > 0 && ctx.Err() == nil && t.watch.lost() == nil {
		trials = trials[hostile.InTurn(ctx, trials, site.Play):]
		t.watch.check()
	}
	return t.watch.lost()
}
