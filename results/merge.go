package results

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
)

// Merge joins the reports of several shards, targets and campaigns. It refuses
// a shard that is given twice, and lists in Missing those that are not given.
// Of a case that otherwise ran twice it keeps the worse verdict.
func Merge(reports ...*Report) (*Report, error) {
	m := merger{Report: &Report{Schema: Schema, Cases: []Case{}}, places: map[caseKey]place{}}
	var kits []string
	for _, report := range reports {
		if err := m.add(report); err != nil {
			return nil, err
		}
		if report.Kit != "" {
			kits = union(kits, strings.Split(report.Kit, ", "))
		}
	}
	m.Kit = strings.Join(kits, ", ")
	m.Missing = missingShards(m.Parts)
	m.Fuzz = sumOfCampaigns(m.Parts)
	slices.SortStableFunc(m.Cases, func(a, b Case) int {
		return cmp.Or(cmp.Compare(m.column(a.Target), m.column(b.Target)), cmp.Compare(a.Name, b.Name))
	})
	return m.Report, nil
}

type merger struct {
	*Report
	places map[caseKey]place
}

// The fuzzer may give one name to different findings, so their text counts.
type caseKey struct{ target, name, fuzzedScenario string }

type place struct {
	index int
	shard string
}

func (m *merger) add(report *Report) error {
	if !report.Started.IsZero() && (m.Started.IsZero() || report.Started.Before(m.Started)) {
		m.Started = report.Started
	}
	m.Seconds += report.Seconds
	m.Interrupted = m.Interrupted || report.Interrupted
	for _, rule := range report.Rules {
		if !slices.ContainsFunc(m.Rules, func(r conformance.Rule) bool { return r.ID == rule.ID }) {
			m.Rules = append(m.Rules, rule)
		}
	}
	names := map[string]string{}
	for _, target := range report.targets() {
		names[target.Name] = m.addTarget(target)
	}
	for _, part := range report.parts() {
		if err := m.addPart(part, names); err != nil {
			return err
		}
	}
	for _, c := range report.Cases {
		c.Target = names[c.Target]
		c.Fuzzed = c.Fuzzed || report.Fuzz != nil && report.Parts == nil
		if err := m.addCase(c, report.Shard); err != nil {
			return err
		}
	}
	return nil
}

// addTarget returns the target's name in the merged report. One name may stand
// for two things, such as a binary before and after a fix.
func (m *merger) addTarget(target Target) string {
	given, namesakes := cmp.Or(target.Given, target.Name), 0
	for i := range m.Targets {
		have := &m.Targets[i]
		if cmp.Or(have.Given, have.Name) != given {
			continue
		}
		namesakes++
		// A target that could not be opened has told nothing about itself.
		if have.Version == "" && have.Error != "" {
			have.Product, have.Version, have.Seed, have.Flags = target.Product, target.Version, target.Seed, target.Flags
		}
		unopened := target.Version == "" && target.Error != ""
		if unopened || have.Version == target.Version && slices.Equal(have.Flags, target.Flags) {
			have.Error = cmp.Or(have.Error, target.Error)
			return have.Name
		}
	}
	target.Name, target.Given = given, ""
	if namesakes > 0 {
		target.Name, target.Given = fmt.Sprintf("%s (%d)", given, namesakes+1), given
	}
	m.Targets = append(m.Targets, target)
	return target.Name
}

func (m *merger) addPart(part Part, names map[string]string) error {
	part.Targets = slices.Clone(part.Targets)
	for i, name := range part.Targets {
		part.Targets[i] = cmp.Or(names[name], name)
	}
	if part.Fuzz != nil && slices.ContainsFunc(m.Parts, part.repeats) {
		return fmt.Errorf("the fuzzing of %s with seed %d%s is given twice",
			text.Printable(strings.Join(part.Targets, ", ")), part.Fuzz.Seed, inShard(part.Shard))
	}
	m.Parts = append(m.Parts, part)
	return nil
}

