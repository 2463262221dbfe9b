package fuzz

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fuzz/internal/generate"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

// trialPatience lets a small batch on a cluster get past its first fault.
const trialPatience = 50 * time.Second

var errNothingToPlay = errors.New("nothing to fuzz")

// campaign plays waves of scenarios, taking turns among the protocols, and
// hands the failures to its triage.
type campaign struct {
	options  Options
	name     string
	session  *runner.Session
	sources  []*source
	triage   *triage
	queue    *queue
	progress *tracker

	verdicts  map[conformance.Verdict]int
	played    int
	exercised map[string]bool
	// hindrance is the first cause outside the scenarios that kept one from a verdict.
	hindrance string
	// knowsCulprit says that a server's death has been traced to one scenario.
	knowsCulprit bool
}

func newCampaign(t target.Target, session *runner.Session, chosen []*generate.Generator, options Options, progress *tracker) *campaign {
	info := session.Info()
	c := &campaign{
		options: options, name: t.Name(), session: session, progress: progress,
		verdicts: map[conformance.Verdict]int{}, exercised: map[string]bool{},
	}
	c.triage = newTriage(t.Name(), session, options.Known.For(t.Name(), info.Product, info.Version), options, progress)
	for _, generator := range chosen {
		if session.Speaks(generator.Protocol) {
			c.sources = append(c.sources, &source{
				generator: generator, pool: generate.NewPool(generator),
				dice:    generate.NewDice(generate.Mix(options.Seed, uint64(options.Shard), hash(generator.Protocol.Name))),
				session: session, with: options.With, without: options.Without,
			})
		}
	}
	return c
}

func hash(text string) uint64 {
	sum := fnv.New64a()
	_, _ = sum.Write([]byte(text))
	return sum.Sum64()
}

// run returns an error if the target was lost or there is nothing to play.
func (c *campaign) run(ctx context.Context) error {
	if len(c.sources) == 0 {
		return fmt.Errorf("%w: %s speaks none of the chosen protocols", errNothingToPlay, c.name)
	}
	if c.options.Frames {
		// A target that skips the empty scenario has not consented to any.
		if skip := c.session.Plan(&conformance.Scenario{Protocol: c.sources[0].generator.Protocol}).Skip; skip != "" {
			return fmt.Errorf("%w on %s: --frames %s", errNothingToPlay, c.name, skip)
		}
	}
	searching, shrinking := ctx, ctx
	if c.options.Time > 0 {
		var endSearching, endShrinking context.CancelFunc
		deadline := time.Now().Add(c.options.Time)
		searching, endSearching = context.WithDeadline(ctx, deadline)
		defer endSearching()
		shrinking, endShrinking = context.WithDeadline(ctx, deadline.Add(c.options.ShrinkTime))
		defer endShrinking()
	}
	c.queue = startQueue(func(failures []failure, lost error) error { return c.triage.take(searching, shrinking, failures, lost) })
	return cmp.Or(c.search(searching), c.queue.close())
}

func (c *campaign) search(searching context.Context) error {
	turns := slices.Clone(c.sources)
	for searching.Err() == nil && !c.triage.full() && (c.options.Count == 0 || c.played < c.options.Count) {
		if len(turns) == 0 {
			return fmt.Errorf("%w: no scenario that %s can play has the chosen features", errNothingToPlay, c.name)
		}
		source := turns[0]
		turns = turns[1:]
		wave, trial := source.wave()
		if len(wave) == 0 {
			if source.waves > 1 {
				turns = append(turns, source)
			}
			continue
		}
		turns = append(turns, source)
		if c.options.Count > 0 {
			wave = wave[:min(len(wave), c.options.Count-c.played)]
		}
		if err := c.playWave(searching, source, wave, trial); err != nil {
			return err
		}
	}
	return nil
}

// playWave takes the failures of a trial wave early, and then plays the rest of
// it anew: one stream that never recovers holds up its batch for minutes.
func (c *campaign) playWave(searching context.Context, source *source, wave []specimen, trial bool) error {
	first, cancel := searching, func() {}
	if trial {
		first, cancel = context.WithTimeout(searching, trialPatience)
	}
	defer cancel()
	for i, ctx := range []context.Context{first, searching} {
		if len(wave) == 0 || c.triage.full() || searching.Err() != nil {
			break
		}
		c.progress.doing("fuzzing " + source.generator.Protocol.Name)
		outcomes, reached, lost := c.observe(ctx, wave)
		if ctx.Err() != nil {
			lost = nil
		}
		for at := 0; i == 0 && at < len(reached); at++ {
			source.pool.Learn(wave[at].recipe, reached[at])
		}
		var failures []failure
		failures, wave = c.count(wave, outcomes)
		if err := c.queue.add(failures, lost, c.waitsFor(failures)); err != nil {
			return err
		}
	}
	return nil
}

