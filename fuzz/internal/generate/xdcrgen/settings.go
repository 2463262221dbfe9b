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
	if d.Uses("expression") && d.OneIn(4) {
		m.settings.Having = generate.Pick(d, "tag", "xattr")
	}
	m.settings.SkipRestream = d.Uses("expression") && d.OneIn(4)
	if d.Uses("tuning") {
		m.settings.Compression = generate.Pick(d, "", "auto", "auto", "none")
		m.settings.Threshold = generate.Maybe(d, 2, threshold(d))
		m.settings.Narrow, m.settings.Throttled = d.OneIn(3), d.OneIn(6)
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

func threshold(d *generate.Draft) *uint32 { return new(generate.Pick[uint32](d, 0, 0, 1<<12, 20<<20)) }

// mapping draws some of the collections, now and then with their names crossed.
func (m *model) mapping(d *generate.Draft) (pairs []xdcr.Mapping) {
	if d.Uses("scope-rule") && d.OneIn(3) {
		pairs = []xdcr.Mapping{{From: xdcr.WholeScope, To: xdcr.WholeScope}}
		for _, name := range m.collections {
			if d.OneIn(3) {
				pairs = append(pairs, xdcr.Mapping{From: name, To: xdcr.Nowhere})
			}
		}
		return pairs
	}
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
	to, mapped := place.Collection, m.settings.Map == nil || m.settings.Map[0].From == xdcr.WholeScope
	if at := slices.IndexFunc(m.settings.Map, func(pair xdcr.Mapping) bool { return pair.From == place.Collection }); at >= 0 {
		to, mapped = m.settings.Map[at].To, m.settings.Map[at].To != xdcr.Nowhere
	}
	return mapped && !slices.Contains(m.dropped, to) && !strings.HasPrefix(place.Key, "_") && strings.HasPrefix(place.Key, m.settings.KeyPrefix)
}

func (m *model) changeMap(d *generate.Draft) { m.reconfigure(d, xdcr.Change{Map: m.mapping(d)}) }

func (m *model) changeFilter(d *generate.Draft) {
	var step xdcr.Change
	switch choice := d.Below(12); {
	case choice == 11:
		step.Threshold = threshold(d)
	case choice == 10:
		step.Having = generate.Pick(d, "tag", "xattr", "any")
	case choice == 9:
		step.KeyPrefix, step.SkipRestream = generate.Pick(d, xdcr.AnyKey, "a"), new(!m.settings.SkipRestream)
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

// turnOver drops a collection, creates a dropped one, or does both, on either side.
func (m *model) turnOver(d *generate.Draft) {
	name := generate.Pick(d, m.buckets.Collections...)
	switch {
	case d.OneIn(4):
		m.reconfigure(d, xdcr.RenewCollection{Name: name})
	case !d.Add(xdcr.DropCollection{Name: name}) || d.OneIn(2):
		m.reconfigure(d, xdcr.CreateCollection{Name: name})
		m.dropped = slices.DeleteFunc(m.dropped, func(dropped string) bool { return dropped == name })
	default:
		m.dropped = append(m.dropped, name)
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
