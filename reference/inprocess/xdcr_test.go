package inprocess_test

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/couchbase/gocbcore/v10/memd"
	"github.com/leanovate/gopter"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/driver/target"
	driver "github.com/conform/conform/driver/xdcr"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/reference/inprocess"
)

var generatedXDCR = flag.Int("xdcr-scenarios", 500, "play this many generated XDCR scenarios without frames")

// xdcrView changes what the driver gets to see of the reference.
type xdcrView func(driver.Site, *driver.Tap) (driver.Site, *driver.Tap)

func everything(site driver.Site, tap *driver.Tap) (driver.Site, *driver.Tap) { return site, tap }

var public = target.Needs{driver.Versioning, driver.ForeignVectors, driver.Filters, driver.FilterBinary, driver.ExplicitMapping, driver.Tuning}

// publicOnly leaves what any cluster offers: contents and stats.
func publicOnly(site driver.Site, _ *driver.Tap) (driver.Site, *driver.Tap) {
	return struct{ driver.Site }{site}, nil
}

func xdcrSuite(t *testing.T) []*conformance.Scenario {
	t.Helper()
	all, err := fixtures.Scenarios()
	if err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(slices.Clone(all), func(s *conformance.Scenario) bool { return s.Protocol != xdcr.Protocol })
}

func xdcrCase(t *testing.T, name string) *conformance.Scenario {
	t.Helper()
	for _, scenario := range xdcrSuite(t) {
		if scenario.Name == "xdcr/"+name {
			return scenario
		}
	}
	t.Fatalf("no scenario is called %s", name)
	return nil
}

func judgeXDCR(t *testing.T, scenario *conformance.Scenario, options inprocess.Options, view xdcrView) conformance.Judgement {
	t.Helper()
	site, tap, err := inprocess.NewXDCRSite(t.Context(), options, driver.BucketsOf(scenario))
	if err != nil {
		t.Fatal(err)
	}
	site, tap = view(site, tap)
	history := conformance.NewHistory(scenario, nil)
	if err := driver.Play(t.Context(), site, tap, scenario, history); err != nil {
		return conformance.Judgement{Verdict: conformance.Error, Reason: err.Error()}
	}
	return history.Judge(nil)
}

func tellXDCR(judgement conformance.Judgement) string {
	told := fmt.Sprintln(judgement.Verdict, judgement.Reason)
	for _, finding := range judgement.Findings {
		told += fmt.Sprintf("%s: %s\nexpected %s\nactual %s\n", finding.Rule, finding.Message, finding.Expected, finding.Actual)
		for _, frame := range finding.Frames {
			told += fmt.Sprintf("%s > %s %s\n", frame.From, frame.To, frame.Text)
		}
	}
	return told
}

func requireInOrder(t *testing.T, judgement conformance.Judgement, parts ...string) {
	t.Helper()
	rest := tellXDCR(judgement)
	for _, part := range parts {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", part, tellXDCR(judgement))
		}
	}
}

