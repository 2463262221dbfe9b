package xdcr

import (
	"math"
	"reflect"
	"strconv"
	"testing"

	"github.com/couchbase/gocbcore/v10/memd"
	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"

	"github.com/conform/conform/internal/hlv"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
)

func newProperties(count int) *gopter.Properties {
	parameters := gopter.DefaultTestParametersWithSeed(1)
	parameters.MinSuccessfulTests, parameters.MaxSize = count, 30
	return gopter.NewProperties(parameters)
}

func TestEffectiveVector(t *testing.T) {
	at := func(source hlv.Source, cas uint64) hlv.Version { return hlv.Version{Source: source, CAS: cas} }
	fromA := hlv.Vector{CAS: 5, Current: at("a", 5), Previous: []hlv.Version{at("b", 2), at("c", 3)}}
	merge := hlv.Vector{CAS: 5, Current: at("a", 5), Merged: []hlv.Version{at("c", 4)}, Previous: []hlv.Version{at("c", 3)}}
	local := func(previous ...hlv.Version) hlv.Vector {
		return hlv.Vector{CAS: 9, Current: at("b", 9), Previous: previous}
	}
	for name, c := range map[string]struct {
		storedCAS uint64
		vv        []byte
		mou       importNote
		cas, rev  uint64
		vector    hlv.Vector
	}{
		"no vector":             {9, nil, importNote{}, 9, 7, local()},
		"unreadable vector":     {9, []byte("{"), importNote{}, 9, 7, local()},
		"as stamped":            {5, fromA.Encode(), importNote{}, 5, 7, fromA},
		"written since":         {9, fromA.Encode(), importNote{}, 9, 7, local(at("a", 5), at("c", 3))},
		"written since a merge": {9, merge.Encode(), importNote{}, 9, 7, local(at("c", 4))},
		"imported":              {9, fromA.Encode(), importNote{hlv.FormatCAS(9), "6"}, 5, 6, fromA},
		"written since import":  {9, fromA.Encode(), importNote{hlv.FormatCAS(8), "6"}, 9, 7, local(at("a", 5), at("c", 3))},
	} {
		got := versionOf(metadata{cas: c.storedCAS, rev: 7}, "b", string(c.vv), c.mou)
		if got.cas != c.cas || got.rev != c.rev || !reflect.DeepEqual(got.vector, c.vector) {
			t.Errorf("%s: got cas %d, rev %d, %+v; want %d, %d, %+v", name, got.cas, got.rev, got.vector, c.cas, c.rev, c.vector)
		}
	}
}

// written applies writes at the given sites, each with a later CAS.
func written(v hlv.Vector, sites []hlv.Source, firstCAS uint64) hlv.Vector {
	for i, site := range sites {
		v = advanced(v, hlv.Version{Source: site, CAS: firstCAS + uint64(i)})
	}
	return v
}

func TestVectorProperties(t *testing.T) {
	writesAt := func(sites ...any) gopter.Gen {
		return gen.SliceOf(gen.OneConstOf(sites...), reflect.TypeFor[hlv.Source]()).
			SuchThat(func(s []hlv.Source) bool { return len(s) > 0 })
	}
	a, b, c, d := hlv.Source("a"), hlv.Source("b"), hlv.Source("c"), hlv.Source("d")
	properties := newProperties(300)
	properties.Property("a descendant contains its ancestor, and not the reverse", prop.ForAll(func(first, later []hlv.Source) bool {
		ancestor := written(hlv.Vector{}, first, 1)
		descendant := written(ancestor, later, 1000)
		return contains(descendant, ancestor) && !contains(ancestor, descendant) && contains(ancestor, ancestor)
	}, writesAt(a, b, c, d), writesAt(a, b, c, d)))
	properties.Property("writes at different sites after a fork are concurrent", prop.ForAll(func(shared, left, right []hlv.Source) bool {
		fork := written(hlv.Vector{}, shared, 1)
		x, y := written(fork, left, 1000), written(fork, right, 2000)
		return concurrent(x, y) && concurrent(y, x)
	}, writesAt(a, b, c, d), writesAt(a, b), writesAt(c, d)))
	properties.Property("a stamped vector is its document's effective one in any bucket", prop.ForAll(func(sites []hlv.Source) bool {
		stamped := written(hlv.Vector{}, sites, 1)
		read := versionOf(metadata{cas: stamped.CAS}, "elsewhere", string(stamped.Encode()), importNote{})
		return !read.stale && string(read.vector.Encode()) == string(stamped.Encode())
	}, writesAt(a, b, c, d)))
	properties.TestingRun(t)
}

