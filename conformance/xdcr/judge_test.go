package xdcr

import (
	"fmt"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/hlv"
)

var (
	sources    = [2]hlv.Source{hlv.SourceOf("source", "a"), hlv.SourceOf("target", "b")}
	home, away = At(Source, "", "k"), At(Target, "", "k")
	original   = Document{CAS: 100, Rev: 1, Flags: 7, Expiry: 9, Body: "one", User: `{"of":1}`}
)

// story tells a judge of events that no switch of the reference brings about.
type story struct{ *Judge }

func begin(buckets Buckets, steps ...conformance.Step) story {
	s := story{NewJudge(conformance.NewHistory(&conformance.Scenario{Protocol: Protocol}, nil), buckets, sources)}
	s.do(steps...)
	return s
}

func (s story) do(steps ...conformance.Step) {
	for _, step := range steps {
		s.Did(step)
	}
}

func (s story) write(write Write, document Document) {
	write.CAS, write.Body, write.Node = document.CAS, document.Body, "n1"
	s.Wrote(write)
	s.Read(write.Place, document)
}

func oneNode(main, backfill Counters) Stats {
	main.Processed = max(main.Processed, main.Received)
	return Stats{Source: {{Node: "n1", Main: main, Backfill: backfill}}}
}

func (s story) settle(main Counters) { s.Settled(oneNode(main, Counters{})) }

// ends requires a verdict of pass, or some words of the reason or a finding.
func (s story) ends(t *testing.T, want string) {
	t.Helper()
	judgement := s.history.Judge(nil)
	got := fmt.Sprint(judgement.Verdict, " ", judgement.Reason)
	for _, finding := range judgement.Findings {
		got += fmt.Sprintf("\n%s: %s", finding.Rule, finding.Message)
	}
	if want == "pass" && judgement.Verdict != conformance.Pass || !strings.Contains(got, want) {
		t.Errorf("want %q, got %s", want, got)
	}
}

func TestEveryFieldOfACopyIsCompared(t *testing.T) {
	for want, change := range map[string]func(*Document){
		"pass":                   func(*Document) {},
		"its CAS changed":        func(d *Document) { d.CAS++ },
		"its revision changed":   func(d *Document) { d.Rev++ },
		"its body changed":       func(d *Document) { d.Body = "eno" },
		"its flags changed":      func(d *Document) { d.Flags = 0 },
		"its expiry changed":     func(d *Document) { d.Expiry = 0 },
		"its user xattr changed": func(d *Document) { d.User = "" },
		"with its txn xattr":     func(d *Document) { d.Txn = "{}" },
		"that nobody wrote":      func(d *Document) { d.Body, d.CAS = "eno", 5 },
	} {
		s, copied := begin(Buckets{}, Replicate{}), original
		s.write(Write{Place: home}, original)
		change(&copied)
		s.Read(away, copied)
		s.ends(t, want)
	}
}

func TestACopysVectorIsChecked(t *testing.T) {
	vector := func(side Side, previous ...hlv.Version) string {
		return string(hlv.Vector{CAS: original.CAS, Current: hlv.Version{Source: sources[side], CAS: original.CAS}, Previous: previous}.Encode())
	}
	for want, stamped := range map[string]string{
		"pass":                   vector(Source),
		"no _vv":                 "",
		"a malformed _vv":        `{"cvCas":7`,
		"names another version":  vector(Target),
		"misstates the versions": vector(Source, hlv.Version{Source: sources[Target], CAS: 5}),
	} {
		s, copied := begin(Buckets{Versioning: true}, Replicate{}), original
		s.write(Write{Place: home, Versioned: true}, original)
		copied.Vector = stamped
		s.Read(away, copied)
		s.ends(t, want)
	}
}

func TestAVersionThatMeetsAChangeOfFilterMayGoEitherWay(t *testing.T) {
	for _, test := range []struct {
		settlesFirst, arrives bool
		want                  string
	}{
		{false, false, "pass"}, {false, true, "pass"},
		{true, false, "pass"}, {true, true, "filterBinary excludes it"},
	} {
		s := begin(Buckets{}, Replicate{}, Change{FilterBinary: new(true)})
		if test.settlesFirst {
			s.settle(Counters{})
		}
		s.write(Write{Place: home, Binary: true}, original)
		counters := Counters{Received: 1, Filtered: 1}
		if test.arrives {
			s.Read(away, original)
			counters = Counters{Received: 1, Written: 1}
		}
		s.settle(counters)
		s.ends(t, test.want)
	}
}

