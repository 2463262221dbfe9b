package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/conform/conform/internal/must"
)

// serversUnder counts the processes that work in a folder below dir.
func serversUnder(dir string) (count int) {
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	for _, link := range links {
		if folder, err := os.Readlink(link); err == nil && strings.HasPrefix(folder, dir) {
			count++
		}
	}
	return count
}

// signalMidRun waits until a cluster is up, and returns once conform has ended.
func signalMidRun(t *testing.T, signal os.Signal) (state *os.ProcessState, temporary, out string) {
	t.Helper()
	temporary, out = t.TempDir(), t.TempDir()
	command := exec.CommandContext(t.Context(), "conform", "run", "--run", "jetstream/election/every-node-in-turn", "--out", out)
	command.Env = append(os.Environ(), "TMPDIR="+temporary)
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	must.See(t, "three servers", func() bool { return serversUnder(temporary) == 3 })
	if err := command.Process.Signal(signal); err != nil {
		t.Fatal(err)
	}
	_ = command.Wait()
	return command.ProcessState, temporary, out
}

func TestInterruptKeepsResultsAndLeavesNothing(t *testing.T) {
	t.Parallel()
	state, temporary, out := signalMidRun(t, os.Interrupt)
	left, _ := os.ReadDir(temporary)
	if state.ExitCode() != int(exitInterrupted) || len(left) > 0 || serversUnder(temporary) > 0 {
		t.Errorf("%s, leaving %v and %d servers", state, left, serversUnder(temporary))
	}
	if report, err := os.ReadFile(filepath.Join(out, "report.json")); !strings.Contains(string(report), `"verdict": "pass"`) {
		t.Errorf("the reference's result is not in the report: %v\n%s", err, report)
	}
}

func TestServersDieWithTheKit(t *testing.T) {
	t.Parallel()
	_, temporary, _ := signalMidRun(t, os.Kill)
	must.See(t, "the servers exit", func() bool { return serversUnder(temporary) == 0 })
}
