// Package knobs holds what varies between runs of the reference: its bug
// switches, its use of legal freedoms, and who hears which states it reaches.
package knobs

import (
	"math/rand/v2"
	"slices"
)

// Bug is a switch that changes one decision in a mechanism. Each core declares
// its own in its bugs.go.
type Bug struct {
	// ID is what --bug takes. It starts with the protocol's name.
	ID string
	// Rule is the id of the rule that must catch it.
	Rule string
	// Upstream names the real fault that it re-enacts. It is empty for a
	// switch made up to prove that a rule can fail.
	Upstream string
	// Summary is one sentence on the decision that changes.
	Summary string
}

// Knobs is given to every core. The zero value is a correct, plain reference.
type Knobs struct {
	bugs    []*Bug
	random  *rand.Rand
	races   *rand.Rand
	reached func(state string)
	// Corrupted, if not nil, hears of each call of Corrupt.
	Corrupted func(id string)
}

// New turns on some bugs. A seed other than 0 makes the reference use its
// legal freedoms at random. The reached function may be nil.
func New(bugs []*Bug, seed uint64, reached func(state string)) *Knobs {
	k := &Knobs{bugs: bugs, reached: reached}
	if seed != 0 {
		k.random, k.races = rand.New(rand.NewPCG(seed, seed)), rand.New(rand.NewPCG(seed, ^seed))
	}
	return k
}

// Has reports whether a bug is switched on.
func (k *Knobs) Has(bug *Bug) bool { return slices.Contains(k.bugs, bug) }

// Plain reports whether there is no seed, so that every choice and race goes the first way.
func (k *Knobs) Plain() bool { return k.random == nil }

// Choose picks one of n legal behaviours. Without a seed it is always 0, so
// make that the plainest.
func (k *Knobs) Choose(n int) int { return draw(k.random, n) }

// Race picks one of n ways that a racy bug can go, and 0 without a seed. It has
// dice of its own, so that a switch leaves the legal choices as they were.
func (k *Knobs) Race(n int) int { return draw(k.races, n) }

func draw(dice *rand.Rand, n int) int {
	if dice == nil || n < 2 {
		return 0
	}
	return dice.IntN(n)
}

// Corrupt notes that a bug has done hidden damage, which on the real server can
// show in more ways than its switch follows.
func (k *Knobs) Corrupt(bug *Bug) {
	if k.Corrupted != nil {
		k.Corrupted(bug.ID)
	}
}

// Reach notes a state worth steering the fuzzer toward, named in the manner of
// "dcp/backfill-after-cursor-drop". It must never depend on a bug switch.
func (k *Knobs) Reach(state string) {
	if k.reached != nil {
		k.reached(state)
	}
}
