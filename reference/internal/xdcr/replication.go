// Package xdcr is the reference replicator. It is a client of both buckets: it
// reads DCP from the source and writes to the target with the with-meta
// commands.
//
// Each node of the source cluster runs pipelines over the vbuckets it owns. A
// pipeline filters and routes each event, looks the key up at the target,
// resolves the conflict and writes. A tracker turns the outcomes into
// checkpoints, which nodes pass to their peers along with backfill tasks.
package xdcr

import (
	"slices"
	"time"

	"github.com/conform/conform/reference/internal/knobs"
)

// manifestPoll is how long a change to the target's collections goes unseen.
const manifestPoll = time.Second

// Config sets up a replication.
type Config struct {
	Now            func() time.Time
	Knobs          *knobs.Knobs
	Source, Target Bucket
	Settings       Settings
	// Tap may be nil.
	Tap       Tap
	AbsentKey AbsentKey
	PeerOrder PeerOrder
	// NoPeers keeps each node's records to itself, as releases before 7.1 did.
	NoPeers bool
}

// Replication sends one bucket's changes to another. It is a wire.Core.
type Replication struct {
	Config
	settings   Settings
	expression expression
	closed     bool

	source, target *Layout
	routing        *routing
	pollAt         time.Time
	nodes          []*node

	held      []heldFrame
	conflicts []Conflict

	lastStamp      stamp
	lastOpaque     uint32
	lastConnection int
	readBuffer     [4 << 10]byte
}

// New creates a replication and, unless it is paused, starts it.
func New(config Config) (*Replication, error) {
	r := &Replication{Config: config, source: config.Source.Layout(), target: config.Target.Layout()}
	if err := r.adopt(config.Settings); err != nil {
		return nil, err
	}
	for id := range r.source.Nodes {
		n := &node{r: r, id: id, records: make([]record, len(r.source.Chains)), lastMerged: map[exchange][]stamp{}, targetBranches: map[uint16]uint64{}}
		n.claimVBuckets()
		r.nodes = append(r.nodes, n)
	}
	r.startAll()
	return r, nil
}

// Close stops the replication for good.
func (r *Replication) Close() {
	r.closed = true
	r.stopAll(abandon)
}

// RestartNode kills the replicator's process on one node and starts it again.
// What it had not put in a checkpoint is sent once more.
func (r *Replication) RestartNode(id int) {
	r.observe()
	n := r.nodes[id]
	n.stop(abandon)
	n.counters = [pipelineKinds]Stats{}
	clear(n.lastMerged)
	n.start()
}

// Step implements wire.Core.
func (r *Replication) Step() bool {
	if r.closed {
		return false
	}
	now := r.Now()
	if r.observe() {
		return true
	}
	if due(r.pollAt, now) {
		r.reroute()
		return true
	}
	return stepAny(r.Knobs, r.nodes, now)
}

// NextTimer implements wire.Core.
func (r *Replication) NextTimer() (time.Time, bool) {
	next := r.pollAt
	for _, n := range r.nodes {
		next = earliest(next, n.nextTimer())
	}
	return next, !next.IsZero() && !r.closed
}

// observe catches up with the buckets, and reports whether they had changed.
// Everything that a caller can ask for starts with it.
func (r *Replication) observe() bool {
	oldSource, oldTarget := r.source, r.target
	r.source, r.target = r.Source.Layout(), r.Target.Layout()
	switch {
	case r.source == oldSource && r.target == oldTarget:
		return false
	case !r.target.sameTopology(oldTarget):
		// What was settled since the last checkpoint may have gone with a node.
		r.Knobs.Reach("xdcr/target-failover")
		r.restartAll(abandon)
	case !r.source.sameTopology(oldSource):
		r.Knobs.Reach("xdcr/source-failover")
		r.restartAll(saveCheckpoints)
	case (r.source.VersionedFrom == nil) != (oldSource.VersionedFrom == nil):
		r.restartAll(saveCheckpoints)
	case r.source != oldSource:
		r.reroute()
	default:
		r.pollSoon()
	}
	if !slices.Equal(r.target.Branches, oldTarget.Branches) {
		// The timer is idle only while it would find nothing.
		for _, n := range r.nodes {
			n.schedule(&n.checkpointAt, r.settings.CheckpointInterval)
		}
	}
	return true
}

func (r *Replication) pollSoon() {
	r.pollAt = earliest(r.pollAt, r.Now().Add(manifestPoll))
}

func (r *Replication) restartAll(mode stopMode) {
	r.stopAll(mode)
	for _, n := range r.nodes {
		n.claimVBuckets()
	}
	r.startAll()
}

func (r *Replication) startAll() {
	r.reroute()
	for _, n := range r.nodes {
		n.start()
	}
}

func (r *Replication) stopAll(mode stopMode) {
	for _, n := range r.nodes {
		n.stop(mode)
	}
}

func (r *Replication) forgetProgress() {
	for _, n := range r.nodes {
		clear(n.records)
	}
}

func (r *Replication) stamp() stamp {
	r.lastStamp++
	return r.lastStamp
}

func (r *Replication) opaque() uint32 {
	r.lastOpaque++
	return r.lastOpaque
}
