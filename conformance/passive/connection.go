package passive

import (
	"fmt"
	"slices"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/flow"
	"github.com/conform/conform/internal/text"
)

const (
	tickEvery = 200 * time.Millisecond
	// After so many bytes in which no frame was found, a connection is of another protocol.
	maxSearchedBytes = 48 << 20
	maxFindingText   = 500
	encrypted        = "it is encrypted with TLS, which hides every frame; use a port without TLS"
)

// dialect is one protocol's reading of a connection.
type dialect interface {
	// measure reads the start of a frame, and says how long that is and how much of it
	// matters. The size is 0 if it needs more bytes.
	measure(from flow.Side, start []byte) (keep, size int, ok bool)
	// search returns where a frame starts among bytes from mid-stream, or -1.
	search(p []byte) int
	// frame is given the part that matters of the frame that was last measured.
	frame(from flow.Side, kept []byte, size int)
	// garbled says that what followed a sound frame is none, and lost that frames were missed.
	garbled(from flow.Side)
	lost(from flow.Side, bytes int)
	tick(closing bool)
	release()
}

// connection is a flow.Stream. It tries each dialect until one finds a frame.
type connection struct {
	*account
	judge     *Judge
	addresses [2]string
	fromStart bool
	// serverSide is a guess until a frame has shown the protocol.
	serverSide flow.Side
	readers    []*reader
	searched   int
	// clientName is what the client calls itself, and excused says that it is the kit.
	clientName string
	excused    bool
	closed     bool
	now        flow.Moment
	ticked     time.Time
}

func newConnection(j *Judge, addresses [2]string, fromStart bool) *connection {
	c := &connection{account: &account{number: j.opened}, judge: j, addresses: addresses, fromStart: fromStart, serverSide: flow.Listener}
	c.readers = []*reader{newReader(newMemcached(c), fromStart), newReader(&nats{connection: c}, fromStart)}
	return c
}

// recognise settles the protocol, and who the server is.
func (c *connection) recognise(d dialect, protocol string, serverSide flow.Side) {
	c.readers = slices.DeleteFunc(slices.Clone(c.readers), func(r *reader) bool { return r.dialect != d })
	c.protocol, c.serverSide, c.skip = protocol, serverSide, ""
	c.label = c.address(client) + " > " + c.address(server)
}

func (c *connection) roleOf(side flow.Side) role {
	if side == c.serverSide {
		return server
	}
	return client
}

func (c *connection) sideOf(r role) flow.Side {
	if r == server {
		return c.serverSide
	}
	return c.serverSide.Other()
}

func (c *connection) address(of role) string { return c.addresses[c.sideOf(of)] }

// abandon stops reading the connection.
func (c *connection) abandon() {
	for _, r := range c.readers {
		r.stopped = true
		r.release()
	}
	c.readers = nil
}

// guard keeps a fault of the judge's from reaching the traffic that it watches.
func (c *connection) guard() {
	if cause := recover(); cause != nil {
		if c.protocol == "" {
			c.recognise(nil, "unknown", c.serverSide)
		}
		c.doubt, c.readers = fmt.Sprintf("the judge failed on it, which is a bug in conform: %v", cause), nil
	}
}

func (c *connection) Data(from flow.Side, p []byte, at flow.Moment) {
	defer c.guard()
	if c.now = at; c.readers == nil {
		return
	}
	if c.exercised == 0 && startsTLSRecord(p) && !slices.ContainsFunc(c.readers, func(r *reader) bool { return r.halves[from].inFrame() }) {
		c.abandon()
		c.recognise(nil, "tls", c.serverSide)
		c.skip = encrypted
		return
	}
	for _, r := range c.readers {
		if c.protocol == "" || c.readers != nil && c.readers[0] == r {
			r.feed(from, p)
		}
	}
	if c.protocol == "" {
		c.readers = slices.DeleteFunc(c.readers, func(r *reader) bool { return r.foreign })
		if c.searched += len(p); c.searched > maxSearchedBytes || len(c.readers) == 0 {
			c.abandon()
		}
	}
	if at.Time.Sub(c.ticked) >= tickEvery {
		c.tick(at, false)
	}
}

// startsTLSRecord wants a handshake's first message, or records of data that end with the bytes.
func startsTLSRecord(p []byte) bool {
	const header, handshake, data = 5, 0x16, 0x17
	if len(p) > header && p[0] == handshake && p[1] == 3 && p[2] <= 4 && (p[header] == 1 || p[header] == 2) {
		return true
	}
	for len(p) > header && p[0] == data && p[1] == 3 && p[2] == 3 {
		size := header + int(p[3])<<8 + int(p[4])
		if size >= len(p) {
			return size == len(p)
		}
		p = p[size:]
	}
	return false
}

func (c *connection) Lost(from flow.Side, loss flow.Loss, at flow.Moment) {
	defer c.guard()
	if c.now = at; loss.Clipped > 0 && c.skip != encrypted {
		c.doubt = fmt.Sprintf("the snap length of %d bytes cut its packets short; capture whole packets, with tcpdump -s 0", loss.Clipped)
	}
	c.gaps, c.lostBytes = c.gaps+1, c.lostBytes+loss.Bytes
	for _, r := range c.readers {
		r.lose(from, loss.Bytes)
	}
}

func (c *connection) Close(at flow.Moment) {
	c.tick(at, true)
	c.abandon()
	c.closed = true
	c.judge.retire(c.account)
}

func (c *connection) tick(at flow.Moment, closing bool) {
	defer c.guard()
	if c.now, c.ticked = at, at.Time; c.protocol != "" && c.readers != nil {
		c.readers[0].tick(closing)
	}
}

func (c *connection) since(then time.Time) time.Duration { return c.now.Time.Sub(then) }

// breach is what a check has found.
type breach struct {
	rule *rule
	// unproved makes it a warning.
	unproved                  bool
	message, expected, actual string
	frames                    []glimpse
	// at is now by default.
	at flow.Moment
}

// raise returns nil if the breach is not reported.
func (c *connection) raise(b breach) *claim {
	switch {
	case b.rule.binds == server && c.judge.servesAll(), !c.hasRoom(b.rule.ID, !b.unproved):
		return nil
	case b.rule.binds == client && c.excused:
		c.leaveOut(b.rule.bit, "the client is conform itself, which breaks them on purpose to test the server")
		return nil
	case b.at == flow.Moment{}:
		b.at = c.now
	}
	party := b.rule.binds.String() + " " + c.address(b.rule.binds)
	if b.rule.binds == client && c.clientName != "" {
		party += fmt.Sprintf(" (%.80q)", c.clientName)
	}
	made := &claim{proved: !b.unproved, Finding: conformance.Finding{
		Rule: b.rule.ID, Requirement: b.rule.Requirement, Remedy: b.rule.remedy,
		Message: text.Clip(b.message, maxFindingText), Expected: b.expected, Actual: text.Clip(b.actual, maxFindingText),
		AtFault: party, Time: b.at.Time.UTC(), Packet: b.at.Packet, Frames: describe(b.frames),
	}}
	// JSON has no form for other years, and a damaged capture can have any.
	if year := made.Time.Year(); year < 1 || year > 9999 {
		made.Time = time.Time{}
	}
	if !c.admit(made) {
		return nil
	}
	if found := c.judge.options.Found; found != nil {
		found(c.name(), made.Finding, b.unproved)
	}
	return made
}
