package xdcrgen

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/fuzz/internal/generate"
)

var (
	plainKeys = []string{"a", "b", "c"}
	// Keys that a replicator treats apart, and near misses of those.
	specialKeys = []string{"_sync:seq", "_sync:att:1", "_txn:atr-0-#14", "_txn:atr-0", "_txn:client-record", "_txn:other", "_txn:atr-1023-#f", "_txn:atr-1024-#f"}
	// With its collection's id, a key's length fills seven bits, or is the greatest.
	edgeKeys = []string{"aé中", strings.Repeat("a", 127), strings.Repeat("b", 246), strings.Repeat("c", 250)}
)

// place draws a document, mostly one that is in play already.
func (m *model) place(d *generate.Draft) xdcr.Place {
	place := xdcr.Place{Key: plainKeys[d.Small(0, len(plainKeys)-1)], Collection: generate.Pick(d, m.collections...)}
	switch {
	case len(m.written) > 0 && d.OneIn(2):
		place = generate.Pick(d, m.written...)
	case d.Uses("special-keys") && d.OneIn(6):
		place.Key = generate.Pick(d, specialKeys...)
	case d.Uses("edge-keys") && d.OneIn(10):
		place.Key = generate.Pick(d, edgeKeys...)
	}
	if place.Side = xdcr.Source; d.Uses("target-writes") && d.OneIn(3) {
		place.Side = xdcr.Target
	}
	return place
}

// in is a step's argument for a place's collection.
func in(place xdcr.Place) string {
	if place.Collection == xdcr.DefaultCollection {
		return ""
	}
	return place.Collection
}

func (m *model) set(d *generate.Draft) {
	step := setAt(d, m.place(d))
	if d.Uses("count") && d.OneIn(5) {
		step.Count = d.Small(2, 6)
	}
	m.add(d, step)
}

func (m *model) add(d *generate.Draft, step xdcr.Set) {
	if d.Uses("labels") {
		step.Value = "v" + strconv.Itoa(len(m.written)+1)
	}
	if d.Add(step) {
		m.written = append(m.written, step.Places()...)
	}
}

// setAt draws every trait of a document by itself, and leaves out those that do
// not go with an earlier one.
func setAt(d *generate.Draft, place xdcr.Place) xdcr.Set {
	sometimes := func(feature string) bool { return d.Uses(feature) && d.OneIn(2) }
	seldom := func(feature string) bool { return d.Uses(feature) && d.OneIn(5) }
	step := xdcr.Set{Key: place.Key, In: in(place), On: place.Side, Expires: sometimes("expires"), Compressed: seldom("compressed")}
	if sometimes("bodies") {
		step.Body = generate.Pick(d, "empty", "array", "number", "spaced", "repetitive", "repetitive")
	}
	if step.Body != "empty" && step.Body != "number" {
		step.Binary, step.Large, step.Tagged = sometimes("binary"), sometimes("large"), sometimes("expression")
		if !step.Large && seldom("sizes") {
			step.Size = size(d)
		}
	}
	if !step.Expires && seldom("expires") {
		step.Expiry = generate.Pick[uint32](d, math.MaxInt32, math.MaxInt32+1, math.MaxUint32)
	}
	if sometimes("flags") {
		step.Flags = generate.Pick[uint32](d, 1, 1<<25, math.MaxUint32)
	}
	if sometimes("xattrs") {
		step.Xattrs = xattrs(d)
	}
	if seldom("revisions") {
		step.Rev = generate.Pick[uint64](d, 9, 1<<8-1, 1<<16-1, 1<<32-1, 1<<32, 1<<47)
	}
	step.Durable = step.Xattrs == nil && step.Rev == 0 && seldom("durable")
	return step
}

// size lies at the default threshold, or where a length, a batch or a value has its limit.
func size(d *generate.Draft) int {
	switch {
	case d.OneIn(2000):
		return 20 << 20
	case d.OneIn(100):
		return 2<<20 + 1
	case d.OneIn(2):
		return d.Between(200, 260)
	}
	return generate.Pick(d, 1<<7, 1<<8, 1<<12, 10<<10, 1<<14, 1<<16) + d.Between(-1, 1)
}

// xattrs draws up to three, in any order.
func xattrs(d *generate.Draft) (names []string) {
	for range d.Between(1, 3) {
		name := generate.Pick(d, "user", "user", "txn", "txn", "system", "sync", "sync", "vector", "merged")
		if d.OneIn(40) {
			name = "long"
		}
		isVector := func(name string) bool { return name == "vector" || name == "merged" }
		if !slices.Contains(names, name) && (!isVector(name) || !slices.ContainsFunc(names, isVector)) {
			names = append(names, name)
		}
	}
	return names
}

func (m *model) delete(d *generate.Draft) { m.deleteAt(d, m.place(d)) }

func (*model) deleteAt(d *generate.Draft, place xdcr.Place) {
	d.Add(xdcr.Delete{Key: place.Key, In: in(place), On: place.Side, Durable: d.Uses("durable") && d.OneIn(5)})
}

func (m *model) expire(d *generate.Draft) {
	place := m.place(d)
	d.Add(xdcr.Expire{Key: place.Key, In: in(place), On: place.Side})
}

// touch changes a document in any way.
func (m *model) touch(d *generate.Draft, place xdcr.Place) {
	for range d.Small(1, 2) {
		m.add(d, setAt(d, place))
	}
	if d.OneIn(3) {
		m.deleteAt(d, place)
	}
}

// contest changes one document on both sides, in either order.
func (m *model) contest(d *generate.Draft) {
	place := m.place(d)
	place.Side = generate.Pick(d, xdcr.Source, xdcr.Target)
	m.touch(d, place)
	place.Side = place.Side.Other()
	m.touch(d, place)
}

// lock unlocks a document, or locks one and perhaps changes it on the source.
func (m *model) lock(d *generate.Draft) {
	if len(m.locked) > 0 && d.OneIn(2) {
		d.Add(xdcr.Unlock{Key: m.locked[0].Key, In: in(m.locked[0])})
		m.locked = m.locked[1:]
		return
	}
	place := m.place(d)
	place.Side = xdcr.Target
	m.add(d, setAt(d, place))
	if d.Add(xdcr.Lock{Key: place.Key, In: in(place)}) {
		m.locked = append(m.locked, place)
	}
	if place.Side = xdcr.Source; d.OneIn(2) {
		m.touch(d, place)
	}
}
