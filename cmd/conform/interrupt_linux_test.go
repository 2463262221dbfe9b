package main

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/results"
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

func TestASecondInterruptGivesUpOnAHungCluster(t *testing.T) {
	t.Parallel()
	readyFile, out := filepath.Join(t.TempDir(), "ready.json"), t.TempDir()
	serve := exec.CommandContext(t.Context(), "conform", "serve", "--vbuckets", "8", "--password", "word", "--ready-file", readyFile)
	must.Do(serve.Start())
	defer func() { _, _ = serve.Process.Kill(), serve.Wait() }()
	var ready struct{ Couchbase, Management string }
	must.See(t, "the server", func() bool {
		content, err := os.ReadFile(readyFile)
		return err == nil && json.Unmarshal(content, &ready) == nil
	})

	var stderr strings.Builder
	run := exec.CommandContext(t.Context(), "conform", "run", "--target", ready.Couchbase, "--run", "xdcr/documents", "--out", out)
	run.Env, run.Stderr = append(os.Environ(), "CB_USERNAME=Administrator", "CB_PASSWORD=word"), &stderr
	must.Do(run.Start())
	buckets := must.Get(http.NewRequestWithContext(t.Context(), http.MethodGet, ready.Management+"/pools/default/buckets", nil))
	buckets.SetBasicAuth("Administrator", "word")
	must.See(t, "a bucket of the kit's", func() bool {
		reply, err := http.DefaultClient.Do(buckets)
		must.Do(err)
		defer func() { _ = reply.Body.Close() }()
		return strings.Contains(string(must.Get(io.ReadAll(reply.Body))), `"conform-`)
	})
	must.Do(serve.Process.Signal(syscall.SIGSTOP))
	must.Do(run.Process.Signal(os.Interrupt))
	time.Sleep(8 * signalEcho)
	must.Do(run.Process.Signal(syscall.SIGTERM))
	_ = run.Wait()
	if said := stderr.String(); run.ProcessState.ExitCode() != int(exitInterrupted) || !strings.Contains(said, "cleaning up was interrupted") || !strings.Contains(said, "conform clean --target") {
		t.Errorf("%s, saying %s", run.ProcessState, said)
	}
	if !must.Get(results.Read(out)).Interrupted {
		t.Error("the report does not say that it was interrupted")
	}
}