func TestXDCRHeadlineFailuresExplainThemselves(t *testing.T) {
	for _, test := range []struct {
		bug, scenario string
		view          xdcrView
		says          []string
	}{
		{"lost-cr-event", "lost-cr/one-way", everything, []string{
			"xdcr/every-event-settles", "1 event without an outcome", "changes_left is stuck at 1", "answered EEXISTS",
			"actual 1 received, 0 written, 0 lost to conflict resolution",
			"SUBDOC_LOOKUP -> not-found", "SET_WITH_META", "if-cas=0", "(held)", `the target's version "second"`, "SET_WITH_META -> exists",
		}},
		{"lost-cr-event", "lost-cr/as-told", everything, []string{"xdcr/every-event-settles", "changes_left is stuck at 2", "SET_WITH_META -> exists"}},
		{"lost-cr-event", "lost-cr/later-writes", everything, []string{
			"xdcr/every-event-settles", "changes_left keeps growing (1, 3, 105)", "204 received, 203 written", "DEL_WITH_META -> exists",
		}},
		{"lost-cr-event", "lost-cr/locked-deletion", everything, []string{
			"xdcr/every-event-settles", "stuck at 1", "no new lookup followed", "actual 2 received, 1 written, 0 lost", "DEL_WITH_META -> exists",
		}},
		{"lost-cr-event", "lost-cr/unlocked-set", everything, []string{
			"xdcr/every-event-settles", "stuck at 1", "sent without a lock", "actual 1 received, 0 written, 0 lost", "SET_WITH_META -> exists",
		}},
		{"lost-cr-event", "lost-cr/source-wins-without-mobile", everything, []string{"xdcr/conflict-reply-handled", "never reached the target"}},
		{"lost-cr-event", "lost-cr/either-write", everything, []string{"pass"}},
		{"lost-cr-event", "lost-cr/winner-first", publicOnly, []string{"pass"}},
		{"stale-peer-backfill", "backfill/stale-peer-two-nodes", everything, []string{
			"xdcr/no-needless-backfill: source/n1", "vbucket 0 from seqno 0", "5 binary documents (orders/blob-1 in vbucket 2,",
			"STREAM_REQUEST vb=0 start=0", "source/n2", "4 binary documents (orders/blob-2 in vbucket 3,",
		}},
		{"stale-peer-backfill", "backfill/stale-peer-three-nodes", publicOnly, []string{
			"xdcr/no-needless-backfill: source/n1", "4 binary documents (orders/blob-5 in vbucket 3,", "main pipeline received 0 events",
		}},
		{"stale-peer-backfill", "backfill/stale-peer-filter-left-on", everything, []string{
			"xdcr/no-needless-backfill", "from seqno 0", "went to the target again", "SET_WITH_META -> exists",
		}},
		{"stale-peer-backfill", "backfill/stale-peer-pull-off", everything, []string{"pass"}},
		{"peer-tasks-dropped", "backfill/failover-midway", everything, []string{
			"xdcr/restart-loses-nothing", "orders/k-1 never reached the target", "lost in a failover", "actual nothing",
		}},
	} {
		t.Run(test.bug+" in "+test.scenario, func(t *testing.T) {
			requireInOrder(t, judgeXDCR(t, xdcrCase(t, test.scenario), inprocess.Options{Bugs: []string{"xdcr-" + test.bug}}, test.view), test.says...)
		})
	}
}

func TestXDCRSuiteNeedsOnlyPublicFactsOrSaysSo(t *testing.T) {
	for _, scenario := range xdcrSuite(t) {
		expected := conformance.Pass
		if driver.NeedsOf(scenario).Unmet(public) != "" {
			expected = conformance.Skipped
		}
		for seed := range uint64(4) {
			if judgement := judgeXDCR(t, scenario, inprocess.Options{Seed: seed}, publicOnly); judgement.Verdict != expected {
				t.Errorf("%s with seed %d: %s", scenario.Name, seed, tellXDCR(judgement))
			}
		}
	}
}

func TestXDCRRaisesNoFalseAlarmWithoutFrames(t *testing.T) {
	scenarios, err := fuzz.Scenarios("xdcr")
	if err != nil {
		t.Fatal(err)
	}
	parameters := gopter.DefaultGenParameters().CloneWithSeed(1)
	for played := 0; played < *generatedXDCR; {
		scenario := scenarios(parameters).Result.(*conformance.Scenario)
		if driver.NeedsOf(scenario).Unmet(public) != "" {
			continue
		}
		played++
		judgement := judgeXDCR(t, scenario, inprocess.Options{Seed: uint64(played)}, publicOnly)
		if judgement.Verdict != conformance.Pass && judgement.Verdict != conformance.Inconclusive {
			t.Fatalf("with seed %d:\n%s%s", played, scenario, tellXDCR(judgement))
		}
	}
}

