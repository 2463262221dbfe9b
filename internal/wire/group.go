package wire

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

const (
	maxConnections = 4096
	acceptPause    = 50 * time.Millisecond
)

// Group owns a server's listeners and goroutines, and bounds its connections.
type Group struct {
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	slots   chan struct{}
}

// NewGroup returns an empty group. Close stops it.
func NewGroup() *Group {
	g := &Group{slots: make(chan struct{}, maxConnections)}
	g.ctx, g.stop = context.WithCancel(context.Background())
	return g
}

// Context ends when the group starts to close.
func (g *Group) Context() context.Context { return g.ctx }

// Go starts a goroutine, which must return once Context has ended.
func (g *Group) Go(f func()) { g.running.Go(f) }

// Close closes every listener and waits for every goroutine.
func (g *Group) Close() {
	g.stop()
	g.running.Wait()
}

// Accept serves each connection in a goroutine of the group's, until the group
// or the listener closes. It hangs up on those beyond the bound.
func (g *Group) Accept(listener net.Listener, serve func(net.Conn)) {
	context.AfterFunc(g.ctx, func() { _ = listener.Close() })
	g.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				// Running out of file descriptors passes.
				if errors.Is(err, net.ErrClosed) || (RealTime{}).Sleep(g.ctx, acceptPause) != nil {
					return
				}
				continue
			}
			select {
			case g.slots <- struct{}{}:
				g.Go(func() { serve(conn); <-g.slots })
			default:
				_ = conn.Close()
			}
		}
	})
}
