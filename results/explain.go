package results

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
)

// Explain tells in plain text why a case has its verdict: each broken rule with
// its requirement, step, expected and actual outcome and frames, then how to
// replay it. The text holds no control character but line breaks.
func (c *Case) Explain() string { return Emphasis{}.Explain(c) }

// Emphasis marks up the parts of an explanation, as with a terminal's colours.
type Emphasis struct {
	Rule, Label func(string) string
}

// Explain is Case.Explain with emphasis.
func (e Emphasis) Explain(c *Case) string {
	var out strings.Builder
	field := func(label, value string) {
		if value != "" {
			fmt.Fprintf(&out, "  %s %s\n", emphasised(e.Label, fmt.Sprintf("%-9s", label)), text.Printable(value))
		}
	}
	if c.Reason != "" {
		out.WriteString(text.Printable(c.Reason) + "\n")
	}
	for _, breach := range c.breaches() {
		heading := emphasised(e.Rule, breach.Rule)
		if breach.Warning {
			heading = "warning, " + text.Printable(breach.Rule)
		}
		fmt.Fprintf(&out, "%s: %s\n", heading, text.Printable(breach.Requirement))
		field("found", breach.Message)
		field("at fault", breach.AtFault)
		field("when", breach.When())
		field("step", breach.describeStep())
		field("expected", breach.Expected)
		field("actual", breach.Actual)
		label := "frames"
		for _, frame := range breach.Frames {
			field(label, describeFrame(frame))
			label = ""
		}
		label = "timeline"
		for _, row := range timelineOf(breach.Timeline) {
			field(label, row.String())
			label = ""
		}
		for _, message := range breach.Also {
			field("also", message)
		}
		field("remedy", breach.Remedy)
	}
	for _, unjudged := range c.NotJudged {
		fmt.Fprintf(&out, "not judged, since %s: %s\n", text.Printable(unjudged.Reason), text.Printable(strings.Join(unjudged.Rules, " ")))
	}
	field("rate", strings.Join(c.Rates(), ", "))
	field("replay", c.Replay)
	return out.String()
}

func emphasised(mark func(string) string, s string) string {
	if mark == nil {
		return text.Printable(s)
	}
	return mark(text.Printable(s))
}

// breach is the first finding of a rule. Later ones mostly repeat it, on
// another node or key, so Also has only their messages.
type breach struct {
	conformance.Finding
	// Where is the file and line of the step.
	Where   string
	Also    []string
	Warning bool
}

// When gives the time and the packet of a finding in watched traffic.
func (b *breach) When() string {
	var parts []string
	if !b.Time.IsZero() {
		parts = append(parts, b.Time.UTC().Format("2006-01-02 15:04:05.000000 UTC"))
	}
	if b.Packet > 0 {
		parts = append(parts, "packet "+strconv.Itoa(b.Packet))
	}
	return strings.Join(parts, ", ")
}

func (c *Case) breaches() []*breach {
	return append(c.breachesOf(c.Findings, false), c.breachesOf(c.Warnings, true)...)
}

func (c *Case) breachesOf(findings []conformance.Finding, warning bool) []*breach {
	var breaches []*breach
	ofRule := map[string]*breach{}
	for _, finding := range findings {
		if first := ofRule[finding.Rule]; first != nil {
			first.Also = append(first.Also, finding.Message)
			continue
		}
		ofRule[finding.Rule] = &breach{Finding: finding, Where: c.where(finding), Warning: warning}
		breaches = append(breaches, ofRule[finding.Rule])
	}
	return breaches
}

func (c *Case) where(finding conformance.Finding) string {
	switch {
	case c.Source != "" && finding.Line > 0:
		return fmt.Sprintf("%s:%d", c.Source, finding.Line)
	case c.File != "" && finding.PrintedLine > 0:
		return fmt.Sprintf("%s:%d", c.File, finding.PrintedLine)
	}
	return ""
}

func (b *breach) describeStep() string {
	step := b.Step
	if b.Where != "" {
		step = b.Where + ": " + step
	}
	if b.AtEnd {
		step += " (in the final reading)"
	}
	return step
}

func describeFrame(frame conformance.Message) string {
	if frame.To == "" {
		return "-- " + frame.From + " " + frame.Text
	}
	return frame.From + " > " + frame.To + "  " + frame.Text
}

// Rates words how often the case's failure reproduced and how the attempts at
// its race went.
func (c *Case) Rates() []string {
	var rates []string
	if c.Reproduced != nil {
		rates = append(rates, fmt.Sprintf("reproduced %d of %d times", c.Reproduced.Hits, c.Reproduced.Tries))
	}
	if c.Raced != nil {
		broken := strconv.Itoa(c.Broken)
		if c.Broken == 0 && len(c.Findings) > 0 {
			// The report's kit did not count them.
			broken = "at least 1"
		}
		rates = append(rates, fmt.Sprintf("%d of %d attempts reached the state, %s broke a rule", c.Raced.Hits, c.Raced.Tries, broken))
	}
	return rates
}
