package results

import (
	"fmt"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
)

// Explain tells in plain text why a case has its verdict: each broken rule
// with its requirement, step, expected and actual outcome and frames, then how
// to replay it. The text holds no control character but line breaks.
func (c *Case) Explain() string {
	var out strings.Builder
	field := func(label, value string) {
		if value != "" {
			fmt.Fprintf(&out, "  %-9s %s\n", label, text.Printable(value))
		}
	}
	if c.Reason != "" {
		out.WriteString(text.Printable(c.Reason) + "\n")
	}
	for _, finding := range c.Findings {
		out.WriteString(text.Printable(finding.Rule+": "+finding.Message) + "\n")
		field("required", finding.Requirement)
		field("step", c.describeStep(finding))
		field("expected", finding.Expected)
		field("actual", finding.Actual)
		label := "frames"
		for _, frame := range finding.Frames {
			field(label, describeFrame(frame))
			label = ""
		}
	}
	field("rate", strings.Join(c.rates(), "; "))
	if len(c.Findings) > 0 {
		field("replay", c.Replay)
	}
	return out.String()
}

func (c *Case) describeStep(finding conformance.Finding) string {
	step := finding.Step
	if finding.AtEnd {
		step = "the final reading, after " + step
	}
	if where := c.where(finding); where != "" {
		step += "  (" + where + ")"
	}
	return step
}

func describeFrame(frame conformance.Message) string {
	if frame.To == "" {
		return frame.From + " " + frame.Text
	}
	return frame.From + " → " + frame.To + "  " + frame.Text
}
