package dcp

import (
	"errors"
	"slices"
	"time"

	"github.com/conform/conform/conformance"
)

// The operations of a record: one for each way of telling the judge something,
// apart from a frame. Connections are numbered from 0.
type (
	started struct {
		Profile Capabilities
		Number  uint16
		VBucket VBucket
	}
	changed   struct{ Change Change }
	succeeded struct {
		Change Change
		High   uint64
	}
	purged   struct{ Through uint64 }
	branched struct{ VBucket VBucket }

	connected    struct{ Party string }
	disconnected struct{ Connection int }
	garbled      struct {
		Connection int
		Cause      string
	}
	outOfTurn garbled
	// unanswered is a request whose outcome is unknown.
	unanswered struct {
		Connection int
		Silence    time.Duration
	}
	hungUp    unanswered
	stillOpen unanswered
	stalled   struct{ Connection int }
	woke      struct{ Connection, Unacknowledged int }

	probed struct {
		Connection int
		Opaque     uint32
		InMemory   bool
	}
	caughtUp struct {
		Connection int
		Opaque     uint32
		Name       string
	}
)

func replay(history *conformance.History) []conformance.Handler {
	var j *Judge
	var c []*Connection
	return []conformance.Handler{
		conformance.On(func(op started) {
			j = NewJudge(history, op.Profile, op.Number, op.VBucket, func() uint64 { return j.purge })
		}),
		conformance.On(func(op changed) { j.Changed(op.Change) }),
		conformance.On(func(op succeeded) { j.WasPrepared(op.Change, op.High) }),
		conformance.On(func(op purged) { j.Purged(op.Through) }),
		conformance.On(func(op branched) { j.Branched(op.VBucket) }),
		conformance.On(func(op connected) { c = append(c, j.Connect(op.Party)) }),
		conformance.On(func(op disconnected) { c[op.Connection].Close() }),
		conformance.On(func(op garbled) { c[op.Connection].Garbled(errors.New(op.Cause)) }),
		conformance.On(func(op outOfTurn) { c[op.Connection].OutOfTurn(errors.New(op.Cause)) }),
		conformance.On(func(op unanswered) { c[op.Connection].Unanswered(op.Silence) }),
		conformance.On(func(op hungUp) { c[op.Connection].HungUp(op.Silence) }),
		conformance.On(func(op stillOpen) { c[op.Connection].StillOpen(op.Silence) }),
		conformance.On(func(op stalled) { c[op.Connection].Stalled() }),
		conformance.On(func(op woke) { c[op.Connection].Woke(op.Unacknowledged) }),
		conformance.On(func(op probed) { c[op.Connection].streams[op.Opaque].InMemory(op.InMemory) }),
		conformance.On(func(op caughtUp) { c[op.Connection].streams[op.Opaque].ObserveDocuments(op.Name) }),
		conformance.On(func(frame conformance.Frame) {
			// The writer's frames pass no judge.
			sent, received := history.Sent, history.Received
			for _, connection := range slices.Backward(c) {
				if connection.name == frame.Client {
					sent, received = connection.Sent, connection.Received
					break
				}
			}
			if frame.FromServer {
				received(frame.Client, frame.Server, frame.Bytes)
			} else {
				sent(frame.Client, frame.Server, frame.Bytes)
			}
		}),
	}
}
