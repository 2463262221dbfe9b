//go:build unix

package nats_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/unsynced"
	"github.com/conform/conform/runner"
	"github.com/conform/conform/runner/nats"
)

func needPowerLoss(t *testing.T) {
	t.Helper()
	if err := unsynced.Unavailable(); err != nil {
		t.Skip(err)
	}
}

func TestALoneServerLosesWhatItHasNotSynced(t *testing.T) {
	t.Parallel()
	needPowerLoss(t)
	const steps = "publish a count=2; sync; publish a; power-loss n1; expect messages="
	wantVerdicts(t, play(t, must.Get(nats.Linked()), steps+"1,2"), conformance.Pass)
	wantVerdicts(t, play(t, must.Get(nats.Linked("sync_interval: always")), steps+"1,2,3"), conformance.Pass)
}

func TestTwoProgramsAreAnUpgrade(t *testing.T) {
	t.Parallel()
	first, second := standIn(t), standIn(t)
	starts := func(program string) int { return len(must.Get(filepath.Glob(program + ".*"))) }
	// Opening the target starts each once.
	for _, test := range []struct {
		steps         string
		first, second int
	}{{"publish a", 2, 2}, {"publish a; crash n1; restart n1", 2, 3}, {"publish a; crash n1; upgrade n1; downgrade n1", 4, 2}} {
		before := [2]int{starts(first), starts(second)}
		report := play(t, must.Get(nats.Binary(filepath.Dir(first)+"/../"+filepath.Base(filepath.Dir(first))+"/"+standInName+".."+second)), test.steps)
		wantVerdicts(t, report, conformance.Pass)
		if got, want := [2]int{starts(first) - before[0], starts(second) - before[1]}, [2]int{test.first, test.second}; got != want {
			t.Errorf("%s: the programs were started %v times, want %v", test.steps, got, want)
		}
	}
	if report := play(t, must.Get(nats.Binary(first)), "upgrade n1"); !strings.Contains(report.Cases[0].Reason, "needs two releases: name both") {
		t.Errorf("got %s", report.Cases[0].Explain())
	}
}

func TestAnInterruptAmidFaultsLeavesNothing(t *testing.T) {
	needPowerLoss(t)
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	session := must.Get(runner.Open(ctx, must.Get(nats.Linked())))
	_, err := session.Play(ctx, written("stream replicas=3; publish a async=true; sync; partition n1; pause n2; publish last via=n1; wait 1m"), tracing(func(frame conformance.Frame) {
		if bytes.Contains(frame.Bytes, []byte(".last ")) {
			interrupt()
		}
	}))
	if left := must.Get(os.ReadDir(folder)); !errors.Is(err, context.Canceled) || session.Close() != nil || len(left) > 0 {
		t.Errorf("the error is %v, and %v is left", err, left)
	}
	for _, link := range must.Get(filepath.Glob("/proc/*/cwd")) {
		if home, _ := os.Readlink(link); strings.HasPrefix(home, folder) {
			t.Errorf("%s still runs", filepath.Dir(link))
		}
	}
}
