package dcp

import (
	"errors"
	"fmt"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/internal/dcpform"
	"github.com/conform/conform/internal/mcbp"
)

type phase uint8

const (
	requested phase = iota
	refused
	flowing
	// A discarded stream was closed or replaced with no STREAM_END promised.
	// What it had queued may still arrive.
	discarded
	ended
)

// Position is what a correct consumer puts into its next stream request.
type Position struct {
	UUID, Seqno, SnapshotStart, SnapshotEnd uint64
	// Purge is the purge seqno that its first snapshot was read with, or 0.
	Purge uint64
}

// Outcome is what has become of a stream request so far.
type Outcome struct {
	Status   uint16
	Rollback uint64
	// Open says that the stream was accepted and has not ended.
	Open bool
	// End names the reason of its STREAM_END, if that has come.
	End string
	// RolledBack says that this end may stand for a rollback, which a server
	// sends as state-changed.
	RolledBack bool
	// Interrupted says that it names trouble of the server's, after which a
	// consumer asks again.
	Interrupted bool
	// Events counts the messages that had a seqno.
	Events int
}

// Feed judges what follows one stream request.
type Feed struct {
	judge      *Judge
	connection *Connection
	terms      *dcpform.Terms
	opaque     uint32
	id         uint16

	request        mcbp.StreamRequest
	end            uint64
	filter         filter
	presentedPurge uint64
	flaw           answer
	// These are the high seqnos of the vbucket and of the filter, and the purge
	// seqno, at the time of the request.
	requestedAt, filterHighThen, purgeThen uint64
	acceptedIn                             moment

	phase phase
	// These say what has been done to it since.
	closed, branched, historyLost, challenged bool

	// last is the highest seqno delivered. Through checked, every change has
	// been delivered or excused; next is where the ledger probably goes on.
	last, checked uint64
	next          int
	snapshot      dcpform.Snapshot
	// held has the newest version delivered of each subject, by its index.
	held   []version
	source source

	position Position
	outcome  Outcome
	saw      sighting
}

func newFeed(c *Connection, request *mcbp.Frame) *Feed {
	f := &Feed{judge: c.judge, connection: c, terms: &c.terms, opaque: request.Opaque, requestedAt: c.judge.high, purgeThen: c.judge.purge}
	f.flaw = f.read(request)
	f.end, f.filterHighThen = f.resolveEnd(), f.filter.high(&f.judge.ledger)
	f.last, f.checked = f.request.Start, f.request.Start
	f.position = Position{f.request.UUID, f.request.Start, f.request.SnapStart, f.request.SnapEnd, f.presentedPurge}
	return f
}

func (f *Feed) enter(next phase) {
	f.phase, f.outcome.Open = next, next == flowing
	switch c := f.connection; next {
	case flowing:
		c.open = append(c.open, f)
	case ended:
		c.open = slices.DeleteFunc(c.open, func(other *Feed) bool { return other == f })
	default:
	}
}

// Position returns where the stream's consumer stands.
func (f *Feed) Position() Position { return f.position }

// Outcome returns what has become of the request so far.
func (f *Feed) Outcome() Outcome { return f.outcome }

// sighting is a set of the kinds of message in sightingNames.
type sighting uint8

const (
	sawDiskMarker sighting = 1 << iota
	sawMemoryMarker
	sawMutation
	sawDeletion
	sawExpiration
	sawSystemEvent
	sawSeqnoAdvanced
	sawOSO
)

var sightingNames = []string{"disk-marker", "memory-marker", "mutation", "deletion", "expiration", "system-event", "seqno-advanced", "oso-snapshot"}

// Saw reports whether a kind of message has come, named as in Expect.
func (f *Feed) Saw(kind string) bool {
	at := slices.Index(sightingNames, kind)
	return at >= 0 && f.saw&(1<<at) != 0
}

func (f *Feed) String() string {
	if f.id == 0 {
		return "the stream"
	}
	return fmt.Sprintf("the stream with id %d", f.id)
}

func (f *Feed) message(frame *mcbp.Frame) {
	switch f.phase {
	case requested, refused:
		f.fail(requestIsolation, "sent a message without having been accepted", "nothing before a successful response", mcbp.Describe(frame.Raw))
	case ended:
		f.fail(cleanEnding, "went on after its STREAM_END", "nothing more", mcbp.Describe(frame.Raw))
	default:
		if err := f.dispatch(frame); err != nil {
			f.fail(negotiatedFormat, "sent a message in a form that was not agreed: "+err.Error(), "what the connection and the request negotiated", mcbp.Describe(frame.Raw))
		}
	}
}

// dispatch returns what is wrong with the form of a message.
func (f *Feed) dispatch(frame *mcbp.Frame) error {
	if err := dcpform.CheckEnvelope(frame, f.judge.number, f.id); err != nil {
		return err
	}
	switch frame.Opcode {
	case memd.CmdDcpMutation:
		return f.mutation(frame)
	case memd.CmdDcpDeletion, memd.CmdDcpExpiration:
		return f.deletion(frame)
	default:
	}
	hasValue := frame.Opcode == memd.CmdDcpEvent || frame.Opcode == memd.CmdDcpSnapshotMarker
	if frame.CAS != 0 || frame.Datatype != 0 || !hasValue && len(frame.Value) > 0 || frame.Opcode != memd.CmdDcpEvent && len(frame.Key) > 0 {
		return errors.New("it has a CAS, a datatype, a key or a value that its kind does not have")
	}
	switch frame.Opcode {
	case memd.CmdDcpSnapshotMarker:
		return f.marker(frame)
	case memd.CmdDcpStreamEnd:
		return f.streamEnd(frame)
	}
	if f.terms.Collections {
		switch frame.Opcode {
		case memd.CmdDcpEvent:
			return f.systemEvent(frame)
		case memd.CmdDcpSeqNoAdvanced:
			return f.seqnoAdvanced(frame)
		case memd.CmdDcpOsoSnapshot:
			return f.outOfOrder(frame)
		}
	}
	return fmt.Errorf("%s has no place on this connection", mcbp.OpcodeName(frame.Opcode))
}
