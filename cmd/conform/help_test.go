package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestEveryHelpHasAnExample(t *testing.T) {
	eachCommand(newRootCommand(), func(command *cobra.Command) {
		var help strings.Builder
		code := execute(t.Context(), append(strings.Fields(command.CommandPath())[1:], "--help"), &help, &help)
		_, examples, _ := strings.Cut(help.String(), "\nExamples:\n")
		examples, _, _ = strings.Cut(examples, "\n\n")
		if code != exitOK || !strings.Contains(examples, command.CommandPath()) {
			t.Errorf("%s --help exits %d, and must show an example:\n%s", command.CommandPath(), code, &help)
		}
	})
}