// Campaigns on different protocols may share a seed, but not their rules.
func (p Part) repeats(other Part) bool {
	return other.Fuzz != nil && p.Shard == other.Shard && slices.Equal(p.Targets, other.Targets) &&
		(reflect.DeepEqual(p.Fuzz, other.Fuzz) ||
			p.Shard != "" && p.Fuzz.Seed == other.Fuzz.Seed && slices.Equal(p.Fuzz.Rules, other.Fuzz.Rules))
}

func inShard(shard string) string {
	if shard == "" {
		return ""
	}
	return " in shard " + shard
}

func (m *merger) addCase(c Case, shard string) error {
	key := caseKey{target: c.Target, name: c.Name}
	if c.Fuzzed {
		key.fuzzedScenario = c.Scenario
	}
	earlier, twice := m.places[key]
	switch {
	case !twice:
		m.places[key] = place{index: len(m.Cases), shard: shard}
		m.Cases = append(m.Cases, c)
	case shard != "" && shard == earlier.shard && !c.Fuzzed:
		return fmt.Errorf("shard %s of %s is given twice", shard, text.Printable(c.Target))
	case urgency(c.Verdict) < urgency(m.Cases[earlier.index].Verdict):
		m.Cases[earlier.index] = c
	}
	return nil
}

func (m *merger) column(target string) int {
	return slices.IndexFunc(m.Targets, func(t Target) bool { return t.Name == target })
}

func parseShard(shard string) (index, count int, ok bool) {
	before, after, _ := strings.Cut(shard, "/")
	index, indexErr := strconv.Atoi(before)
	count, countErr := strconv.Atoi(after)
	return index, count, indexErr == nil && countErr == nil && 1 <= index && index <= count
}

func missingShards(parts []Part) []string {
	type split struct {
		work  string
		count int
	}
	given := map[split][]int{}
	for _, part := range parts {
		index, count, ok := parseShard(part.Shard)
		if !ok {
			continue
		}
		// Shards of different selections do not complete each other.
		otherSelection := func(other Part) bool { return other.Selection != "" && other.Selection != part.Selection }
		work := "the suite on "
		if part.Fuzz != nil {
			work = "the fuzzing of "
		} else if part.Selection != "" && slices.ContainsFunc(parts, otherSelection) {
			work = "selection " + part.Selection + " on "
		}
		for _, target := range part.Targets {
			key := split{work + target, count}
			given[key] = append(given[key], index)
		}
	}
	var missing []string
	byWork := func(a, b split) int { return cmp.Or(cmp.Compare(a.work, b.work), cmp.Compare(a.count, b.count)) }
	for _, key := range slices.SortedFunc(maps.Keys(given), byWork) {
		for _, gap := range gaps(given[key], key.count) {
			missing = append(missing, fmt.Sprintf("%s/%d of %s", gap, key.count, key.work))
		}
	}
	return missing
}

// gaps names the runs of numbers from 1 to count that are not given.
func gaps(given []int, count int) []string {
	var runs []string
	previous := 0
	for _, next := range append(slices.Sorted(slices.Values(given)), count+1) {
		switch first, last := previous+1, next-1; {
		case first == last:
			runs = append(runs, fmt.Sprintf("shard %d", first))
		case first < last:
			runs = append(runs, fmt.Sprintf("shards %d/%d to %d", first, count, last))
		}
		previous = next
	}
	return runs
}

// sumOfCampaigns has the seed of the first. The others' are in the parts.
func sumOfCampaigns(parts []Part) *Fuzz {
	var sum *Fuzz
	for _, part := range parts {
		if part.Fuzz == nil {
			continue
		}
		if sum == nil {
			sum = &Fuzz{Seed: part.Fuzz.Seed, Given: part.Fuzz.Given}
		}
		sum.Scenarios += part.Fuzz.Scenarios
		sum.Seconds += part.Fuzz.Seconds
		sum.Undecided += part.Fuzz.Undecided
		sum.Hindrance = cmp.Or(sum.Hindrance, part.Fuzz.Hindrance)
		sum.Unexamined += part.Fuzz.Unexamined
		sum.Rules, sum.States = union(sum.Rules, part.Fuzz.Rules), union(sum.States, part.Fuzz.States)
	}
	return sum
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
