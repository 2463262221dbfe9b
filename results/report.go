// Package results holds the report of a run and writes it in every format.
package results

import (
	"slices"
	"time"

	"github.com/conform/conform/conformance"
)

// Schema is the version of report.json that this package writes.
const Schema = 1

// FixedPrefix starts the Reason of a case that passes although the built-in list
// has it failing on the target's version.
const FixedPrefix = "fixed:"

// Report is the outcome of a run or a fuzzing campaign. It is report.json.
type Report struct {
	Schema int `json:"schema"`
	// Kit is the version of conform.
	Kit     string    `json:"kit,omitempty"`
	Started time.Time `json:"started,omitzero"`
	Seconds float64   `json:"seconds,omitempty"`
	// Shard is "I/N" if the report holds only a part of the work.
	Shard string `json:"shard,omitempty"`
	// Selection is a digest of the cases that the shards of a run divide.
	Selection string `json:"selection,omitempty"`
	// Interrupted says that it was stopped before the end.
	Interrupted bool     `json:"interrupted,omitempty"`
	Targets     []Target `json:"targets,omitempty"`
	// Rules holds the rules of the protocols that ran.
	Rules []conformance.Rule `json:"rules,omitempty"`
	Cases []Case             `json:"cases"`
	Fuzz  *Fuzz              `json:"fuzz,omitempty"`
	// Parts describes the runs that a merged report was made of, and Missing
	// names the shards that were not among them.
	Parts   []Part   `json:"parts,omitempty"`
	Missing []string `json:"missing,omitempty"`
	// Baseline says what changed since an earlier report.
	Baseline *Comparison `json:"baseline,omitempty"`
}

// Part is one run or campaign within a merged report.
type Part struct {
	Shard     string   `json:"shard,omitempty"`
	Selection string   `json:"selection,omitempty"`
	Targets   []string `json:"targets,omitempty"`
	Fuzz      *Fuzz    `json:"fuzz,omitempty"`
}

// Target describes one system under test.
type Target struct {
	Name string `json:"name"`
	// Given is what --target took, if Merge had to change Name to tell two
	// targets apart.
	Given   string `json:"given,omitempty"`
	Product string `json:"product,omitempty"`
	Version string `json:"version,omitempty"`
	Seed    uint64 `json:"seed,omitempty"`
	// Flags are the command-line words, beyond --target, that set it up.
	Flags []string `json:"flags,omitempty"`
	// Error says why it could not be started or reached, or was lost.
	Error string `json:"error,omitempty"`
}

// Case is one scenario on one target.
type Case struct {
	Target  string              `json:"target"`
	Name    string              `json:"name"`
	Verdict conformance.Verdict `json:"verdict"`
	// Fuzzed says that the fuzzer found it.
	Fuzzed bool `json:"fuzzed,omitempty"`
	// Bugs are the reference's switches that re-enact such a finding, and Shape its
	// settings and kinds of step.
	Bugs  []string `json:"bugs,omitempty"`
	Shape []string `json:"shape,omitempty"`
	// Reason explains any verdict that the findings do not.
	Reason   string                `json:"reason,omitempty"`
	Findings []conformance.Finding `json:"findings"`
	// Warnings are risky or costly, or proved by no frame. They change no verdict.
	Warnings []conformance.Finding `json:"warnings,omitempty"`
	// Rules are the ids of the rules that had something to decide.
	Rules []string `json:"rules,omitempty"`
	// NotJudged says what a connection's traffic left unknown.
	NotJudged []conformance.Unjudged `json:"not_judged,omitempty"`
	// Source is the file that the scenario was read from, to which the
	// findings' lines refer.
	Source string `json:"source,omitempty"`
	// Scenario is the printed scenario of a case with findings, and File is
	// where it was saved, relative to the report.
	Scenario string `json:"scenario,omitempty"`
	File     string `json:"file,omitempty"`
	// Capture is the case's traffic as a pcap file, relative to the report.
	Capture string `json:"capture,omitempty"`
	// CaptureSource is the path of a pcap file for Write to copy to Capture.
	CaptureSource string `json:"-"`
	// Record and RecordSource are the same for the case's record.
	Record       string `json:"record,omitempty"`
	RecordSource string `json:"-"`
	// Servers and ServersSource are the same for the logs and stores of its servers.
	Servers       string `json:"servers,omitempty"`
	ServersSource string `json:"-"`
	// Replay is the command that runs the case again. If it is empty, Write
	// fills in one that runs File.
	Replay string `json:"replay,omitempty"`
	// Reproduced counts the replays of a failure that failed alike.
	Reproduced *Rate `json:"reproduced,omitempty"`
	// Raced counts the attempts at a race that were proven to reach the state that
	// it is about, and Broken those of them that broke a rule.
	Raced   *Rate   `json:"raced,omitempty"`
	Broken  int     `json:"broken,omitempty"`
	Seconds float64 `json:"seconds,omitempty"`
}

