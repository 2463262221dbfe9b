package passive

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/all"
	"github.com/conform/conform/internal/text"
)

const maxClaimsPerRule = 3

// account is what is kept of a connection for its outcome.
type account struct {
	number int
	// protocol is empty while the connection is none of the kit's business.
	protocol, label string
	raised          []*claim
	exercised       ruleSet
	// unjudged has rules by the reason why they were not judged.
	unjudged map[string]ruleSet
	// skip is why nothing may have been judged, and doubt why a pass would mislead.
	skip, doubt     string
	gaps, lostBytes int
}

// claim is a violation if it is proved, and otherwise a warning.
type claim struct {
	conformance.Finding
	proved bool
}

func (a *account) name() string {
	if !strings.Contains(a.label, ">") {
		return a.label
	}
	return fmt.Sprintf("%s/%d %s", a.protocol, a.number, a.label)
}

func (a *account) exercise(rules ...*rule) { a.exercised |= setOf(rules...) }

func (a *account) leaveOut(rules ruleSet, reason string) {
	if a.unjudged == nil {
		a.unjudged = map[string]ruleSet{}
	}
	a.unjudged[reason] |= rules
}

func (a *account) hasRoom(id string, proved bool) bool {
	room := maxClaimsPerRule
	for _, earlier := range a.raised {
		if earlier.Rule == id && earlier.proved == proved {
			room--
		}
	}
	return room > 0
}

func (a *account) admit(c *claim) bool {
	repeats := func(earlier *claim) bool { return earlier.Message == c.Message && earlier.proved == c.proved }
	if !a.hasRoom(c.Rule, c.proved) || slices.ContainsFunc(a.raised, repeats) {
		return false
	}
	a.raised = append(a.raised, c)
	return true
}

// withdraw takes back a warning about something that has come after all.
func (a *account) withdraw(c **claim) {
	if *c != nil && !(*c).proved {
		a.raised = slices.DeleteFunc(a.raised, func(other *claim) bool { return other == *c })
	}
	*c = nil
}

func (a *account) verdict() conformance.Verdict {
	switch {
	case slices.ContainsFunc(a.raised, func(c *claim) bool { return c.proved }):
		return conformance.Fail
	case a.doubt != "":
		return conformance.Inconclusive
	case a.decided() == 0 && len(a.raised) == 0:
		return conformance.Skipped
	}
	return conformance.Pass
}

func (a *account) decided() ruleSet {
	decided := a.exercised
	for _, rules := range a.unjudged {
		decided &^= rules
	}
	return decided
}

func (a *account) outcome(clientsOnly bool) Outcome {
	o := Outcome{Name: a.name(), Judgement: conformance.Judgement{Verdict: a.verdict(), Reason: a.doubt}}
	// A rule with a warning has neither passed nor been left out.
	var named []string
	for _, c := range a.raised {
		if named = append(named, c.Rule); c.proved {
			o.Findings, o.Rules = append(o.Findings, c.Finding), append(o.Rules, c.Rule)
		} else {
			o.Warnings = append(o.Warnings, c.Finding)
		}
	}
	switch {
	case o.Verdict == conformance.Skipped:
		o.Reason = cmp.Or(a.skip, "nothing in it gave a rule anything to decide")
		return o
	case a.protocol == plainKV:
		o.Reason, o.Rules = cmp.Or(o.Reason, a.skip+"; only its responses were judged"), []string{oneResponse.ID}
		return o
	case o.Reason == "" && a.gaps > 0:
		o.Reason = fmt.Sprintf("%s could not be seen, in %s; only the rest was judged", text.Count(a.lostBytes, "byte"), text.Count(a.gaps, "gap"))
	}
	// take returns the ids among a set that have not been accounted for.
	take := func(set ruleSet) (ids []string) {
		for _, r := range judged {
			if set&r.bit != 0 && strings.HasPrefix(r.ID, a.protocol) && (r.binds == client || !clientsOnly) && !slices.Contains(named, r.ID) {
				ids, named = append(ids, r.ID), append(named, r.ID)
			}
		}
		return ids
	}
	leaveOut := func(ids []string, reason string) {
		if ids != nil {
			o.NotJudged = append(o.NotJudged, conformance.Unjudged{Rules: ids, Reason: reason})
		}
	}
	o.Rules = slices.Compact(slices.Sorted(slices.Values(append(o.Rules, take(a.decided())...))))
	for _, reason := range slices.Sorted(maps.Keys(a.unjudged)) {
		leaveOut(take(a.unjudged[reason]), reason)
	}
	leaveOut(take(^ruleSet(0)), "nothing in the traffic put them to the test")
	if !clientsOnly {
		leaveOut(beyondFrames(a.protocol), "they need to know the writes, the settings or the server's state")
	}
	return o
}

func beyondFrames(protocol string) (ids []string) {
	for _, p := range all.Protocols {
		for _, r := range p.Spec {
			if p.Name == protocol && Remedy(r.ID) == "" {
				ids = append(ids, r.ID)
			}
		}
	}
	return ids
}
