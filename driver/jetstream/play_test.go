package jetstream

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/natswire"
)

// trialOf takes steps with semicolons between them.
func trialOf(steps string) *target.Trial {
	scenario := must.Get(conformance.Parse("test", []byte("protocol jetstream\n"+strings.ReplaceAll(steps, ";", "\n")), js.Protocol))
	return &target.Trial{Scenario: scenario, History: conformance.NewHistory(scenario, nil)}
}

func (c *fakeCluster) servers() *Servers {
	return &Servers{Cluster: c, Setup: Setup{Nodes: len(c.names)}, Clock: c.sim, Prefix: "S", names: c.names}
}

// outcomeOf starts with the first broken rule, or else with the verdict.
func outcomeOf(trial *target.Trial) string {
	switch judgement := trial.History.Judge(nil); {
	case judgement.Findings != nil:
		return strings.TrimPrefix(judgement.Findings[0].Rule, "jetstream/") + ": " + judgement.Findings[0].Message
	case trial.Err != nil:
		return "error: " + trial.Err.Error()
	default:
		return string(judgement.Verdict) + ": " + judgement.Reason
	}
}

func wantOutcome(t *testing.T, trial *target.Trial, want string) {
	t.Helper()
	if got := outcomeOf(trial); !strings.HasPrefix(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// answering answers so many of the requests whose subjects hold a word.
func answering(word, reply string, times int) func(*fakeCluster) {
	return func(c *fakeCluster) {
		c.intercept = func(request natswire.Op) (string, bool) {
			if !strings.Contains(request.Subject, word) || len(c.messages) == 0 {
				return "", false
			}
			times--
			return reply, times >= 0
		}
	}
}

// lacking has node b deliver without the newest message, so many times.
func lacking(times int) func(*fakeCluster) {
	return func(c *fakeCluster) {
		c.copyOn = func(node string, messages []natswire.Op) []natswire.Op {
			if node != "b" {
				return messages
			}
			if times--; times < 0 {
				return messages
			}
			return messages[:len(messages)-1]
		}
	}
}

func TestWhatAServerDoesReachesTheJudge(t *testing.T) {
	const (
		always   = 1 << 30
		noLeader = `{"error":{"code":503,"err_code":10008}}`
		notFound = `{"error":{"code":404,"err_code":10059}}`
	)
	for name, test := range map[string]struct {
		nodes int
		quirk func(*fakeCluster)
		want  string
	}{
		"all is well":                        {1, func(*fakeCluster) {}, "pass"},
		"all is well in a cluster":           {3, func(*fakeCluster) {}, "pass"},
		"a publish is turned away a while":   {3, answering(".x", noLeader, 3), "pass"},
		"a publish is turned away for good":  {3, answering(".x", noLeader, always), "replicas-catch-up: the stream has a leader, but turns"},
		"a cluster loses one request":        {3, answering("MSG.GET", "", 1), "pass"},
		"a cluster ignores a request":        {3, answering("MSG.GET", "", always), "requests-answered"},
		"a lone server ignores one request":  {1, answering("MSG.GET", "", 1), "requests-answered"},
		"a reply is no JSON":                 {1, answering(".x", "{", 1), "well-formed"},
		"a refusal has no code":              {1, answering(".x", `{"error":{"code":500}}`, 1), "well-formed"},
		"a sequence is issued twice":         {1, answering(".x", `{"seq":1}`, 1), "sequences-advance"},
		"a cluster denies the stream awhile": {3, answering("STREAM.INFO", notFound, 5), "pass"},
		"a lone server denies it once":       {1, answering("STREAM.INFO", notFound, 1), "no-lost-message: the whole stream is gone"},
		"no leader is ever elected":          {3, answering("STREAM.INFO", `{"type":"`+natswire.ReplyType("stream_info")+`"}`, always), "replicas-catch-up: the stream has not recovered"},
		"no consumer can be made":            {3, answering("CONSUMER.CREATE", noLeader, always), "inconclusive: replica c could not be read"},
		"a follower lags, and catches up":    {3, lacking(4), "pass"},
		"a follower never does":              {3, lacking(always), "replicas-catch-up: replica b does not catch up"},
	} {
		t.Run(name, func(t *testing.T) {
			cluster, trial := newFakeCluster(test.nodes), trialOf(map[int]string{3: "stream replicas=3;"}[test.nodes]+"publish x count=2")
			test.quirk(cluster)
			must.Do(cluster.servers().Play(t.Context(), []*target.Trial{trial}))
			wantOutcome(t, trial, test.want)
		})
	}
}

func TestAClusterMayLearnLateThatANodeIsBack(t *testing.T) {
	for description, want := range map[string]string{"no suitable peers, peer offline": "pass", "no suitable peers": "correct-reply"} {
		cluster, trial := newFakeCluster(3), trialOf("stream replicas=3;publish x count=2")
		answering(".x", `{"error":{"code":400,"err_code":10005,"description":"`+description+`"}}`, 1)(cluster)
		servers := cluster.servers()
		servers.fresh = true
		must.Do(servers.Play(t.Context(), []*target.Trial{trial}))
		wantOutcome(t, trial, want)
	}
}

func TestAFaultStrikesAndHealsTheNodesThatItNames(t *testing.T) {
	for steps, want := range map[string]string{
		"crash n2":                          "kill b, start b",
		"restart all":                       "stop a, stop b, stop c, start a, start b, start c",
		"crash leader":                      "kill c, start c",
		"crash follower inflight=true":      "kill a, start a",
		"stop n1 kill=true; publish x":      "kill a, start a",
		"stop n3; stop n1; start n1; get 1": "stop c, stop a, start a, start c",
	} {
		cluster, trial := newFakeCluster(3), trialOf("stream replicas=3; publish x;"+steps)
		must.Do(cluster.servers().Play(t.Context(), []*target.Trial{trial}))
		if got := strings.Join(cluster.calls, ", "); got != want {
			t.Errorf("%s: got %s, want %s", steps, got, want)
		}
		wantOutcome(t, trial, "pass")
	}
}

func TestAFaultThatIsNotOfferedSkipsTheScenario(t *testing.T) {
	cluster, trial := newFakeCluster(1), trialOf("publish x; crash n1; restart n1")
	servers := cluster.servers()
	servers.Cluster = struct{ Cluster }{cluster}
	must.Do(servers.Play(t.Context(), []*target.Trial{trial}))
	if got := outcomeOf(trial); got != "skipped: needs "+string(CleanShutdowns) || cluster.connects != nil {
		t.Errorf("got %q after %d connections", got, len(cluster.connects))
	}
}

// idleFaults claims to make faults, and makes none.
type idleFaults struct{ *fakeCluster }

func (idleFaults) Pause(context.Context, int) error                         { return nil }
func (idleFaults) Resume(context.Context, int) error                        { return nil }
func (idleFaults) Link(context.Context, int, int, bool) error               { return nil }
func (idleFaults) Install(context.Context, int, int) error                  { return nil }
func (idleFaults) Damage(context.Context, int, js.Damage) ([]string, error) { return nil, nil }

func TestAFaultThatMissesIsInconclusive(t *testing.T) {
	for steps, want := range map[string]string{
		"pause n1":           "n1 went on answering",
		"partition n1":       "n1 still reaches n2",
		"stop n1; damage n1": "n1 has no block",
		"upgrade n1":         `n1 runs "2.9.0", not 2.10.0`,
	} {
		cluster, trial := newFakeCluster(3), trialOf("stream replicas=3; publish x;"+steps)
		servers := cluster.servers()
		if servers.Cluster = (idleFaults{cluster}); strings.HasPrefix(steps, "upgrade") {
			servers.releases = []string{"2.9.0", "2.10.0"}
		}
		must.Do(servers.Play(t.Context(), []*target.Trial{trial}))
		wantOutcome(t, trial, "inconclusive: "+want)
	}
}

func TestAShunnedReplicaIsLookedUp(t *testing.T) {
	cluster, trial := newFakeCluster(3), trialOf("stream replicas=3; publish x")
	toured := false
	cluster.intercept = func(request natswire.Op) (string, bool) {
		cluster.consumers, toured = 1, toured || strings.Contains(request.Subject, "STEPDOWN")
		return `{"error":{"code":404,"err_code":10037}}`, strings.Contains(string(request.Payload), `"seq":2`)
	}
	must.Do(cluster.servers().Play(t.Context(), []*target.Trial{trial}))
	if wantOutcome(t, trial, "inconclusive: replica a could not be read, since it never took the lead"); !toured {
		t.Error("the lead was not passed on")
	}
}

type forgottenStep struct{}

func (forgottenStep) Verb() string { return "forgotten" }

func TestAStepThatNobodyHandlesIsAnError(t *testing.T) {
	for _, next := range [][]conformance.Step{nil, {js.Crash{Node: "n1", Inflight: true}}} {
		cluster, trial := newFakeCluster(1), trialOf("publish x")
		trial.Scenario.Steps = slices.Concat(trial.Scenario.Steps, []conformance.Step{forgottenStep{}}, next)
		cluster.intercept = func(request natswire.Op) (string, bool) {
			if strings.Contains(request.Subject, "STEPDOWN") {
				t.Error("it was sent as a step-down")
			}
			return "", false
		}
		must.Do(cluster.servers().Play(t.Context(), []*target.Trial{trial}))
		wantOutcome(t, trial, `error: a fault in conform: no driver plays "forgotten"`)
	}
}

func TestServersThatRefuseConnectionsAreLost(t *testing.T) {
	cluster, trial := newFakeCluster(1), trialOf("publish x")
	cluster.down[0] = true
	if lost := cluster.servers().Play(t.Context(), []*target.Trial{trial}); !errors.Is(lost, errUnreachable) {
		t.Errorf("got %v", lost)
	}
	wantOutcome(t, trial, "error: the server stopped answering")
}

func TestTheRecordHoldsNoCredentials(t *testing.T) {
	const password = "correct-horse"
	cluster, trial := newFakeCluster(1), trialOf("publish x")
	var record bytes.Buffer
	end := trial.History.Record(&record, conformance.Origin{}, time.Now)
	servers := cluster.servers()
	servers.Login = func(_ context.Context, conn net.Conn, _ natswire.ServerInfo, options *natswire.ConnectOptions) (net.Conn, error) {
		options.Password = password
		return conn, nil
	}
	must.Do(end(servers.Play(t.Context(), []*target.Trial{trial})))
	if !strings.Contains(cluster.connects[0], password) || !strings.Contains(record.String(), "CONNECT") || strings.Contains(record.String(), password) {
		t.Errorf("the server got %s, and the record holds %q", cluster.connects[0], record.String())
	}
}
