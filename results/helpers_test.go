package results

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/conform/conform/conformance"
)

const (
	overPurge = "jetstream/no-over-purge"
	noRevival = "jetstream/no-resurrection"
	ordered   = "dcp/seqnos-rise"
)

// hostile tries to break out of every format at once.
const hostile = "</script></pre></code><img src=x onerror=\"window.broken=1\">]]>'`|[a](http://x.invalid) @all\n\n# title\x1b[2J\x00\u202e\xff"

func caseOf(target, name string, verdict conformance.Verdict, broken ...string) Case {
	c := Case{Target: target, Name: name, Verdict: verdict, Findings: []conformance.Finding{}}
	for _, rule := range broken {
		c.Findings = append(c.Findings, conformance.Finding{Rule: rule, Message: "it broke"})
		c.Scenario = "protocol jetstream\npublish a\n"
	}
	return c
}

// sample has every verdict, on two targets.
func sample() *Report {
	failure := Case{
		Target: "nats@v2.8.4", Name: "jetstream/purge/by-subject", Verdict: conformance.Fail,
		Rules: []string{overPurge, noRevival}, Source: "by-subject.scn", Reproduced: &Rate{Hits: 3, Tries: 3}, Seconds: 9.25,
		Scenario: "# A story.\nprotocol jetstream\npublish a\npublish b\npurge filter=a\ncrash n2\npublish b\n",
		Findings: []conformance.Finding{{
			Rule: overPurge, Requirement: "A purge removes only what it names.", Message: "n2 lost sequence 2",
			Expected: "[2 3]", Actual: "[3]", Step: "crash n2", Line: 8, PrintedLine: 6,
			Frames: []conformance.Message{
				{From: "n2", Text: "killed"},
				{From: "client", To: "n1", Text: "PUB $JS.API.STREAM.INFO.S"},
				{From: "n1", To: "client", Text: `MSG {"messages":1}`},
			},
		}},
	}
	with := func(c Case, reason string, rules ...string) Case {
		c.Reason, c.Rules = reason, rules
		return c
	}
	return &Report{
		Schema: Schema, Kit: "v1.2.3", Started: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC), Seconds: 12.5,
		Targets: []Target{
			{Name: "reference", Product: "reference", Version: "devel", Seed: 77, Flags: []string{"--freedoms", "77"}},
			{Name: "nats@v2.8.4", Product: "nats", Version: "2.8.4"},
		},
		Rules: []conformance.Rule{
			{ID: ordered, Requirement: "Seqnos rise."},
			{ID: noRevival, Requirement: "What is removed stays removed."},
			{ID: overPurge, Requirement: "A purge removes only what it names."},
		},
		Cases: []Case{
			with(caseOf("reference", "dcp/basics/stream", conformance.Pass), "", ordered),
			with(caseOf("reference", "jetstream/purge/by-subject", conformance.Pass), "", overPurge, noRevival),
			failure,
			with(caseOf("nats@v2.8.4", "jetstream/bugs/delete", conformance.Known, noRevival), "fixed in 2.10", overPurge),
			with(caseOf("nats@v2.8.4", "jetstream/first-seq", conformance.Skipped), "needs 2.10"),
			with(caseOf("nats@v2.8.4", "jetstream/race", conformance.Inconclusive), "the race never landed", overPurge),
			with(caseOf("nats@v2.8.4", "jetstream/slow", conformance.Error), "no leader"),
		},
	}
}

// hostileSample has hostile text wherever a user or a target can put any.
func hostileSample() *Report {
	h := hostile
	target := Target{Name: h, Product: h, Version: h, Flags: []string{h}, Error: h}
	report := &Report{
		Kit: h, Missing: []string{h}, Targets: []Target{target},
		Rules: []conformance.Rule{{ID: h, Requirement: h, Detail: h}},
		Baseline: &Comparison{
			Pairs:     []Pair{{Before: &target, After: target}},
			Regressed: []Change{{Target: h, Name: h, After: conformance.Fail, Rules: []string{h}}},
		},
	}
	for _, verdict := range verdicts {
		report.Cases = append(report.Cases, Case{
			Target: h, Name: h, Verdict: verdict, Reason: h, Rules: []string{h}, Source: h, Scenario: h, File: "javascript:alert(1)",
			Findings: []conformance.Finding{{
				Rule: h, Requirement: h, Message: h, Expected: h, Actual: h, Step: h, Line: 1, PrintedLine: 1,
				Frames:   []conformance.Message{{From: h, To: h + "2", Text: h}, {From: h, Text: h}},
				Timeline: []conformance.Span{{Party: h, Text: h, Outcome: h, To: 2, Marked: true}, {Party: h, Text: h, From: 1, To: 1}},
			}},
			Warnings:  []conformance.Finding{{Rule: h, Message: h, AtFault: h, Packet: 1, Remedy: h}},
			NotJudged: []conformance.Unjudged{{Rules: []string{h}, Reason: h}},
		})
	}
	return report
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// written writes a report to a new folder, and returns that.
func written(t *testing.T, report *Report) string {
	t.Helper()
	dir := t.TempDir()
	must(t, Write(dir, report))
	return dir
}

func contents(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(data)
}

func fileWith(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}
