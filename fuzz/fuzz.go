// Package fuzz generates scenarios, plays them on a target, and shrinks those
// that break a rule. Package conformtest does the same from go test.
package fuzz

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/leanovate/gopter"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/all"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fuzz/internal/generate"
	"github.com/conform/conform/fuzz/internal/generators"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/internal/version"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

// DefaultShrinkTime is what a zero Options.ShrinkTime stands for.
const DefaultShrinkTime = 90 * time.Second

// Options adjust a campaign. With no Count, Time or MaxFindings it goes on until
// its context ends.
type Options struct {
	// Protocols names those to fuzz. The default is all that the target speaks.
	Protocols []string
	// Frames fuzzes the ports of those protocols with malformed traffic instead.
	Frames bool
	// Seed and Shard decide the scenarios. Campaigns that differ in either play
	// different ones.
	Seed  uint64
	Shard int

	// Given, if not empty, are played in place of generated scenarios, and each of their
	// failures is examined: those that a campaign did not attribute, say.
	Given []*conformance.Scenario

	// Count is the most scenarios to generate, and Time the longest to go on.
	Count int
	Time  time.Duration
	// MaxFindings ends the campaign at so many findings that are not known.
	MaxFindings int
	// ShrinkTime bounds the shrinking of one finding, and all shrinking after Time.
	ShrinkTime time.Duration

	// With and Without keep the campaign to scenarios that have all the features
	// of the one, and none of the other.
	With, Without conformance.Shape
	// Rules, if not empty, are the ids of the only rules whose failures count.
	Rules []string
	// Known lists the failures to expect. Its entries that name a case do not apply.
	Known conformance.KnownFailures
	// CorpusDir, if set, holds what earlier campaigns have learnt. This one goes on
	// from there, and saves what it adds.
	CorpusDir string
	// RecordDir, if set, receives the record of each finding, which its case
	// names as its RecordSource.
	RecordDir string

	// Progress, if not nil, hears how the campaign is going, and Found of each
	// finding that is not known, once shrunk. They are called one at a time.
	Progress func(Progress)
	Found    func(results.Case)

	// unguided keeps the reference from doing a server's shrinking, for a benchmark.
	unguided bool
}

// Progress is the state of a campaign.
type Progress struct {
	// Doing is a few words, such as "fuzzing dcp".
	Doing string
	// Scenarios counts the generated ones played, and States those of the
	// reference's that they reached.
	Scenarios, States int
	// Findings leaves out the Known ones.
	Findings, Known int
}

// Run fuzzes a target and closes it. The report has a case for each finding,
// and keeps them if ctx ends or the target is lost. An error means that the
// options make no sense, alone or for this target.
func Run(ctx context.Context, t target.Target, options Options) (*results.Report, error) {
	chosen, err := options.resolve()
	if err != nil {
		return nil, err
	}
	started := time.Now()
	report := &results.Report{
		Schema: results.Schema, Kit: version.Kit(), Started: started.UTC().Truncate(time.Second),
		Targets: []results.Target{{Name: t.Name()}}, Cases: []results.Case{}, Fuzz: &results.Fuzz{Seed: options.Seed, Given: len(options.Given) > 0},
	}
	progress := &tracker{}
	progress.Listener = options.Progress
	progress.doing("starting")
	session, err := runner.Open(progress.hearing(ctx), t)
	if err == nil {
		session.KeepRecords(options.RecordDir)
		c := newCampaign(t, session, chosen, options, progress)
		err = c.run(ctx)
		unsaved := c.describe(report)
		progress.doing("cleaning up")
		if ctx.Err() != nil {
			err = nil
		}
		err = errors.Join(err, unsaved, session.Close())
	} else if ctx.Err() != nil {
		err = nil
	}
	if errors.Is(err, errNothingToPlay) || errors.Is(err, errCorpus) {
		return nil, err
	}
	if err != nil {
		report.Targets[0].Error = err.Error()
	}
	report.Interrupted, report.Seconds = ctx.Err() != nil, time.Since(started).Seconds()
	report.Fuzz.Seconds = report.Seconds
	return report, nil
}

