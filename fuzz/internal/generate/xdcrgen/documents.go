package xdcrgen

import (
	"math"
	"strconv"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/fuzz/internal/generate"
)

var (
	plainKeys = []string{"a", "b", "c"}
	// Keys that a replicator treats apart, and near misses of those.
	specialKeys = []string{"_sync:seq", "_sync:att:1", "_txn:atr-0-#14", "_txn:atr-0", "_txn:client-record", "_txn:other"}
)

// place draws a document, mostly one that is in play already.
func (m *model) place(d *generate.Draft) xdcr.Place {
	place := xdcr.Place{Key: plainKeys[d.Small(0, len(plainKeys)-1)], Collection: generate.Pick(d, m.collections...)}
	switch {
	case len(m.written) > 0 && d.OneIn(2):
		place = generate.Pick(d, m.written...)
	case d.Uses("special-keys") && d.OneIn(6):
		place.Key = generate.Pick(d, specialKeys...)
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

func setAt(d *generate.Draft, place xdcr.Place) xdcr.Set {
	sometimes := func(feature string) bool { return d.Uses(feature) && d.OneIn(2) }
	step := xdcr.Set{
		Key: place.Key, In: in(place), On: place.Side,
		Binary: sometimes("binary"), Large: sometimes("large"), Expires: sometimes("expires"),
	}
	if sometimes("flags") {
		step.Flags = generate.Pick[uint32](d, 1, 1<<25, math.MaxUint32)
	}
	if sometimes("xattrs") {
		step.Xattrs = generate.Pick(d, []string{"user"}, []string{"txn"}, []string{"user", "txn"})
	}
	return step
}

func (m *model) delete(d *generate.Draft) { m.deleteAt(d, m.place(d)) }

func (*model) deleteAt(d *generate.Draft, place xdcr.Place) {
	d.Add(xdcr.Delete{Key: place.Key, In: in(place), On: place.Side})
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
	if place.Side = xdcr.Target; !d.OneIn(4) {
		m.add(d, setAt(d, place))
	}
	if d.Add(xdcr.Lock{Key: place.Key, In: in(place)}) {
		m.locked = append(m.locked, place)
	}
	if place.Side = xdcr.Source; d.OneIn(2) {
		m.touch(d, place)
	}
}
