package inprocess

import (
	"bytes"
	"net"
	"slices"
	"time"

	"github.com/conform/conform/reference/internal/knobs"
)

// backlog is a wire.Core that holds what clients have written, and lets the server have it
// in any order that keeps each connection's own.
type backlog struct {
	knobs  *knobs.Knobs
	writes []queuedWrite
}

type queuedWrite struct {
	to   net.Conn
	data []byte
}

func (*backlog) NextTimer() (time.Time, bool) { return time.Time{}, false }

// Step passes on all that is there, so that requests still meet in the server.
func (b *backlog) Step() bool {
	had := len(b.writes) > 0
	b.flush()
	return had
}

func (b *backlog) flush() {
	for b != nil && len(b.writes) > 0 {
		to := b.writes[b.knobs.Race(len(b.writes))].to
		at := slices.IndexFunc(b.writes, func(w queuedWrite) bool { return w.to == to })
		_, _ = to.Write(b.writes[at].data)
		b.writes = slices.Delete(b.writes, at, at+1)
	}
}

type queuedConn struct {
	net.Conn
	backlog *backlog
}

func (c queuedConn) Write(data []byte) (int, error) {
	c.backlog.writes = append(c.backlog.writes, queuedWrite{c.Conn, bytes.Clone(data)})
	return len(data), nil
}

func (c queuedConn) Close() error {
	c.backlog.flush()
	return c.Conn.Close()
}
