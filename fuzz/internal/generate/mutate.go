package generate

import (
	"encoding/binary"
	"slices"
)

// Mutate returns a recipe a few changes away from its parent, which it leaves
// as it was. The mate may lend it moves.
func (g *Generator) Mutate(dice Dice, parent, mate Recipe) Recipe {
	child := parent
	child.turns = slices.Clone(parent.turns)
	for range dice.Small(1, 4) {
		g.mutateOnce(dice, &child, mate)
	}
	child.turns = child.turns[:min(len(child.turns), g.maxMoves)]
	return child
}

func (g *Generator) mutateOnce(dice Dice, r *Recipe, mate Recipe) {
	from := dice.Below(len(r.turns))
	to := min(len(r.turns), from+dice.Small(1, 4))
	anywhere := dice.Between(0, len(r.turns))
	switch dice.Below(12) {
	case 0:
		r.settings = dice.NextUint64()
	case 1:
		r.features = dice.NextUint64()
	case 2:
		r.places, r.Skeleton.Seed = dice.NextUint64(), dice.NextUint64()
	case 3:
		r.turns = slices.Delete(r.turns, from, to)
	case 4, 5:
		for i := from; i < to; i++ {
			r.turns[i].seed = dice.NextUint64()
		}
	case 6:
		r.turns = slices.Insert(r.turns, anywhere, slices.Clone(r.turns[from:to])...)
	case 7:
		r.turns = append(r.turns[:anywhere], mate.turns[dice.Below(len(mate.turns)):]...)
	case 8, 9:
		r.turns = append(r.turns, drawTurns(dice, g.swarm(dice), dice.Small(1, 6))...)
	default:
		r.turns = slices.Insert(r.turns, anywhere, drawTurns(dice, g.swarm(dice), dice.Small(1, 3))...)
	}
}

// Decode reads any bytes as a recipe: four words of four bytes for its start,
// then a word for each move. A small change to the bytes is thus a small change
// to the scenario, which is what a coverage-guided fuzzer needs.
func (g *Generator) Decode(data []byte) Recipe {
	next := func() uint64 {
		var word [4]byte
		data = data[copy(word[:], data):]
		return uint64(binary.LittleEndian.Uint32(word[:]))
	}
	skeleton := next()
	recipe := Recipe{Skeleton: Skeleton{Seed: skeleton, Cluster: skeleton&1 == 1}, settings: next(), features: next(), places: next()}
	for len(data) > 0 && len(recipe.turns) < g.maxMoves {
		word := next()
		recipe.turns = append(recipe.turns, turn{move: int(word&0xff) % len(g.moves), seed: word >> 8})
	}
	return recipe
}
