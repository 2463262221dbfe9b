package xdcr

import (
	"fmt"
	"strings"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/mcbp"
)

const (
	// A replicator that keeps asking must not exhaust the kit's memory.
	maxFlights = 1 << 19
	// A resend may cross a reply, or a few on a slow machine.
	mostRepeats = 3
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

// wire is what the judge knows from the frames.
type wire struct {
	// collections has each side's names by id. Without any, as in an old record,
	// and after frames were missed, a frame that fits nothing is passed over.
	collections [2]map[uint32]string
	incomplete  bool

	flights map[flightID]*flight
	// features are what each connection has asked for, and then been granted.
	features map[connectionID][]memd.HelloFeature
	tallies  [2]tally
	streams  streams
}

func newWire() wire {
	return wire{
		collections: [2]map[uint32]string{{}, {}}, flights: map[flightID]*flight{}, features: map[connectionID][]memd.HelloFeature{},
		streams: streams{open: map[flightID]*feed{}, received: map[seqnoID][]position{}},
	}
}

func (w *wire) strict() bool { return len(w.collections[Source]) > 0 && !w.incomplete }

type connectionID struct {
	from   Side
	number int
}

type flightID struct {
	connectionID
	opaque uint32
}

// flight is a lookup or a write that may still be answered.
type flight struct {
	record *record
	// version is nil for a lookup, and for a version that no step wrote.
	version *version
	opcode  memd.CmdCode
	// lock is the CAS in the header, and stored the one that a write carries.
	lock, stored uint64
	// paths are those of a lookup.
	paths []mcbp.LookupSpec
	// open counts the copies of the request that await a reply.
	open int
	// heard says that it had a reply, and done a final one, so that any more are duplicates.
	heard, done bool
}

func (f *flight) locking() bool { return f.opcode == mcbp.CmdAddMeta || f.lock != 0 }

// Named takes in the id that a collection has, from now on, on one side.
func (j *Judge) Named(side Side, collection string, id uint32) {
	defer conformance.Log(j.history, named{side, collection, id})()
	j.wire.collections[side][id] = collection
}

// MissedFrames says that some frames could not be shown.
func (j *Judge) MissedFrames() {
	defer conformance.Log(j.history, missedFrames{})()
	j.wire.incomplete = true
	j.history.Doubt("the replicator sent more frames than could be recorded")
}

// Frame takes in a frame between a replicator and a bucket.
func (j *Judge) Frame(link Link, frame *mcbp.Frame, fate Fate) {
	defer conformance.Log(j.history, tapped{link, frame.Raw, fate})()
	if len(j.wire.flights)+len(j.wire.features)+len(j.wire.streams.open)+len(j.wire.streams.received) >= maxFlights {
		j.history.Doubt("the replicator sent more requests than could be followed")
		j.wire = newWire()
	}
	x := exchange{Judge: j, frame: frame, link: link, fate: fate, id: flightID{connectionID{link.From, link.Connection}, frame.Opaque}}
	isLookup := frame.Opcode == memd.CmdGetMeta || frame.Opcode == memd.CmdSubDocMultiLookup
	switch {
	case frame.Opcode == memd.CmdHello:
		x.negotiate()
	case !isLookup && !mcbp.IsMetaWrite(frame.Opcode):
		x.checkHarmless()
		x.followStream()
	case frame.Magic.IsResponse():
		x.answered()
	case isLookup:
		x.lookUp()
	default:
		x.write()
	}
}

// exchange is one frame as it is being judged.
type exchange struct {
	*Judge
	frame *mcbp.Frame
	link  Link
	fate  Fate
	id    flightID
}

func (x exchange) glimpse() glimpse { return glimpseOf(x.link, x.frame, x.fate) }

// breaks reports a frame that is wrong in itself.
func (x exchange) breaks(rule *conformance.Rule, fault, expected string) {
	if !x.wire.strict() {
		return
	}
	what := mcbp.OpcodeName(x.frame.Opcode)
	if x.frame.Magic.IsResponse() {
		what = "the reply to " + what
	}
	x.history.Fail(rule, conformance.Finding{
		Message: fmt.Sprintf("%s %s", what, fault), Expected: expected, Actual: mcbp.Describe(x.frame.Raw), Frames: describe([]glimpse{x.glimpse()}),
	})
}
