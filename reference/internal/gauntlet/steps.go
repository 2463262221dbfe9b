package gauntlet

import (
	"bytes"
	"crypto/rand"
	"fmt"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/reference/internal/bucket"
)

const (
	// A large window is filled only by documents, and sees this many of each smaller message.
	mostMessages, mostEvents = 1024, 128
	mostFilledBytes          = 128 << 20
	unknownReason            = memd.StreamEndStatus(99)
)

// compressible is far smaller on the wire than it is once unpacked.
var compressible = bytes.Repeat([]byte("gauntlet "), 100)

// step is one provocation. The consumer catches up after each of its acts, and
// nothing else happens during one.
type step struct {
	name  string
	needs func(bucket.Follower) bool
	acts  []func(*run)
	// shut says that its acts pinch the window, and mayEnd that a consumer need not come back.
	shut, mayEnd bool
}

func do(name string, acts ...func(*run)) step { return step{name: name, acts: acts} }

func (s step) when(needs func(bucket.Follower) bool) step {
	s.needs = needs
	return s
}

func (s step) last() step {
	s.mayEnd = true
	return s
}

func collections(f bucket.Follower) bool { return f.Collections }
func everything(f bucket.Follower) bool  { return f.Collections && !f.Filtered }
func expirations(f bucket.Follower) bool { return f.Expirations }
func outOfOrder(f bucket.Follower) bool  { return f.OutOfOrder }
func window(f bucket.Follower) bool      { return f.Window > 0 }

var steps = []step{
	do("compressed values, a deletion and an early noop", func(r *run) { r.write(8); r.remove(false) }),
	{name: "a tiny window, and a noop while it is shut", needs: window, shut: true, acts: []func(*run){func(r *run) { r.bucket.Pinch(r.id, true); r.write(3) }}},

	cutAfter("a marker", memd.CmdDcpSnapshotMarker, func(r *run) { r.write(3) }),
	cutAfter("a mutation in mid-snapshot", memd.CmdDcpMutation, func(r *run) { r.write(3) }),
	cutAfter("a deletion", memd.CmdDcpDeletion, func(r *run) { r.remove(false); r.write(2) }),
	cutAfter("an expiration", memd.CmdDcpExpiration, func(r *run) { r.remove(true); r.write(2) }).when(expirations),
	cutAfter("a system event", memd.CmdDcpEvent, func(r *run) { r.event(); r.write(2) }).when(everything),
	cutAfter("a seqno-advanced", memd.CmdDcpSeqNoAdvanced, (*run).advance).when(collections),
	cutAfter("a stream end", memd.CmdDcpStreamEnd, func(r *run) { r.bucket.EndStreams(r.id, memd.StreamEndTooSlow) }),
	do("restarts after events without documents", (*run).advance, (*run).disconnect, (*run).advance, (*run).disconnect).when(collections),
	do("a temporary refusal", func(r *run) { r.bucket.RefuseOnce(r.id); r.disconnect() }),

	do("a cut in mid-snapshot, and a failover that loses its end", func(r *run) {
		r.write(3)
		r.remove(false)
		r.bucket.CutAfter(r.id, memd.CmdDcpMutation, 2, func() { r.bucket.Failover(r.id, 1) })
	}),
	do("a failover that loses nothing, more writes, and a cut", func(r *run) { r.bucket.Failover(r.id, 0) }, func(r *run) { r.write(3) }, (*run).disconnect),
	do("a lossy failover while away, and writes past the old position", func(r *run) { r.write(3) }, func(r *run) { r.disconnect(); r.bucket.Failover(r.id, 2); r.write(5) }),
	do("a lossy failover under the open stream", func(r *run) { r.write(3) }, func(r *run) { r.bucket.Failover(r.id, 2) }),
	do("two lossy failovers", func(r *run) { r.write(4) }, func(r *run) {
		r.bucket.Failover(r.id, 1)
		r.write(1)
		r.bucket.Failover(r.id, 3)
	}),
	do("a purge while away", func(r *run) { r.disconnect(); r.purge() }),
	do("a purge that overtakes the open stream", func(r *run) { r.bucket.DropCursors(r.id); r.purge() }),
	do("a history that it does not know, as in a recreated bucket", func(r *run) { r.disconnect(); r.bucket.ForgetHistory(r.id) }),
	cutOutOfOrder("inside an out-of-order snapshot", memd.CmdDcpMutation),
	cutOutOfOrder("after an out-of-order snapshot", memd.CmdDcpOsoSnapshot),

	end(memd.StreamEndStateChanged), end(memd.StreamEndTooSlow), end(memd.StreamEndBackfillFailed), end(mcbp.StreamEndRollback),

	fill("deletions and markers", mostMessages, func(r *run) { r.remove(false) }).when(window),
	fill("expirations", mostMessages, func(r *run) { r.remove(true) }).when(expirations),
	fill("seqno-advanced", mostMessages, (*run).advance).when(collections),
	fill("system events", mostEvents, (*run).event).when(everything),
	do("three windows' worth of documents", (*run).flood, (*run).flood, (*run).flood).when(window),

	end(unknownReason).last(), end(memd.StreamEndDisconnected).last(), end(mcbp.StreamEndLostPrivileges).last(),
	end(memd.StreamEndClosed).last(), end(memd.StreamEndOK).last(),
	do("the drop of its collection", (*run).dropFollowed).when(func(f bucket.Follower) bool { return f.Filtered }).last(),
}

