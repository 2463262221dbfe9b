package fuzz_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

var jetStreamOnly = []string{"jetstream"}

func newTarget(tb testing.TB, name string, bugs ...string) target.Target {
	tb.Helper()
	t, err := runner.NewTarget(name, runner.TargetOptions{Bugs: bugs})
	if err != nil {
		tb.Fatal(err)
	}
	return t
}

func run(tb testing.TB, on target.Target, options fuzz.Options) *results.Report {
	tb.Helper()
	report, err := fuzz.Run(tb.Context(), on, options)
	if err != nil {
		tb.Fatal(err)
	}
	return report
}

func saved(tb testing.TB, c results.Case) *conformance.Scenario {
	tb.Helper()
	scenario, err := conformance.Parse(c.Name, []byte(c.Scenario), runner.Protocols()...)
	if err != nil {
		tb.Fatal(err)
	}
	return scenario
}

// server makes the reference look like a real server, and records its batches.
type server struct {
	target.Target
	batchSize, parallel int
	// skip, if not empty, is a step that it cannot play.
	skip string
	// instead, if not nil, may handle a batch itself.
	instead func(batchNumber int, trials []*target.Trial) (handled bool, err error)

	mu      sync.Mutex
	batches [][]string
}

func (s *server) Open(ctx context.Context) (target.Info, error) {
	info, err := s.Target.Open(ctx)
	info.BatchSize, info.Parallel, info.Deterministic = s.batchSize, s.parallel, false
	return info, err
}

func (s *server) Plan(scenario *conformance.Scenario) target.Plan {
	if scenario.Has(conformance.Shape{s.skip}) {
		return target.Plan{Skip: "cannot " + s.skip}
	}
	return target.Plan{Batch: target.Faults(scenario)}
}

func (s *server) Play(ctx context.Context, trials []*target.Trial) error {
	var texts []string
	for _, trial := range trials {
		texts = append(texts, trial.Scenario.String())
	}
	s.mu.Lock()
	s.batches = append(s.batches, texts)
	number := len(s.batches)
	s.mu.Unlock()
	if s.instead != nil {
		if handled, err := s.instead(number, trials); handled {
			return err
		}
	}
	return s.Target.Play(ctx, trials)
}

func (s *server) played() []string { return slices.Sorted(slices.Values(slices.Concat(s.batches...))) }

func TestHeadlineBugsAreFoundAndShrunk(t *testing.T) {
	if testing.Short() {
		t.Skip("it plays thousands of scenarios")
	}
	for _, bug := range headlines(t) {
		t.Run(bug.ID, func(t *testing.T) {
			report := run(t, newTarget(t, "reference", bug.ID), fuzz.Options{Seed: 1, Count: 50_000, MaxFindings: 1, Rules: []string{bug.Rule}})
			if len(report.Cases) != 1 || report.Cases[0].Verdict != conformance.Fail {
				t.Fatalf("got %+v", report.Cases)
			}
			found, scenario := report.Cases[0], saved(t, report.Cases[0])
			if len(scenario.Steps) > 12 || *found.Reproduced != (results.Rate{Hits: 1, Tries: 1}) {
				t.Errorf("reproduced %+v as\n%s", found.Reproduced, scenario)
			}
			targets := []target.Target{newTarget(t, "reference", bug.ID), newTarget(t, "reference")}
			replays := runner.Run(t.Context(), targets, []*conformance.Scenario{scenario}, runner.Options{}).Cases
			sameFinding := func(f conformance.Finding) bool { return f.Rule == bug.Rule && f.Line == found.Findings[0].Line }
			if !slices.ContainsFunc(replays[0].Findings, sameFinding) || len(replays[1].Findings) > 0 {
				t.Errorf("with the bug: %s\nwithout: %s\n%s", replays[0].Explain(), replays[1].Explain(), scenario)
			}
		})
	}
}

func TestTheSeedAndShardAloneDecideTheScenarios(t *testing.T) {
	const count = 200
	play := func(parallel int, seed uint64, shard int) []string {
		on := &server{Target: newTarget(t, "reference"), batchSize: 20, parallel: parallel}
		run(t, on, fuzz.Options{Protocols: jetStreamOnly, Seed: seed, Shard: shard, Count: count})
		if len(on.played()) != count || len(on.batches) < count/20 || len(on.batches) > count/10 {
			t.Fatalf("%d scenarios in %d batches", len(on.played()), len(on.batches))
		}
		return on.played()
	}
	first := play(1, 5, 0)
	if !slices.Equal(first, play(4, 5, 0)) {
		t.Error("more cores gave other scenarios")
	}
	for name, other := range map[string][]string{"seed": play(1, 6, 0), "shard": play(1, 5, 1)} {
		shared := slices.DeleteFunc(other, func(text string) bool { return !slices.Contains(first, text) })
		if len(shared) > count/20 {
			t.Errorf("another %s shares %d scenarios", name, len(shared))
		}
	}
}

