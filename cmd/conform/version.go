package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/conform/conform/internal/version"
)

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Print the versions of conform and of the nats-server linked into it",
		Example:           "  conform version",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		Run: func(command *cobra.Command, _ []string) {
			fmt.Fprint(command.OutOrStdout(), describeVersions())
		},
	}
}

func describeVersions() string {
	versions := fmt.Sprintf("conform %s (%s, %s/%s)\n", version.Kit(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	if linked := version.Of("github.com/nats-io/nats-server/v2"); linked != "" {
		versions += "nats-server " + linked + "\n"
	}
	return versions
}
