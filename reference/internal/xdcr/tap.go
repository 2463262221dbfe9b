package xdcr

import (
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// Link is the purpose of a connection.
type Link int

// A pipeline has one connection to the source, and two to each target node.
const (
	StreamLink Link = iota
	LookupLink
	WriteLink
)

// Frame is a message between the replicator and a bucket.
type Frame struct {
	// Node is where the replicator runs, and Peer the bucket's node.
	Node, Peer int
	Pipeline   Pipeline
	Link       Link
	// Connection is unique within the replication, as are opaques.
	Connection int
	FromBucket bool
	Bytes      []byte
}

// Tap sees every frame but those of handshakes and keep-alives, and decides its
// fate. It must neither keep the bytes nor call the replication.
type Tap func(Frame) Verdict

// Verdict is the fate of a frame.
type Verdict struct {
	action action
	status memd.StatusCode
}

type action int

const (
	pass action = iota
	hold
	drop
	cut
	refuse
)

var (
	// Pass delivers the frame.
	Pass = Verdict{action: pass}
	// Hold keeps it for Release, or until its connection closes. Later frames
	// overtake it, unless it comes from the source.
	Hold = Verdict{action: hold}
	// Drop loses it. On a stream's connection, which has no resends, that is Cut.
	Drop = Verdict{action: drop}
	// Cut loses it along with its connection.
	Cut = Verdict{action: cut}
)

// Refuse puts a reply with this status in the frame's place. A request is not
// delivered, and the tap sees the reply like any other.
func Refuse(status memd.StatusCode) Verdict { return Verdict{refuse, status} }

type heldFrame struct {
	link *link
	Frame
}

// Release asks again about each held frame, oldest first.
func (r *Replication) Release(decide Tap) {
	r.observe()
	held := r.held
	r.held = nil
	for _, h := range held {
		if h.link.lost {
			continue
		}
		if h.FromBucket {
			h.link.blocked = false
		}
		if !h.link.obey(decide(h.Frame), h.Frame) {
			continue
		}
		if h.FromBucket {
			h.link.queue = append(h.link.queue, queuedFrame{bytes: h.Bytes, seen: true})
		} else {
			h.link.pipe.Feed(h.Bytes)
		}
	}
}

// admit shows a frame to the tap, and reports whether to deliver it.
func (l *link) admit(raw []byte, fromBucket bool) bool {
	if l.r.Tap == nil {
		return true
	}
	frame := l.label
	frame.Bytes, frame.FromBucket = raw, fromBucket
	return l.obey(l.r.Tap(frame), frame)
}

// obey reports whether a verdict is to deliver a frame, and if not carries it out.
func (l *link) obey(verdict Verdict, frame Frame) bool {
	switch verdict.action {
	case hold:
		frame.Bytes = slices.Clone(frame.Bytes)
		l.r.held = append(l.r.held, heldFrame{l, frame})
		l.blocked = l.blocked || frame.FromBucket && frame.Link == StreamLink
	case refuse:
		// The replicator made the frame, or has split it off its connection.
		original, _ := mcbp.Decode(frame.Bytes)
		reply := original.Reply(verdict.status)
		l.queue = append(l.queue, queuedFrame{bytes: reply.Append(nil), seen: frame.FromBucket})
	case cut:
		l.close()
	case drop:
		if frame.Link == StreamLink {
			l.close()
		}
	}
	return verdict.action == pass
}
