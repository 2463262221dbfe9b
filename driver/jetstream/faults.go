package jetstream

import (
	"context"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/driver/target"
)

// fault is one way of taking a node out, and of bringing it back.
type fault struct {
	need target.Need
	// struck and healed say in a trace what became of the node.
	struck, healed string
	offeredBy      func(Dialer) bool
	strike, heal   func(context.Context, Dialer, int) error
}

var (
	kill     = newFault("a node that the kit can kill and start", "killed", Cluster.Kill, "started", Cluster.Start)
	shutdown = newFault("a node that the kit can shut down cleanly and start", "shut down cleanly", Stopper.Stop, "started", Stopper.Start)

	faults = []*fault{kill, shutdown}
)

// newFault takes two methods of the interface by which a cluster offers it.
func newFault[C Dialer](need target.Need, struck string, strike func(C, context.Context, int) error, healed string, heal func(C, context.Context, int) error) *fault {
	return &fault{
		need: need, struck: struck, healed: healed,
		offeredBy: func(c Dialer) bool { _, ok := c.(C); return ok },
		strike:    func(ctx context.Context, c Dialer, node int) error { return strike(c.(C), ctx, node) },
		heal:      func(ctx context.Context, c Dialer, node int) error { return heal(c.(C), ctx, node) },
	}
}

func faultsOfferedBy(cluster Dialer) (offers target.Needs) {
	for _, f := range faults {
		offers = offers.With(f.need, f.offeredBy(cluster))
	}
	return offers
}

// outage is a step's use of a fault.
type outage struct {
	*fault
	node              string
	inflight, andBack bool
}

func outageOf(step conformance.Step) (outage, bool) {
	switch step := step.(type) {
	case js.Crash:
		return outage{fault: kill, node: step.Node, inflight: step.Inflight, andBack: true}, true
	case js.Restart:
		return outage{fault: shutdown, node: step.Node, inflight: step.Inflight, andBack: true}, true
	case js.Stop:
		if step.Kill {
			return outage{fault: kill, node: step.Node, inflight: step.Inflight}, true
		}
		return outage{fault: shutdown, node: step.Node, inflight: step.Inflight}, true
	}
	return outage{}, false
}

func (o outage) String() string {
	if o.andBack {
		return o.struck + " and " + o.healed + " again"
	}
	return o.struck
}
