package bucket

import (
	"strings"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

const (
	maxNameBytes        = 200
	defaultNoopInterval = 20 * time.Second
	idleLimit           = 360 * time.Second
	firstNoopOpaque     = 10_000_000
)

var dcpCommands = []command{
	{opcode: memd.CmdDcpOpenConnection, needs: needOrder, privilege: MayStream, run: openProducer},
	{opcode: memd.CmdDcpControl, needs: needProducer, run: control},
	{opcode: memd.CmdDcpStreamReq, needs: needProducer, run: requestStream},
	{opcode: memd.CmdDcpCloseStream, needs: needProducer, run: closeStream},
	{opcode: memd.CmdDcpGetFailoverLog, needs: needProducer, run: getFailoverLog},
	{opcode: memd.CmdDcpBufferAck, needs: needProducer, run: acknowledge},

	// These serve only replication between nodes.
	{opcode: memd.CmdDcpAddStream, needs: needProducer, run: unsupported},
	{opcode: memd.CmdDcpSetVbucketState, needs: needProducer, run: unsupported},
	{opcode: mcbp.CmdDcpPrepare, needs: needProducer, run: unsupported},
	{opcode: mcbp.CmdDcpSeqnoAck, needs: needProducer, run: unsupported},
	{opcode: mcbp.CmdDcpCommit, needs: needProducer, run: unsupported},
	{opcode: mcbp.CmdDcpAbort, needs: needProducer, run: unsupported},
}

type streamKey struct{ vbucket, id uint16 }

// producer is the DCP side of a connection.
type producer struct {
	cluster *Cluster
	session *session
	name    string
	flags   memd.DcpOpenFlag
	controls

	// streams keeps a dead one too, until a request for its place discards it.
	streams map[streamKey]*stream
	// streamed remembers each vbucket that has had a stream.
	streamed map[uint16]bool
	// awake are the streams that may have something to send, in turn.
	awake queue[*stream]
	// starved are the streams whose backfills wait for backfillBytes to fall.
	starved       queue[*stream]
	backfillBytes int
	unacked       int
	// pinched makes a window of any size hold one message.
	pinched bool
	// wasBusy keeps it from turning down two requests running for no reason.
	wasBusy bool

	noopDue         timer
	noopOpaque      uint32
	noopOutstanding bool

	scratch struct{ framing, extras, key []byte }
}

func (p *producer) has(flag memd.DcpOpenFlag) bool { return p.flags&flag != 0 }

func openProducer(s *session, request *mcbp.Frame) mcbp.Frame {
	flags, err := mcbp.ParseOpen(request.Extras)
	name := string(request.Key)
	switch {
	case err != nil || name == "" || len(name) > maxNameBytes && s.cluster.since(V65) || s.producer != nil || !s.cluster.validOpenFlags(flags):
		return request.Reply(memd.StatusInvalidArgs)
	case flags&memd.DcpOpenFlagProducer == 0:
		return request.Reply(memd.StatusNotSupported)
	}
	for _, other := range s.node.sessions {
		if other.producer != nil && other.producer.name == name && other.bucket == s.bucket {
			s.cluster.knobs.Reach("dcp/connection-name-reused")
			other.end()
		}
	}
	if !s.cluster.paceChosen {
		s.cluster.eager, s.cluster.paceChosen = s.cluster.sometimes(2), true
	}
	s.producer = &producer{
		cluster: s.cluster, session: s, name: name, flags: flags,
		controls: controls{noopInterval: defaultNoopInterval, allowsCursorDrop: !strings.Contains(name, "replication")},
		streams:  map[streamKey]*stream{}, streamed: map[uint16]bool{}, noopOpaque: firstNoopOpaque,
	}
	return request.Reply(memd.StatusSuccess)
}

func (c *Cluster) validOpenFlags(flags memd.DcpOpenFlag) bool {
	const bothWaysOfNoValue = memd.DcpOpenFlagNoValue | mcbp.OpenNoValueWithDatatype
	known := memd.DcpOpenFlagProducer | memd.DcpOpenFlagIncludeXattrs | memd.DcpOpenFlagNoValue | memd.DcpOpenFlagIncludeDeleteTimes
	if c.sinceBackport(6_00_01, 5_05_03) {
		known |= mcbp.OpenNoValueWithDatatype
	}
	if c.since(V66) && flags&memd.DcpOpenFlagIncludeXattrs != 0 {
		known |= mcbp.OpenDeletedUserXattrs
	}
	return flags&^known == 0 && flags&bothWaysOfNoValue != bothWaysOfNoValue
}

func (p *producer) close() {
	for _, st := range p.streams {
		st.abandon()
	}
}

// forget removes a stream with whatever it has yet to send, even its STREAM_END.
func (p *producer) forget(st *stream) {
	st.abandon()
	delete(p.streams, streamKey{st.vb.id, st.id})
}

func closeStream(s *session, request *mcbp.Frame) mcbp.Frame {
	p := s.producer
	id, err := request.StreamID()
	if err != nil || len(request.Extras)+len(request.Key)+len(request.Value) > 0 {
		return request.Reply(memd.StatusInvalidArgs)
	}
	st := p.streams[streamKey{request.VBucket, id}]
	switch {
	case (id != 0) != p.streamIDs, st == nil && id != 0 && p.streamed[request.VBucket]:
		return request.Reply(memd.StatusDCPStreamIDInvalid)
	case st == nil:
		return request.Reply(memd.StatusKeyNotFound)
	}
	if st.state == backfilling && st.knobs.Has(bugCloseFindsNoBackfill) {
		st.backfill.starved = false
	}
	status := memd.StatusSuccess
	if st.state == dead {
		status = memd.StatusKeyNotFound
	}
	switch {
	case !p.endsOnClose:
		p.forget(st)
	case st.state != dead:
		st.end(memd.StreamEndClosed)
	}
	return request.Reply(status)
}

func acknowledge(s *session, request *mcbp.Frame) mcbp.Frame {
	bytes, err := mcbp.ParseUint32(request.Extras)
	if err != nil {
		return request.Reply(memd.StatusInvalidArgs)
	}
	s.producer.unacked = max(0, s.producer.unacked-int(bytes))
	return noReply
}

// sendNext sends one stream message, if there is one and the window is open.
func (p *producer) sendNext() bool {
	for p.awake.len() > 0 {
		if p.window > 0 && p.unacked >= p.window && (p.unacked > p.window || !p.cluster.knobs.Has(bugWindowOneByteLate)) {
			p.cluster.knobs.Reach("dcp/window-full")
			return false
		}
		if p.pinched && p.unacked > 0 {
			return false
		}
		st, _ := p.awake.pop()
		m, ok := st.next()
		if !ok {
			st.awake = false
			continue
		}
		if st.vb.cut.strikes(p.send(st, m)) {
			p.session.end()
			st.vb.cut.then()
			return true
		}
		p.awake.push(st)
		if p.awake.len() > 1 && p.cluster.sometimes(3) {
			passed, _ := p.awake.pop()
			p.awake.push(passed)
		}
		return true
	}
	return false
}

func (p *producer) send(st *stream, m message) memd.CmdCode {
	frame := st.encode(m)
	p.session.send(&frame)
	hasDeleteTime := m.item != nil && m.item.deleted && p.has(memd.DcpOpenFlagIncludeDeleteTimes)
	if hasDeleteTime && st.id != 0 && st.knobs.Has(bugDeletionFramingUnsized) {
		const framingLengthAt = 2
		p.session.output[len(p.session.output)-frame.Size()+framingLengthAt] = 0
	}
	if p.window == 0 {
		return frame.Opcode
	}
	p.unacked += frame.Size()
	if p.cluster.knobs.Has(bugStreamIDUncounted) {
		p.unacked -= len(frame.Framing)
	}
	return frame.Opcode
}

func (p *producer) runTimers() {
	if !p.noops {
		return
	}
	c := p.cluster
	giveUp := p.session.lastHeard.Add(idleLimit)
	if c.knobs.Has(bugIdleNeverClosed) {
		giveUp = c.now().Add(idleLimit)
	}
	if !c.now().Before(giveUp) {
		c.knobs.Reach("dcp/idle-connection-closed")
		p.session.Hangup()
		return
	}
	c.wakeAt(giveUp)
	if !c.fired(&p.noopDue) {
		return
	}
	c.arm(&p.noopDue, p.noopInterval)
	if !p.noopOutstanding || c.knobs.Has(bugNoopsPileUp) {
		p.sendNoop()
	}
}

func (p *producer) sendNoop() {
	p.noopOpaque++
	p.noopOutstanding = true
	p.session.send(&mcbp.Frame{Opcode: memd.CmdDcpNoop, Opaque: p.noopOpaque})
}

// takesResponse reports whether the connection may go on after a response of the client's.
func (p *producer) takesResponse(response *mcbp.Frame) bool {
	switch response.Opcode {
	case memd.CmdDcpNoop:
		p.noopOutstanding = p.noopOutstanding && response.Opaque != p.noopOpaque
		return response.Opaque == p.noopOpaque || p.cluster.knobs.Has(bugNoopsPileUp)
	case memd.CmdDcpSnapshotMarker, memd.CmdDcpStreamEnd:
		return response.Status == memd.StatusSuccess
	}
	return mcbp.IsEvent(response.Opcode) && response.Status == memd.StatusSuccess
}

func (p *producer) restartNoops() {
	p.cluster.arm(&p.noopDue, p.noopInterval)
	p.cluster.wakeAt(p.session.lastHeard.Add(idleLimit))
}
