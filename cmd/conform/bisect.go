package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/mod/semver"

	"github.com/conform/conform/cmd/conform/internal/bisect"
	"github.com/conform/conform/conformance"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
	"github.com/conform/conform/runner/nats"
)

type bisectFlags struct {
	good, bad, out string
	options        runner.TargetOptions

	scenario *conformance.Scenario
	// rule is the one that the bad release breaks.
	rule    string
	reports []*results.Report
	repeater
}

func newBisectCommand() *cobra.Command {
	var f bisectFlags
	command := &cobra.Command{
		Use:   "bisect FILE|CASE --good VERSION --bad VERSION",
		Short: "Name the release of nats-server that brought a bug, or fixed it",
		Long: `Play a scenario on the releases between two, halving the range each time. If the
bad release is the older, the result is the first one that is fixed. Each release
is built once, which takes about a minute.`,
		Example: `  conform bisect report/findings/my-finding.scn --good v2.10.22 --bad v2.15.3
  conform bisect jetstream/purge/by-subject --bad v2.8.4 --good v2.9.25`,
		RunE: f.execute,
	}
	flags := command.Flags()
	flags.StringVar(&f.good, "good", "", "a `VERSION` on which the scenario passes")
	flags.StringVar(&f.bad, "bad", "", "a `VERSION` on which it fails")
	flags.StringVarP(&f.out, "out", "o", "", "write a report with a column for each release to `DIR`")
	flags.StringArrayVar(&f.options.ServerSettings, "server-setting", nil, "start the servers with `SETTING`; repeatable")
	flags.StringVar(&f.options.ServerConfig, "server-config", "", "start the servers with the configuration `FILE`")
	return command
}

func (f *bisectFlags) execute(command *cobra.Command, arguments []string) (err error) {
	if f.scenario, err = loadOne(arguments); err != nil {
		return err
	}
	search, err := f.search(command.Context())
	if err != nil {
		return err
	}
	var remove func()
	if f.recordDir, remove, err = scratchIn(f.out); err != nil {
		return err
	}
	defer remove()
	out := newTerminal(command.OutOrStdout())
	f.status = startStatus(command.ErrOrStderr())
	search.Tell = func(release, verdict string) {
		f.status.interrupt(func() { out.line(out.bold(release) + " " + out.plain(verdict)) })
	}
	first, err := search.Run(command.Context())
	f.status.close()
	if err = errors.Join(err, f.save(command)); command.Context().Err() != nil {
		return exitInterrupted
	} else if err != nil {
		return err
	}
	kind := map[bool]string{false: "bad", true: "fixed"}[search.ForFix]
	if out.line("The scenario breaks " + f.rule + "."); len(first) == 1 {
		out.line(fmt.Sprintf("The first %s release is %s", kind, out.bold(first[0])))
		return nil
	}
	out.line(fmt.Sprintf("The first %s release is %s, or one that was stepped over: %s", kind, out.bold(first[len(first)-1]), strings.Join(first[:len(first)-1], ", ")))
	return exitUnproven
}

func (f *bisectFlags) search(ctx context.Context) (search bisect.Search, err error) {
	if f.good == "" || f.bad == "" {
		return search, errors.New("give both --good and --bad, as in --good v2.10.22 --bad v2.15.3")
	}
	var ends []string
	for _, version := range []string{f.good, f.bad} {
		on, err := runner.NewTarget("nats@"+strings.TrimPrefix(version, "nats@"), f.options)
		if err != nil {
			return search, err
		}
		ends = append(ends, strings.TrimPrefix(on.Name(), "nats@"))
	}
	switch name := f.scenario.Protocol.Name; {
	case ends[0] == ends[1] || strings.Contains(f.good+f.bad, ".."):
		return search, errors.New("--good and --bad must be two different releases")
	case name != "jetstream" && name != "nats-frames":
		return search, fmt.Errorf("only releases of nats-server can be built, and this scenario is of %s", name)
	case f.out != "":
		if err := results.Prepare(f.out); err != nil {
			return search, err
		}
	}
	search.ForFix = semver.Compare(ends[0], ends[1]) > 0
	semver.Sort(ends)
	all, built, err := nats.Releases(ctx)
	between := slices.DeleteFunc(all, func(tag string) bool { return semver.Compare(tag, ends[0]) <= 0 || semver.Compare(tag, ends[1]) >= 0 })
	search.Releases, search.Play = slices.Concat(ends[:1], between, ends[1:]), f.play
	search.IsCheap = func(tag string) bool { return slices.Contains(built, tag) }
	return search, err
}

func (f *bisectFlags) play(ctx context.Context, release string, tries int) (result bisect.Result, err error) {
	on, err := runner.NewTarget("nats@"+release, f.options)
	if err != nil {
		return result, err
	}
	report := f.repeat(ctx, on, f.scenario, tries)
	f.rule, result.Trouble = cmp.Or(f.rule, commonestRule(report.Cases)), report.Targets[0].Error
	for _, c := range report.Cases {
		switch {
		case breaks(c, f.rule):
			result.Hits++
		case c.Verdict == conformance.Pass:
			result.Passes++
		case c.Verdict == conformance.Fail:
			result.Trouble = "it breaks another rule first, " + c.Findings[0].Rule
		default:
			result.Trouble, result.Lacks = c.Reason, c.Verdict == conformance.Skipped
		}
	}
	if len(report.Cases) > 0 {
		telling := report.Cases[max(slices.IndexFunc(report.Cases, func(c results.Case) bool { return breaks(c, f.rule) }), 0)]
		if result.Hits > 0 {
			telling.Reproduced = &results.Rate{Hits: result.Hits, Tries: tries}
		}
		report.Cases = []results.Case{telling}
		f.reports = append(slices.DeleteFunc(f.reports, func(r *results.Report) bool { return r.Targets[0].Name == on.Name() }), report)
	}
	return result, context.Cause(ctx)
}

func (f *bisectFlags) save(command *cobra.Command) error {
	if f.out == "" || f.reports == nil {
		return nil
	}
	slices.SortFunc(f.reports, func(a, b *results.Report) int {
		return semver.Compare("v"+a.Targets[0].Version, "v"+b.Targets[0].Version)
	})
	merged, err := results.Merge(f.reports...)
	if err != nil {
		return err
	}
	return finishReport(command, merged, f.out)
}
