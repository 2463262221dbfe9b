package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"slices"
	"strconv"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/frames"
	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/internal/markdown"
	"github.com/conform/conform/reference"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

const switchesOpening = `# Bugs re-enacted in the reference

Each row is a switch that changes one decision in the kit's own reference. These figures show that the rules and the
fuzzer catch the mechanism; none of them comes from a real server. For those, see [releases.md](releases.md) and [couchbase.md](couchbase.md).

**Written** counts the built-in scenarios that break the rule with the switch on. **Found** counts the campaigns, from
seeds 1 upward, in which the fuzzer broke it with no help from those scenarios. **Seconds** is the time to the first
failure, and **Steps** the length of the shrunk scenario; both give the median, then the worst, of the campaigns that found it.
One campaign is:

    conform fuzz --bug SWITCH --rule RULE --seed N --max-findings 1 --known none --time %s

A rule about malformed traffic also takes --frames.

`

var headlineSwitches = []string{
	"jetstream-purge-replayed-as-full", "dcp-ephemeral-rollback-loop", "dcp-missed-stream-end",
	"xdcr-lost-cr-event", "xdcr-stale-peer-backfill",
}

const headline, upstream, madeUp = "The five headline bugs", "Other real bugs", "Made up, to prove that a rule can fail"

func switchesPage(ctx context.Context, o options) (string, error) {
	suite, err := runner.Load()
	if err != nil {
		return "", err
	}
	sections := map[string][][]string{}
	for _, bug := range reference.Bugs() {
		if !strings.Contains(bug.ID, o.only) {
			continue
		}
		section, seeds := upstream, o.seeds
		if slices.Contains(headlineSwitches, bug.ID) {
			section, seeds = headline, o.headlineSeeds
		} else if bug.Upstream == "" {
			section = madeUp
		}
		row, err := measureSwitch(ctx, bug, suite, seeds, o)
		if err != nil {
			return "", fmt.Errorf("%s: %w", bug.ID, err)
		}
		log.Print(strings.Join(row, "  "))
		sections[section] = append(sections[section], row)
	}
	page := fmt.Sprintf(switchesOpening, o.time) +
		provenance(fmt.Sprintf("-seeds %d -headline-seeds %d -time %s switches", o.seeds, o.headlineSeeds, o.time))
	for _, title := range []string{headline, upstream, madeUp} {
		if rows := sections[title]; rows != nil {
			page += "\n## " + title + "\n\n" + markdown.Table([]string{"Switch", "Upstream", "Rule", "Written", "Found", "Seconds", "Steps"}, rows)
		}
	}
	return page, nil
}

func measureSwitch(ctx context.Context, bug reference.Bug, suite []*conformance.Scenario, seeds int, o options) ([]string, error) {
	written, err := countCatches(ctx, bug, suite)
	if err != nil {
		return nil, err
	}
	var seconds []float64
	var steps []int
	for seed := range uint64(seeds) {
		found, err := campaign(ctx, bug, fuzz.Options{Seed: seed + 1, Time: o.time, MaxFindings: 1, Rules: []string{bug.Rule}, Frames: aboutFrames(bug.Rule)})
		if err != nil {
			return nil, err
		}
		if found == nil {
			continue
		}
		shrunk, err := conformance.Parse(found.Name, []byte(found.Scenario), runner.Protocols()...)
		if err != nil {
			return nil, err
		}
		seconds, steps = append(seconds, found.Seconds), append(steps, len(shrunk.Steps))
	}
	return []string{
		code(bug.ID), cmp.Or(markdown.Text(bug.Upstream), "–"), code(bug.Rule), strconv.Itoa(written),
		fmt.Sprintf("%d/%d", len(steps), seeds), medianAndWorst("%.3f", seconds), medianAndWorst("%d", steps),
	}, nil
}

func aboutFrames(rule string) bool {
	_, _, err := conformance.FindRule(rule, frames.Memcached, frames.NATS)
	return err == nil
}

func countCatches(ctx context.Context, bug reference.Bug, suite []*conformance.Scenario) (int, error) {
	ofProtocol := slices.DeleteFunc(slices.Clone(suite), func(s *conformance.Scenario) bool { return !strings.HasPrefix(bug.Rule, s.Protocol.Name+"/") })
	report, err := play(ctx, "reference", []string{bug.ID}, ofProtocol)
	if err != nil {
		return 0, err
	}
	return len(breaking(report, bug.Rule)), nil
}

// campaign returns nil if the fuzzer did not break the switch's rule.
func campaign(ctx context.Context, bug reference.Bug, options fuzz.Options) (*results.Case, error) {
	on, err := runner.NewTarget("reference", runner.TargetOptions{Bugs: []string{bug.ID}})
	if err != nil {
		return nil, err
	}
	report, err := fuzz.Run(ctx, on, options)
	if err != nil {
		return nil, err
	}
	if err := incomplete(ctx, report); err != nil {
		return nil, err
	}
	if found := breaking(report, bug.Rule); len(found) > 0 {
		return &found[0], nil
	}
	return nil, nil
}

func breaking(report *results.Report, rule string) []results.Case {
	return slices.DeleteFunc(report.Cases, func(c results.Case) bool { return !breaks(c, rule) })
}

func breaks(c results.Case, rule string) bool {
	return slices.ContainsFunc(c.Findings, func(f conformance.Finding) bool { return f.Rule == rule })
}

// Of an even number of values, the median is the upper of the middle two.
func medianAndWorst[T cmp.Ordered](format string, values []T) string {
	if len(values) == 0 {
		return "–"
	}
	slices.Sort(values)
	return fmt.Sprintf(format+", "+format, values[len(values)/2], values[len(values)-1])
}
