// Command conform checks DCP, XDCR and JetStream servers against a reference
// implementation and the rules of each protocol.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/conform/conform/internal/secret"
	"github.com/conform/conform/internal/text"
)

func main() {
	// A closed pipe must not end the process before it has cleaned up.
	signal.Ignore(syscall.SIGPIPE)
	os.Exit(int(execute(interruptible(), os.Args[1:], os.Stdout, os.Stderr)))
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) exitCode {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return exitOK
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return code
	}
	printError(stderr, err.Error())
	return exitTrouble
}

func printError(to io.Writer, message string) {
	// An address that was given where none belongs is echoed by whatever refused it.
	message = secret.WithoutLogins(message)
	prefix := "conform: "
	for line := range strings.Lines(strings.TrimSpace(message)) {
		fmt.Fprintln(to, prefix+text.Printable(strings.Trim(line, "\t\n")))
		prefix = "  "
	}
}
