package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

func TestEveryRealBugNamesCasesAndARule(t *testing.T) {
	suite, err := runner.Load()
	if err != nil {
		t.Fatal(err)
	}
	for _, bug := range realBugs {
		if !slices.ContainsFunc(suite, func(s *conformance.Scenario) bool { return bug.covers(s.Name) }) {
			t.Errorf("no scenario matches %s", bug.glob())
		}
		if _, _, err := conformance.FindRule(bug.rule, runner.Protocols()...); err != nil && bug.affected != nil {
			t.Error(err)
		}
	}
}

func TestAFailureCountsOnlyForItsOwnBug(t *testing.T) {
	played := func(verdict conformance.Verdict, rule string) results.Case {
		c := results.Case{Name: "jetstream/bugs/crash-undoes-delete", Verdict: verdict}
		if rule != "" {
			c.Findings = []conformance.Finding{{Rule: "jetstream/" + rule}}
		}
		return c
	}
	r := release{version: "2.12.1", cases: []results.Case{
		played(conformance.Fail, "no-resurrection"), played(conformance.Fail, "well-formed"),
		played(conformance.Pass, ""), played(conformance.Inconclusive, ""), played(conformance.Skipped, ""),
	}}
	if table := sightingsTable([]release{r}); !strings.Contains(table, "probably PR 4450 | **1/3** (1 undecided) |") {
		t.Error(table)
	}
	got := slices.DeleteFunc(r.surprises(), func(line string) bool { return strings.Contains(line, "did not show") })
	want := []string{
		`2.12.1 unexpectedly shows "A crash undoes a delete".`,
		"2.12.1 fails `jetstream/bugs/crash-undoes-delete` in another way, breaking `jetstream/well-formed`.",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestASwitchIsMeasured(t *testing.T) {
	page, err := switchesPage(t.Context(), options{only: headlineSwitches[0], headlineSeeds: 2, time: time.Minute})
	if err != nil || !strings.Contains(page, "## "+headline) || !strings.Contains(page, " | 2/2 | ") {
		t.Errorf("error %v, page:\n%s", err, page)
	}
}
