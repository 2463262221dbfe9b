package dcp

import (
	"fmt"
	"slices"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/internal/dcpform"
	"github.com/conform/conform/internal/mcbp"
)

const (
	idleTimeout    = 360 * time.Second
	earliestHangup = idleTimeout - 10*time.Second
	latestHangup   = idleTimeout + timerSlack
	timerSlack     = 30 * time.Second
)

// Connection judges the frames of one DCP connection, from its HELLO on, and
// passes them to the history.
type Connection struct {
	judge  *Judge
	name   string
	number int
	terms  dcpform.Terms

	unanswered []*mcbp.Frame
	// streams has every stream that was requested, and open those that may
	// still send.
	streams   map[uint32]*Feed
	open      []*Feed
	requested *Feed
	// wrongAnswer waits for the next frame, which may show it to be the first
	// of two answers.
	wrongAnswer *conformance.Finding

	messages        int
	unacknowledged  int
	noopOutstanding bool
	rollbacks       rollbackRun
	scratch         []byte
}

// Connect starts on a connection. Its name is its client's in the history.
func (j *Judge) Connect(name string) *Connection {
	defer conformance.Log(j.history, connected{name})()
	c := &Connection{judge: j, name: name, number: j.connected, streams: map[uint32]*Feed{}}
	j.connected++
	j.connections = append(j.connections, c)
	return c
}

// Close says that the connection is gone, and its streams with it.
func (c *Connection) Close() {
	defer conformance.Log(c.judge.history, disconnected{c.number})()
	c.reportWrongAnswer()
	for len(c.open) > 0 {
		c.open[0].enter(ended)
	}
	c.judge.connections = slices.DeleteFunc(c.judge.connections, func(other *Connection) bool { return other == c })
}

// Requested returns the stream of the latest stream request.
func (c *Connection) Requested() *Feed { return c.requested }

// Messages returns how many messages its streams have sent.
func (c *Connection) Messages() int { return c.messages }

// Unacknowledged returns the bytes that count against the flow control window.
func (c *Connection) Unacknowledged() int { return c.unacknowledged }

// WindowShut reports whether the producer has to wait for an acknowledgement.
func (c *Connection) WindowShut() bool {
	return c.terms.Buffer > 0 && c.unacknowledged >= c.terms.Buffer
}

func (c *Connection) exercise(rules ...*conformance.Rule) {
	for _, rule := range rules {
		c.judge.history.Exercise(rule)
	}
}

// Sent takes a frame from the consumer.
func (c *Connection) Sent(client, server string, raw []byte) {
	defer conformance.Log(c.judge.history, conformance.Frame{Client: client, Server: server, Bytes: raw})()
	c.judge.history.Sent(client, server, raw)
	frame, err := mcbp.Decode(raw)
	switch {
	case err != nil:
	case frame.Magic.IsResponse():
		c.noopOutstanding = false
	case frame.Opcode == memd.CmdDcpBufferAck:
		bytes, _ := mcbp.ParseUint32(frame.Extras)
		c.unacknowledged -= int(bytes)
	default:
		c.unanswered = append(c.unanswered, frame.Clone())
		if frame.Opcode == memd.CmdDcpStreamReq {
			c.requested = newFeed(c, &frame)
			c.streams[frame.Opaque] = c.requested
		}
	}
}

// Received takes a frame from the producer.
func (c *Connection) Received(client, server string, raw []byte) {
	defer conformance.Log(c.judge.history, conformance.Frame{Client: client, Server: server, FromServer: true, Bytes: raw})()
	c.judge.history.Received(client, server, raw)
	frame, err := mcbp.Decode(raw)
	switch {
	case c.judge.history.Failed():
		// What follows a broken rule is mostly its consequence.
	case err != nil:
		c.Garbled(err)
	case c.wrongAnswer != nil:
		c.afterWrongAnswer(&frame)
	case frame.Magic.IsResponse():
		c.response(&frame)
	case frame.Opcode == memd.CmdDcpNoop:
		c.noop(&frame)
	default:
		c.message(&frame)
	}
}

// Garbled says that the producer's bytes could not be read.
func (c *Connection) Garbled(cause error) {
	defer conformance.Log(c.judge.history, garbled{c.number, cause.Error()})()
	c.fail(negotiatedFormat, "the producer sent bytes that break the protocol's layouts", "a well-formed frame", cause.Error())
}

// OutOfTurn says that a request was followed by something else than its response.
func (c *Connection) OutOfTurn(cause error) {
	defer conformance.Log(c.judge.history, outOfTurn{c.number, cause.Error()})()
	c.fail(oneResponse, "a frame came that no request was waiting for", "a response with the request's opcode and opaque", cause.Error())
}

