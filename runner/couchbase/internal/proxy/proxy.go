// Package proxy stands between a replicator and the nodes it writes to, so
// that a scenario can see its frames, and hold, lose or refuse them.
package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/conform/conform/internal/wire"
)

const (
	maxConnections = 4096
	acceptPause    = 50 * time.Millisecond
)

// Dialer connects to a port behind the proxy.
type Dialer func(ctx context.Context, address string) (net.Conn, error)

// Proxy is a set of listeners on one host. It is safe for concurrent use.
type Proxy struct {
	host    string
	dial    Dialer
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	slots   chan struct{}

	mu     sync.Mutex
	routes map[string]*Route
}

// New returns a proxy that has no listeners yet.
func New(host string, dial Dialer) *Proxy {
	p := &Proxy{host: host, dial: dial, slots: make(chan struct{}, maxConnections), routes: map[string]*Route{}}
	p.ctx, p.stop = context.WithCancel(context.Background())
	return p
}

// Close closes every listener and connection, and waits for their goroutines.
func (p *Proxy) Close() {
	p.stop()
	p.running.Wait()
}

// Forward opens a port whose bytes go to an address unread.
func (p *Proxy) Forward(address string) (port int, err error) {
	return p.listen(address, func(client, server net.Conn) (up, down func()) {
		return func() { _, _ = io.Copy(server, client) }, func() { _, _ = io.Copy(client, server) }
	})
}

// Intercept opens a port whose frames go to a node's KV address. Those on a
// connection to a routed bucket pass that bucket's tap.
func (p *Proxy) Intercept(address string) (port int, err error) {
	return p.listen(address, func(client, server net.Conn) (up, down func()) {
		c := &connection{proxy: p, node: address, client: client, server: server}
		return c.carryRequests, c.carryReplies
	})
}

// carrier returns the two loops that serve a connection, one each way.
type carrier func(client, server net.Conn) (up, down func())

func (p *Proxy) listen(address string, carry carrier) (int, error) {
	listener, err := new(net.ListenConfig).Listen(p.ctx, "tcp", net.JoinHostPort(p.host, "0"))
	if err != nil {
		return 0, err
	}
	context.AfterFunc(p.ctx, func() { _ = listener.Close() })
	p.running.Go(func() { p.accept(listener, address, carry) })
	return listener.Addr().(*net.TCPAddr).Port, nil
}

func (p *Proxy) accept(listener net.Listener, address string, carry carrier) {
	for {
		client, err := listener.Accept()
		if err != nil {
			if errors.Is(err, net.ErrClosed) || (wire.RealTime{}).Sleep(p.ctx, acceptPause) != nil {
				return
			}
			continue
		}
		select {
		case p.slots <- struct{}{}:
			p.running.Go(func() { p.join(client, address, carry); <-p.slots })
		default:
			_ = client.Close()
		}
	}
}

// join ends both sides of a connection when either ends.
func (p *Proxy) join(client net.Conn, address string, carry carrier) {
	server, err := p.dial(p.ctx, address)
	if err != nil {
		_ = client.Close()
		return
	}
	hangUp := func() { _, _ = client.Close(), server.Close() }
	defer context.AfterFunc(p.ctx, hangUp)()
	up, down := carry(client, server)
	p.running.Go(func() { down(); hangUp() })
	up()
	hangUp()
}
