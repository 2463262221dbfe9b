package xdcrgen

import (
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/fuzz/internal/generate"
)

func (m *model) replicate(d *generate.Draft) {
	filter := func() bool { return d.Uses("filters") && d.OneIn(3) }
	m.settings = xdcr.Replicate{FilterBinary: filter(), FilterDeletion: filter(), FilterExpiration: filter(), BypassExpiry: filter()}
	if d.Uses("expression") && d.OneIn(3) {
		m.settings.KeyPrefix = generate.Pick(d, plainKeys...)
	}
	if len(m.collections) > 1 && d.Uses("mapping") {
		m.settings.Map = m.mapping(d)
		m.settings.PeerOrder = generate.Pick(d, "", "", "pull-first", "push-first")
		m.settings.SkipPull = m.buckets.Nodes > 1 && d.Uses("skip-pull") && d.OneIn(2)
	} else {
		m.settings.TwoWay = d.OneIn(2)
	}
	if m.buckets.Versioning {
		m.settings.Mobile = d.OneIn(2)
		m.settings.AbsentKey = generate.Pick(d, "", "", "add", "set")
	}
	d.Add(m.settings)
}

// mapping draws some of the collections, now and then with their names crossed.
func (m *model) mapping(d *generate.Draft) (pairs []xdcr.Mapping) {
	var shift int
	if d.Uses("rename") {
		shift = d.Small(0, len(m.collections)-1)
	}
	kept := d.Below(len(m.collections))
	for i, from := range m.collections {
		if i == kept || d.OneIn(2) {
			pairs = append(pairs, xdcr.Mapping{From: from, To: m.collections[(i+shift)%len(m.collections)]})
		}
	}
	return pairs
}

// passes reports whether the mapping and the expression let a document through.
func (m *model) passes(place xdcr.Place) bool {
	mapped := m.settings.Map == nil || slices.ContainsFunc(m.settings.Map, func(pair xdcr.Mapping) bool { return pair.From == place.Collection })
	return mapped && strings.HasPrefix(place.Key, m.settings.KeyPrefix)
}

func (m *model) changeMap(d *generate.Draft) { m.reconfigure(d, xdcr.Change{Map: m.mapping(d)}) }

func (m *model) changeFilter(d *generate.Draft) {
	var step xdcr.Change
	switch choice := d.Below(9); {
	case choice == 7 && m.buckets.Versioning:
		step.Mobile = new(!m.settings.Mobile)
	case choice >= 7 && m.settings.SkipPull:
		step.SkipPull = new(false)
	case choice < 2:
		step.FilterBinary = new(!m.settings.FilterBinary)
	case choice == 2:
		step.FilterDeletion = new(!m.settings.FilterDeletion)
	case choice == 3:
		step.FilterExpiration = new(!m.settings.FilterExpiration)
	case choice == 4:
		step.BypassExpiry = new(!m.settings.BypassExpiry)
	default:
		step.KeyPrefix = generate.Pick(d, xdcr.AnyKey, generate.Pick(d, plainKeys...))
	}
	m.reconfigure(d, step)
}

// turnOver drops a collection, creates a dropped one, or does both.
func (m *model) turnOver(d *generate.Draft) {
	name := generate.Pick(d, m.buckets.Collections...)
	if !d.Add(xdcr.DropCollection{Name: name}) || d.OneIn(2) {
		m.reconfigure(d, xdcr.CreateCollection{Name: name})
	}
}

// reconfigure takes a step that the replicator has to act on. It may find the
// replication drained or paused, and be left to take effect or be interrupted.
func (m *model) reconfigure(d *generate.Draft, step conformance.Step) {
	if !m.paused && d.OneIn(3) {
		m.settle(d)
	}
	inPause := d.Uses("paused-changes") && d.OneIn(2) && d.Add(xdcr.Pause{})
	accepted := d.Add(step)
	if change, ok := step.(xdcr.Change); ok && accepted {
		m.settings = m.settings.After(change)
	}
	if inPause {
		m.resume(d)
	}
	if accepted && d.Uses("interruptions") && d.OneIn(2) {
		generate.Pick(d, (*model).restart, (*model).failover, (*model).pause)(m, d)
	}
	if accepted && !m.paused && d.OneIn(2) {
		m.settle(d)
	}
}
