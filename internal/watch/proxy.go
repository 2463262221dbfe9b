// Package watch is a proxy that shows its connections to an observer. It changes
// no byte but the addresses by which a client would find its way around it.
package watch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/conform/conform/internal/flow"
	"github.com/conform/conform/internal/wire"
)

const (
	dialLimit = 10 * time.Second
	// A server cannot make the proxy open more ports than maxRoutes.
	maxRoutes = 2048
)

// Service is what a port speaks.
type Service int

// Other is passed on unread.
const (
	KV Service = iota
	Management
	NATS
	Other
)

// Proxy has a port for its target, and opens one for each address that a server advertises.
type Proxy struct {
	group *wire.Group
	host  string
	queue *queue
	// trouble hears of a server that cannot be reached, or a port that cannot be opened.
	trouble func(error)

	mu sync.Mutex
	// ports has the proxy's by the address behind it.
	ports map[string]int
}

// Start serves a listener. The observer is called from one goroutine, which also
// calls tick now and then, and for which no traffic ever waits.
func Start(listener net.Listener, service Service, target string, observer flow.Observer, tick func(time.Time), trouble func(error)) *Proxy {
	address := listener.Addr().(*net.TCPAddr)
	p := &Proxy{group: wire.NewGroup(), host: address.IP.String(), queue: startQueue(observer, tick), trouble: trouble, ports: map[string]int{target: address.Port}}
	p.serve(listener, service, target)
	return p
}

// Close hangs up on everyone, and returns once the observer has been shown all.
func (p *Proxy) Close() {
	p.group.Close()
	p.queue.close()
}

// portFor returns 0 if it can open none.
func (p *Proxy) portFor(service Service, address string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if port, known := p.ports[address]; known || len(p.ports) >= maxRoutes || p.group.Context().Err() != nil {
		return port
	}
	listener, err := new(net.ListenConfig).Listen(p.group.Context(), "tcp", net.JoinHostPort(p.host, "0"))
	if err != nil {
		p.trouble(fmt.Errorf("clients of %s will go around the proxy: %w", address, err))
		return 0
	}
	p.ports[address] = listener.Addr().(*net.TCPAddr).Port
	p.serve(listener, service, address)
	return p.ports[address]
}

// alias says that two addresses are one port's.
func (p *Proxy) alias(advertised, dialled string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, known := p.ports[advertised]; !known && len(p.ports) < maxRoutes {
		p.ports[advertised] = p.ports[dialled]
	}
}

func (p *Proxy) serve(listener net.Listener, service Service, address string) {
	if service == Management {
		p.serveHTTP(listener, address)
		return
	}
	dial := func(ctx context.Context) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: dialLimit}).DialContext(ctx, "tcp", address)
		if err != nil && !errors.Is(err, context.Canceled) {
			p.trouble(err)
		}
		return conn, err
	}
	p.group.Relay(listener, dial, func(client, server net.Conn) (up, down func()) {
		shown := p.queue.open([2]string{client.RemoteAddr().String(), address})
		r := &readdresser{proxy: p, upstream: address, ownHost: hostOf(client.LocalAddr().String())}
		pass := map[Service]func(io.Writer, io.Reader){KV: r.passFrames, NATS: r.passOperations, Other: passAll}[service]
		// Either side may stop sending and go on reading.
		var sending sync.WaitGroup
		sending.Add(2)
		carry := func(pass func(io.Writer, io.Reader), to, from net.Conn, side flow.Side) {
			source := &tee{from: from, side: side, shown: shown}
			if pass(to, source); errors.Is(source.err, io.EOF) {
				_ = to.(*net.TCPConn).CloseWrite()
			} else {
				_, _ = client.Close(), server.Close()
			}
			sending.Done()
			sending.Wait()
		}
		return func() { carry(passAll, server, client, flow.Caller); shown.close() }, func() { carry(pass, client, server, flow.Listener) }
	})
}

func passAll(to io.Writer, from io.Reader) { _, _ = io.Copy(to, from) }

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}

// tee shows bytes before they are passed on, and so before any answer to them.
type tee struct {
	from  io.Reader
	side  flow.Side
	shown *shown
	err   error
}

func (t *tee) Read(p []byte) (n int, _ error) {
	if n, t.err = t.from.Read(p); n > 0 {
		t.shown.data(t.side, p[:n])
	}
	return n, t.err
}
