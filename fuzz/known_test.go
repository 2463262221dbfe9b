package fuzz_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/reference"
	"github.com/conform/conform/reference/inprocess"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

// natsList is the built-in list for nats-server 2.15.3, pointed at the reference.
func natsList(tb testing.TB) (list conformance.KnownFailures, bugs []string) {
	builtIn, err := fixtures.Known()
	if err != nil {
		tb.Fatal(err)
	}
	for _, entry := range builtIn.For("", "nats", "2.15.3") {
		entry.Target, entry.Versions = "reference", conformance.Versions{}
		if list = append(list, entry); entry.Bug != "" {
			bugs = append(bugs, entry.Bug)
		}
	}
	return list, bugs
}

func parseKnown(tb testing.TB, entries ...string) conformance.KnownFailures {
	var text strings.Builder
	for _, entry := range entries {
		text.WriteString("known target=reference reason=listed " + entry + "\n")
	}
	known, err := conformance.ParseKnown("known.txt", []byte(text.String()), runner.Protocols()...)
	if err != nil {
		tb.Fatal(err)
	}
	return known
}

func open(tb testing.TB, on target.Target) *runner.Session {
	session, err := runner.Open(tb.Context(), on)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = session.Close() })
	return session
}

// examine takes steps with semicolons between them, which must fail.
func examine(ctx context.Context, tb testing.TB, on target.Target, known conformance.KnownFailures, steps string) results.Case {
	tb.Helper()
	session, scenario := open(tb, on), saved(tb, results.Case{Scenario: "protocol jetstream\n" + strings.ReplaceAll(steps, ";", "\n")})
	outcomes, _ := session.Play(tb.Context(), []*conformance.Scenario{scenario}, runner.Hooks{})
	cases, err := fuzz.Examine(ctx, session, scenario, outcomes[0], known)
	if err != nil || len(cases) != 1 {
		tb.Fatalf("error %v, cases %+v", err, cases)
	}
	return cases[0]
}

func asRealServer(on target.Target) target.Target { return &server{Target: on, batchSize: 50} }

func summary(report *results.Report) (text string) {
	for _, c := range report.Cases {
		text += "\n" + string(c.Verdict) + " " + c.Name + ": " + c.Reason + "\n" + c.Scenario
	}
	return text
}

func TestTheBuiltInListAttributesByCause(t *testing.T) {
	builtIn, err := fixtures.Known()
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range builtIn {
		exists := slices.ContainsFunc(reference.Bugs(), func(bug reference.Bug) bool { return bug.ID == entry.Bug })
		if entry.Case == "" && entry.Says == "" && !exists && entry.Plus == nil {
			t.Errorf("%s names no switch that exists, no words and no exact shape", entry.Source)
		}
	}
}

type witness struct {
	target.Target
	crashes []target.Crash
}

func (w witness) Unclaimed() []target.Crash { return w.crashes }

func TestACrashWithNoCulpritIsKnownOnlyByItsWords(t *testing.T) {
	on := witness{Target: asRealServer(newTarget(t, "reference"))}
	for _, gist := range []string{"the seqno did not rise", "the heap is spoilt"} {
		scenario := saved(t, results.Case{Scenario: "protocol dcp\nset k\n"})
		on.crashes = append(on.crashes, target.Crash{Death: &conformance.Death{Gist: gist}, Scenario: scenario, Others: 2})
	}
	options := fuzz.Options{Seed: 1, Count: 1, Protocols: []string{"dcp"}, Known: parseKnown(t, `rule=dcp/stays-alive says="did not rise"`)}
	report := must.Get(fuzz.Run(t.Context(), on, options))
	var got []string
	for _, c := range report.Cases {
		got = append(got, string(c.Verdict)+": "+c.Findings[0].Actual)
	}
	if !slices.Equal(got, []string{"known: the seqno did not rise", "fail: the heap is spoilt"}) || report.Targets[0].Error != "" {
		t.Errorf("got %q, %+v", got, report.Targets)
	}
}

