package fuzz

import (
	"context"
	"errors"
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/reference"
	"github.com/conform/conform/reference/inprocess"
)

// freeTries is how often the reference plays a failure with its freedoms drawn
// at random, to come by the leader and the races that a real server had.
const freeTries = 96

// timedTriesPerSwitch gives a target with many listed bugs more, since with all
// of them on, another often ends the scenario before the one that is sought.
const timedTriesPerSwitch = 32

const triesOfLikelySwitch = 16

// cast is a set of bug switches that may be to blame for a target's failures.
type cast struct {
	bugs []string
	info target.Info
}

// likeness says whether a finding of the reference's repeats the target's.
type likeness func(target, reference conformance.Finding) bool

func sameRule(a, b conformance.Finding) bool { return a.Rule == b.Rule }

func samePlace(a, b conformance.Finding) bool {
	return a.Rule == b.Rule && a.PrintedLine == b.PrintedLine
}

var (
	nodeNames   = regexp.MustCompile(`\bn\d\b`)
	description = regexp.MustCompile(`^(error \d+) \(.*`)
	numbers     = regexp.MustCompile(`(0x[[:xdigit:]]+|\d+)`)
	quotations  = regexp.MustCompile(`"(\\.|[^"\\])*"`)
)

// timed says that clocks and the timing of snapshots have a say in a rule's
// findings: in their numbers and values, and in the step at which they come.
func timed(rule string) bool { return !strings.HasPrefix(rule, jetstream.Protocol.Name+"/") }

func sameWords(a, b conformance.Finding) bool {
	words := func(f conformance.Finding) string {
		return numbers.ReplaceAllString(quotations.ReplaceAllString(f.Message, ""), "")
	}
	return a.Rule == b.Rule && words(a) == words(b)
}

// sameOutcome leaves out which node is which.
func sameOutcome(a, b conformance.Finding) bool {
	if timed(a.Rule) {
		return samePlace(a, b) && sameWords(a, b)
	}
	actual := func(f conformance.Finding) []string {
		return slices.Sorted(strings.SplitSeq(nodeNames.ReplaceAllString(description.ReplaceAllString(f.Actual, "$1"), ""), ", "))
	}
	return samePlace(a, b) && a.Expected == b.Expected && slices.Equal(actual(a), actual(b))
}

// nearlySame is for a failure that has been shrunk.
func nearlySame(a, b conformance.Finding) bool {
	return samePlace(a, b) || timed(a.Rule) && sameWords(a, b)
}

// of keeps the switches that are of a failure's protocol.
func (c cast) of(f failure) (bugs []string) {
	for _, bug := range c.bugs {
		if f.rule != unplayable && strings.HasPrefix(ruleOfBug[bug], f.scenario.Protocol.Name+"/") && !slices.Contains(bugs, bug) {
			bugs = append(bugs, bug)
		}
	}
	return bugs
}

var everyBug, ruleOfBug = func() (ids []string, rules map[string]string) {
	rules = map[string]string{}
	for _, bug := range reference.Bugs() {
		ids, rules[bug.ID] = append(ids, bug.ID), bug.Rule
	}
	return ids, rules
}()

// alone returns the switches that each repeat a failure on their own.
func (c cast) alone(f failure, alike likeness) (bugs []string) {
	c.sift(f, c.of(f), alike, func(bug string) bool {
		bugs = append(bugs, bug)
		return true
	})
	return bugs
}

// sift halves a set of switches, and gives up any part with which the scenario
// passes. Few switches touch any one scenario, so that spares most of them a play.
func (c cast) sift(f failure, bugs []string, alike likeness, yield func(bug string) bool) (goOn bool) {
	const fewest = 4
	switch {
	case len(bugs) == 0:
		return true
	case len(bugs) == 1:
		return !c.repeats(f, bugs, alike) || yield(bugs[0])
	case len(bugs) >= fewest && c.judge(f, bugs, c.info.Seed).Verdict == conformance.Pass:
		return true
	}
	return c.sift(f, bugs[:len(bugs)/2], alike, yield) && c.sift(f, bugs[len(bugs)/2:], alike, yield)
}

// plainly returns the first of those, or else the switches that repeat it where
// they meet.
func (c cast) plainly(f failure, alike likeness) (blamed []string) {
	bugs := c.of(f)
	c.sift(f, bugs, alike, func(bug string) bool {
		blamed = []string{bug}
		return false
	})
	if blamed == nil && len(bugs) > 1 && c.repeats(f, bugs, alike) {
		return c.needed(f.ownFindings(), f, bugs, c.info.Seed, alike)
	}
	return blamed
}

// freely is for what plainly has not explained. Each finding may take a try of
// its own, since each replica ran a race of its own.
func (c cast) freely(f failure, alike likeness) (blamed []string) {
	all, open := c.of(f), f.ownFindings()
	if c.info.Deterministic || len(all) == 0 {
		return nil
	}
	for seed, bugs := range tries(all, f.rule) {
		shown := c.reenact(f, bugs, seed)
		for i := len(open) - 1; i >= 0; i-- {
			if among(open[i:i+1], shown, alike) {
				if blamed == nil {
					blamed = c.needed(open[i:i+1], f, bugs, seed, alike)
				}
				open = slices.Delete(open, i, i+1)
			}
		}
		if len(open) == 0 {
			return blamed
		}
	}
	return nil
}

