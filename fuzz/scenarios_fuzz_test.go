package fuzz_test

import (
	"testing"

	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/fuzz/conformtest"
	"github.com/conform/conform/runner"
)

// freeReference uses its legal freedoms, so it is also compared with the plain one.
func freeReference(tb testing.TB) target.Target {
	on, err := runner.NewTarget("reference", runner.TargetOptions{Freedoms: 1})
	if err != nil {
		tb.Fatal(err)
	}
	return on
}

func FuzzJetStream(f *testing.F) { conformtest.Native(f, freeReference(f), "jetstream", nil) }
func FuzzDCP(f *testing.F)       { conformtest.Native(f, freeReference(f), "dcp", nil) }
func FuzzXDCR(f *testing.F)      { conformtest.Native(f, freeReference(f), "xdcr", nil) }

// FuzzNATSServer compares the linked nats-server, alone, with the reference.
func FuzzNATSServer(f *testing.F) {
	known, err := fixtures.Known()
	if err != nil {
		f.Fatal(err)
	}
	conformtest.Native(f, newTarget(f, "nats"), "jetstream", known)
}

func TestTheReferenceGivesNoFinding(t *testing.T) {
	if testing.Short() {
		t.Skip("it plays thousands of scenarios")
	}
	conformtest.Campaign(t, newTarget(t, "reference"), fuzz.Options{Seed: 1, Count: 1500})
	conformtest.Campaign(t, freeReference(t), fuzz.Options{Seed: 2, Count: 750})
}
