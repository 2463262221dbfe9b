package results

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/conform/conform/conformance"
)

// release makes a report of one case from an outcome such as "fail RULE", and
// of another that always passes.
func release(version, outcome string) *Report {
	name := "nats@v" + version
	report := &Report{
		Targets: []Target{{Name: name, Product: "nats", Version: version}},
		Cases:   []Case{caseOf(name, "steady", conformance.Pass)},
	}
	if words := strings.Fields(outcome); outcome != "absent" {
		c := caseOf(name, "case", conformance.Verdict(strings.TrimPrefix(words[0], "fuzzed-")), words[1:]...)
		c.Fuzzed = strings.HasPrefix(outcome, "fuzzed-")
		report.Cases = append(report.Cases, c)
	}
	return report
}

func TestCompare(t *testing.T) {
	const same, regressed, fixed = "0 newly failing, 0 fixed", "1 newly failing, 0 fixed", "0 newly failing, 1 fixed"
	for _, test := range []struct{ before, after, want string }{
		{"pass", "pass", same},
		{"pass", "fail a", regressed},
		{"pass", "known a", regressed},
		{"fail a", "fail a", same},
		{"known a", "fail a", same},
		{"fail a", "fail a b", regressed},
		{"fail a b", "fail a", same},
		{"fail a", "pass", fixed},
		{"known a", "fail", fixed}, // a known failure that no longer fails
		{"absent", "fail a", regressed},
		{"absent", "known a", same},
		{"skipped", "fail a", regressed},
		{"skipped", "skipped", same},
		{"fail a", "skipped", same + ", 1 no longer decided"},
		{"pass", "error", same + ", 1 no longer decided"},
		{"fail a", "absent", same + ", 1 not run again"},
		{"fuzzed-fail a", "absent", same},
		{"fuzzed-fail a", "fuzzed-fail a", same},
		{"fuzzed-fail a", "fuzzed-fail b", regressed},
	} {
		comparison, err := Compare(release("2.9.0", test.before), release("2.10.0", test.after))
		must(t, err)
		if got := comparison.String(); got != test.want {
			t.Errorf("%s, then %s: %s; want %s", test.before, test.after, got, test.want)
		}
	}
}

func TestAKnownRaceIsNoRegressionOnOneVersion(t *testing.T) {
	comparison, err := Compare(release("2.9.0", "pass"), release("2.9.0", "known a"))
	must(t, err)
	if comparison.Regressed != nil {
		t.Errorf("regressed: %v", comparison.Regressed)
	}
}

func TestComparePairsTargetsByNameThenProduct(t *testing.T) {
	baseline, err := Merge(release("2.8.0", "pass"), release("2.9.0", "pass"))
	must(t, err)
	report, err := Merge(release("2.8.0", "pass"), release("2.10.0", "pass"), shardOf("", "other", "case"))
	must(t, err)
	comparison, err := Compare(baseline, report)
	must(t, err)
	var got []string
	for _, pair := range comparison.Pairs {
		got = append(got, pair.String())
	}
	want := []string{"nats@v2.8.0 → nats@v2.8.0", "nats@v2.9.0 → nats@v2.10.0", "other (1.0.0) is not in the baseline"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAnUnrelatedBaselineIsAnError(t *testing.T) {
	if comparison, err := Compare(shardOf("", "nats", "a"), shardOf("", "nats", "b")); err == nil {
		t.Errorf("got %v", comparison)
	}
}
