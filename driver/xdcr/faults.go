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

// What the faults need. An Upsetter offers both.
const (
	Restarts  target.Need = "a restart of a node's replicator"
	Failovers target.Need = "a failover"
)

// fault is something done to the source node that owns a key. It heals by itself.
type fault struct {
	need target.Need
	// struck says in a trace what became of the node.
	struck    string
	offeredBy func(Site) bool
	strike    func(context.Context, Site, string) error
}

var (
	restart  = newFault(Restarts, "replicator killed and started", Upsetter.Restart)
	failover = newFault(Failovers, "failed over", Upsetter.Failover)

	faults = []*fault{restart, failover}
)

// newFault takes a method of the interface by which a site offers it.
func newFault[S any](need target.Need, struck string, strike func(S, context.Context, string) error) *fault {
	return &fault{
		need: need, struck: struck,
		offeredBy: func(site Site) bool { _, ok := site.(S); return ok },
		strike:    func(ctx context.Context, site Site, key string) error { return strike(site.(S), ctx, key) },
	}
}

// faultOf returns nil for a step that is none.
func faultOf(step conformance.Step) (f *fault, key string) {
	switch step := step.(type) {
	case xdcr.Restart:
		return restart, step.Owner
	case xdcr.Failover:
		return failover, step.Owner
	}
	return nil, ""
}

func (p *player) upset(ctx context.Context, f *fault, key string) error {
	_, node := p.site.Bucket(xdcr.Source).Locate(key)
	p.history.Note(node, f.struck)
	p.lag = max(p.lag, p.timing.Lag)
	return f.strike(ctx, p.site, key)
}
