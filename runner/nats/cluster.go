package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/conform/conform/conformance"
	driver "github.com/conform/conform/driver/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/child"
	"github.com/conform/conform/internal/unsynced"
	"github.com/conform/conform/internal/wire"
)

const (
	dialLimit = 5 * time.Second
	// firstStartLimit is short, since a server with no data has nothing to recover.
	firstStartLimit = 15 * time.Second
	restartLimit    = 90 * time.Second
	shutdownLimit   = 60 * time.Second

	syncedFolder = "synced"
)

// cluster is one or several nats-server processes in a temporary folder.
type cluster struct {
	// programs has the release that the nodes start on, and perhaps a second.
	programs []program
	// links is nil unless the routes can be cut.
	links       *links
	syncsAlways bool
	gate        *endpoint
	dir         string
	nodes       []*node
	secrets     []string
	// lost hears of a process that exits unasked.
	lost func(error)
	// trials are offered its logs and stores.
	trials []*target.Trial
}

type node struct {
	name          string
	client, route child.Port
	process       *child.Process
	// mourned is closed once the cluster has heard how the current process ended.
	mourned chan struct{}
	// outputs are those of all its processes.
	outputs []*child.Output
	release int
	// disk is nil unless it can lose power.
	disk *unsynced.Disk
	// damaged says that it has not come up since its files were.
	damaged atomic.Bool
}

