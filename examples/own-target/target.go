// Package owntarget shows a JetStream target from outside the kit's module. It
// runs the nats-server on the PATH. With docker start, kill and stop in place of
// the process calls, it would run containers.
package owntarget

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"

	"github.com/conform/conform/driver/jetstream"
	"github.com/conform/conform/driver/target"
)

// Target gets the whole JetStream suite and the fuzzer.
var Target = jetstream.NewTarget(jetstream.Options{
	Name: "own", Product: "nats", Parallel: 8, Offers: target.Needs{jetstream.ThreeNodes, jetstream.FiveNodes, jetstream.SyncAlways},
	New: func(_ context.Context, order jetstream.Order) (jetstream.Cluster, error) {
		dir, err := os.MkdirTemp("", "own-")
		return &cluster{Order: order, dir: dir}, err
	},
})

type cluster struct {
	jetstream.Order
	dir   string
	nodes [5]*exec.Cmd
}

// Ports 0 to 4 of a slot are for clients, and 5 to 9 for routes.
func (c *cluster) address(port int) string { return fmt.Sprint("127.0.0.1:", 14300+10*c.Slot+port) }

func (c *cluster) Dial(_ context.Context, n int) (net.Conn, error) {
	return net.Dial("tcp", c.address(n))
}
func (c *cluster) Kill(_ context.Context, n int) error { return c.end(n, os.Kill) }
func (c *cluster) Stop(_ context.Context, n int) error { return c.end(n, syscall.SIGTERM) }
func (c *cluster) Close() error {
	return errors.Join(c.end(0, os.Kill), c.end(1, os.Kill), c.end(2, os.Kill), c.end(3, os.Kill), c.end(4, os.Kill), os.RemoveAll(c.dir))
}

func (c *cluster) Start(_ context.Context, n int) error {
	file, sync := fmt.Sprintf("%s/%d.conf", c.dir, n), map[bool]string{true: "always", false: "2m"}[c.SyncAlways]
	config := fmt.Sprintf("server_name: own%d, listen: %q, jetstream { store_dir: %q, sync_interval: %q }\n", n, c.address(n), file+".store", sync)
	if c.Nodes > 1 {
		config += fmt.Sprintf("cluster { name: own, listen: %q, routes: [", c.address(5+n))
		for other := range c.Nodes {
			config += fmt.Sprintf("%q\n", "nats://"+c.address(5+other))
		}
		config += "] }"
	}
	c.nodes[n] = exec.Command("nats-server", "-c", file)
	return errors.Join(os.WriteFile(file, []byte(config), 0o600), c.nodes[n].Start())
}

func (c *cluster) end(n int, signal os.Signal) error {
	if node := c.nodes[n]; node != nil && node.Process != nil && node.Process.Signal(signal) == nil {
		_ = node.Wait() // Its error only tells of the signal.
	}
	return nil
}
