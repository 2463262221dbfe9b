package results

import (
	"encoding/xml"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/conform/conform/conformance"
)

func publishedSchema(t *testing.T) *jsonschema.Schema {
	t.Helper()
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	schema, err := compiler.Compile("report.schema.json")
	must(t, err)
	return schema
}

func TestJSONMeetsThePublishedSchema(t *testing.T) {
	schema := publishedSchema(t)
	validate := func(content string) error {
		document, err := jsonschema.UnmarshalJSON(strings.NewReader(content))
		must(t, err)
		return schema.Validate(document)
	}
	merged, err := Merge(sample(), campaign("1/2", 5))
	must(t, err)
	merged.Baseline, err = Compare(sample(), merged)
	must(t, err)
	bare := &Report{Cases: []Case{{Target: "t", Name: "n", Verdict: conformance.Pass}}}
	for _, report := range []*Report{{}, bare, sample(), hostileSample(), merged} {
		must(t, validate(contents(t, written(t, report), jsonFile)))
	}
	if validate(`{"schema": 1, "cases": [{"target": "t", "name": "n", "verdict": "meh", "findings": []}]}`) == nil {
		t.Error("the schema accepts an unknown verdict")
	}
}

func TestTheSchemaDescribesEveryField(t *testing.T) {
	var check func(reflect.Type, *jsonschema.Schema)
	check = func(of reflect.Type, schema *jsonschema.Schema) {
		switch {
		case schema.Ref != nil:
			check(of, schema.Ref)
		case of.Kind() == reflect.Pointer:
			check(of.Elem(), schema)
		case of.Kind() == reflect.Slice:
			check(of.Elem(), schema.Items2020)
		case of.Kind() == reflect.Struct:
			for field := range of.Fields() {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				if property := schema.Properties[name]; property != nil {
					check(field.Type, property)
				} else if field.IsExported() && name != "-" {
					t.Errorf("report.schema.json lacks %s.%s", of, field.Name)
				}
			}
		}
	}
	check(reflect.TypeFor[Report](), publishedSchema(t))
}

func TestOnlyProofMakesTheBadgeGreen(t *testing.T) {
	of := func(verdicts ...conformance.Verdict) []Case {
		var cases []Case
		for _, verdict := range verdicts {
			cases = append(cases, caseOf("t", "n", verdict))
		}
		return cases
	}
	pass := conformance.Pass
	for _, test := range []struct {
		report Report
		words  string
		green  bool
	}{
		{Report{Cases: of(pass, pass, conformance.Skipped)}, "2 passed", true},
		{Report{Cases: of(pass, conformance.Known)}, "1 passed, 1 known", true},
		{Report{Fuzz: &Fuzz{Scenarios: 9}}, "no findings", true},
		{Report{Cases: of(pass, conformance.Fail, conformance.Error)}, "1 failed", false},
		{Report{Cases: of(pass, conformance.Error)}, "error", false},
		{Report{Cases: of(pass), Targets: []Target{{Name: "u", Error: "refused"}}}, "error", false},
		{Report{Cases: of(pass, conformance.Inconclusive)}, "inconclusive", false},
		{Report{Cases: of(pass), Interrupted: true}, "incomplete", false},
		{Report{Cases: of(pass), Missing: []string{"shard 2/2"}}, "incomplete", false},
		{Report{Cases: of(conformance.Known), Baseline: &Comparison{Regressed: []Change{{}}}}, "1 newly failed", false},
		{Report{Cases: of(pass), Baseline: &Comparison{Undecided: []Change{{}}}}, "incomplete", false},
		{Report{Cases: of(conformance.Skipped)}, "nothing ran", false},
		{Report{Fuzz: &Fuzz{Scenarios: 9, Undecided: 9}}, "nothing ran", false},
	} {
		var svg strings.Builder
		must(t, renderBadge(&svg, &test.report))
		var badge struct {
			Words []string `xml:"g>text"`
		}
		must(t, xml.Unmarshal([]byte(svg.String()), &badge))
		if green := strings.Contains(svg.String(), badgeColours[pass]); green != test.green || !slices.Equal(badge.Words, []string{"conform", test.words}) {
			t.Errorf("the badge says %q and green is %t; want %q and %t", badge.Words, green, test.words, test.green)
		}
	}
}

func junitOf(t *testing.T, report *Report) junitReport {
	t.Helper()
	var document junitReport
	must(t, xml.Unmarshal([]byte(contents(t, written(t, report), "junit.xml")), &document))
	return document
}

func TestJUnit(t *testing.T) {
	report := sample()
	report.Missing = []string{"shard 2/2"}
	report.Cases[2].Replay = "conform run by-subject.scn"
	report.Cases[2].Findings = append(report.Cases[2].Findings, conformance.Finding{Rule: overPurge, Message: "n3 lost it too", Actual: "[]"})
	document := junitOf(t, report)
	if want := (junitTotals{Tests: 8, Failures: 1, Errors: 2, Skipped: 3}); document.junitTotals != want {
		t.Errorf("totals are %+v, want %+v", document.junitTotals, want)
	}
	want := &junitOutcome{Message: "n2 lost sequence 2", Type: overPurge, Text: `jetstream/no-over-purge: A purge removes only what it names.
  found     n2 lost sequence 2
  step      by-subject.scn:8: crash n2
  expected  [2 3]
  actual    [3]
  frames    -- n2 killed
            client > n1  PUB $JS.API.STREAM.INFO.S
            n1 > client  MSG {"messages":1}
  also      n3 lost it too
  rate      reproduced 3 of 3 times
  replay    conform run by-subject.scn
`}
	if diff := cmp.Diff(want, document.Suites[1].Cases[0].Failure); diff != "" {
		t.Error(diff)
	}
	if quiet := junitOf(t, campaign("", 1)); quiet.junitTotals != (junitTotals{Tests: 1}) {
		t.Errorf("a campaign with no findings has the totals %+v", quiet.junitTotals)
	}
}

