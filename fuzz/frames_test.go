package fuzz_test

import (
	"net"
	"strings"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference"
	"github.com/conform/conform/runner"
)

func TestFrameBugsAreFoundShrunkAndReplayed(t *testing.T) {
	if testing.Short() {
		t.Skip("it plays thousands of scenarios")
	}
	for _, bug := range reference.Bugs() {
		if !strings.Contains(bug.Rule, "-frames/") {
			continue
		}
		t.Run(bug.ID, func(t *testing.T) {
			options := fuzz.Options{Frames: true, Rules: []string{bug.Rule}, Seed: 1, Count: 20_000, MaxFindings: 1}
			report := run(t, newTarget(t, "reference", bug.ID), options)
			if len(report.Cases) != 1 {
				t.Fatalf("no finding in %d scenarios", report.Fuzz.Scenarios)
			}
			scenario := saved(t, report.Cases[0])
			if len(scenario.Steps) > 2 {
				t.Errorf("not shrunk:\n%s", scenario)
			}
			for want, on := range map[conformance.Verdict]target.Target{conformance.Fail: newTarget(t, "reference", bug.ID), conformance.Pass: newTarget(t, "reference")} {
				if got := runner.Run(t.Context(), []target.Target{on}, []*conformance.Scenario{scenario}, runner.Options{}).Cases[0]; got.Verdict != want {
					t.Errorf("got %s, want %s:\n%s", got.Verdict, want, scenario)
				}
			}
		})
	}
}

func TestTheReferenceWithstandsFrames(t *testing.T) {
	report := run(t, newTarget(t, "reference"), fuzz.Options{Frames: true, Seed: 1, Count: 1500})
	for _, c := range report.Cases {
		t.Errorf("%s %v\n%s", c.Reason, c.Findings, c.Scenario)
	}
	if len(report.Fuzz.Rules) != len(report.Rules) {
		t.Errorf("of %d rules, only %q were exercised", len(report.Rules), report.Fuzz.Rules)
	}
}

func TestFramesAreFuzzedOnlyWhenAskedFor(t *testing.T) {
	if _, err := fuzz.Run(t.Context(), newTarget(t, "reference"), fuzz.Options{Protocols: []string{"nats-frames"}, Count: 1}); err == nil {
		t.Error("nats-frames was fuzzed without Frames")
	}
	report := run(t, newTarget(t, "reference"), fuzz.Options{Frames: true, Protocols: []string{"dcp"}, Count: 1})
	for _, rule := range report.Rules {
		if !strings.HasPrefix(rule.ID, "memcached-frames/") {
			t.Errorf("the port of dcp has no rule %s", rule.ID)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serveForFrames(t *testing.T) *reference.Server {
	served, err := reference.Serve(reference.Options{VBuckets: 8})
	check(t, err)
	t.Cleanup(served.Close)
	for _, variable := range []string{"CB_USERNAME", "NATS_USER"} {
		t.Setenv(variable, served.Username)
	}
	for _, variable := range []string{"CB_PASSWORD", "NATS_PASSWORD"} {
		t.Setenv(variable, served.Password)
	}
	return served
}

// fuzzShared shows that a running server is refused without consent, then fuzzes it.
func fuzzShared(t *testing.T, url string) {
	options := fuzz.Options{Frames: true, Seed: 1, Count: 16}
	if _, err := fuzz.Run(t.Context(), newTarget(t, url), options); err == nil || !strings.Contains(err.Error(), "--allow-malformed") {
		t.Fatalf("without consent: got %v", err)
	}
	on, err := runner.NewTarget(url, runner.TargetOptions{AllowMalformed: true})
	check(t, err)
	if report := run(t, on, options); report.Fuzz.Scenarios != options.Count || len(report.Cases) > 0 || report.Targets[0].Error != "" {
		t.Fatalf("with consent: %d scenarios, %v, %s", report.Fuzz.Scenarios, report.Cases, report.Targets[0].Error)
	}
}

func TestFramesLeaveOtherStreamsAlone(t *testing.T) {
	served := serveForFrames(t)
	conn, err := natsgo.Connect(served.NATSURL, natsgo.UserInfo(served.Username, served.Password), natsgo.Timeout(time.Minute))
	check(t, err)
	defer conn.Close()
	js, err := conn.JetStream(natsgo.MaxWait(time.Minute))
	check(t, err)
	_, err = js.AddStream(&natsgo.StreamConfig{Name: "ORDERS", Subjects: []string{"*"}})
	check(t, err)
	_, err = js.Publish("a", nil)
	check(t, err)

	fuzzShared(t, served.NATSURL)

	streams := 0
	for info := range js.StreamsInfo() {
		if streams++; info.Config.Name != "ORDERS" || info.State.Msgs != 1 || info.State.LastSeq != 1 {
			t.Errorf("stream %s holds %+v", info.Config.Name, info.State)
		}
	}
	if streams != 1 {
		t.Errorf("%d streams are left", streams)
	}
}

func TestFramesLeaveOtherBucketsAlone(t *testing.T) {
	served := serveForFrames(t)
	conn, err := net.Dial("tcp", served.KVAddresses[0])
	check(t, err)
	client := kv.New(conn, kv.Options{Clock: wire.RealTime{}, Timeout: time.Minute})
	defer client.Close()
	check(t, client.Open(t.Context(), kv.Login{Username: served.Username, Password: served.Password, Bucket: "default"}))
	// The hostile client uses this key and vbucket too.
	at := kv.Address{Key: "a"}
	written, err := client.Set(t.Context(), at, mcbp.Store{}, []byte("{}"))
	check(t, err)

	fuzzShared(t, served.CouchbaseURL)

	read, err := client.Get(t.Context(), at)
	if check(t, err); read.CAS != written.CAS {
		t.Errorf("the document changed: %s", mcbp.Describe(read.Raw))
	}
}
