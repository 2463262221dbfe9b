// Package proxy stands between a replicator and the nodes it writes to, so
// that a scenario can see its frames, and hold, lose or refuse them.
package proxy

import (
	"context"
	"net"
	"sync"

	"github.com/conform/conform/internal/wire"
)

// Dialer connects to a port behind the proxy.
type Dialer func(ctx context.Context, address string) (net.Conn, error)

// Proxy is a set of listeners on one host. It is safe for concurrent use.
type Proxy struct {
	host  string
	dial  Dialer
	group *wire.Group

	mu     sync.Mutex
	routes map[string]*Route
}

// New returns a proxy that has no listeners yet.
func New(host string, dial Dialer) *Proxy {
	return &Proxy{host: host, dial: dial, group: wire.NewGroup(), routes: map[string]*Route{}}
}

// Close closes every listener and connection, and waits for their goroutines.
func (p *Proxy) Close() { p.group.Close() }

// Forward opens a port whose bytes go to an address unread.
func (p *Proxy) Forward(address string) (port int, err error) {
	return p.listen(address, wire.Unread)
}

// Intercept opens a port whose frames go to a node's KV address. Those on a
// connection to a routed bucket pass that bucket's tap.
func (p *Proxy) Intercept(address string) (port int, err error) {
	return p.listen(address, func(client, server net.Conn) (up, down func()) {
		c := &connection{proxy: p, node: address, client: client, server: server}
		return c.carryRequests, c.carryReplies
	})
}

func (p *Proxy) listen(address string, carry wire.Carrier) (int, error) {
	listener, err := new(net.ListenConfig).Listen(p.group.Context(), "tcp", net.JoinHostPort(p.host, "0"))
	if err != nil {
		return 0, err
	}
	p.group.Relay(listener, func(ctx context.Context) (net.Conn, error) { return p.dial(ctx, address) }, carry)
	return listener.Addr().(*net.TCPAddr).Port, nil
}
