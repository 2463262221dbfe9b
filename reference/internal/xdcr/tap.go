package xdcr

import (
	"slices"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/tap"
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
// fate. It also sees the HELLO and its reply, which always pass. It must neither keep the bytes nor call the replication.
type Tap func(Frame) tap.Verdict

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

func (l *link) show(raw []byte, fromBucket bool) {
	if l.r.Tap != nil {
		frame := l.label
		frame.Bytes, frame.FromBucket = raw, fromBucket
		l.r.Tap(frame)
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
func (l *link) obey(verdict tap.Verdict, frame Frame) bool {
	switch status, refused := verdict.Refusal(); {
	case verdict == tap.Hold:
		frame.Bytes = slices.Clone(frame.Bytes)
		l.r.held = append(l.r.held, heldFrame{l, frame})
		l.blocked = l.blocked || frame.FromBucket && frame.Link == StreamLink
	case refused:
		// The replicator made the frame, or has split it off its connection.
		original, _ := mcbp.Decode(frame.Bytes)
		reply := original.Reply(status)
		l.queue = append(l.queue, queuedFrame{bytes: reply.Append(nil), seen: frame.FromBucket})
	case verdict == tap.Cut || verdict == tap.Drop && frame.Link == StreamLink:
		l.close()
	}
	return verdict == tap.Pass
}
