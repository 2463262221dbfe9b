package wire

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/conform/conform/internal/flow"
)

const (
	hostBufferBytes = 64 << 10
	// stepsPerTurn bounds how long background work keeps clients waiting.
	stepsPerTurn = 256
	// writeLimit is how long a client may refuse to read before it is dropped.
	writeLimit = time.Minute
	// linger is how long a client that has been hung up on may go on sending.
	linger = 250 * time.Millisecond
)

// Host serves cores over TCP in real time. One lock covers all of them.
type Host struct {
	group *Group
	poke  chan struct{}

	mu      sync.Mutex
	changed *sync.Cond
	cores   Cores
}

// NewHost starts a host with no cores. Close stops it.
func NewHost() *Host {
	h := &Host{group: NewGroup(), poke: make(chan struct{}, 1)}
	h.changed = sync.NewCond(&h.mu)
	h.group.Go(h.stepCores)
	return h
}

// Add puts a core under the host.
func (h *Host) Add(core Core) { h.Do(func() { h.cores = append(h.cores, core) }) }

// Do runs f with the cores to itself. It is the only way to change them.
func (h *Host) Do(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
	h.changed.Broadcast()
	h.wakeCores()
}

// Peek is Do for an f that changes nothing, and so has nobody to wake.
func (h *Host) Peek(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
}

func (h *Host) wakeCores() {
	select {
	case h.poke <- struct{}{}:
	default:
	}
}

// Close closes every listener and connection, and waits for their goroutines.
func (h *Host) Close() { h.group.Close() }

func (h *Host) stepCores() {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		timer.Reset(h.turn())
		select {
		case <-h.group.Context().Done():
			return
		case <-h.poke:
		case <-timer.C:
		}
	}
}

// turn does some background work and returns how long until there is more.
func (h *Host) turn() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	steps := 0
	for steps < stepsPerTurn && h.cores.Step() {
		steps++
	}
	if steps > 0 {
		h.changed.Broadcast()
		return 0
	}
	if next, ok := h.cores.NextTimer(); ok {
		return max(time.Until(next), time.Millisecond)
	}
	return time.Hour
}

// Serve accepts connections in the background until the host or the listener
// closes. It calls open, under the host's lock, for each one's session.
func (h *Host) Serve(listener net.Listener, open func() Session) {
	h.group.Accept(listener, func(conn net.Conn) { h.converse(conn, open) })
}

// ServeObserved is Serve, and shows each connection to an observer under the host's lock.
func (h *Host) ServeObserved(listener net.Listener, open func() Session, observer flow.Observer) {
	h.group.Accept(listener, func(conn net.Conn) {
		h.converse(conn, func() Session {
			return observed{open(), observer.Open([2]string{conn.RemoteAddr().String(), conn.LocalAddr().String()}, true)}
		})
	})
}

type observed struct {
	Session
	stream flow.Stream
}

func (o observed) Feed(p []byte) {
	o.stream.Data(flow.Caller, p, flow.Moment{Time: time.Now()})
	o.Session.Feed(p)
}

func (o observed) Drain(p []byte) int {
	n := o.Session.Drain(p)
	if n > 0 {
		o.stream.Data(flow.Listener, p[:n], flow.Moment{Time: time.Now()})
	}
	return n
}

func (o observed) Hangup() {
	o.stream.Close(flow.Moment{Time: time.Now()})
	o.Session.Hangup()
}

// Every calls f as Peek does, at an interval, until the host closes.
func (h *Host) Every(interval time.Duration, f func()) {
	h.group.Go(func() {
		for (RealTime{}).Sleep(h.group.Context(), interval) == nil {
			h.Peek(f)
		}
	})
}

func (h *Host) converse(conn net.Conn, open func() Session) {
	defer context.AfterFunc(h.group.Context(), func() { _ = conn.Close() })()
	var session Session
	gone := false
	h.Do(func() { session = open() })
	hangUp := func() {
		if !gone {
			gone = true
			session.Hangup()
		}
	}
	h.group.Go(func() {
		h.writeTo(conn, session, &gone)
		h.Do(hangUp)
		// Closing both ways would answer the client's next bytes with a reset, at which
		// it may drop the last that it was sent.
		if tcp, ok := conn.(*net.TCPConn); !ok || tcp.CloseWrite() != nil || conn.SetReadDeadline(time.Now().Add(linger)) != nil {
			_ = conn.Close()
		}
	})
	buffer := make([]byte, hostBufferBytes)
	for {
		n, err := conn.Read(buffer)
		h.Do(func() {
			if n > 0 && !gone && !session.Ended() {
				session.Feed(buffer[:n])
			}
			if err != nil {
				hangUp()
			}
		})
		if err != nil {
			_ = conn.Close()
			return
		}
	}
}

func (h *Host) writeTo(conn net.Conn, session Session, gone *bool) {
	buffer := make([]byte, hostBufferBytes)
	for {
		n := 0
		h.mu.Lock()
		for !*gone {
			if n = session.Drain(buffer); n > 0 || session.Ended() {
				break
			}
			// Draining may have given the core work, even with nothing to send.
			h.wakeCores()
			h.changed.Wait()
		}
		h.mu.Unlock()
		if n == 0 {
			return
		}
		h.wakeCores()
		_ = conn.SetWriteDeadline(time.Now().Add(writeLimit))
		if _, err := conn.Write(buffer[:n]); err != nil {
			return
		}
	}
}
