package xdcr

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/internal/hlv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/wire"
)

// fakeSite copies the source to the target whenever its stats are read, unless it
// is paused or that is too early.
type fakeSite struct {
	*wire.Sim
	buckets  [2]*fakeBucket
	calls    []string
	paused   bool
	notUntil time.Time
	copied   int64
	trouble  error
}

type fakeBucket struct {
	Bucket
	documents map[string]mcbp.Frame
	writes    uint64
	// restless has every reading show another CAS.
	restless bool
}

func newFakeSite() *fakeSite {
	return &fakeSite{Sim: wire.NewSim(), buckets: [2]*fakeBucket{{documents: map[string]mcbp.Frame{}}, {documents: map[string]mcbp.Frame{}}}}
}

func (s *fakeSite) called(words ...string) error {
	s.calls = append(s.calls, strings.Join(words, " "))
	return s.trouble
}

func (*fakeSite) Timing() Timing {
	return Timing{Refresh: time.Second, Lag: 5 * time.Second, Patience: time.Minute}
}

func (s *fakeSite) Bucket(side xdcr.Side) Bucket                 { return s.buckets[side] }
func (s *fakeSite) Release()                                     { _ = s.called("release") }
func (s *fakeSite) Restart(_ context.Context, key string) error  { return s.called("restart", key) }
func (s *fakeSite) Failover(_ context.Context, key string) error { return s.called("failover", key) }

func (s *fakeSite) Replicate(_ context.Context, from xdcr.Side, _ xdcr.Replicate) error {
	return s.called("replicate", from.String())
}

func (s *fakeSite) Change(_ context.Context, _ xdcr.Side, settings xdcr.Replicate) error {
	return s.called("change to", conformance.FormatStep(settings))
}

func (s *fakeSite) SetPaused(_ context.Context, from xdcr.Side, paused bool) error {
	s.paused = paused
	return s.called(map[bool]string{true: "pause", false: "resume"}[paused], from.String())
}

func (s *fakeSite) Stats(_ context.Context, from xdcr.Side) ([]xdcr.NodeStats, error) {
	source := s.buckets[xdcr.Source]
	if !s.paused && !s.Now().Before(s.notUntil) {
		maps.Copy(s.buckets[xdcr.Target].documents, source.documents)
		s.copied = int64(source.writes)
	}
	done := s.copied
	counters := xdcr.Counters{Received: done, Written: done, Processed: done, Checked: done, ChangesLeft: int64(source.writes) - done}
	return []xdcr.NodeStats{{Node: from.String(), Main: counters}}, nil
}

func (*fakeBucket) Locate(string) (uint16, string) { return 0, "node" }
func (*fakeBucket) CollectionID(string) uint32     { return 0 }
func (*fakeBucket) Source() (none hlv.Source)      { return none }
func (*fakeBucket) VersionedFrom(uint16) uint64    { return 0 }

func (b *fakeBucket) Do(_ context.Context, request *mcbp.Frame) (*mcbp.Frame, error) {
	reply := request.Reply(memd.StatusSuccess)
	switch document, exists := b.documents[string(request.Key)]; {
	case request.Opcode == memd.CmdSet:
		b.writes++
		reply.CAS = b.writes
		b.documents[string(request.Key)] = mcbp.Frame{CAS: b.writes, Value: request.Value}
	case !exists:
		reply.Status = memd.StatusKeyNotFound
	default:
		if b.restless {
			b.writes++
			document.CAS = b.writes
		}
		reply.CAS, reply.Value, reply.Extras = document.CAS, document.Value, mcbp.Meta{Rev: document.CAS}.Append(nil)
	}
	return &reply, nil
}

// scenarioOf takes steps with semicolons between them.
func scenarioOf(steps string) *conformance.Scenario {
	return must.Get(conformance.Parse("test", []byte("protocol xdcr\n"+strings.ReplaceAll(steps, ";", "\n")), xdcr.Protocol))
}

// outcomeOf starts with the first broken rule, or else with the verdict.
func outcomeOf(t *testing.T, site Site, tap *Tap, scenario *conformance.Scenario) string {
	t.Helper()
	history := conformance.NewHistory(scenario, nil)
	if err := Play(t.Context(), site, tap, scenario, history); err != nil {
		return "error: " + err.Error()
	}
	judgement := history.Judge(nil)
	if judgement.Findings != nil {
		return judgement.Findings[0].Rule
	}
	return string(judgement.Verdict) + ": " + judgement.Reason
}

