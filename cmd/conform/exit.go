package main

import (
	"slices"
	"strconv"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/results"
)

// exitCode is also the error by which a command ends with that code, having
// said all there is to say. Any other error is printed, and ends with
// exitTrouble.
type exitCode int

const (
	exitOK          exitCode = 0
	exitViolation   exitCode = 1
	exitTrouble     exitCode = 2
	exitUnproven    exitCode = 3
	exitInterrupted exitCode = 130
)

func (c exitCode) Error() string { return "exit code " + strconv.Itoa(int(c)) }

func exitFor(report *results.Report, allowInconclusive bool) exitCode {
	switch {
	case report.Interrupted:
		return exitInterrupted
	case slices.ContainsFunc(report.Targets, func(t results.Target) bool { return t.Error != "" }):
		return exitTrouble
	case report.Count(conformance.Fail) > 0:
		return exitViolation
	case report.Count(conformance.Error) > 0:
		return exitTrouble
	case report.Count(conformance.Inconclusive) > 0 && !allowInconclusive:
		return exitUnproven
	case len(report.Cases) > 0 && report.Count(conformance.Skipped) == len(report.Cases):
		return exitUnproven
	}
	return exitOK
}
