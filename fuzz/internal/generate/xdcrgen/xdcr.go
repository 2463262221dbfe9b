// Package xdcrgen generates XDCR scenarios.
package xdcrgen

import (
	"slices"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/fuzz/internal/generate"
)

// Generator draws XDCR scenarios.
var Generator = generate.New(generate.Grammar[*model]{
	Protocol: xdcr.Protocol,
	Start:    start,
	MaxMoves: 24,
	Moves: []generate.Move[*model]{
		{Play: (*model).set, Weight: 6, Always: true},
		{Play: (*model).settle, Weight: 3, Always: true},
		{Play: (*model).delete, Weight: 2},
		{Play: (*model).expire},
		{Play: (*model).contest, Weight: 2},
		{Play: (*model).lock},
		{Play: (*model).changeFilter, Weight: 2},
		{Play: (*model).changeMap, Weight: 2},
		{Play: (*model).pause, Weight: 2},
		{Play: (*model).turnOver},
		{Play: (*model).hold, Weight: 2},
		{Play: (*model).refuse},
		{Play: (*model).lose},
		{Play: (*model).restart},
		{Play: (*model).failover},
		{Play: (*model).wait, Weight: 2},
	},
})

// model is a rough idea of the state.
type model struct {
	buckets  xdcr.Buckets
	settings xdcr.Replicate
	// collections includes the default one.
	collections []string
	dropped     []string
	written     []xdcr.Place
	locked      []xdcr.Place
	paused      bool
}

func start(d *generate.Draft) *model {
	m := &model{buckets: xdcr.Buckets{
		Resolution:  generate.Maybe(d, 2, "lww"),
		Versioning:  d.OneIn(2),
		Nodes:       generate.Pick(d, 0, 0, 2, 2, 3),
		Collections: []string{"orders", "logs"}[:d.Below(3)],
	}}
	if len(m.buckets.Collections) == 0 {
		m.buckets.Collections = nil
	}
	m.collections = append([]string{xdcr.DefaultCollection}, m.buckets.Collections...)
	d.Add(m.buckets)
	// What exists before the replication reaches it as one deduplicated snapshot.
	for range d.Small(0, 4) {
		generate.Pick(d, (*model).set, (*model).set, (*model).delete, (*model).contest)(m, d)
	}
	m.replicate(d)
	return m
}

func (m *model) replicate(d *generate.Draft) {
	filter := func() bool { return d.Uses("filters") && d.OneIn(3) }
	m.settings = xdcr.Replicate{FilterBinary: filter(), FilterDeletion: filter(), FilterExpiration: filter(), BypassExpiry: filter()}
	if d.Uses("expression") && d.OneIn(3) {
		m.settings.KeyPrefix = generate.Pick(d, plainKeys...)
	}
	if len(m.collections) > 1 && d.Uses("mapping") {
		m.settings.Map = m.mapping(d)
		m.settings.PeerOrder = generate.Pick(d, "", "", "pull-first", "push-first")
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

func (m *model) changeMap(d *generate.Draft) {
	step := xdcr.Change{Map: m.mapping(d)}
	if d.Add(step) {
		m.settings = m.settings.After(step)
		m.maybeSettle(d)
	}
}

func (m *model) changeFilter(d *generate.Draft) {
	var step xdcr.Change
	switch d.Below(6) {
	case 0, 1:
		step.FilterBinary = new(!m.settings.FilterBinary)
	case 2:
		step.FilterDeletion = new(!m.settings.FilterDeletion)
	case 3:
		step.FilterExpiration = new(!m.settings.FilterExpiration)
	case 4:
		step.BypassExpiry = new(!m.settings.BypassExpiry)
	default:
		step.KeyPrefix = generate.Pick(d, append([]string{xdcr.AnyKey}, plainKeys...)...)
	}
	if d.Add(step) {
		m.settings = m.settings.After(step)
		m.maybeSettle(d)
	}
}

// pause resumes if paused. Otherwise it pauses, and may resume at once.
func (m *model) pause(d *generate.Draft) {
	if !m.paused {
		if m.paused = d.Add(xdcr.Pause{}); d.OneIn(2) {
			return
		}
	}
	m.resume(d)
}

func (m *model) resume(d *generate.Draft) {
	d.Add(xdcr.Resume{})
	m.paused = false
}

// turnOver drops a collection, creates a dropped one, or does both.
func (m *model) turnOver(d *generate.Draft) {
	name := generate.Pick(d, m.buckets.Collections...)
	if d.Add(xdcr.DropCollection{Name: name}) {
		if m.dropped = append(m.dropped, name); d.OneIn(2) {
			return
		}
	}
	if d.Add(xdcr.CreateCollection{Name: name}) {
		m.dropped = slices.DeleteFunc(m.dropped, func(each string) bool { return each == name })
	}
}

func (m *model) settle(d *generate.Draft) {
	m.resume(d)
	d.Add(xdcr.Settle{})
	m.locked = nil
}

// maybeSettle lets a change take effect, so that the rules can hold it to more.
func (m *model) maybeSettle(d *generate.Draft) {
	if !m.paused && d.OneIn(2) {
		m.settle(d)
	}
}
