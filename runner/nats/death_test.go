//go:build unix

package nats_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/runner"
	"github.com/conform/conform/runner/nats"
)

func TestAPanicIsAFindingOfTheScenarioThatDidIt(t *testing.T) {
	t.Parallel()
	for steps, words := range map[string]string{
		"publish panic; publish a count=1000; crash n1": "panic: out of cheese",
		"publish poison; publish a count=100; crash n1": "panic: unreadable block",
	} {
		scenarios := written("publish a; crash n1", steps, "publish b; crash n1")
		report := runner.Run(t.Context(), []target.Target{must.Get(nats.Binary(standIn(t)))}, scenarios, runner.Options{RecordDir: t.TempDir()})
		wantVerdicts(t, report, conformance.Pass, conformance.Fail, conformance.Pass)
		found := report.Cases[1].Findings
		if len(found) != 1 || found[0].Rule != "jetstream/stays-alive" || found[0].Actual != words || !strings.Contains(fmt.Sprint(found[0].Frames), "standin_test.go") {
			t.Errorf("got %+v", found)
		}
		checked := must.Get(runner.Check(t.Context(), []string{report.Cases[1].RecordSource}, nil))
		if again := checked.Cases[0].Findings; fmt.Sprint(again) != fmt.Sprint(found) {
			t.Errorf("its record gives %+v", again)
		}
	}
}

func TestAKillOrAFullDiskIsNoFinding(t *testing.T) {
	t.Parallel()
	session := must.Get(runner.Open(t.Context(), must.Get(nats.Binary(standIn(t)))))
	defer func() { _ = session.Close() }()
	for steps, words := range map[string]string{
		"publish killed; publish a count=1000":              "killed from outside the kit (signal: killed)",
		"publish full; publish a count=100; expect seq=999": "no space left on device",
	} {
		outcome := must.Get(session.Play(t.Context(), written(steps), runner.Hooks{}))[0]
		if outcome.Verdict != conformance.Error || !outcome.Hindered || !strings.Contains(outcome.Reason, words) {
			t.Errorf("%s: got %+v", steps, outcome)
		}
	}
}

// The first case fails only if the kill reaches the server, and the second
// passes only if the server gets to shut down.
func TestAScriptCannotHideTheServerFromItsFaults(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux shows what has left a process group")
	}
	t.Parallel()
	for _, line := range []string{`timeout 100 %s "$@"`, `setsid %s "$@" >/dev/null 2>&1 &`} {
		script := filepath.Join(t.TempDir(), "wrap")
		// Written by another process, it cannot be busy in a child that this one forks.
		must.Do(exec.Command("sh", "-c", `printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0"`, script, fmt.Sprintf(line, standIn(t))).Run())
		wantVerdicts(t, run(t, must.Get(nats.Binary(script)), "bugs/crash-revives-evicted", "bugs/restart-keeps-evicted-away"), conformance.Fail, conformance.Pass)
	}
}
