package fuzz

import (
	"context"
	"errors"
	"slices"

	"github.com/conform/conform/fuzz/internal/generate"
	"github.com/conform/conform/fuzz/internal/generators"
	"github.com/conform/conform/runner"
)

// generatorsOfGiven returns those of the given scenarios' protocols, which lend the report its rules.
func (o *Options) generatorsOfGiven() ([]*generate.Generator, error) {
	if o.Frames || o.Count > 0 || o.Time > 0 || o.Shard > 0 || o.CorpusDir != "" || len(o.Protocols)+len(o.With)+len(o.Without) > 0 {
		return nil, errors.New("no scenario is generated when some are given, so protocol, frames, time, count, with, without, shard and corpus do not apply")
	}
	var chosen []*generate.Generator
	for _, generator := range slices.Concat(generators.All, generators.Frames) {
		for _, scenario := range o.Given {
			if scenario.Protocol == generator.Protocol {
				chosen = append(chosen, generator)
				break
			}
		}
	}
	return chosen, nil
}

// takeGiven plays each scenario several times on a real server, since it may hold a
// race, and goes by the play that broke most rules.
func (c *campaign) takeGiven(ctx context.Context) {
	given := c.options.Given
	c.progress.doing("playing the given scenarios")
	outcomes, lost := c.session.Play(ctx, slices.Repeat(given, playsOn(c.session)), runner.Hooks{})
	if ctx.Err() != nil {
		lost = nil
	}
	wave, telling := make([]specimen, len(given)), outcomes[:len(given)]
	for i, outcome := range outcomes {
		at := i % len(given)
		if wave[at].scenario = given[at]; len(outcome.Findings) > len(telling[at].Findings) {
			telling[at] = outcome
		}
	}
	c.triage.take(deadlines{ctx, ctx}, arrival{c.count(wave, telling), lost})
}
