package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/internal/shard"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/reference"
	"github.com/conform/conform/results"
)

const (
	defaultFuzzTime = time.Minute
	// A seed that is drawn is short enough to type again.
	drawnSeeds = 1_000_000
	// longestPreview bounds the steps shown of a finding while the campaign goes on.
	longestPreview = 400
	// A campaign keeps little and allocates much, so by default the collector
	// would run every few dozen scenarios.
	fuzzingGCPercent = 400
)

type fuzzFlags struct {
	targets    targetFlags
	known      knownFlag
	options    fuzz.Options
	shard      shard.Shard
	out        string
	writeKnown string
	verbose    bool
}

func newFuzzCommand() *cobra.Command {
	var f fuzzFlags
	command := &cobra.Command{
		Use:   "fuzz [FILE|DIR]...",
		Short: "Search a target for broken rules with generated scenarios",
		Long: `Play generated scenarios on a target, and shrink each one that breaks a rule to a
few lines that conform run replays. Ctrl-C keeps what was found.

Given .scn files, it plays and shrinks those instead, and says which are known failures.`,
		Example: `  conform fuzz --target nats --time 5m --out report
  conform fuzz --target nats@v2.8.4 --known none --rule jetstream/no-over-purge --with stream.replicas:3 --max-findings 1
  conform fuzz --bug dcp-missed-stream-end --max-findings 1
  conform fuzz --frames --target nats
  conform fuzz --protocol xdcr --seed 7 --count 10000 --shard 2/4
  conform fuzz --target nats --shrink-time 10m report/findings`,
		RunE: f.execute,
	}
	f.targets.add(command, "fuzz `TARGET`; see conform list targets (default: reference)")
	f.known.add(command)
	flags := command.Flags()
	flags.StringSliceVar(&f.options.Protocols, "protocol", nil, "fuzz only protocol `P`; repeatable (default: all that the target speaks)")
	flags.BoolVar(&f.options.Frames, "frames", false, "send malformed traffic; a server that the kit did not start needs --allow-malformed")
	flags.Uint64Var(&f.options.Seed, "seed", 0, "generate the scenarios from seed `N` (default: at random)")
	flags.DurationVar(&f.options.Time, "time", 0, "search for this long; 0 is for ever (default: 1m, or for ever with --count)")
	flags.IntVar(&f.options.Count, "count", 0, "stop after `N` scenarios")
	flags.IntVar(&f.options.MaxFindings, "max-findings", 0, "stop at `N` findings that are not known")
	flags.DurationVar(&f.options.ShrinkTime, "shrink-time", fuzz.DefaultShrinkTime, "shrink a finding for at most this long")
	flags.StringSliceVar(&f.options.Rules, "rule", nil, "count only failures of `RULE`; repeatable")
	flags.StringSliceVar((*[]string)(&f.options.With), "with", nil, "play only scenarios that have `FEATURE`, such as crash, purge.keep or stream.replicas:3")
	flags.StringSliceVar((*[]string)(&f.options.Without), "without", nil, "play only scenarios that lack `FEATURE`")
	flags.Var(&f.shard, "shard", "be part I of N, which each play other scenarios")
	flags.StringVarP(&f.out, "out", "o", "", "write the reports and findings to `DIR`")
	flags.StringVar(&f.options.CorpusDir, "corpus", "", "go on from what earlier campaigns saved in `DIR`, and add to it")
	flags.StringVar(&f.writeKnown, "write-known", "", "write the findings to `FILE` as a list for --known")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "name the states that were reached")
	completeFlag(command, "rule", "rules")
	return command
}

