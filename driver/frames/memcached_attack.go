package frames

import (
	"context"
	"errors"
	"net"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/frames"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
)

// barrier is answered only once all that came before it has been.
var barrier = mcbp.Frame{Opcode: memd.CmdNoop, Opaque: 0xba221e25}

type memcachedAttacker struct {
	memcachedDialect
	conn   net.Conn
	client *kv.Client
}

func (d memcachedDialect) misbehave(ctx context.Context, anonymous bool) (attacker, error) {
	conn, err := d.Dial(ctx)
	if err != nil {
		return nil, err
	}
	a := &memcachedAttacker{d, conn, kv.New(conn, d.options(hostileName))}
	if !anonymous {
		if err := a.client.Open(ctx, d.Login); err != nil {
			a.close()
			return nil, err
		}
	}
	return a, nil
}

func (a *memcachedAttacker) close() { a.client.Close() }

// memcachedTally holds what was sent in one write against what came back.
type memcachedTally struct {
	ending ending
	// requests counts the whole frames.
	requests int

	accepted, refused, ambiguous int
	barrierPassed, hungUp        bool
}

func (a *memcachedAttacker) attack(ctx context.Context, pieces []frames.Piece) (answer frames.Answer, spent bool) {
	var tally memcachedTally
	if tally.expect(joined(pieces)); tally.ending == whole {
		pieces = append(pieces[:len(pieces):len(pieces)], frames.Piece{Bytes: string(barrier.Append(nil))})
	}
	for _, piece := range pieces {
		a.history.Sent(hostileName, serverName, []byte(piece.Bytes))
	}
	writePieces(a.conn, a.client.Deadline(), pieces)
	for deadline := a.Clock.Now().Add(quiet); tally.waiting(); {
		frame, err := a.client.Receive(ctx, deadline)
		if err != nil {
			if tally.hungUp = !errors.Is(err, kv.ErrTimeout); tally.hungUp {
				a.history.Note(serverName, "hung up")
			}
			break
		}
		tally.hear(frame)
	}
	return tally.answer(), !tally.barrierPassed
}

func (t *memcachedTally) expect(data []byte) {
	var splitter mcbp.Splitter
	for splitter.Feed(data); ; t.requests++ {
		if frame, err := splitter.Next(); frame == nil {
			t.ending = endingOf(err, splitter.Pending())
			return
		}
	}
}

func (t *memcachedTally) answers() int { return t.accepted + t.refused + t.ambiguous }

// waiting follows malformed bytes until the server hangs up.
func (t *memcachedTally) waiting() bool {
	if t.ending == unfinished {
		return t.answers() < t.requests
	}
	return !t.barrierPassed
}

func (t *memcachedTally) hear(frame *mcbp.Frame) {
	switch {
	case !frame.Magic.IsResponse(), frame.Opcode == memd.CmdStat && len(frame.Key) > 0:
	case frame.Opcode == barrier.Opcode && frame.Opaque == barrier.Opaque:
		t.barrierPassed = true
	case frame.Status == memd.StatusSuccess:
		t.accepted++
	case frame.Status == memd.StatusSyncWriteAmbiguous:
		t.ambiguous++
	default:
		t.refused++
	}
}

func (t *memcachedTally) answer() frames.Answer {
	// A server that hangs up on a later request may drop its answer to an earlier.
	alone := t.requests == 0 || t.requests == 1 && t.ending == whole
	answered := t.barrierPassed || t.answers() >= t.requests && (t.ending != malformed || t.hungUp)
	decided := answered || alone && t.hungUp
	switch {
	case t.ambiguous > 0 || !decided:
		return frames.Unknown
	case t.accepted > 0:
		return frames.Accepted
	}
	return frames.Refused
}
