// Package jetstream is a deterministic JetStream server or cluster that speaks
// the NATS client protocol.
//
// A session routes each message to subscribers, to the API or to a stream. A
// stream's leader decides one request at a time and turns it into a change in a
// replicated log. Every replica applies the log to a store of its own, and
// after a crash recovers from nothing but what it had put on its disk. Between
// requests the leader expires messages, removes those that consumers are done
// with, and copies from other streams, all through that log.
package jetstream

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/knobs"
)

const clusterName = "reference"

// Config describes a cluster.
type Config struct {
	// Nodes is 1, the default, 3 or 5.
	Nodes int
	// SyncAlways stands for sync_interval: always. Only the log is then trusted
	// after a crash, and a replica rebuilds its store from it.
	SyncAlways bool
	// User and Password are required of clients, unless both are empty.
	User, Password string
	// Addresses are advertised to clients, as host:port.
	Addresses []string
}

// Cluster is a wire.Core. Its nodes are counted from 0 and named from n1.
type Cluster struct {
	config Config
	now    func() time.Time
	knobs  *knobs.Knobs

	nodes    []node
	sessions []*session
	unread   wire.Budget
	// streams is sorted by name. Those in awake may have work or a timer.
	streams, awake                   []*stream
	streamsCreated, consumersCreated int
}

type node struct {
	name         string
	down, paused bool
	// parted holds the nodes to which its link is cut, and cutOff says that the rest are no majority.
	parted []*node
	cutOff bool
}

// New returns a running cluster with no streams.
func New(config Config, now func() time.Time, k *knobs.Knobs) *Cluster {
	c := &Cluster{config: config, now: now, knobs: k, unread: wire.Budget{Limit: maxUnreadBytes}, nodes: make([]node, max(1, config.Nodes))}
	for i := range c.nodes {
		c.nodes[i].name = "n" + strconv.Itoa(i+1)
	}
	return c
}

// Connect opens a connection to a node, unless it is down.
func (c *Cluster) Connect(node int) (wire.Session, error) {
	n := &c.nodes[node]
	if n.down {
		return nil, fmt.Errorf("%s is down", n.name)
	}
	s := newSession(c, n)
	c.sessions = append(c.sessions, s)
	return s, nil
}

// Kill stops a node without warning. Requests in flight may or may not happen.
func (c *Cluster) Kill(node int) { c.stop(&c.nodes[node], false) }

// Shutdown stops a node cleanly: it finishes what it can, and takes snapshots.
func (c *Cluster) Shutdown(node int) { c.stop(&c.nodes[node], true) }

func (c *Cluster) stop(n *node, clean bool) {
	if n.down {
		return
	}
	for _, s := range c.streams {
		s.beforeStop(n, clean)
	}
	n.down = true
	for _, s := range slices.Clone(c.sessions) {
		if s.node == n {
			s.cutOff()
		}
	}
	for _, s := range slices.Clone(c.streams) {
		if c.lone() && (s.config.inMemory() || s.config.Replicas > 1) {
			c.removeStream(s)
		} else {
			s.afterStop(n, clean)
		}
	}
}

// Start brings a stopped node back from what its disk holds.
func (c *Cluster) Start(node int) {
	n := &c.nodes[node]
	if !n.down {
		return
	}
	n.down = false
	for _, s := range c.streams {
		s.afterStart(n)
	}
}

// Step implements wire.Core.
func (c *Cluster) Step() bool {
	for i := 0; i < len(c.awake); {
		s := c.awake[i]
		if s.advance() || !s.idle() && s.serveConsumers() {
			// A busy stream must not starve the others.
			c.awake = append(slices.Delete(c.awake, i, i+1), s)
			return true
		}
		if s.awake = len(s.consumers) > 0 || s.config.copies() || !s.nextTimer().IsZero(); s.awake {
			i++
		} else {
			c.awake = slices.Delete(c.awake, i, i+1)
		}
	}
	return false
}

// NextTimer implements wire.Core.
func (c *Cluster) NextTimer() (time.Time, bool) {
	var next time.Time
	for _, s := range c.awake {
		next = earlier(next, s.nextTimer())
	}
	return next, !next.IsZero()
}

// earlier takes the zero time to mean never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// reached takes the zero time to mean never.
func reached(due, now time.Time) bool { return !due.IsZero() && !now.Before(due) }

func (c *Cluster) lone() bool { return len(c.nodes) == 1 }

func (c *Cluster) hasQuorum() bool {
	up := 0
	for _, n := range c.nodes {
		if !n.out() {
			up++
		}
	}
	return 2*up > len(c.nodes)
}

func (c *Cluster) findStream(name string) (at int, found bool) {
	return slices.BinarySearchFunc(c.streams, name, func(s *stream, name string) int {
		return strings.Compare(s.config.Name, name)
	})
}

func (c *Cluster) stream(name string) *stream {
	if at, found := c.findStream(name); found {
		return c.streams[at]
	}
	return nil
}

func (c *Cluster) removeStream(s *stream) {
	for _, consumer := range s.consumers {
		consumer.endPulls("Consumer Deleted")
	}
	c.streams, c.awake = without(c.streams, s), without(c.awake, s)
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