func TestEveryReadableFormatCarriesVersionsAndSeeds(t *testing.T) {
	merged, err := Merge(sample(), campaign("1/2", 4242), campaign("2/2", 4343))
	must(t, err)
	dir := written(t, merged)
	for _, file := range []string{"index.html", "summary.md", "junit.xml"} {
		for _, want := range []string{"v1.2.3", "nats 2.8.4", "--freedoms 77", "seed 4242, 4343", "n2 lost sequence 2", "the race never landed"} {
			if !strings.Contains(contents(t, dir, file), want) {
				t.Errorf("%s lacks %q", file, want)
			}
		}
	}
}

func TestHostileTextStaysText(t *testing.T) {
	dir := written(t, hostileSample())
	acts := func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }
	for _, file := range []string{"index.html", "summary.md", "junit.xml", "badge.svg"} {
		content := contents(t, dir, file)
		for _, escaped := range []string{"<img", "]]>", "\n# title", "javascript:"} {
			if strings.Contains(content, escaped) {
				t.Errorf("%s holds %q", file, escaped)
			}
		}
		if !utf8.ValidString(content) || strings.ContainsFunc(content, acts) {
			t.Errorf("%s holds control characters or bad UTF-8", file)
		}
	}
	if document := junitOf(t, hostileSample()); !strings.HasPrefix(document.Suites[0].Name, "</script></pre>") {
		t.Errorf("the suite's name came back as %q", document.Suites[0].Name)
	}
}

func TestMarkdownSetsTextAsCode(t *testing.T) {
	for value, want := range map[string]string{
		"":           "",
		"a_b *c* @d": "`a_b *c* @d`",
		"a\nb":       "<code>a&#92;nb</code>",
		"`|<b>[x]":   "<code>&#96;&#124;&#60;b&#62;&#91;x&#93;</code>",
	} {
		if got := codeSpan(value); got != want {
			t.Errorf("codeSpan(%q) = %q, want %q", value, got, want)
		}
	}
}

func TestMarkdownFitsAStepSummary(t *testing.T) {
	report := &Report{}
	for i := range 600 {
		c := caseOf("t", fmt.Sprint(i, strings.Repeat("<", 300)), verdicts[i%len(verdicts)], overPurge)
		c.Reason = strings.Repeat("<", 10_000)
		report.Cases = append(report.Cases, c)
	}
	var summary strings.Builder
	must(t, renderMarkdown(&summary, report))
	if summary.Len() > 1<<20 || !strings.Contains(summary.String(), "more are in index.html") {
		t.Errorf("the summary has %d bytes, or does not say what it left out", summary.Len())
	}
}

func TestMatrix(t *testing.T) {
	merged, err := Merge(sample(), campaign("", 1))
	must(t, err)
	var got []string
	for _, group := range merged.matrix() {
		for _, row := range group.Rows {
			for _, cell := range row.Cells {
				if cell.Verdict != "" {
					got = append(got, fmt.Sprintf("%s on %s: %s", row.ID, cell.Target, cell.Meaning()))
				}
			}
		}
	}
	want := []string{
		overPurge + " on reference: held in 1 case",
		overPurge + " on nats@v2.8.4: broken in 1 case",
		overPurge + " on nats: held under fuzzing",
		noRevival + " on reference: held in 1 case",
		noRevival + " on nats@v2.8.4: known to be broken in 1 case",
		ordered + " on reference: held in 1 case",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestALongListingKeepsTheFailingStep(t *testing.T) {
	c := Case{Scenario: strings.Repeat("publish a\n", 1000), Findings: []conformance.Finding{{PrintedLine: 500}}}
	telling := slices.DeleteFunc(listing(&c), func(line listedLine) bool { return !line.Marked && line.Omitted == 0 })
	want := []listedLine{{Omitted: 439}, {Number: 500, Text: "publish a", Marked: true}, {Omitted: 470}}
	if diff := cmp.Diff(want, telling); diff != "" {
		t.Error(diff)
	}
}

func TestAListingJoinsTheLinesOfAComment(t *testing.T) {
	c := Case{Scenario: "# One\n# story.\nprotocol dcp\n# Aside.\nread\n", Findings: []conformance.Finding{{PrintedLine: 5, AtEnd: true}}}
	want := []listedLine{
		{Text: "One story.", Comment: true}, {Number: 3, Text: "protocol dcp"}, {Text: "Aside.", Comment: true},
		{Number: 5, Text: "read"}, {Text: "(the final reading)", Marked: true},
	}
	if diff := cmp.Diff(want, listing(&c)); diff != "" {
		t.Error(diff)
	}
}

func TestColumnsAreShortButDistinct(t *testing.T) {
	targets := []Target{
		{Name: "nats-bin:/usr/sbin/nats-server", Version: "2.9.10"}, {Name: "nats://demo:4222"}, {Name: "reference"},
		{Name: "nats-bin:old/nats-server", Version: "2.12.1"}, {Name: "nats-bin:new/nats-server", Version: "2.12.1"},
	}
	for i, want := range []string{"nats-server", "demo:4222", "reference", "nats-bin:old/nats-server", "nats-bin:new/nats-server"} {
		if got := label(targets[i], targets); got != want {
			t.Errorf("%s is labelled %q, want %q", targets[i].Name, got, want)
		}
	}
}
