package fuzz

import (
	"context"
	"fmt"
	"path"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/fuzz/internal/generate"
	"github.com/conform/conform/fuzz/internal/generate/jetstreamgen"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/reference/inprocess"
	"github.com/conform/conform/runner"
)

func TestWhichOutcomesAreTheSame(t *testing.T) {
	js := func(actual string) conformance.Finding {
		return conformance.Finding{Rule: "jetstream/correct-reply", Expected: "[1 2]", Actual: actual}
	}
	dcp := func(message string) conformance.Finding {
		return conformance.Finding{Rule: "dcp/noop", Message: message}
	}
	later := js("[2] on n1")
	later.PrintedLine++
	for _, test := range []struct {
		a, b conformance.Finding
		same bool
	}{
		{js("[2] on n1"), js("[2] on n3"), true},
		{js("[2] on n1"), js("[1] on n1"), false},
		{js("[2] on n1"), later, false},
		{js("n1 holds [1], n2 holds [2]"), js("n1 holds [2], n2 holds [1]"), true},
		{js("error 10077 (maximum messages exceeded)"), js("error 10077 (full)"), true},
		{js("error 10077"), js("error 10071"), false},
		{dcp(`"k" has the CAS 0x1f at seqno 2`), dcp(`"j" has the CAS 0xa0 at seqno 3`), true},
		{dcp("seqno 2 is missing"), dcp("seqno 2 came twice"), false},
	} {
		if sameOutcome(test.a, test.b) != test.same {
			t.Errorf("%+v and %+v: want %t", test.a, test.b, test.same)
		}
	}
}

func TestTheLastOfTheTimeGoesFirstToWhatIsPlainlyKnown(t *testing.T) {
	const listed, unlisted = "jetstream-duplicates-stored", "jetstream-purge-below-one-removes-all"
	session := must.Get(runner.Open(t.Context(), must.Get(inprocess.New(inprocess.Options{Bugs: []string{listed, unlisted}}))))
	defer func() { must.Do(session.Close()) }()
	sorter := newTriage("", session, conformance.KnownFailures{{Bug: listed}}, Options{}, &tracker{})
	for _, steps := range []string{"publish a\npurge seq=1", "publish a id=x\npublish b\npublish a id=x"} {
		scenario := must.Get(conformance.Parse("test", []byte("protocol jetstream\n"+steps), jetstream.Protocol))
		outcomes := must.Get(session.Play(t.Context(), []*conformance.Scenario{scenario}, runner.Hooks{}))
		sorter.enqueue(failuresOf(scenario, outcomes[0], false))
	}
	// No room for a job keeps the shorter failure, which is first in line, from being taken up.
	sorter.jobs = sorter.width()
	over, end := context.WithTimeout(t.Context(), 0)
	defer end()
	sorter.dispatch(deadlines{over, t.Context()}, func() bool { return false })
	if len(sorter.groups) != 1 || sorter.groups[0].known == nil || len(sorter.pending) != 1 || sorter.pending[0].rule != "jetstream/no-over-purge" {
		t.Errorf("got %d groups, and %d failures pending", len(sorter.groups), len(sorter.pending))
	}
}

// BenchmarkHiding gives the most that the list for nats-server 2.15.3 can hide:
// the percentage of generated scenarios with a kill in which any try at
// re-enactment breaks a rule at the last step, in whatever way.
func BenchmarkHiding(b *testing.B) {
	const sample = 200
	bugs := newKnownList(must.Get(fixtures.Known()).For("", "nats", "2.15.3"), target.Info{}).bugs
	control := must.Get(conformance.Parse("", []byte("protocol jetstream\npublish a\nupdate first-seq=2\ncrash n1"), jetstreamgen.Generator.Protocol))
	if !brokenAtTheEnd(control, bugs)["no-lost-message"] {
		b.Fatal("the measure misses a known bug")
	}
	for b.Loop() {
		for name, cluster := range map[string]bool{"lone": false, "three": true} {
			hidden := map[string]float64{}
			for dice, drawn := generate.NewDice(1), 0; drawn < sample; {
				scenario := jetstreamgen.Generator.Write(jetstreamgen.Generator.Draw(dice, generate.Skeleton{Seed: dice.NextUint64(), Cluster: cluster}))
				if scenario.Has(conformance.Shape{"crash|stop.kill"}) {
					drawn++
					for rule := range brokenAtTheEnd(scenario, bugs) {
						hidden[rule] += 100.0 / sample
					}
				}
			}
			for _, rule := range []string{"no-lost-message", "no-over-purge", "no-resurrection", "replicas-agree"} {
				b.ReportMetric(hidden[rule], name+"-"+rule+"-%")
			}
		}
	}
}

