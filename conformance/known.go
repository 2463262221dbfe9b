package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/mod/semver"

	"github.com/conform/conform/internal/lines"
	"github.com/conform/conform/internal/text"
)

// KnownFailure is one line of a known-failure list. It names a case, what a finding
// says, or for the fuzzer a bug switch or a shape.
type KnownFailure struct {
	// Target is a product (nats, couchbase, reference), or a target's full name.
	Target   string   `scn:"target,required"`
	Versions Versions `scn:"versions"`
	// Upgrade keeps the entry to targets with two releases, which restart every node.
	Upgrade bool `scn:"upgrade"`
	// Case is a case name or a glob of them.
	Case string `scn:"case"`
	// Bug matches a fuzzer's failure that the reference repeats with this switch.
	Bug string `scn:"bug"`
	// Shape matches a fuzzer's finding that has all of these features once it is
	// shrunk. Plus, unless it is nil, lists the only others that it may have.
	Shape Shape `scn:"shape"`
	Plus  Shape `scn:"plus"`
	// Says matches a finding of any scenario whose Message or Actual has this text.
	Says string `scn:"says"`
	// Rule is empty if whatever the Bug breaks is known.
	Rule string `scn:"rule"`
	// Sometimes marks a race, which may also pass.
	Sometimes bool   `scn:"sometimes"`
	Reason    string `scn:"reason,required"`

	// Source is the file and line of the entry, and Link the address of the write-up
	// of a built-in one.
	Source, Link string
}

// KnownFailures is a known-failure list.
type KnownFailures []KnownFailure

const knownVerb = "known"

// ParseKnown reads a known-failure list whose rules belong to the given
// protocols. An error names the file, the line and the cause.
func ParseKnown(file string, data []byte, protocols ...*Protocol) (KnownFailures, error) {
	all, _, err := lines.Split(file, data)
	if err != nil {
		return nil, err
	}
	var list KnownFailures
	for _, line := range all {
		entry, err := parseKnownLine(line, protocols)
		if err != nil {
			return nil, lines.At(file, line.Number, err)
		}
		entry.Source = fmt.Sprintf("%s:%d", file, line.Number)
		list = append(list, entry)
	}
	return list, nil
}

func parseKnownLine(line lines.Line, protocols []*Protocol) (KnownFailure, error) {
	var entry KnownFailure
	if line.Verb != knownVerb {
		return entry, text.Unknown("keyword", line.Verb, []string{knownVerb})
	}
	if err := lines.Bind(line.Words, reflect.ValueOf(&entry).Elem()); err != nil {
		return entry, err
	}
	entry.Bug = strings.ToLower(entry.Bug)
	switch shaped := len(entry.Shape) > 0; {
	case entry.Says != "" && (entry.Case != "" || shaped || entry.Bug != ""):
		return entry, errors.New("says= goes without case=, bug= and shape=")
	case entry.Says == "" && (entry.Case != "") == (shaped || entry.Bug != ""):
		return entry, errors.New("give either case= or says=, or for the fuzzer bug= or shape=")
	case entry.Plus != nil && (!shaped || entry.Bug != ""):
		return entry, errors.New("plus= goes with shape=, and not with bug=")
	case !doublestar.ValidatePattern(entry.Case):
		return entry, fmt.Errorf("case: %q is not a valid glob", entry.Case)
	case entry.Rule == "" && (shaped || entry.Bug == ""):
		return entry, errors.New("rule is missing")
	case entry.Rule == "":
		return entry, nil
	}
	protocol, rule, err := FindRule(entry.Rule, protocols...)
	if err != nil {
		return entry, err
	}
	entry.Rule = rule.ID
	return entry, cmp.Or(protocol.VetShape(entry.Shape), protocol.VetShape(entry.Plus))
}

// FindRule looks a rule up by its id, in any letter case.
func FindRule(id string, protocols ...*Protocol) (*Protocol, *Rule, error) {
	var ids []string
	for _, protocol := range protocols {
		for _, rule := range protocol.Rules() {
			if strings.EqualFold(rule.ID, id) {
				return protocol, rule, nil
			}
			ids = append(ids, rule.ID)
		}
	}
	return nil, nil, text.Unknown("rule", id, ids)
}

