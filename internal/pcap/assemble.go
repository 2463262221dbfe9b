package pcap

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/conform/conform/internal/flow"
)

const (
	maxConnections  = 16 << 10
	maxHeldBytes    = 24 << 20
	maxHeldSegments = 8 << 10
	// heldOverhead stands for what a held segment takes beside its data.
	heldOverhead = 160
	// Bytes that their receiver has acknowledged will not be sent again, so they are
	// awaited only as long as a capture can be out of order.
	disorderTime    = 200 * time.Millisecond
	disorderPackets = 64
	retransmitTime  = 30 * time.Second
	// No window is larger, so an acknowledgement further ahead is nonsense.
	maxWindow = 1 << 30
)

// assembler puts segments in order. gopacket's own orders each direction by itself,
// which can show a reply before its request. This one also holds a segment until
// all that it acknowledges has been shown, or is known to be lost.
type assembler struct {
	ports []uint16
	to    flow.Observer
	// connections has each under both of its routes.
	connections map[route]*connection
	holding     []*connection
	heldBytes   int
}

type connection struct {
	route  route
	stream flow.Stream
	halves [2]half
	// opened says that its SYN was seen, and closed that all later packets are echoes.
	opened, closed, listed bool
	initial                uint32
	first                  int
	// last is the latest packet, and hungUp the first FIN or RST.
	last, hungUp flow.Moment
}

type half struct {
	started, finished bool
	// full says that its window has closed. A capture that was made up may never show one open.
	hadRoom, full bool
	next          uint32
	// held is in order of sequence numbers.
	held []*segment
}

func newAssembler(ports []uint16, to flow.Observer) *assembler {
	return &assembler{ports: ports, to: to, connections: map[route]*connection{}}
}

// ahead returns how far one sequence number is past another.
func ahead(a, b uint32) int { return int(int32(a - b)) }

func (a *assembler) add(r route, s *segment) {
	if len(a.ports) > 0 && !slices.Contains(a.ports, r[0].Port()) && !slices.Contains(a.ports, r[1].Port()) {
		return
	}
	c := a.connectionOf(r, s)
	side := flow.Caller
	if r != c.route {
		side = flow.Listener
	}
	if h := &c.halves[side]; !s.rst {
		h.hadRoom, h.full = h.hadRoom || s.hasRoom, h.hadRoom && !s.hasRoom
	}
	s.at.Congested = c.halves[0].full || c.halves[1].full
	if c.last = s.at; c.closed {
		return
	}
	if s.rst {
		c.hungUp = cmp.Or(c.hungUp, s.at)
		a.close(c)
		return
	}
	a.accept(c, side, s)
	if c.halves[0].finished && c.halves[1].finished {
		a.close(c)
	}
	if len(a.holding) > 0 && (s.syn || s.at.Packet%disorderPackets == 0 || a.heldBytes > maxHeldBytes) {
		a.review(s)
	}
}

func (a *assembler) connectionOf(r route, s *segment) *connection {
	c := a.connections[r]
	initial := s.seq
	if s.acks {
		initial = s.ack - 1
	}
	// A port may be used again, and a SYN may be sent again.
	if c != nil && (!s.syn || c.opened && c.initial == initial && (!c.closed || s.acks)) {
		return c
	}
	if c != nil {
		a.close(c)
	} else if len(a.connections) >= 2*maxConnections {
		a.forgetIdlest()
	}
	c = &connection{route: r, opened: s.syn, first: s.at.Packet}
	if s.syn && s.acks {
		c.route = route{r[1], r[0]}
	}
	if s.syn {
		c.initial, c.halves[flow.Caller] = initial, half{started: true, next: initial + 1}
	}
	a.connections[r], a.connections[route{r[1], r[0]}] = c, c
	return c
}

func (a *assembler) accept(c *connection, side flow.Side, s *segment) {
	h := &c.halves[side]
	if s.syn {
		s.seq++
	}
	if !h.started {
		h.started, h.next = true, s.seq
	}
	if len(h.held)+len(c.halves[side.Other()].held) == 0 && c.ready(side, s) {
		a.show(c, side, s)
		return
	}
	kept := *s
	kept.data = bytes.Clone(s.data)
	at := len(h.held)
	for at > 0 && ahead(h.held[at-1].seq, s.seq) > 0 {
		at--
	}
	h.held = slices.Insert(h.held, at, &kept)
	a.heldBytes += heldOverhead + len(s.data)
	if !c.listed {
		c.listed, a.holding = true, append(a.holding, c)
	}
	if a.drain(c); len(h.held) > maxHeldSegments {
		a.giveUp(c)
	}
}

// unseen returns how many bytes a segment acknowledges that have not been shown.
func (c *connection) unseen(side flow.Side, s *segment) int {
	other := &c.halves[side.Other()]
	if n := ahead(s.ack, other.next); s.acks && other.started && !other.finished && n > 0 && n < maxWindow {
		return n
	}
	return 0
}

func (c *connection) ready(side flow.Side, s *segment) bool {
	h := &c.halves[side]
	return (h.finished || ahead(s.seq, h.next) <= 0) && c.unseen(side, s) == 0
}

func (a *assembler) streamOf(c *connection) flow.Stream {
	if c.stream == nil {
		c.stream = a.to.Open([2]string{c.route[0].String(), c.route[1].String()}, c.opened)
	}
	return c.stream
}

