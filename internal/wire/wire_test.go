package wire

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

// echo is a core with one session, which answers after a delay and hangs up
// after a full stop.
type echo struct {
	now            func() time.Time
	delay          time.Duration
	due            time.Time
	waiting, ready []byte
	ended          bool
}

func (e *echo) Feed(p []byte) { e.waiting, e.due = append(e.waiting, p...), e.now().Add(e.delay) }
func (e *echo) Ended() bool   { return e.ended }
func (e *echo) Hangup()       {}

func (e *echo) NextTimer() (time.Time, bool) { return e.due, len(e.waiting) > 0 }

func (e *echo) Step() bool {
	if len(e.waiting) == 0 || e.now().Before(e.due) {
		return false
	}
	e.ended = e.waiting[len(e.waiting)-1] == '.'
	e.ready, e.waiting = append(e.ready, e.waiting...), nil
	return true
}

func (e *echo) Drain(p []byte) int {
	n := copy(p, e.ready)
	e.ready = e.ready[n:]
	return n
}

func TestSimJumpsToTimersAndDeadlines(t *testing.T) {
	sim := NewSim()
	core := &echo{now: sim.Now, delay: time.Hour}
	sim.Add(core)
	conn, start := sim.Dial(core), sim.Now()
	_, _ = conn.Write([]byte("hello."))

	_ = conn.SetReadDeadline(start.Add(time.Minute))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) || sim.Now().Sub(start) != time.Minute {
		t.Fatalf("an early read gave %v after %s", err, sim.Now().Sub(start))
	}
	_ = conn.SetReadDeadline(start.Add(2 * time.Hour))
	got, err := io.ReadAll(conn)
	if string(got) != "hello." || err != nil || sim.Now().Sub(start).Round(time.Second) != time.Hour {
		t.Errorf("read %q, %v after %s", got, err, sim.Now().Sub(start))
	}
}

type restless struct{ echo }

func (*restless) Step() bool { return true }

func TestACoreThatNeverRestsMeetsTheDeadline(t *testing.T) {
	sim := NewSim()
	core := &restless{}
	sim.Add(core)
	conn := sim.Dial(core)
	_ = conn.SetReadDeadline(sim.Now().Add(time.Millisecond))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the read gave %v", err)
	}
}

func TestHostRunsTimersAndDeliversBeforeHangingUp(t *testing.T) {
	host := NewHost()
	defer host.Close()
	core := &echo{now: time.Now, delay: 5 * time.Millisecond}
	host.Add(core)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	host.Serve(listener, func() Session { return core })
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = conn.Write([]byte("hello."))
	if got, err := io.ReadAll(conn); string(got) != "hello." || err != nil {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestPollEnds(t *testing.T) {
	sim := NewSim()
	start := sim.Now()
	never := func() (bool, error) { return false, nil }
	if ok, err := Poll(t.Context(), sim, time.Minute, never); ok || err != nil || sim.Now().Sub(start).Truncate(time.Second) != time.Minute {
		t.Errorf("at its limit: %v, %v after %s", ok, err, sim.Now().Sub(start))
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Poll(ctx, RealTime{}, time.Hour, never); !errors.Is(err, context.Canceled) {
		t.Errorf("with its context ended: %v", err)
	}
}
