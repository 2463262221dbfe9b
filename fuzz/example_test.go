package fuzz_test

import (
	"context"
	"fmt"
	"log"

	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/runner"
)

// The target here is the reference with a bug switched on. For a server of your
// own, name it as on the command line, or implement target.Target.
func ExampleRun() {
	server, err := runner.NewTarget("reference", runner.TargetOptions{Bugs: []string{"jetstream-purge-below-one-removes-all"}})
	if err != nil {
		log.Fatal(err)
	}
	report, err := fuzz.Run(context.Background(), server, fuzz.Options{Protocols: []string{"jetstream"}, Seed: 1, Count: 1000, MaxFindings: 1})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(report.Cases[0].Scenario)
	// Output:
	// # Found by conform fuzz on reference with seed 1: jetstream/no-over-purge
	// protocol jetstream
	// publish a
	// purge seq=1
}
