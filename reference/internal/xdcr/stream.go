package xdcr

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

const (
	// reopenPause is how long a stream waits after a temporary refusal.
	reopenPause = 50 * time.Millisecond
	// scanInterval is how often goxdcr looks for backfill streams that are done.
	scanInterval = 5 * time.Second
)

// stream is one vbucket's DCP stream and the fate of its events.
type stream struct {
	vbucket uint16
	// end and collections bound a backfill.
	end         uint64
	collections []uint32
	// from is where it was last asked to start.
	from checkpoint

	log                mcbp.FailoverLog
	snapStart, snapEnd uint64
	ended              bool
	// unwatched says that a scan takes it for done, whatever is pending. Only a bug sets it.
	unwatched bool

	tracker        tracker
	checkpointed   uint64
	lastSourceLoss uint64
}

// open requests a stream that carries on from a checkpoint.
func (p *pipeline) open(s *stream, from checkpoint) {
	// After a rollback, these replace the counts that the stream first brought.
	for stat, count := range from.filtered {
		if p.kind == Main {
			p.counters[stat] += count - s.from.filtered[stat]
		}
	}
	s.from, s.tracker, s.checkpointed = from, newTracker(from.position), from.seqno
	extras := mcbp.StreamRequest{
		Start: from.seqno, End: mcbp.NoEnd, UUID: from.sourceUUID, SnapStart: from.snapStart, SnapEnd: from.snapEnd,
	}
	request := mcbp.Frame{Opcode: memd.CmdDcpStreamReq, VBucket: s.vbucket, Opaque: p.r.opaque()}
	if p.kind == Backfill {
		extras.End, request.Value = max(s.end, from.seqno), collectionFilter(s.collections)
	}
	request.Extras = extras.Append(make([]byte, 0, 48))
	p.streams[s.vbucket], p.requested[request.Opaque] = s, s
	p.links[0].send(request.Append(make([]byte, 0, request.Size())))
}

func (p *pipeline) reopenRefused() {
	refused := p.refused
	p.refused, p.reopenAt = nil, never
	for _, s := range refused {
		p.open(s, s.from)
	}
}

func collectionFilter(collections []uint32) []byte {
	ids := make([]string, len(collections))
	for i, id := range collections {
		ids[i] = fmt.Sprintf(`"%x"`, id)
	}
	return fmt.Appendf(nil, `{"collections":[%s]}`, strings.Join(ids, ","))
}

// onStreamFrame fails the pipeline over anything that it cannot follow.
func (p *pipeline) onStreamFrame(frame *mcbp.Frame) {
	var understood bool
	if frame.Magic.IsResponse() {
		understood = p.onStreamReply(frame)
	} else if s := p.streams[frame.VBucket]; s != nil && s.log != nil {
		understood = p.onStreamMessage(s, frame)
	}
	p.failed = p.failed || !understood
}

func (p *pipeline) onStreamReply(reply *mcbp.Frame) bool {
	s := p.requested[reply.Opaque]
	delete(p.requested, reply.Opaque)
	switch {
	case s == nil:
	case reply.Status == memd.StatusSuccess:
		if log, err := mcbp.ParseFailoverLog(reply.Value); err == nil && len(log) > 0 {
			s.log = log
			return true
		}
	case isTemporary(reply.Status):
		// A restart would ask for every stream again, and of a thousand one is
		// always refused.
		p.r.Knobs.Reach("xdcr/stream-refused")
		p.refused = append(p.refused, s)
		p.reopenAt = earliest(p.reopenAt, p.r.Now().Add(reopenPause))
		return true
	case reply.Status == memd.StatusRollback:
		if seqno, err := mcbp.ParseUint64(reply.Value); err == nil && s.checkpointed > 0 {
			p.rollBack(s, min(seqno, s.checkpointed-1))
			return true
		}
	}
	return false
}

func (p *pipeline) rollBack(s *stream, seqno uint64) {
	p.r.Knobs.Reach("xdcr/rollback")
	rec := &p.node.records[s.vbucket]
	var from checkpoint
	if p.kind == Main {
		rec.retreat(func(c checkpoint) bool { return c.seqno <= seqno })
		from = rec.newest()
	} else {
		p.r.Knobs.Reach("xdcr/backfill-rollback")
		if rec.setResume(from); p.r.Knobs.Has(rollbackDropsBackfill) {
			s.ended = true
			p.finishIfDone(s)
			return
		}
	}
	p.node.wrote(rec)
	p.open(s, from)
}

func (p *pipeline) onStreamMessage(s *stream, frame *mcbp.Frame) bool {
	switch frame.Opcode {
	case memd.CmdDcpSnapshotMarker:
		marker, err := mcbp.ParseMarker(frame.Extras, frame.Value)
		s.snapStart, s.snapEnd = marker.Start, marker.End
		return err == nil
	case memd.CmdDcpMutation, memd.CmdDcpDeletion, memd.CmdDcpExpiration:
		return p.onDocument(s, frame)
	case memd.CmdDcpEvent:
		event, err := mcbp.ParseSystemEvent(frame.Extras, frame.Value)
		return err == nil && p.passOver(s, event.Seqno)
	case memd.CmdDcpSeqNoAdvanced:
		seqno, err := mcbp.ParseUint64(frame.Extras)
		return err == nil && p.passOver(s, seqno)
	case memd.CmdDcpStreamEnd:
		reason, err := mcbp.ParseUint32(frame.Extras)
		status := memd.StreamEndStatus(reason)
		s.ended = err == nil && p.kind == Backfill && (status == memd.StreamEndOK || status == memd.StreamEndFilterEmpty)
		p.noteEnd(s)
		return s.ended
	}
	return false
}

