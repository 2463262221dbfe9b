package main

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/passive"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/internal/version"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

const clockLayout = "15:04:05.000"

// trafficFlags are those of the commands that judge traffic which the kit did not cause.
type trafficFlags struct {
	options passive.Options
	out     string
	verbose bool
}

func (f *trafficFlags) add(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVarP(&f.out, "out", "o", "", "write the reports to `DIR`")
	flags.BoolVar(&f.options.OneConsumer, "one-consumer", false, "declare that all DCP connections to a bucket are one consumer's")
	flags.DurationVar(&f.options.Deadline, "deadline", 0, "declare that DCP consumers answer, acknowledge and ask again within `TIME`")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "name every case, and every rule that was not judged")
}

func (f *trafficFlags) prepare() error {
	if f.options.Deadline < 0 {
		return fmt.Errorf("--deadline is %v; expected 0 or more", f.options.Deadline)
	}
	if f.out == "" {
		return nil
	}
	return results.Prepare(f.out)
}

// allProtocols adds the rules about clients to those of the scenarios.
func allProtocols() []*conformance.Protocol { return append(runner.Protocols(), passive.Clients) }

func trafficReport(target string, started time.Time, outcomes []passive.Outcome) *results.Report {
	report := &results.Report{
		Schema: results.Schema, Kit: version.Kit(), Started: started.UTC(), Seconds: time.Since(started).Seconds(), Targets: []results.Target{{Name: target}},
	}
	named := map[string]bool{}
	for _, o := range outcomes {
		report.Cases = append(report.Cases, results.Case{
			Target: target, Name: o.Name, Verdict: o.Verdict, Reason: o.Reason, Findings: o.Findings, Warnings: o.Warnings, Rules: o.Rules, NotJudged: o.NotJudged,
		})
		protocol, _, _ := strings.Cut(o.Name, "/")
		named[protocol], named[protocol+"-client"] = true, true
	}
	for _, protocol := range allProtocols() {
		for _, rule := range protocol.Spec {
			if named[protocol.Name] && passive.Remedy(rule.ID) != "" {
				report.Rules = append(report.Rules, *rule)
			}
		}
	}
	return report
}

// sortByConnection undoes the alphabetical order of a merge, for the cases that have a number.
func sortByConnection(report *results.Report) {
	number := func(c results.Case) (n int) {
		_, rest, _ := strings.Cut(c.Name, "/")
		if _, err := fmt.Sscanf(rest, "%d ", &n); err != nil {
			return math.MaxInt
		}
		return n
	}
	column := func(c results.Case) int {
		return slices.IndexFunc(report.Targets, func(t results.Target) bool { return t.Name == c.Target })
	}
	slices.SortStableFunc(report.Cases, func(a, b results.Case) int { return cmp.Or(column(a)-column(b), cmp.Compare(number(a), number(b))) })
}

// traffic is report with the warnings, and with what was not judged.
func (t terminal) traffic(report *results.Report, verbose bool) {
	brief := *report
	brief.Cases = slices.Clone(report.Cases)
	var reasons []string
	left, warnings := map[string][]string{}, 0
	for i := range brief.Cases {
		c := &brief.Cases[i]
		for _, unjudged := range c.NotJudged {
			if left[unjudged.Reason] == nil {
				reasons = append(reasons, unjudged.Reason)
			}
			left[unjudged.Reason] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(left[unjudged.Reason], unjudged.Rules))))
		}
		c.NotJudged, warnings = nil, warnings+len(c.Warnings)
	}
	for _, reason := range reasons {
		t.paragraph("", fmt.Sprintf("Not judged on some connections, since %s: %s", reason, text.Count(len(left[reason]), "rule")))
		if verbose {
			t.paragraph("  ", strings.Join(left[reason], " "))
		}
	}
	if reasons != nil {
		t.line("")
	}
	for i := range brief.Cases {
		if c := &brief.Cases[i]; c.Verdict != conformance.Fail && c.Warnings != nil {
			t.explained(t.yellow("WARNING"), c)
		} else if c.Verdict == conformance.Pass && report.Cases[i].NotJudged != nil && c.Reason != "" && !verbose {
			t.line(t.green("PASS") + t.plain(" "+c.Name+": "+c.Reason))
		}
	}
	if t.report(&brief, verbose); warnings > 0 {
		t.line(t.yellow(text.Count(warnings, "warning")) + ", which the exit code does not count")
	}
}

// announcer prints findings as they come. It drops those that a stuck terminal has
// no room for, which the report still has, so that no traffic waits for it.
type announcer struct {
	lines chan string
	done  chan struct{}
	out   terminal
}

func newAnnouncer(to io.Writer) *announcer {
	a := &announcer{lines: make(chan string, 1024), done: make(chan struct{}), out: newTerminal(to)}
	go func() {
		defer close(a.done)
		for line := range a.lines {
			a.out.line(line)
		}
	}()
	return a
}

func (a *announcer) say(styled string) {
	select {
	case a.lines <- styled:
	default:
	}
}

func (a *announcer) found(_ string, finding conformance.Finding, warning bool) {
	label := a.out.red("FAIL")
	if warning {
		label = a.out.yellow("WARNING")
	}
	a.say(fmt.Sprintf("%s %s %s %s", finding.Time.Format(clockLayout), label, a.out.bold(finding.Rule), a.out.plain(finding.AtFault+": "+finding.Message)))
}

// close must follow the last finding.
func (a *announcer) close() {
	close(a.lines)
	<-a.done
}

// conclude ends watch and serve, for which being stopped is no interruption.
func (f *trafficFlags) conclude(command *cobra.Command, report *results.Report) error {
	out := newTerminal(command.OutOrStdout())
	if len(report.Cases) == 0 {
		out.line(out.yellow("No client connected, so nothing was judged."))
	} else {
		out.line("")
		out.traffic(report, f.verbose)
	}
	if err := finishReport(command, report, f.out); err != nil {
		return err
	}
	if len(report.Cases) == 0 {
		return exitUnproven
	}
	return exitFor(report, false)
}
