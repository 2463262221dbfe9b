// Package jetstream plays JetStream scenarios over the NATS wire protocol, on
// the reference and on real servers alike. NewTarget makes a target of any
// servers that a Cluster can start, kill and dial.
package jetstream

import (
	"cmp"
	"context"
	"net"
	"slices"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/natswire"
)

// Dialer connects to the client port of a node. Nodes count from 0.
type Dialer interface {
	Dial(ctx context.Context, node int) (net.Conn, error)
}

// Cluster is the servers of one batch, each with a server name of its own. Its
// methods are called for several nodes at once. It offers further faults by
// implementing further interfaces, such as Stopper.
type Cluster interface {
	Dialer
	// Start starts a node on the data that it has. It need not wait for the
	// node to listen.
	Start(ctx context.Context, node int) error
	// Kill ends a node with no warning, and returns once it is gone.
	Kill(ctx context.Context, node int) error
	// Close ends every node that still runs, and removes their data.
	Close() error
}

// Login answers a server's greeting. It may wrap the connection in TLS, and
// fills in the credentials.
type Login func(ctx context.Context, conn net.Conn, greeting natswire.ServerInfo, options *natswire.ConnectOptions) (net.Conn, error)

// Setup is the servers that a scenario asks for.
type Setup struct {
	// Nodes is 1, for a lone server with no cluster settings, 3 or 5.
	Nodes int
	// SyncAlways asks for the setting sync_interval: always.
	SyncAlways bool
	// Links asks for what a Partitioner needs, and Disks for what a PowerCutter does.
	Links, Disks bool
}

// What a scenario may need of a Setup. Each fault has a need of its own.
const (
	ThreeNodes target.Need = "a cluster of three nodes"
	FiveNodes  target.Need = "a cluster of five nodes"
	SyncAlways target.Need = "a server started with sync_interval: always, which came with nats-server 2.10"
	loneServer target.Need = "a lone server"
)

const clusterSize, mostNodes = 3, 5

// SetupFor returns the servers that a scenario asks for.
func SetupFor(scenario *conformance.Scenario) Setup {
	setup, given := Setup{Nodes: 1}, 0
	for _, step := range scenario.Steps {
		switch step := step.(type) {
		case js.Server:
			setup.SyncAlways, given = step.SyncInterval != "", step.Nodes
		case js.Stream:
			setup.Nodes = max(setup.Nodes, step.Replicas)
		case js.Update:
			setup.Nodes = max(setup.Nodes, step.Replicas)
		case js.Partition:
			setup.Links = true
		case js.PowerLoss, js.Sync:
			setup.Disks = true
		case js.Stop:
			setup.Disks = setup.Disks || step.PowerLoss
		}
	}
	setup.Nodes = cmp.Or(given, setup.Nodes)
	return setup
}

// SetupsFor returns all that a scenario is played on, in turn. One that only gains
// its replicas by an update is first played on a lone server, which must refuse them.
func SetupsFor(scenario *conformance.Scenario) []Setup {
	setup := SetupFor(scenario)
	if setup.Nodes == 1 || scenario.Has(conformance.Shape{"server.nodes"}) {
		return []Setup{setup}
	}
	vet := js.Protocol.NewVetter()
	for _, step := range slices.Concat([]conformance.Step{js.Server{Nodes: 1}}, scenario.Steps) {
		if _, isServer := step.(js.Server); vet(step) != nil && !isServer {
			return []Setup{setup}
		}
	}
	return []Setup{{Nodes: 1, SyncAlways: setup.SyncAlways, Disks: setup.Disks}, setup}
}

func (s Setup) needs() target.Needs {
	return target.Needs{}.With(ThreeNodes, s.Nodes > 1).With(FiveNodes, s.Nodes > clusterSize).With(SyncAlways, s.SyncAlways)
}

func needsOf(scenario *conformance.Scenario) target.Needs {
	setup := SetupFor(scenario)
	needs := setup.needs()
	for _, step := range scenario.Steps {
		if fault, ok := faultOf(step); ok {
			needs = needs.With(fault.need, true)
		}
		// The kit can tell nodes apart only if it has started them.
		_, sender := js.WithoutSender(step)
		needs = needs.With(kills, sender.Via != "")
		// Any other step goes alike for one replica in a cluster.
		_, stepsDown := step.(js.Stepdown)
		needs = needs.With(loneServer, stepsDown && setup.Nodes == 1)
	}
	return needs
}

// nodeNames are those by which scenarios call the nodes.
var nodeNames = []string{"n1", "n2", "n3", "n4", "n5"}

// nodeNamed returns -1 for any other name.
func nodeNamed(name string) int { return slices.Index(nodeNames, name) }
