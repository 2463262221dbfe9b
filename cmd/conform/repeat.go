package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

// loadOne takes the file of one scenario, or the name of a case of the suite.
func loadOne(arguments []string) (*conformance.Scenario, error) {
	if len(arguments) != 1 {
		return nil, errors.New("name one scenario: a .scn file, such as a finding, or a case of the suite")
	}
	if _, err := os.Stat(arguments[0]); err != nil {
		suite, _ := runner.Load()
		if at := slices.IndexFunc(suite, func(s *conformance.Scenario) bool { return s.Name == arguments[0] }); at >= 0 {
			return suite[at], nil
		}
	}
	scenarios, err := runner.Load(arguments[0])
	if err != nil {
		return nil, err
	}
	if len(scenarios) != 1 {
		return nil, fmt.Errorf("%s has %s; name one", arguments[0], text.Count(len(scenarios), "scenario"))
	}
	return scenarios[0], nil
}

// repeater plays one scenario many times, with no list of known failures.
type repeater struct {
	status    *status
	recordDir string
}

func (r repeater) repeat(ctx context.Context, on target.Target, scenario *conformance.Scenario, tries int) *results.Report {
	// The runner repeats a race that it knows to come from a file, which would multiply the tries.
	single := *scenario
	single.File = ""
	return runner.Run(ctx, []target.Target{on}, slices.Repeat([]*conformance.Scenario{&single}, tries), runner.Options{
		RecordDir: r.recordDir, Progress: func(p runner.Progress) { r.status.set(describeProgress(p)) },
	})
}

func breaks(c results.Case, rule string) bool {
	return slices.ContainsFunc(c.Findings, func(f conformance.Finding) bool { return f.Rule == rule })
}

// commonestRule returns "" if no case has a finding.
func commonestRule(cases []results.Case) (commonest string) {
	counts := map[string]int{}
	for _, c := range cases {
		if len(c.Findings) > 0 {
			rule := c.Findings[0].Rule
			if counts[rule]++; counts[rule] > counts[commonest] {
				commonest = rule
			}
		}
	}
	return commonest
}
