//go:build unix

package child

import (
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/conform/conform/internal/must"
)

func TestOnlyAProgramThatEndsItselfHasCrashed(t *testing.T) {
	t.Parallel()
	for script, want := range map[string]string{
		"echo 'panic: no'; exit 2":           "crashed",
		"(echo 'panic: no') & exit 0":        "crashed",
		"echo '[1] [FTL] bad store'; exit 1": "crashed",
		"exit 1":                             "crashed",
		"ulimit -c 0; kill -SEGV $$":         "crashed",
		"exit 134":                           "crashed",
		"kill -KILL $$":                      "killed",
		"kill -TERM $$":                      "killed",
		"exit 137":                           "killed",
		"exit 124":                           "killed",
		"echo '[1] [INF] Server Exiting..'; exit 1":                   "killed",
		"echo 'SIGQUIT: quit'; seq 50; exit 2":                        "killed",
		"echo 'fatal error: runtime: out of memory'; seq 50; exit 2":  "neither",
		"echo 'panic: write x: no space left on device'; exit 2":      "neither",
		"echo '[1] [FTL] listen tcp: address already in use'; exit 1": "neither",
		"exit 0": "neither",
	} {
		death, got := must.Get(Start(exec.Command("sh", "-c", script))).Death(), "neither"
		if death.Crashed {
			got = "crashed"
		} else if death.Killed {
			got = "killed"
		}
		if got != want {
			t.Errorf("%s: got %s, want %s: %+v", script, got, want, death)
		}
	}
}

func TestAnEndThatWasAskedForIsADeathOnlyWithAPanic(t *testing.T) {
	t.Parallel()
	for words, isDeath := range map[string]bool{"goodbye": false, "panic: closed twice": true} {
		p := must.Get(Start(exec.Command("sh", "-c", `trap 'echo "$0"; exit 2' TERM; echo ready; while :; do sleep 0.05; done`, words)))
		must.See(t, "the trap", func() bool { return p.Output.Gist() == "ready" })
		p.Terminate()
		if death := p.Death(); isDeath != (death != nil) || isDeath && !slices.Equal(death.Lines, []string{words}) {
			t.Errorf("%s: got %+v", words, death)
		}
	}
}

func TestAServerThatOutlivesItsKillIsAnError(t *testing.T) {
	t.Parallel()
	port := must.Get(ClaimPort())
	defer port.Release()
	must.Do(port.AwaitClosed())
	listener := must.Get(net.Listen("tcp", port.Address))
	defer func() { _ = listener.Close() }()
	if err := port.AwaitClosed(); err == nil || !strings.Contains(err.Error(), "outlived its kill") {
		t.Errorf("got %v", err)
	}
}