// resolve checks the options, puts their names into standard form, and returns
// the generators that they select.
func (o *Options) resolve() ([]*generate.Generator, error) {
	if o.Count < 0 || o.Time < 0 || o.MaxFindings < 0 || o.ShrinkTime < 0 {
		return nil, errors.New("the count, time, max-findings and shrink-time cannot be negative")
	}
	if o.ShrinkTime == 0 {
		o.ShrinkTime = DefaultShrinkTime
	}
	for _, entry := range o.Known {
		if entry.Bug != "" && ruleOfBug[entry.Bug] == "" {
			return nil, fmt.Errorf("%s: %w", entry.Source, text.Unknown("bug", entry.Bug, everyBug))
		}
	}
	chosen := slices.Clone(generators.All)
	if o.Frames {
		chosen = slices.Clone(generators.Frames)
	}
	if len(o.Given) > 0 {
		var err error
		if chosen, err = o.generatorsOfGiven(); err != nil {
			return nil, err
		}
	}
	keepOnly := func(wanted []*conformance.Protocol) {
		if len(wanted) > 0 {
			chosen = slices.DeleteFunc(chosen, func(g *generate.Generator) bool { return !slices.Contains(wanted, g.Protocol) })
		}
	}
	var named, ruled []*conformance.Protocol
	for _, name := range o.Protocols {
		generator, err := generators.Find(name)
		if err != nil {
			return nil, err
		}
		if !o.Frames && slices.Contains(generators.Frames, generator) {
			return nil, fmt.Errorf("%s is fuzzed only with --frames", generator.Protocol.Name)
		}
		named = append(named, generator.Protocol)
		for _, hostile := range generators.Frames {
			if hostile.Protocol.Port == generator.Protocol.Port {
				named = append(named, hostile.Protocol)
			}
		}
	}
	o.Rules = slices.Clone(o.Rules)
	for i, id := range o.Rules {
		protocol, rule, err := conformance.FindRule(id, all.Protocols...)
		if err != nil {
			return nil, err
		}
		o.Rules[i], ruled = rule.ID, append(ruled, protocol)
	}
	keepOnly(named)
	keepOnly(ruled)
	if len(chosen) == 0 {
		return nil, errors.New("none of the rules belongs to one of the protocols")
	}
	o.With, o.Without = slices.Clone(o.With), slices.Clone(o.Without)
	return chosen, errors.Join(vetFeatures(o.With, chosen), vetFeatures(o.Without, chosen))
}

// vetFeatures requires each feature to exist in some protocol, and each value
// to be one that is generated.
func vetFeatures(shape conformance.Shape, chosen []*generate.Generator) error {
	for i := range shape {
		var err error
		for _, generator := range chosen {
			if err = generator.Protocol.VetShape(shape[i : i+1]); err == nil {
				break
			}
		}
		if err != nil {
			return fmt.Errorf("in the features to fuzz with or without: %w", err)
		}
		for plain := range conformance.Alternatives(shape[i]) {
			if strings.Contains(plain, ":") && !slices.ContainsFunc(chosen, func(g *generate.Generator) bool { return generates(g, plain) }) {
				return fmt.Errorf("hardly any generated scenario has %q; a default value is left out, so choose it by the other value, as in --without stream.replicas:3", plain)
			}
		}
	}
	return nil
}

func generates(g *generate.Generator, feature string) bool {
	const sample = 2000
	if g.Protocol.VetShape(conformance.Shape{feature}) != nil {
		return false
	}
	dice := generate.NewDice(1)
	for range sample {
		if g.Write(g.Draw(dice, generate.Skeleton{Seed: dice.NextUint64(), Cluster: dice.NextBool()})).Has(conformance.Shape{feature}) {
			return true
		}
	}
	return false
}

// Scenarios returns a generator of a protocol's *conformance.Scenario, for
// gopter properties of one's own. It has no shrinker; see Shrink.
func Scenarios(protocol string) (gopter.Gen, error) {
	generator, err := generators.Find(protocol)
	if err != nil {
		return nil, err
	}
	return generator.Scenarios(), nil
}