func newCluster(programs []program, gate *endpoint, setup driver.Setup, settings settings, lost func(error)) (*cluster, error) {
	dir, err := os.MkdirTemp("", "conform-nats-")
	if err != nil {
		return nil, err
	}
	c := &cluster{programs: programs, syncsAlways: settings.syncAlways(), gate: gate, dir: dir, secrets: settings.secrets(), lost: lost}
	if err := c.configure(setup, settings); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *cluster) configure(setup driver.Setup, settings settings) (err error) {
	for i := range setup.Nodes {
		n := &node{name: fmt.Sprint("n", i+1)}
		c.nodes = append(c.nodes, n)
		if n.client, err = child.ClaimPort(); err == nil {
			n.route, err = child.ClaimPort()
		}
		if err == nil && setup.Disks {
			n.disk, err = unsynced.New(filepath.Join(c.dir, n.name), filepath.Join(c.dir, syncedFolder, n.name))
		}
		if err != nil {
			return err
		}
	}
	if setup.Links {
		if c.links, err = newLinks(); err != nil {
			return err
		}
	}
	for i, n := range c.nodes {
		block, err := c.clusterBlock(i)
		if err != nil {
			return err
		}
		// Paths are relative to the folder, so that its name needs no quoting.
		config := fmt.Sprintf("server_name: %s\nlisten: %q\n%sjetstream {\nstore_dir: %[1]q\n%[4]s}\n%[5]s",
			n.name, n.client.Address, settings.block(false), settings.block(true), block)
		if err := os.WriteFile(filepath.Join(c.dir, n.configFile()), []byte(config), 0o600); err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) clusterBlock(node int) (_ string, err error) {
	if len(c.nodes) == 1 {
		return "", nil
	}
	var routes []string
	advertise := ""
	for i, other := range c.nodes {
		address := other.route.Address
		if c.links != nil && i != node {
			advertise = fmt.Sprintf("advertise: %q\n", c.links.nowhere.Address)
			if address, err = c.links.route(node, i, address); err != nil {
				return "", err
			}
		}
		routes = append(routes, `"nats://`+address+`"`)
	}
	return fmt.Sprintf("cluster {\nname: %q\nlisten: %q\n%sroutes: [%s]\n}\n", filepath.Base(c.dir), c.nodes[node].route.Address, advertise, strings.Join(routes, ", ")), nil
}

func (n *node) configFile() string { return n.name + ".conf" }

func (c *cluster) Dial(ctx context.Context, node int) (net.Conn, error) {
	return c.gate.dial(ctx, c.nodes[node].client.Address)
}

func dial(ctx context.Context, address string) (net.Conn, error) {
	return (&net.Dialer{Timeout: dialLimit}).DialContext(ctx, "tcp", address)
}

// Start waits for the port, so that the log of a server that hangs can be shown.
func (c *cluster) Start(ctx context.Context, node int) error {
	n, limit := c.nodes[node], restartLimit
	if n.process == nil {
		limit = firstStartLimit
	}
	if err := c.spawn(n); err != nil {
		return fmt.Errorf("cannot start it: %w", err)
	}
	listening, err := wire.PollEvery(ctx, wire.RealTime{}, limit, listenPause, func() (bool, error) {
		return n.client.IsListening() || n.hasRefused(), nil
	})
	switch {
	case !listening:
		return cmp.Or(err, fmt.Errorf("the server did not accept connections within %s: %s", limit, n.process.Output.Gist()))
	case n.hasRefused():
		return c.startAfresh(ctx, node)
	}
	n.damaged.Store(false)
	return nil
}

// listenPause is short, since a lone server's start is most of a small batch.
const listenPause = 10 * time.Millisecond

func (c *cluster) spawn(n *node) (err error) {
	command := exec.Command(c.programs[n.release].path, "-c", n.configFile())
	command.Dir = c.dir
	if c.programs[n.release].linked {
		command.Env = append(os.Environ(), childVariable+"="+n.configFile())
		if _, err := command.StdinPipe(); err != nil {
			return err
		}
	}
	var process *child.Process
	start := func() (err error) { process, err = child.Start(command, c.secrets...); return err }
	if n.disk == nil {
		err = start()
	} else if err = n.disk.Watch(command, start); err != nil && process != nil {
		process.Kill()
		<-process.Exited()
	}
	if err != nil {
		return err
	}
	mourned := make(chan struct{})
	n.process, n.mourned, n.outputs = process, mourned, append(n.outputs, &process.Output)
	go func() {
		defer close(mourned)
		select {
		case <-process.Output.Starved():
		case <-process.Exited():
		}
		if err := troubleOf(n.name, process); err != nil && !n.hasRefused() {
			c.lost(err)
		}
	}()
	return nil
}

// killedError is a death by a signal that the kit did not send.
type killedError struct{ error }

// troubleOf waits for the end of a process, unless it has told of a shortage. A
// server that is out of room may drop requests without a word to its clients.
func troubleOf(node string, process *child.Process) error {
	if line := process.Output.Shortage(); line != "" {
		return driver.OutOfRoom(line)
	}
	switch death, gist := process.Death(), process.Output.Gist(); {
	case death == nil:
		return nil
	case death.Crashed:
		return &conformance.Death{Node: node, Status: death.Status, Gist: gist, Lines: death.Lines}
	case death.Killed:
		return target.Hindrance{Cause: killedError{fmt.Errorf("the server was killed from outside the kit (%s), by someone or by the system", death.Status)}}
	default:
		return target.Hindrance{Cause: fmt.Errorf("the server exited by itself (%s): %s", death.Status, gist)}
	}
}

func (c *cluster) Kill(ctx context.Context, node int) error {
	return c.nodes[node].end(ctx, (*child.Process).Kill)
}

func (c *cluster) Stop(ctx context.Context, node int) error {
	return c.nodes[node].end(ctx, (*child.Process).Terminate)
}

func (n *node) end(ctx context.Context, signal func(*child.Process)) error {
	signal(n.process)
	ctx, cancel := context.WithTimeoutCause(ctx, shutdownLimit, fmt.Errorf("it did not shut down within %s", shutdownLimit))
	defer cancel()
	select {
	case <-n.process.Exited():
		<-n.mourned
		return n.client.AwaitClosed()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *cluster) Close() (err error) {
	for i, n := range c.nodes {
		if n.process != nil {
			err = errors.Join(err, c.Kill(context.Background(), i))
		}
		if n.disk != nil {
			n.disk.Close()
		}
		n.client.Release()
		n.route.Release()
	}
	c.links.close()
	c.offerRemains()
	return errors.Join(err, os.RemoveAll(c.dir))
}