func (c *Connection) response(response *mcbp.Frame) {
	c.exercise(oneResponse)
	at := slices.IndexFunc(c.unanswered, func(request *mcbp.Frame) bool {
		return request.Opaque == response.Opaque && request.Opcode == response.Opcode
	})
	if at < 0 {
		c.fail(oneResponse, "a response came that no request was waiting for", "one response to each request", mcbp.Describe(response.Raw))
		return
	}
	request := c.unanswered[at]
	c.unanswered = slices.Delete(c.unanswered, at, at+1)
	if flaw := responseFlaw(response); flaw != "" {
		c.fail(negotiatedFormat, "a response "+flaw, "only its opcode, status and opaque, and a value where one is defined", fmt.Sprintf("%.64x", response.Raw))
		return
	}
	switch request.Opcode {
	case memd.CmdDcpStreamReq:
		c.streams[request.Opaque].answered(response)
	case memd.CmdDcpCloseStream:
		c.closeAnswered(request, response.Status)
	case memd.CmdDcpGetFailoverLog:
		c.failoverLogAnswered(response)
	case memd.CmdGetAllVBSeqnos:
		c.seqnosAnswered(request, response)
	case memd.CmdHello, memd.CmdNoop, memd.CmdDcpOpenConnection, memd.CmdDcpControl:
		c.negotiated(request, response)
	default:
	}
}

func responseFlaw(response *mcbp.Frame) string {
	defined := response.Status == memd.StatusSuccess || response.Status == memd.StatusRollback
	switch {
	case response.Magic != mcbp.Response:
		return "has a magic that was not agreed"
	case response.CAS != 0 || len(response.Extras)+len(response.Key) > 0:
		return "has a CAS, extras or a key"
	case response.Datatype.Has(^mcbp.JSON) || defined && response.Datatype != 0:
		return "has a datatype that its value does not"
	}
	switch response.Opcode {
	case memd.CmdDcpOpenConnection, memd.CmdDcpControl, memd.CmdDcpCloseStream, memd.CmdSelectBucket, memd.CmdNoop:
		if defined && len(response.Value) > 0 {
			return "reports success, and has a value"
		}
	default:
	}
	return ""
}

func (c *Connection) noop(frame *mcbp.Frame) {
	c.exercise(noop)
	switch {
	case frame.Magic != mcbp.Request || frame.VBucket != 0 || len(frame.Raw) != mcbp.HeaderBytes || frame.CAS != 0 || frame.Datatype != 0:
		c.fail(negotiatedFormat, "a noop has more than an opcode and an opaque", "a bare header", fmt.Sprintf("%.64x", frame.Raw))
	case !c.terms.Noops:
		c.fail(noop, "a noop came although noops were never enabled", "no noop", "DCP_NOOP")
	case c.noopOutstanding:
		c.fail(noop, "a noop came while the one before it was unanswered", "at most one noop outstanding", "two")
	}
	c.noopOutstanding = true
}

func (c *Connection) message(frame *mcbp.Frame) {
	c.messages++
	if c.WindowShut() {
		c.fail(flowControl, "the producer kept sending after the consumer's buffer was full",
			fmt.Sprintf("nothing while %d or more bytes are unacknowledged", c.terms.Buffer),
			fmt.Sprintf("%s with %d unacknowledged", mcbp.OpcodeName(frame.Opcode), c.unacknowledged))
		return
	}
	if c.terms.Buffer > 0 {
		if c.unacknowledged += len(frame.Raw); c.WindowShut() {
			c.exercise(flowControl)
		}
	}
	stream := c.requested
	if stream == nil || stream.opaque != frame.Opaque {
		stream = c.streams[frame.Opaque]
	}
	if stream == nil {
		c.fail(negotiatedFormat, "a message carries an opaque that no stream request had", "the opaque of its stream", mcbp.Describe(frame.Raw))
		return
	}
	stream.message(frame)
}

// Unanswered says that the wait for a response is over.
func (c *Connection) Unanswered(waited time.Duration) {
	defer conformance.Log(c.judge.history, unanswered{c.number, waited})()
	for _, request := range c.unanswered {
		c.fail(oneResponse, mcbp.OpcodeName(request.Opcode)+" got no response", "a response", fmt.Sprintf("none in %v", waited))
	}
}

// HungUp says that the producer closed the connection, and how long the
// consumer's longest silence had been.
func (c *Connection) HungUp(silence time.Duration) {
	defer conformance.Log(c.judge.history, hungUp{c.number, silence})()
	actual := fmt.Sprintf("closed, after a silence of at most %v", silence.Round(time.Second))
	switch {
	case c.terms.Noops && silence >= earliestHangup:
		c.exercise(noop)
	case c.noopOutstanding:
		c.fail(noop, "the producer gave up on a silent consumer too soon", fmt.Sprintf("an open connection for %v", idleTimeout), actual)
	default:
		c.fail(oneResponse, "the producer hung up on a consumer that had done nothing wrong", "an open connection", actual)
	}
}

// StillOpen says that the connection has outlived a silence of the consumer.
func (c *Connection) StillOpen(silence time.Duration) {
	defer conformance.Log(c.judge.history, stillOpen{c.number, silence})()
	switch interval := c.terms.NoopInterval; {
	case !c.terms.Noops:
	case interval > 0 && !c.noopOutstanding && silence > 2*interval+timerSlack:
		c.fail(noop, "the producer sent no noop, so its consumer must take it for dead", fmt.Sprintf("one every %v", interval), fmt.Sprintf("none in %v", silence.Round(time.Second)))
	case silence > latestHangup:
		c.fail(noop, "the producer kept a silent consumer connected",
			fmt.Sprintf("a disconnection after %v", idleTimeout), fmt.Sprintf("still open after %v", silence.Round(time.Second)))
	}
}
