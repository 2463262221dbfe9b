package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/conform/conform/driver/target"
)

type cleanFlags struct {
	targets targetFlags
	dryRun  bool
}

func newCleanCommand() *cobra.Command {
	var f cleanFlags
	command := &cobra.Command{
		Use:   "clean --target TARGET",
		Short: "Remove what a killed run left on a server",
		Long: `Remove the streams, buckets, replications and remote references that a run
made, and restore the alternate addresses that a run replaced.

It cannot tell a killed run from one that is still going, and would break that.`,
		Example: `  conform clean --target nats://localhost:4222
  conform clean --target couchbase://localhost --dry-run`,
		Args: cobra.NoArgs,
		RunE: f.execute,
	}
	f.targets.addAccess(command, "clean `TARGET`, a running server; repeatable")
	command.Flags().BoolVar(&f.dryRun, "dry-run", false, "list what is left, and remove nothing")
	return command
}

func (f *cleanFlags) execute(command *cobra.Command, _ []string) error {
	if len(f.targets.names) == 0 {
		return errors.New("clean needs --target")
	}
	targets, err := f.targets.targets()
	if err != nil {
		return err
	}
	return onEach(command, targets, func(t target.Target) error {
		return errors.Join(f.clean(command.Context(), newTerminal(command.OutOrStdout()), t), t.Close())
	})
}

func (f *cleanFlags) clean(ctx context.Context, out terminal, t target.Target) error {
	cleaner, ok := t.(target.Cleaner)
	if !ok {
		return errors.New("only a running server can be cleaned; this target ends with its run")
	}
	// What could be listed is removed, even if not everything could.
	leftovers, err := cleaner.Leftovers(ctx)
	if err == nil && len(leftovers) == 0 {
		out.line(out.bold(t.Name()) + ": nothing of the kit's is left")
	}
	if discerner, ok := t.(target.Discerner); ok {
		for _, what := range discerner.LookAlikes() {
			out.line(out.bold(t.Name()) + ": left alone the " + out.plain(what) + ", since only its name is like the kit's")
		}
	}
	for _, leftover := range leftovers {
		if f.dryRun {
			out.line(out.bold(t.Name()) + ": would remove the " + out.plain(leftover.What))
		} else if failure := leftover.Remove(ctx); failure != nil {
			err = errors.Join(err, fmt.Errorf("could not remove the %s: %w", leftover.What, failure))
		} else {
			out.line(out.bold(t.Name()) + ": removed the " + out.plain(leftover.What))
		}
	}
	return err
}

// onEach does something on every target, whatever becomes of it on the others.
func onEach(command *cobra.Command, targets []target.Target, do func(target.Target) error) error {
	code := exitOK
	for _, t := range targets {
		err := do(t)
		if command.Context().Err() != nil {
			return exitInterrupted
		}
		if err != nil {
			printError(command.ErrOrStderr(), t.Name()+": "+err.Error())
			code = exitTrouble
		}
	}
	return code
}
