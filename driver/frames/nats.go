package frames

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/frames"
	"github.com/conform/conform/driver/jetstream"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/wire"
)

// NATS is a site with a NATS client port.
type NATS struct {
	Site
	// Login may be nil.
	Login jetstream.Login
	// Stream stands in for frames.Stream, and is as long. Nobody else may use it.
	Stream string
}

// Play runs a scenario, and leaves its stream for the caller to remove.
func (n NATS) Play(ctx context.Context, scenario *conformance.Scenario, history *conformance.History) error {
	return play(ctx, n.Site, natsDialect{n, history, map[string]bool{}}, scenario, history)
}

type natsDialect struct {
	NATS
	history *conformance.History
	// replySubjects are those that the hostile client has used, on any connection.
	replySubjects map[string]bool
}

// inboxSID is the subscription on which a client hears its replies.
const inboxSID = "inbox"

// natsConn shows every operation as it comes, which the JetStream driver's
// client, made for servers that are being treated well, does not.
type natsConn struct {
	natsDialect
	conn     net.Conn
	name     string
	parser   natswire.Parser
	buffer   [2048]byte
	requests int
}

// dial reads the greeting, and logs in unless options is nil. A server with few
// connections to give takes a moment to notice that one has been closed.
func (d natsDialect) dial(ctx context.Context, name, inbox string, options *natswire.ConnectOptions) (c *natsConn, err error) {
	_, interrupted := wire.Poll(ctx, d.Clock, 5*quiet, func() (bool, error) {
		c, err = d.dialOnce(ctx, name, inbox, options)
		return !errors.As(err, new(limitError)), nil
	})
	return c, cmp.Or(interrupted, err)
}

func (d natsDialect) dialOnce(ctx context.Context, name, inbox string, options *natswire.ConnectOptions) (*natsConn, error) {
	conn, err := d.Dial(ctx)
	if err != nil {
		return nil, err
	}
	c := &natsConn{natsDialect: d, conn: conn, name: name, parser: natswire.Parser{FromServer: true}}
	if err := c.logIn(ctx, inbox, options); err != nil {
		c.close()
		return nil, fmt.Errorf("logging in: %w", err)
	}
	return c, nil
}

func (c *natsConn) logIn(ctx context.Context, inbox string, options *natswire.ConnectOptions) error {
	deadline := c.Clock.Now().Add(patience)
	op, err := c.next(ctx, deadline)
	if err != nil || options == nil {
		return err
	}
	var greeting natswire.ServerInfo
	if err := json.Unmarshal(op.Payload, &greeting); err != nil {
		return err
	}
	if c.Login != nil {
		secured, err := c.Login(ctx, c.conn, greeting, options)
		if err != nil {
			return err
		}
		c.conn = secured
	}
	credentials, _ := json.Marshal(options)
	c.history.Sent(c.name, serverName, []byte("CONNECT {}\r\n"))
	c.write(natswire.Append(nil, natswire.Op{Kind: natswire.Connect, Payload: credentials}))
	c.send(natswire.Op{Kind: natswire.Sub, Subject: inbox + ".>", SID: inboxSID})
	c.send(natswire.Op{Kind: natswire.Ping})
	_, err = c.await(ctx, deadline, func(op natswire.Op) bool { return op.Kind == natswire.Pong })
	return err
}

func (c *natsConn) close() { _ = c.conn.Close() }

// write leaves a failure for the next read to show.
func (c *natsConn) write(data []byte) {
	_ = c.conn.SetWriteDeadline(c.Clock.Now().Add(patience))
	_, _ = c.conn.Write(data)
}

func (c *natsConn) send(op natswire.Op) {
	data := natswire.Append(nil, op)
	c.history.Sent(c.name, serverName, data)
	c.write(data)
}

func (c *natsConn) next(ctx context.Context, deadline time.Time) (natswire.Op, error) {
	for ctx.Err() == nil {
		op, ok, err := c.parser.Next()
		if ok {
			c.history.Received(c.name, serverName, op.Raw)
		}
		if ok || err != nil {
			return op, err
		}
		now := c.Clock.Now()
		if !now.Before(deadline) {
			return op, os.ErrDeadlineExceeded
		}
		// Short reads keep an eye on ctx.
		_ = c.conn.SetReadDeadline(now.Add(min(quiet, deadline.Sub(now))))
		n, err := c.conn.Read(c.buffer[:])
		if c.parser.Feed(c.buffer[:n]); n == 0 && err != nil && !isTimeout(err) {
			return op, err
		}
	}
	return natswire.Op{}, context.Cause(ctx)
}

