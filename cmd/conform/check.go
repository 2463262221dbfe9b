package main

import (
	"github.com/spf13/cobra"

	"github.com/conform/conform/runner"
)

type checkFlags struct {
	known   knownFlag
	out     string
	verbose bool
}

func newCheckCommand() *cobra.Command {
	var f checkFlags
	command := &cobra.Command{
		Use:   "check RECORD...",
		Short: "Judge saved records again, with no server",
		Long:  "Hold the records that run and fuzz keep under --out against the rules, as if their targets had just done it all again.",
		Example: `  conform check report/findings/*.record
  conform check --known none --out again report/findings/*.record`,
		Args: cobra.MinimumNArgs(1),
		RunE: f.execute,
	}
	f.known.add(command)
	command.Flags().StringVarP(&f.out, "out", "o", "", "write the reports to `DIR`")
	command.Flags().BoolVarP(&f.verbose, "verbose", "v", false, "name every case")
	return command
}

func (f *checkFlags) execute(command *cobra.Command, files []string) error {
	known, err := f.known.load()
	if err != nil {
		return err
	}
	report, err := runner.Check(command.Context(), files, known)
	if err != nil {
		return err
	}
	newTerminal(command.OutOrStdout()).report(report, f.verbose)
	if err := finishReport(command, report, f.out); err != nil {
		return err
	}
	return exitFor(report, false)
}
