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
	// The case's Scenario is the shrunk one, which conform run replays.
	finding := report.Cases[0].Findings[0]
	fmt.Printf("%s breaks at %q\n", finding.Rule, finding.Step)
	// Output: jetstream/no-over-purge breaks at "purge seq=1"
}
