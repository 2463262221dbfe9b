package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/runner"
)

// dryRun says what a run would do to each target that others may be using.
func dryRun(command *cobra.Command, targets []target.Target, scenarios []*conformance.Scenario, verbose bool) error {
	out := newTerminal(command.OutOrStdout())
	return onEach(command, targets, func(t target.Target) error {
		previewer, ok := t.(target.Previewer)
		if !ok {
			out.line(out.bold(t.Name()) + ": the kit starts this target itself, and would touch no other server")
			return nil
		}
		session, err := runner.Open(command.Context(), t)
		if err != nil {
			return err
		}
		playable, skips := sortOut(session, scenarios)
		out.line(out.bold(t.Name()) + out.plain(fmt.Sprintf(" (%s %s) would play %s and skip %d",
			session.Info().Product, session.Info().Version, text.Count(playable, "case"), len(skips))))
		changes := previewer.Preview(scenarios)
		if len(changes) == 0 {
			changes = []string{"change nothing"}
		}
		for _, change := range changes {
			out.line("  " + out.plain(change))
		}
		if verbose {
			for _, skip := range skips {
				out.line("  " + out.faint(skip))
			}
		}
		return session.Close()
	})
}

func sortOut(session *runner.Session, scenarios []*conformance.Scenario) (playable int, skips []string) {
	for _, scenario := range scenarios {
		if !session.Speaks(scenario.Protocol) {
			continue
		}
		if reason := session.Plan(scenario).Skip; reason != "" {
			skips = append(skips, "skip "+scenario.Name+": "+reason)
		} else {
			playable++
		}
	}
	return playable, skips
}
