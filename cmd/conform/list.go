package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/reference"
	"github.com/conform/conform/runner"
)

type listed struct{ id, about string }

var catalogues = map[string]func() ([]listed, error){
	"rules":     listRules,
	"scenarios": listScenarios,
	"steps":     listSteps,
	"bugs":      listBugs,
	"targets":   listTargets,
}

func newListCommand() *cobra.Command {
	names := slices.Sorted(maps.Keys(catalogues))
	return &cobra.Command{
		Use:       "list " + strings.Join(names, "|"),
		Short:     "List what the kit knows, one per line with its id first",
		Example:   "  conform list rules\n  conform list scenarios | grep purge",
		ValidArgs: names,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("say what to list: %s", strings.Join(names, ", "))
			}
			catalogue, ok := catalogues[strings.ToLower(args[0])]
			if !ok {
				return text.Unknown("list", args[0], names)
			}
			items, err := catalogue()
			if err != nil {
				return err
			}
			table := tabwriter.NewWriter(command.OutOrStdout(), 0, 0, 2, ' ', 0)
			for _, item := range items {
				fmt.Fprintf(table, "%s\t%s\n", item.id, item.about)
			}
			// A reader such as head may have left.
			_ = table.Flush()
			return nil
		},
	}
}

func listRules() (items []listed, _ error) {
	for _, protocol := range allProtocols() {
		for _, rule := range protocol.Rules() {
			items = append(items, listed{rule.ID, rule.Requirement})
		}
	}
	return items, nil
}

func listSteps() (items []listed, _ error) {
	for _, protocol := range runner.Protocols() {
		for _, kind := range protocol.Kinds {
			items = append(items, listed{protocol.Name + "/" + kind.Zero.Verb(), kind.Summary})
		}
	}
	return items, nil
}

func listScenarios() (items []listed, _ error) {
	scenarios, err := runner.Load()
	for _, scenario := range scenarios {
		firstSentence, _, _ := strings.Cut(strings.Join(scenario.Story, " "), ". ")
		items = append(items, listed{scenario.Name, strings.TrimSuffix(firstSentence, ".")})
	}
	return items, err
}

func listBugs() (items []listed, _ error) {
	for _, bug := range reference.Bugs() {
		items = append(items, listed{bug.ID, bug.Rule + "\t" + bug.Summary})
	}
	return items, nil
}

func listTargets() (items []listed, _ error) {
	for _, kind := range runner.TargetKinds() {
		items = append(items, listed{kind.Form, kind.Summary})
	}
	return items, nil
}

// completer offers the ids of a catalogue to the shell.
func completer(catalogue string) cobra.CompletionFunc {
	return func(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
		items, _ := catalogues[catalogue]()
		directive := cobra.ShellCompDirectiveNoFileComp
		ids := make([]cobra.Completion, len(items))
		for i, item := range items {
			// Capitals stand for what the user goes on to type.
			if ids[i] = strings.TrimRight(item.id, "ABCDEFGHIJKLMNOPQRSTUVWXYZ"); ids[i] != item.id {
				directive |= cobra.ShellCompDirectiveNoSpace
			}
		}
		return ids, directive
	}
}

func completeFlag(command *cobra.Command, flag, catalogue string) {
	cobra.CheckErr(command.RegisterFlagCompletionFunc(flag, completer(catalogue)))
}
