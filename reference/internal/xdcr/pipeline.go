package xdcr

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

const (
	// maxInFlight is how many changes may await an outcome before the pipeline
	// stops reading from the source.
	maxInFlight = 1024
	// maxBatch is how many frames one step takes from one connection.
	maxBatch = 32
)

// pipeline carries the changes of some vbuckets from one source node to the
// target. Once stopped it is thrown away.
type pipeline struct {
	r        *Replication
	node     *node
	kind     Pipeline
	counters *Stats
	// failed asks the node for a restart.
	failed bool

	// links starts with the one to the source.
	links   []*link
	streams map[uint16]*stream
	// requested holds the streams that await their reply, and inFlight the
	// changes that await theirs, by opaque.
	requested map[uint32]*stream
	inFlight  map[uint32]*change
	// wakeAt is no later than the earliest time at which a change is due.
	wakeAt time.Time
	// refused holds the streams to request again at reopenAt.
	refused  []*stream
	reopenAt time.Time
	// scanAt is when streams that are done will be noticed, if that is not at once.
	scanAt time.Time
}

// feedPrefixes start the names of DCP connections, which differ for every run of
// a pipeline. That is how stats on the source show a restart.
var feedPrefixes = [...]string{Main: "xdcr:dcp_", Backfill: "xdcr:dcp_backfill_"}

func newPipeline(n *node, kind Pipeline) *pipeline {
	n.pipelinesStarted++
	p := &pipeline{
		r: n.r, node: n, kind: kind, counters: &n.counters[kind],
		streams: map[uint16]*stream{}, requested: map[uint32]*stream{}, inFlight: map[uint32]*change{},
	}
	control := func(key, value string) mcbp.Frame {
		return mcbp.Frame{Opcode: memd.CmdDcpControl, Key: []byte(key), Value: []byte(value)}
	}
	open := mcbp.Frame{
		Opcode: memd.CmdDcpOpenConnection,
		Key:    fmt.Appendf(nil, "%s%s/%s_%d:%d", feedPrefixes[kind], p.r.source.ID, p.r.target.ID, n.id, n.pipelinesStarted),
		Extras: mcbp.AppendOpen(nil, memd.DcpOpenFlagProducer|memd.DcpOpenFlagIncludeXattrs|memd.DcpOpenFlagIncludeDeleteTimes),
	}
	setup := []mcbp.Frame{open, control("enable_noop", "true"), control("set_noop_interval", "180"), control("enable_expiry_opcode", "true")}
	if p.r.settings.compresses() {
		setup = append(setup, control("force_value_compression", "true"))
	}
	p.links = []*link{p.r.dial(p.r.Source, Frame{Node: n.id, Peer: n.id, Pipeline: kind, Link: StreamLink}, setup...)}
	return p
}

// linkTo returns a connection to a target node, which it makes if need be.
func (p *pipeline) linkTo(peer int, purpose Link) *link {
	for _, l := range p.links {
		if l.label.Peer == peer && l.label.Link == purpose && !l.lost {
			return l
		}
	}
	l := p.r.dial(p.r.Target, Frame{Node: p.node.id, Peer: peer, Pipeline: p.kind, Link: purpose})
	p.links = append(p.links, l)
	return l
}

func (p *pipeline) step(now time.Time) bool {
	first := p.r.Knobs.Choose(len(p.links))
	for i := range p.links {
		// Replies go first, so that the changes in flight stay few.
		if p.serve(p.links[len(p.links)-1-(first+i)%len(p.links)]) {
			return true
		}
	}
	switch {
	case due(p.wakeAt, now):
		p.wake(now)
	case due(p.reopenAt, now):
		p.reopenRefused()
	case due(p.scanAt, now):
		p.scan()
	default:
		return false
	}
	return true
}

// serve handles what has come in on a link, and reports whether anything had.
func (p *pipeline) serve(l *link) bool {
	fromSource := l.label.Link == StreamLink
	for served := range maxBatch {
		if p.failed || fromSource && len(p.inFlight) >= maxInFlight {
			return served > 0
		}
		switch frame := l.receive(); {
		case frame == nil && l.lost:
			p.recoverFrom(l)
			return true
		case frame == nil:
			return served > 0
		case fromSource:
			p.onStreamFrame(frame)
		default:
			p.onReply(l, frame)
		}
		if p.r.Knobs.Choose(2) == 1 {
			break
		}
	}
	return true
}

// recoverFrom deals with a lost connection.
func (p *pipeline) recoverFrom(lost *link) {
	if lost.label.Link == StreamLink {
		p.failed = true
		return
	}
	p.r.Knobs.Reach("xdcr/reconnect")
	p.links = slices.DeleteFunc(p.links, func(l *link) bool { return l == lost })
	for _, c := range p.changes() {
		if c.sentOn == lost {
			p.backOff(c)
		}
	}
}

// changes lists those in flight, oldest request first.
func (p *pipeline) changes() []*change {
	var changes []*change
	for _, opaque := range slices.Sorted(maps.Keys(p.inFlight)) {
		changes = append(changes, p.inFlight[opaque])
	}
	return changes
}

func (p *pipeline) idle() bool { return len(p.streams) == 0 && len(p.inFlight) == 0 }

func (p *pipeline) checkpoint() {
	for _, vbucket := range p.node.owned {
		if s := p.streams[vbucket]; s != nil {
			p.checkpointStream(s)
		}
	}
}

func (p *pipeline) checkpointStream(s *stream) {
	at := s.tracker.through
	if len(s.tracker.pending) > 0 {
		p.r.Knobs.Reach("xdcr/checkpoint-with-unsettled")
	}
	if p.r.Knobs.Has(checkpointPastUnsettled) {
		at = s.tracker.received
	}
	idle := at.seqno == s.checkpointed
	if idle && p.r.Knobs.Has(idleTargetUnwatched) || !p.trustsTarget(s.vbucket) || idle {
		return
	}
	s.checkpointed = at.seqno
	rec := &p.node.records[s.vbucket]
	c := checkpoint{position: at, sourceUUID: s.log[0].UUID, target: latest(p.r.Target, s.vbucket)}
	if p.r.Knobs.Has(filterCountsRunAhead) {
		c.filtered = s.tracker.received.filtered
	}
	if p.r.Knobs.Has(uuidOfThroughSeqno) {
		c.sourceUUID = s.log[max(0, slices.IndexFunc(s.log, func(branch mcbp.Token) bool { return branch.Seqno < at.seqno }))].UUID
	}
	if p.kind == Main {
		rec.add(c)
	} else {
		rec.setResume(c)
	}
	p.node.wrote(rec)
}

// trustsTarget fails the pipeline if the target's vbucket has failed over since
// the node started, and so may lack what was sent.
func (p *pipeline) trustsTarget(vbucket uint16) bool {
	if latest(p.r.Target, vbucket).UUID == p.node.targetBranches[vbucket] {
		return true
	}
	p.r.Knobs.Reach("xdcr/target-branched")
	p.failed = true
	return false
}

func (p *pipeline) close() {
	for _, l := range p.links {
		l.close()
	}
}
