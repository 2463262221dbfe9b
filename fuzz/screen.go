package fuzz

import (
	"cmp"
	"context"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/reference/inprocess"
)

// candidatesPerPlace are written for each scenario that a cluster plays, since
// the reference plays them all in a fraction of that one's time.
const candidatesPerPlace = 8

// screen spreads a cluster's time evenly over the reference's states, rare or
// common. It counts the scenarios that it has let through to each.
type screen map[string]int

// choose returns so many of the candidates, each the one that adds most for its steps.
// A long one is likelier to run into a common bug before it gets anywhere.
func (s screen) choose(candidates []specimen, count int) (chosen []specimen) {
	states := statesOf(candidates)
	left := make([]int, len(candidates))
	for i := range left {
		left[i] = i
	}
	worth := func(i int) float64 { return s.worth(states[i]) / float64(len(candidates[i].scenario.Steps)) }
	for len(chosen) < count && len(left) > 0 {
		best := slices.MaxFunc(left, func(a, b int) int { return cmp.Compare(worth(a), worth(b)) })
		for _, state := range states[best] {
			s[state]++
		}
		chosen, left = append(chosen, candidates[best]), slices.DeleteFunc(left, func(i int) bool { return i == best })
	}
	return chosen
}

// worth falls so steeply that many common states do not outweigh a rare one.
func (s screen) worth(states []string) (sum float64) {
	for _, state := range states {
		visits := float64(s[state] + 1)
		sum += 1 / (visits * visits)
	}
	return sum
}

func statesOf(candidates []specimen) [][]string {
	states := make([][]string, len(candidates))
	reference := must.Get(inprocess.New(inprocess.Options{}))
	var players errgroup.Group
	players.SetLimit(runtime.GOMAXPROCS(0))
	for i, candidate := range candidates {
		players.Go(func() error {
			return reference.Play(context.Background(), []*target.Trial{{
				Scenario: candidate.scenario, History: conformance.NewHistory(candidate.scenario, nil),
				Reached: func(state string) {
					if !slices.Contains(states[i], state) {
						states[i] = append(states[i], state)
					}
				},
			}})
		})
	}
	// What it cannot play reaches no state.
	_ = players.Wait()
	return states
}
