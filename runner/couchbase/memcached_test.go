//go:build unix

package couchbase_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/runner"
	"github.com/conform/conform/runner/couchbase"
)

// memcachedAt also checks, when the test ends, that every process which has left
// a note beside the program is gone, and its folder too.
func memcachedAt(t *testing.T, path string, settings ...string) target.Target {
	t.Helper()
	t.Cleanup(func() {
		notes, _ := filepath.Glob(path + ".*")
		if len(notes) == 0 {
			t.Error("the program was never started")
		}
		for _, note := range notes {
			pid, _ := strconv.Atoi(filepath.Ext(note)[1:])
			dir, _ := os.ReadFile(note)
			if _, err := os.Stat(strings.TrimSpace(string(dir))); !errors.Is(err, fs.ErrNotExist) || syscall.Kill(pid, 0) == nil {
				t.Errorf("process %d or its folder %s is left", pid, dir)
			}
		}
	})
	engine, err := couchbase.Memcached(path, settings...)
	if err != nil {
		t.Fatal(err)
	}
	return engine
}

func standInMemcached(t *testing.T, name string, settings ...string) target.Target {
	t.Helper()
	self, err := os.Executable()
	path := filepath.Join(t.TempDir(), "memcached_"+name)
	if err := errors.Join(err, os.Symlink(self, path)); err != nil {
		t.Fatal(err)
	}
	return memcachedAt(t, path, settings...)
}

