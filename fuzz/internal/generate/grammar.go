// Package generate draws whole scenarios at random. A protocol supplies a
// Grammar: how a scenario starts, and the moves it can go on with. This package
// chooses a subset of the moves for each scenario, skips the steps that the
// protocol's vetter refuses, and mutates scenarios that proved interesting.
//
// A grammar keeps a rough model of the state, only so that arguments land on
// its edges. The model may be wrong: the rules decide what is right. It must
// take all its randomness from the Draft, and never range over a map.
package generate

import (
	"hash/fnv"

	"github.com/conform/conform/conformance"
)

// Grammar describes the scenarios of one protocol. M is its model of the state.
type Grammar[M any] struct {
	Protocol *conformance.Protocol
	// Start adds the settings and whatever every scenario needs first, and
	// returns a fresh model.
	Start func(d *Draft) M
	Moves []Move[M]
	// Finish, unless it is nil, adds whatever a scenario still lacks after them.
	Finish func(model M, d *Draft)
	// MaxMoves bounds the moves of a scenario. Short ones are the likelier.
	MaxMoves int
	// Lone says that no scenario has several nodes, whatever Draft.Cluster asks.
	Lone bool
	// Hardship, unless it is nil, marks the faults whose effect depends mostly on their
	// order, which a batch shares. Later marks what can wait for the first batches on
	// clusters to end: whatever is slow, or seldom brings a bug out.
	Hardship, Later conformance.Shape
}

// Move is one way to go on. It mostly adds one step, but may add none, or a few
// that belong together.
type Move[M any] struct {
	// Play is usually a method expression, such as (*model).publish.
	Play func(model M, d *Draft)
	// Weight is its share among the moves that a scenario uses. Zero means one.
	Weight int
	// Always puts it in every scenario's subset; others are in about half.
	Always bool
}

// Draft is a scenario being written. Its own dice serve this scenario alone.
type Draft struct {
	Dice
	// Shared rolls alike for all scenarios of a batch. Use it in Start, for
	// whatever a real server needs to be equal in a batch, and for nothing else.
	Shared Dice
	// Cluster asks for several nodes, where the protocol leaves the choice. The
	// campaign decides, since they cost a real target far more than one does.
	Cluster bool

	steps    []conformance.Step
	faults   []func()
	vet      func(conformance.Step) error
	features uint64
}

// Add appends a step and reports true, unless the vetter refuses it.
func (d *Draft) Add(step conformance.Step) bool {
	if d.vet(step) != nil {
		return false
	}
	d.steps = append(d.steps, step)
	return true
}

// Schedule has steps placed among the moves: anywhere, but in this order. Start
// calls it for the steps at which a batch meets, drawn from Shared.
func (d *Draft) Schedule(faults ...conformance.Step) {
	for _, fault := range faults {
		d.ScheduleAfter(nil, fault)
	}
}

// ScheduleAfter is Schedule for a fault that strikes only in a certain state.
// Just before it, prepare gets to add steps that bring that state about.
func (d *Draft) ScheduleAfter(prepare func(d *Draft), fault conformance.Step) {
	d.faults = append(d.faults, func() {
		if prepare != nil {
			prepare(d)
		}
		d.Add(fault)
	})
}

// Uses says whether this scenario uses an optional feature, such as one
// argument of a step. The answer holds for the whole scenario, and is yes for
// half of them, so that a bug in one feature cannot hide the others.
func (d *Draft) Uses(feature string) bool {
	name := fnv.New64a()
	_, _ = name.Write([]byte(feature))
	return Mix(d.features, name.Sum64())&1 == 1
}
