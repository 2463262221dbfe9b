package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/internal/progress"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/internal/version"
	"github.com/conform/conform/results"
)

// Options adjust Run. The zero value is usable.
type Options struct {
	// Known lists the failures to expect.
	Known conformance.KnownFailures
	// Replays is how often a failure on a real server is played again, to say
	// how well it reproduces.
	Replays int
	// RecordDir, if set, receives the record of each failing case, which the case
	// names as its RecordSource, and as its ServersSource the logs and stores.
	RecordDir string
	// CaptureDir, if set, receives the traffic of each failing case as a pcap
	// file, which the case names as its CaptureSource.
	CaptureDir string
	// Progress, if not nil, hears how the run is going, one call at a time.
	Progress func(Progress)
}

// Progress is the state of a run on one target.
type Progress struct {
	Target string
	// Doing is "starting", "running", "replaying failures" or "cleaning up", or tells of
	// the building of a release.
	Doing               string
	Done, Total, Failed int
}

// Run plays the scenarios on each target in turn. A target that cannot be
// reached is noted in the report, and what ran before ctx ended is kept.
func Run(ctx context.Context, targets []target.Target, scenarios []*conformance.Scenario, options Options) *results.Report {
	started := time.Now()
	report := &results.Report{Schema: results.Schema, Kit: version.Kit(), Started: started.UTC().Truncate(time.Second), Cases: []results.Case{}}
	for _, t := range targets {
		if ctx.Err() != nil {
			break
		}
		run := &targetRun{options: options, described: results.Target{Name: t.Name()}}
		if err := run.play(ctx, t, scenarios); err != nil {
			run.described.Error = err.Error()
		}
		report.Targets = append(report.Targets, run.described)
		report.Cases = append(report.Cases, run.cases...)
	}
	var spoken []*conformance.Protocol
	for _, scenario := range scenarios {
		if !slices.Contains(spoken, scenario.Protocol) {
			spoken = append(spoken, scenario.Protocol)
			for _, rule := range scenario.Protocol.Rules() {
				report.Rules = append(report.Rules, *rule)
			}
		}
	}
	report.Interrupted, report.Seconds = ctx.Err() != nil, time.Since(started).Seconds()
	return report
}

// targetRun is the part of a run that one target plays.
type targetRun struct {
	options   Options
	described results.Target
	progress  progress.Tracker[Progress]
	known     conformance.KnownFailures
	cases     []results.Case
	// scenarios has an entry for each of the cases.
	scenarios []*conformance.Scenario
}

