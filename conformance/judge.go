package conformance

import "slices"

// Judgement is what a history comes to, before known failures are considered.
type Judgement struct {
	Verdict Verdict
	// Reason explains a verdict of Skipped or Inconclusive.
	Reason   string
	Findings []Finding
	// Rules are the ids of the rules that had something to decide, sorted.
	Rules []string
}

// Judge gives the verdict on a finished history. The reference's history of
// the same scenario may be nil, and then nothing is compared.
func (h *History) Judge(reference *History) Judgement {
	judgement := Judgement{Verdict: Pass, Findings: h.findings}
	for _, rule := range h.exercised {
		judgement.Rules = append(judgement.Rules, rule.ID)
	}
	if h.expects {
		judgement.Rules = append(judgement.Rules, h.scenario.Protocol.expectationRule().ID)
	}
	// A scenario that lost its way may differ from the reference innocently.
	onCourse := h.skip == "" && h.doubt == ""
	if onCourse && judgement.Findings == nil {
		judgement.Findings = h.unmet
	}
	if onCourse && judgement.Findings == nil && reference != nil && !h.scenario.Protocol.SpecOnly {
		judgement.Rules = append(judgement.Rules, h.scenario.Protocol.comparisonRule().ID)
		judgement.Findings = h.firstDifference(reference)
	}
	slices.Sort(judgement.Rules)
	switch {
	case judgement.Findings != nil:
		judgement.Verdict = Fail
	case h.skip != "":
		judgement.Verdict, judgement.Reason = Skipped, h.skip
	case h.doubt != "":
		judgement.Verdict, judgement.Reason = Inconclusive, h.doubt
	case len(h.exercised) == 0 && !h.expects:
		judgement.Verdict, judgement.Reason = Inconclusive, "the scenario gives no rule anything to decide"
	}
	return judgement
}

// Later differences mostly follow from the first, so only that is reported.
func (h *History) firstDifference(reference *History) []Finding {
	type place struct {
		step int
		name string
	}
	expected := make(map[place][]string, len(reference.observations))
	for _, seen := range reference.observations {
		at := place{seen.step, seen.name}
		expected[at] = append(expected[at], seen.value)
	}
	for _, seen := range h.observations {
		at := place{seen.step, seen.name}
		values := expected[at]
		if len(values) == 0 {
			continue
		}
		if expected[at] = values[1:]; values[0] == seen.value {
			continue
		}
		return []Finding{h.place(h.scenario.Protocol.comparisonRule(), seen.step, Finding{
			Message:  seen.name + " differs from the reference",
			Expected: values[0],
			Actual:   seen.value,
			Frames:   h.latest(defaultFrames, func(e *entry) bool { return e.step == seen.step }),
		})}
	}
	return nil
}