func TestAMemcachedOfEachDialectPasses(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"6.0", "7.6"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			report := run(t, standInMemcached(t, version, "chk_remover_stime: 2"), "dcp/purge/consumer-behind", "dcp/failover/nothing-lost", "dcp/cursor-drop/in-memory")
			if skipped := checkPassed(t, report); len(skipped) > 0 {
				t.Errorf("skipped: %v", skipped)
			}
			if got := report.Targets[0]; !strings.HasPrefix(got.Version, version+".") || strings.Join(got.Flags, " ") != "--server-setting chk_remover_stime=2" {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestAMemcachedWithTheRollbackLoopFailsItsRule(t *testing.T) {
	t.Parallel()
	report := run(t, standInMemcached(t, "7.0_dcp-ephemeral-rollback-loop"), "dcp/rollback-loop/{ephemeral,persistent}")
	if len(report.Cases) != 2 || !strings.Contains(describe(report.Cases[0]), "dcp/no-rollback-loop") || report.Cases[1].Verdict != conformance.Pass {
		t.Errorf("got %+v, %+v", report.Targets, report.Cases)
	}
}

// writeScript makes a program that leaves a note, as the stand-ins do.
func writeScript(t *testing.T, path, script string) {
	t.Helper()
	// Written by another process, it cannot be busy in a child that this one forks.
	write := exec.Command("sh", "-c", `cat > "$0" && chmod +x "$0"`, path)
	write.Stdin = strings.NewReader("#!/bin/sh\npwd > \"$0.$$\"\n" + script)
	if err := write.Run(); err != nil {
		t.Fatal(err)
	}
}

func TestAProgramThatIsNoMemcachedGetsOneMessageWithItsLastLines(t *testing.T) {
	t.Parallel()
	for script, want := range map[string]string{
		"echo one; echo no libfoo.so >&2; exit 127": "it exited by itself (exit status 127); its last lines:\n    one\n    no libfoo.so",
		"echo warming up; exec sleep 600":           "(it was not ready within 2s); its last lines:\n    warming up",
	} {
		path := filepath.Join(t.TempDir(), "memcached")
		writeScript(t, path, script)
		engine := memcachedAt(t, path)
		couchbase.AwaitStartFor(engine, 2*time.Second)
		if report := run(t, engine, "dcp/basics/empty-vbucket"); !strings.HasSuffix(report.Targets[0].Error, want) || len(report.Cases) > 0 {
			t.Errorf("%s: got %q and %d cases, want %q", script, report.Targets[0].Error, len(report.Cases), want)
		}
	}
}

func TestAMistypedSettingOfAMemcachedIsNamed(t *testing.T) {
	t.Parallel()
	report := run(t, standInMemcached(t, "7.0", "chk_remover_time=2"), "dcp/basics/empty-vbucket")
	if got := report.Targets[0].Error; !strings.Contains(got, `did you mean "chk_remover_stime"`) {
		t.Errorf("got %q", got)
	}
}

func setting(t *testing.T, keys ...string) (scenarios []*conformance.Scenario) {
	t.Helper()
	for _, key := range keys {
		scenarios = append(scenarios, must.Get(conformance.Parse("written.scn", []byte("protocol dcp\nset "+key+"\nstream\n"), runner.Protocols()...)))
	}
	return scenarios
}

func TestACrashOfAMemcachedIsAFindingOfTheScenarioThatDidIt(t *testing.T) {
	t.Parallel()
	session := must.Get(runner.Open(t.Context(), standInMemcached(t, "7.0")))
	outcomes, lost := session.Play(t.Context(), setting(t, "harmless", fatalKey), runner.Hooks{})
	if err := errors.Join(lost, session.Close()); err != nil || outcomes[0].Verdict != conformance.Pass {
		t.Errorf("got %+v, %v", outcomes[0], err)
	}
	if found := outcomes[1].Findings; len(found) != 1 || found[0].Rule != "dcp/stays-alive" || found[0].Actual != "CRITICAL caught an exception" {
		t.Errorf("got %+v", outcomes[1])
	}
}

func TestACrashThatNoScenarioRepeatsIsAFindingToo(t *testing.T) {
	t.Parallel()
	known := must.Get(conformance.ParseKnown("known.txt", []byte(`known target=couchbase rule=dcp/stays-alive says="did not rise" reason=listed`), runner.Protocols()...))
	// One after the other, so that each crash is met first on a shared process.
	engine := standInMemcached(t, "7.0")
	session := must.Get(runner.Open(t.Context(), engine))
	for _, key := range []string{onceKey, fatalKey} {
		must.Get(session.Play(t.Context(), setting(t, key), runner.Hooks{}))
	}
	if err := session.Close(); err == nil || !strings.HasSuffix(err.Error(), "what():  the seqno did not rise") {
		t.Errorf("beside a crash that has a culprit, got %v", err)
	}
	report := runner.Run(t.Context(), []target.Target{standInMemcached(t, "7.0")}, setting(t, onceKey), runner.Options{Known: known})
	if len(report.Cases) != 2 || report.Cases[0].Verdict != conformance.Pass || report.Cases[1].Verdict != conformance.Known || report.Targets[0].Error != "" {
		t.Errorf("got %+v, %+v", report.Cases, report.Targets)
	}
}

func TestAMemcachedThatIsKilledIsReplacedUntilItKeepsDying(t *testing.T) {
	t.Parallel()
	session := must.Get(runner.Open(t.Context(), standInMemcached(t, "7.0")))
	defer func() { _ = session.Close() }()
	for i, key := range []string{killedKey, "harmless", killedKey, killedKey, killedKey} {
		outcomes, lost := session.Play(t.Context(), setting(t, key), runner.Hooks{})
		const death = "(signal: killed); its last lines:\n    starting"
		switch outcome := outcomes[0]; {
		case i == 4 && lost != nil && strings.Contains(lost.Error(), death):
		case i < 4 && lost == nil && (key == killedKey && outcome.Hindered && strings.HasSuffix(outcome.Reason, death) || key != killedKey && outcome.Verdict == conformance.Pass):
		default:
			t.Fatalf("scenario %d: got %+v, %v", i, outcome, lost)
		}
	}
}

func TestAnInterruptedRunLeavesNoMemcached(t *testing.T) {
	t.Parallel()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	options := runner.Options{Progress: func(p runner.Progress) {
		if p.Done > 0 {
			interrupt()
		}
	}}
	report := runWith(ctx, t, standInMemcached(t, "7.0"), options, "dcp/rollback-loop/first-stream", "dcp/noop/*")
	if !report.Interrupted || report.Targets[0].Error != "" {
		t.Errorf("got %+v", report.Targets)
	}
}

func TestAnInterruptedBatchDoesNotWaitForItsBucketToGo(t *testing.T) {
	t.Parallel()
	engine := standInMemcached(t, "7.6")
	session := must.Get(runner.Open(t.Context(), engine))
	defer func() { _ = session.Close() }()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	interruptAtStream := func(frame conformance.Frame) {
		if strings.HasPrefix(mcbp.Describe(frame.Bytes), "STREAM_REQUEST") {
			interrupt()
		}
	}
	_, err := session.Play(ctx, setting(t, clingingKey), runner.Hooks{Trace: func(int) func(conformance.Frame) { return interruptAtStream }})
	var buckets []string
	for _, note := range must.Get(filepath.Glob(strings.TrimPrefix(engine.Name(), "memcached-bin:") + ".*")) {
		buckets = append(buckets, must.Get(filepath.Glob(filepath.Join(string(must.Get(os.ReadFile(note))), "data-*")))...)
	}
	if !errors.Is(err, context.Canceled) || len(buckets) == 0 {
		t.Errorf("got %v, with the buckets %v", err, buckets)
	}
}

func TestAVBucketThatAMemcachedLacksIsSkippedByPlan(t *testing.T) {
	t.Parallel()
	session := must.Get(runner.Open(t.Context(), standInMemcached(t, "7.0")))
	defer func() { _ = session.Close() }()
	for vbucket, want := range map[string]string{"1": "", "64": "needs vbucket 64; the bucket has 64"} {
		scenario := must.Get(conformance.Parse("", []byte("protocol dcp\nbucket vbucket="+vbucket+"\nstream\n"), runner.Protocols()...))
		if got := session.Plan(scenario).Skip; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// Its stream would wait for ever behind a later hold. The stand-in refuses it.
func TestNoReplicaIsKeptAfterAFailoverThatHadNothingToLose(t *testing.T) {
	t.Parallel()
	const steps = "protocol dcp\nfailover lose=1\nset k\nstream\n"
	session := must.Get(runner.Open(t.Context(), standInMemcached(t, "7.0")))
	outcomes, lost := session.Play(t.Context(), []*conformance.Scenario{must.Get(conformance.Parse("", []byte(steps), runner.Protocols()...))}, runner.Hooks{})
	if err := errors.Join(lost, session.Close()); err != nil || outcomes[0].Verdict != conformance.Pass {
		t.Errorf("got %+v, %v", outcomes[0], err)
	}
}

func TestCursorsAreDroppedInABucketThatCountsNoMemory(t *testing.T) {
	t.Parallel()
	const steps = "protocol dcp\nset " + driftingKey + "\nconnect buffer=1\nstream\nstall\nset k count=3\ndrop-cursors\n"
	session := must.Get(runner.Open(t.Context(), standInMemcached(t, "6.0")))
	outcomes, lost := session.Play(t.Context(), []*conformance.Scenario{must.Get(conformance.Parse("", []byte(steps), runner.Protocols()...))}, runner.Hooks{})
	if err := errors.Join(lost, session.Close()); err != nil || outcomes[0].Verdict != conformance.Pass {
		t.Errorf("got %+v, %v", outcomes[0], err)
	}
}

// CONFORM_MEMCACHED lists real builds, as PATH lists folders.
func TestARealMemcachedFailsOnlyAsIsKnown(t *testing.T) {
	paths := filepath.SplitList(os.Getenv("CONFORM_MEMCACHED"))
	if len(paths) == 0 {
		t.Skip("CONFORM_MEMCACHED names no build of kv_engine")
	}
	known, err := fixtures.Known()
	for _, path := range paths {
		engine, failure := couchbase.Memcached(path)
		if err := errors.Join(err, failure); err != nil {
			t.Fatal(err)
		}
		report := runWith(t.Context(), t, engine, runner.Options{Known: known}, "dcp/**", "memcached-frames/**")
		for i := range report.Cases {
			if report.Cases[i].Verdict == conformance.Known {
				report.Cases[i].Verdict = conformance.Pass
			}
		}
		checkPassed(t, report)
	}
}
