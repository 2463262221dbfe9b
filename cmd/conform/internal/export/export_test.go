package export

import (
	"go/parser"
	"go/token"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

func scenarioOf(steps string) *conformance.Scenario {
	return must.Get(conformance.Parse("case.scn", []byte("protocol jetstream\n"+strings.ReplaceAll(steps, "; ", "\n")), runner.Protocols()...))
}

func TestTheTestExpectsWhatTheReferenceDoesAtTheStepThatFails(t *testing.T) {
	for _, c := range []struct {
		steps, rule string
		want        []string
	}{
		{"stream replicas=3; delete 1; publish a; publish b; crash leader", "no-lost-message",
			[]string{"newCluster(t, 3", `c.kill(c.leader("S1"))`, `c.wantStream("S1", 2, 1, unchecked)`, `c.wantStored("S1", 1, 2)`}},
		{"publish a id=x; publish a id=x", "sequences-advance", []string{`nats.Header{"Nats-Msg-Id": {"x"}}, "m2"), "duplicate of 1")`}},
		{"publish a count=9; consumer c; pull c batch=2; nak c 1; pull c", "deliveries-arrive",
			[]string{"for range 8 {", `c.answer("S1.c", 1, ` + "`-NAK`)", `*time.Millisecond), "[1]")`, `"num_pending": 7, "num_ack_pending": 2`}},
	} {
		scenario := scenarioOf(c.steps + "; purge")
		finding := conformance.Finding{Rule: "jetstream/" + c.rule, PrintedLine: scenario.PrintedLine(len(scenario.Steps) - 2)}
		test, err := Bug{Scenario: scenario, Finding: finding, Reproduced: results.Rate{Hits: 1, Tries: 1}}.testOf(t.Context())
		for _, want := range c.want {
			if err != nil || !strings.Contains(string(test), want) || strings.Contains(string(test), "PURGE") {
				t.Fatalf("%s: want %s, got %v:\n%s", c.steps, want, err, test)
			}
		}
	}
	must.Get(parser.ParseFile(token.NewFileSet(), "harness.txt", harness, 0))
}

func TestAStepThatCannotBeWrittenIsRefused(t *testing.T) {
	for steps, want := range map[string]string{
		"publish a; crash n1 inflight=true": `case.scn:3: cannot write "crash n1 inflight=true" as a test: the test has no code for inflight=`,
		"stream kind=kv; kv put a":          "no code for kind=",
		"consumer c push=true":              "push consumers",
		"stream storage=memory; restart n1": "rightly lost",
	} {
		if err := Vet(t.Context(), scenarioOf(steps)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", steps, err)
		}
	}
}
