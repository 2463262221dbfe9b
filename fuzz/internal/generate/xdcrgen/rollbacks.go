package xdcrgen

import (
	"slices"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/fuzz/internal/generate"
)

// rewind purges or fails over the vbucket of a document, mostly one whose latest
// changes a checkpoint has covered or is about to miss.
func (m *model) rewind(d *generate.Draft) {
	if m.settings.TwoWay {
		return
	}
	place := m.place(d)
	place.Side = xdcr.Source
	if d.OneIn(2) {
		m.touch(d, place)
		m.settle(d)
	}
	if d.OneIn(2) {
		m.pauseNow(d)
	}
	m.setBack(d, place)
	if d.OneIn(2) {
		m.touch(d, place)
	}
}

func (m *model) setBack(d *generate.Draft, place xdcr.Place) {
	lose := generate.Pick(d, 0, 1, 1, 2, 3, 1000)
	switch d.Below(3) {
	case 0:
		m.bury(d, place)
		d.Add(xdcr.Purge{Key: place.Key})
	case 1:
		d.Add(xdcr.Promote{Key: place.Key, Lose: lose})
	default:
		// A running pipeline takes minutes to notice.
		if !d.OneIn(16) {
			m.pauseNow(d)
		}
		d.Add(xdcr.Promote{Key: place.Key, On: xdcr.Target, Lose: lose})
	}
}

// bury leaves a tombstone in a document's vbucket, and a write above it, since the
// newest item is never purged.
func (m *model) bury(d *generate.Draft, place xdcr.Place) {
	doomed := xdcr.Place{Key: place.Key, Collection: generate.Pick(d, m.collections...)}
	m.add(d, xdcr.Set{Key: doomed.Key, In: in(doomed)})
	m.deleteAt(d, doomed)
	m.add(d, m.passing(d, place))
}

// breakBackfill maps a collection that has documents, and changes the mapping again
// or sets their vbucket back when the backfill is partly done, or done.
func (m *model) breakBackfill(d *generate.Draft) {
	at := slices.IndexFunc(m.collections, func(name string) bool {
		return !slices.ContainsFunc(m.settings.Map, func(pair xdcr.Mapping) bool { return pair.From == name || pair.To == name })
	})
	if m.settings.Map == nil || at < 0 || m.settings.Map[0].From == xdcr.WholeScope {
		return
	}
	collection := m.collections[at]
	place := xdcr.Place{Collection: collection, Key: m.settings.KeyPrefix + "old"}
	old := m.passing(d, place)
	old.Count, old.Size = d.Between(4, 9), 0
	m.add(d, old)
	place = old.Places()[old.Count-1]
	// With a tombstone below the main stream's checkpoint, a purge rolls back the backfill alone.
	buried := d.OneIn(2)
	if buried {
		m.bury(d, place)
	}
	m.settle(d)
	midway := !d.OneIn(3) && d.Add(xdcr.Hold{Key: place.Key})
	change := xdcr.Change{Map: append(slices.Clone(m.settings.Map), xdcr.Mapping{From: collection, To: collection})}
	if d.Add(change) {
		m.settings = m.settings.After(change)
	}
	if midway {
		d.Add(xdcr.Await{Key: place.Key})
	} else {
		m.settle(d)
	}
	if midway && d.OneIn(3) {
		m.changeMap(d)
		return
	}
	m.pauseNow(d)
	if d.Add(xdcr.Release{}); buried {
		d.Add(xdcr.Purge{Key: place.Key})
	} else {
		m.setBack(d, place)
	}
}

// strand leaves a checkpoint in the middle of a snapshot that may span a failover.
func (m *model) strand(d *generate.Draft) {
	place, found := m.passingPlace(d)
	if !found || len(place.Key) > 200 {
		return
	}
	m.pauseNow(d)
	before := m.passing(d, place)
	before.Count, before.Size = d.Between(2, 6), 0
	m.add(d, before)
	if d.OneIn(2) {
		d.Add(xdcr.Promote{Key: place.Key})
	}
	m.add(d, m.passing(d, place))
	m.set(d)
	held := d.Add(xdcr.Hold{Key: place.Key})
	if m.resume(d); held && d.Add(xdcr.Await{Key: place.Key}) {
		m.pauseNow(d)
		d.Add(xdcr.Release{})
	}
}
