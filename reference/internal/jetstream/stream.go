package jetstream

import (
	"slices"
	"time"

	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/reference/internal/knobs"
)

const maxQueuedRequests = 64

// stream is a group of replicas. Its leader serves one request at a time, and
// only when its whole log is committed, so each is decided on the true contents.
type stream struct {
	// deletedAhead is the latest sequence that a delete named before it was taken.
	deletedAhead uint64
	// unconfirmedPurge is an index in the log, which only a switch sets.
	unconfirmedPurge uint64

	cluster     *Cluster
	knobs       *knobs.Knobs
	config      *settings
	created     time.Time
	incarnation int
	awake       bool
	snapshots   snapshotHabit

	replicas []*replica
	// leader is nil from its stop until an election, which is due at electionAt.
	leader *replica
	term   uint64
	// deposed is the latest leader to have been cut off or paused.
	deposed    *replica
	electionAt time.Time

	// The leader holds queue and onCommit in memory, so they die with it.
	queue    []func()
	onCommit func(result uint64)

	// consumers is sorted by name.
	consumers []*consumer
	// nextHost is the replica whose turn it is to get a consumer.
	nextHost int
	retention
	copyFlaws

	// The leader looks for expired messages at expiryAt, and goes on copying at copyAt.
	expiryAt, copyAt time.Time
	nextOrigin       int
}

func newStream(c *Cluster, config *settings, nodes []*node) *stream {
	c.streamsCreated++
	s := &stream{cluster: c, knobs: c.knobs, config: config, created: c.now().UTC(), incarnation: c.streamsCreated}
	s.openedPlain = config.Retention == natswire.RetainLimits
	if config.copies() && s.knobs.Has(newSourceSkipsHistory) {
		s.startsSourcesLate, s.firstSource = s.knobs.Race(4) > 0, s.knobs.Race(len(config.origins()))
	}
	s.snapshots = snapshotHabit(s.knobs.Choose(int(snapshotHabits)))
	s.addReplicas(nodes, snapshot{image: emptyImage(config)})
	s.leader = s.replicas[s.knobs.Choose(len(nodes))]
	s.wake()
	return s
}

func (s *stream) addReplicas(nodes []*node, from snapshot) {
	for _, n := range nodes {
		r := &replica{stream: s, node: n}
		r.install(from.received(nil, s.knobs))
		s.replicas = append(s.replicas, r)
	}
}

// spareNodes returns count running nodes that hold none of the replicas, or
// false if there are not so many. Which ones is the cluster's choice.
func (c *Cluster) spareNodes(count int, replicas []*replica) ([]*node, bool) {
	nodes := make([]*node, 0, len(c.nodes))
	first := 0
	if 0 < count && count+len(replicas) < len(c.nodes) {
		first = c.knobs.Choose(len(c.nodes))
	}
	for i := range c.nodes {
		if n := &c.nodes[(first+i)%len(c.nodes)]; len(nodes) < count && !n.out() && replicaOn(n, replicas) == nil {
			nodes = append(nodes, n)
		}
	}
	return nodes, len(nodes) >= count
}

func replicaOn(n *node, replicas []*replica) *replica {
	if at := slices.IndexFunc(replicas, func(r *replica) bool { return r.node == n }); at >= 0 {
		return replicas[at]
	}
	return nil
}

// adopt makes committed settings the stream's.
func (s *stream) adopt(config *settings) {
	old := s.config
	s.config, s.expiryAt = config, s.cluster.now()
	if config.Retention != old.Retention {
		s.knobs.Reach("jetstream/retention-changed")
		s.noteDelivered()
	}
	if config.Replicas != len(s.replicas) {
		s.scale()
	}
	s.regroupConsumers()
}

// replace gives a spare node the replica of another.
func (s *stream) replace(name string) {
	s.knobs.Reach("jetstream/peer-replaced")
	s.leader.takeSnapshot()
	spare, _ := s.cluster.spareNodes(1, s.replicas)
	s.addReplicas(spare, s.leader.snapshot)
	if s.leader.node.name == name {
		s.handOver("")
	}
	s.replicas = slices.DeleteFunc(s.replicas, func(r *replica) bool { return r.node.name == name })
	s.regroupConsumers()
}

func (s *stream) regroupConsumers() {
	for _, c := range slices.Clone(s.consumers) {
		if !c.durable() && len(c.peers) == 1 && !slices.Contains(s.replicas, c.host) {
			c.remove()
		} else {
			c.regroup()
		}
	}
}

