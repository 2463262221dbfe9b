package xdcr

import (
	"fmt"
	"slices"
	"strings"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/mcbp"
)

const (
	// A replicator that keeps asking must not exhaust the kit's memory.
	maxFlights  = 1 << 19
	lookupsKept = 256
)

// Link is the connection that a replicator's frame travels on.
type Link struct {
	// From is the side that the replication starts from.
	From Side
	// Node is the replicator's node, if known, and Peer the bucket's.
	Node, Peer string
	// Backfill says that it is known to belong to the backfill pipeline.
	Backfill bool
	// Connection tells the connections of one replication apart.
	Connection int
}

// Parties names the two ends of the link in a history.
func (l Link) Parties() (client, server string) {
	client = "replicator"
	if l.From == Target {
		client = "reverse replicator"
	}
	return strings.TrimSpace(client + " " + l.Node), l.Peer
}

// Fate is what a scenario did to a frame.
type Fate uint8

// The fates of a frame. A request that is refused counts as delivered.
const (
	Delivered Fate = iota
	Held
	Lost
)

// setback is why the last attempt to write a version left it unsettled.
type setback struct {
	rule  *conformance.Rule
	cause string
}

type flightID struct {
	from       Side
	connection int
	opaque     uint32
}

// flight is a lookup or a write that may still be answered.
type flight struct {
	record *record
	// version is nil for a lookup, and for a version that no step wrote.
	version *version
	opcode  memd.CmdCode
	lock    uint64
	// done says that it had a final answer, so that any more are duplicates.
	done bool
}

func (f *flight) locking() bool { return f.opcode == mcbp.CmdAddMeta || f.lock != 0 }

// Frame takes in a frame between a replicator and a bucket.
func (j *Judge) Frame(link Link, frame *mcbp.Frame, fate Fate) {
	defer conformance.Log(j.history, tapped{link, frame.Raw, fate})()
	id := flightID{link.From, link.Connection, frame.Opaque}
	isLookup := frame.Opcode == memd.CmdGetMeta || frame.Opcode == memd.CmdSubDocMultiLookup
	switch {
	case frame.Opcode == memd.CmdDcpStreamReq && !frame.Magic.IsResponse() && link.Backfill:
		j.backfillRequested(link, frame)
	case !isLookup && !mcbp.IsMetaWrite(frame.Opcode):
	case frame.Magic.IsResponse():
		if f := j.flights[id]; f != nil && f.opcode == frame.Opcode && !f.done {
			f.record.remember(glimpseOf(link, frame, fate))
			j.answered(link.From, f, frame, fate)
		}
	default:
		j.requested(id, link, frame, fate)
	}
}

func (j *Judge) requested(id flightID, link Link, frame *mcbp.Frame, fate Fate) {
	_, key, err := mcbp.SplitKey(frame.Key)
	r := j.records[string(key)]
	if err != nil || r == nil {
		return
	}
	if len(j.flights) == maxFlights {
		j.history.Doubt("the replicator sent more requests than could be followed")
		clear(j.flights)
	}
	if link.From == Source {
		j.offered(r)
	}
	f := &flight{record: r, opcode: frame.Opcode, lock: frame.CAS}
	if !mcbp.IsMetaWrite(frame.Opcode) {
		r.remember(glimpseOf(link, frame, fate))
		r.lookedUp(link.From)
		j.flights[id] = f
		return
	}
	meta, err := mcbp.ParseWithMeta(frame.Extras)
	if err != nil {
		return
	}
	f.version = r.withCAS(meta.CAS, frame.Opcode == memd.CmdDelMeta, link.From)
	if earlier := j.flights[id]; earlier != nil && earlier.done && earlier.version == f.version && earlier.opcode == f.opcode && earlier.lock == f.lock {
		return
	}
	j.flights[id] = f
	r.remember(glimpseOf(link, frame, fate))
	j.checkOptions(link.From, string(key), f, meta.Options)
	if v := f.version; v != nil {
		v.held, v.setback = v.held || fate == Held, setback{}
		if fate == Lost {
			v.setback = setback{transientFailureRetried, "its write was lost on the way"}
		}
	}
}

