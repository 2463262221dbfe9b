package results

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
)

const knownHeader = `# Known failures, for conform run --known FILE.
# Widen versions= to a range such as 2.10.7..2.15.3, and give each entry its real reason.
`

var globEscapes = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`, `{`, `\{`, `}`, `\}`)

// WriteKnown saves the known-failure list under which the run that made the
// report would have passed: an entry for each rule that a case breaks.
func WriteKnown(path string, report *Report) error {
	var entries []string
	for i := range report.Cases {
		c := &report.Cases[i]
		if !c.decided() {
			continue
		}
		for _, rule := range c.broken() {
			entries = append(entries, knownEntry(report.target(c.Target), c, rule).String()+"\n")
		}
	}
	slices.Sort(entries)
	if err := writeFile(path, strings.NewReader(knownHeader+strings.Join(slices.Compact(entries), ""))); err != nil {
		return fmt.Errorf("cannot write the known failures to %s: %w", path, err)
	}
	return nil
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
