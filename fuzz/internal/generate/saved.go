package generate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"maps"
	"slices"
)

const savedFormat = 1

// savedPool is a Pool in a file.
type savedPool struct {
	Format int `json:"format"`
	// Grammar changes with the generator, and with it the scenario of each recipe.
	Grammar string        `json:"grammar"`
	Recipes []savedRecipe `json:"recipes"`
	States  []savedState  `json:"states"`
	Pairs   [][2]int      `json:"pairs"`
}

type savedState struct {
	Name   string `json:"name"`
	Visits int    `json:"visits"`
	// Recipes are indexes.
	Recipes []int `json:"recipes"`
}

type savedRecipe struct {
	Cluster bool        `json:"cluster,omitempty"`
	Seeds   [4]uint64   `json:"seeds"`
	Turns   [][2]uint64 `json:"turns"`
}

func (g *Generator) fingerprint() string {
	const sample = 64
	sum, dice := fnv.New64a(), NewDice(1)
	for range sample {
		_, _ = io.WriteString(sum, g.Write(g.Draw(dice, Skeleton{Seed: dice.NextUint64(), Cluster: dice.NextBool()})).String())
	}
	return fmt.Sprintf("%x", sum.Sum64())
}

// Save writes all that the pool has learnt.
func (p *Pool) Save(to io.Writer) error {
	saved := savedPool{Format: savedFormat, Grammar: p.generator.fingerprint()}
	saved.Pairs = slices.SortedFunc(maps.Keys(p.pairs), func(a, b [2]int) int { return cmp.Or(a[0]-b[0], a[1]-b[1]) })
	indexes := map[string]int{}
	for _, s := range p.states {
		state := savedState{Name: s.name, Visits: s.visits}
		for _, recipe := range s.recipes {
			key := fmt.Sprint(recipe)
			if _, seen := indexes[key]; !seen {
				indexes[key], saved.Recipes = len(saved.Recipes), append(saved.Recipes, recipe.saved())
			}
			state.Recipes = append(state.Recipes, indexes[key])
		}
		saved.States = append(saved.States, state)
	}
	return json.NewEncoder(to).Encode(saved)
}

func (r Recipe) saved() savedRecipe {
	saved := savedRecipe{Cluster: r.Skeleton.Cluster, Seeds: [4]uint64{r.Skeleton.Seed, r.settings, r.features, r.places}}
	for _, turn := range r.turns {
		saved.Turns = append(saved.Turns, [2]uint64{uint64(turn.move), turn.seed})
	}
	return saved
}

func (g *Generator) restored(saved savedRecipe) Recipe {
	recipe := Recipe{Skeleton: Skeleton{saved.Seeds[0], saved.Cluster}, settings: saved.Seeds[1], features: saved.Seeds[2], places: saved.Seeds[3]}
	for _, each := range saved.Turns[:min(len(saved.Turns), g.maxMoves)] {
		recipe.turns = append(recipe.turns, turn{int(each[0] % uint64(len(g.moves))), each[1]})
	}
	return recipe
}

// Load fills an empty pool from what Save wrote. If the generator has changed since,
// it returns the recipes instead, for the caller to learn from anew.
func (p *Pool) Load(from io.Reader) (stale []Recipe, err error) {
	var saved savedPool
	if err := json.NewDecoder(from).Decode(&saved); err != nil {
		return nil, err
	}
	if saved.Format != savedFormat {
		return nil, fmt.Errorf("it has format %d, and this kit reads %d", saved.Format, savedFormat)
	}
	var recipes []Recipe
	for _, recipe := range saved.Recipes {
		recipes = append(recipes, p.generator.restored(recipe))
	}
	if saved.Grammar != p.generator.fingerprint() {
		return recipes, nil
	}
	for _, each := range saved.States {
		if len(each.Recipes) == 0 || slices.Min(each.Recipes) < 0 || slices.Max(each.Recipes) >= len(recipes) {
			return nil, errors.New("a state names a recipe that is not there")
		}
		s := state{name: each.Name, visits: each.Visits}
		for _, at := range each.Recipes {
			s.keep(recipes[at])
		}
		p.index[s.name], p.states = len(p.states), append(p.states, s)
	}
	for _, pair := range saved.Pairs {
		p.pairs[pair] = struct{}{}
	}
	return nil, nil
}

// Visits counts how often any state has been reached.
func (p *Pool) Visits() (visits int) {
	for _, s := range p.states {
		visits += s.visits
	}
	return visits
}
