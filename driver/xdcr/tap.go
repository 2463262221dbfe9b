package xdcr

import (
	"slices"
	"sync"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/tap"
)

// A replicator that floods the tap between two looks of the driver loses its
// trace, not the kit its memory.
const maxQueuedBytes = 64 << 20

// A node that lacks a vbucket says so each time it is asked. But the map has not
// really changed, so in the end it gives way.
const mostRedirects = 8

// The kinds of request that a trap can catch.
const (
	writes  = "write"
	lookups = "lookup"
	streams = "stream"
)

func requestKind(opcode memd.CmdCode) string {
	switch {
	case mcbp.IsMetaWrite(opcode):
		return writes
	case opcode == memd.CmdGetMeta || opcode == memd.CmdSubDocMultiLookup:
		return lookups
	case opcode == memd.CmdDcpStreamReq:
		return streams
	}
	return ""
}

// Tap sees the frames between replicators and buckets, keeps them for the
// driver, and springs the traps that a scenario has set. The zero value is
// ready, and it is safe for concurrent use.
type Tap struct {
	mu    sync.Mutex
	traps []*trap
	// doomed are the requests whose replies are to be lost.
	doomed []exchange
	// redirected counts the NOT_MY_VBUCKET replies to each write.
	redirected map[exchange]int
	seen       []sighting
	bytes      []byte
	// overflowed says that frames went unrecorded.
	overflowed bool
}

// trap acts on one kind of request about a key, or for a stream its vbucket.
type trap struct {
	key, request string
	vbucket      uint16
	verdict      tap.Verdict
	// onReply lets the request pass and loses its reply.
	onReply bool
	// left counts down to 0. It means nothing for a hold.
	left   int
	sprung bool
}

type exchange struct {
	connection int
	opaque     uint32
}

type sighting struct {
	link       xdcr.Link
	fromBucket bool
	verdict    tap.Verdict
	// released marks a held frame that has now gone on.
	released   bool
	start, end int
}

// Inspect decides on one whole frame, which it does not keep.
func (t *Tap) Inspect(link xdcr.Link, fromBucket bool, raw []byte) tap.Verdict {
	return t.inspect(sighting{link: link, fromBucket: fromBucket}, raw)
}

// Reinspect decides on a held request that Site.Release offers again.
func (t *Tap) Reinspect(link xdcr.Link, raw []byte) tap.Verdict {
	return t.inspect(sighting{link: link, released: true}, raw)
}

func (t *Tap) inspect(seen sighting, raw []byte) tap.Verdict {
	frame, err := mcbp.Decode(raw)
	if err != nil {
		return tap.Pass
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	var verdict tap.Verdict
	if seen.link.From == xdcr.Source && requestKind(frame.Opcode) != "" {
		verdict = t.decide(exchange{seen.link.Connection, frame.Opaque}, &frame)
	}
	if len(t.bytes) > maxQueuedBytes {
		t.overflowed = true
		return verdict
	}
	seen.verdict, seen.start = verdict, len(t.bytes)
	t.bytes = append(t.bytes, frame.Redacted()...)
	seen.end = len(t.bytes)
	t.seen = append(t.seen, seen)
	return verdict
}

func (t *Tap) decide(id exchange, frame *mcbp.Frame) tap.Verdict {
	if frame.Magic.IsResponse() {
		at := slices.Index(t.doomed, id)
		if at < 0 {
			return tap.Pass
		}
		t.doomed = slices.Delete(t.doomed, at, at+1)
		return tap.Drop
	}
	redirect := tap.Refuse(memd.StatusNotMyVBucket)
	if times := t.redirected[id]; times > 0 && times < mostRedirects {
		t.redirected[id]++
		return redirect
	}
	// What has no key matches no trap for one.
	_, key, _ := mcbp.SplitKey(frame.Key)
	for _, trap := range t.traps {
		aimed := trap.key == string(key) || trap.request == streams && trap.vbucket == frame.VBucket
		if !aimed || trap.request != requestKind(frame.Opcode) || trap.left == 0 && trap.verdict != tap.Hold {
			continue
		}
		if trap.verdict == redirect && trap.request == writes {
			if t.redirected == nil {
				t.redirected = map[exchange]int{}
			}
			t.redirected[id] = 1
		}
		trap.sprung, trap.left = true, max(trap.left-1, 0)
		if trap.onReply {
			t.doomed = append(t.doomed, id)
		}
		return trap.verdict
	}
	return tap.Pass
}

func (t *Tap) set(trap *trap) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.traps = append(t.traps, trap)
}

// holding reports whether a hold has caught a write of a key.
func (t *Tap) holding(key string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.traps, func(trap *trap) bool { return trap.key == key && isHold(trap) && trap.sprung })
}

func isHold(trap *trap) bool { return trap.verdict == tap.Hold }

// remove takes out the traps that match, and returns them.
func (t *Tap) remove(matches func(*trap) bool) (removed []*trap) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.traps = slices.DeleteFunc(t.traps, func(trap *trap) bool {
		if matches(trap) {
			removed = append(removed, trap)
		}
		return matches(trap)
	})
	return removed
}

// drain hands over the frames seen since the last call, oldest first, and
// reports whether those were all.
func (t *Tap) drain(visit func(seen sighting, raw []byte)) (complete bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, seen := range t.seen {
		visit(seen, t.bytes[seen.start:seen.end])
	}
	t.seen, t.bytes = t.seen[:0], t.bytes[:0]
	return !t.overflowed
}
