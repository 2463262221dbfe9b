package generate

import (
	"slices"

	"github.com/leanovate/gopter"

	"github.com/conform/conform/conformance"
)

// Generator is a Grammar with its model's type out of sight.
type Generator struct {
	Protocol        *conformance.Protocol
	Lone            bool
	Hardship, Later conformance.Shape

	start    func(*Draft) (play func(move int), finish func())
	moves    []share
	maxMoves int
}

type share struct {
	weight int
	always bool
}

// New returns the generator of a grammar.
func New[M any](grammar Grammar[M]) *Generator {
	g := &Generator{Protocol: grammar.Protocol, Lone: grammar.Lone, Hardship: grammar.Hardship, Later: grammar.Later, maxMoves: grammar.MaxMoves}
	for _, move := range grammar.Moves {
		g.moves = append(g.moves, share{max(1, move.Weight), move.Always})
	}
	g.start = func(d *Draft) (func(int), func()) {
		model := grammar.Start(d)
		return func(move int) { grammar.Moves[move].Play(model, d) }, func() {
			if grammar.Finish != nil {
				grammar.Finish(model, d)
			}
		}
	}
	return g
}

// Skeleton decides what the scenarios of a batch have in common.
type Skeleton struct {
	Seed    uint64
	Cluster bool
}

// Recipe holds every choice behind one scenario. Each move has its own seed, so
// adding or removing one leaves the others their intent, while their arguments
// follow the changed state.
type Recipe struct {
	Skeleton Skeleton

	// Seeds of Start's own dice, of Draft.Uses, and of the faults' places.
	settings, features, places uint64
	turns                      []turn
}

type turn struct {
	move int
	seed uint64
}

// Recipes generates a Recipe around a skeleton.
func (g *Generator) Recipes(skeleton Skeleton) gopter.Gen {
	return func(parameters *gopter.GenParameters) *gopter.GenResult {
		dice := Dice{parameters}
		recipe := Recipe{Skeleton: skeleton, settings: dice.NextUint64(), features: dice.NextUint64(), places: dice.NextUint64()}
		recipe.turns = drawTurns(dice, g.swarm(dice), dice.Small(min(3, g.maxMoves), g.maxMoves))
		return gopter.NewGenResult(recipe, gopter.NoShrinker)
	}
}

// Scenarios generates a *conformance.Scenario.
func (g *Generator) Scenarios() gopter.Gen {
	return func(parameters *gopter.GenParameters) *gopter.GenResult {
		skeleton := Skeleton{Seed: parameters.NextUint64(), Cluster: parameters.NextBool()}
		return gopter.NewGenResult(g.Write(g.Draw(Dice{parameters}, skeleton)), gopter.NoShrinker)
	}
}

// Draw takes one value from Recipes.
func (g *Generator) Draw(dice Dice, skeleton Skeleton) Recipe {
	return g.Recipes(skeleton)(dice.GenParameters).Result.(Recipe)
}

// swarm draws a subset of the moves, each repeated by its weight. Small subsets
// dig deep into a few steps and large ones mix many, so the density varies too.
func (g *Generator) swarm(dice Dice) []int {
	var bag []int
	quarters := dice.Between(1, 3)
	for len(bag) == 0 {
		for move, share := range g.moves {
			if share.always || dice.Below(4) < quarters {
				bag = append(bag, slices.Repeat([]int{move}, share.weight*Pick(dice, 1, 1, 1, 3))...)
			}
		}
	}
	return bag
}

func drawTurns(dice Dice, bag []int, count int) []turn {
	turns := make([]turn, count)
	for i := range turns {
		turns[i] = turn{Pick(dice, bag...), dice.NextUint64()}
	}
	return turns
}

// Write turns a recipe into its scenario.
func (g *Generator) Write(recipe Recipe) *conformance.Scenario {
	draft := &Draft{
		Dice:     NewDice(recipe.settings),
		Shared:   NewDice(recipe.Skeleton.Seed),
		Cluster:  recipe.Skeleton.Cluster,
		steps:    make([]conformance.Step, 0, len(recipe.turns)+8),
		vet:      g.Protocol.NewVetter(),
		features: recipe.features,
	}
	play, finish := g.start(draft)

	// A fault needs some work before it, so the later places are the likelier.
	draft.reseed(recipe.places)
	places := make([]int, len(draft.faults))
	for i := range places {
		places[i] = len(recipe.turns) - draft.Small(0, len(recipe.turns))
	}
	slices.Sort(places)

	next := 0
	for at := range len(recipe.turns) + 1 {
		for ; next < len(places) && places[next] == at; next++ {
			draft.faults[next]()
		}
		if at < len(recipe.turns) {
			draft.reseed(recipe.turns[at].seed)
			play(recipe.turns[at].move)
		}
	}
	finish()
	return &conformance.Scenario{Name: g.Protocol.Name + "/generated", Protocol: g.Protocol, Steps: draft.steps}
}
