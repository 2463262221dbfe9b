package conformtest_test

import (
	"testing"

	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/fuzz/conformtest"
	"github.com/conform/conform/runner"
)

// server names the target as the command line does: "nats-bin:./my-server" or
// "nats://127.0.0.1:4222" would test a server of your own.
func server(tb testing.TB) target.Target {
	on, err := runner.NewTarget("reference", runner.TargetOptions{})
	if err != nil {
		tb.Fatal(err)
	}
	return on
}

func TestSuite(t *testing.T) { conformtest.Suite(t, server(t), nil) }
func TestCampaign(t *testing.T) {
	conformtest.Campaign(t, server(t), fuzz.Options{Seed: 1, Count: 300})
}
func FuzzJetStream(f *testing.F) { conformtest.Native(f, server(f), "jetstream", nil) }
