package proxy

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/tap"
)

const (
	writeLimit = 30 * time.Second
	// A replicator that resends more than this loses its connection, which it
	// must survive anyway.
	maxHeldBytes = 32 << 20
)

// Tap decides what becomes of each frame. The XDCR driver's is one.
type Tap interface {
	Inspect(link xdcr.Link, fromBucket bool, raw []byte) tap.Verdict
	Reinspect(link xdcr.Link, raw []byte) tap.Verdict
}

// Route is the traffic to one bucket.
type Route struct {
	proxy       *Proxy
	bucket      string
	tap         Tap
	connections atomic.Int32

	mu        sync.Mutex
	held      []heldRequest
	heldBytes int
}

type heldRequest struct {
	on    *connection
	frame *mcbp.Frame
}

// Route sends the connections that select a bucket from now on through a tap.
func (p *Proxy) Route(bucket string, tap Tap) *Route {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.routes[bucket] = &Route{proxy: p, bucket: bucket, tap: tap}
	return p.routes[bucket]
}

// Close ends the routing of new connections.
func (r *Route) Close() {
	r.proxy.mu.Lock()
	defer r.proxy.mu.Unlock()
	delete(r.proxy.routes, r.bucket)
}

// Release offers the held requests to the tap again, oldest first.
func (r *Route) Release() {
	r.mu.Lock()
	held := r.held
	r.held, r.heldBytes = nil, 0
	r.mu.Unlock()
	for _, request := range held {
		request.on.request(request.frame, true)
	}
}

// judge asks the tap and holds the request in one move, so that no Release can
// come between them and miss it.
func (r *Route) judge(on *connection, link xdcr.Link, frame *mcbp.Frame, again bool) (verdict tap.Verdict) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if again {
		verdict = r.tap.Reinspect(link, frame.Raw)
	} else {
		verdict = r.tap.Inspect(link, false, frame.Raw)
	}
	if verdict != tap.Hold {
		return verdict
	}
	if r.heldBytes+len(frame.Raw) > maxHeldBytes {
		return tap.Cut
	}
	r.held, r.heldBytes = append(r.held, heldRequest{on, frame.Clone()}), r.heldBytes+len(frame.Raw)
	return verdict
}

func (r *Route) forget(gone *connection) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.held = slices.DeleteFunc(r.held, func(request heldRequest) bool {
		if request.on == gone {
			r.heldBytes -= len(request.frame.Raw)
		}
		return request.on == gone
	})
}

// connection is one of a replicator's, to one node.
type connection struct {
	proxy          *Proxy
	node           string
	client, server net.Conn
	// tapped is nil until it selects a routed bucket.
	tapped atomic.Pointer[tapped]
	// greeting has the latest HELLO and its reply, which come before any bucket is selected.
	greeting [2]atomic.Pointer[mcbp.Frame]
	// Each lock keeps the frames of one direction in the order that the tap saw.
	toServer, toClient sync.Mutex
}

type tapped struct {
	route *Route
	link  xdcr.Link
}

func (c *connection) carryRequests() {
	eachFrame(c.client, func(frame *mcbp.Frame) {
		switch frame.Opcode {
		case memd.CmdHello:
			c.greeting[0].Store(frame.Clone())
			c.greeting[1].Store(nil)
		case memd.CmdSelectBucket:
			c.selectBucket(string(frame.Key))
		}
		c.request(frame, false)
	})
	if t := c.tapped.Load(); t != nil {
		t.route.forget(c)
	}
}

func (c *connection) carryReplies() {
	eachFrame(c.server, func(frame *mcbp.Frame) {
		if frame.Opcode == memd.CmdHello {
			c.greeting[1].Store(frame.Clone())
		}
		c.reply(frame.Raw)
	})
}

func eachFrame(conn net.Conn, visit func(*mcbp.Frame)) {
	reader := mcbp.NewReader(conn)
	for frame, err := reader.Next(); err == nil; frame, err = reader.Next() {
		visit(frame)
	}
}

func (c *connection) selectBucket(name string) {
	c.proxy.mu.Lock()
	route := c.proxy.routes[name]
	c.proxy.mu.Unlock()
	if route == nil {
		c.tapped.Store(nil)
		return
	}
	link := xdcr.Link{From: xdcr.Source, Peer: c.node, Connection: int(route.connections.Add(1))}
	for turn := range c.greeting {
		if frame := c.greeting[turn].Load(); frame != nil {
			route.tap.Inspect(link, turn == 1, frame.Raw)
		}
	}
	c.tapped.Store(&tapped{route, link})
}

func (c *connection) request(frame *mcbp.Frame, again bool) {
	c.toServer.Lock()
	defer c.toServer.Unlock()
	var verdict tap.Verdict
	if t := c.tapped.Load(); t != nil {
		verdict = t.route.judge(c, t.link, frame, again)
	}
	if status, refused := verdict.Refusal(); refused {
		refusal := frame.Reply(status)
		c.reply(refusal.Append(nil))
	}
	c.obey(verdict, c.server, frame.Raw)
}

func (c *connection) reply(raw []byte) {
	c.toClient.Lock()
	defer c.toClient.Unlock()
	var verdict tap.Verdict
	if t := c.tapped.Load(); t != nil {
		verdict = t.route.tap.Inspect(t.link, true, raw)
	}
	c.obey(verdict, c.client, raw)
}

func (c *connection) obey(verdict tap.Verdict, to net.Conn, raw []byte) {
	cut := verdict == tap.Cut
	if verdict == tap.Pass {
		_ = to.SetWriteDeadline(time.Now().Add(writeLimit))
		_, err := to.Write(raw)
		cut = err != nil
	}
	if cut {
		_, _ = c.client.Close(), c.server.Close()
	}
}
