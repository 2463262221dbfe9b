package bucket_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"
	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/reference/internal/bucket"
)

// oneKey is a client that works on a single key of a new bucket.
type oneKey struct {
	*rig
	client peer
}

func newOneKey(t *testing.T, lww bool, version bucket.Version) oneKey {
	r := newRig(t, bucket.Options{Version: version}, bucket.Spec{LWW: lww})
	return oneKey{r, r.connect(memd.FeatureXattr)}
}

func (k oneKey) call(request mcbp.Frame) *mcbp.Frame {
	request.Key = []byte("k")
	return k.client.call(request)
}

type metaWrite struct {
	opcode memd.CmdCode
	mcbp.WithMeta
	ifCAS  uint64
	xattrs []mcbp.Xattr
}

func (k oneKey) write(w metaWrite) memd.StatusCode {
	request := mcbp.Frame{Opcode: w.opcode, CAS: w.ifCAS, Extras: w.Append(nil), Value: mcbp.AppendXattrs(nil, w.xattrs)}
	if len(w.xattrs) > 0 {
		request.Datatype = mcbp.Xattrs
	}
	if w.opcode != memd.CmdDelMeta {
		request.Value = append(request.Value, `{"a":{"b":1}}`...)
	}
	return k.call(request).Status
}

func writeOf(opcode memd.CmdCode, rev, cas uint64) metaWrite {
	return metaWrite{opcode: opcode, WithMeta: mcbp.WithMeta{Rev: rev, CAS: cas}}
}

func (w metaWrite) with(options memd.SetMetaOption) metaWrite { w.Options |= options; return w }
func (w metaWrite) onlyIf(cas uint64) metaWrite               { w.ifCAS = cas; return w }
func (w metaWrite) flagged(flags uint32) metaWrite            { w.Flags = flags; return w }
func (w metaWrite) annotated() metaWrite {
	w.xattrs = []mcbp.Xattr{{Key: "_vv", Value: `{"src":"x"}`}, {Key: "_mou", Value: `1`}}
	return w
}

func TestWritesWithMeta(t *testing.T) {
	const (
		set, add, del       = memd.CmdSetMeta, mcbp.CmdAddMeta, memd.CmdDelMeta
		ok, exists, missing = memd.StatusSuccess, memd.StatusKeyExists, memd.StatusKeyNotFound
		invalid             = memd.StatusInvalidArgs
		lww, skip           = memd.UseLwwConflictResolution, memd.SkipConflictResolution
	)
	none, document, tombstone := metaWrite{}, writeOf(set, 5, 50), writeOf(del, 5, 50)
	for name, c := range map[string]struct {
		lww              bool
		stored, incoming metaWrite
		want             memd.StatusCode
	}{
		"delete of an absent key":           {false, none, tombstone, ok},
		"replay":                            {false, document, document, exists},
		"seqno puts the rev first":          {false, document, writeOf(set, 6, 1), ok},
		"seqno puts the CAS second":         {false, document, writeOf(set, 4, 99), exists},
		"lww puts the CAS first":            {true, document.with(lww), writeOf(set, 1, 51).with(lww), ok},
		"lww puts the rev second":           {true, document.with(lww), writeOf(set, 9, 49).with(lww), exists},
		"higher flags break a tie":          {false, document, document.flagged(1), ok},
		"but not for a delete":              {false, document, tombstone.flagged(1), exists},
		"xattrs break a full tie":           {false, document, document.annotated(), ok},
		"but only one way":                  {false, document.annotated(), document, exists},
		"a tombstone competes":              {false, tombstone, writeOf(set, 4, 99), exists},
		"a loser may skip resolution":       {false, document, writeOf(set, 1, 1).with(skip), ok},
		"add over a document":               {false, document, writeOf(add, 6, 60), exists},
		"add over a tombstone":              {false, tombstone, writeOf(add, 6, 60), ok},
		"precondition met":                  {false, document, writeOf(set, 6, 60).onlyIf(50), ok},
		"precondition missed":               {false, document, writeOf(set, 6, 60).onlyIf(49), exists},
		"precondition on nothing":           {false, none, document.onlyIf(49), missing},
		"precondition met by a tombstone":   {false, tombstone, writeOf(set, 6, 60).onlyIf(50), ok},
		"precondition missed by tombstone":  {false, tombstone, writeOf(set, 6, 60).onlyIf(49), missing},
		"lww without its option":            {true, none, document, invalid},
		"seqno with that option":            {false, none, document.with(lww), invalid},
		"a new CAS needs resolution off":    {false, none, document.with(memd.RegenerateCas), invalid},
		"a new CAS needs no option for lww": {true, none, document.with(memd.RegenerateCas | skip), ok},
		"a CAS from the far future":         {false, none, writeOf(set, 1, math.MaxInt64), mcbp.StatusCASInvalid},
	} {
		key := newOneKey(t, c.lww, 0)
		if c.stored.opcode != 0 && key.write(c.stored) != ok {
			t.Fatalf("%s: the first write failed", name)
		}
		if got := key.write(c.incoming); got != c.want {
			t.Errorf("%s: got %s, want %s", name, mcbp.StatusName(got), mcbp.StatusName(c.want))
		}
	}
}

