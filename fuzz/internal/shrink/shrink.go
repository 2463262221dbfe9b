// Package shrink makes a failing scenario as small as it can be while it keeps
// failing in the same way. It knows steps only by their roles and scn tags.
//
// On a cluster, trying one candidate costs as much as trying hundreds, so the
// search is wide and shallow: each round tries many edits side by side, and
// the next round starts with combinations of those that worked.
package shrink

import (
	"context"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/fuzz/internal/generate"
)

// Oracle says which of the candidates still fail in the way being held. With an
// error, it may still name those that failed before it.
type Oracle func(ctx context.Context, candidates []*conformance.Scenario) ([]bool, error)

// Shrinker holds the oracle, and what a round may cost.
type Shrinker struct {
	Fails Oracle
	// Width is the most candidates in a round.
	Width int
	// Batch, if not nil, names the batch that a scenario would run in, and
	// MaxBatches then bounds the different names in a round.
	Batch      func(*conformance.Scenario) string
	MaxBatches int
	// Progress, if not nil, hears of each smaller scenario.
	Progress func(*conformance.Scenario)
}

// Shrink returns the smallest failing scenario that it finds before it runs out
// of edits or ctx ends. An error is the oracle's, and comes with the best so far.
func (s Shrinker) Shrink(ctx context.Context, failing *conformance.Scenario) (*conformance.Scenario, error) {
	search := &search{Shrinker: s, best: measured(failing), passed: map[string]bool{}, dice: generate.NewDice(1)}
	search.rebase(failing.Steps)
	for ctx.Err() == nil {
		round := search.nextRound()
		if len(round) == 0 {
			if !search.improved {
				break
			}
			search.rebase(search.best.scenario.Steps)
			continue
		}
		if err := search.try(ctx, round); err != nil && ctx.Err() == nil {
			return search.best.scenario, err
		}
	}
	return search.best.scenario, nil
}

// search applies edits to base, in which a removed step leaves a nil, so that
// the edits made for it stay valid as others are accepted.
type search struct {
	Shrinker
	best candidate
	// passed holds the text of the candidates that did not fail.
	passed map[string]bool
	dice   generate.Dice

	base []conformance.Step
	// waiting edits are tried in order. Costly ones join when the rest led nowhere.
	waiting  []attempt
	costly   func() []edit
	improved bool
}

type candidate struct {
	scenario *conformance.Scenario
	text     string
	size     size
	from     attempt
}

// attempt is an edit that waits for its turn. One that works, but not best, is
// tried again on the smaller scenario while it has retries left. An edit that
// counts a huge number down would otherwise go on working for ever.
type attempt struct {
	edit    edit
	retries int
}

const maxRetries = 8

func attempts(edits ...[]edit) (all []attempt) {
	for _, change := range slices.Concat(edits...) {
		all = append(all, attempt{change, maxRetries})
	}
	return all
}

func measured(scenario *conformance.Scenario) candidate {
	return candidate{scenario: scenario, text: scenario.String(), size: sizeOf(scenario)}
}

func (s *search) rebase(steps []conformance.Step) {
	protocol := s.best.scenario.Protocol
	s.base, s.improved = slices.Clone(steps), false
	s.waiting = attempts(relocations(protocol, steps), removals(steps), simplifications(steps), renamings(steps))
	// Room that a round has to spare anyway goes to long shots.
	s.waiting = append(s.waiting, attempts(subsets(s.dice, protocol, steps, s.Width-len(s.waiting)))...)
	s.costly = func() []edit { return slices.Concat(pairs(steps), swaps(steps)) }
}

// nextRound takes from the waiting edits as many as one round can hold.
func (s *search) nextRound() []candidate {
	var round []candidate
	var postponed []attempt
	var batches []string
	if s.Batch != nil {
		batches = append(batches, s.Batch(s.best.scenario))
	}
	for len(round) < s.Width && s.refill() {
		next := s.waiting[0]
		s.waiting = s.waiting[1:]
		c, ok := s.apply(next)
		if !ok || slices.ContainsFunc(round, func(other candidate) bool { return other.text == c.text }) {
			continue
		}
		if s.Batch != nil {
			if batch := s.Batch(c.scenario); !slices.Contains(batches, batch) {
				if len(batches) >= max(2, s.MaxBatches) {
					postponed = append(postponed, next)
					continue
				}
				batches = append(batches, batch)
			}
		}
		round = append(round, c)
	}
	s.waiting = append(postponed, s.waiting...)
	return round
}

func (s *search) refill() bool {
	if len(s.waiting) == 0 && !s.improved && s.costly != nil {
		s.waiting, s.costly = attempts(s.costly()), nil
	}
	return len(s.waiting) > 0
}

// apply returns what an edit makes of the base, if that is worth trying.
func (s *search) apply(next attempt) (candidate, bool) {
	steps := slices.Clone(s.base)
	next.edit(steps)
	c := measured(vetted(s.best.scenario, steps))
	c.from = next
	return c, len(c.scenario.Steps) > 0 && !s.passed[c.text] && c.smallerThan(s.best)
}

func (s *search) try(ctx context.Context, round []candidate) error {
	scenarios := make([]*conformance.Scenario, len(round))
	for i, c := range round {
		scenarios[i] = c.scenario
	}
	fails, err := s.Fails(ctx, scenarios)
	var winners []candidate
	for i, failed := range fails {
		if failed {
			winners = append(winners, round[i])
		} else {
			s.passed[round[i].text] = true
		}
	}
	if len(winners) > 0 {
		s.accept(winners)
	}
	return err
}

// accept moves to the smallest winner. The others' edits go first in the next
// round: all together, then ever fewer of them, then each alone.
func (s *search) accept(winners []candidate) {
	slices.SortStableFunc(winners, candidate.compare)
	s.best, s.improved = winners[0], true
	s.best.from.edit(s.base)
	if s.Progress != nil {
		s.Progress(s.best.scenario)
	}
	var others []edit
	var mixes, again []attempt
	for _, winner := range winners[1:] {
		if winner.from.retries > 0 {
			others, again = append(others, winner.from.edit), append(again, attempt{winner.from.edit, winner.from.retries - 1})
		}
	}
	// A mix has no retries, so mixes never nest.
	for n := len(others); n > 1; n = n * 3 / 4 {
		mixes = append(mixes, attempt{edit: together(others[:n]...)}, attempt{edit: together(others[len(others)-n:]...)})
	}
	s.waiting = slices.Concat(mixes, again, s.waiting)
	s.waiting = append(s.waiting, attempts(subsets(s.dice, s.best.scenario.Protocol, s.base, s.Width-len(s.waiting)))...)
}

// vetted leaves out the removed steps, and those that no longer make sense.
func vetted(from *conformance.Scenario, steps []conformance.Step) *conformance.Scenario {
	vet := from.Protocol.NewVetter()
	return from.With(slices.DeleteFunc(steps, func(step conformance.Step) bool { return step == nil || vet(step) != nil }))
}
