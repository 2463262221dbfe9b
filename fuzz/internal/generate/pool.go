package generate

import "slices"

const (
	keptPerState = 16
	// Beyond this many pairs of states none is new any more, so that memory
	// stays bounded whatever names the reference comes up with.
	maxPairs = 1 << 16
)

// Pool remembers recipes that took the reference somewhere new, and breeds from
// them. Somewhere new is a state, or one state after another, not seen before.
type Pool struct {
	generator *Generator
	index     map[string]int
	states    []state
	pairs     map[[2]int]struct{}
}

type state struct {
	name    string
	visits  int
	recipes []Recipe
	// kept counts every recipe that ever went into recipes, which is a ring.
	kept int
}

// NewPool returns an empty pool.
func NewPool(generator *Generator) *Pool {
	return &Pool{generator: generator, index: map[string]int{}, pairs: map[[2]int]struct{}{}}
}

// Learn takes the states that a recipe's scenario reached, each once and in the
// order of its first visit.
func (p *Pool) Learn(recipe Recipe, reached []string) {
	path := make([]int, 0, len(reached))
	for _, name := range reached {
		at, seen := p.index[name]
		if !seen {
			at, p.index[name] = len(p.states), len(p.states)
			p.states = append(p.states, state{name: name})
		}
		path = append(path, at)
		s := &p.states[at]
		s.visits++
		if p.addPairs(path) || len(s.recipes) < keptPerState {
			s.keep(recipe)
		}
	}
}

// addPairs pairs the last state of a path with each one on the way to it.
func (p *Pool) addPairs(path []int) (anyNew bool) {
	for _, earlier := range path {
		pair := [2]int{earlier, path[len(path)-1]}
		if _, seen := p.pairs[pair]; !seen && len(p.pairs) < maxPairs {
			p.pairs[pair], anyNew = struct{}{}, true
		}
	}
	return anyNew
}

func (s *state) keep(recipe Recipe) {
	if len(s.recipes) < keptPerState {
		s.recipes = append(s.recipes, recipe)
	} else {
		s.recipes[s.kept%keptPerState] = recipe
	}
	s.kept++
}

// Next returns a fresh recipe around the skeleton, or as often a mutant of one
// that reached a rare state. A mutant has a skeleton of its own.
func (p *Pool) Next(dice Dice, skeleton Skeleton) Recipe {
	if len(p.states) == 0 || dice.OneIn(2) {
		return p.generator.Draw(dice, skeleton)
	}
	return p.generator.Mutate(dice, p.parent(dice), p.parent(dice))
}

// parent holds a tournament among a few states, which the rarest wins.
func (p *Pool) parent(dice Dice) Recipe {
	rarest := &p.states[dice.Below(len(p.states))]
	for range dice.Below(8) {
		if rival := &p.states[dice.Below(len(p.states))]; rival.visits < rarest.visits {
			rarest = rival
		}
	}
	return Pick(dice, rarest.recipes...)
}

// States returns the names of the states reached so far, sorted.
func (p *Pool) States() []string {
	names := make([]string, len(p.states))
	for i, s := range p.states {
		names[i] = s.name
	}
	slices.Sort(names)
	return names
}