func TestOnlyPlayableAndChosenScenariosAreGenerated(t *testing.T) {
	if testing.Short() {
		t.Skip("it plays thousands of scenarios")
	}
	on := &server{Target: newTarget(t, "reference"), batchSize: 10, skip: "crash"}
	report := run(t, on, fuzz.Options{Count: 100, With: conformance.Shape{"Stream.Replicas:3"}, Without: conformance.Shape{"purge.keep"}})
	if len(on.played()) != 100 || report.Fuzz.Undecided > 0 {
		t.Errorf("played %d: %+v", len(on.played()), report.Fuzz)
	}
	for _, text := range on.played() {
		if strings.Contains(text, "crash") || strings.Contains(text, "keep=") || !strings.Contains(text, "replicas=3") {
			t.Fatalf("played\n%s", text)
		}
	}
}

func TestSenselessOptionsAreRefused(t *testing.T) {
	for want, options := range map[string]fuzz.Options{
		`did you mean "jetstream"`:               {Protocols: []string{"jetsteam"}},
		`did you mean "jetstream/no-over-purge"`: {Rules: []string{"jetstream/no-overpurge"}},
		`did you mean "purge.keep"`:              {Protocols: jetStreamOnly, With: conformance.Shape{"purge.kep"}},
		"a default value is left out":            {Protocols: jetStreamOnly, Without: conformance.Shape{"stream.replicas:1"}},
		"cannot be negative":                     {Count: -1},
		"nothing to fuzz":                        {Protocols: jetStreamOnly, With: conformance.Shape{"crash"}, Without: conformance.Shape{"crash"}},
	} {
		if _, err := fuzz.Run(t.Context(), newTarget(t, "reference"), options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// Both switches break jetstream/no-resurrection, and the first is by far the commoner.
func TestAKnownBugNeitherHidesAnotherNorEatsTheBudget(t *testing.T) {
	if testing.Short() {
		t.Skip("it plays thousands of scenarios")
	}
	const count, common, rare = 150, "jetstream-purge-undone-by-crash", "jetstream-delete-undone-by-crash"
	const playsPerShrink = 200
	var list strings.Builder
	for _, feature := range []string{"purge", "publish.rollup", "kv", "object"} {
		list.WriteString("known target=reference rule=jetstream/no-resurrection reason=undone shape=" + feature + "\n")
	}
	known, err := conformance.ParseKnown("known", []byte(list.String()), runner.Protocols()...)
	if err != nil {
		t.Fatal(err)
	}
	options := fuzz.Options{Seed: 1, Count: count, Known: known, Rules: []string{"jetstream/no-resurrection"}, Without: conformance.Shape{"stream.replicas"}}

	on := &server{Target: newTarget(t, "reference", common), batchSize: 50}
	report := run(t, on, options)
	if report.Count(conformance.Known) == 0 || report.Count(conformance.Known) != len(report.Cases) || len(on.played()) > count+len(known)*playsPerShrink {
		t.Errorf("played %d scenarios, and found %s", len(on.played()), summary(report))
	}

	// Every generated scenario now has the known shape, so only its cause can tell.
	options.With, options.MaxFindings = conformance.Shape{"purge", "delete"}, 1
	report = run(t, &server{Target: newTarget(t, "reference", common, rare), batchSize: 50}, options)
	at := slices.IndexFunc(report.Cases, func(c results.Case) bool { return c.Verdict == conformance.Fail })
	if at < 0 || !saved(t, report.Cases[at]).Has(conformance.Shape{"delete"}) {
		t.Errorf("found %+v", report.Cases)
	}
}

// Both break jetstream/no-over-purge, and any scenario that shows the second has the shape of the first.
func TestAShallowBugDoesNotHideADeepOne(t *testing.T) {
	if testing.Short() {
		t.Skip("it plays thousands of scenarios")
	}
	on := newTarget(t, "reference", "jetstream-purge-below-one-removes-all", "jetstream-purge-replayed-as-full")
	report := run(t, on, fuzz.Options{Seed: 1, Count: 256, Rules: []string{"jetstream/no-over-purge"}, With: conformance.Shape{"purge", "stream.replicas:3"}})
	for _, needsFault := range []bool{false, true} {
		if !slices.ContainsFunc(report.Cases, func(c results.Case) bool { return saved(t, c).Has(conformance.Shape{"crash|stop"}) == needsFault }) {
			t.Errorf("no finding with a fault = %t among %+v", needsFault, report.Cases)
		}
	}
}

func TestShrinkingHoldsTheRule(t *testing.T) {
	// Dropping the restart, or nearly anything else, leaves the shallower bug.
	const text = "protocol jetstream\nstream replicas=3\npublish a id=x\npublish b id=y\npurge filter=a\npublish b\ncrash n2\npublish b id=y\n"
	scenario := saved(t, results.Case{Scenario: text})
	session, err := runner.Open(t.Context(), newTarget(t, "reference", "jetstream-purge-replayed-as-full", "jetstream-duplicates-stored"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = session.Close() }()
	outcomes, err := session.Play(t.Context(), []*conformance.Scenario{scenario}, runner.Hooks{})
	if err != nil {
		t.Fatal(err)
	}
	const rule = "jetstream/no-over-purge"
	smallest, outcome, err := fuzz.Shrink(t.Context(), session, scenario, outcomes[0], rule)
	if err != nil || !outcome.Breaks(rule) || len(smallest.Steps) > 5 || smallest.Has(conformance.Shape{"publish.id"}) {
		t.Errorf("%v, %+v for\n%s", err, outcome.Findings, smallest)
	}
	if _, _, err := fuzz.Shrink(t.Context(), session, scenario, outcomes[0], "jetstream/well-formed"); err == nil {
		t.Error("it shrank for a rule that was not broken")
	}
}

func TestAFailureThatDoesNotReproduceIsStillAFinding(t *testing.T) {
	buggy := newTarget(t, "reference", "jetstream-duplicates-stored")
	on := &server{Target: newTarget(t, "reference"), batchSize: 100, instead: func(number int, trials []*target.Trial) (bool, error) {
		if number > 1 {
			return false, nil
		}
		return true, buggy.Play(t.Context(), trials)
	}}
	report := run(t, on, fuzz.Options{Protocols: jetStreamOnly, Count: 100, MaxFindings: 1})
	if len(report.Cases) != 1 || report.Cases[0].Verdict != conformance.Fail || *report.Cases[0].Reproduced != (results.Rate{Tries: 5}) {
		t.Errorf("found %+v", report.Cases)
	}
}

func TestFindingsOutliveAnInterruptAndALostTarget(t *testing.T) {
	for _, lost := range []error{nil, errors.New("connection refused")} {
		ctx, interrupt := context.WithCancel(t.Context())
		on := &server{Target: newTarget(t, "reference", "jetstream-duplicates-stored"), batchSize: 100}
		on.instead = func(number int, _ []*target.Trial) (bool, error) {
			if number > 1 && lost == nil {
				interrupt()
			}
			return number > 1, lost
		}
		report, err := fuzz.Run(ctx, on, fuzz.Options{Protocols: jetStreamOnly})
		interrupt()
		if err != nil {
			t.Fatal(err)
		}
		if report.Count(conformance.Fail) == 0 || report.Interrupted != (lost == nil) || (report.Targets[0].Error == "") != (lost == nil) {
			t.Errorf("lost by %v: %+v", lost, report)
		}
	}
}

func TestTheSearchGoesOnWhileAFailureIsShrunk(t *testing.T) {
	const count = 200
	searched := make(chan struct{})
	done := sync.OnceFunc(func() { close(searched) })
	on := &server{Target: newTarget(t, "reference", "jetstream-duplicates-stored"), batchSize: 10, parallel: 64}
	on.instead = func(_ int, trials []*target.Trial) (bool, error) {
		// Only generated scenarios report the states that they reach.
		if trials[0].Reached == nil {
			<-searched
		}
		return false, nil
	}
	report := run(t, on, fuzz.Options{Seed: 1, Count: count, Protocols: jetStreamOnly, Without: conformance.Shape{"stream.replicas"}, Progress: func(p fuzz.Progress) {
		if p.Scenarios == count {
			done()
		}
	}})
	if len(report.Cases) != 1 || len(saved(t, report.Cases[0]).Steps) > 2 {
		t.Errorf("found %s", summary(report))
	}
}

func TestAScenarioThatCannotBePlayedIsShrunkToo(t *testing.T) {
	plain := newTarget(t, "reference")
	on := &server{Target: plain, batchSize: 50, instead: func(_ int, trials []*target.Trial) (bool, error) {
		err := plain.Play(t.Context(), trials)
		for _, trial := range trials {
			if trial.Scenario.Has(conformance.Shape{"delete.erase"}) {
				trial.Err = errors.New("the server hung up")
			}
		}
		return true, err
	}}
	report := run(t, on, fuzz.Options{Protocols: jetStreamOnly, Count: 200})
	if len(report.Cases) != 1 || report.Cases[0].Verdict != conformance.Error || !strings.HasSuffix(report.Cases[0].Scenario, "jetstream\ndelete 1 erase=true\n") {
		t.Errorf("found %+v", report.Cases)
	}
}

func TestAStalledBatchHoldsUpNeitherTheSearchNorTheTriage(t *testing.T) {
	found := make(chan struct{})
	on := &server{Target: newTarget(t, "reference", "jetstream-duplicates-stored"), batchSize: 10, parallel: 4}
	on.instead = func(number int, _ []*target.Trial) (bool, error) {
		if number == 1 {
			<-found
		}
		return false, nil
	}
	report := run(t, on, fuzz.Options{Seed: 1, MaxFindings: 1, Protocols: jetStreamOnly, Found: func(results.Case) { close(found) }})
	if len(report.Cases) != 1 {
		t.Errorf("found %s", summary(report))
	}
}