// tries gives the seed and the switches of each free try. Every other has one
// switch only, since a target may lack some of them; where they get in each other's
// way, three in four. Those whose own rule broke come last, alone.
func tries(all []string, rule string) iter.Seq2[uint64, []string] {
	count, period := freeTries, 2
	if timed(rule) {
		count, period = max(count, timedTriesPerSwitch*len(all)), 4
	}
	return func(yield func(uint64, []string) bool) {
		for try := range count {
			bugs := all
			if try%period > 0 {
				bugs = all[try/period%len(all):][:1]
			}
			if !yield(uint64(try+1), bugs) {
				return
			}
		}
		for _, bug := range all {
			for try := 0; try < triesOfLikelySwitch && ruleOfBug[bug] == rule; try++ {
				if !yield(uint64(count+try+1), []string{bug}) {
					return
				}
			}
		}
	}
}

func (c cast) anyhow(f failure, alike likeness) []string {
	if bugs := c.plainly(f, alike); len(bugs) > 0 {
		return bugs
	}
	if !c.info.Deterministic {
		for _, late := range withIDsForgotten(f) {
			if bugs := c.plainly(late, alike); len(bugs) > 0 {
				return bugs
			}
		}
	}
	return c.freely(f, alike)
}

var shortWindow = conformance.Shape{"stream.duplicate-window|update.duplicate-window"}

// withIDsForgotten gives a failure without the id of one publish, and of all. On a
// real server a short duplicate window ends between any two steps, where the
// reference's clock stands still.
func withIDsForgotten(f failure) (variants []failure) {
	if !f.scenario.Has(shortWindow) {
		return nil
	}
	with := func(steps []conformance.Step) failure {
		scenario := *f.scenario
		scenario.Steps = slices.Clone(steps)
		return failure{scenario: &scenario, outcome: f.outcome, rule: f.rule, overdue: f.overdue}
	}
	none := slices.Clone(f.scenario.Steps)
	for at, step := range f.scenario.Steps {
		if publish, ok := step.(jetstream.Publish); ok && publish.ID != "" {
			publish.ID = ""
			none[at] = publish
			variants = append(variants, with(slices.Replace(slices.Clone(f.scenario.Steps), at, at+1, none[at])))
		}
	}
	return append(variants, with(none))
}

// needed leaves out the switches that the findings do without, many at a time at first.
func (c cast) needed(findings []conformance.Finding, f failure, bugs []string, seed uint64, alike likeness) []string {
	for run := len(bugs) / 2; run > 0; run /= 2 {
		for to := len(bugs); to > 0; to -= run {
			if fewer := slices.Concat(bugs[:max(to-run, 0)], bugs[to:]); len(fewer) > 0 && among(findings, c.reenact(f, fewer, seed), alike) {
				bugs = fewer
			}
		}
	}
	return bugs
}

func (c cast) repeats(f failure, bugs []string, alike likeness) bool {
	return among(f.ownFindings(), c.reenact(f, bugs, c.info.Seed), alike)
}

// withFreedoms reports whether the switches also break a failure's rule with some draw of the freedoms.
func (c cast) withFreedoms(f failure, bugs []string) bool {
	for seed := range uint64(triesOfLikelySwitch) {
		if among(f.ownFindings(), c.reenact(f, bugs, seed+1), sameRule) {
			return true
		}
	}
	return false
}

func among(findings, shown []conformance.Finding, alike likeness) bool {
	return !slices.ContainsFunc(findings, func(own conformance.Finding) bool {
		return !slices.ContainsFunc(shown, func(other conformance.Finding) bool { return alike(own, other) })
	})
}

// corrupting returns the switches that do hidden damage before a failure shows. On
// a deterministic target that explains nothing, since it has no ways of its own.
func (c cast) corrupting(f failure) (bugs []string) {
	if all := c.of(f); len(all) > 0 && !c.info.Deterministic {
		play(f.cause(), inprocess.Options{Bugs: all, Corrupted: func(bug string) { bugs = append(bugs, bug) }})
	}
	return slices.Compact(bugs)
}

// reenact returns the findings on the reference with some switches on.
func (c cast) reenact(f failure, bugs []string, seed uint64) []conformance.Finding {
	return c.judge(f, bugs, seed).Findings
}

// judge calls everything a pass once the failure is overdue, which ends any search.
func (c cast) judge(f failure, bugs []string, seed uint64) conformance.Judgement {
	if f.overdue != nil && f.overdue() {
		return conformance.Judgement{Verdict: conformance.Pass}
	}
	var correct *conformance.History
	if !slices.ContainsFunc(f.scenario.Protocol.Spec, func(r *conformance.Rule) bool { return r.ID == f.rule }) {
		correct = play(f.scenario, inprocess.Options{})
	}
	return play(f.scenario, inprocess.Options{Bugs: bugs, Seed: seed, Imitate: c.release()}).Judge(correct)
}

// release is the target's, if the reference can imitate it. What a request means
// differs between them, and with it where a bug shows.
func (c cast) release() string {
	if c.info.Product != "couchbase" && !strings.Contains(c.info.Version, "..") {
		return ""
	}
	return c.info.Version
}

func play(scenario *conformance.Scenario, options inprocess.Options) *conformance.History {
	trial := &target.Trial{Scenario: scenario, History: conformance.NewHistory(scenario, nil)}
	if on, err := inprocess.New(options); err == nil {
		// What it cannot play has no findings.
		_ = on.Play(context.Background(), []*target.Trial{trial})
	}
	if death, died := errors.AsType[*conformance.Death](trial.Err); died && scenario.Protocol.StaysAlive != nil {
		trial.History.Died(death, 0)
	}
	return trial.History
}
