package jetstream

import "slices"

func (d disk) clone() disk {
	d.log, d.journal = slices.Clone(d.log), slices.Clone(d.journal)
	return d
}

func (r *replica) sync() { r.synced = r.clone() }

func (c *Cluster) eachReplicaOn(node int, act func(*replica)) {
	for _, s := range c.streams {
		if r := replicaOn(&c.nodes[node], s.replicas); r != nil && !s.config.inMemory() {
			act(r)
		}
	}
}

// WriteBack syncs all that every node has written.
func (c *Cluster) WriteBack() {
	for node := range c.nodes {
		c.eachReplicaOn(node, (*replica).sync)
	}
}

// CutPower kills a node, which loses what it has not synced.
func (c *Cluster) CutPower(node int) {
	c.Kill(node)
	if c.config.SyncAlways && !c.knobs.Has(syncAlwaysIgnored) {
		return
	}
	c.eachReplicaOn(node, func(r *replica) {
		if r.lastIndex() > r.synced.snapshot.index+uint64(len(r.synced.log)) {
			c.knobs.Reach("jetstream/unsynced-entries-lost")
			r.reopenCompressedBlock()
		}
		if !r.leavesHole() {
			r.disk = r.synced.clone()
		}
		r.forgetful, r.appliedBytes = len(r.stream.replicas) > 1, 0
	})
}

// Harm is what is done to a node's files. Only switches tell the kinds apart.
type Harm int

// A flipped bit and a cut block leave the store's index as it is.
const (
	OtherHarm Harm = iota
	FlippedBit
	CutBlock
)

// Damage spoils the files of a stopped node, and returns their paths. Their checksums
// give that away, so each replica starts afresh.
func (c *Cluster) Damage(node int, harm Harm) (paths []string) {
	c.eachReplicaOn(node, func(r *replica) {
		c.knobs.Reach("jetstream/replica-damaged")
		if paths = append(paths, "streams/"+r.stream.config.Name+"/files"); !r.overlooks(harm) {
			r.install(snapshot{image: emptyImage(r.stream.config)})
			r.blank, r.forgetful = true, true
		}
	})
	return append(paths, "meta/files")
}

// mayElect counts no replica that may have forgotten what it promised. If all are
// there, the newest log among them is the best that is left.
func (s *stream) mayElect() bool {
	if s.hasSoundQuorum() || !s.hasQuorum() {
		return s.hasQuorum()
	}
	s.knobs.Reach("jetstream/quorum-needs-forgetful-replica")
	// Only a replica that has lost everything knows that it has.
	return s.knobs.Has(forgetfulNodeVotes) && s.isQuorum(func(r *replica) bool { return !r.blank })
}

func (s *stream) hasSoundQuorum() bool {
	return s.isQuorum(func(r *replica) bool { return !r.forgetful }) || len(s.running()) == len(s.replicas)
}

// hasForked reports whether the replica has applied entries that the leader lacks,
// which takes a majority that has lost them.
func (r *replica) hasForked(leader *replica) bool {
	return !r.blank && r.committed >= leader.snapshot.index && (r.committed > leader.lastIndex() || r.termAt(r.committed) != leader.termAt(r.committed))
}

func (r *replica) abandonFork(leader *replica) {
	own, fresh := r.store.clone(), leader.currentSnapshot()
	if r.stream.knobs.Has(forgetfulNodeVotes) {
		fresh.messages, fresh.lastSeq = slices.Concat(own.messages, fresh.after(own.lastSeq)), max(own.lastSeq, fresh.lastSeq)
	}
	r.install(fresh)
}
