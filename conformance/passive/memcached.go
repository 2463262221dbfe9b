package passive

import (
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/internal/dcpform"
	"github.com/conform/conform/internal/flow"
	"github.com/conform/conform/internal/mcbp"
)

const (
	maxKeptValue = 32 << 10
	// So many headers in a row make a frame boundary certain.
	convincingHeaders = 4
	plainKV           = "kv"
	kitAgent          = "conform"
)

// memcached follows the handshake of a connection to the data service, and hands
// DCP to a feed and with-meta writes to a replication.
type memcached struct {
	*connection
	bucket string
	terms  dcpform.Terms
	// features are known if greeted: those asked for, and then those granted.
	features []memd.HelloFeature
	greeted  bool
	// lossy says by role that frames have been missed.
	lossy       [2]bool
	feed        *feed
	replication *replication
	current     mcbp.Frame
	// calls counts the unanswered requests while it is neither.
	calls map[call]int
}

type call struct {
	opcode memd.CmdCode
	opaque uint32
}

func newMemcached(c *connection) *memcached {
	return &memcached{connection: c, greeted: c.fromStart, lossy: [2]bool{!c.fromStart, !c.fromStart}}
}

func (*memcached) measure(_ flow.Side, start []byte) (keep, size int, ok bool) {
	if len(start) < mcbp.HeaderBytes {
		return 0, 0, start[0]&0xfc == byte(mcbp.Request) || mcbp.Magic(start[0]).IsFlexible()
	}
	keep, size, err := mcbp.Measure(start)
	switch memd.CmdCode(start[1]) {
	case memd.CmdHello, memd.CmdDcpControl, memd.CmdDcpStreamReq, memd.CmdDcpSnapshotMarker, memd.CmdDcpEvent:
		keep = min(size, keep+maxKeptValue)
	}
	return keep, size, err == nil
}

// search wants headers that follow each other, or frames that end with the bytes,
// or at the very start a header with the extras of its opcode.
func (*memcached) search(p []byte) int {
	for at := 0; at+mcbp.HeaderBytes <= len(p); at++ {
		next, headers := at, 0
		for headers < convincingHeaders && next+mcbp.HeaderBytes <= len(p) && mcbp.Plausible(p[next:]) {
			_, size, _ := mcbp.Measure(p[next:])
			next, headers = next+size, headers+1
		}
		unrefuted := next+mcbp.HeaderBytes > len(p)
		if headers == convincingHeaders || headers > 0 && unrefuted && (headers > 1 || next == len(p) || hasOwnExtras(p[at:])) {
			return at
		}
	}
	return -1
}

// hasOwnExtras knows the frames that can be longer than a packet.
func hasOwnExtras(start []byte) bool {
	frame, _ := mcbp.DecodeClipped(start)
	_, mutationErr := mcbp.ParseMutation(frame.Extras)
	_, metaErr := mcbp.ParseWithMeta(frame.Extras)
	return !frame.Magic.IsResponse() && len(frame.Key) > 0 &&
		(frame.Opcode == memd.CmdDcpMutation && mutationErr == nil || mcbp.IsMetaWrite(frame.Opcode) && metaErr == nil)
}

// fromProducer reports whether only a producer makes requests with an opcode.
func fromProducer(opcode memd.CmdCode) bool {
	switch opcode {
	case memd.CmdDcpSnapshotMarker, memd.CmdDcpStreamEnd, memd.CmdDcpOsoSnapshot, memd.CmdDcpNoop, memd.CmdDcpSetVbucketState,
		mcbp.CmdDcpPrepare, mcbp.CmdDcpCommit, mcbp.CmdDcpAbort:
		return true
	}
	return mcbp.IsEvent(opcode)
}

func fromConsumer(opcode memd.CmdCode) bool {
	switch opcode {
	case memd.CmdDcpOpenConnection, memd.CmdDcpControl, memd.CmdDcpStreamReq, memd.CmdDcpCloseStream, memd.CmdDcpBufferAck:
		return true
	}
	return false
}

