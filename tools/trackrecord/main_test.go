package main

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/must"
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
		if _, _, err := conformance.FindRule(bug.rule, runner.Protocols()...); err != nil {
			t.Error(err)
		}
	}
	for _, e := range explanations {
		if !slices.ContainsFunc(suite, func(s *conformance.Scenario) bool { return e.covers(s.Name) }) {
			t.Errorf("no scenario matches %s", e.cases)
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
	if table := knownTable([]release{r}); !strings.Contains(table, "probably PR 4450 | **1/3** (1 undecided) |") {
		t.Error(table)
	}
	got := slices.DeleteFunc(r.surprises(), func(s surprise) bool { return strings.HasPrefix(s.what, "Does not show") })
	want := []surprise{
		{`Shows "A crash undoes a delete"`, unexplained},
		{"`bugs/crash-undoes-delete` breaks `well-formed`", unexplained},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOneBugIsNotTakenForAnotherOfItsRule(t *testing.T) {
	revived := func(by string) results.Case {
		finding := conformance.Finding{Rule: "jetstream/no-resurrection", Message: "n1 holds sequence 1, which was removed by " + by}
		return results.Case{Name: "jetstream/bugs/crash-revives-evicted", Verdict: conformance.Fail, Findings: []conformance.Finding{finding}}
	}
	r := release{version: "2.15.3", cases: []results.Case{revived("max-msgs"), revived(`"purge filter=a"`)}}
	if table := knownTable([]release{r}); !strings.Contains(table, "issue 8505 | **1/2** |") {
		t.Error(table)
	}
	masked := release{version: "2.10.7", cases: r.cases[1:]}
	if section := surprisesSection([]release{masked}); !strings.Contains(section, "`no-resurrection` | The cases fail as was known, but by another bug.") {
		t.Error(section)
	}
}

func TestASwitchIsMeasured(t *testing.T) {
	page, err := switchesPage(t.Context(), options{only: headlineSwitches[0], headlineSeeds: 2, time: time.Minute})
	if err != nil || !strings.Contains(page, "## "+headline) || !strings.Contains(page, " | 2/2 | ") {
		t.Errorf("error %v, page:\n%s", err, page)
	}
}

func TestTheListKnowsEachFailureByItsBug(t *testing.T) {
	broke := func(name, rule string) results.Case {
		return results.Case{Name: "jetstream/" + name, Verdict: conformance.Fail, Findings: []conformance.Finding{{Rule: "jetstream/" + rule}}}
	}
	both := []results.Case{broke("purge/by-subject", "no-over-purge"), broke("election/keep-purge", "no-over-purge"), broke("found/purge-forgets-nak", "deliveries-arrive")}
	text := knownList([]release{{"2.8.3", both}, {"2.8.4", both}, {"2.9.25", nil}, {"2.10.7", []results.Case{broke("content/odd", "well-formed")}}})
	for _, want := range []string{
		"issues/4196\nknown target=nats versions=2.8.3..2.8.4 bug=jetstream-purge-replayed-as-full ",
		`case=jetstream/election/keep-purge rule=jetstream/no-over-purge sometimes=true reason="A crashed replica replays`,
		"# purge-and-consumers.md\nknown target=nats versions=2.8.3..2.8.4 bug=jetstream-purge-forgets-naks ",
		"# untraced\nknown target=nats versions=2.10.7 case=jetstream/content/odd ",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
}

// A scenario in a write-up is an indented block that starts with a step.
func TestTheWriteUpsScenariosRunAsPasted(t *testing.T) {
	files, _ := filepath.Glob("../../results/findings/*.md")
	scenarios := 0
	for _, file := range files {
		for _, block := range regexp.MustCompile(`\n\n    (?:protocol jetstream|server |stream\b|publish |consumer ).*(?:\n    .*)*`).FindAll(must.Get(os.ReadFile(file)), -1) {
			if _, err := conformance.Parse(file, block, runner.Protocols()...); err != nil && bytes.Contains(must.Get(os.ReadFile(file)), []byte("--target nats")) {
				t.Errorf("%v:%s", err, block)
			}
			scenarios++
		}
	}
	if scenarios < 40 {
		t.Errorf("it found %d scenarios", scenarios)
	}
}
