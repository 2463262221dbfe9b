package fuzz

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fuzz/internal/generate"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

// queuedArrivals lets batches end while the triage is busy.
const queuedArrivals = 64

var errNothingToPlay = errors.New("nothing to fuzz")

// campaign plays waves of scenarios, taking turns among the protocols, and hands
// the failures to its triage. On a real server a wave is one batch, and waits
// neither for other waves nor for the triage.
type campaign struct {
	options  Options
	name     string
	session  *runner.Session
	sources  []*source
	triage   *triage
	progress *tracker

	// mu guards the counts.
	mu        sync.Mutex
	verdicts  map[conformance.Verdict]int
	played    int
	exercised map[string]bool
	// hindrance is the first cause outside the scenarios that kept one from a verdict.
	hindrance string
	// knowsCulprit says that a server's death has been traced to one scenario.
	knowsCulprit bool
	// unsaved says why the corpus could not be written.
	unsaved error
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
				generator: generator, pool: generate.NewPool(generator), screen: screen{},
				dice:    generate.NewDice(generate.Mix(options.Seed, uint64(options.Shard), hash(generator.Protocol.Name))),
				session: session, with: options.With, without: options.Without, barren: map[bool]int{},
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
	searching, c.triage.endSearch = context.WithCancel(searching)
	defer c.triage.endSearch()
	if err := c.loadCorpus(ctx); err != nil {
		return err
	}
	until := deadlines{searching, shrinking}
	var err error
	switch info := c.session.Info(); {
	case len(c.options.Given) > 0:
		c.takeGiven(ctx)
	case info.Deterministic || info.Parallel == 1:
		err = c.search(searching, func(source *source, wave []specimen) {
			c.play(searching, source, wave, func() {}, func(next arrival) { c.triage.take(until, next) }, false)
		})
	default:
		err = c.searchBesideTriage(until)
	}
	if c.options.Time > 0 {
		c.triage.resume(until)
	}
	c.takeUnclaimed(ctx)
	c.unsaved = c.saveCorpus()
	return cmp.Or(c.triage.lost, err)
}

func (c *campaign) searchBesideTriage(until deadlines) error {
	arrivals := make(chan arrival, queuedArrivals)
	var sorting, playing sync.WaitGroup
	sorting.Go(func() { c.triage.work(until, arrivals) })
	err := c.search(until.searching, func(source *source, wave []specimen) {
		leave, learnt := c.triage.room.enter(until.searching), make(chan struct{})
		playing.Go(func() {
			defer leave()
			c.play(until.searching, source, wave, func() { close(learnt) }, func(next arrival) { arrivals <- next }, wave[0].recipe.Skeleton.Cluster)
		})
		<-learnt
	})
	playing.Wait()
	close(arrivals)
	sorting.Wait()
	return err
}

// search needs a source to have learnt from its wave when play returns.
func (c *campaign) search(searching context.Context, play func(*source, []specimen)) error {
	turns := slices.Clone(c.sources)
	for left := cmp.Or(c.options.Count, math.MaxInt); left > 0 && searching.Err() == nil; {
		if len(turns) == 0 {
			return fmt.Errorf("%w: no scenario that %s can play has the chosen features", errNothingToPlay, c.name)
		}
		source := turns[0]
		wave := source.wave()
		if turns = turns[1:]; len(wave) > 0 || source.waves > 1 {
			turns = append(turns, source)
		}
		if wave = wave[:min(len(wave), left)]; len(wave) > 0 {
			left -= len(wave)
			play(source, wave)
		}
	}
	return nil
}

// play calls learnt once the source knows the states that the wave takes the
// reference to, which is before a real server plays it. With early it also delivers
// each failure at once, since a batch on a cluster may have minutes to go.
func (c *campaign) play(ctx context.Context, source *source, wave []specimen, learnt func(), deliver func(arrival), early bool) {
	c.progress.doing("fuzzing " + source.generator.Protocol.Name)
	reached, isLearnt := make([][]string, len(wave)), false
	hooks := runner.Hooks{
		Reached: func(index int, state string) {
			if !isLearnt && !slices.Contains(reached[index], state) {
				reached[index] = append(reached[index], state)
			}
		},
		AllReached: func() {
			for at := range wave {
				source.pool.Learn(wave[at].recipe, reached[at])
			}
			states := len(c.states())
			c.progress.Update(func(p *Progress) { p.States = states })
			isLearnt = true
			learnt()
		},
	}
	var heralds sync.WaitGroup
	defer heralds.Wait()
	if early {
		hooks.Failing = func(index int, outcome runner.Outcome) {
			failures := failuresOf(wave[index].scenario, outcome, true)
			for i := range failures {
				failures[i].variant, failures[i].provisional = true, true
			}
			// The batch must not wait for a triage that is busy.
			heralds.Go(func() { deliver(arrival{failures: failures}) })
		}
	}
	outcomes, lost := c.session.Play(ctx, scenariosOf(wave), hooks)
	arrive := func(wave []specimen, outcomes []runner.Outcome) {
		if ctx.Err() != nil {
			lost = nil
		}
		deliver(arrival{c.count(wave, outcomes), lost})
	}
	var stalled stalls
	if lost == nil && !c.session.Info().Deterministic {
		stalled = takeStalls(wave, outcomes)
	}
	if arrive(wave, outcomes); len(stalled.wave) > 0 {
		lost = stalled.excuse(ctx, c.session)
		arrive(stalled.wave, stalled.outcomes)
	}
}

func scenariosOf(wave []specimen) (scenarios []*conformance.Scenario) {
	for i := range wave {
		scenarios = append(scenarios, wave[i].scenario)
	}
	return scenarios
}

func (c *campaign) count(wave []specimen, outcomes []runner.Outcome) (failures []failure) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.knowsCulprit = c.knowsCulprit || slices.ContainsFunc(outcomes, namesCulprit)
	for i, outcome := range outcomes {
		if outcome.Verdict == "" {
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
	c.progress.Update(func(p *Progress) { p.Scenarios = c.played })
	return failures
}

// takeUnclaimed shrinks nothing, since those scenarios have been played apart in vain.
func (c *campaign) takeUnclaimed(ctx context.Context) {
	over, end := context.WithTimeout(ctx, 0)
	defer end()
	for scenario, outcome := range c.session.Unclaimed() {
		c.triage.take(deadlines{over, over}, arrival{failures: failuresOf(scenario, outcome, false)})
	}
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
			if described.RecordSource, unsaved = recording.Save(); unsaved == nil && found.known == nil {
				described.ServersSource, unsaved = recording.SaveServers()
			}
		}
		report.Cases = append(report.Cases, described)
		report.Fuzz.Unexamined += found.unexamined
	}
	report.Fuzz.Scenarios, report.Fuzz.Undecided = c.played, c.verdicts[conformance.Skipped]+c.verdicts[conformance.Inconclusive]
	report.Fuzz.Hindrance = c.hindrance
	report.Fuzz.Rules, report.Fuzz.States = slices.Sorted(maps.Keys(c.exercised)), c.states()
	return errors.Join(c.unsaved, unsaved)
}