func (f *fuzzFlags) execute(command *cobra.Command, paths []string) error {
	on, err := f.prepare(command, paths)
	if err != nil {
		return err
	}
	dir, remove, err := scratchIn(f.out)
	if err != nil {
		return err
	}
	defer remove()
	f.options.RecordDir = dir
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(fuzzingGCPercent)
	}
	status := startStatus(command.ErrOrStderr())
	f.options.Progress = func(p fuzz.Progress) { status.set(describeFuzzing(on.Name(), p, time.Since(status.started))) }
	f.options.Found = func(c results.Case) {
		// The steps follow two lines: the story and the protocol.
		steps := strings.Split(strings.TrimSpace(c.Scenario), "\n")[2:]
		status.interrupt(func() {
			fmt.Fprintf(status.to, "found %s after %.1fs: %s\n", c.Name, c.Seconds, text.Printable(text.Clip(strings.Join(steps, "; "), longestPreview)))
		})
	}
	report, err := fuzz.Run(command.Context(), on, f.options)
	status.close()
	if err != nil {
		return err
	}
	return f.finish(command, report)
}

// prepare checks the flags, fills in their defaults and returns the target.
func (f *fuzzFlags) prepare(command *cobra.Command, paths []string) (target.Target, error) {
	targets, err := f.targets.targets("reference")
	if err != nil {
		return nil, err
	}
	if len(targets) > 1 {
		return nil, errors.New("fuzz takes one --target")
	}
	if f.options.Known, err = f.known.load(); err != nil {
		return nil, err
	}
	given := command.Flags().Changed
	if given("count") && f.options.Count < 1 {
		return nil, errors.New("--count must be at least 1")
	}
	if err := f.checkBugsReachable(); err != nil {
		return nil, err
	}
	if len(paths) > 0 {
		if f.options.Given, err = loadPaths(paths); err != nil {
			return nil, err
		}
	} else if !given("seed") {
		f.options.Seed = rand.Uint64N(drawnSeeds)
	}
	if len(paths) == 0 && !given("time") && !given("count") {
		f.options.Time = defaultFuzzTime
	}
	f.options.Shard = max(f.shard.Index, 1) - 1
	if f.out != "" {
		err = results.Prepare(f.out)
	}
	if err == nil && f.writeKnown != "" {
		err = results.PrepareKnown(f.writeKnown)
	}
	return targets[0], err
}

// A campaign that cannot meet its planted bug would look like a miss.
func (f *fuzzFlags) checkBugsReachable() error {
	for _, bug := range reference.Bugs() {
		protocol, _, _ := strings.Cut(bug.Rule, "/")
		planted := slices.ContainsFunc(f.targets.options.Bugs, func(id string) bool { return strings.EqualFold(id, bug.ID) })
		fuzzed := f.options.Protocols == nil || slices.ContainsFunc(f.options.Protocols, func(name string) bool { return strings.EqualFold(name, protocol) })
		if planted && !fuzzed && !f.options.Frames {
			return fmt.Errorf("--bug %s needs --protocol %s", bug.ID, protocol)
		}
	}
	return nil
}

func describeFuzzing(name string, p fuzz.Progress, elapsed time.Duration) string {
	if p.States == 0 {
		return name + ": " + p.Doing
	}
	return fmt.Sprintf("%s: %s, %s, %s, %s, %d known; %s", name, text.Count(p.Scenarios, "scenario"),
		perSecond(p.Scenarios, elapsed.Seconds()), text.Count(p.States, "state"), text.Count(p.Findings, "finding"), p.Known, p.Doing)
}

func perSecond(count int, seconds float64) string {
	rate := float64(count) / max(seconds, 0.001)
	if rate < 10 {
		return fmt.Sprintf("%.2f/s", rate)
	}
	return fmt.Sprintf("%.0f/s", rate)
}