// The target has every known bug, and one more.
func TestTheBuiltInListHidesNoOtherSwitch(t *testing.T) {
	fuzz.ForgetSwitches(t)
	known, listed := natsList(t)
	others := slices.DeleteFunc(reference.Bugs(), func(bug reference.Bug) bool {
		return !strings.HasPrefix(bug.Rule, "jetstream/") || slices.Contains(listed, bug.ID)
	})
	if testing.Short() {
		others = others[:2]
	}
	suite := slices.DeleteFunc(must.Get(fixtures.Scenarios()), func(s *conformance.Scenario) bool { return s.Protocol.Name != "jetstream" })
	for _, bug := range others {
		t.Run(bug.ID, func(t *testing.T) {
			alone := open(t, newTarget(t, "reference", bug.ID))
			for scenario := range slices.Chunk(suite, 1) {
				if !must.Get(alone.Play(t.Context(), scenario, runner.Hooks{}))[0].Breaks(bug.Rule) {
					continue
				}
				// Without freedoms, a known race always lands first.
				for seed := range uint64(4) {
					among := open(t, must.Get(runner.NewTarget("reference", runner.TargetOptions{Bugs: append(slices.Clone(listed), bug.ID), Freedoms: seed})))
					outcome := must.Get(among.Play(t.Context(), scenario, runner.Hooks{}))[0]
					cases := must.Get(fuzz.Examine(t.Context(), among, scenario[0], outcome, known))
					if slices.ContainsFunc(cases, func(c results.Case) bool { return c.Verdict == conformance.Fail }) {
						return
					}
				}
			}
			t.Error("no finding")
		})
	}
}

func TestACampaignFindsAnOffByOneAmongTheKnownBugs(t *testing.T) {
	if testing.Short() {
		t.Skip("it re-enacts many failures")
	}
	fuzz.ForgetSwitches(t)
	known, listed := natsList(t)
	on := newTarget(t, "reference", append(listed, "jetstream-filtered-purge-one-too-far")...)
	report := run(t, on, fuzz.Options{Seed: 1, Count: 3000, MaxFindings: 1, Known: known, Protocols: jetStreamOnly})
	at := slices.IndexFunc(report.Cases, func(c results.Case) bool { return c.Verdict == conformance.Fail })
	if at < 0 || !saved(t, report.Cases[at]).Has(conformance.Shape{"purge.filter", "purge.seq"}) {
		t.Errorf("found %s", summary(report))
	}
}

func TestEachKnownBugIsFiledUnderItsOwnEntry(t *testing.T) {
	known, listed := natsList(t)
	suite, err := fixtures.Scenarios()
	if err != nil {
		t.Fatal(err)
	}
	suite = slices.DeleteFunc(suite, func(s *conformance.Scenario) bool { return len(known.OfCase(s.Name)) == 0 })
	session := open(t, newTarget(t, "reference", listed...))
	outcomes, _ := session.Play(t.Context(), suite, runner.Hooks{})
	met := map[string]bool{}
	for i, scenario := range suite {
		cases, err := fuzz.Examine(t.Context(), session, scenario, outcomes[i], known)
		want := known.OfCase(scenario.Name)[0].Reason
		if met[want] = true; err != nil || len(cases) != 1 || cases[0].Verdict != conformance.Known || !strings.HasPrefix(cases[0].Reason, want) {
			t.Errorf("%s: error %v, cases %+v", scenario.Name, err, cases)
		}
	}
	if len(met) != len(listed) {
		t.Errorf("the cases show %d of %d bugs", len(met), len(listed))
	}
}

// The server's leaders and races are not the plain reference's.
func TestKnownBugsOnAServerWithWaysOfItsOwnGiveNoFinding(t *testing.T) {
	if testing.Short() {
		t.Skip("it plays hundreds of scenarios many times")
	}
	known, listed := natsList(t)
	on, err := runner.NewTarget("reference", runner.TargetOptions{Bugs: listed, Freedoms: 977})
	if err != nil {
		t.Fatal(err)
	}
	report := run(t, &server{Target: on, batchSize: 1}, fuzz.Options{Seed: 1, Count: 240, Known: known, Protocols: jetStreamOnly})
	if report.Count(conformance.Known) < 3 || report.Count(conformance.Known) != len(report.Cases) {
		t.Errorf("found %s", summary(report))
	}
}

func TestWhatAnEntryMatches(t *testing.T) {
	const (
		undone  = "jetstream-delete-undone-by-crash"
		rule    = " rule=jetstream/no-resurrection"
		padding = "stream max-msgs=9; publish a count=3; purge filter=b; "
	)
	for entry, want := range map[string]conformance.Verdict{
		"bug=" + undone:        conformance.Known,
		"bug=" + undone + rule: conformance.Known,
		"bug=" + undone + " rule=jetstream/limits-hold": conformance.Fail,
		"bug=" + undone + " shape=restart" + rule:       conformance.Fail,
		"bug=jetstream-purge-undone-by-crash":           conformance.Fail,

		"shape=delete" + rule:                                 conformance.Known,
		"shape=purge.filter,crash" + rule:                     conformance.Fail,
		"shape=delete,crash|stop.kill plus=publish" + rule:    conformance.Known,
		"shape=crash,delete,publish plus=none" + rule:         conformance.Known,
		"shape=crash plus=publish" + rule:                     conformance.Fail,
		"shape=purge,crash plus=publish,delete,stream" + rule: conformance.Fail,
	} {
		if c := examine(t.Context(), t, newTarget(t, "reference", undone), parseKnown(t, entry), padding+"delete 2; crash n1"); c.Verdict != want {
			t.Errorf("%s: got %s: %s", entry, c.Verdict, c.Reason)
		}
	}
}