func brokenAtTheEnd(scenario *conformance.Scenario, all []string) map[string]bool {
	broken := map[string]bool{}
	note := func(bugs []string, seed uint64) {
		for _, finding := range (cast{}).reenact(failure{scenario: scenario, rule: scenario.Protocol.Spec[0].ID}, bugs, seed) {
			if finding.PrintedLine == scenario.PrintedLine(len(scenario.Steps)-1) {
				broken[path.Base(finding.Rule)] = true
			}
		}
	}
	note(all, 0)
	for i := range all {
		note(all[i:i+1], 0)
	}
	for seed, bugs := range tries(all, scenario.Protocol.Spec[0].ID) {
		note(bugs, seed)
	}
	return broken
}

func TestAWindowThatEndedBetweenTwoStepsIsReenacted(t *testing.T) {
	const bug, steps = "jetstream-eviction-undone-by-crash", `protocol jetstream
		stream max-msgs=1 duplicate-window=100ms
		publish a id=x
		publish a id=%s
		update max-msgs=2
		crash n1`
	with := func(id string) *conformance.Scenario {
		return must.Get(conformance.Parse("", fmt.Appendf(nil, steps, id), jetstreamgen.Generator.Protocol))
	}
	f := failure{scenario: with("x"), rule: "jetstream/no-resurrection"}
	f.outcome.Findings = cast{}.reenact(failure{scenario: with("y"), rule: f.rule}, []string{bug}, 0)
	if c := (cast{bugs: []string{bug}}); len(c.plainly(f, sameOutcome)) > 0 || len(c.anyhow(f, sameOutcome)) != 1 {
		t.Errorf("for %+v", f.outcome.Findings)
	}
}

// Before 7.6, to-latest means the vbucket's high seqno whatever the filter.
func TestAFailureIsReenactedByTheTargetsRelease(t *testing.T) {
	const bug, rule, steps = "dcp-legacy-backfill-stops-short", "dcp/stream-end-arrives", `protocol dcp
		bucket type=ephemeral
		create-collection a
		set a/k count=2
		evict
		connect legacy=true
		stream flags=to-latest`
	scenario := must.Get(conformance.Parse("", []byte(steps), dcp.Protocol))
	for version, want := range map[string]int{"7.0.5": 1, "7.1.4-3601-enterprise": 1, "8.0.0": 0, "9.0.0": 0} {
		c := cast{info: target.Info{Product: "couchbase", Version: version}}
		if found := c.reenact(failure{scenario: scenario, rule: rule}, []string{bug}, 0); len(found) != want {
			t.Errorf("%s: got %+v", version, found)
		}
	}
}

// The findings are what two builds of goxdcr gave. They need a replicator that
// keeps up with the client, and a retry that a later write overtakes.
func TestARetryThatWasOvertakenIsReenacted(t *testing.T) {
	const bug, rule, steps = "xdcr-retried-add-unguarded", "xdcr/latest-version-arrives", `protocol xdcr
		buckets resolution=seqno versioning=true collections=orders
		replicate threshold=0
		settle
		refuse b status=not-found times=3
		set b value=v1 large=true tagged=true rev=4294967295
		refuse b times=3
		set b value=v2
		set b on=target value=v3 size=209 tagged=true
		set b value=v4 large=true tagged=true
		settle`
	f := failure{scenario: must.Get(conformance.Parse("", []byte(steps), xdcr.Protocol)), rule: rule}
	f.outcome.Findings = []conformance.Finding{{
		Rule: rule, PrintedLine: f.scenario.PrintedLine(len(f.scenario.Steps) - 1),
		Message: `the source's version "v4" of b never reached the target, and changes_left is 0`,
	}}
	for _, version := range []string{"7.6.4", "8.0.0"} {
		list := newKnownList(must.Get(fixtures.Known()).For("", "couchbase", version), target.Info{Product: "couchbase", Version: version})
		if blamed := list.anyhow(f, sameOutcome); len(blamed) != 1 || blamed[0] != bug {
			t.Errorf("%s: got %v", version, blamed)
		}
	}
}
