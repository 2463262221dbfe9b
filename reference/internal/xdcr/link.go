package xdcr

import (
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
)

// hello asks for snappy where documents travel, if they are to be compressed.
func (r *Replication) hello(purpose Link) mcbp.Frame {
	features := []memd.HelloFeature{memd.FeatureXattr, memd.FeatureXerror, memd.FeatureSelectBucket, memd.FeatureCollections}
	if r.settings.compresses() && (purpose == StreamLink || purpose == WriteLink && !r.Knobs.Has(snappyUnasked)) {
		features = append(features, memd.FeatureSnappy)
	}
	return mcbp.Frame{Opcode: memd.CmdHello, Key: []byte("xdcr"), Value: mcbp.AppendFeatures(nil, features...)}
}

// link is the replicator's end of one connection.
type link struct {
	r     *Replication
	label Frame
	pipe  wire.Session
	split mcbp.Splitter
	// handshakes counts the replies still to come before the connection is ready.
	handshakes int
	lost       bool

	// queue holds the frames that the tap released or made up.
	queue   []queuedFrame
	blocked bool
}

type queuedFrame struct {
	bytes []byte
	seen  bool
}

// dial connects and sends the whole handshake at once. Requests may follow
// straight away, since a server answers in order.
func (r *Replication) dial(bucket Bucket, label Frame, more ...mcbp.Frame) *link {
	r.lastConnection++
	label.Connection = r.lastConnection
	l := &link{r: r, label: label, pipe: bucket.Dial(label.Peer)}
	layout := bucket.Layout()
	handshake := r.readBuffer[:0]
	add := func(request mcbp.Frame) {
		handshake = request.Append(handshake)
		l.handshakes++
	}
	add(r.hello(label.Link))
	l.show(handshake, false)
	if layout.User != "" {
		add(mcbp.PlainLogin(layout.User, layout.Password))
	}
	add(mcbp.Frame{Opcode: memd.CmdSelectBucket, Key: []byte(layout.Name)})
	for _, request := range more {
		add(request)
	}
	l.pipe.Feed(handshake)
	return l
}

func (l *link) send(raw []byte) {
	if !l.lost && !l.pipe.Ended() && l.admit(raw, false) {
		l.pipe.Feed(raw)
	}
}

// receive returns the next frame, valid until the next call, or nil if there is
// none for now. Then the link may turn out to be lost.
func (l *link) receive() *mcbp.Frame {
	for !l.lost && !l.blocked {
		frame, seen := l.dequeue()
		if frame == nil {
			if frame = l.read(); frame == nil {
				return nil
			}
			if l.answerItself(frame) {
				continue
			}
		}
		if seen || l.admit(frame.Raw, true) {
			return frame
		}
	}
	return nil
}

func (l *link) dequeue() (frame *mcbp.Frame, seen bool) {
	if len(l.queue) == 0 {
		return nil, false
	}
	first := l.queue[0]
	l.queue = l.queue[1:]
	// Only whole frames are queued.
	decoded, _ := mcbp.Decode(first.bytes)
	return &decoded, first.seen
}

func (l *link) read() *mcbp.Frame {
	for {
		frame, err := l.split.Next()
		if frame != nil {
			return frame
		}
		n := 0
		if err == nil {
			n = l.pipe.Drain(l.r.readBuffer[:])
		}
		if n == 0 {
			if err != nil || l.pipe.Ended() {
				l.close()
			}
			return nil
		}
		l.split.Feed(l.r.readBuffer[:n])
	}
}

// answerItself deals with the frames that concern only the connection.
func (l *link) answerItself(frame *mcbp.Frame) bool {
	switch {
	// Only the handshake has no opaque. A proxy's refusal of a write may overtake it.
	case l.handshakes > 0 && frame.Opaque == 0:
		if l.handshakes--; frame.Opcode == memd.CmdHello {
			l.show(frame.Raw, true)
		}
		// An older server may lack a control, and the stream works without it.
		if frame.Status != memd.StatusSuccess && frame.Opcode != memd.CmdDcpControl {
			l.close()
		}
	case frame.Opcode == memd.CmdDcpNoop:
		reply := frame.Reply(memd.StatusSuccess)
		l.pipe.Feed(reply.Append(nil))
	default:
		return false
	}
	return true
}

func (l *link) close() {
	if !l.lost {
		l.lost = true
		l.pipe.Hangup()
		l.r.held = slices.DeleteFunc(l.r.held, func(h heldFrame) bool { return h.link == l })
	}
}
