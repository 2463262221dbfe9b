// Package kv is a small synchronous memcached client. It starts no goroutine
// and takes its deadlines from a wire.Clock, so it runs on a simulation too.
package kv

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
)

// A read wakes this often to see whether its context has ended.
const longestRead = time.Second

// ErrTimeout says that no frame came in time. The connection is still usable.
var ErrTimeout = errors.New("no reply in time")

// ErrOutOfTurn says that the frame after a request was not its response.
var ErrOutOfTurn = errors.New("the wrong frame came back")

// Recorder hears of every frame, with SASL bodies removed, and must not keep
// the bytes. A *conformance.History is one.
type Recorder interface {
	Sent(client, server string, frame []byte)
	Received(client, server string, frame []byte)
}

// Options set up a client.
type Options struct {
	Clock wire.Clock
	// Timeout bounds each request, retries included.
	Timeout time.Duration
	// Recorder may be nil. Client and Server are the names that it is given.
	Recorder       Recorder
	Client, Server string
	// Opaques of requests count up from the one after this.
	Opaques uint32
}

// Client is one connection. A frame that it returns is valid until its next call.
type Client struct {
	options  Options
	conn     net.Conn
	reader   *mcbp.Reader
	out      []byte
	opaque   uint32
	features []memd.HelloFeature
}

// New wraps a connection, and sends nothing yet.
func New(conn net.Conn, options Options) *Client {
	return &Client{options: options, conn: conn, reader: mcbp.NewReader(conn), opaque: options.Opaques}
}

// Close hangs up.
func (c *Client) Close() { _ = c.conn.Close() }

// Send writes a frame. It gives a request the next opaque, and sets Raw.
func (c *Client) Send(frame *mcbp.Frame) error {
	if !frame.Magic.IsResponse() {
		c.opaque++
		frame.Opaque = c.opaque
	}
	return c.Forward(frame)
}

// Forward is Send for a frame that keeps its opaque.
func (c *Client) Forward(frame *mcbp.Frame) error {
	c.out = frame.Append(c.out[:0])
	frame.Raw = c.out
	if c.options.Recorder != nil {
		c.options.Recorder.Sent(c.options.Client, c.options.Server, frame.Redacted())
	}
	if err := c.conn.SetWriteDeadline(c.Deadline()); err != nil {
		return err
	}
	_, err := c.conn.Write(c.out)
	return err
}

// Deadline is when the reply to a request sent now is overdue.
func (c *Client) Deadline() time.Time { return c.options.Clock.Now().Add(c.options.Timeout) }

// Ready reports whether Receive has a frame at hand.
func (c *Client) Ready() bool { return c.reader.Ready() }

// Receive returns the next frame, or ErrTimeout if none has come by a deadline.
func (c *Client) Receive(ctx context.Context, deadline time.Time) (*mcbp.Frame, error) {
	for {
		if !c.reader.Ready() {
			if err := c.prepareRead(ctx, deadline); err != nil {
				return nil, err
			}
		}
		frame, err := c.reader.Next()
		if err == nil && c.options.Recorder != nil {
			c.options.Recorder.Received(c.options.Client, c.options.Server, frame.Redacted())
		}
		if err == nil || !errors.Is(err, os.ErrDeadlineExceeded) {
			return frame, err
		}
	}
}

func (c *Client) prepareRead(ctx context.Context, deadline time.Time) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	now := c.options.Clock.Now()
	if !now.Before(deadline) {
		return ErrTimeout
	}
	return c.conn.SetReadDeadline(now.Add(min(longestRead, deadline.Sub(now))))
}

// Call sends a request and returns its response, whatever the status.
func (c *Client) Call(ctx context.Context, request mcbp.Frame) (*mcbp.Frame, error) {
	if err := c.Send(&request); err != nil {
		return nil, fmt.Errorf("%s: %w", mcbp.OpcodeName(request.Opcode), err)
	}
	return c.response(ctx, request.Opcode, c.Deadline())
}

// response reads an answer to the latest request.
func (c *Client) response(ctx context.Context, opcode memd.CmdCode, deadline time.Time) (*mcbp.Frame, error) {
	response, err := c.Receive(ctx, deadline)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", mcbp.OpcodeName(opcode), err)
	case !response.Magic.IsResponse() || response.Opcode != opcode || response.Opaque != c.opaque:
		return nil, fmt.Errorf("%s: %w: %s", mcbp.OpcodeName(opcode), ErrOutOfTurn, mcbp.Describe(response.Raw))
	}
	return response, nil
}

// Do is Call, repeated while the server says that it is not ready, as the SDKs
// do. Any status but success and those allowed is a *StatusError.
func (c *Client) Do(ctx context.Context, request mcbp.Frame, allowed ...memd.StatusCode) (*mcbp.Frame, error) {
	var response *mcbp.Frame
	var refusal error
	_, err := wire.Poll(ctx, c.options.Clock, c.options.Timeout, func() (done bool, err error) {
		if response, err = c.Call(ctx, request); err != nil {
			return false, err
		}
		refusal = check(response, allowed)
		return refusal == nil || !Temporary(response.Status) && response.Status != memd.StatusNotMyVBucket, nil
	})
	if err == nil {
		err = refusal
	}
	if err != nil {
		return nil, err
	}
	return response, nil
}

// Temporary reports whether a status asks for the request to be sent again.
func Temporary(status memd.StatusCode) bool {
	return status == memd.StatusTmpFail || status == memd.StatusOutOfMemory || status == memd.StatusBusy
}

// StatusError is a refused request.
type StatusError struct {
	Opcode memd.CmdCode
	Status memd.StatusCode
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("%s was refused: %s", mcbp.OpcodeName(e.Opcode), mcbp.StatusName(e.Status))
}

func check(response *mcbp.Frame, allowed []memd.StatusCode) error {
	if response.Status == memd.StatusSuccess || slices.Contains(allowed, response.Status) {
		return nil
	}
	return &StatusError{response.Opcode, response.Status}
}
