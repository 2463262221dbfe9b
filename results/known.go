package results

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/lines"
)

const knownHeader = `# Known failures, for --known FILE.
# Widen versions= to a range such as 2.10.7..2.15.3, and give each entry its real reason.
`

var globEscapes = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`, `{`, `\{`, `}`, `\}`)

// PrepareKnown checks, before a run, that WriteKnown could write to path.
func PrepareKnown(path string) error {
	if err := replaceable(path); err != nil {
		return knownError(path, err)
	}
	if err := holdsOnlyKnown(path); err != nil {
		return knownError(path, err)
	}
	return knownError(path, probe(filepath.Dir(path)))
}

// A slip of the hand must not cost a scenario, or any other file.
func holdsOnlyKnown(path string) error {
	data, err := lines.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	all, _, err := lines.Split(path, data)
	if err != nil || slices.ContainsFunc(all, func(line lines.Line) bool { return line.Verb != "known" }) {
		return errors.New("the file exists, and is not a known-failure list")
	}
	return nil
}

// WriteKnown saves the known-failure list under which the run that made the
// report would have passed: an entry for each rule that a case breaks, and for
// each finding of a campaign. It refuses a run that was cut short, whose list would have holes.
func WriteKnown(path string, report *Report) error {
	if report.warnings() != nil {
		return knownError(path, errors.New("the run is incomplete"))
	}
	if err := PrepareKnown(path); err != nil {
		return err
	}
	var entries []string
	for i := range report.Cases {
		c := &report.Cases[i]
		if !c.decided() {
			continue
		}
		for _, entry := range knownEntries(report.target(c.Target), c) {
			entries = append(entries, entry.String()+"\n")
		}
	}
	slices.Sort(entries)
	return knownError(path, writeFile(path, strings.NewReader(knownHeader+strings.Join(slices.Compact(entries), ""))))
}

func knownError(path string, err error) error {
	return cannotWrite("the known failures", path, err)
}

// knownEntries lists a fuzzer's finding by its switches, or else by its exact shape.
func knownEntries(target Target, c *Case) (entries []conformance.KnownFailure) {
	for _, rule := range c.broken() {
		entries = append(entries, knownEntry(target, c, rule))
	}
	if !c.Fuzzed || entries == nil {
		return entries
	}
	entry := entries[0]
	if entry.Case, entry.Sometimes = "", false; len(c.Bugs) == 0 {
		entry.Shape, entry.Plus = c.Shape, conformance.Shape{}
		return []conformance.KnownFailure{entry}
	}
	entries, entry.Rule = nil, ""
	for _, entry.Bug = range c.Bugs {
		entries = append(entries, entry)
	}
	return entries
}

func knownEntry(target Target, c *Case, rule string) conformance.KnownFailure {
	entry := conformance.KnownFailure{
		Target:    cmp.Or(target.Product, target.Name),
		Case:      globEscapes.Replace(c.Name),
		Rule:      rule,
		Sometimes: c.Raced != nil || c.Reproduced != nil && c.Reproduced.Hits < c.Reproduced.Tries,
	}
	// A version that is no release number, such as "devel", leaves the range open.
	release, _, _ := strings.Cut(target.Version, "-")
	_ = entry.Versions.UnmarshalText([]byte(release))

	first := slices.IndexFunc(c.Findings, func(f conformance.Finding) bool { return f.Rule == rule })
	entry.Reason = cmp.Or(c.Findings[first].Message, "not explained")
	if c.Verdict == conformance.Known {
		entry.Reason = cmp.Or(c.Reason, entry.Reason)
	}
	return entry
}
