package dcp

import (
	"context"
	"errors"
	"fmt"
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

	mute           bool
	noops          int
	lastSent       time.Time
	longestSilence time.Duration
}

func (p *player) connect(party string, options dcp.Connect) (*consumer, error) {
	p.connections++
	c := &consumer{
		player: p, name: p.site.Name + "-" + strconv.Itoa(p.connections),
		judged: p.judge.Connect(party), streamIDs: options.StreamIDs, lastSent: p.site.Clock.Now(),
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

func (c *consumer) negotiate(options dcp.Connect) error {
	features := []memd.HelloFeature{memd.FeatureXattr, memd.FeatureAltRequests}
	if options.Snappy {
		features = append(features, memd.FeatureSnappy)
	}
	if err := c.client.Open(c.ctx, c.login(!options.Legacy && c.site.Offers.Has(dcp.Collections), features...)); err != nil {
		if blame(c.judged, err) {
			return errOver
		}
		return err
	}
	open := mcbp.Frame{Opcode: memd.CmdDcpOpenConnection, Key: []byte(c.name), Extras: mcbp.AppendOpen(nil, openFlags(options))}
	if err := c.require(open); err != nil {
		return err
	}
	for _, control := range controls(options) {
		if err := c.require(mcbp.Frame{Opcode: memd.CmdDcpControl, Key: []byte(control.key), Value: []byte(control.value)}); err != nil {
			return err
		}
	}
	return nil
}

func (c *consumer) require(request mcbp.Frame) error {
	status, err := c.call(request)
	if err == nil && status != memd.StatusSuccess {
		return fmt.Errorf("%s %s: %w", request.Key, request.Value, &kv.StatusError{Opcode: request.Opcode, Status: status})
	}
	return err
}

func openFlags(options dcp.Connect) memd.DcpOpenFlag {
	flags := memd.DcpOpenFlagProducer
	if options.DeleteTimes || options.Expirations {
		flags |= memd.DcpOpenFlagIncludeDeleteTimes
	}
	if options.NoValue {
		flags |= memd.DcpOpenFlagNoValue
	}
	if options.Xattrs {
		flags |= memd.DcpOpenFlagIncludeXattrs
	}
	return flags
}

type control struct{ key, value string }

func controls(options dcp.Connect) []control {
	var list []control
	add := func(wanted bool, key, value string) {
		if wanted {
			list = append(list, control{key, value})
		}
	}
	add(options.Noop == nil || *options.Noop > 0, "enable_noop", "true")
	if options.Noop != nil {
		add(*options.Noop > 0, "set_noop_interval", strconv.Itoa(*options.Noop))
	}
	add(options.Buffer > 0, "connection_buffer_size", strconv.Itoa(options.Buffer))
	add(options.StreamIDs, "enable_stream_id", "true")
	add(options.Expirations, "enable_expiry_opcode", "true")
	add(options.Snappy, "force_value_compression", "true")
	add(options.OSO == "plain", "enable_out_of_order_snapshots", "true")
	add(options.OSO == "advanced", "enable_out_of_order_snapshots", "true_with_seqno_advanced")
	add(options.PurgeMarkers, "max_marker_version", "2.2")
	add(options.EndOnClose, "send_stream_end_on_client_close_stream", "true")
	return list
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
