package jetstream

import (
	"slices"
	"time"

	"github.com/conform/conform/internal/natswire"
)

// The group follows Raft. Replicas call each other in place of sending messages, and
// a leader that is cut off gives way at once, so there is never a second.

const (
	stallUnit    = 3 * time.Millisecond
	electionUnit = 20 * time.Millisecond
)

func (s *stream) isQuorum(counts func(*replica) bool) bool {
	members := 0
	for _, r := range s.replicas {
		if !r.node.out() && !r.halted && counts(r) {
			members++
		}
	}
	return 2*members > len(s.replicas)
}

func (s *stream) hasQuorum() bool { return s.isQuorum(func(*replica) bool { return true }) }

// propose appends a change to the leader's log. If it commits under this leader,
// onCommit hears the result.
func (s *stream) propose(c change, onCommit func(result uint64)) {
	s.leader.log = append(s.leader.log, entry{term: s.term, change: c})
	s.onCommit = onCommit
	const oddsOfStall = 4
	if s.rarely(oddsOfStall) {
		s.stall(s.replicas[s.knobs.Choose(len(s.replicas))])
	}
}

func (s *stream) stall(r *replica) {
	if units := s.knobs.Choose(4); units > 0 {
		r.stalledUntil = s.cluster.now().Add(time.Duration(units) * stallUnit)
	}
}

// replicate is one round: the leader commits what a quorum holds, and tells the
// followers what they lack.
func (s *stream) replicate() (progressed bool) {
	leader := s.leader
	if leader == nil {
		return false
	}
	holds := func(r *replica) bool { return !r.behind(leader) && r.node.reaches(leader.node) }
	if !s.idle() && (s.isQuorum(holds) || !s.hasQuorum() && s.knobs.Has(acknowledgedWithoutQuorum)) {
		s.commit()
		progressed = true
	}
	for _, r := range s.replicas {
		if !s.owedEntries(r) {
			continue
		}
		if r.stalledUntil.IsZero() || !s.cluster.now().Before(r.stalledUntil) {
			r.follow(leader)
			progressed = true
		}
	}
	return progressed
}

func (s *stream) owedEntries(r *replica) bool {
	if r.halted || r.missedEntries && s.knobs.Has(missedEntriesNeverSent) {
		return false
	}
	return r != s.leader && !r.node.out() && r.node.reaches(s.leader.node) && !r.current(s.leader)
}

func (s *stream) commit() {
	result := s.leader.commit(s.leader.lastIndex())
	for _, r := range s.replicas {
		r.missedEntries = r.missedEntries || r.node.out()
	}
	if config := s.leader.store.config; config != s.config {
		s.leader.store.hastenSweep(s.config)
		s.adopt(config)
	}
	if onCommit := s.onCommit; onCommit != nil {
		s.onCommit = nil
		onCommit(result)
	}
}

func (s *stream) electIfDue() bool {
	return s.leader == nil && !s.cluster.now().Before(s.electionAt) && s.elect()
}

// elect picks one of the running replicas with the newest log. A quorum holds
// every committed entry, so that replica does.
func (s *stream) elect() bool {
	if !s.mayElect() {
		return false
	}
	running := slices.DeleteFunc(s.running(), func(r *replica) bool { return r.halted })
	candidates := slices.DeleteFunc(slices.Clone(running), func(r *replica) bool {
		return slices.ContainsFunc(running, r.behind)
	})
	s.strandAbsent()
	s.lead(candidates[s.knobs.Choose(len(candidates))])
	return true
}

// lead starts a term. Its empty entry settles whatever earlier terms left open.
func (s *stream) lead(r *replica) {
	if r.committed < r.lastIndex() {
		s.knobs.Reach("jetstream/elected-with-uncommitted-entry")
	}
	if s.snapshots == onFirstLeading && r.snapshot.index == 0 {
		r.takeSnapshot()
	}
	if r.blank {
		// The stream has lost its past, so its sequences start again.
		s.settled = nil
		for _, c := range s.consumers {
			c.start(&r.store)
		}
	}
	s.leader, r.blank, r.missedEntries, r.forgetful, s.expiryAt = r, false, false, false, s.cluster.now()
	s.term++
	s.propose(nil, nil)
}

func (s *stream) running() []*replica {
	return slices.DeleteFunc(slices.Clone(s.replicas), func(r *replica) bool { return r.node.out() })
}

// handOver gives the lead to a running follower, the preferred one if it can.
func (s *stream) handOver(preferred string) {
	followers := slices.DeleteFunc(without(s.running(), s.leader), func(r *replica) bool {
		return !r.current(s.leader) && !s.owedEntries(r)
	})
	if len(followers) == 0 || preferred == s.leader.node.name {
		return
	}
	at := slices.IndexFunc(followers, func(r *replica) bool { return r.node.name == preferred })
	if at < 0 {
		at = s.knobs.Choose(len(followers))
	}
	s.knobs.Reach("jetstream/lead-handed-over")
	followers[at].follow(s.leader)
	s.lead(followers[at])
}

func (s *stream) beforeStop(n *node, clean bool) {
	r := replicaOn(n, s.replicas)
	if r == nil {
		return
	}
	if clean {
		s.finishWork()
		r.takeSnapshot()
		r.store.blocks.writeIndex()
		r.store.indexedMarks = r.store.bookmarks
	} else if s.leader != nil && (!s.idle() || len(s.queue) > 0) {
		s.knobs.Reach("jetstream/killed-in-flight")
		r.cutRollupShort()
		r.cutPurgeShort()
		const roundsPerRequest = 3
		for range s.knobs.Choose(roundsPerRequest * (1 + len(s.queue))) {
			s.advance()
		}
	}
	if s.config.inMemory() {
		s.spreadLog()
	}
}

// spreadLog brings every running replica up to date, so that a stream in memory
// lasts as long as any one of its nodes.
func (s *stream) spreadLog() {
	if s.leader == nil && !s.elect() {
		return
	}
	for _, r := range s.replicas {
		if s.owedEntries(r) {
			r.follow(s.leader)
		}
	}
}

func (s *stream) afterStop(n *node, clean bool) {
	r := replicaOn(n, s.replicas)
	if r == nil {
		return
	}
	s.wake()
	for _, c := range slices.Clone(s.consumers) {
		c.afterStop(r, clean)
	}
	if r == s.leader {
		s.knobs.Reach("jetstream/leader-stopped")
		s.depose()
	} else if s.leader != nil && r.committed < s.leader.committed {
		s.knobs.Reach("jetstream/lagging-follower-stopped")
	}
	if !s.hasQuorum() && len(s.replicas) > 1 {
		s.knobs.Reach("jetstream/quorum-lost")
	}
}

func (s *stream) depose() {
	s.leader, s.queue, s.onCommit = nil, nil, nil
	s.scheduleElection()
	s.electIfDue()
}

func (s *stream) afterStart(n *node) {
	r := replicaOn(n, s.replicas)
	if r == nil {
		return
	}
	s.wake()
	r.recover()
	r.ageOutNever()
	r.takeFloorForAcks()
	s.openedPlain = s.config.Retention == natswire.RetainLimits
	s.stall(r)
	s.scheduleElection()
	for _, c := range s.consumers {
		c.elect()
	}
	r.lagBehindConsumers()
}

func (s *stream) scheduleElection() {
	if s.electionAt = s.cluster.now(); len(s.replicas) > 1 {
		s.electionAt = s.electionAt.Add(time.Duration(s.knobs.Choose(3)) * electionUnit)
	}
}