// finish writes the report first, since that gives each finding its file.
func (f *fuzzFlags) finish(command *cobra.Command, report *results.Report) error {
	report.Shard = f.shard.String()
	var unwritten error
	if f.out != "" {
		unwritten = results.Write(f.out, report)
	}
	t := newTerminal(command.OutOrStdout())
	t.groupedByReason(report, conformance.Known, f.verbose)
	for _, c := range report.Cases {
		if c.Verdict != conformance.Known {
			t.shrunkFailure(c, f.out)
		}
	}
	t.campaign(report, f.verbose)
	if err := errors.Join(unwritten, finishReport(command, report, "")); err != nil {
		return err
	}
	if f.out != "" {
		t.line("Reports are in " + t.plain(f.out))
	}
	if report.Count(conformance.Inconclusive) > 0 && !report.Fuzz.Given {
		t.line("To go on with what was not attributed, give its .scn files to conform fuzz with a longer --shrink-time.")
	}
	if err := writeKnown(command, report, f.writeKnown); err != nil {
		return err
	}
	code := exitFor(report, false)
	if code == exitOK && report.Fuzz.Scenarios == report.Fuzz.Undecided {
		t.line(t.yellow("No scenario came to a verdict."))
		return exitUnproven
	}
	return code
}

func (t terminal) shrunkFailure(c results.Case, out string) {
	if c.Source = "scenario"; c.File != "" {
		c.Source = filepath.Join(out, c.File)
	}
	t.failure(&c)
	for line := range strings.Lines(c.Scenario) {
		t.line("    " + t.plain(strings.TrimSuffix(line, "\n")))
	}
	t.line("")
}

func (t terminal) campaign(report *results.Report, verbose bool) {
	campaign := report.Fuzz
	if campaign.Scenarios == 0 && report.Targets[0].Error != "" {
		return
	}
	findings := t.green("no finding")
	if n := report.Count(conformance.Fail) + report.Count(conformance.Error); n > 0 {
		findings = t.red(text.Count(n, "finding"))
	}
	origin := fmt.Sprintf("from seed %d in %.1fs (%s)", campaign.Seed, campaign.Seconds, perSecond(campaign.Scenarios, campaign.Seconds))
	if campaign.Given {
		origin = fmt.Sprintf("given, in %.1fs", campaign.Seconds)
	}
	totals := fmt.Sprintf("%s: %s %s, %s", t.bold(report.Targets[0].Name), text.Count(campaign.Scenarios, "scenario"), origin, findings)
	if n := report.Count(conformance.Known); n > 0 {
		totals += fmt.Sprintf(", %d known", n)
	}
	if n := report.Count(conformance.Inconclusive); n > 0 {
		totals += ", " + t.yellow(fmt.Sprintf("%d not attributed", n))
	}
	if campaign.Unexamined > 0 {
		totals += ", " + text.Count(campaign.Unexamined, "failure") + " unexamined"
	}
	if campaign.Undecided > 0 {
		totals += fmt.Sprintf(", %d skipped or inconclusive", campaign.Undecided)
	}
	t.line(totals)
	if campaign.Hindrance != "" {
		t.paragraph("", "Some could not be played, which is no finding: "+campaign.Hindrance)
	}
	if !campaign.Given {
		t.coverage(report, verbose)
	}
	if report.Interrupted {
		t.line(t.yellow("Interrupted: these are the results so far."))
	}
}

func (t terminal) coverage(report *results.Report, verbose bool) {
	campaign := report.Fuzz
	t.line(fmt.Sprintf("Exercised %s and %s of the reference.", text.Count(len(campaign.Rules), "rule"), text.Count(len(campaign.States), "state")))
	if verbose {
		t.paragraph("  ", "Rules: "+strings.Join(campaign.Rules, " "))
		t.paragraph("  ", "States: "+strings.Join(campaign.States, " "))
	}
	var idle []string
	for _, rule := range report.Rules {
		// Only written scenarios have expect lines.
		if !slices.Contains(campaign.Rules, rule.ID) && !strings.HasSuffix(rule.ID, "/expectation") {
			idle = append(idle, rule.ID)
		}
	}
	if idle != nil {
		t.paragraph("", "Not exercised: "+strings.Join(idle, " "))
	}
}
