package wire

import (
	"context"
	"io"
	"net"
)

// Carrier returns the two loops that serve a relayed connection, one each way.
type Carrier func(client, server net.Conn) (up, down func())

// Unread is the Carrier that looks at nothing.
func Unread(client, server net.Conn) (up, down func()) {
	return func() { _, _ = io.Copy(server, client) }, func() { _, _ = io.Copy(client, server) }
}

// Relay joins each connection that a listener accepts to one that it dials. It
// ends both when either ends, or when the group closes.
func (g *Group) Relay(listener net.Listener, dial func(context.Context) (net.Conn, error), carry Carrier) {
	g.Accept(listener, func(client net.Conn) {
		server, err := dial(g.ctx)
		if err != nil {
			_ = client.Close()
			return
		}
		hangUp := func() { _, _ = client.Close(), server.Close() }
		defer context.AfterFunc(g.ctx, hangUp)()
		up, down := carry(client, server)
		g.Go(func() { down(); hangUp() })
		up()
		hangUp()
	})
}