func TestWinnerDoesNotDependOnOrder(t *testing.T) {
	outcome := func(lww bool, writes ...uint8) string {
		key := newOneKey(t, lww, 0)
		for _, bits := range writes {
			// One CAS and rev name one write, so they decide what kind it is.
			rev, cas := uint64(bits&3), uint64(1+bits>>2&3)
			w := writeOf(memd.CmdSetMeta, rev, cas).flagged(uint32(bits >> 4 & 1))
			if (rev+cas)%3 == 0 {
				w = writeOf(memd.CmdDelMeta, rev, cas)
			}
			if lww {
				w = w.with(memd.UseLwwConflictResolution)
			}
			key.write(w)
		}
		reply := key.call(mcbp.Frame{Opcode: memd.CmdGetMeta})
		return fmt.Sprintf("%d %x", reply.CAS, reply.Extras)
	}
	parameters := gopter.DefaultTestParametersWithSeed(1)
	parameters.MinSuccessfulTests = 300
	properties := gopter.NewProperties(parameters)
	properties.Property("three writes", prop.ForAll(func(lww bool, a, b, c uint8) bool {
		want := outcome(lww, a, b, c)
		return outcome(lww, c, b, a) == want && outcome(lww, b, c, a, b) == want
	}, gen.Bool(), gen.UInt8(), gen.UInt8(), gen.UInt8()))
	properties.TestingRun(t)
}

func TestLockHidesTheCASAndStopsWrites(t *testing.T) {
	key := newOneKey(t, false, 0)
	key.write(writeOf(memd.CmdSetMeta, 5, 50))
	lock := mcbp.Frame{Opcode: memd.CmdGetLocked, Extras: mcbp.Uint32(uint32(2))}
	check := func(what string, got, want memd.StatusCode) {
		t.Helper()
		if got != want {
			t.Errorf("%s: got %s, want %s", what, mcbp.StatusName(got), mcbp.StatusName(want))
		}
	}
	unlock := mcbp.Frame{Opcode: memd.CmdUnlockKey, CAS: key.call(lock).CAS}
	if cas := key.call(mcbp.Frame{Opcode: memd.CmdGetMeta}).CAS; cas != math.MaxUint64 {
		t.Errorf("GET_META shows CAS %d", cas)
	}
	check("a second lock", key.call(lock).Status, memd.StatusLocked)
	check("a loser", key.write(writeOf(memd.CmdSetMeta, 4, 40)), memd.StatusKeyExists)
	check("a winner", key.write(writeOf(memd.CmdSetMeta, 6, 60)), memd.StatusLocked)
	check("unlock with the old CAS", key.call(mcbp.Frame{Opcode: memd.CmdUnlockKey, CAS: 50}).Status, memd.StatusLocked)
	check("unlock", key.call(unlock).Status, memd.StatusSuccess)
	check("a second unlock", key.call(unlock).Status, memd.StatusNotLocked)
	check("a new lock", key.call(lock).Status, memd.StatusSuccess)
	key.sleep(2 * time.Second)
	check("a winner once it has run out", key.write(writeOf(memd.CmdSetMeta, 6, 60)), memd.StatusSuccess)
}

// lookUp renders the statuses in hex. Paths that start with _ or $ are xattrs.
func (k oneKey) lookUp(flags memd.SubdocDocFlag, paths ...string) string {
	request := mcbp.Frame{Opcode: memd.CmdSubDocMultiLookup, Extras: []byte{byte(flags)}}
	for _, path := range paths {
		spec := mcbp.LookupSpec{Op: memd.SubDocOpGet, Path: path}
		if strings.ContainsAny(path[:1], "_$") {
			spec.Flags = memd.SubdocFlagXattrPath
		}
		request.Value = spec.Append(request.Value)
	}
	reply := k.call(request)
	shown := fmt.Sprintf("%x", uint16(reply.Status))
	results, _ := mcbp.ParseLookupResults(reply.Value) // A refusal has none.
	for _, result := range results {
		shown += fmt.Sprintf(" %x:%s", uint16(result.Status), result.Value)
	}
	return shown
}

func TestALockRefusesLookupsBefore80(t *testing.T) {
	for version, want := range map[bucket.Version]string{bucket.V766: "9", bucket.V80: `0 0:"5"`} {
		key := newOneKey(t, false, version)
		key.write(writeOf(memd.CmdSetMeta, 5, 50))
		key.call(mcbp.Frame{Opcode: memd.CmdGetLocked, Extras: mcbp.Uint32(uint32(2))})
		if got := key.lookUp(0, "$document.revid"); got != want {
			t.Errorf("as %v: got %s, want %s", version, got, want)
		}
	}
}

func TestSubdocLookup(t *testing.T) {
	const deletedToo = memd.SubdocDocFlagAccessDeleted
	check := func(got, want string) {
		t.Helper()
		if got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	key := newOneKey(t, false, 0)
	check(key.lookUp(deletedToo, "_vv"), "1")
	key.write(writeOf(memd.CmdSetMeta, 5, 50).flagged(3).annotated())
	check(key.lookUp(0, "$document.revid", "$document.flags", "$document.datatype", "$XTOC", "_vv.src", "a.b"),
		`0 0:"5" 0:3 0:["json","xattr"] 0:["_vv","_mou"] 0:"x" 0:1`)
	check(key.lookUp(0, "_sync", "_mou.cas", "$document.none", "$none", "a[0]"), "cc c0: c1: c0: d1: c2:")
	key.write(writeOf(memd.CmdDelMeta, 6, 60).annotated())
	check(key.lookUp(0, "_vv"), "1")
	check(key.lookUp(deletedToo, "_vv", "$document.deleted"), `cd 0:{"src":"x"} 0:true`)
	check(key.lookUp(deletedToo, "_sync"), "d3 c0:")
	check(key.lookUp(deletedToo), "cb")
	check(newOneKey(t, false, bucket.V72).lookUp(0, "_vv", "_mou"), "cf")
}
