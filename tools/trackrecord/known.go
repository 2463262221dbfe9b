package main

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/results"
)

const (
	listFile    = "fixtures/releases.txt"
	listOpening = `# The failures of older releases of nats-server, written by go run ./tools/trackrecord releases.
# A range joins neighbouring releases of the track record. Every case may also pass, since a
# release between them may lack the bug, and a failure that was seen may have been a race.
`
)

// cause is the bug that a failure of an old release is put down to.
type cause struct {
	reason, link string
	// switchID is the reference's switch that re-enacts it, or "".
	switchID string
}

// handList is the built-in list, less what this file writes.
func handList() conformance.KnownFailures {
	return slices.DeleteFunc(must.Get(fixtures.Known()), func(k conformance.KnownFailure) bool {
		return k.Target != "nats" || k.Upgrade || strings.HasPrefix(k.Source, listFile)
	})
}

func causeOfEntry(entry conformance.KnownFailure, list conformance.KnownFailures) cause {
	found := cause{reason: entry.Reason, link: entry.Link}
	if at := slices.IndexFunc(list, func(k conformance.KnownFailure) bool { return k.Bug != "" && k.Reason == entry.Reason }); at >= 0 {
		found.switchID = list[at].Bug
	}
	return found
}

var (
	upstreamNumber = regexp.MustCompile(`\d{4}`)
	writeUpAddress = regexp.MustCompile(`.*/findings/`)
	markdownLink   = regexp.MustCompile(`\[(.*)\]\(findings/(.*)\)`)
)

// cause is that of the first bug with the same switch, so that its cases go together.
func (b realBug) cause() cause {
	if at := slices.IndexFunc(realBugs, func(other realBug) bool { return other.switchID == b.switchID }); b.switchID != "" {
		b = realBugs[at]
	}
	found := cause{reason: fmt.Sprintf("%s (nats-server %s).", strings.ReplaceAll(b.title, "`", ""), b.upstream)}
	if number := upstreamNumber.FindString(b.upstream); number != "" {
		found.link = "https://github.com/nats-io/nats-server/issues/" + number
	}
	if b.switchID != "" {
		found.switchID = "jetstream-" + b.switchID
	}
	return found
}

func (r release) causeOf(c results.Case, finding conformance.Finding, list conformance.KnownFailures) cause {
	c.Findings = []conformance.Finding{finding}
	at := slices.IndexFunc(explanations, func(e explanation) bool {
		return (e.rule != "" || e.switchID != "") && !e.ofTheRange && cmp.Or(e.rule, finding.Rule) == finding.Rule && e.releases.Contains(r.version) && e.covers(c.Name)
	})
	if at >= 0 && explanations[at].switchID != "" {
		return realBug{switchID: explanations[at].switchID}.cause()
	}
	if entries := list.OfCase(c.Name).OfRule(finding.Rule); len(entries) > 0 {
		return causeOfEntry(entries[0], list)
	}
	if bug := slices.IndexFunc(realBugs, func(b realBug) bool { return b.showsIn(c) }); bug >= 0 {
		return realBugs[bug].cause()
	}
	if at >= 0 {
		found := cause{reason: strings.ReplaceAll(markdownLink.ReplaceAllString(explanations[at].why, "$1"), "`", "")}
		if page := markdownLink.FindStringSubmatch(explanations[at].why); page != nil {
			found.link = page[2]
		}
		return found
	}
	return cause{reason: "Cases that break " + finding.Rule + " on an older release, for a cause that has not been traced."}
}

// subject is an entry, less its versions. One with no name is for the fuzzer.
type subject struct {
	cause
	name, rule string
}

func (r release) subjects(list conformance.KnownFailures) (subjects []subject) {
	listed := list.For("", "nats", r.version)
	add := func(found cause, name, rule string, seen bool) {
		if len(listed.OfCase(name).OfRule(rule)) == 0 {
			subjects = append(subjects, subject{found, name, rule})
		}
		if seen && found.switchID != "" && !slices.ContainsFunc(listed, func(k conformance.KnownFailure) bool { return k.Bug == found.switchID }) {
			subjects = append(subjects, subject{cause: found})
		}
	}
	for _, c := range r.cases {
		for _, finding := range c.Findings {
			if len(listed.OfFindings(c.Findings).OfRule(finding.Rule)) == 0 {
				add(r.causeOf(c, finding, list), c.Name, finding.Rule, true)
			}
		}
	}
	// A playing may miss a race of the newest release, or a bug that upstream knows of.
	for _, entry := range list {
		if !entry.Sometimes || entry.Case == "" {
			continue
		}
		add(causeOfEntry(entry, list), entry.Case, entry.Rule, false)
		if at := slices.IndexFunc(realBugs, func(b realBug) bool { return b.covers(entry.Case) }); at >= 0 {
			add(realBugs[at].cause(), entry.Case, realBugs[at].rule, false)
		}
	}
	for _, bug := range realBugs {
		if sighting := r.sighting(bug.covers, bug.showsIn); bug.affected.Contains(r.version) && sighting.shown < sighting.decided {
			add(bug.cause(), bug.glob(), bug.rule, false)
		}
	}
	return subjects
}

// knownList has an entry for each failure that the built-in list lacks without it.
func knownList(measured []release) string {
	list := handList()
	seen := map[subject][]int{}
	for at, r := range measured {
		for _, s := range r.subjects(list) {
			seen[s] = append(seen[s], at)
		}
	}
	text, heading := listOpening, cause{}
	for _, s := range slices.SortedFunc(maps.Keys(seen), func(a, b subject) int {
		return cmp.Or(cmp.Compare(a.reason, b.reason), cmp.Compare(a.name, b.name), cmp.Compare(a.rule, b.rule))
	}) {
		if heading != s.cause {
			heading = s.cause
			text += "\n# " + cmp.Or(writeUpAddress.ReplaceAllString(s.link, ""), "untraced") + "\n"
		}
		for _, versions := range ranges(measured, seen[s]) {
			entry := conformance.KnownFailure{Target: "nats", Versions: versions, Case: s.name, Rule: s.rule, Sometimes: s.name != "", Reason: s.reason}
			if s.name == "" {
				entry.Bug = s.switchID
			}
			text += entry.String() + "\n"
		}
	}
	return text
}

// ranges takes indexes in ascending order. The newest release has its own entries.
func ranges(measured []release, indexes []int) (joined []conformance.Versions) {
	indexes = slices.Compact(indexes)
	for i, at := range indexes {
		switch version := measured[at].version; {
		case version == releases[len(releases)-1]:
		case i > 0 && indexes[i-1] == at-1:
			joined[len(joined)-1].To = version
		default:
			joined = append(joined, between(version, version))
		}
	}
	return joined
}
