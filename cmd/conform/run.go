package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/conform/conform/internal/shard"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

type runFlags struct {
	targets           targetFlags
	known             knownFlag
	run, skip         []string
	shard             shard.Shard
	out, writeKnown   string
	replays           uint8
	allowInconclusive bool
	dryRun            bool
	pcap, verbose     bool
}

func newRunCommand() *cobra.Command {
	var f runFlags
	command := &cobra.Command{
		Use:   "run [FILE|DIR]...",
		Short: "Play scenarios on targets and judge them",
		Long:  "Play the built-in suite, or the named .scn files, on each target and on the reference.",
		Example: `  conform run
  conform run --target nats-bin:/usr/sbin/nats-server --out report
  conform run --target nats@v2.8.4 --run 'jetstream/purge/**'
  conform run --target reference --bug dcp-missed-stream-end --run 'dcp/**'
  conform run --target nats --known none my-case.scn`,
		RunE: f.execute,
	}
	f.targets.add(command, "run on `TARGET`; repeatable; see conform list targets (default: reference and nats)")
	f.known.add(command)
	flags := command.Flags()
	flags.StringArrayVar(&f.run, "run", nil, "run only the cases whose names match `GLOB`; repeatable")
	flags.StringArrayVar(&f.skip, "skip", nil, "leave out the cases whose names match `GLOB`; repeatable")
	flags.Var(&f.shard, "shard", "run only part I of N")
	flags.StringVarP(&f.out, "out", "o", "", "write the reports, and each failing case's record, to `DIR`")
	flags.StringVar(&f.writeKnown, "write-known", "", "write the failures to `FILE` as a list for --known")
	flags.BoolVar(&f.pcap, "pcap", false, "save each failing case's traffic under --out, for Wireshark")
	flags.Uint8Var(&f.replays, "replays", 3, "replay a failure on a real server `N` times")
	flags.BoolVar(&f.allowInconclusive, "allow-inconclusive", false, "exit 0 even if a case was inconclusive")
	flags.BoolVar(&f.dryRun, "dry-run", false, "play nothing; say what would be created and changed on each target")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "name every case")
	completeFlag(command, "run", "scenarios")
	completeFlag(command, "skip", "scenarios")
	return command
}

func (f *runFlags) execute(command *cobra.Command, paths []string) error {
	targets, err := f.targets.targets("reference", "nats")
	if err != nil {
		return err
	}
	scenarios, selection, err := f.scenarios(paths)
	if err != nil {
		return err
	}
	if f.dryRun {
		return dryRun(command, targets, scenarios, f.verbose)
	}
	options, err := f.options()
	if err != nil {
		return err
	}
	dir, remove, err := scratchIn(f.out)
	if err != nil {
		return err
	}
	defer remove()
	if options.RecordDir = dir; f.pcap {
		options.CaptureDir = dir
	}
	status := startStatus(command.ErrOrStderr())
	options.Progress = func(p runner.Progress) { status.set(describeProgress(p)) }
	report := runner.Run(command.Context(), targets, scenarios, options)
	status.close()
	if report.Shard = f.shard.String(); report.Shard != "" {
		report.Selection = selection
	}

	newTerminal(command.OutOrStdout()).report(report, f.verbose)
	if err := finishReport(command, report, f.out); err != nil {
		return err
	}
	if err := writeKnown(command, report, f.writeKnown); err != nil {
		return err
	}
	code := exitFor(report, f.allowInconclusive)
	if code == exitOK && len(report.Cases) == 0 {
		return errors.New("nothing ran: no target speaks the protocol of a selected scenario")
	}
	return code
}

func (f *runFlags) options() (options runner.Options, err error) {
	options.Replays = int(f.replays)
	if options.Known, err = f.known.load(); err != nil {
		return options, err
	}
	if f.pcap && f.out == "" {
		return options, errors.New("--pcap needs --out")
	}
	if f.out != "" {
		err = results.Prepare(f.out)
	}
	if err == nil && f.writeKnown != "" {
		err = results.PrepareKnown(f.writeKnown)
	}
	return options, err
}

// scratchIn makes a folder for records beside the report, where there is room
// for them. With no report there is none.
func scratchIn(out string) (dir string, remove func(), err error) {
	if out != "" {
		dir, err = os.MkdirTemp(out, ".records-")
	}
	return dir, func() { _ = os.RemoveAll(dir) }, err
}

// finishReport says which targets were unusable, and writes the report to dir
// unless that is empty.
func finishReport(command *cobra.Command, report *results.Report, dir string) error {
	for _, target := range report.Targets {
		if target.Error != "" {
			printError(command.ErrOrStderr(), target.Name+": "+target.Error)
		}
	}
	if dir == "" {
		return nil
	}
	if err := results.Write(dir, report); err != nil {
		return err
	}
	fmt.Fprintln(command.OutOrStdout(), "Reports are in "+text.Printable(dir))
	return nil
}

// writeKnown does nothing if path is empty.
func writeKnown(command *cobra.Command, report *results.Report, path string) error {
	if path == "" {
		return nil
	}
	if err := results.WriteKnown(path, report); err != nil {
		return err
	}
	fmt.Fprintln(command.OutOrStdout(), "Known failures are in "+text.Printable(path))
	return nil
}

func describeProgress(p runner.Progress) string {
	if p.Total == 0 {
		return p.Target + ": " + p.Doing
	}
	return fmt.Sprintf("%s: %s, %d of %d done, %d failed", p.Target, p.Doing, p.Done, p.Total, p.Failed)
}
