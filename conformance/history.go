package conformance

import (
	"slices"

	"github.com/conform/conform/internal/text"
)

const (
	maxFindingsPerRule = 3
	maxFindingText     = 1000
	defaultFrames      = 6
)

// History is what the rules make of one scenario on one target: their findings,
// what is to be compared with the reference, and a bounded window of the traffic.
// It follows from the record alone. It is not safe for concurrent use.
type History struct {
	scenario *Scenario
	step     int
	window   window
	trace    func(Frame)
	// recorder is nil unless a record is kept, and replay unless one is replayed.
	recorder *recorder
	replay   *Record

	findings     []Finding
	unmet        []Finding
	observations []observation
	exercised    []*Rule
	expects      bool
	skip, doubt  string
}

type observation struct {
	step        int
	name, value string
}

// NewHistory starts the history of a scenario. If trace is not nil it is given
// every frame whole, and must not keep the bytes.
func NewHistory(scenario *Scenario, trace func(Frame)) *History {
	return &History{scenario: scenario, trace: trace}
}

// Begin says that a step starts. The final reading is step len(Steps).
func (h *History) Begin(step int) {
	note(h, began{step})
	h.step = step
}

// Step is the index of the step under way.
func (h *History) Step() int { return h.step }

// Finished reports whether the final reading was reached.
func (h *History) Finished() bool { return h.step >= len(h.scenario.Steps) }

// Exercise notes that a rule had something to decide.
func (h *History) Exercise(rule *Rule) {
	if !slices.Contains(h.exercised, rule) {
		note(h, exercised{*rule})
		h.exercised = append(h.exercised, rule)
	}
}

// Fail records a broken rule at the current step. The caller gives Message,
// Expected and Actual, and Frames unless the latest ones are those that matter.
func (h *History) Fail(rule *Rule, finding Finding) {
	note(h, failed{*rule, finding})
	h.Exercise(rule)
	sameRule := 0
	for _, earlier := range h.findings {
		if earlier.Rule != rule.ID {
			continue
		}
		if sameRule++; sameRule == maxFindingsPerRule || earlier.Message == finding.Message {
			return
		}
	}
	h.findings = append(h.findings, h.place(rule, h.step, h.withFrames(finding)))
}

// Failed reports whether a rule of the specification has been broken.
func (h *History) Failed() bool { return len(h.findings) > 0 }

// Expect records one claim of an expect line, and what the target showed.
func (h *History) Expect(what, expected, actual string) {
	note(h, claimed{what, expected, actual})
	h.expects = true
	if expected != actual && len(h.unmet) < maxFindingsPerRule {
		finding := Finding{Message: "unexpected " + what, Expected: expected, Actual: actual}
		h.unmet = append(h.unmet, h.place(h.scenario.Protocol.expectationRule(), h.step, h.withFrames(finding)))
	}
}

// Observe records something the protocol leaves no freedom in. It is compared
// with what the reference showed under the same name at the same step. What
// only one side observed is not compared, so leave out anything uncertain.
func (h *History) Observe(name, value string) {
	note(h, observed{name, value})
	h.observations = append(h.observations, observation{h.step, name, value})
}

// Skip says that the target turned out to lack something the scenario needs.
func (h *History) Skip(reason string) {
	note(h, skipped{reason})
	if h.skip == "" {
		h.skip = reason
	}
}

// Doubt says which proof is missing. Unless a rule fails, the verdict is
// Inconclusive.
func (h *History) Doubt(reason string) {
	note(h, doubted{reason})
	if h.doubt == "" {
		h.doubt = reason
	}
}

func (h *History) withFrames(finding Finding) Finding {
	if finding.Frames == nil {
		finding.Frames = h.Latest(defaultFrames, nil)
	}
	return finding
}

func (h *History) place(rule *Rule, step int, finding Finding) Finding {
	finding.Rule, finding.Requirement = rule.ID, rule.Requirement
	finding.Message = text.Clip(finding.Message, maxFindingText)
	finding.Expected = text.Clip(finding.Expected, maxFindingText)
	finding.Actual = text.Clip(finding.Actual, maxFindingText)
	if last := len(h.scenario.Steps) - 1; last >= 0 {
		finding.AtEnd, step = step > last, min(step, last)
		finding.Step = FormatStep(h.scenario.Steps[step])
		finding.Line, finding.PrintedLine = h.scenario.Line(step), h.scenario.PrintedLine(step)
	}
	return finding
}
