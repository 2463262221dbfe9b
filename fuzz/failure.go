package fuzz

import (
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/runner"
)

// unplayable stands in for the rule when a scenario could not be run.
const unplayable = ""

// failure is one rule broken by one scenario.
type failure struct {
	scenario *conformance.Scenario
	outcome  runner.Outcome
	rule     string
	// cluster says that it was generated for several nodes.
	cluster bool
	// variant says that it is not to be counted: it came of a second look, or is
	// provisional. Such a one came before the end of its batch, and will come again.
	variant, provisional bool
	// bugs are the switches that repeat it, once it has been reenacted.
	bugs                    []string
	triedPlainly, reenacted bool
	// lookalike is a known failure that it may prove to be, once shrunk.
	lookalike *conformance.KnownFailure
	// overdue, unless it is nil, says that its re-enactment has had its time.
	overdue func() bool
}

func failuresOf(scenario *conformance.Scenario, outcome runner.Outcome, cluster bool) []failure {
	if outcome.Verdict == conformance.Error && !outcome.Hindered {
		return []failure{{scenario: scenario, outcome: outcome, rule: unplayable, cluster: cluster}}
	}
	var failures []failure
	for _, finding := range outcome.Findings {
		if !slices.ContainsFunc(failures, func(f failure) bool { return f.rule == finding.Rule }) {
			failures = append(failures, failure{scenario: scenario, outcome: outcome, rule: finding.Rule, cluster: cluster})
		}
	}
	return failures
}

// step is the index of the step at which the rule broke, or else of the last.
func (f failure) step() int {
	own := slices.IndexFunc(f.outcome.Findings, func(finding conformance.Finding) bool { return finding.Rule == f.rule })
	for at := range f.scenario.Steps {
		if own >= 0 && f.scenario.PrintedLine(at) == f.outcome.Findings[own].PrintedLine {
			return at
		}
	}
	return len(f.scenario.Steps) - 1
}

// cause leaves out the steps that came too late to be to blame.
func (f failure) cause() *conformance.Scenario {
	return f.scenario.With(f.scenario.Steps[:f.step()+1])
}

// atFault tells damage that a fault did from damage that a request did.
func (f failure) atFault() bool {
	at := f.step()
	return f.rule != unplayable && at >= 0 && f.scenario.Protocol.RoleOf(f.scenario.Steps[at]) == conformance.Fault
}

func (f failure) recursIn(outcome runner.Outcome) bool {
	if f.rule == unplayable {
		return outcome.Verdict == conformance.Error && !outcome.Hindered
	}
	return outcome.Breaks(f.rule) && !outcome.Suspected
}

func (f failure) ownFindings() []conformance.Finding {
	return slices.DeleteFunc(slices.Clone(f.outcome.Findings), func(finding conformance.Finding) bool { return finding.Rule != f.rule })
}

// findings puts those of the failure's own rule first.
func (f failure) findings() []conformance.Finding {
	others := slices.DeleteFunc(slices.Clone(f.outcome.Findings), func(finding conformance.Finding) bool { return finding.Rule == f.rule })
	return append(f.ownFindings(), others...)
}