func TestXDCRRecallsAFinishedBackfillOnlyOnTheReference(t *testing.T) {
	scenario := xdcrCase(t, "backfill/filtered")
	for received, want := range map[uint32]string{2: "pass", 0: "xdcr/expectation"} {
		counted := scenario.With(append(slices.Clone(scenario.Steps), xdcr.ExpectStats{Backfill: true, Received: &received}))
		requireInOrder(t, judgeXDCR(t, counted, inprocess.Options{}, everything), want)
		requireInOrder(t, judgeXDCR(t, counted, inprocess.Options{}, publicOnly), "skipped needs the counters of a finished backfill")
	}
}

func TestXDCRAResumeThatCannotBeCheckedIsInconclusive(t *testing.T) {
	stale := liar{stats: func(n *xdcr.NodeStats) { n.Main.Checked = 0 }}
	requireInOrder(t, judgeXDCR(t, xdcrCase(t, "checkpoints/resume"), inprocess.Options{}, stale.view), "inconclusive docs_checked never caught up")
}

// The second backfill follows the first after a gap with no counters.
func TestXDCRSettleOutlastsBackfillsThatComeInARow(t *testing.T) {
	var lied int
	shown := []int64{3, 3, 3, 0, 0, 4, 4}
	scenario := xdcrCase(t, "backfill/filtered")
	twice := liar{stats: func(n *xdcr.NodeStats) {
		if n.Finished.Received > 0 && lied < len(shown) {
			n.Backfill.Received = shown[lied]
			lied++
		}
	}}
	requireInOrder(t, judgeXDCR(t, scenario.With(append(slices.Clone(scenario.Steps), xdcr.Settle{})), inprocess.Options{}, twice.view), "pass")
	if lied < len(shown) {
		t.Errorf("only %d readings were taken", lied)
	}
}

func TestXDCRSettleWaitsForAReplicationThatIsSlowButMoving(t *testing.T) {
	// At a reading every 200 ms, this takes twice the patience.
	left := int64(1200)
	slow := liar{stats: func(n *xdcr.NodeStats) {
		left = max(left-1, 0)
		n.Main.ChangesLeft = left
	}}
	requireInOrder(t, judgeXDCR(t, xdcrCase(t, "documents/metadata"), inprocess.Options{}, slow.view), "pass")
}

// liar is a site whose stats and replies are tampered with.
type liar struct {
	driver.Site
	stats func(*xdcr.NodeStats)
	reply func(xdcr.Side, *mcbp.Frame)
}

type lyingBucket struct {
	driver.Bucket
	tamper func(*mcbp.Frame)
}

func (l liar) view(site driver.Site, tap *driver.Tap) (driver.Site, *driver.Tap) {
	l.Site = site
	return l, tap
}

func (l liar) Stats(ctx context.Context, from xdcr.Side) ([]xdcr.NodeStats, error) {
	nodes, err := l.Site.Stats(ctx, from)
	if l.stats != nil {
		for i := range nodes {
			l.stats(&nodes[i])
		}
	}
	return nodes, err
}

func (l liar) Bucket(side xdcr.Side) driver.Bucket {
	if l.reply == nil {
		return l.Site.Bucket(side)
	}
	return lyingBucket{l.Site.Bucket(side), func(reply *mcbp.Frame) { l.reply(side, reply) }}
}

func (b lyingBucket) EnableVersioning(ctx context.Context) error {
	return b.Bucket.(driver.Versioner).EnableVersioning(ctx)
}

func (b lyingBucket) Do(ctx context.Context, request *mcbp.Frame) (*mcbp.Frame, error) {
	reply, err := b.Bucket.Do(ctx, request)
	if err == nil {
		reply = reply.Clone()
		b.tamper(reply)
	}
	return reply, err
}

func onTarget(opcode memd.CmdCode, tamper func(*mcbp.Frame)) liar {
	return liar{reply: func(side xdcr.Side, reply *mcbp.Frame) {
		if side == xdcr.Target && reply.Opcode == opcode {
			tamper(reply)
		}
	}}
}