// Rate is "Hits of Tries".
type Rate struct {
	Hits  int `json:"hits"`
	Tries int `json:"tries"`
}

// Fuzz describes a fuzzing campaign.
type Fuzz struct {
	Seed      uint64  `json:"seed"`
	Scenarios int     `json:"scenarios"`
	Seconds   float64 `json:"seconds"`
	// Given says that the scenarios were not generated, so that the seed means nothing.
	Given bool `json:"given,omitempty"`
	// Undecided counts the scenarios that were skipped or inconclusive.
	Undecided int `json:"undecided,omitempty"`
	// Hindrance is the first cause outside them, such as a full disk, that left one so.
	Hindrance string `json:"hindrance,omitempty"`
	// Unexamined counts the failures that were put down to no cause.
	Unexamined int `json:"unexamined,omitempty"`
	// Rules and States are those that the campaign exercised, sorted.
	Rules  []string `json:"rules,omitempty"`
	States []string `json:"states,omitempty"`
}

// Decided returns how many scenarios came to a verdict. f may be nil.
func (f *Fuzz) Decided() int {
	if f == nil {
		return 0
	}
	return f.Scenarios - f.Undecided
}

// Count returns how many cases have a verdict.
func (r *Report) Count(verdict conformance.Verdict) int {
	count := 0
	for i := range r.Cases {
		if r.Cases[i].Verdict == verdict {
			count++
		}
	}
	return count
}

// targets also returns those that only the cases name.
func (r *Report) targets() []Target {
	targets := slices.Clone(r.Targets)
	for _, c := range r.Cases {
		if !slices.ContainsFunc(targets, func(t Target) bool { return t.Name == c.Target }) {
			targets = append(targets, Target{Name: c.Target})
		}
	}
	return targets
}

func (r *Report) target(name string) Target {
	for _, target := range r.Targets {
		if target.Name == name {
			return target
		}
	}
	return Target{Name: name}
}

// parts treats a report that was not merged as its own only part.
func (r *Report) parts() []Part {
	if r.Parts != nil {
		return r.Parts
	}
	part := Part{Shard: r.Shard, Selection: r.Selection, Fuzz: r.Fuzz}
	for _, target := range r.targets() {
		part.Targets = append(part.Targets, target.Name)
	}
	return []Part{part}
}

func (r *Report) casesOf(target string) []*Case {
	var cases []*Case
	for i := range r.Cases {
		if r.Cases[i].Target == target {
			cases = append(cases, &r.Cases[i])
		}
	}
	return cases
}

// broken returns the ids of the rules that the case breaks, each once.
func (c *Case) broken() []string {
	var ids []string
	for _, finding := range c.Findings {
		if !slices.Contains(ids, finding.Rule) {
			ids = append(ids, finding.Rule)
		}
	}
	return ids
}

// decided reports whether the case shows which rules hold and which do not.
func (c *Case) decided() bool {
	return c.Verdict == conformance.Pass || c.Verdict == conformance.Fail || c.Verdict == conformance.Known
}