// scale grows or shrinks the group, as far as running nodes allow.
func (s *stream) scale() {
	s.knobs.Reach("jetstream/replicas-changed")
	s.leader.takeSnapshot()
	nodes, _ := s.cluster.spareNodes(s.config.Replicas-len(s.replicas), s.replicas)
	s.addReplicas(nodes, s.leader.snapshot)
	for _, down := range []bool{true, false} {
		for _, r := range slices.Clone(s.replicas) {
			if len(s.replicas) > s.config.Replicas && r != s.leader && r.node.out() == down {
				s.replicas = without(s.replicas, r)
			}
		}
	}
	// The quorum that holds the last entry may be gone.
	s.spreadLog()
}

func (s *stream) wake() {
	if !s.awake {
		s.awake, s.cluster.awake = true, append(s.cluster.awake, s)
	}
}

// rarely is true one time in odds, and never in a plain reference.
func (s *stream) rarely(odds int) bool { return s.knobs.Choose(odds) == 1 }

// submit hands a request to the leader, and reports whether there is one.
func (s *stream) submit(serve func()) bool {
	s.wake()
	s.electIfDue()
	// A leader does not notice at once that it has lost its followers.
	if s.leader == nil || (!s.hasQuorum() && s.rarely(2)) {
		s.knobs.Reach("jetstream/request-without-leader")
		return false
	}
	if len(s.queue) == maxQueuedRequests {
		s.finishWork()
	}
	if len(s.queue) == maxQueuedRequests {
		return false
	}
	s.queue = append(s.queue, serve)
	s.serveNext()
	return true
}

// advance does one piece of the group's work, and reports whether there was any.
func (s *stream) advance() bool { return s.electIfDue() || s.replicate() || s.serveNext() }

// finishWork does at once all that the running replicas can do.
func (s *stream) finishWork() {
	for busy := true; busy; busy = s.advance() {
		for _, r := range s.replicas {
			r.stalledUntil = time.Time{}
		}
	}
}

func (s *stream) idle() bool { return s.leader != nil && s.leader.committed == s.leader.lastIndex() }

func (s *stream) serveNext() bool {
	if !s.idle() {
		return false
	}
	if s.expire() || s.release() || s.copyNext() {
		return true
	}
	if busy := s.serveConsumers(); len(s.queue) == 0 {
		return busy
	}
	serve := s.queue[0]
	s.queue = slices.Delete(s.queue, 0, 1)
	serve()
	return true
}

func (s *stream) serveConsumers() (progressed bool) {
	// A consumer may remove itself.
	for i := len(s.consumers) - 1; i >= 0; i-- {
		progressed = s.consumers[i].step() || progressed
	}
	return progressed
}

// lateness is how long after its time something happens, and 0 in a plain reference.
func (s *stream) lateness() time.Duration {
	const odds, steps, step = 3, 7, 50 * time.Millisecond
	if !s.rarely(odds) {
		return 0
	}
	return time.Duration(s.knobs.Choose(steps)) * step
}

// mayProceed reports whether background work is to be done now. Work that has
// just come up is given a time to start, which holds until none is left.
func (s *stream) mayProceed(startAt *time.Time, hasWork bool) bool {
	if !hasWork {
		*startAt = time.Time{}
		return false
	}
	if startAt.IsZero() {
		*startAt = s.cluster.now().Add(s.lateness())
	}
	return reached(*startAt, s.cluster.now())
}

// nextTimer returns the zero time if nothing will fall due.
func (s *stream) nextTimer() (next time.Time) {
	switch {
	case s.leader == nil && s.mayElect():
		next = s.electionAt
	case s.idle():
		next = earlier(s.expiryAt, earlier(s.releaseAt, s.copyAt))
	}
	for _, r := range s.replicas {
		if s.leader != nil && s.owedEntries(r) {
			next = earlier(next, r.stalledUntil)
		}
	}
	for _, c := range s.consumers {
		next = earlier(next, c.nextTimer())
	}
	return next
}

func (s *stream) clusterInfo(leader *replica) *natswire.ClusterInfo {
	info := &natswire.ClusterInfo{Leader: leader.node.name}
	if !s.cluster.lone() {
		info.Name = clusterName
	}
	return info
}

// info describes the stream as its leader sees it. With none, it gives only
// what the whole cluster knows.
func (s *stream) info(asked natswire.StreamInfoRequest) natswire.StreamInfo {
	info := natswire.StreamInfo{Config: s.config.StreamConfig, Created: s.created}
	if s.leader == nil {
		return info
	}
	info.State, info.Cluster = s.leader.store.state(asked), s.clusterInfo(s.leader)
	info.State.Consumers, info.Total = len(s.consumers), len(info.State.Subjects)
	s.describeOrigins(&info)
	for _, r := range s.replicas {
		if r != s.leader {
			info.Cluster.Replicas = append(info.Cluster.Replicas, natswire.PeerInfo{
				Name: r.node.name, Current: r.current(s.leader), Offline: r.node.out(),
				Lag: s.leader.committed - min(r.committed, s.leader.committed),
			})
		}
	}
	return info
}
