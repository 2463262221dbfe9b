// Package jetstream plays JetStream scenarios over the NATS wire protocol, on
// the reference and on real servers alike.
package jetstream

import (
	"context"
	"net"
	"slices"
	"strconv"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
)

// Cluster is one or more servers. Nodes count from 0. Where scenarios may take
// them down, they must call themselves n1, n2 and so on.
type Cluster interface {
	Size() int
	// Dial connects to a node.
	Dial(ctx context.Context, node int) (net.Conn, error)
	// Stop takes nodes down together: cleanly, or with no warning if kill is set.
	Stop(ctx context.Context, nodes []int, kill bool) error
	// Start brings stopped nodes back on their old data.
	Start(ctx context.Context, nodes []int) error
}

// Login answers a server's greeting. It may wrap the connection in TLS, and
// fills in the credentials.
type Login func(ctx context.Context, conn net.Conn, greeting natswire.ServerInfo, options *natswire.ConnectOptions) (net.Conn, error)

// Needs is what a scenario asks of the servers.
type Needs struct {
	// Nodes is 1 or 3.
	Nodes      int
	SyncAlways bool
	// Faults says that it takes nodes down, and CleanStops that it also does so
	// other than by killing them.
	Faults, CleanStops bool
}

const clusterSize = 3

// NeedsOf works out what a scenario asks of the servers.
func NeedsOf(scenario *conformance.Scenario) Needs {
	needs := Needs{Nodes: 1}
	for _, step := range scenario.Steps {
		switch step := step.(type) {
		case js.Server:
			needs.SyncAlways = step.SyncInterval != ""
		case js.Stream:
			needs.Nodes = max(needs.Nodes, step.Replicas)
		case js.Update:
			needs.Nodes = max(needs.Nodes, step.Replicas)
		}
		if fault, ok := outageOf(step); ok {
			needs.Faults, needs.CleanStops = true, needs.CleanStops || !fault.kill
		}
	}
	return needs
}

// NodeName is how scenarios and servers call a node.
func NodeName(node int) string { return "n" + strconv.Itoa(node+1) }

var nodeNames = []string{NodeName(0), NodeName(1), NodeName(2)}

// nodeNamed returns -1 for any other name.
func nodeNamed(name string) int { return slices.Index(nodeNames, name) }