// receive tracks an event, unless it breaks the stream's order.
func (s *stream) receive(seqno uint64) bool {
	if seqno <= s.tracker.received.seqno || seqno < s.snapStart || seqno > s.snapEnd {
		return false
	}
	at := position{seqno, s.snapStart, s.snapEnd, s.tracker.received.filtered}
	if seqno == s.snapEnd {
		at.snapStart = seqno
	}
	s.tracker.receive(at)
	return true
}

// passOver settles an event that carries no document.
func (p *pipeline) passOver(s *stream, seqno uint64) bool {
	if !s.receive(seqno) {
		return false
	}
	p.settle(s, seqno)
	return true
}

func (p *pipeline) onDocument(s *stream, frame *mcbp.Frame) bool {
	doc, seqno, err := readEvent(frame, p.r.source)
	if err != nil || !s.receive(seqno) {
		return false
	}
	p.counters[DocsReceivedFromDCP]++
	if doc.readValue(frame) != nil || p.r.misreads(&doc) {
		p.countFiltered(s, DocsUnableToFilter)
	} else if c := p.admit(s, &doc); c != nil {
		c.seqno = seqno
		p.begin(c)
		return true
	}
	p.settle(s, seqno)
	return true
}

// admit filters and routes a document. It returns nil if that is the end of it.
func (p *pipeline) admit(s *stream, doc *document) *change {
	r := p.r
	if why, dropped := r.filter(doc); dropped && (p.kind == Main || !r.Knobs.Has(backfillUnfiltered)) {
		r.Knobs.Reach("xdcr/filtered")
		p.countFiltered(s, DocsFiltered)
		if why != DocsFiltered {
			p.countFiltered(s, why)
		}
		return nil
	}
	route, routed := r.routeOf(doc.collection)
	if !routed {
		r.Knobs.Reach("xdcr/unrouted")
		return nil
	}
	c := r.prepare(s, doc, route)
	if c.versioned && c.version.vector.Current.Source == r.target.ID {
		r.Knobs.Reach("xdcr/change-from-target")
		if !r.Knobs.Has(echo) {
			p.counters[TargetDocsSkipped]++
			return nil
		}
	}
	return c
}

func (p *pipeline) countFiltered(s *stream, stat Stat) {
	s.tracker.countFiltered(stat)
	p.counters[stat]++
}

// settle gives an event its outcome.
func (p *pipeline) settle(s *stream, seqno uint64) {
	n := p.node
	if pending := s.tracker.pending; len(pending) > 0 && pending[0].seqno != seqno {
		p.r.Knobs.Reach("xdcr/settled-out-of-order")
	}
	s.tracker.settle(seqno)
	n.schedule(&n.checkpointAt, p.r.settings.CheckpointInterval)
	n.schedule(&n.pushAt, p.r.settings.PushInterval)
	p.finishIfDone(s)
}

func (p *pipeline) noteEnd(s *stream) {
	if p.finishIfDone(s); s.ended && len(s.tracker.pending) > 0 && p.r.Knobs.Has(backfillEndsWithStream) {
		// On a busy machine the scan comes between steps that here take no time.
		s.unwatched = true
		p.scanAt = earliest(p.scanAt, p.r.Now().Add(scanInterval>>(6*p.r.Knobs.Race(2))))
	}
}

func (p *pipeline) finishIfDone(s *stream) {
	if !p.r.Knobs.Has(emptyBackfillNeverEnds) {
		p.finish(s)
	} else if s.ended && s.tracker.received.seqno > s.from.seqno {
		p.scanAt = earliest(p.scanAt, p.r.Now().Add(scanInterval))
	}
}

func (p *pipeline) scan() {
	p.scanAt = never
	for _, vbucket := range p.node.owned {
		if s := p.streams[vbucket]; s != nil {
			if s.unwatched {
				maps.DeleteFunc(p.inFlight, func(_ uint32, c *change) bool { return c.stream == s })
				s.tracker.pending = nil
			}
			p.finish(s)
		}
	}
}

// finish ends a stream's task, if all of it has been settled.
func (p *pipeline) finish(s *stream) {
	if !s.ended || len(s.tracker.pending) > 0 || !p.trustsTarget(s.vbucket) {
		return
	}
	p.r.Knobs.Reach("xdcr/backfill-finished")
	p.counters[DocsProcessed] += int64(max(s.end, s.tracker.through.seqno))
	delete(p.streams, s.vbucket)
	p.node.finishTask(s.vbucket)
	p.node.backfillDue = p.node.backfillDue || len(p.node.records[s.vbucket].tasks) > 0
}