func TestPruningKeepsTheWindow(t *testing.T) {
	now := 2 * pruningWindow
	edge := hlv.Version{Source: "b", CAS: now - pruningWindow}
	got := pruned(hlv.Vector{CAS: now, Previous: []hlv.Version{{Source: "a", CAS: edge.CAS - 1}, edge}})
	if !reflect.DeepEqual(got.Previous, []hlv.Version{edge}) {
		t.Errorf("kept %v, want only %v", got.Previous, edge)
	}
}

// genMetadata draws from few values, so that ties are common.
func genMetadata() gopter.Gen {
	return gen.UInt32Range(0, 1<<8-1).Map(func(bits uint32) metadata {
		return metadata{
			cas: uint64(1 + bits&3), rev: uint64(1 + bits>>2&3), flags: bits >> 4 & 1, expiry: bits >> 5 & 1,
			deleted: bits>>6&1 == 1, hasXattrs: bits>>7 == 1,
		}
	})
}

func TestConflictResolutionProperties(t *testing.T) {
	properties := newProperties(3000)
	properties.Property("no two versions beat each other", prop.ForAll(func(a, b metadata, lww bool) bool {
		return !beats(a, b, lww) || !beats(b, a, lww)
	}, genMetadata(), genMetadata(), gen.Bool()))
	properties.Property("of two different writes one wins", prop.ForAll(func(a, b metadata, lww bool) bool {
		return a.cas == b.cas && a.rev == b.rev || beats(a, b, lww) || beats(b, a, lww)
	}, genMetadata(), genMetadata(), gen.Bool()))
	properties.TestingRun(t)
}

// offer writes a version with its metadata, and reports whether it was taken.
func (s *site) offer(address kv.Address, m metadata) bool {
	// Each expiry is far enough ahead for a document to stay alive.
	meta := mcbp.WithMeta{Flags: m.flags, Expiry: math.MaxInt32 + m.expiry, Rev: m.rev, CAS: m.cas}
	if s.bucket.Spec().LWW {
		meta.Options = memd.UseLwwConflictResolution
	}
	request := s.client(address).Request(memd.CmdSetMeta, address)
	if request.Extras = meta.Append(nil); m.deleted {
		request.Opcode = memd.CmdDelMeta
	}
	if m.hasXattrs {
		request.Datatype, request.Value = mcbp.Xattrs, mcbp.AppendXattrs(nil, []mcbp.Xattr{{Key: "_x", Value: "1"}})
	}
	reply, err := s.client(address).Do(s.rig.Context(), request, memd.StatusKeyExists)
	s.rig.check(err)
	return reply.Status == memd.StatusSuccess
}

func TestSourceForeseesTheTargetsVerdict(t *testing.T) {
	sites := map[bool]*site{false: newRig(t, rigOptions{}).b, true: newRig(t, rigOptions{lww: true}).b}
	keys := 0
	properties := newProperties(3000)
	properties.Property("a bucket takes exactly the versions that beat its own", prop.ForAll(func(incoming, stored metadata, lww bool) bool {
		keys++
		key := at(0, strconv.Itoa(keys))
		return sites[lww].offer(key, stored) && sites[lww].offer(key, incoming) == beats(incoming, stored, lww)
	}, genMetadata(), genMetadata(), gen.Bool()))
	properties.TestingRun(t)
}
