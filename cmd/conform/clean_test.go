package main

import (
	"context"
	"regexp"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference"
)

// TestScriptsOnARunningServer gives each script the reference on loopback, at
// $COUCHBASE and $NATS.
func TestScriptsOnARunningServer(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/running",
		RequireExplicitExec: true,
		Cmds:                map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "until": until},
		Setup: func(env *testscript.Env) error {
			server, err := reference.Serve(reference.Options{Password: "open-sesame"})
			if err != nil {
				return err
			}
			env.Defer(server.Close)
			env.Setenv("COUCHBASE", server.CouchbaseURL)
			env.Setenv("NATS", server.NATSURL)
			env.Setenv("NATS_USER", server.Username)
			env.Setenv("NATS_PASSWORD", server.Password)
			env.Setenv("CB_USERNAME", server.Username)
			env.Setenv("CB_PASSWORD", server.Password)
			return nil
		},
	})
}

// until is "until PATTERN COMMAND...". It repeats a command until that prints a match.
func until(script *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		script.Fatalf("usage: until PATTERN COMMAND...")
	}
	pattern := regexp.MustCompile(args[0])
	matched, err := wire.Poll(context.Background(), wire.RealTime{}, time.Minute, func() (bool, error) {
		err := script.Exec(args[1], args[2:]...)
		return pattern.MatchString(script.ReadFile("stdout")), err
	})
	script.Check(err)
	if !matched {
		script.Fatalf("nothing matched %s", pattern)
	}
}
