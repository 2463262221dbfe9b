package nats

import (
	"context"
	"io"
	"net"
	"sync"

	"github.com/conform/conform/internal/child"
	"github.com/conform/conform/internal/wire"
)

// links carries the routes of a cluster, through one relay for each ordered pair of nodes.
type links struct {
	relays *wire.Group
	gates  map[[2]int]*gate
	// nowhere is what the nodes advertise, since they would otherwise find each other directly.
	nowhere child.Port
}

// gate swallows traffic as a partition does: nothing is refused, and a connection that has
// sent anything meanwhile breaks once it is over. Late delivery would have a publish that
// went to two leaders stored twice, which nothing rules out.
type gate struct {
	mu sync.Mutex
	// healed is nil while the gate is open.
	healed chan struct{}
}

func newLinks() (*links, error) {
	nowhere, err := child.ClaimPort()
	return &links{relays: wire.NewGroup(), gates: map[[2]int]*gate{}, nowhere: nowhere}, err
}

// route returns the address by which one node reaches another's.
func (l *links) route(from, to int, address string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	pair := [2]int{max(from, to), min(from, to)}
	if l.gates[pair] == nil {
		l.gates[pair] = &gate{}
	}
	g, ctx := l.gates[pair], l.relays.Context()
	carry := func(to, from net.Conn) func() {
		return func() {
			_, _ = io.Copy(gated{ctx, g, to}, from)
			_ = g.pass(ctx)
		}
	}
	l.relays.Relay(listener,
		func(ctx context.Context) (net.Conn, error) {
			if err := g.pass(ctx); err != nil {
				return nil, err
			}
			return dial(ctx, address)
		},
		func(client, server net.Conn) (up, down func()) { return carry(server, client), carry(client, server) })
	return listener.Addr().String(), nil
}

func (l *links) close() {
	if l != nil {
		l.relays.Close()
		l.nowhere.Release()
	}
}

func (g *gate) pass(ctx context.Context) error {
	g.mu.Lock()
	healed := g.healed
	g.mu.Unlock()
	if healed == nil {
		return nil
	}
	select {
	case <-healed:
	case <-ctx.Done():
	}
	return net.ErrClosed
}

func (g *gate) set(open bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case open && g.healed != nil:
		close(g.healed)
		g.healed = nil
	case !open && g.healed == nil:
		g.healed = make(chan struct{})
	}
}

type gated struct {
	ctx  context.Context
	gate *gate
	to   io.Writer
}

func (g gated) Write(data []byte) (int, error) {
	if err := g.gate.pass(g.ctx); err != nil {
		return 0, err
	}
	return g.to.Write(data)
}

func (c *cluster) Link(_ context.Context, a, b int, up bool) error {
	c.links.gates[[2]int{max(a, b), min(a, b)}].set(up)
	return nil
}
