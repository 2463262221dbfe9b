package results

import (
	"cmp"
	"encoding/xml"
	"io"
	"strconv"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
)

type junitTotals struct {
	Tests    int `xml:"tests,attr"`
	Failures int `xml:"failures,attr"`
	Errors   int `xml:"errors,attr"`
	Skipped  int `xml:"skipped,attr"`
}

type junitReport struct {
	XMLName xml.Name `xml:"testsuites"`
	Name    string   `xml:"name,attr"`
	junitTotals
	Time   string       `xml:"time,attr"`
	Suites []junitSuite `xml:"testsuite"`
}

type junitSuite struct {
	Name string `xml:"name,attr"`
	junitTotals
	Time       string          `xml:"time,attr"`
	Properties []junitProperty `xml:"properties>property"`
	Cases      []junitCase     `xml:"testcase"`
}

type junitProperty struct {
	Name  string `xml:"name,attr"`
	Value string `xml:"value,attr"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Time    string        `xml:"time,attr"`
	Failure *junitOutcome `xml:"failure"`
	Error   *junitOutcome `xml:"error"`
	Skipped *junitOutcome `xml:"skipped"`
}

type junitOutcome struct {
	Message string `xml:"message,attr"`
	Type    string `xml:"type,attr,omitempty"`
	Text    string `xml:",chardata"`
}

// Jenkins takes what precedes the last dot of a class name for a package.
var className = strings.NewReplacer(".", "_")

func renderJUnit(out io.Writer, report *Report) error {
	document := junitReport{Name: "conform", Time: junitSeconds(report.Seconds)}
	for _, target := range report.targets() {
		document.add(report, target, append(report.casesOf(target.Name), report.quietCampaigns(target)...))
	}
	// CI pages show only test cases, so whatever else went wrong becomes one.
	var problems []*Case
	for _, warning := range report.warnings() {
		problems = append(problems, &Case{Name: warning, Verdict: conformance.Error, Reason: warning})
	}
	if problems != nil {
		document.add(report, Target{Name: "conform"}, problems)
	}
	encoded, err := xml.MarshalIndent(document, "", "  ")
	if err != nil {
		return err
	}
	_, err = io.WriteString(out, xml.Header+string(encoded)+"\n")
	return err
}

// quietCampaigns stands in for fuzzing that found nothing, since CI servers
// take a file with no test cases for a mistake.
func (r *Report) quietCampaigns(target Target) []*Case {
	if r.Fuzz.Decided() == 0 || target.Error != "" || len(r.casesOf(target.Name)) > 0 {
		return nil
	}
	return []*Case{{Name: "fuzz", Verdict: conformance.Pass, Seconds: r.Fuzz.Seconds}}
}

func (d *junitReport) add(report *Report, target Target, cases []*Case) {
	suite := junitSuite{Name: text.Printable(target.Name), Properties: []junitProperty{
		{"run", text.Printable(strings.Join(report.facts(), ", "))},
		{"target", text.Printable(cmp.Or(target.setup(), target.Name))},
	}}
	var seconds float64
	for _, c := range cases {
		converted := junitCaseOf(c, className.Replace(suite.Name))
		suite.Cases = append(suite.Cases, converted)
		suite.count(converted)
		d.count(converted)
		seconds += c.Seconds
	}
	suite.Time = junitSeconds(seconds)
	d.Suites = append(d.Suites, suite)
}

func junitCaseOf(c *Case, class string) junitCase {
	converted := junitCase{Name: text.Printable(c.Name), Class: class, Time: junitSeconds(c.Seconds)}
	outcome := &junitOutcome{Message: text.Printable(c.gist()), Text: c.Explain()}
	switch c.Verdict {
	case conformance.Fail:
		outcome.Type = text.Printable(strings.Join(c.broken(), " "))
		converted.Failure = outcome
	case conformance.Error:
		converted.Error = outcome
	case conformance.Known, conformance.Inconclusive, conformance.Skipped:
		outcome.Message = string(c.Verdict) + ": " + outcome.Message
		converted.Skipped = outcome
	case conformance.Pass:
	}
	return converted
}

func (t *junitTotals) count(c junitCase) {
	t.Tests++
	switch {
	case c.Failure != nil:
		t.Failures++
	case c.Error != nil:
		t.Errors++
	case c.Skipped != nil:
		t.Skipped++
	}
}

func junitSeconds(seconds float64) string { return strconv.FormatFloat(seconds, 'f', 3, 64) }
