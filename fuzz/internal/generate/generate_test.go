package generate

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
)

type word string

func (w word) Verb() string { return string(w) }

func say(w word) Move[struct{}] {
	return Move[struct{}]{Play: func(_ struct{}, d *Draft) { d.Add(w) }}
}

// toy's vetter refuses "refused", and its faults are "down" and then "up".
var toy = New(Grammar[struct{}]{
	Protocol: &conformance.Protocol{Name: "toy", NewVetter: func() func(conformance.Step) error {
		return func(step conformance.Step) error {
			if step == word("refused") {
				return errRefused
			}
			return nil
		}
	}},
	Start: func(d *Draft) struct{} {
		d.Schedule(word("down"), word("up"))
		return struct{}{}
	},
	Moves:    []Move[struct{}]{say("a"), say("b"), say("c"), say("refused")},
	MaxMoves: 40,
})

var errRefused = errors.New("refused")

func verbs(recipe Recipe) []string {
	var all []string
	for _, step := range toy.Write(recipe).Steps {
		all = append(all, step.Verb())
	}
	return all
}

func TestLongScenariosStillLeaveOutKindsOfStep(t *testing.T) {
	dice, long, lacking := NewDice(1), 0, 0
	for range 500 {
		if all := verbs(toy.Draw(dice, Skeleton{})); len(all) > 20 {
			long++
			if !slices.Contains(all, "a") {
				lacking++
			}
		}
	}
	if lacking < long/5 || lacking > long*4/5 {
		t.Errorf("%d of %d long scenarios lack a step", lacking, long)
	}
}

func TestFaultsGoAnywhereButKeepTheirOrder(t *testing.T) {
	dice := NewDice(1)
	var first, last, apart bool
	recipe := toy.Draw(dice, Skeleton{})
	for range 2000 {
		recipe = toy.Mutate(dice, recipe, toy.Draw(dice, Skeleton{}))
		all := verbs(recipe)
		down, up := slices.Index(all, "down"), slices.Index(all, "up")
		if down < 0 || up < down || slices.Contains(all, "refused") || len(all) > 42 {
			t.Fatalf("got %v", all)
		}
		first, last, apart = first || down == 0, last || up == len(all)-1, apart || up > down+1 && up < len(all)-1
	}
	if !first || !last || !apart {
		t.Errorf("a fault came first: %t; last: %t; with work between and after: %t", first, last, apart)
	}
}

func TestDecodeGivesEachMoveItsOwnBytes(t *testing.T) {
	start := strings.Repeat("\x00", 16)
	for input, want := range map[string]string{"": "", start + "\x00...\x02...\x01": "a c b", start + "\x00...\x05...\x01": "a b b"} {
		moves := slices.DeleteFunc(verbs(toy.Decode([]byte(input))), func(verb string) bool { return len(verb) > 1 })
		if got := strings.Join(moves, " "); got != want {
			t.Errorf("%q: got %q, want %q", input, got, want)
		}
	}
}

func TestEdgeReachesEveryEdge(t *testing.T) {
	dice, seen := NewDice(1), map[uint64]bool{}
	for range 1000 {
		seen[dice.Edge(10, 14, 50)] = true
	}
	if got, want := slices.Sorted(maps.Keys(seen)), []uint64{0, 9, 10, 11, 12, 13, 14, 15, 49, 50, 51, 114}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// The state is a maze that chance alone all but never gets through: one name
// for each step of the right beginning.
func TestThePoolClimbsTowardRareStates(t *testing.T) {
	path := strings.Fields("a b c c a b a c b b a c")
	deepest := func(learn bool) int {
		dice, pool, best := NewDice(1), NewPool(toy), 0
		for range 20_000 {
			recipe := pool.Next(dice, Skeleton{})
			var reached []string
			for _, verb := range verbs(recipe) {
				if len(verb) > 1 {
					continue
				}
				if len(reached) == len(path) || verb != path[len(reached)] {
					break
				}
				reached = append(reached, strings.Join(path[:len(reached)+1], ""))
			}
			if best = max(best, len(reached)); learn {
				pool.Learn(recipe, reached)
			}
		}
		return best
	}
	if blind, guided := deepest(false), deepest(true); guided != len(path) || blind >= guided {
		t.Errorf("of %d steps, chance found %d and the pool %d", len(path), blind, guided)
	}
}