func TestEachStepReachesTheSiteAndTheEndMendsTheRest(t *testing.T) {
	for steps, want := range map[string]string{
		"set k":                                             "replicate source",
		"replicate two-way=true; pause":                     "replicate source, replicate target, pause source, pause target, resume source, resume target",
		"replicate; hold k; set k":                          "replicate source, release",
		"replicate; restart owner=k":                        "replicate source, restart k",
		"buckets nodes=2; replicate; failover owner=k":      "replicate source, failover k",
		"replicate filter-binary=true; change key-prefix=a": "replicate source, change to replicate filter-binary=true key-prefix=a",
	} {
		site := newFakeSite()
		outcome := outcomeOf(t, site, &Tap{}, scenarioOf(steps))
		if got := strings.Join(site.calls, ", "); got != want {
			t.Errorf("%s: got %s, then %s; want %s", steps, got, outcome, want)
		}
	}
}

func TestWhatASiteDoesReachesTheVerdict(t *testing.T) {
	for name, test := range map[string]struct {
		steps string
		quirk func(*fakeSite)
		want  string
	}{
		"all is well":          {want: "pass"},
		"slow, within reason":  {quirk: func(s *fakeSite) { s.notUntil = s.Now().Add(50 * time.Second) }, want: "pass"},
		"too slow":             {quirk: func(s *fakeSite) { s.notUntil = s.Now().Add(time.Hour) }, want: "xdcr/"},
		"a refused request":    {quirk: func(s *fakeSite) { s.trouble = errors.New("no quota") }, want: "error: replicate: no quota"},
		"a restless document":  {quirk: func(s *fakeSite) { s.buckets[xdcr.Target].restless = true }, want: "error: the final settle: k on the target keeps changing"},
		"a trap not sprung":    {steps: "replicate; lose k; set k", want: "inconclusive: no write of k came to be refused or lost"},
		"a hold not sprung":    {steps: "replicate; hold k; set k; await k", want: "inconclusive: no write of k came to be held"},
		"nothing to lock":      {steps: "lock k; set k", want: "inconclusive: the target had no k to lock"},
		"versioning not there": {steps: "buckets versioning=true; set k", want: "inconclusive: by vbucketsMaxCas"},
	} {
		site := newFakeSite()
		if test.quirk != nil {
			test.quirk(site)
		}
		if got := outcomeOf(t, site, &Tap{}, scenarioOf(cmp.Or(test.steps, "replicate; set k"))); !strings.HasPrefix(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestWhatASiteDoesNotOfferIsNotTried(t *testing.T) {
	site := newFakeSite()
	got := outcomeOf(t, struct{ Site }{site}, nil, scenarioOf("buckets versioning=true; replicate absent-key=add; hold k; restart owner=k"))
	if want := "skipped: needs " + string(choices+"; "+Frames+"; "+Restarts); got != want || site.calls != nil {
		t.Errorf("got %q after %v, want %q", got, site.calls, want)
	}
}

func TestOnlyAResumeAfterANewMappingOnSeveralNodesRaces(t *testing.T) {
	const remap = "; pause; change map=a,b; resume"
	for steps, want := range map[string]bool{
		"buckets nodes=2 collections=a,b; replicate map=a" + remap:                true,
		"buckets collections=a,b; replicate map=a" + remap:                        false,
		"buckets nodes=2 collections=a,b; replicate map=a skip-pull=true" + remap: false,
		"buckets nodes=2 collections=a,b; replicate map=a; pause; resume":         false,
	} {
		if Races(scenarioOf(steps)) != want {
			t.Errorf("%s: want %v", steps, want)
		}
	}
}

type forgottenStep struct{}

func (forgottenStep) Verb() string { return "forgotten" }

func TestAStepThatNobodyHandlesIsAnError(t *testing.T) {
	scenario := scenarioOf("replicate; set k")
	scenario.Steps = slices.Insert(scenario.Steps, 1, conformance.Step(forgottenStep{}))
	if got := outcomeOf(t, newFakeSite(), nil, scenario); !strings.HasSuffix(got, `no driver plays "forgotten"`) {
		t.Errorf("got %q", got)
	}
}
