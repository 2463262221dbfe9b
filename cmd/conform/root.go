package main

import (
	"github.com/spf13/cobra"

	"github.com/conform/conform/internal/version"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "conform",
		Short: "Check DCP, XDCR and JetStream servers on the wire",
		Long: `conform plays scenarios on a server and on a reference implementation, and
reports each rule of the protocol that the server breaks.

Exit codes:
    0  something ran, and all of it passed or is a known failure
    1  a violation, or a known failure that no longer fails
    2  bad usage or input, nothing selected, or a target that could not be used
    3  no violation, but every case was skipped, or one was inconclusive
  130  interrupted`,
		Example: `  conform run                                    # the suite, on the reference and the linked nats-server
  conform run --target nats@v2.8.4 --known none  # a release with a real over-purge bug
  conform explain jetstream/no-over-purge`,
		Version:       version.Kit(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(explainFlagError)
	root.AddCommand(
		newRunCommand(),
		newFuzzCommand(),
		newCheckCommand(),
		newWatchCommand(),
		newReportCommand(),
		newExportCommand(),
		newBisectCommand(),
		newServeCommand(),
		newCleanCommand(),
		newListCommand(),
		newExplainCommand(),
		newVersionCommand(),
	)
	addBuiltInExamples(root)
	return root
}
