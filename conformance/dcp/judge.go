package dcp

import (
	"fmt"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/mcbp"
)

// VBucket is what a vbucket's stats and failover log show.
type VBucket struct {
	// State is "active", "replica" or "dead".
	State       string
	High, Purge uint64
	// Log is the failover log as it is on the wire.
	Log []byte
	// Persistent says that the bucket is known to be on disk.
	Persistent bool
	// Borrowed says that the scenario would get another vbucket if it ran alone.
	Borrowed bool
}

// Judge holds the DCP connections to one vbucket against the rules. It must
// hear of each change before it sees a frame that the change caused. It
// allocates nothing for an event, and its memory follows the number of keys.
type Judge struct {
	history   *conformance.History
	profile   Capabilities
	number    uint16
	readPurge func() uint64

	persistent, borrowed bool

	ledger
	state    string
	purge    uint64
	log      mcbp.FailoverLog
	branches int

	// connections are the open ones among so many.
	connections []*Connection
	connected   int
}

// NewJudge starts from a vbucket that has no documents. Tombstones can be purged
// at any moment, so readPurge is asked for the purge seqno whenever a verdict
// hangs on it.
func NewJudge(history *conformance.History, profile Capabilities, number uint16, start VBucket, readPurge func() uint64) *Judge {
	defer conformance.Log(history, started{profile, number, start})()
	j := &Judge{history: history, profile: profile, number: number, ledger: newLedger(start.High), persistent: start.Persistent, borrowed: start.Borrowed}
	j.readPurge = func() uint64 { return history.Consult(readPurge) }
	j.adopt(start)
	return j
}

func (j *Judge) adopt(now VBucket) {
	// A log that does not parse is empty, and then matches no response.
	j.log, _ = mcbp.ParseFailoverLog(now.Log)
	j.state, j.purge = now.State, now.Purge
}

// Changed records the vbucket's next change.
func (j *Judge) Changed(change Change) {
	defer conformance.Log(j.history, changed{change})()
	if j.add(change); len(j.entries) < j.nextTrim {
		return
	}
	delivered := j.high
	j.eachOpenFeed(func(f *Feed) { delivered = min(delivered, f.checked) })
	j.trim(delivered)
}

// WasPrepared judges a durable write that has succeeded, by the vbucket's high
// seqno after it. It comes before the write's changes are recorded.
func (j *Judge) WasPrepared(change Change, high uint64) bool {
	defer conformance.Log(j.history, succeeded{change, high})()
	j.history.Exercise(durableWritePrepared)
	if high != j.high+1 {
		return true
	}
	j.history.Fail(durableWritePrepared, conformance.Finding{
		Message:  fmt.Sprintf("a durable %s succeeded without a prepare", change.Kind),
		Expected: fmt.Sprintf("a prepare of %s at seqno %d, and then its commit or abort", change.Name, high),
		Actual:   fmt.Sprintf("the %s itself at seqno %d", change.Kind, high),
		Frames: j.history.LatestFrames(2, func(frame conformance.Frame) bool {
			return len(frame.Bytes) > 1 && memd.CmdCode(frame.Bytes[1]) != memd.CmdStat
		}),
	})
	return false
}

// Purged records the vbucket's purge seqno.
func (j *Judge) Purged(through uint64) {
	defer conformance.Log(j.history, purged{through})()
	j.purge, j.highAtPurge = through, j.high
	j.checkPurge()
}

// purgedThrough reports whether the purge seqno has reached a seqno.
func (j *Judge) purgedThrough(seqno uint64) bool {
	if j.purge < seqno {
		// A mere question of the driver's can lead here, so this must be logged.
		j.Purged(j.readPurge())
	}
	return j.purge >= seqno
}

// Branched records a change of state or a failover. Both end every stream.
func (j *Judge) Branched(now VBucket) {
	defer conformance.Log(j.history, branched{now})()
	lost := now.High < j.high
	if lost {
		j.cut(now.High)
	}
	before := j.log
	if j.adopt(now); now.State == "active" {
		j.checkBranch(before)
	}
	j.branches++
	j.eachOpenFeed(func(f *Feed) {
		f.branched = true
		f.historyLost = f.historyLost || lost
	})
}

func (j *Judge) eachOpenFeed(visit func(*Feed)) {
	for _, connection := range j.connections {
		for _, stream := range connection.open {
			visit(stream)
		}
	}
}

// Seqno resolves a point that the scenario's vetter has accepted.
func (j *Judge) Seqno(point Point) uint64 {
	parsed, _ := point.parse()
	var seqno uint64
	switch parsed.key {
	case "", pointZero:
	case pointHigh:
		seqno = j.high
	case pointPurge:
		seqno = j.purge
	case pointMax:
		seqno = mcbp.NoEnd
	default:
		seqno = j.seqnoOf(parsed)
	}
	if parsed.offset < 0 {
		return seqno - min(seqno, uint64(-parsed.offset))
	}
	return seqno + min(mcbp.NoEnd-seqno, uint64(parsed.offset))
}

// Purgeable returns the newest tombstone that every server purges when told
// to, or 0. A collection's newest change may be kept.
func (j *Judge) Purgeable() uint64 {
	for _, e := range slices.Backward(j.entries) {
		if in := e.subject.collection; e.kind.isTombstone() && e.replacedAt == 0 && in.dropped == 0 && e.seqno < in.visible {
			return e.seqno
		}
	}
	return 0
}
