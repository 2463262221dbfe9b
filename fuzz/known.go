package fuzz

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/fuzz/internal/shrink"
	"github.com/conform/conform/runner"
)

// knownList attributes failures to the entries for one target.
type knownList struct {
	entries conformance.KnownFailures
	cast
}

func newKnownList(entries conformance.KnownFailures, info target.Info) knownList {
	list := knownList{entries: entries, cast: cast{info: info}}
	for _, entry := range entries {
		if entry.Bug != "" {
			list.bugs = append(list.bugs, entry.Bug)
		}
	}
	return list
}

func (l knownList) where(keep func(*conformance.KnownFailure) bool) (kept []*conformance.KnownFailure) {
	for i := range l.entries {
		if keep(&l.entries[i]) {
			kept = append(kept, &l.entries[i])
		}
	}
	return kept
}

func first(entries []*conformance.KnownFailure) *conformance.KnownFailure {
	if len(entries) == 0 {
		return nil
	}
	return entries[0]
}

// naming returns the entry for one of the switches that repeat a failure, or nil.
func (l knownList) naming(f failure, bugs []string) *conformance.KnownFailure {
	return first(l.where(func(k *conformance.KnownFailure) bool {
		return slices.Contains(bugs, k.Bug) && (k.Rule == "" || k.Rule == f.rule) && f.cause().Has(k.Shape)
	}))
}

// quoting returns the entry that has a failure's words, or nil.
func (l knownList) quoting(f failure) *conformance.KnownFailure {
	return first(l.where(func(k *conformance.KnownFailure) bool {
		return len(conformance.KnownFailures{*k}.OfFindings(f.ownFindings())) > 0
	}))
}

// shaped returns the entries whose shape a failure might shrink to.
func (l knownList) shaped(f failure) []*conformance.KnownFailure {
	return l.where(func(k *conformance.KnownFailure) bool {
		return k.Bug == "" && len(k.Shape) > 0 && k.Rule == f.rule && f.cause().Has(k.Shape)
	})
}

// lookalike returns an entry that only shrinking can tie a failure to, or nil.
func (l knownList) lookalike(f failure) *conformance.KnownFailure {
	return cmp.Or(first(l.shaped(f)), l.naming(f, l.corrupting(f)))
}

// akin returns an entry that a failure which could not be shrunk may well be, or nil:
// its switch breaks the same rule somewhere in the scenario, or its case breaks that
// rule with steps that the scenario has too. A cause of the failure's own rules that out.
func (l knownList) akin(f failure, causes []string) *conformance.KnownFailure {
	if len(causes) > 0 || l.info.Deterministic {
		return nil
	}
	if entry := l.naming(f, l.anyhow(f, sameRule)); entry != nil {
		return entry
	}
	suite, _ := fixtures.Scenarios()
	for _, written := range suite {
		entries := l.entries.OfCase(written.Name).OfRule(f.rule)
		if len(entries) > 0 && f.cause().Has(shrink.Essence(shrink.Without(written, "expect"))) {
			return first(l.where(func(k *conformance.KnownFailure) bool { return k.Source == entries[0].Source }))
		}
	}
	return nil
}

// fitting returns the entry whose shape a minimal failure has, or nil. Of
// several, it is the one that asks for most.
func (l knownList) fitting(f failure) *conformance.KnownFailure {
	entries := slices.DeleteFunc(l.shaped(f), func(k *conformance.KnownFailure) bool {
		return k.Plus != nil && len(foreignFeatures(f.scenario, k)) > 0
	})
	slices.SortStableFunc(entries, func(a, b *conformance.KnownFailure) int { return len(b.Shape) - len(a.Shape) })
	return first(entries)
}

// foreignFeatures returns those of a scenario's shape that an entry does not name.
func foreignFeatures(scenario *conformance.Scenario, entry *conformance.KnownFailure) conformance.Shape {
	under := func(feature, wider string) bool {
		rest, ok := strings.CutPrefix(feature, wider)
		return ok && (rest == "" || rest[0] == '.' || rest[0] == ':')
	}
	named := slices.Collect(conformance.Alternatives(strings.Join(slices.Concat(entry.Shape, entry.Plus), "|")))
	return slices.DeleteFunc(scenario.Shape(), func(feature string) bool {
		return slices.ContainsFunc(named, func(name string) bool { return under(name, feature) || under(feature, name) })
	})
}

// narrowed shrinks a failure to an exact shape in one round, where a whole search
// might take a slow target minutes: it must fail without all that the entry does
// not name, and then pass without any one thing that the entry requires.
func (l knownList) narrowed(ctx context.Context, session *runner.Session, f failure) (failure, *conformance.KnownFailure, error) {
	for _, entry := range l.shaped(f) {
		narrow := shrink.Without(f.cause(), foreignFeatures(f.cause(), entry)...)
		if entry.Plus == nil || !narrow.Has(entry.Shape) {
			continue
		}
		variants := []*conformance.Scenario{narrow}
		for _, feature := range entry.Shape {
			variants = append(variants, shrink.Without(narrow, feature))
		}
		outcomes, err := session.Play(ctx, variants, runner.Hooks{})
		if err != nil {
			return f, nil, err
		}
		if f.recursIn(outcomes[0]) && !slices.ContainsFunc(outcomes[1:], f.recursIn) {
			f.scenario, f.outcome = narrow, outcomes[0]
			return f, entry, nil
		}
	}
	return f, nil, nil
}
