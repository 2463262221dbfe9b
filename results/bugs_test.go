package results_test

import (
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/results"
)

func TestAnUpgradeIsToldByBug(t *testing.T) {
	// Each case has its outcome before and after: a rule that it breaks, or a verdict.
	sides := [2]*results.Report{
		{Targets: []results.Target{{Name: "old", Product: "nats", Version: "1.0.0"}}},
		{Targets: []results.Target{{Name: "new", Product: "nats", Version: "2.15.3"}}},
	}
	for name, outcomes := range map[string][2]string{
		"found/replayed-purge-reaches-later-messages": {"pass", "no-over-purge"},
		"found/replayed-purge-reaches-newest-message": {"pass", "no-over-purge"},
		"found/never-expires-on-recovery":             {"skipped", "no-early-removal"},
		"found/refused-delete-replayed":               {"requests-answered", "no-lost-message"},
		"found/purge-forgets-nak":                     {"deliveries-arrive", "deliveries-arrive"},
		"found/catch-up-under-new-limits":             {"no-lost-message", "pass"},
		"mine/own":                                    {"no-resurrection", "pass"},
	} {
		for at, outcome := range outcomes {
			c := results.Case{Target: sides[at].Targets[0].Name, Name: "jetstream/" + name, Verdict: conformance.Verdict(outcome), Reason: "needs TTLs"}
			if strings.Contains(outcome, "-") {
				c.Verdict, c.Findings = conformance.Fail, []conformance.Finding{{Rule: "jetstream/" + outcome}}
				c.Scenario = "protocol jetstream\nserver sync-interval=always\nstream replicas=3\npurge\ncrash n1\n"
			}
			sides[at].Cases = append(sides[at].Cases, c)
		}
	}
	comparison := must.Get(results.Compare(sides[0], sides[1]))
	want := map[string]string{
		"purge-replayed-unbounded.md":    "new, loses messages, 2",
		"never-expires-on-recovery.md":   "new, loses messages, 1",
		"refused-delete-replayed.md":     "unsure, loses messages, 1",
		"purge-and-consumers.md":         "both, holds deliveries back, 1",
		"limits-applied-out-of-order.md": "both, loses messages, 1",
	}
	for _, bug := range comparison.Bugs {
		page := bug.Link[strings.LastIndex(bug.Link, "/")+1:]
		if got := strings.Join([]string{bug.Status, bug.Effect, string(rune('0' + len(bug.Cases)))}, ", "); want[page] == got {
			delete(want, page)
		}
		if own := bug.Cases[0] == "jetstream/mine/own"; own != (bug.Status == "fixed") || bug.Trigger != "a cluster, sync_interval: always, a purge or rollup, a kill" {
			t.Errorf("got %+v", bug)
		}
	}
	gaps := strings.Join(comparison.Untested, "\n")
	if len(want) > 0 || !strings.Contains(gaps, "1 case on old, skipped: needs TTLs") || !strings.Contains(gaps, "nats@v1.0.0..v2.15.3") {
		t.Errorf("%v are not among %+v, or these are not the gaps:\n%s", want, comparison.Bugs, gaps)
	}
}
