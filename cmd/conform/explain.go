package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/reference"
	"github.com/conform/conform/runner"
)

func newExplainCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "explain RULE",
		Short:             "Say what a rule requires, how it is decided, and how to see it fail",
		Example:           "  conform explain jetstream/no-over-purge",
		ValidArgsFunction: completer("rules"),
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one rule; conform list rules shows them")
			}
			protocol, rule, err := conformance.FindRule(args[0], runner.Protocols()...)
			if err != nil {
				return err
			}
			out := newTerminal(command.OutOrStdout())
			out.line(out.bold(rule.ID))
			out.paragraph("", rule.Requirement)
			out.line("")
			out.paragraph("", rule.Detail)
			for _, bug := range reference.Bugs() {
				if bug.Rule != rule.ID {
					continue
				}
				out.line("")
				if bug.Upstream != "" {
					bug.Summary += fmt.Sprintf(" (%s)", bug.Upstream)
				}
				out.paragraph("", "It fails with this switch: "+bug.Summary)
				out.line("  " + text.Command("conform", "run", "--target", "reference", "--bug", bug.ID, "--run", protocol.Name+"/**"))
			}
			return nil
		},
	}
}