func TestAnotherOutcomeAtTheSameStepIsNotKnown(t *testing.T) {
	const steps = "publish a count=2; publish b count=2; purge filter=a; delete 3; crash n1"
	on := asRealServer(newTarget(t, "reference", "jetstream-purge-undone-by-crash", "jetstream-delete-undone-by-crash"))
	c := examine(t.Context(), t, on, parseKnown(t, "bug=jetstream-purge-undone-by-crash"), steps)
	if c.Verdict != conformance.Fail || strings.Contains(c.Scenario, "purge") {
		t.Errorf("got %s:\n%s", c.Verdict, c.Scenario)
	}
}

// quirky is a server that has the second set of bugs in scenarios that meet a
// condition, and the first in all others.
func quirky(t *testing.T, usually, sometimes []string, when func(*conformance.Scenario) bool) target.Target {
	targets := map[bool]target.Target{false: newTarget(t, "reference", usually...), true: newTarget(t, "reference", sometimes...)}
	return &server{Target: targets[true], batchSize: 1, instead: func(_ int, trials []*target.Trial) (bool, error) {
		return true, targets[when(trials[0].Scenario)].Play(t.Context(), trials)
	}}
}

func TestHiddenDamageExplainsOnlyWhatNeedsIt(t *testing.T) {
	const damage, steps = "jetstream-emptied-block-keeps-first", "publish a count=2; delete 2; purge seq=2; publish a id=x count=2"
	damaged := func(scenario *conformance.Scenario) (damaged bool) {
		on := must.Get(inprocess.New(inprocess.Options{Bugs: []string{damage}, Corrupted: func(string) { damaged = true }}))
		must.Do(on.Play(t.Context(), []*target.Trial{{Scenario: scenario, History: conformance.NewHistory(scenario, nil)}}))
		return damaged
	}
	symptom := []string{"jetstream-duplicates-stored"}
	for want, usually := range map[conformance.Verdict][]string{conformance.Known: nil, conformance.Fail: symptom} {
		fuzz.ForgetSwitches(t)
		if c := examine(t.Context(), t, quirky(t, usually, symptom, damaged), parseKnown(t, "bug="+damage), steps); c.Verdict != want {
			t.Errorf("got %s, want %s:\n%s", c.Verdict, want, c.Scenario)
		}
	}
}

func TestAKnownBugThatTheClockDisguisesIsStillKnown(t *testing.T) {
	const undone, steps = "jetstream-delete-undone-by-crash", "stream duplicate-window=1s; publish a count=2; publish b; delete 1; purge filter=b; crash n1"
	fuzz.ForgetSwitches(t)
	on := quirky(t, []string{undone}, []string{undone, "jetstream-purge-undone-by-crash"}, func(s *conformance.Scenario) bool {
		return s.Has(conformance.Shape{"stream.duplicate-window"})
	})
	if c := examine(t.Context(), t, on, parseKnown(t, "bug="+undone), steps); c.Verdict != conformance.Known {
		t.Errorf("got %s:\n%s", c.Verdict, c.Scenario)
	}
}

func TestALookalikeThatCannotBeShrunkIsNotCalledKnown(t *testing.T) {
	over, cancel := context.WithCancel(t.Context())
	cancel()
	known := parseKnown(t, "shape=delete,crash rule=jetstream/no-resurrection")
	c := examine(over, t, newTarget(t, "reference", "jetstream-delete-undone-by-crash"), known, "publish a count=2; delete 1; crash n1")
	if c.Verdict != conformance.Inconclusive || !strings.Contains(c.Reason, "not attributed") || !strings.Contains(c.Reason, "known.txt:1") {
		t.Errorf("got %s: %s", c.Verdict, c.Reason)
	}
}