func (r *targetRun) play(ctx context.Context, t target.Target, scenarios []*conformance.Scenario) error {
	unlessInterrupted := func(err error) error {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	r.progress.Listener = r.options.Progress
	r.progress.Update(func(p *Progress) { p.Target, p.Doing = t.Name(), "starting" })
	session, err := Open(progress.WithNotes(ctx, func(note string) { r.progress.Update(func(p *Progress) { p.Doing = note }) }), t)
	if err != nil {
		return unlessInterrupted(err)
	}
	info := session.Info()
	r.described = results.Target{Name: t.Name(), Product: info.Product, Version: info.Version, Seed: info.Seed, Flags: info.Flags}
	r.known = r.options.Known.For(t.Name(), info.Product, info.Version)
	scenarios = slices.DeleteFunc(slices.Clone(scenarios), func(s *conformance.Scenario) bool { return !session.Speaks(s.Protocol) })

	session.repeatRaces = true
	err = r.playAll(ctx, session, scenarios)
	if err == nil && !info.Deterministic {
		err = r.replayFailures(ctx, session)
	}
	for scenario, outcome := range session.Unclaimed() {
		r.cases = append(r.cases, r.newCase(scenario, outcome))
	}
	r.progress.Update(func(p *Progress) { p.Doing = "cleaning up" })
	return errors.Join(unlessInterrupted(err), session.Close())
}

func (r *targetRun) playAll(ctx context.Context, session *Session, scenarios []*conformance.Scenario) error {
	r.progress.Update(func(p *Progress) { p.Doing, p.Total = "running", len(scenarios) })
	session.KeepRecords(cmp.Or(r.options.RecordDir, r.options.CaptureDir))
	defer session.KeepRecords("")
	unsaved := make([]error, len(scenarios))
	cases := make([]results.Case, len(scenarios))
	_, lost := session.Play(ctx, scenarios, Hooks{
		Done: func(index int, outcome Outcome) {
			cases[index] = r.newCase(scenarios[index], outcome)
			unsaved[index] = r.saveEvidence(&cases[index], scenarios[index].Protocol, outcome.Recording)
			r.progress.Update(func(p *Progress) {
				if p.Done++; cases[index].Verdict == conformance.Fail {
					p.Failed++
				}
			})
		},
	})
	for index, scenario := range scenarios {
		if cases[index].Verdict == "" {
			if ctx.Err() != nil {
				continue
			}
			cases[index] = r.newCase(scenario, Outcome{Judgement: conformance.Judgement{Verdict: conformance.Error, Reason: "not finished, because the target was lost"}})
		}
		r.cases, r.scenarios = append(r.cases, cases[index]), append(r.scenarios, scenario)
	}
	return errors.Join(lost, cmp.Or(unsaved...))
}

func (r *targetRun) saveEvidence(c *results.Case, protocol *conformance.Protocol, recording *Recording) (err error) {
	if recording == nil {
		return nil
	}
	if c.Verdict == conformance.Fail && r.options.RecordDir != "" {
		if c.ServersSource, err = recording.SaveServers(); err != nil {
			return err
		}
	}
	if c.RecordSource, err = recording.Save(); err != nil || r.options.CaptureDir == "" {
		return err
	}
	if c.CaptureSource, err = saveCapture(r.options.CaptureDir, c.RecordSource, protocol); r.options.RecordDir == "" {
		err, c.RecordSource = errors.Join(err, os.Remove(c.RecordSource)), ""
	}
	return err
}

func (r *targetRun) newCase(scenario *conformance.Scenario, outcome Outcome) results.Case {
	c := results.Case{
		Target: r.described.Name, Name: scenario.Name, Source: scenario.File,
		Verdict: outcome.Verdict, Reason: outcome.Reason, Rules: outcome.Rules,
		Findings: append([]conformance.Finding{}, outcome.Findings...),
		Raced:    outcome.Raced, Broken: outcome.Broken, Seconds: outcome.Elapsed.Seconds(),
	}
	expected := append(r.known.OfCase(scenario.Name), r.known.OfFindings(outcome.Findings)...)
	if len(expected) > 0 && (c.Verdict == conformance.Pass || c.Verdict == conformance.Fail) {
		c.Verdict, c.Reason = r.againstKnown(outcome, expected)
	}
	if len(c.Findings) > 0 {
		c.Scenario = scenario.String()
	}
	if c.Verdict != conformance.Pass && c.Verdict != conformance.Skipped {
		c.Replay = r.replayCommand(scenario, &c)
	}
	return c
}

func (r *targetRun) againstKnown(outcome Outcome, expected conformance.KnownFailures) (conformance.Verdict, string) {
	for _, finding := range outcome.Findings {
		if len(expected.OfRule(finding.Rule)) == 0 {
			return conformance.Fail, finding.Rule + " is not the failure that is known here"
		}
	}
	var reasons []string
	for _, entry := range expected {
		switch {
		case outcome.Breaks(entry.Rule):
			reasons = append(reasons, entry.Reason)
		case entry.Sometimes:
		case !fixtures.IsBuiltIn(entry):
			return conformance.Fail, fmt.Sprintf("%s lists this case as failing %s, but it no longer does; remove the entry", entry.Source, entry.Rule)
		case r.described.Name == r.described.Product || strings.HasPrefix(r.described.Name, r.described.Product+"@"):
			// The release itself cannot have been fixed, so the kit has missed its bug.
			return conformance.Fail, fmt.Sprintf("this release is known to break %s here, but did not this time (%s)", entry.Rule, entry.Source)
		case len(outcome.Findings) == 0:
			return conformance.Pass, fmt.Sprintf("%s %s %s breaks %s here, and this build does not. %s",
				results.FixedPrefix, r.described.Product, r.described.Version, entry.Rule, entry.Reason)
		}
	}
	if len(reasons) == 0 {
		return conformance.Pass, ""
	}
	return conformance.Known, strings.Join(slices.Compact(reasons), "; ")
}

// replayList returns what --known must be for a replay to fail, or nothing if
// the built-in list will do.
func (r *targetRun) replayList(c *results.Case) string {
	builtIn, _ := fixtures.Known()
	builtIn = builtIn.For(r.described.Name, r.described.Product, r.described.Version).OfCase(c.Name)
	switch {
	// It fails only for being listed.
	case c.Verdict == conformance.Fail && len(c.Findings) == 0:
		source := r.known.OfCase(c.Name)[0].Source
		if len(builtIn) > 0 && builtIn[0].Source == source {
			return ""
		}
		return source[:max(strings.LastIndex(source, ":"), 0)]
	case c.Verdict == conformance.Known || len(builtIn) > 0:
		return "none"
	}
	return ""
}

func (r *targetRun) replayCommand(scenario *conformance.Scenario, c *results.Case) string {
	words := append([]string{"conform", "run", "--target", r.described.Name}, r.described.Flags...)
	if list := r.replayList(c); list != "" {
		words = append(words, "--known", list)
	}
	switch {
	case isBuiltIn(scenario):
		words = append(words, "--run", scenario.Name)
	case scenario.File == "":
		return ""
	case strings.HasPrefix(scenario.File, "-"):
		words = append(words, "--", scenario.File)
	default:
		words = append(words, scenario.File)
	}
	return text.Command(words...)
}

func (r *targetRun) replayFailures(ctx context.Context, session *Session) error {
	var failed []*results.Case
	var scenarios []*conformance.Scenario
	var rules []string
	for i := range r.cases {
		// A race was already repeated.
		if c := &r.cases[i]; c.Verdict == conformance.Fail && len(c.Findings) > 0 && c.Raced == nil {
			failed, scenarios, rules = append(failed, c), append(scenarios, r.scenarios[i]), append(rules, c.Findings[0].Rule)
		}
	}
	if len(failed) == 0 || r.options.Replays < 1 {
		return nil
	}
	r.progress.Update(func(p *Progress) { p.Doing = "replaying failures" })
	rates, err := session.Replay(ctx, scenarios, rules, r.options.Replays)
	for i, c := range failed {
		if rates[i].Tries > 0 {
			c.Reproduced = &rates[i]
		}
	}
	return err
}