func (r *record) lookedUp(from Side) {
	for _, v := range r.versions {
		if v.Side == from {
			v.awaitsLookup = false
		}
	}
}

// noteLookup keeps the lock that a reply offers. An error offers none.
func (r *record) noteLookup(from Side, reply *mcbp.Frame) {
	lock, seen := reply.CAS, r.lookups[from]
	if reply.Status == memd.StatusKeyNotFound {
		lock = 0
	} else if lock == 0 {
		return
	}
	if !slices.Contains(seen, lock) {
		r.lookups[from] = append(seen[max(0, len(seen)-lookupsKept):], lock)
	}
}

func (j *Judge) checkOptions(from Side, key string, f *flight, options memd.SetMetaOption) {
	write := func() string { return mcbp.OpcodeName(f.opcode) + " of " + key }
	shown := func() string { return fmt.Sprintf("options %#x, header CAS %d", uint32(options), f.lock) }
	j.history.Exercise(forceAcceptOnLWW)
	if forced := options&memd.UseLwwConflictResolution != 0; j.lww && !forced {
		j.fail(forceAcceptOnLWW, f.record, write()+" goes to an lww bucket without FORCE_ACCEPT", "option 0x02", shown())
	} else if !j.lww && forced {
		j.fail(forceAcceptOnLWW, f.record, write()+" goes to a seqno bucket with FORCE_ACCEPT", "no option 0x02", shown())
	}
	if options&(memd.SkipConflictResolution|memd.ForceMetaOp) != 0 {
		j.history.Exercise(winnerSurvives)
		if !slices.Contains(f.record.lookups[from], f.lock) {
			j.fail(winnerSurvives, f.record, write()+" skips conflict resolution without the lock from a lookup", "the CAS that a lookup saw in the header", shown())
		}
	}
	v := f.version
	if v == nil || v.Side != from || !v.isTombstone() {
		return
	}
	if marked := options&memd.IsExpiration != 0; v.Kind == expiration && !marked {
		j.fail(arrivesUnchanged, f.record, fmt.Sprintf("%s travels as a plain deletion", v), "option 0x10", shown())
	} else if marked && !f.record.mayExpire {
		j.fail(arrivesUnchanged, f.record, fmt.Sprintf("%s travels as an expiration", v), "no option 0x10", shown())
	}
}

func (j *Judge) answered(from Side, f *flight, reply *mcbp.Frame, fate Fate) {
	if !mcbp.IsMetaWrite(f.opcode) {
		f.record.noteLookup(from, reply)
		return
	}
	if reply.Status == memd.StatusNotMyVBucket {
		j.restarted()
	}
	v := f.version
	if v == nil || v.Side != from {
		return
	}
	v.answered = true
	conflict := reply.Status == memd.StatusKeyExists || reply.Status == memd.StatusKeyNotFound
	switch {
	case fate == Lost:
		v.landed = v.landed || reply.Status == memd.StatusSuccess
		v.setback = setback{transientFailureRetried, "the reply to its write was lost"}
	case reply.Status == memd.StatusSuccess:
		f.done, v.landed, v.setback = true, true, setback{}
	case conflict && f.locking():
		j.history.Exercise(conflictReplyHandled)
		f.done, v.awaitsLookup = true, true
		v.setback = setback{conflictReplyHandled, "it was given up when the lock of its write failed"}
	case conflict:
		f.done, v.setback = true, setback{}
		if reply.Status == memd.StatusKeyExists && !v.landed && v.rejection == nil {
			v.rejection = slices.Clone(v.record.trail)
		}
	case reply.Status != memd.StatusCollectionUnknown:
		j.history.Exercise(transientFailureRetried)
		v.setback = setback{transientFailureRetried, "its write was answered " + mcbp.StatusName(reply.Status)}
	}
}
