// Package conformance says what must hold: scenarios, rules, the history of a
// run and the verdict on it. The packages below it add the steps and rules of
// one protocol each. Nothing here opens a socket or reads a clock.
package conformance

import "slices"

// Protocol is everything the pipeline needs to know about one protocol.
type Protocol struct {
	// Name starts the ids of its rules and the names of its cases.
	Name string
	// Port is the protocol's usual TCP port, by which Wireshark knows it.
	Port  uint16
	Kinds []StepKind
	// Spec holds the rules that come from the specification.
	Spec []*Rule
	// StaysAlive, if not nil, is the one among them that a Death breaks.
	StaysAlive *Rule
	// NewVetter returns a function that is given the steps of one scenario in
	// order and refuses one that makes no sense after those it accepted. A
	// refused step leaves its state unchanged.
	NewVetter func() func(Step) error
	// Describe renders a frame on one line. The frame may be cut short or
	// malformed.
	Describe func(frame []byte) string
	// SpecOnly says that its scenarios state no outcome and leave the target so
	// free that nothing is compared with the reference.
	SpecOnly bool
	// Replay returns the handlers that tell a new judge of a record's operations.
	Replay func(*History) []Handler
}

// Step is one line of a scenario: a struct value whose fields carry scn tags.
type Step interface {
	// Verb is the word that starts the line.
	Verb() string
}

// Classified is a step whose verb says too little to tell findings apart.
type Classified interface {
	Step
	// Class is a word in lower case, which joins the verb in a Shape: "send:touch".
	Class() string
}

// StepKind declares one kind of step.
type StepKind struct {
	// Zero is the step with no arguments.
	Zero    Step
	Role    Role
	Summary string
}

// Role tells the protocol-blind parts of the kit what a step is for.
type Role int

// The roles of a step.
const (
	// Action is an operation, or anything else that touches one scenario only.
	Action Role = iota
	// Setting configures the server or the thing under test.
	Setting
	// Fault hits a whole server, so the scenarios of a batch meet at it.
	Fault
	// Expectation states an outcome and changes nothing.
	Expectation
)

// Rule is one requirement that a target can break.
type Rule struct {
	// ID is stable, and of the form protocol/name.
	ID string `json:"id"`
	// Requirement is one sentence.
	Requirement string `json:"requirement"`
	// Detail says how the rule is decided and what it tolerates.
	Detail string `json:"detail,omitempty"`
}

// Rules returns the rules of the specification, then the two that
// protocols share.
func (p *Protocol) Rules() []*Rule {
	if p.SpecOnly {
		return slices.Clone(p.Spec)
	}
	return slices.Concat(p.Spec, []*Rule{p.expectationRule(), p.comparisonRule()})
}

const lastResort = " It is reported only when no rule of the specification fails, since those say more."

func (p *Protocol) expectationRule() *Rule {
	return &Rule{
		ID:          p.Name + "/expectation",
		Requirement: "What a scenario's expect line states is what the target shows.",
		Detail:      "Expect lines pin outcomes independently of both the rules and the reference." + lastResort,
	}
}

func (p *Protocol) comparisonRule() *Rule {
	return &Rule{
		ID:          p.Name + "/matches-reference",
		Requirement: "Wherever the protocol leaves no freedom, the target behaves as the reference does.",
		Detail:      "The same scenario runs on the bug-free reference, and the observations of both are compared step by step." + lastResort,
	}
}

// RoleOf returns the role of one of the protocol's steps.
func (p *Protocol) RoleOf(step Step) Role {
	kind, _ := p.kind(step.Verb())
	return kind.Role
}

func (p *Protocol) kind(verb string) (StepKind, bool) {
	for _, kind := range p.Kinds {
		if kind.Zero.Verb() == verb {
			return kind, true
		}
	}
	return StepKind{}, false
}