// await is for a client that has done nothing to earn an -ERR.
func (c *natsConn) await(ctx context.Context, deadline time.Time, wanted func(natswire.Op) bool) (natswire.Op, error) {
	for {
		switch op, err := c.next(ctx, deadline); {
		case err != nil || wanted(op):
			return op, err
		case op.Kind == natswire.Err && natswire.LimitInErr(string(op.Payload)) != natswire.NoLimit:
			return op, limitError{error: errors.New(natswire.Describe(op.Raw))}
		case op.Kind == natswire.Err:
			return op, errors.New(natswire.Describe(op.Raw))
		case op.Kind == natswire.Ping:
			c.send(natswire.Op{Kind: natswire.Pong})
		}
	}
}

// natsReader has an inbox that hostile traffic cannot name.
type natsReader struct {
	*natsConn
	inbox string
}

func (d natsDialect) behave(ctx context.Context, name string) (reader, error) {
	inbox := "_INBOX." + name + "." + d.Stream
	c, err := d.dial(ctx, name, inbox, &natswire.ConnectOptions{Protocol: 1, Headers: true, NoResponders: true, Name: "conform"})
	if err != nil {
		return nil, err
	}
	return natsReader{c, inbox}, nil
}

// call returns JetStream's refusal as a *natswire.APIError.
func (r natsReader) call(ctx context.Context, subject, body string) (info natswire.StreamInfo, err error) {
	r.requests++
	inbox := r.inbox + "." + strconv.Itoa(r.requests)
	r.send(natswire.Op{Kind: natswire.Pub, Subject: subject, Reply: inbox, Payload: []byte(body)})
	op, err := r.await(ctx, r.Clock.Now().Add(patience), func(op natswire.Op) bool { return op.Subject == inbox })
	switch {
	case err != nil:
		return info, fmt.Errorf("%s: %w", subject, err)
	case json.Unmarshal(op.Payload, &info) != nil:
		return info, fmt.Errorf("%s was answered with %s", subject, natswire.Describe(op.Raw))
	case info.Error != nil && info.Error.Limit() != natswire.NoLimit:
		return info, limitError{info.Error, info.Error.Limit() == natswire.Exhausted}
	case info.Error != nil:
		return info, info.Error
	}
	return info, nil
}

func isMissing(err error) bool {
	refusal, ok := errors.AsType[*natswire.APIError](err)
	return ok && refusal.Code == natswire.CodeStreamNotFound
}

func (r natsReader) seed(ctx context.Context) error {
	// The scenario before may have left its stream.
	if _, err := r.call(ctx, natswire.APIStreamDelete+r.Stream, ""); err != nil && !isMissing(err) {
		return err
	}
	config := fmt.Sprintf(`{"name":%q,"subjects":["%[1]s.>"],"allow_rollup_hdrs":true,"allow_direct":true}`, r.Stream)
	_, err := r.call(ctx, natswire.APIStreamCreate+r.Stream, config)
	for _, subject := range []string{"a", "b", "a", "b"} {
		if err == nil {
			_, err = r.call(ctx, r.Stream+"."+subject, "seed")
		}
	}
	return err
}

// A stored message never changes, so its sequence stands for it.
func (r natsReader) read(ctx context.Context) (frames.Reading, error) {
	info, err := r.call(ctx, natswire.APIStreamInfo+r.Stream, `{"deleted_details":true}`)
	if isMissing(err) {
		return frames.Reading{Items: []string{"no stream", "no stream"}}, nil
	}
	state := info.State
	contents := fmt.Sprintf("%d messages in %d bytes, from %d to %d without %v", state.Messages, state.Bytes, state.FirstSeq, state.LastSeq, state.Deleted)
	config, _ := json.Marshal(info.Config)
	return frames.Reading{Items: []string{contents, string(config)}, Timed: info.Config.MaxAge != 0}, err
}