func (m *memcached) frame(from flow.Side, kept []byte, size int) {
	m.current, _ = mcbp.DecodeClipped(kept)
	frame := &m.current
	if frame.Magic == mcbp.ServerRequest || frame.Magic == mcbp.ServerResponse {
		return
	}
	if m.protocol == "" {
		m.begin(from, frame)
	}
	m.judge.order++
	sender := m.roleOf(from)
	switch opcode := frame.Opcode; {
	case opcode == memd.CmdHello:
		m.hello(frame)
	case opcode == memd.CmdSelectBucket && sender == client:
		m.bucket = string(frame.Key)
	case sender == client && (opcode == memd.CmdGetAllVBSeqnos || opcode == memd.CmdStat):
		m.judge.queried = m.judge.order
	case mcbp.IsMetaWrite(opcode) || opcode == memd.CmdGetMeta || opcode == memd.CmdSubDocMultiLookup:
		m.replicate(sender, frame)
	case m.feed == nil && (fromProducer(opcode) || fromConsumer(opcode)):
		m.protocol, m.skip, m.feed = "dcp", "", newFeed(m)
		m.exercised &^= oneResponse.bit
	}
	if m.feed != nil {
		m.feed.frame(sender, frame, size)
	} else if m.protocol == plainKV && !m.lossy[client] && !m.judge.servesAll() {
		m.matchResponse(sender, frame)
	}
}

// matchResponse is all that is judged of a connection that only reads and writes.
func (m *memcached) matchResponse(sender role, frame *mcbp.Frame) {
	const mostOutstanding = 1 << 10
	id := call{frame.Opcode, frame.Opaque}
	switch {
	case frame.Opcode == memd.CmdStat || frame.Opcode == memd.CmdRangeScanContinue || frame.Magic.IsResponse() != (sender == server):
		// Those two have many responses.
	case sender == client && len(m.calls) == mostOutstanding:
		m.calls, m.lossy[client] = nil, true
		m.leaveOut(oneResponse.bit, "too many requests were unanswered at once")
	case sender == client:
		if m.calls == nil {
			m.calls = map[call]int{}
		}
		m.calls[id]++
	case m.calls[id] == 0:
		m.unaskedResponse(frame)
	default:
		m.exercised |= oneResponse.bit
		if m.calls[id]--; m.calls[id] == 0 {
			delete(m.calls, id)
		}
	}
}

func (m *memcached) unaskedResponse(frame *mcbp.Frame) {
	m.raise(breach{
		rule: oneResponse, message: "a response came that no request was waiting for", expected: "one response to each request",
		actual: mcbp.Describe(frame.Raw), frames: []glimpse{m.glimpse(server, frame.Raw)},
	})
}

func (m *memcached) begin(from flow.Side, first *mcbp.Frame) {
	serverSide := from
	if first.Magic.IsResponse() == fromProducer(first.Opcode) {
		serverSide = from.Other()
	}
	if m.fromStart && !m.lossy[client] && !m.lossy[server] {
		serverSide = flow.Listener
	}
	m.recognise(m, plainKV, serverSide)
	m.skip = "it carries neither DCP nor XDCR's writes"
}

func (m *memcached) hello(frame *mcbp.Frame) {
	features, err := mcbp.ParseFeatures(frame.Value)
	if !frame.Magic.IsResponse() {
		m.excused = string(frame.Key) == kitAgent
	} else if frame.Status != memd.StatusSuccess {
		return
	}
	m.features, m.greeted = features, err == nil
	m.terms.Grant(features)
}

func (m *memcached) has(feature memd.HelloFeature) bool { return slices.Contains(m.features, feature) }

func (m *memcached) garbled(from flow.Side) {
	if m.feed != nil && m.roleOf(from) == server {
		m.raise(breach{
			rule: negotiatedFormat, message: "the producer sent bytes that are no frame", expected: "a header after the frame before", actual: "an unknown magic, or lengths that do not add up",
			frames: []glimpse{m.feed.latest},
		})
	}
}

func (m *memcached) lost(from flow.Side, bytes int) {
	if bytes == 0 {
		return
	}
	if m.protocol == "" {
		m.lossy = [2]bool{true, true}
	}
	m.lossy[m.roleOf(from)] = true
	switch {
	case m.feed != nil:
		m.feed.lost(m.roleOf(from), bytes)
	case m.replication == nil:
		// The handshake may be among them.
		m.greeted = m.greeted && m.features != nil && m.bucket != ""
	}
}

func (m *memcached) tick(closing bool) {
	if m.feed != nil {
		m.feed.tick(closing)
	}
}

func (m *memcached) release() {
	if m.feed != nil {
		m.feed.release()
	}
	m.current, m.calls = mcbp.Frame{}, nil
}
