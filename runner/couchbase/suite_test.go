package couchbase_test

import (
	"bytes"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/reference"
	"github.com/conform/conform/runner"
	"github.com/conform/conform/runner/couchbase"
	"github.com/conform/conform/runner/target"
)

var full = flag.Bool("full", false, "play every case on every kind of cluster, which takes minutes")

// TestMain lifts the limit on parallel tests, since these mostly wait.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "12")
	os.Exit(m.Run())
}

func TestCasesPassOrAreSkippedWithAReason(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]struct {
		server reference.Options
		// The sample must pass. Each case in skips must name what it needs.
		sample []string
		skips  map[string]string
	}{
		"three nodes": {
			server: reference.Options{Nodes: 3},
			sample: []string{
				"dcp/{rollback-loop,collections,cursor-drop,purge}/*", "xdcr/lost-cr/{either-write,plain-mode}", "xdcr/faults/{lost-*,temporary-errors}",
				"xdcr/backfill/added-mapping", "xdcr/mapping/repaired", "xdcr/versioning/no-echo", "xdcr/filters/expression-changed-while-paused",
			},
			skips: map[string]string{
				"dcp/purge/between-request-and-backfill": "backfills are held",
				"dcp/collections/id-boundaries":          "cluster manager",
				"dcp/collections/modified":               "cluster manager",
			},
		},
		"one slow node": {
			server: reference.Options{SlowStart: time.Second},
			sample: []string{"dcp/rollback-loop/persistent", "xdcr/documents/metadata"},
			skips:  map[string]string{"xdcr/backfill/stale-peer-two-nodes": "2 data nodes"},
		},
		"TLS": {
			server: reference.Options{Nodes: 2, TLS: true},
			sample: []string{"dcp/rollback-loop/ephemeral", "xdcr/lost-cr/winner-first"},
			skips:  map[string]string{"xdcr/lost-cr/either-write": "couchbases://"},
		},
		"7.2": {
			server: reference.Options{Nodes: 2, Version: "7.2"},
			sample: []string{"dcp/rollback-loop/ephemeral", "xdcr/checkpoints/pause-stops-writes"},
			skips:  map[string]string{"xdcr/versioning/no-echo": "7.6.6", "dcp/missed-stream-end/all-conditions": "backfill buffer"},
		},
		"7.0": {
			server: reference.Options{Version: "7.0"},
			sample: []string{"dcp/collections/filter-in-backfill"},
		},
		"5.5": {
			server: reference.Options{Version: "5.5"},
			sample: []string{"dcp/purge/consumer-behind", "dcp/cursor-drop/in-memory"},
			skips:  map[string]string{"dcp/rollback-loop/ephemeral": "collections", "xdcr/documents/metadata": "7.1"},
		},
		"Community 7.2": {
			server: reference.Options{Version: "7.2", Community: true},
			sample: []string{"xdcr/documents/existing"},
			skips:  map[string]string{"xdcr/filters/binary": "Enterprise"},
		},
		"Community 8.0": {
			server: reference.Options{Community: true},
			sample: []string{"dcp/rollback-loop/ephemeral"},
			skips:  map[string]string{"xdcr/documents/existing": "Enterprise"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			globs := kind.sample
			for name := range kind.skips {
				globs = append(globs, name)
			}
			if *full {
				globs = []string{"dcp/**", "xdcr/**"}
			}
			s := serve(t, kind.server)
			defer s.remember()()
			options := s.options()
			options.AllowClusterChanges = true
			skipped := checkPassed(t, run(t, newTarget(t, options), globs...))
			for name, need := range kind.skips {
				if !strings.Contains(skipped[name], need) {
					t.Errorf("%s was skipped for %q, want a mention of %q", name, skipped[name], need)
				}
			}
			for _, scenario := range scenarios(t, kind.sample...) {
				if reason := skipped[scenario.Name]; reason != "" && kind.skips[scenario.Name] == "" {
					t.Errorf("%s was skipped: %s", scenario.Name, reason)
				}
			}
		})
	}
}

