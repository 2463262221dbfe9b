package remote

import (
	"context"
	"net"
	"sync"
)

const (
	chunkBytes    = 16 << 10
	chunksWaiting = 64
	// maxUnsentBytes is how far a peer may fall behind before it is given up.
	maxUnsentBytes = 256 << 20
)

// pipe is a TCP connection as a wire.Session: no method blocks, and two
// goroutines do the waiting.
type pipe struct {
	ctx  context.Context
	end  context.CancelFunc
	wake func()

	incoming chan []byte
	chunk    []byte

	mu     sync.Mutex
	unsent []byte
	fed    chan struct{}
}

func (c *Client) newPipe(ctx context.Context, dial func(context.Context) (net.Conn, error)) *pipe {
	p := &pipe{wake: c.wake, incoming: make(chan []byte, chunksWaiting), fed: make(chan struct{}, 1)}
	p.ctx, p.end = context.WithCancel(ctx)
	c.spawn(func() {
		defer p.wake()
		defer p.end()
		conn, err := dial(p.ctx)
		if err != nil {
			return
		}
		context.AfterFunc(p.ctx, func() { _ = conn.Close() })
		c.spawn(func() { p.writeTo(conn) })
		p.readFrom(conn)
	})
	return p
}

func (p *pipe) readFrom(conn net.Conn) {
	buffer := make([]byte, chunkBytes)
	for {
		n, err := conn.Read(buffer)
		if n > 0 {
			select {
			case p.incoming <- append([]byte(nil), buffer[:n]...):
				p.wake()
			case <-p.ctx.Done():
				return
			}
		}
		if err != nil {
			return
		}
	}
}

// writeTo needs no deadline: the replicator hangs up on a silent peer.
func (p *pipe) writeTo(conn net.Conn) {
	defer p.end()
	var batch []byte
	for {
		select {
		case <-p.fed:
		case <-p.ctx.Done():
			return
		}
		p.mu.Lock()
		batch, p.unsent = p.unsent, batch[:0]
		p.mu.Unlock()
		if _, err := conn.Write(batch); err != nil {
			return
		}
	}
}

func (p *pipe) Feed(b []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.unsent) > maxUnsentBytes {
		p.end()
		return
	}
	p.unsent = append(p.unsent, b...)
	select {
	case p.fed <- struct{}{}:
	default:
	}
}

func (p *pipe) Drain(b []byte) int {
	if len(p.chunk) == 0 {
		select {
		case p.chunk = <-p.incoming:
		default:
		}
	}
	n := copy(b, p.chunk)
	p.chunk = p.chunk[n:]
	return n
}

func (p *pipe) Ended() bool { return p.ctx.Err() != nil }
func (p *pipe) Hangup()     { p.end() }