func TestXDCRTargetsThatTalkNonsenseNeverPass(t *testing.T) {
	var ticks uint64
	for name, test := range map[string]struct {
		liar liar
		says string
	}{
		"no stats":          {liar{stats: func(n *xdcr.NodeStats) { n.Main = xdcr.Counters{} }}, "inconclusive docs_received_from_dcp is 0"},
		"negative backlog":  {liar{stats: func(n *xdcr.NodeStats) { n.Main.ChangesLeft = math.MinInt64 }}, "xdcr/changes-left-is-true"},
		"endless backfill":  {liar{stats: func(n *xdcr.NodeStats) { n.Backfill.ChangesLeft = 7 }}, "the backfill from the source never drains"},
		"restless counters": {liar{stats: func(n *xdcr.NodeStats) { ticks++; n.Main.Written += int64(ticks) }}, "more outcomes than it received"},
		"uncounted write":   {liar{stats: func(n *xdcr.NodeStats) { n.Main.Written-- }}, "left 1 event without an outcome"},
		"excess of losses":  {liar{stats: func(n *xdcr.NodeStats) { n.Main.FailedAtTarget = 99 }}, "not part of docs_written"},
		"short metadata":    {onTarget(memd.CmdGetMeta, func(f *mcbp.Frame) { f.Extras = nil }), "malformed"},
		"restless CAS":      {onTarget(memd.CmdGetMeta, func(f *mcbp.Frame) { ticks++; f.CAS += ticks }), "keeps changing"},
		"locked for ever":   {onTarget(memd.CmdGetMeta, func(f *mcbp.Frame) { f.CAS = math.MaxUint64 }), "xdcr/latest-version-arrives"},
		"unknown status":    {onTarget(memd.CmdGet, func(f *mcbp.Frame) { f.Status = 0x7777 }), "the target answered GET"},
		"foreign body":      {onTarget(memd.CmdGet, func(f *mcbp.Frame) { f.Value = []byte("\x1b[2J") }), `actual "\x1b[2J"`},
		"false compression": {onTarget(memd.CmdGet, func(f *mcbp.Frame) { f.Datatype |= mcbp.Snappy }), "malformed"},
		"short lookup":      {onTarget(memd.CmdSubDocMultiLookup, func(f *mcbp.Frame) { f.Value = []byte{0} }), "malformed"},
	} {
		t.Run(name, func(t *testing.T) {
			requireInOrder(t, judgeXDCR(t, xdcrCase(t, "documents/metadata"), inprocess.Options{}, test.liar.view), test.says)
		})
	}
}

func TestXDCRSurvivesRandomDamage(t *testing.T) {
	verdicts := map[conformance.Verdict]int{}
	for _, scenario := range xdcrSuite(t) {
		for seed := range uint64(3) {
			random := rand.New(rand.NewPCG(seed, uint64(len(scenario.Name))))
			damage := liar{
				stats: func(node *xdcr.NodeStats) {
					counters := []*int64{&node.Main.Received, &node.Main.Written, &node.Main.Checked, &node.Main.ChangesLeft, &node.Backfill.Received}
					if random.IntN(4) == 0 {
						*counters[random.IntN(len(counters))] = int64(random.Uint64()) >> random.IntN(64)
					}
				},
				reply: func(_ xdcr.Side, reply *mcbp.Frame) {
					part := [][]byte{reply.Extras, reply.Value}[random.IntN(2)]
					switch roll := random.IntN(40); {
					case roll == 0:
						reply.CAS >>= random.IntN(65)
					case roll < 4 && len(part) > 0:
						part[random.IntN(len(part))] ^= 1 << random.IntN(8)
					}
				},
			}
			verdicts[judgeXDCR(t, scenario, inprocess.Options{}, damage.view).Verdict]++
		}
	}
	if verdicts[conformance.Fail] == 0 || verdicts[conformance.Error] == 0 {
		t.Errorf("the damage led to only these verdicts: %v", verdicts)
	}
}
