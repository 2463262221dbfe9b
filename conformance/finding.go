package conformance

import "time"

// Verdict is the outcome of one scenario on one target.
type Verdict string

// The six verdicts.
const (
	// Pass means that the scenario did what it set out to and broke no rule.
	Pass Verdict = "pass"
	// Fail means a broken rule, or a known failure that no longer fails.
	Fail Verdict = "fail"
	// Known means that every broken rule is on the known-failure list.
	Known Verdict = "known"
	// Skipped means that the target lacks something the scenario needs.
	Skipped Verdict = "skipped"
	// Inconclusive means that the provoked state could not be proven.
	Inconclusive Verdict = "inconclusive"
	// Error means that the scenario could not be run.
	Error Verdict = "error"
)

// Finding is one broken rule.
type Finding struct {
	Rule        string `json:"rule"`
	Requirement string `json:"requirement,omitempty"`
	Message     string `json:"message"`
	Expected    string `json:"expected,omitempty"`
	Actual      string `json:"actual,omitempty"`
	// Step is the step at which the rule broke. Line is its line in the
	// scenario's file, and PrintedLine its line in the printed scenario.
	Step        string `json:"step,omitempty"`
	Line        int    `json:"line,omitempty"`
	PrintedLine int    `json:"printed_line,omitempty"`
	// AtEnd says that it broke in the final reading, which follows that step.
	AtEnd bool `json:"at_end,omitempty"`
	// In traffic that the kit only watched, AtFault is the party that broke the rule,
	// Time is when, and Packet counts from 1 in a capture, as in Wireshark.
	AtFault string    `json:"at_fault,omitempty"`
	Time    time.Time `json:"time,omitzero"`
	Packet  int       `json:"packet,omitempty"`
	// Remedy says what to do about it.
	Remedy string `json:"remedy,omitempty"`
	// Frames are the few that matter, oldest first.
	Frames []Message `json:"frames,omitempty"`
	// Timeline has the requests that overlapped, and the faults among them.
	Timeline []Span `json:"timeline,omitempty"`
}

// Span is a request from its sending to its outcome, or with no Outcome something
// that happened to a party. Its times are milliseconds into the timeline.
type Span struct {
	Party   string  `json:"party"`
	Text    string  `json:"text"`
	Outcome string  `json:"outcome,omitempty"`
	From    float64 `json:"from"`
	To      float64 `json:"to"`
	// Marked says that it is the one for which no order was left.
	Marked bool `json:"marked,omitempty"`
}

// Unjudged names the rules that watched traffic could not be held against.
type Unjudged struct {
	Rules  []string `json:"rules"`
	Reason string   `json:"reason"`
}

// Message is a frame in words. One with no To is a note about From, such as
// "killed".
type Message struct {
	From string `json:"from"`
	To   string `json:"to,omitempty"`
	Text string `json:"text"`
}
