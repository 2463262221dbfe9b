package conformance

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const knownBoxes = `known target=nats versions=2.10.7..2.15.3 case=boxes/drop/* rule=boxes/nothing-lost reason="Fixed later, à la #12."
known target=nats@v2.8.4 shape=box.stuff:wood,drop rule=boxes/expectation sometimes=true reason=race
known target=couchbase bug=boxes-leak reason=leak
known target=couchbase shape=box.stuff:wood plus=none rule=boxes/matches-reference reason=exact
`

func TestAKnownListReadsAlikeHoweverItWasSaved(t *testing.T) {
	for name, saved := range asPeopleSave(t, knownBoxes) {
		list, err := ParseKnown("known.txt", []byte(saved), boxes)
		if err != nil || len(list) != 4 {
			t.Fatalf("%s: %v, error %v", name, list, err)
		}
		var printed string
		for _, entry := range list {
			printed += entry.String() + "\n"
		}
		if diff := cmp.Diff(knownBoxes, printed) + cmp.Diff("known.txt:2", list[1].Source); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestWhichKnownFailuresApply(t *testing.T) {
	list, err := ParseKnown("known.txt", []byte(knownBoxes), boxes)
	if err != nil {
		t.Fatal(err)
	}
	scenario := parseBoxes(t, boxScenario)
	for name, test := range map[string]struct{ got, want KnownFailures }{
		"by product":      {list.For("nats-bin:x", "NATS", "2.11.4"), list[:1]},
		"by name":         {list.For("nats@v2.8.4", "nats", "2.8.4"), list[1:2]},
		"another product": {list.For("reference", "reference", "2.11.4"), nil},
		"by case":         {list.OfCase("boxes/drop/twice"), list[:1]},
		"another case":    {list.OfCase("boxes/put/twice"), nil},
		"by shape":        {list.OfShape(scenario), KnownFailures{list[1], list[3]}},
		"another shape":   {list.OfShape(scenario.With(scenario.Steps[1:])), nil},
		"by rule":         {list.OfRule("boxes/expectation"), list[1:2]},
	} {
		if diff := cmp.Diff(test.want, test.got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestAnEntryForUpgradesNeedsTwoReleases(t *testing.T) {
	list, err := ParseKnown("known.txt", []byte("known target=nats versions=2.14.0 upgrade=true case=c rule=boxes/nothing-lost reason=r"), boxes)
	if err != nil {
		t.Fatal(err)
	}
	for version, want := range map[string]int{"2.14.0": 0, "2.14.0..2.15.3": 1, "2.15.3..2.14.0": 1, "2.12.1..2.15.3": 0} {
		if got := len(list.For("", "nats", version)); got != want {
			t.Errorf("%s has %d entries, want %d", version, got, want)
		}
	}
}

func TestAnEntryThatQuotesAFindingMatchesNoOther(t *testing.T) {
	list, err := ParseKnown("known.txt", []byte(knownBoxes+`known target=nats says="a lid" rule=boxes/nothing-lost reason=r`), boxes)
	if err != nil {
		t.Fatal(err)
	}
	lid, nail := Finding{Rule: "boxes/nothing-lost", Message: "it lost a lid"}, Finding{Rule: "boxes/nothing-lost", Message: "it lost a nail", Expected: "a lid"}
	for name, test := range map[string]struct {
		findings []Finding
		want     KnownFailures
	}{
		"in the message":   {[]Finding{lid}, list[4:]},
		"in what happened": {[]Finding{{Rule: lid.Rule, Actual: "a lid fell"}}, list[4:]},
		"other words":      {[]Finding{nail}, nil},
		"beside others":    {[]Finding{lid, nail}, nil},
		"another rule":     {[]Finding{{Rule: "boxes/expectation", Message: lid.Message}}, nil},
		"no finding":       {nil, nil},
	} {
		if diff := cmp.Diff(test.want, list.OfFindings(test.findings)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestVersionRanges(t *testing.T) {
	for _, test := range []struct{ versions, inside, outside string }{
		{"2.10.7..2.15.3", "2.10.7 2.10.22 v2.15.3 2.11.0-RC.1", "2.9.25 2.10.6 2.15.4 devel"},
		{"V2.10.7..", "3.0.0", "2.8.4"},
		{"..2.9.25", "2.8.4", "2.10.0 devel"},
		{"7.2.4", "7.2.4-7070-enterprise", "7.2.5-7596"},
		{"..", "1.0.0 devel", ""},
	} {
		var versions Versions
		if err := versions.UnmarshalText([]byte(test.versions)); err != nil {
			t.Fatal(err)
		}
		for list, want := range map[string]bool{test.inside: true, test.outside: false} {
			for version := range strings.FieldsSeq(list) {
				if versions.Contains(version) != want {
					t.Errorf("%s contains %s: want %t", test.versions, version, want)
				}
			}
		}
	}
}

func TestAMistakeInAKnownListNamesFileLineAndCause(t *testing.T) {
	const start = "known target=nats reason=r rule=boxes/nothing-lost "
	for line, want := range map[string]string{
		"knwon target=nats":                     `did you mean "known"?`,
		"known target=nats rule=x case=c":       "reason is missing",
		"known target=nats reason=two words":    "put quotes around",
		start:                                   "give either case=",
		start + "case=c shape=drop":             "give either case=",
		start + "case=c bug=b":                  "give either case=",
		start + "says=lost case=c":              "says= goes without",
		"known target=nats reason=r says=lost":  "rule is missing",
		start + "bug=b plus=drop":               "plus= goes with shape=",
		start + "shape=drop plus=dorp":          `did you mean "drop"?`,
		"known target=nats reason=r shape=drop": "rule is missing",
		"known target=nats reason=r case=c":     "rule is missing",
		start + "case=[":                        "not a valid glob",
		start + "shape=box.stuf:wood":           `did you mean "box.stuff"?`,
		start + "shape=box.stuff:wod":           `did you mean "wood"?`,
		start + "case=c versions=2.10":          "not a version",
		start + "case=c versions=":              "not a version",
		start + "case=c versions=2.9.0-2.10.0":  "not a version",
		start + "case=c versions=2.10.0..2.9.0": "ends before it starts",

		"known target=nats reason=r case=c rule=nothing-lots": `did you mean "boxes/nothing-lost"?`,
	} {
		_, err := ParseKnown("known.txt", []byte("# A list.\n"+line), boxes)
		if err == nil || !strings.HasPrefix(err.Error(), "known.txt:2: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %s", line, err, want)
		}
	}
}