func TestXDCRRunsBetweenTwoClusters(t *testing.T) {
	t.Parallel()
	local, remote := serve(t, reference.Options{}), serve(t, reference.Options{Nodes: 2})
	defer local.remember()()
	defer remote.remember()()
	options := local.options()
	options.Remote, options.AllowClusterChanges = remote.CouchbaseURL, true
	if skipped := checkPassed(t, run(t, newTarget(t, options), "xdcr/lost-cr/either-write", "xdcr/versioning/converges")); len(skipped) > 0 {
		t.Errorf("skipped: %v", skipped)
	}
}

func TestEachHeadlineBugFailsItsRule(t *testing.T) {
	t.Parallel()
	for _, bug := range []struct {
		name, version, scenario, rule string
		proxy, race, stalls           bool
	}{
		{name: "dcp-ephemeral-rollback-loop", version: "8.0", scenario: "dcp/rollback-loop/ephemeral", rule: "dcp/no-rollback-loop"},
		{name: "dcp-ephemeral-rollback-loop", version: "7.2", scenario: "dcp/rollback-loop/ephemeral", rule: "dcp/no-rollback-loop"},
		{name: "dcp-missed-stream-end", version: "5.5", scenario: "dcp/missed-stream-end/stock-server", rule: "dcp/stream-end-arrives", stalls: true},
		{name: "xdcr-lost-cr-event", version: "8.0", scenario: "xdcr/lost-cr/locked-deletion", rule: "xdcr/every-event-settles", proxy: true, stalls: true},
		{name: "xdcr-stale-peer-backfill", version: "8.0", scenario: "xdcr/backfill/stale-peer-filter-left-on", rule: "xdcr/no-needless-backfill", proxy: true},
	} {
		t.Run(bug.name+" on "+bug.version, func(t *testing.T) {
			t.Parallel()
			s := serve(t, reference.Options{Bugs: []string{bug.name}, Version: bug.version})
			defer s.remember()()
			options := s.options()
			options.AllowClusterChanges = bug.proxy
			live := newTarget(t, options)
			if bug.stalls {
				couchbase.GiveUpAfter(live, 6*time.Second)
			}
			if strings.HasSuffix(bug.scenario, "stock-server") {
				// Each attempt writes 26 MiB.
				live = once{live}
			}
			report := run(t, live, bug.scenario)
			if len(report.Cases) != 1 {
				t.Fatal(report.Targets[0].Error)
			}
			c := report.Cases[0]
			if !slices.ContainsFunc(c.Findings, func(f conformance.Finding) bool { return f.Rule == bug.rule }) {
				t.Errorf("want %s to fail; got %s", bug.rule, describe(c))
			}
			if bug.race && (c.Raced == nil || c.Raced.Tries < 2 || c.Raced.Hits == 0) {
				t.Errorf("the race's hit rate is %+v", c.Raced)
			}
		})
	}
}

func TestAProvocationWithoutProofIsInconclusive(t *testing.T) {
	t.Parallel()
	s := serve(t, reference.Options{})
	live := newTarget(t, s.options())
	couchbase.AwaitProofsFor(live, time.Second)
	// With no flow control the stream does not lag, and so keeps its cursor.
	scenario := s.parse("protocol dcp\nset k\nstream\nstall\ndrop-cursors\n")
	report := runner.Run(t.Context(), []target.Target{live}, []*conformance.Scenario{scenario}, runner.Options{})
	if len(report.Cases) != 1 || report.Cases[0].Verdict != conformance.Inconclusive || !strings.Contains(report.Cases[0].Reason, "no stream lost its cursor") {
		t.Errorf("got %+v, %+v", report.Targets, report.Cases)
	}
}

// Over TLS the password itself is sent, as SASL PLAIN.
func TestACaptureHoldsNoPassword(t *testing.T) {
	t.Parallel()
	s := serve(t, reference.Options{Bugs: []string{"dcp-ephemeral-rollback-loop"}, TLS: true})
	report := runWith(t.Context(), t, newTarget(t, s.options()), runner.Options{CaptureDir: t.TempDir()}, "dcp/rollback-loop/ephemeral")
	if len(report.Cases) != 1 {
		t.Fatal(report.Targets[0].Error)
	}
	capture, err := os.ReadFile(report.Cases[0].CaptureSource)
	if err != nil {
		t.Fatalf("%v; %s", err, describe(report.Cases[0]))
	}
	if !bytes.Contains(capture, []byte("PLAIN")) || bytes.Contains(capture, []byte(passwordStart)) {
		t.Error("want the capture to hold the login, without its password")
	}
}
