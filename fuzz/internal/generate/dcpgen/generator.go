// Package dcpgen generates DCP scenarios.
package dcpgen

import (
	"math"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/fuzz/internal/generate"
)

// Generator draws from every DCP step but expect.
var Generator = generate.New(generate.Grammar[*model]{
	Protocol: dcp.Protocol,
	Start:    start,
	Moves: []generate.Move[*model]{
		{Play: (*model).set, Weight: 7, Always: true},
		{Play: (*model).stream, Weight: 4, Always: true},
		{Play: (*model).delete, Weight: 3},
		{Play: (*model).setAndDelete, Weight: 4},
		{Play: (*model).add},
		{Play: (*model).touch},
		{Play: (*model).expire},
		{Play: (*model).lock},
		{Play: (*model).eject},
		{Play: (*model).query},
		{Play: (*model).read, Weight: 3},
		{Play: (*model).stall, Weight: 2},
		{Play: (*model).close},
		{Play: (*model).resume},
		{Play: (*model).reconnect},
		{Play: (*model).listen},
		{Play: (*model).checkpoint, Weight: 2},
		{Play: (*model).changeState},
		{Play: (*model).failOver},
	},
	Finish:   (*model).streamIfNone,
	MaxMoves: 30,
	Lone:     true,
})

// start rolls the shared dice for the bucket, its collections and its faults,
// since a batch has those in common.
func start(d *generate.Draft) *model {
	bucket := dcp.Bucket{
		Type:           generate.Maybe(d.Shared, 2, "ephemeral"),
		BackfillBuffer: generate.Maybe(d.Shared, 3, generate.Pick(d.Shared, 1, 100, 400)),
		// Few, since a real target has to play those that clash in a batch of their own.
		VBucket: generate.Maybe(d, 50, new(generate.Pick[uint16](d, 0, 1, 255, 256, 1023))),
	}
	if bucket != (dcp.Bucket{}) {
		d.Add(bucket)
	}
	m := &model{collections: []string{dcp.Default}, scopes: []string{dcp.Default}}
	manifestChanges := m.createManifest(d)
	m.durable = d.OneIn(4)
	m.busy = generate.Pick(d, m.collections...)
	if !d.OneIn(4) {
		m.connect(d)
	}
	if d.NextBool() {
		m.scheduleFaults(d, manifestChanges)
		return m
	}
	// This consumer is there from the start, but away while the faults happen.
	m.set(d)
	m.subscribe(d)
	d.Schedule(dcp.Read{}, dcp.Disconnect{})
	m.scheduleFaults(d, manifestChanges)
	d.Schedule(dcp.Resume{Name: generate.Pick(d, m.streams...)})
	return m
}

// createManifest returns changes to it that can come later, in that order.
func (m *model) createManifest(d *generate.Draft) (later []conformance.Step) {
	dice := d.Shared
	if dice.OneIn(3) {
		return nil
	}
	scope := generate.Maybe(dice, 3, "s")
	if scope != "" {
		d.Add(dcp.CreateScope{Name: scope, ID: drawID(dice)})
		m.scopes = append(m.scopes, scope)
	}
	d.Add(dcp.CreateCollection{Name: "a", Scope: scope, ID: drawID(dice), Expires: dice.OneIn(8)})
	m.collections = append(m.collections, "a")
	if dice.OneIn(10) {
		return []conformance.Step{dcp.DropCollection{Name: dcp.Default}}
	}
	if dice.OneIn(6) {
		return slices.Repeat([]conformance.Step{dcp.ModifyCollection{Name: "a"}}, dice.Between(1, 2))
	}
	if dice.OneIn(3) {
		return nil
	}
	m.collections = append(m.collections, "b")
	later = append(later, dcp.CreateCollection{Name: "b", Scope: generate.Maybe(dice, 2, scope)})
	if dice.NextBool() {
		d.Add(later[0])
		later = nil
	}
	drops := []conformance.Step{dcp.DropCollection{Name: "a"}, dcp.DropCollection{Name: "b"}, dcp.DropScope{Name: "s"}}
	return append(later, drops[:dice.Below(len(drops)+1)]...)
}

// drawID sometimes gives the last id of a length in LEB128 or of a byte, so that
// the one after it is the first of the next.
func drawID(dice generate.Dice) uint32 {
	return generate.Maybe(dice, 4, generate.Pick[uint32](dice, 1<<7-1, 1<<8-1, 1<<14-1, 1<<21-1, 1<<28-1, 1<<31-1, math.MaxUint32-1))
}