// waitsFor says whether the next wave should wait for the triage of some failures.
// Shrinking on clusters needs the whole machine to end in time.
func (c *campaign) waitsFor(failures []failure) bool {
	info := c.session.Info()
	onClusters := info.BatchSize > 1 && slices.ContainsFunc(failures, func(f failure) bool { return f.cluster })
	return info.Deterministic || info.Parallel == 1 || c.options.MaxFindings > 0 || onClusters
}

func (c *campaign) count(wave []specimen, outcomes []runner.Outcome) (failures []failure, unfinished []specimen) {
	c.knowsCulprit = c.knowsCulprit || slices.ContainsFunc(outcomes, namesCulprit)
	for i, outcome := range outcomes {
		if outcome.Verdict == "" {
			unfinished = append(unfinished, wave[i])
			continue
		}
		c.played++
		// A batch that time cut short most likely died of what others have.
		if outcome.Suspected && c.knowsCulprit {
			c.verdicts[conformance.Inconclusive]++
			continue
		}
		if outcome.Hindered {
			c.hindrance = cmp.Or(c.hindrance, outcome.Reason)
			c.verdicts[conformance.Inconclusive]++
			continue
		}
		c.verdicts[outcome.Verdict]++
		for _, rule := range outcome.Rules {
			c.exercised[rule] = true
		}
		failures = append(failures, failuresOf(wave[i].scenario, outcome, wave[i].recipe.Skeleton.Cluster)...)
	}
	states := len(c.states())
	c.progress.Update(func(p *Progress) { p.Scenarios, p.States = c.played, states })
	return failures, unfinished
}

// observe plays scenarios, and lists the states that each takes the reference to.
func (c *campaign) observe(ctx context.Context, wave []specimen) ([]runner.Outcome, [][]string, error) {
	scenarios := make([]*conformance.Scenario, len(wave))
	for i := range wave {
		scenarios[i] = wave[i].scenario
	}
	reached := make([][]string, len(scenarios))
	hooks := runner.Hooks{Reached: func(index int, state string) {
		if !slices.Contains(reached[index], state) {
			reached[index] = append(reached[index], state)
		}
	}}
	if !c.session.Info().Deterministic {
		hooks.Done = func(int, runner.Outcome) { c.progress.Update(func(p *Progress) { p.Scenarios++ }) }
	}
	outcomes, err := c.session.Play(ctx, scenarios, hooks)
	if err == nil && !c.session.Info().Deterministic {
		err = c.excuseStalls(ctx, scenarios, outcomes)
	}
	return outcomes, reached, err
}

func (c *campaign) states() []string {
	var states []string
	for _, source := range c.sources {
		states = append(states, source.pool.States()...)
	}
	slices.Sort(states)
	return slices.Compact(states)
}

func (c *campaign) describe(report *results.Report) (unsaved error) {
	info := c.session.Info()
	report.Targets[0] = results.Target{Name: c.name, Product: info.Product, Version: info.Version, Seed: info.Seed, Flags: info.Flags}
	for _, source := range c.sources {
		for _, rule := range source.generator.Protocol.Rules() {
			report.Rules = append(report.Rules, *rule)
		}
	}
	for _, found := range c.triage.groups {
		described := c.triage.caseOf(found)
		if recording := found.outcome.Recording; recording != nil && unsaved == nil {
			described.RecordSource, unsaved = recording.Save()
		}
		report.Cases = append(report.Cases, described)
		report.Fuzz.Unexamined += found.unexamined
	}
	report.Fuzz.Scenarios, report.Fuzz.Undecided = c.played, c.verdicts[conformance.Skipped]+c.verdicts[conformance.Inconclusive]
	report.Fuzz.Hindrance = c.hindrance
	report.Fuzz.Rules, report.Fuzz.States = slices.Sorted(maps.Keys(c.exercised)), c.states()
	return unsaved
}
