package passive

import (
	"fmt"
	"hash/maphash"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// A resend may cross a reply, or a few on a slow machine.
const resendRounds = 3

type xdcrMemory struct {
	flights recent[flightID, *flight]
	// lookedUp has the order of the latest lookup of a key, by its hash.
	lookedUp recent[uint64, uint64]
}

// A replicator resends a write under its opaque. One that it replays after a
// restart or a rollback has another, or another connection.
type flightID struct {
	connection int
	opaque     uint32
}

// flight is a with-meta write that has not succeeded.
type flight struct {
	key, version uint64
	locking      bool
	// open counts its copies that await a reply, and rounds those sent after a refusal.
	open, rounds int
	refusal      memd.StatusCode
	trail        []glimpse
}

// replication is the XDCR side of a connection.
type replication struct{ unanswered int }

func (m *memcached) replicate(sender role, frame *mcbp.Frame) {
	j, isResponse := m.judge, frame.Magic.IsResponse()
	switch {
	case isResponse != (sender == server):
	case !mcbp.IsMetaWrite(frame.Opcode):
		if !isResponse {
			j.lookedUp.put(maphash.Bytes(j.seed, frame.Key), j.order)
		}
	case isResponse && m.replication != nil:
		m.writeAnswered(frame)
	case !isResponse:
		if m.replication == nil && m.feed == nil {
			m.protocol, m.skip, m.exercised = "xdcr", "", 0
		}
		if m.replication == nil {
			m.replication = new(replication)
		}
		m.write(frame)
	}
}

func (m *memcached) write(frame *mcbp.Frame) {
	j, id := m.judge, flightID{m.number, frame.Opaque}
	m.replication.unanswered++
	m.checkWrite(frame)
	key := maphash.Bytes(j.seed, frame.Key)
	version := maphash.Bytes(j.seed, frame.Extras) ^ frame.CAS ^ uint64(frame.Opcode)
	f := j.flights.get(id)
	if f == nil || f.key != key || f.version != version {
		f = &flight{key: key, version: version, locking: frame.Opcode == mcbp.CmdAddMeta || frame.CAS != 0}
		j.flights.put(id, f)
	}
	// A locking write may be sent again once the document has been looked up.
	if f.refusal != 0 && f.locking && j.lookedUp.get(key) > f.trail[len(f.trail)-1].order {
		f.refusal, f.rounds, f.trail = 0, 0, nil
	}
	f.remember(m.glimpse(client, frame.Raw))
	if f.open++; f.refusal == 0 || f.open > 1 {
		return
	}
	if f.rounds++; f.rounds == resendRounds {
		m.reportResends(f, frame)
	}
}

func (f *flight) remember(g glimpse) {
	f.trail = append(f.trail[max(0, len(f.trail)+1-trailFrames):], g)
}

func (m *memcached) reportResends(f *flight, write *mcbp.Frame) {
	key := write.Key
	if _, bare, err := mcbp.SplitKey(key); err == nil && (m.greeted && m.terms.Collections || !m.greeted && key[0] < ' ') {
		key = bare
	}
	what := fmt.Sprintf("vbucket %d: the replicator keeps resending %s of %.80q after ", write.VBucket, mcbp.OpcodeName(write.Opcode), key)
	b := breach{rule: conflictReply, actual: fmt.Sprintf("the same write %d more times", f.rounds), frames: f.trail}
	conflict := map[memd.StatusCode]string{memd.StatusKeyExists: "EEXISTS", memd.StatusKeyNotFound: "ENOENT"}[f.refusal]
	switch {
	case conflict == "":
		// A new map may have named the same node.
		b.rule, b.unproved, b.message, b.expected = errorStatusObeyed, true, what+mcbp.StatusName(f.refusal), "no write until there is a new map or manifest"
	case f.locking:
		// The lookup goes over another connection, which may not be seen.
		b.unproved = !m.judge.servesAll() && m.judge.lookedUp.young == nil
		b.message, b.expected = what+conflict+", with no new lookup", "a new lookup, and a write only if the document still wins"
	default:
		b.message, b.expected = what+conflict+", which is final for a write with no lock", "a conflict counted as lost, and no more writes"
	}
	m.raise(b)
}

func (m *memcached) checkWrite(frame *mcbp.Frame) {
	if !m.greeted || m.features == nil {
		m.leaveOut(wellFormedWrite.bit, "the connection's HELLO is not in the capture")
		return
	}
	m.exercised |= wellFormedWrite.bit
	_, err := mcbp.ParseWithMeta(frame.Extras)
	var flaw string
	switch {
	case err != nil:
		flaw = "has extras of the wrong size"
	case frame.Datatype.Has(mcbp.Xattrs) && !m.has(memd.FeatureXattr):
		flaw = "uses xattrs, which its connection has not negotiated"
	case frame.Datatype.Has(mcbp.Snappy) && !m.has(memd.FeatureSnappy) && !m.has(memd.FeatureSnappyEverywhere):
		flaw = "uses snappy, which its connection has not negotiated"
	case frame.Datatype.Has(mcbp.JSON) && !m.has(memd.FeatureJSON):
		flaw = "uses the JSON datatype, which its connection has not negotiated"
	default:
		return
	}
	m.raise(breach{
		rule: wellFormedWrite, message: fmt.Sprintf("vbucket %d: %s %s", frame.VBucket, mcbp.OpcodeName(frame.Opcode), flaw),
		expected: "only what HELLO granted, and 24 to 30 bytes of extras", actual: mcbp.Describe(frame.Raw), frames: []glimpse{m.glimpse(client, frame.Raw)},
	})
}

func (m *memcached) writeAnswered(frame *mcbp.Frame) {
	if m.replication.unanswered--; m.replication.unanswered < 0 && !m.lossy[client] {
		m.replication.unanswered = 0
		m.raise(breach{
			rule: wellFormedReply, message: "a reply answers no write", expected: "one reply for each request",
			actual: mcbp.Describe(frame.Raw), frames: []glimpse{m.glimpse(server, frame.Raw)},
		})
	}
	id := flightID{m.number, frame.Opaque}
	f := m.judge.flights.get(id)
	if f == nil {
		return
	}
	// After a loss, no other copy can be counted on to be answered.
	if f.open = max(0, f.open-1); m.lossy[server] {
		f.open = 0
	}
	switch frame.Status {
	case memd.StatusSuccess:
		m.exercised |= conflictReply.bit
		m.judge.flights.remove(id)
		return
	case memd.StatusKeyExists, memd.StatusKeyNotFound:
		m.exercise(conflictReply)
	case memd.StatusNotMyVBucket, memd.StatusCollectionUnknown:
		m.exercise(errorStatusObeyed)
	default:
		f.refusal, f.rounds, f.trail = 0, 0, nil
		return
	}
	if f.refusal != frame.Status {
		f.refusal, f.rounds = frame.Status, 0
	}
	f.remember(m.glimpse(server, frame.Raw))
}
