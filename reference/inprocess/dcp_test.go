package inprocess

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	driver "github.com/conform/conform/driver/dcp"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/bucket"
	"github.com/conform/conform/reference/internal/knobs"
	"github.com/conform/conform/reference/internal/switches"
)

// dcpTrial plays a scenario on a site that a test may alter.
type dcpTrial struct {
	version bucket.Version
	bugs    []string
	alter   func(site *driver.Site, vbucket soleVBucket)
	trace   func(conformance.Frame)
}

func (d dcpTrial) play(t *testing.T, scenario *conformance.Scenario) (*conformance.History, error) {
	t.Helper()
	bugs, err := switches.Find(d.bugs)
	if err != nil {
		t.Fatal(err)
	}
	site, err := dcpSite(wire.NewSim(), knobs.New(bugs, 0, nil), d.version, dcp.BucketOf(scenario))
	if err != nil {
		t.Fatal(err)
	}
	if d.alter != nil {
		d.alter(&site, site.Target.(soleVBucket))
	}
	history := conformance.NewHistory(scenario, d.trace)
	return history, driver.Play(t.Context(), site, scenario, history)
}

func (d dcpTrial) judge(t *testing.T, scenario *conformance.Scenario) conformance.Judgement {
	t.Helper()
	history, err := d.play(t, scenario)
	if err != nil {
		t.Fatalf("%s: %v", scenario.Name, err)
	}
	return history.Judge(nil)
}

func dcpScenarios(t *testing.T, prefix string) []*conformance.Scenario {
	t.Helper()
	all, err := fixtures.Scenarios()
	chosen := slices.DeleteFunc(all, func(s *conformance.Scenario) bool { return !strings.HasPrefix(s.Name, "dcp/"+prefix) })
	if len(chosen) == 0 {
		t.Fatalf("no scenario starts with %q: %v", prefix, err)
	}
	return chosen
}

func wantBroken(t *testing.T, what any, judgement conformance.Judgement, rule string) {
	t.Helper()
	if len(judgement.Findings) != 1 || judgement.Findings[0].Rule != rule {
		t.Errorf("%v: want only %s broken, got %+v", what, rule, judgement)
	}
}

var dcpVersions = []bucket.Version{bucket.V55, bucket.V65, bucket.V70, bucket.V71, bucket.V72, bucket.V76, bucket.V80}

func TestDCPSuitePassesUnderEveryProfile(t *testing.T) {
	for _, scenario := range dcpScenarios(t, "") {
		if strings.Contains(scenario.Name, "stock-server") {
			// They write 26 MiB, and add nothing that depends on the version.
			continue
		}
		newest, err := dcpTrial{version: bucket.Newest}.play(t, scenario)
		if err != nil {
			t.Fatal(err)
		}
		for _, version := range dcpVersions {
			want := conformance.Skipped
			if (dcp.Profile(version.String()) | dcp.Provocations).Has(dcp.Needs(scenario)) {
				want = conformance.Pass
			}
			history, err := dcpTrial{version: version}.play(t, scenario)
			if judgement := history.Judge(newest); err != nil || judgement.Verdict != want {
				t.Errorf("%s on %v: want %s, got %v %+v", scenario.Name, version, want, err, judgement)
			}
		}
	}
}

func TestNoProfileExcusesAHeadlineBug(t *testing.T) {
	loop, missedEnd := dcpScenarios(t, "rollback-loop/ephemeral")[0], dcpScenarios(t, "missed-stream-end/all-conditions")[0]
	for _, version := range dcpVersions {
		trial := dcpTrial{version: version, bugs: []string{"dcp-ephemeral-rollback-loop", "dcp-missed-stream-end"}}
		wantBroken(t, version, trial.judge(t, missedEnd), "dcp/stream-end-arrives")
		if dcp.Profile(version.String()).Has(dcp.Collections) {
			wantBroken(t, version, trial.judge(t, loop), "dcp/no-rollback-loop")
		}
	}
}

func TestAMissedStreamEndIsShownWithItsCause(t *testing.T) {
	trial := dcpTrial{version: bucket.Newest, bugs: []string{"dcp-missed-stream-end"}}
	shown := fmt.Sprint(trial.judge(t, dcpScenarios(t, "missed-stream-end/all-conditions")[0]).Findings)
	for _, want := range []string{"STREAM_REQUEST vb=258 start=0 end=10", "dropped the cursors", "MUTATION vb=258 seqno=11", "NOOP -> ok"} {
		if !strings.Contains(shown, want) {
			t.Errorf("%q is not in %s", want, shown)
		}
	}
}

// redialed opens each connection's session through a function.
type redialed struct {
	soleVBucket
	open func() wire.Session
}

func (r redialed) Dial(context.Context) (net.Conn, error) { return r.sim.Dial(r.open()), nil }

func TestCredentialsAreNotRecorded(t *testing.T) {
	for _, plain := range []bool{false, true} {
		var recorded []byte
		exchanges := 0
		trial := dcpTrial{
			version: bucket.Newest,
			alter: func(site *driver.Site, vbucket soleVBucket) {
				site.Target = redialed{vbucket, vbucket.node.Accept}
				site.Login.Username, site.Login.Password, site.Login.Plain = bucket.Administrator, bucket.DefaultPassword, plain
			},
			trace: func(frame conformance.Frame) {
				recorded = append(recorded, frame.Bytes...)
				if decoded, _ := mcbp.Decode(frame.Bytes); decoded.Opcode == memd.CmdSASLAuth || decoded.Opcode == memd.CmdSASLStep {
					if exchanges++; len(decoded.Value) > 0 {
						t.Errorf("a SASL frame was recorded with the value %q", decoded.Value)
					}
				}
			},
		}
		if judgement := trial.judge(t, dcpScenarios(t, "basics/empty-vbucket")[0]); judgement.Verdict != conformance.Pass || exchanges == 0 {
			t.Errorf("plain=%t: %d SASL frames, %+v", plain, exchanges, judgement)
		}
		for _, secret := range []string{bucket.Administrator, bucket.DefaultPassword, base64.StdEncoding.EncodeToString([]byte(bucket.DefaultPassword))} {
			if bytes.Contains(recorded, []byte(secret)) {
				t.Errorf("plain=%t: %q was recorded", plain, secret)
			}
		}
	}
}

// idle accepts every fault and does nothing.
type idle struct{ soleVBucket }

func (idle) Evict(context.Context) error       { return nil }
func (idle) Purge(context.Context) error       { return nil }
func (idle) DropCursors(context.Context) error { return nil }

func TestAFaultWithoutProofIsInconclusive(t *testing.T) {
	trial := dcpTrial{version: bucket.Newest, alter: func(site *driver.Site, vbucket soleVBucket) { site.Target = idle{vbucket} }}
	for steps, reason := range map[string]string{
		"set k count=3\nevict":                 "disk marker",
		"set k\ndelete k\nset j\npurge":        "purge_seqno did not reach",
		"stream\ndrop-cursors":                 "no stream lost its cursor",
		"stream\ndrop-cursors during=backfill": "no stream was backfilling",
	} {
		judgement := trial.judge(t, parseDCP(t, steps))
		if judgement.Verdict != conformance.Inconclusive || !strings.Contains(judgement.Reason, reason) {
			t.Errorf("%q: %+v", steps, judgement)
		}
	}
}

func parseDCP(t *testing.T, steps string) *conformance.Scenario {
	t.Helper()
	scenario, err := conformance.Parse(t.Name(), []byte("protocol dcp\n"+steps), dcp.Protocol)
	if err != nil {
		t.Fatal(err)
	}
	return scenario
}
