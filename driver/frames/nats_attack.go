package frames

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/conform/conform/conformance/frames"
	"github.com/conform/conform/internal/natswire"
)

// natsAttacker is verbose, so that each +OK shows an operation which the server
// took, even one that the kit cannot read.
type natsAttacker struct {
	*natsConn
	// renegotiated says that it has sent a CONNECT, which may have ended that.
	renegotiated bool
}

func (d natsDialect) misbehave(ctx context.Context, anonymous bool) (attacker, error) {
	options := &natswire.ConnectOptions{Protocol: 1, Verbose: true, Headers: true, NoResponders: true, Name: "conform"}
	if anonymous {
		options = nil
	}
	c, err := d.dial(ctx, hostileName, strings.Replace(frames.Inbox, frames.Stream, d.Stream, 1), options)
	if err != nil {
		return nil, err
	}
	return &natsAttacker{natsConn: c}, nil
}

// natsTally holds what was sent in one write against what came back.
type natsTally struct {
	ending       ending
	renegotiated bool
	// Of the whole operations, so many earn a +OK, a PONG, or may change data.
	confirmable, pings, publishes int
	// awaited holds the reply subjects on which nothing has come yet.
	awaited []string
	// publishFollows the malformed bytes. A server that hangs up on those may still
	// run what it has read, and can no longer say so.
	publishFollows bool
	// reused says that a reply may be an earlier request's, since some get several.
	reused bool

	confirmed, accepted, refused int
	complained, hungUp           bool
	// reset says that it hung up in a way that can lose its last words.
	reset bool
}

func (a *natsAttacker) attack(ctx context.Context, pieces []frames.Piece) (answer frames.Answer, spent bool) {
	pieces = slices.Clone(pieces)
	// The name may straddle two pieces.
	rest := strings.ReplaceAll(string(joined(pieces)), frames.Stream, a.Stream)
	for i, piece := range pieces {
		pieces[i].Bytes, rest = rest[:len(piece.Bytes)], rest[len(piece.Bytes):]
		a.history.Sent(a.name, serverName, []byte(pieces[i].Bytes))
	}
	tally := natsTally{renegotiated: a.renegotiated}
	tally.expect(joined(pieces))
	a.renegotiated = tally.renegotiated
	for _, subject := range tally.awaited {
		tally.reused = tally.reused || a.replySubjects[subject]
		a.replySubjects[subject] = true
	}
	writePieces(a.conn, a.Clock.Now().Add(patience), pieces)
	if tally.ending == whole {
		a.send(natswire.Op{Kind: natswire.Ping})
		tally.pings++
	}
	// Malformed bytes are followed until the server hangs up.
	for deadline := a.Clock.Now().Add(quiet); tally.ending == malformed || tally.pings > 0 || len(tally.awaited) > 0; {
		op, err := a.next(ctx, deadline)
		if err != nil {
			if tally.hungUp = !isTimeout(err); tally.hungUp {
				tally.reset = !errors.Is(err, io.EOF)
				a.history.Note(serverName, "hung up")
			}
			break
		}
		tally.hear(op)
	}
	return tally.answer(), tally.ending != whole || tally.hungUp || tally.pings > 0
}

var laterPublish = regexp.MustCompile(`(?i)\nH?PUB`)

func (t *natsTally) expect(data []byte) {
	var parser natswire.Parser
	for parser.Feed(data); ; {
		op, ok, err := parser.Next()
		if !ok {
			t.ending = endingOf(err, parser.Pending())
			t.publishFollows = t.ending == malformed && laterPublish.Match(parser.Pending())
			return
		}
		switch op.Kind {
		case natswire.Ping:
			t.pings++
		case natswire.Pong:
		default:
			t.confirmable++
		}
		if t.renegotiated = t.renegotiated || op.Kind == natswire.Connect; op.Kind == natswire.Pub {
			t.publishes++
		}
		if op.Reply != "" {
			t.awaited = append(t.awaited, op.Reply)
		}
	}
}

func (t *natsTally) hear(op natswire.Op) {
	switch op.Kind {
	case natswire.OK:
		t.confirmed++
	case natswire.Pong:
		t.pings--
	case natswire.Err:
		t.complained = true
	default:
		if at := slices.Index(t.awaited, op.Subject); at >= 0 && op.SID == inboxSID {
			t.awaited = slices.Delete(t.awaited, at, at+1)
			t.hearReply(op)
		}
	}
}

func (t *natsTally) hearReply(op natswire.Op) {
	var reply natswire.Reply
	// A direct get's reply is a stored message, which may hold anything.
	if op.Header.Get(natswire.HeaderSequence) == "" {
		_ = json.Unmarshal(op.Payload, &reply)
	}
	switch {
	case reply.Error != nil && reply.Error.Status == http.StatusServiceUnavailable && reply.Error.Code != natswire.CodeStoreFailed:
		// A cluster in trouble may say so and still carry the request out.
	case reply.Error != nil || op.Header.Status() >= http.StatusBadRequest:
		t.refused++
	default:
		t.accepted++
	}
}

func (t *natsTally) answer() frames.Answer {
	readOtherwise := t.confirmed > t.confirmable || t.ending == malformed && (t.renegotiated || !t.hungUp || t.reset && !t.complained)
	rejected := t.complained || t.hungUp
	switch {
	case readOtherwise || t.reused || t.publishFollows:
		return frames.Unknown
	case t.complained && t.hungUp && t.confirmable <= 1 && t.confirmed+t.accepted == 0 && !t.renegotiated:
		return frames.Refused
	case t.accepted+t.refused < t.publishes:
		return frames.Unknown
	case t.accepted == 0 && (t.refused > 0 || rejected || t.ending == unfinished):
		return frames.Refused
	}
	return frames.Accepted
}
