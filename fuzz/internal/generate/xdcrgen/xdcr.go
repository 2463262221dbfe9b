// Package xdcrgen generates XDCR scenarios.
package xdcrgen

import (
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
		{Play: (*model).rewind, Weight: 2},
		{Play: (*model).breakBackfill},
		{Play: (*model).strand},
		{Play: (*model).wait, Weight: 2},
	},
})

// model is a rough idea of the state.
type model struct {
	buckets  xdcr.Buckets
	settings xdcr.Replicate
	// collections includes the default one.
	collections []string
	written     []xdcr.Place
	locked      []xdcr.Place
	dropped     []string
	paused      bool
}

func start(d *generate.Draft) *model {
	m := &model{buckets: xdcr.Buckets{
		Resolution:  generate.Pick(d, "", "seqno", "lww", "lww"),
		Versioning:  d.OneIn(2),
		Nodes:       generate.Pick(d, 0, 0, 2, 2, 3),
		Collections: []string{"orders", "logs"}[:d.Below(3)],
	}}
	if len(m.buckets.Collections) == 0 {
		m.buckets.Collections = nil
	} else if d.OneIn(4) {
		// The next id takes one more byte of a key.
		m.buckets.FirstID = generate.Pick[uint32](d, 1<<7-1, 1<<7-1, 1<<8-1, 1<<14-1, 1<<21-1, 1<<28-1)
	}
	m.collections = append([]string{xdcr.DefaultCollection}, m.buckets.Collections...)
	d.Add(m.buckets)
	// What exists before the replication reaches it as one deduplicated snapshot.
	for range d.Small(0, 4) {
		generate.Pick(d, (*model).set, (*model).set, (*model).delete, (*model).contest)(m, d)
	}
	if !m.buckets.Versioning && d.Uses("late-versioning") && d.OneIn(2) {
		m.buckets.Versioning = d.Add(xdcr.EnableVersioning{})
	}
	m.replicate(d)
	return m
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

func (m *model) pauseNow(d *generate.Draft) { m.paused = d.Add(xdcr.Pause{}) || m.paused }

func (m *model) resume(d *generate.Draft) {
	d.Add(xdcr.Resume{})
	m.paused = false
}

func (m *model) settle(d *generate.Draft) {
	m.resume(d)
	d.Add(xdcr.Settle{})
	m.locked = nil
}