// show passes on whatever part of a segment is new.
func (a *assembler) show(c *connection, side flow.Side, s *segment) {
	h := &c.halves[side]
	old := ahead(h.next, s.seq)
	if h.finished || old < 0 {
		return
	}
	if old < len(s.data) {
		a.streamOf(c).Data(side, s.data[old:], s.at)
		h.next, old = s.seq+uint32(len(s.data)), len(s.data)
	}
	if missing := len(s.data) + s.missing.Bytes - old; missing > 0 {
		a.lose(c, side, flow.Loss{Bytes: missing, Clipped: s.missing.Clipped}, s.at)
	}
	if s.fin {
		h.finished, h.next, c.hungUp = true, h.next+1, cmp.Or(c.hungUp, s.at)
	}
}

func (a *assembler) lose(c *connection, side flow.Side, loss flow.Loss, at flow.Moment) {
	if c.halves[side].next += uint32(loss.Bytes); !c.halves[side].finished {
		a.streamOf(c).Lost(side, loss, at)
	}
}

// earliest returns the side whose first held segment was captured first, among those that qualify.
func (c *connection) earliest(qualifies func(flow.Side, *segment) bool) (side flow.Side, found *segment) {
	for from := range flow.Side(2) {
		if held := c.halves[from].held; len(held) > 0 && qualifies(from, held[0]) && (found == nil || held[0].at.Packet < found.at.Packet) {
			side, found = from, held[0]
		}
	}
	return side, found
}

func always(flow.Side, *segment) bool { return true }

func (a *assembler) drain(c *connection) {
	for side, s := c.earliest(c.ready); s != nil; side, s = c.earliest(c.ready) {
		h := &c.halves[side]
		h.held[0], h.held = nil, h.held[1:]
		a.heldBytes -= heldOverhead + len(s.data)
		a.show(c, side, s)
	}
}

// gap returns how many of a side's next bytes are missing, as far as the first point at
// which either side has something to show.
func (c *connection) gap(side flow.Side) (bytes int) {
	if held := c.halves[side.Other()].held; len(held) > 0 {
		bytes = c.unseen(side.Other(), held[0])
	}
	if h := &c.halves[side]; len(h.held) > 0 {
		if hole := max(0, ahead(h.held[0].seq, h.next)); bytes == 0 || hole < bytes {
			return hole
		}
	}
	return bytes
}

// giveUp takes the first bytes that a connection is waiting for as lost.
func (a *assembler) giveUp(c *connection) {
	side, s := c.earliest(always)
	if c.gap(side) == 0 {
		side = side.Other()
	}
	if gap := c.gap(side); gap > 0 {
		a.lose(c, side, flow.Loss{Bytes: gap}, s.at)
	} else {
		// Each side's segment acknowledges the other's, as when several were sent again as one.
		s.acks = false
	}
	a.drain(c)
}

// review gives up on what has been awaited for too long. A new connection may take
// up where an old one left off, so that must be shown first.
func (a *assembler) review(now *segment) {
	a.holding = slices.DeleteFunc(a.holding, func(c *connection) bool {
		for _, s := c.earliest(always); s != nil; _, s = c.earliest(always) {
			_, acknowledging := c.earliest(func(side flow.Side, s *segment) bool { return c.unseen(side, s) > 0 })
			waited := now.at.Time.Sub(s.at.Time)
			overdue := acknowledging != nil && (waited > disorderTime || now.syn && waited > 0) || waited > retransmitTime
			if a.heldBytes < maxHeldBytes/2 && (!overdue || !now.syn && now.at.Packet-s.at.Packet < disorderPackets) {
				return false
			}
			a.giveUp(c)
		}
		c.listed = false
		return true
	})
}

func (a *assembler) close(c *connection) {
	for _, s := c.earliest(always); s != nil; _, s = c.earliest(always) {
		for side := range flow.Side(2) {
			// One missing number at the very end is a FIN's.
			if h := &c.halves[side]; c.gap(side) == 1 && !slices.ContainsFunc(h.held, func(s *segment) bool { return len(s.data) > 0 }) {
				h.finished = true
			}
		}
		a.giveUp(c)
	}
	if c.stream != nil {
		c.stream.Close(cmp.Or(c.hungUp, c.last))
	}
	c.closed, c.stream, c.halves = true, nil, [2]half{}
}

// forgetIdlest makes room, first at the cost of connections that have ended.
func (a *assembler) forgetIdlest() {
	rank := func(c *connection) int {
		if c.stream == nil {
			return -1
		}
		return c.last.Packet
	}
	all := slices.SortedFunc(maps.Values(a.connections), func(x, y *connection) int {
		return cmp.Or(cmp.Compare(rank(x), rank(y)), cmp.Compare(x.last.Packet, y.last.Packet))
	})
	for _, c := range all[:len(all)/4] {
		a.close(c)
		delete(a.connections, c.route)
		delete(a.connections, route{c.route[1], c.route[0]})
	}
}

func (a *assembler) finish() {
	for _, c := range slices.SortedFunc(maps.Values(a.connections), func(x, y *connection) int { return cmp.Compare(x.first, y.first) }) {
		a.close(c)
	}
}
