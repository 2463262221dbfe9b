package owntarget

import (
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/fuzz/conformtest"
)

func TestSuite(t *testing.T) {
	known, err := fixtures.Known()
	if err != nil {
		t.Fatal(err)
	}
	conformtest.Suite(t, Target, known)
}

// The nats-server that the kit links revives messages in a crash. With a server
// of your own, conformtest.Campaign is the test to write.
func TestTheFuzzerFindsABugThatTakesACrash(t *testing.T) {
	report, err := fuzz.Run(t.Context(), Target, fuzz.Options{
		Seed: 1, Count: 1000, MaxFindings: 1, Rules: []string{"jetstream/no-resurrection"},
		With: conformance.Shape{"crash"}, Without: conformance.Shape{"stream.replicas:3", "update.replicas:3"},
	})
	if err != nil || report.Count(conformance.Fail) != 1 {
		t.Fatalf("error %v, report %+v", err, report)
	}
	t.Log(report.Cases[0].Scenario)
}