func TestOneBugIsOneFindingWhateverRuleItBreaks(t *testing.T) {
	options := fuzz.Options{Seed: 1, Count: 128, Protocols: jetStreamOnly, With: conformance.Shape{"update.first-seq"}}
	check := func(t *testing.T) {
		report := run(t, newTarget(t, "reference", "jetstream-raised-first-seq-empties"), options)
		if len(report.Cases) != 1 || !strings.Contains(report.Cases[0].Reason, "some broke") {
			t.Errorf("found %s", summary(report))
		}
	}
	t.Run("by re-enactment", check)
	fuzz.ForgetSwitches(t)
	options.Without = conformance.Shape{"stream.storage:memory", "update.replicas"}
	t.Run("by its essential steps", check)
}

func TestTwoBugsOfOneRuleAreTwoFindings(t *testing.T) {
	if testing.Short() {
		t.Skip("it shrinks many failures")
	}
	// The other bug needs a feature that the one does not. Every scenario has what both need.
	pairs := []struct{ rule, one, other, otherHas, both string }{
		{"no-resurrection", "purge-undone-by-crash", "delete-undone-by-crash", "delete", "purge.filter delete crash"},
		{"sequences-advance", "duplicates-stored", "counter-rebuilt-from-messages", "crash|restart|stop", "publish.id purge crash"},
	}
	check := func(exactly bool) {
		for _, pair := range pairs {
			on := newTarget(t, "reference", "jetstream-"+pair.one, "jetstream-"+pair.other)
			report := run(t, on, fuzz.Options{
				Seed: 1, Count: 96, Rules: []string{"jetstream/" + pair.rule},
				With: strings.Fields(pair.both), Without: conformance.Shape{"stream.storage:memory", "stream.replicas:3"},
			})
			others := slices.DeleteFunc(slices.Clone(report.Cases), func(c results.Case) bool { return !saved(t, c).Has(conformance.Shape{pair.otherHas}) })
			if len(others) == 0 || len(others) == len(report.Cases) || exactly && len(report.Cases) != 2 {
				t.Errorf("%s and %s: found %s", pair.one, pair.other, summary(report))
			}
		}
	}
	check(true)
	fuzz.ForgetSwitches(t)
	check(false)
}

func TestAListedBugThatNeverShowsAgainIsNotCalledNew(t *testing.T) {
	const listed = "bug=jetstream-purge-undone-by-crash"
	fuzz.ForgetSwitches(t)
	for steps, want := range map[string]conformance.Verdict{
		"publish a count=2; delete 1; crash n1; publish b; purge filter=b; crash n1": conformance.Inconclusive,
		"publish a count=2; delete 1; crash n1":                                      conformance.Fail,
	} {
		once := newTarget(t, "reference", "jetstream-delete-undone-by-crash")
		on := &server{Target: newTarget(t, "reference"), batchSize: 50, instead: func(number int, trials []*target.Trial) (bool, error) {
			if number > 1 {
				return false, nil
			}
			return true, once.Play(t.Context(), trials)
		}}
		if c := examine(t.Context(), t, on, parseKnown(t, listed), steps); c.Verdict != want {
			t.Errorf("%s: got %s: %s", steps, c.Verdict, c.Reason)
		}
	}
}

func TestAServerPlaysOnlyTheResultOfShrinkingByASwitch(t *testing.T) {
	on := &server{Target: newTarget(t, "reference", "jetstream-delete-undone-by-crash"), batchSize: 50}
	c := examine(t.Context(), t, on, nil, "stream max-msgs=9; publish a count=3; purge filter=b; delete 2; get seq=1; crash n1")
	if len(on.batches) != 2 || len(saved(t, c).Steps) != 3 || *c.Reproduced != (results.Rate{Hits: 5, Tries: 5}) {
		t.Errorf("%d batches gave %+v", len(on.batches), c)
	}
}

func TestAFailureThatThereWasNoTimeToReenactIsNeitherKnownNorNew(t *testing.T) {
	fuzz.AllowNoTimeToReenact(t)
	known, _ := natsList(t)
	on := &server{Target: newTarget(t, "reference", "jetstream-purge-below-one-removes-all"), batchSize: 1}
	known = append(known, conformance.KnownFailure{Target: known[0].Target, Bug: "jetstream-purge-below-one-removes-all", Reason: "listed"})
	report := run(t, on, fuzz.Options{Seed: 1, Count: 40, Known: known, Protocols: jetStreamOnly, With: conformance.Shape{"purge.seq"}})
	if len(report.Cases) == 0 || report.Count(conformance.Inconclusive) != len(report.Cases) || !strings.Contains(report.Cases[0].Reason, "no time") {
		t.Errorf("found %s", summary(report))
	}
}
