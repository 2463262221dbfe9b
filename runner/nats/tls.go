package nats

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

// greetingPause is how long a server gets to speak first. One that is set to
// handshake_first waits twice as long for the client to.
const greetingPause = time.Second

// The order in which a server has been seen to greet and to shake hands.
const (
	unknownOrder = iota
	greetsFirst
	handshakesFirst
)

// namedConn remembers the host that a certificate must be for.
type namedConn struct {
	net.Conn
	host string
	// peeked holds what was read to see who speaks first, or is nil.
	peeked *bufio.Reader
}

func (c namedConn) Read(into []byte) (int, error) {
	if c.peeked != nil && c.peeked.Buffered() > 0 {
		return c.peeked.Read(into)
	}
	return c.Conn.Read(into)
}

// dial returns a connection on which the next thing to come is the greeting.
func (e *endpoint) dial(ctx context.Context, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address)
	plain, err := dial(ctx, address)
	if err != nil {
		return nil, err
	}
	conn, order := namedConn{Conn: plain, host: host}, e.order.Load()
	if order == unknownOrder {
		conn.peeked = bufio.NewReader(plain)
		_ = plain.SetReadDeadline(time.Now().Add(greetingPause))
		_, err := conn.peeked.Peek(1)
		if _ = plain.SetReadDeadline(time.Time{}); err == nil {
			e.order.Store(greetsFirst)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return conn, nil
		}
	}
	if order == greetsFirst {
		return conn, nil
	}
	secured, err := e.secure(ctx, conn)
	if err == nil {
		e.order.Store(handshakesFirst)
		return secured, nil
	}
	_ = plain.Close()
	if order == handshakesFirst || !errors.As(err, new(tls.RecordHeaderError)) && !errors.Is(err, context.DeadlineExceeded) {
		return nil, err
	}
	// It was only slow.
	if plain, err = dial(ctx, address); err != nil {
		return nil, err
	}
	return namedConn{Conn: plain, host: host}, nil
}

func (e *endpoint) secure(ctx context.Context, conn namedConn) (net.Conn, error) {
	config := e.tls.Clone()
	config.ServerName = conn.host
	secured := tls.Client(conn, config)
	ctx, cancel := context.WithTimeout(ctx, dialLimit)
	defer cancel()
	err := secured.HandshakeContext(ctx)
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		err = fmt.Errorf("%w; name its authority with --ca-file", err)
	}
	return secured, err
}
