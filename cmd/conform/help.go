package main

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/conform/conform/internal/text"
)

// builtInExamples are for the commands that cobra supplies.
var builtInExamples = map[string]string{
	"conform help":                  "conform help run",
	"conform completion":            "source <(conform completion bash)",
	"conform completion bash":       "conform completion bash > ~/.local/share/bash-completion/completions/conform",
	"conform completion zsh":        `conform completion zsh > "${fpath[1]}/_conform"`,
	"conform completion fish":       "conform completion fish > ~/.config/fish/completions/conform.fish",
	"conform completion powershell": "conform completion powershell | Out-String | Invoke-Expression",
}

func addBuiltInExamples(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	eachCommand(root, func(command *cobra.Command) {
		if example, ok := builtInExamples[command.CommandPath()]; ok {
			command.Example = "  " + example
		}
	})
}

func eachCommand(command *cobra.Command, visit func(*cobra.Command)) {
	visit(command)
	for _, child := range command.Commands() {
		eachCommand(child, visit)
	}
}

func explainFlagError(command *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
		var names []string
		command.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, "--"+flag.Name) })
		err = text.Unknown("flag", "--"+unknown.GetSpecifiedName(), names)
	}
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok && errors.As(err, new(*strconv.NumError)) && invalid.GetFlag().Value.Type() != "bool" {
		err = fmt.Errorf("--%s takes a whole number that is neither negative nor too large, not %q", invalid.GetFlag().Name, invalid.GetValue())
	}
	return fmt.Errorf("%w\nsee %s --help", err, command.CommandPath())
}
