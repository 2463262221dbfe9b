package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/results"
)

type reportFlags struct {
	out                        string
	baselines                  []string
	allowInconclusive, verbose bool
}

func newReportCommand() *cobra.Command {
	var f reportFlags
	command := &cobra.Command{
		Use:   "report REPORT.json...",
		Short: "Merge reports, and compare them with an earlier one",
		Long: `Merge the reports of shards, targets and fuzzing campaigns. A folder stands for
the report.json in it.

It exits as one run of them all would have, and with 3 if a shard is missing.
With --baseline it exits 1 only if something newly fails.`,
		Example: `  conform report --out site shards/*/report.json
  conform report --baseline before/report.json after/report.json   # is this upgrade safe?`,
		RunE: f.execute,
	}
	flags := command.Flags()
	flags.StringVarP(&f.out, "out", "o", "", "write the merged reports to `DIR`")
	flags.StringArrayVar(&f.baselines, "baseline", nil, "list what changed since the report `OLD.json`; repeatable")
	flags.BoolVar(&f.allowInconclusive, "allow-inconclusive", false, "exit 0 even if a case was inconclusive or a shard is missing")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "name every case")
	return command
}

func (f *reportFlags) execute(command *cobra.Command, paths []string) error {
	if len(paths) == 0 {
		return errors.New("name at least one report.json; conform run --out DIR writes one")
	}
	report, err := readMerged(paths)
	if err != nil {
		return err
	}
	if f.baselines != nil {
		baseline, err := readMerged(f.baselines)
		if err != nil {
			return err
		}
		if report.Baseline, err = results.Compare(baseline, report); err != nil {
			return err
		}
	}
	if f.out != "" {
		if err := results.Prepare(f.out); err != nil {
			return err
		}
	}
	f.print(newTerminal(command.OutOrStdout()), report)
	if err := finishReport(command, report, f.out); err != nil {
		return err
	}
	return f.exit(report)
}

func readMerged(paths []string) (merged *results.Report, err error) {
	reports := make([]*results.Report, len(paths))
	for i, path := range paths {
		if reports[i], err = results.Read(path); err != nil {
			return nil, err
		}
	}
	return results.Merge(reports...)
}

func (f *reportFlags) print(out terminal, report *results.Report) {
	if report.Baseline == nil || f.verbose {
		out.report(report, f.verbose)
	}
	if report.Fuzz != nil {
		out.line(fmt.Sprintf("Scenarios fuzzed: %d", report.Fuzz.Scenarios))
	}
	if report.Baseline != nil {
		out.comparison(report.Baseline, f.verbose)
	}
	if len(report.Cases) == 0 && report.Fuzz.Decided() == 0 {
		out.line(out.yellow("Nothing was decided: these reports hold no case."))
	}
	for _, shard := range report.Missing {
		out.line(out.yellow("MISSING") + " " + out.plain(shard))
	}
}

// comparison ends with what weighs most, which is what stays on the screen.
func (t terminal) comparison(comparison *results.Comparison, verbose bool) {
	const mostCases = 10
	list := func(label string, changes []results.Change) {
		for i, c := range changes {
			if i == mostCases && !verbose {
				t.line(label + fmt.Sprintf(" and %d more; --verbose names them", len(changes)-i))
				break
			}
			was := strings.ReplaceAll(fmt.Sprintf(": %s, now %s", cmp.Or(c.Before, "absent"), c.After), "known", "a known failure")
			was = " on " + c.Target + was
			if c.Rules != nil {
				was += " (" + strings.Join(c.Rules, ", ") + ")"
			}
			t.line(label + " " + t.bold(c.Name) + t.plain(was))
		}
	}
	list(t.green("FIXED"), comparison.Fixed)
	list(t.yellow("UNDECIDED"), comparison.Undecided)
	list(t.red("REGRESSED"), comparison.Regressed)
	lists := comparison.BugLists()
	for _, list := range slices.Backward(lists) {
		t.bugs(list, verbose)
	}
	if comparison.Untested != nil {
		t.line("\n" + t.bold("Not tested"))
		for _, gap := range comparison.Untested {
			t.paragraph("  ", gap)
		}
	}
	t.line("")
	for _, list := range lists {
		t.line(list.Title + ": " + list.Summary())
	}
	for _, pair := range comparison.Pairs {
		t.line(t.plain(pair.String()))
	}
	t.line(t.bold("Against the baseline: " + comparison.String()))
}

func (t terminal) bugs(list results.BugList, verbose bool) {
	t.line("\n" + t.bold(list.Title))
	for _, bug := range list.Bugs {
		t.line("  " + t.bold(bug.Effect) + t.plain(", with "+cmp.Or(bug.Trigger, "steps that the report lacks")))
		t.paragraph("    ", strings.TrimSpace(bug.Title+" "+bug.Note))
		where := []string{bug.Cases[0], bug.Link}
		if verbose {
			where = append(slices.Clone(bug.Cases), bug.Link)
		}
		t.line("    " + t.faint(strings.TrimSpace(strings.Join(where, " "))))
	}
}

func (f *reportFlags) exit(report *results.Report) exitCode {
	changes := cmp.Or(report.Baseline, &results.Comparison{})
	// This command was not interrupted, though a run that it reads may have been.
	finished := *report
	finished.Interrupted = false
	if report.Baseline != nil {
		finished.Cases = withoutFailures(report.Cases)
	}
	code := exitFor(&finished, f.allowInconclusive)
	incomplete := report.Interrupted || report.Missing != nil || changes.Undecided != nil
	switch {
	case changes.Regressed != nil:
		return exitViolation
	case code != exitOK:
		return code
	case incomplete && !f.allowInconclusive, len(report.Cases) == 0 && report.Fuzz.Decided() == 0:
		return exitUnproven
	}
	return exitOK
}

// Against a baseline, a failure that is not new counts as a known one.
func withoutFailures(cases []results.Case) []results.Case {
	excused := make([]results.Case, len(cases))
	for i, c := range cases {
		if excused[i] = c; c.Verdict == conformance.Fail {
			excused[i].Verdict = conformance.Known
		}
	}
	return excused
}
