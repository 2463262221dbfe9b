package wire

import (
	"context"
	"io"
	"net"
	"os"
	"time"
)

// Each step costs a little simulated time, so that a core which never goes
// idle still runs into its client's deadline.
const (
	stepCost    = time.Microsecond
	settleLimit = time.Minute
)

var simEpoch = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// Sim runs cores in the caller's goroutine on a simulated clock. They move
// only while the caller reads, sleeps or settles, so a race is forced exactly,
// and a read that times out proves that nothing would have come.
type Sim struct {
	cores Cores
	now   time.Time
}

// NewSim returns a simulation with no cores, always at the same instant.
func NewSim() *Sim { return &Sim{now: simEpoch} }

// Add puts a core under the simulation.
func (s *Sim) Add(core Core) { s.cores = append(s.cores, core) }

// Now implements Clock.
func (s *Sim) Now() time.Time { return s.now }

// Sleep implements Clock. The cores do everything that falls due meanwhile.
func (s *Sim) Sleep(ctx context.Context, d time.Duration) error {
	until := s.now.Add(d)
	for s.advance(until) {
	}
	return context.Cause(ctx)
}

// Settle steps the cores until none has work that is due now.
func (s *Sim) Settle() {
	for until := s.now.Add(settleLimit); s.now.Before(until) && s.cores.Step(); {
		s.now = s.now.Add(stepCost)
	}
}

// advance makes one move, and returns false once the clock has reached until.
func (s *Sim) advance(until time.Time) bool {
	if !s.now.Before(until) {
		return false
	}
	if s.cores.Step() {
		s.now = s.now.Add(stepCost)
		return true
	}
	next, ok := s.cores.NextTimer()
	if !ok || next.After(until) {
		s.now = until
		return false
	}
	if s.now = s.now.Add(stepCost); next.After(s.now) {
		s.now = next
	}
	return true
}

// Dial returns the client's end of a session. Its deadlines are in simulated
// time, and it must be used from the simulation's one goroutine.
func (s *Sim) Dial(session Session) net.Conn { return &simConn{sim: s, session: session} }

type simConn struct {
	sim      *Sim
	session  Session
	deadline time.Time
	closed   bool
}

func (c *simConn) Read(p []byte) (int, error) {
	if c.closed {
		return 0, net.ErrClosed
	}
	deadline := c.deadline
	if deadline.IsZero() {
		deadline = c.sim.now.Add(settleLimit)
	}
	for {
		if n := c.session.Drain(p); n > 0 || len(p) == 0 {
			return n, nil
		}
		if c.session.Ended() {
			return 0, io.EOF
		}
		if !c.sim.advance(deadline) {
			return 0, os.ErrDeadlineExceeded
		}
	}
}

func (c *simConn) Write(p []byte) (int, error) {
	if c.closed || c.session.Ended() {
		return 0, io.ErrClosedPipe
	}
	c.session.Feed(p)
	return len(p), nil
}

func (c *simConn) Close() error {
	if !c.closed {
		c.closed = true
		c.session.Hangup()
	}
	return nil
}

func (c *simConn) SetDeadline(t time.Time) error     { return c.SetReadDeadline(t) }
func (c *simConn) SetReadDeadline(t time.Time) error { c.deadline = t; return nil }
func (c *simConn) SetWriteDeadline(time.Time) error  { return nil }
func (c *simConn) LocalAddr() net.Addr               { return &net.UnixAddr{Name: "client", Net: "sim"} }
func (c *simConn) RemoteAddr() net.Addr              { return &net.UnixAddr{Name: "reference", Net: "sim"} }
