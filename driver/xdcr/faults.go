package xdcr

import (
	"context"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/driver/target"
)

// Upsetter is a Site whose nodes are the kit's own.
type Upsetter interface {
	// Restart kills and starts the replicator on the source node that owns a key.
	Restart(ctx context.Context, key string) error
	// Failover promotes the replicas of that node's vbuckets.
	Failover(ctx context.Context, key string) error
}

// Rewinder is a Site whose buckets are the kit's own. Those also start the
// target's collection ids where a scenario says.
type Rewinder interface {
	Purge(ctx context.Context, step xdcr.Purge) error
	// Promote returns once a replication whose stream it has ended runs again, or
	// is sure to within Timing's Lag.
	Promote(ctx context.Context, step xdcr.Promote) error
}

// What the faults need. An Upsetter offers the first two, and a Rewinder the last.
const (
	Restarts   target.Need = "a restart of a node's replicator"
	Failovers  target.Need = "a failover"
	OwnBuckets target.Need = "buckets that the kit can purge, fail over and number"
)

// fault is something done to the node that owns a key. It heals by itself.
type fault struct {
	need target.Need
	// struck says in a trace what became of the node.
	struck string
	// rewinds says that documents may have gone, or gone back.
	rewinds   bool
	offeredBy func(Site) bool
	strike    func(context.Context, Site, conformance.Step) error
}

var (
	restart = newFault(fault{need: Restarts, struck: "replicator killed and started"},
		func(site Upsetter, ctx context.Context, step xdcr.Restart) error {
			return site.Restart(ctx, step.Owner)
		})
	failover = newFault(fault{need: Failovers, struck: "failed over"},
		func(site Upsetter, ctx context.Context, step xdcr.Failover) error {
			return site.Failover(ctx, step.Owner)
		})
	purge   = newFault(fault{need: OwnBuckets, struck: "tombstones purged", rewinds: true}, Rewinder.Purge)
	promote = newFault(fault{need: OwnBuckets, struck: "a replica promoted", rewinds: true}, Rewinder.Promote)

	faults = []*fault{restart, failover, purge, promote}
)

// newFault takes a method of the interface by which a site offers it.
func newFault[S any, T conformance.Step](f fault, strike func(S, context.Context, T) error) *fault {
	f.offeredBy = func(site Site) bool { _, ok := site.(S); return ok }
	f.strike = func(ctx context.Context, site Site, step conformance.Step) error {
		return strike(site.(S), ctx, step.(T))
	}
	return &f
}

// faultOf returns nil for a step that is none.
func faultOf(step conformance.Step) (f *fault, at xdcr.Place) {
	switch step := step.(type) {
	case xdcr.Restart:
		return restart, xdcr.Place{Key: step.Owner}
	case xdcr.Failover:
		return failover, xdcr.Place{Key: step.Owner}
	case xdcr.Purge:
		return purge, xdcr.Place{Key: step.Key}
	case xdcr.Promote:
		return promote, xdcr.Place{Side: step.On, Key: step.Key}
	}
	return nil, at
}

func (p *player) upset(ctx context.Context, f *fault, at xdcr.Place, step conformance.Step) error {
	_, node := p.site.Bucket(at.Side).Locate(at.Key)
	p.history.Note(node, f.struck)
	p.lag = max(p.lag, p.timing.Lag)
	// A running pipeline looks at the target's history only when it checkpoints.
	if at.Side == xdcr.Target && !p.paused {
		p.lag = max(p.lag, 2*CheckpointInterval)
	}
	return f.strike(ctx, p.site, step)
}
