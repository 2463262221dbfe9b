package inprocess

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	driver "github.com/conform/conform/driver/dcp"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/sweep"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/bucket"
)

// sweptDCP have the producer send every kind of frame in every layout. None has
// an expect step and none is compared with the reference, so only rules can fail.
// Only the last has a window, whose count would give away any frame that is lost.
var sweptDCP = []string{`set k flags=5 expires=true
set gone
delete gone
set binary binary=true
evict
connect legacy=true end-on-close=true noop=1
query failover-log
query seqnos
stream from=high+5
stream from=k to=0
stream
read
set later
read
listen 1500ms
close
close
query seqnos`, `create-scope s
create-collection a scope=s expires=true id=300
set a/k size=200 xattrs=both
set a/gone xattrs=both
delete a/gone
expire a/old
set other
evict
connect stream-ids=true expirations=true snappy=true xattrs=true oso=advanced purge-markers=true
stream some filter=a
read
stream all to=high
read
set a/late durable=abort
read
drop-collection a
drop-scope s`, `create-scope s
create-collection a scope=s
set a/k xattrs=user
connect flatbuffers=true datatype-only=true
stream scope=s
read
modify-collection a
query seqnos collection=a
drop-collection a
drop-scope s`, `set k count=2
connect buffer=50
stream
read exact=true`}

// heard is a frame that the consumer read: the nth on the connection that was
// dialled as such a number.
type heard struct {
	dial, nth int
	frame     *mcbp.Frame
}

// playTampered passes each of the server's frames through a function, and returns
// the verdict and what the consumer read.
func playTampered(t *testing.T, scenario *conformance.Scenario, tamper func(dial, nth int, raw []byte) []byte, trace bool) (verdict conformance.Verdict, frames []heard) {
	t.Helper()
	dials, dialOf, counts := 0, map[string]int{}, map[int]int{}
	trial := dcpTrial{version: bucket.Newest, alter: func(site *driver.Site, vbucket soleVBucket) {
		site.Target = redialed{vbucket, func() wire.Session {
			dials++
			dial, nth := dials, -1
			return &damaged{Session: vbucket.node.Trusted(), damage: func(frame *mcbp.Frame) ([]byte, bool) {
				nth++
				return tamper(dial, nth, slices.Clone(frame.Raw)), false
			}}
		}}
	}}
	if trace {
		trial.trace = func(seen conformance.Frame) {
			frame := new(must.Get(mcbp.Decode(seen.Bytes))).Clone()
			if frame.Opcode == memd.CmdHello {
				dialOf[seen.Client] = dials
			}
			if dial := dialOf[seen.Client]; seen.FromServer && seen.Client == "consumer" {
				frames = append(frames, heard{dial, counts[dial], frame})
				counts[dial]++
			}
		}
	}
	history, err := trial.play(t, scenario)
	if verdict = history.Judge(nil).Verdict; err != nil && verdict != conformance.Fail {
		verdict = conformance.Error
	}
	return verdict, frames
}

// edit is one change, and what it makes of the frames from its victim on.
type edit struct {
	change sweep.Change
	// replace has the bytes for the victim and, if there are two, for the frame after it.
	replace [][]byte
}

func TestEveryChangeToDCPIsAFindingOrAFreedom(t *testing.T) {
	t.Parallel()
	var tally sweep.Tally
	random := rand.New(rand.NewPCG(1, 2))
	for number, steps := range sweptDCP {
		scenario := parseDCP(t, steps)
		verdict, frames := playTampered(t, scenario, func(_, _ int, raw []byte) []byte { return raw }, true)
		if verdict != conformance.Pass {
			t.Fatalf("scenario %d, unchanged: %s", number, verdict)
		}
		for at, victim := range frames {
			for _, e := range slices.Concat(fieldEdits(victim.frame), moves(frames, at, random)) {
				if testing.Short() && random.IntN(20) > 0 {
					continue
				}
				verdict, _ := playTampered(t, scenario, func(dial, nth int, raw []byte) []byte {
					if i := nth - victim.nth; dial == victim.dial && i >= 0 && i < len(e.replace) {
						return e.replace[i]
					}
					return raw
				}, false)
				tally.Add(e.change, string(verdict), fmt.Sprintf("scenario %d, at %s", number, mcbp.Describe(victim.frame.Raw)))
			}
		}
	}
	check := tally.Check
	if testing.Short() {
		check = tally.Unexcused
	} else if missing := slices.DeleteFunc(slices.Clone(dcpMessages), func(kind string) bool { return slices.Contains(tally.Messages(), kind) }); len(missing) > 0 {
		t.Errorf("no scenario has the producer send %q", missing)
	}
	if err := check(must.Get(sweep.ReadFreedoms("../../docs/dcp.md"))); err != nil {
		t.Error(err)
	}
	t.Log(&tally)
}

// moves drops, repeats and reorders a frame, and puts before it another that the
// producer sends at some other point of the same stream or, for a reply, of any.
func moves(frames []heard, at int, random *rand.Rand) []edit {
	victim := frames[at].frame
	kind := kindOfFrame(victim)
	edits := []edit{
		{sweep.Change{Message: kind, What: sweep.Drop + outOfOrder(frames[:at+1], victim)}, [][]byte{nil}},
		{sweep.Change{Message: kind, What: sweep.Repeat}, [][]byte{slices.Concat(victim.Raw, victim.Raw)}},
	}
	if at+1 < len(frames) && frames[at+1].dial == frames[at].dial && frames[at+1].frame.Opaque == victim.Opaque {
		edits = append(edits, edit{sweep.Change{Message: kind, What: sweep.Reorder + outOfOrder(frames[:at+2], victim)}, [][]byte{nil, slices.Concat(frames[at+1].frame.Raw, victim.Raw)}})
	}
	inserted := map[string]bool{}
	for _, other := range random.Perm(len(frames)) {
		stray := frames[other].frame
		strayKind := kindOfFrame(stray)
		if other != at && !inserted[strayKind] && (stray.Opaque == victim.Opaque || stray.Opcode == memd.CmdDcpNoop || stray.Magic.IsResponse() && random.IntN(4) == 0) {
			inserted[strayKind] = true
			edits = append(edits, edit{sweep.Change{Message: strayKind, What: sweep.Insert}, [][]byte{slices.Concat(stray.Raw, victim.Raw)}})
		}
	}
	return edits
}

// outOfOrder names the condition of an event whose stream, after some frames, is
// inside an out-of-order snapshot.
func outOfOrder(frames []heard, victim *mcbp.Frame) string {
	edges := 0
	for _, earlier := range frames {
		if earlier.frame.Opcode == memd.CmdDcpOsoSnapshot && earlier.frame.Opaque == victim.Opaque {
			edges++
		}
	}
	if edges == 1 && mcbp.IsEvent(victim.Opcode) {
		return " (out of order)"
	}
	return ""
}
