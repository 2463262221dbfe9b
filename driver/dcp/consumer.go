package dcp

import (
	"context"
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
)

// errOver says that a connection is of no more use: the producer has hung up or
// broken a rule. The judge knows.
var errOver = errors.New("the DCP connection is over")

// consumer is one DCP connection.
type consumer struct {
	*player
	// name is the connection's on the server.
	name      string
	client    *kv.Client
	judged    *dcp.Connection
	streamIDs bool
	window    int

	mute           bool
	noops          int
	lastSent       time.Time
	longestSilence time.Duration
}

func (p *player) connect(party string, options dcp.Connect) (*consumer, error) {
	p.connections++
	c := &consumer{
		player: p, name: p.site.Name + "-" + strconv.Itoa(p.connections),
		judged: p.judge.Connect(party), streamIDs: options.StreamIDs, window: options.Buffer, lastSent: p.site.Clock.Now(),
	}
	var err error
	if c.client, err = p.dial(party, p.besideBallast(c.judged)); err != nil {
		return nil, err
	}
	if err := c.negotiate(options); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *consumer) close() {
	c.client.Close()
	c.judged.Close()
}

func (c *consumer) silence() time.Duration { return c.site.Clock.Now().Sub(c.lastSent) }

func (c *consumer) send(frame *mcbp.Frame) error {
	c.longestSilence, c.lastSent = max(c.longestSilence, c.silence()), c.site.Clock.Now()
	if err := c.client.Send(frame); err != nil {
		return c.lost(err)
	}
	return nil
}

// receive returns the next frame once it has been judged, or nil if none has
// come by a deadline.
func (c *consumer) receive(deadline time.Time) (*mcbp.Frame, error) {
	frame, err := c.client.Receive(c.ctx, deadline)
	switch {
	case errors.Is(err, kv.ErrTimeout):
		return nil, nil
	case err != nil:
		return nil, c.lost(err)
	case c.history.Failed():
		return nil, errOver
	case c.site.Ballast != nil && isBallast(frame):
		return c.receive(deadline)
	case frame.Opcode == memd.CmdDcpNoop && !frame.Magic.IsResponse():
		if c.noops++; !c.mute {
			return frame, c.send(new(frame.Reply(memd.StatusSuccess)))
		}
	}
	return frame, nil
}

// lost blames the producer for a broken connection only if the server is still there.
func (c *consumer) lost(cause error) error {
	if err := context.Cause(c.ctx); err != nil {
		return err
	}
	if blame(c.judged, cause) {
		return errOver
	}
	if err := c.writer.ping(); err != nil {
		return err
	}
	c.history.Note(serverName, "hung up")
	c.judged.HungUp(max(c.longestSilence, c.silence()))
	return errOver
}

// call sends a request and reads as far as its response.
func (c *consumer) call(request mcbp.Frame) (memd.StatusCode, error) {
	if err := c.send(&request); err != nil {
		return 0, err
	}
	for deadline := c.client.Deadline(); ; {
		frame, err := c.receive(deadline)
		switch {
		case err != nil:
			return 0, err
		case frame == nil:
			if err := c.writer.ping(); err != nil {
				return 0, err
			}
			c.judged.Unanswered(c.site.Patience.Reply)
			return 0, errOver
		case frame.Magic.IsResponse():
			return frame.Status, nil
		}
	}
}

// acknowledge gives back up to so many of the bytes that have been read.
func (c *consumer) acknowledge(bytes int) error {
	if bytes = min(bytes, c.judged.Unacknowledged()); bytes == 0 {
		return nil
	}
	return c.send(&mcbp.Frame{Opcode: memd.CmdDcpBufferAck, Extras: mcbp.Uint32(uint32(bytes))})
}

// openWindow acknowledges everything, or if exact as little as lets one more
// frame through. On the way it stops at a window that is just full.
func (c *consumer) openWindow(exact bool) error {
	if !exact {
		return c.acknowledge(math.MaxInt)
	}
	if err := c.acknowledge(c.judged.Unacknowledged() - c.window); err != nil {
		return err
	}
	// A frame that is sent too soon may follow the first answer.
	for range 2 {
		if _, err := c.call(mcbp.Frame{Opcode: memd.CmdNoop}); err != nil {
			return err
		}
	}
	return c.acknowledge(1)
}

var queriedStates = map[string]memd.VbucketState{"active": memd.VbucketStateActive, "replica": memd.VbucketStateReplica, "dead": memd.VbucketStateDead}

func (c *consumer) query(step dcp.Query) error {
	request := mcbp.Frame{Opcode: memd.CmdDcpGetFailoverLog, VBucket: c.site.VBucket}
	if step.What == "seqnos" {
		query := mcbp.SeqnoQuery{State: queriedStates[step.State], HasCollection: step.Collection != "", Collection: c.writer.collectionID(step.Collection)}
		request = mcbp.Frame{Opcode: memd.CmdGetAllVBSeqnos, Extras: query.Append(nil)}
	}
	_, err := c.call(request)
	return err
}

func (c *consumer) listen(step dcp.Listen) error {
	c.mute = step.Mute
	defer func() { c.mute = false }()
	for deadline := c.site.Clock.Now().Add(step.For); ; {
		frame, err := c.receive(deadline)
		if err != nil {
			return err
		}
		if frame == nil {
			c.judged.StillOpen(c.silence())
			return nil
		}
	}
}