func TestACopyInTheWrongCollectionIsExcluded(t *testing.T) {
	s := begin(Buckets{}, Replicate{Map: []Mapping{{DefaultCollection, "archive"}}})
	s.write(Write{Place: home}, original)
	s.Read(away, original)
	s.ends(t, "the mapping excludes it")
}

func TestClocksThatDisagreeProveNothing(t *testing.T) {
	s := begin(Buckets{}, Replicate{})
	s.write(Write{Place: home}, original)
	s.write(Write{Place: away}, Document{CAS: original.CAS - 1, Rev: 1, Body: "two"})
	s.ends(t, "inconclusive the buckets' clocks disagree")
}

func TestCountersBalance(t *testing.T) {
	for _, test := range []struct {
		restarted bool
		counters  Counters
		want      string
	}{
		{false, Counters{Received: 1, Written: 1, FailedAtTarget: 1}, "pass"},
		{false, Counters{Received: 1, FailedAtTarget: 1}, "xdcr/every-event-settles"},
		{false, Counters{}, "inconclusive docs_received_from_dcp is 0"},
		{true, Counters{}, "pass"},
		{true, Counters{Received: 1, Written: 1, Filtered: 30}, "docs_filtered is 30"},
		{true, Counters{Received: 2, Written: 1}, "left 1 event without an outcome"},
	} {
		s := begin(Buckets{}, Replicate{})
		s.write(Write{Place: home}, original)
		s.Read(away, original)
		if test.restarted {
			s.do(Pause{}, Resume{})
		}
		s.settle(test.counters)
		s.ends(t, test.want)
	}
}

// The document was filtered, the filter relaxed, and then it arrives after all.
func TestAnOldDocumentBreaksTheRuleOnlyWithoutALegalCause(t *testing.T) {
	sent := Counters{Received: 1, Written: 1}
	for name, test := range map[string]struct {
		steps          []conformance.Step
		main, backfill Counters
		want           string
	}{
		"a backfill":          {nil, Counters{}, sent, "xdcr/no-needless-backfill"},
		"no counter moves":    {nil, Counters{}, Counters{}, "1 binary document (k in vbucket 0)"},
		"an older checkpoint": {nil, sent, Counters{}, "pass"},
		"a restream":          {[]conformance.Step{Change{KeyPrefix: "k"}}, Counters{}, Counters{}, "pass"},
		"a second restart":    {[]conformance.Step{Restart{}}, Counters{}, Counters{}, "pass"},
		"a new mapping":       {[]conformance.Step{Change{Map: []Mapping{{DefaultCollection, DefaultCollection}}}}, Counters{}, sent, "pass"},
		"a new collection":    {[]conformance.Step{DropCollection{"c"}, CreateCollection{"c"}}, Counters{}, sent, "pass"},
		"a failover":          {[]conformance.Step{Failover{}}, Counters{}, sent, "pass"},
	} {
		t.Run(name, func(t *testing.T) {
			s := begin(Buckets{}, Replicate{FilterBinary: true})
			s.write(Write{Place: home, Binary: true}, original)
			s.settle(Counters{Received: 1, Filtered: 1})
			s.do(Change{FilterBinary: new(false)}, Pause{}, Resume{})
			s.do(test.steps...)
			s.Read(away, original)
			s.Settled(oneNode(test.main, test.backfill))
			s.ends(t, test.want)
		})
	}
}

func TestABackfillThatWasNeverSeenMayStillBeToCome(t *testing.T) {
	s := begin(Buckets{}, Replicate{FilterBinary: true, Map: []Mapping{{"c", "c"}}})
	s.write(Write{Place: home, Binary: true}, original)
	s.settle(Counters{Received: 1, Filtered: 1})
	s.do(Change{Map: []Mapping{{DefaultCollection, DefaultCollection}}})
	s.settle(Counters{})
	s.do(Change{FilterBinary: new(false)}, Pause{}, Resume{})
	s.Read(away, original)
	s.Settled(oneNode(Counters{}, Counters{Received: 1, Written: 1}))
	s.ends(t, "inconclusive neither the stats nor the target show")
}

func TestABackfillCountsAlthoughItsCountersAreGoneByTheSettle(t *testing.T) {
	s := begin(Buckets{}, Replicate{}, Pause{}, Resume{})
	s.Sampled(oneNode(Counters{}, Counters{Received: 2, Filtered: 2}))
	s.settle(Counters{})
	s.ends(t, "its backfill pipeline received 2 events")
}

func TestAPausedReplicationThatHidesItsCheckpointsProvesNothing(t *testing.T) {
	s := begin(Buckets{}, Replicate{}, Checkpoint{}, Pause{})
	s.Resuming(oneNode(Counters{Processed: 1}, Counters{}))
	s.ends(t, "inconclusive docs_checked is 0 during the pause")
}