// String prints the entry as its line.
func (k KnownFailure) String() string { return lines.Format(knownVerb, reflect.ValueOf(k)) }

// For returns the entries that apply to a target. One with two releases, whose version
// is written A..B, may have the failures of either.
func (list KnownFailures) For(name, product, version string) KnownFailures {
	first, second, changes := strings.Cut(version, "..")
	kept := list.where(func(k KnownFailure) bool {
		named := strings.EqualFold(k.Target, product) || strings.EqualFold(k.Target, name)
		return named && (k.Versions.Contains(first) && !k.Upgrade || changes && (k.Versions.Contains(first) || k.Versions.Contains(second)))
	})
	for i := range kept {
		kept[i].Sometimes = kept[i].Sometimes || changes && !strings.EqualFold(kept[i].Target, name)
	}
	return kept
}

// OfCase returns the entries that name a case.
func (list KnownFailures) OfCase(name string) KnownFailures {
	return list.where(func(k KnownFailure) bool {
		return k.Case != "" && (k.Case == name || doublestar.MatchUnvalidated(k.Case, name))
	})
}

// OfShape returns the entries whose shape the scenario has.
func (list KnownFailures) OfShape(scenario *Scenario) KnownFailures {
	return list.where(func(k KnownFailure) bool { return len(k.Shape) > 0 && scenario.Has(k.Shape) })
}

// OfFindings returns the entries whose rule is broken, and only in their words.
func (list KnownFailures) OfFindings(findings []Finding) KnownFailures {
	return list.where(func(k KnownFailure) bool {
		own := func(f Finding) bool { return f.Rule == k.Rule }
		return k.Says != "" && slices.ContainsFunc(findings, own) && !slices.ContainsFunc(findings, func(f Finding) bool {
			return own(f) && !strings.Contains(f.Message, k.Says) && !strings.Contains(f.Actual, k.Says)
		})
	})
}

// OfRule returns the entries that name a rule.
func (list KnownFailures) OfRule(id string) KnownFailures {
	return list.where(func(k KnownFailure) bool { return k.Rule == id })
}

func (list KnownFailures) where(keep func(KnownFailure) bool) KnownFailures {
	var kept KnownFailures
	for _, entry := range list {
		if keep(entry) {
			kept = append(kept, entry)
		}
	}
	return kept
}

// Versions is an inclusive range, written 2.10.7..2.15.4, 2.10.7.., ..2.9.25
// or 2.15.3. An empty end is open.
type Versions struct{ From, To string }

// Contains reports whether a version is in the range. A build suffix, as in
// 7.2.4-7070-enterprise, is ignored.
func (v Versions) Contains(version string) bool {
	version, _, _ = strings.Cut(version, "-")
	atMost := func(a, b string) bool {
		return semver.IsValid(semantic(version)) && semver.Compare(semantic(a), semantic(b)) <= 0
	}
	return (v.From == "" || atMost(v.From, version)) && (v.To == "" || atMost(version, v.To))
}

func semantic(version string) string { return "v" + strings.TrimPrefix(strings.ToLower(version), "v") }

// MarshalText implements encoding.TextMarshaler.
func (v Versions) MarshalText() ([]byte, error) {
	if v.From == v.To {
		return []byte(v.From), nil
	}
	return []byte(v.From + ".." + v.To), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (v *Versions) UnmarshalText(data []byte) error {
	from, to, isRange := strings.Cut(string(data), "..")
	if !isRange {
		to = from
	}
	for _, end := range []string{from, to} {
		if (end != "" || !isRange) && (semver.Canonical(semantic(end)) != semantic(end) || strings.Contains(end, "-")) {
			return fmt.Errorf("%q is not a version such as 2.10.7, or a range such as 2.10.7..2.15.4", data)
		}
	}
	if from != "" && to != "" && semver.Compare(semantic(from), semantic(to)) > 0 {
		return fmt.Errorf("the range %q ends before it starts", data)
	}
	*v = Versions{From: from, To: to}
	return nil
}