func cutAfter(what string, opcode memd.CmdCode, cause func(*run)) step {
	return do("a cut after "+what, func(r *run) {
		r.bucket.CutAfter(r.id, opcode, 1, func() {})
		cause(r)
	})
}

// The keys that sort first are written last, so a position from among them is too high.
func cutOutOfOrder(where string, second memd.CmdCode) step {
	return do("a cut "+where, func(r *run) {
		r.disconnect()
		for _, name := range []string{"!c", "!b", "!a"} {
			r.bucket.Write(r.id, r.Collection, name, compressible, false)
		}
		r.bucket.ForgetHistory(r.id)
		r.bucket.CutAfter(r.id, second, 2, func() {})
	}).when(outOfOrder)
}

func end(reason memd.StreamEndStatus) step {
	return do("a stream end: "+mcbp.EndReasonName(reason), func(r *run) { r.bucket.EndStreams(r.id, reason) })
}

func fill(kind string, most int, one func(*run)) step {
	const smallestMessage = 32
	return do("a window's worth of "+kind, func(r *run) {
		for range min(most, r.Window/smallestMessage+1) {
			one(r)
			r.bucket.CloseCheckpoint(r.id)
		}
	})
}

func (r *run) disconnect() { r.bucket.DisconnectConsumers() }
func (r *run) advance()    { r.bucket.Abort(r.id, r.Collection) }

func (r *run) key() string { return fmt.Sprint("gauntlet-", r.written) }

func (r *run) write(documents int) {
	for range documents {
		r.written++
		r.bucket.Write(r.id, r.Collection, r.key(), compressible, false)
	}
}

// remove takes the document that was written first in its step, or a tombstone's place.
func (r *run) remove(expired bool) {
	r.bucket.Write(r.id, r.Collection, fmt.Sprint("gauntlet-", max(1, r.written-2)), nil, expired)
}

func (r *run) event() {
	if _, err := r.bucket.CreateScope("gauntlet"); err != nil {
		_ = r.bucket.DropScope("gauntlet") // It exists.
	}
}

func (r *run) purge() {
	r.write(3)
	r.remove(false)
	r.write(1)
	r.bucket.Purge(r.id)
	r.bucket.DropCheckpoints(r.id)
}

// flood overwrites one document, so that nothing large is left behind.
func (r *run) flood() {
	const documents = 16
	value := make([]byte, min(r.Window, mostFilledBytes)/documents+1)
	rand.Read(value)
	for range documents {
		r.bucket.Write(r.id, r.Collection, "gauntlet-large", value, false)
		r.bucket.CloseCheckpoint(r.id)
	}
}

func (r *run) dropFollowed() {
	for _, scope := range r.bucket.Manifest().Scopes {
		for _, collection := range scope.Collections {
			if uint32(collection.ID) == r.Collection {
				_ = r.bucket.DropCollection(scope.Name, collection.Name) // It has just been found.
				return
			}
		}
	}
}
