package jetstream

import (
	"slices"

	"github.com/conform/conform/internal/natswire"
)

// pickHost takes the running replicas in turn.
func (s *stream) pickHost() *replica {
	for {
		r := s.replicas[s.nextHost%len(s.replicas)]
		if s.nextHost++; !r.node.out() {
			return r
		}
	}
}

func (c *consumer) peersWanted() int {
	s := c.stream
	switch {
	case s.config.Retention != natswire.RetainLimits, c.config.Replicas == 0 && c.durable():
		return len(s.replicas)
	case c.config.Replicas == 0:
		return 1
	}
	return min(c.config.Replicas, len(s.replicas))
}

// regroup fits the peers to the stream's replicas. It prefers the host, then
// running nodes, then those that it has.
func (c *consumer) regroup() {
	rank := func(r *replica) (rank int) {
		if r == c.host {
			return 0
		}
		if rank = 1; !slices.Contains(c.peers, r) {
			rank++
		}
		if r.node.out() {
			rank += 2
		}
		return rank
	}
	all, wanted := c.stream.replicas, c.peersWanted()
	left := func(r *replica) bool { return !slices.Contains(all, r) }
	if len(c.peers) == wanted && !slices.ContainsFunc(c.peers, left) {
		return
	}
	ranked := slices.Clone(all)
	slices.SortStableFunc(ranked, func(a, b *replica) int { return rank(a) - rank(b) })
	c.peers, c.unflushed = ranked[:wanted], nil
	c.elect()
}

func (c *consumer) runningPeers() []*replica {
	return slices.DeleteFunc(slices.Clone(c.peers), func(r *replica) bool { return r.node.out() })
}

// elect sees that it has a host if, and only if, a quorum of its peers runs.
func (c *consumer) elect() {
	running := c.runningPeers()
	switch {
	case 2*len(running) <= len(c.peers):
		c.lead(nil)
	case !slices.Contains(running, c.host):
		c.lead(running[c.stream.knobs.Choose(len(running))])
	}
}

func (c *consumer) lead(r *replica) {
	c.endPulls("Leadership Change")
	c.host, c.heard, c.lastActive = r, false, c.now()
	c.takeOver()
	// A nak with no delay may be forgotten, and its message left to the timer.
	if len(c.again) > 0 && c.stream.rarely(2) {
		c.forgetNaks()
	}
}

// handOver gives the lead to another running peer, the preferred one if it can.
func (c *consumer) handOver(preferred string) {
	others := without(c.runningPeers(), c.host)
	if len(others) == 0 || preferred == c.host.node.name {
		return
	}
	at := slices.IndexFunc(others, func(r *replica) bool { return r.node.name == preferred })
	if at < 0 {
		at = c.stream.knobs.Choose(len(others))
	}
	c.stream.knobs.Reach("jetstream/consumer-lead-handed-over")
	c.lead(others[at])
}

func (c *consumer) afterStop(r *replica, clean bool) {
	s := c.stream
	if !slices.Contains(c.peers, r) {
		return
	}
	if r == c.host {
		if c.pulls = nil; s.cluster.lone() && s.knobs.Has(recoveredConsumerRepliesStale) {
			c.recovered = c.config
		}
		if c.pullStartBack(&r.store); !clean {
			c.loseUnflushed()
		}
		if c.unflushed = nil; len(c.outstanding) > 0 {
			s.knobs.Reach("jetstream/consumer-stopped-with-outstanding")
			c.hastenRedeliveries()
		}
	}
	c.forgetExhaustedAtFloor()
	c.elect()
	switch {
	case len(c.runningPeers()) > 0:
	case !c.durable(), c.config.MemoryStorage && s.cluster.lone():
		c.remove()
	case c.config.MemoryStorage:
		c.start(&r.store)
	}
}

// hastenRedeliveries takes the freedom of a host that knows no deadlines.
func (c *consumer) hastenRedeliveries() {
	const odds = 4
	if c.stream.rarely(odds) {
		for i := range c.outstanding {
			c.outstanding[i].nakDue = c.now()
		}
	}
}

func (c *consumer) clusterInfo() *natswire.ClusterInfo {
	info := c.stream.clusterInfo(c.host)
	for _, r := range c.peers {
		if r != c.host {
			info.Replicas = append(info.Replicas, natswire.PeerInfo{Name: r.node.name, Current: !r.node.out(), Offline: r.node.out()})
		}
	}
	return info
}

// submit has the consumer serve a request in its turn among the stream's, and
// reports whether it is there to take it.
func (c *consumer) submit(serve func()) bool {
	if c.host != nil && c.showsOwnCopy() {
		serve()
		return true
	}
	return c.host != nil && c.stream.submit(func() {
		if c.working() {
			serve()
		}
	})
}
