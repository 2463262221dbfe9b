//go:build unix

package couchbase_test

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/runner"
	"github.com/conform/conform/runner/couchbase"
)

// goxdcrAt also checks, when the test ends, how many processes have left a note
// beside the program, and that all of them are gone.
func goxdcrAt(t *testing.T, path string, processes int, settings ...string) target.Target {
	t.Helper()
	t.Cleanup(func() {
		notes, _ := filepath.Glob(path + ".*")
		if len(notes) != processes {
			t.Errorf("%d processes were started, want %d", len(notes), processes)
		}
		for _, note := range notes {
			if pid, _ := strconv.Atoi(filepath.Ext(note)[1:]); syscall.Kill(pid, 0) == nil {
				t.Errorf("process %d is left", pid)
			}
		}
	})
	replicator := must.Get(couchbase.Goxdcr(path, settings...))
	couchbase.Hurry(replicator)
	return replicator
}

func standInGoxdcr(t *testing.T, marks, processes int, settings ...string) target.Target {
	t.Helper()
	path := filepath.Join(t.TempDir(), "goxdcr_"+strconv.Itoa(marks))
	must.Do(os.Symlink(must.Get(os.Executable()), path))
	return goxdcrAt(t, path, processes, settings...)
}

func xdcrScenario(steps string) []*conformance.Scenario {
	return []*conformance.Scenario{must.Get(conformance.Parse("written.scn", []byte("protocol xdcr\n"+steps), runner.Protocols()...))}
}

func TestAGoxdcrIsRestartedAndFailedOver(t *testing.T) {
	t.Parallel()
	// One is examined, three are the nodes, and one follows the restart.
	replicator := standInGoxdcr(t, 5, 5, "preReplicateVBMasterCheck: false")
	report := runner.Run(t.Context(), []target.Target{replicator}, xdcrScenario(`buckets nodes=3
		set a count=9
		replicate
		settle
		restart owner=a-1
		failover owner=a-2
		set b count=9
		settle
		expect b count=9`), runner.Options{})
	checkPassed(t, report)
	if got := report.Targets[0]; got.Product != "couchbase" || got.Version != "8.0.0" || strings.Join(got.Flags, " ") != "--server-setting preReplicateVBMasterCheck=false" {
		t.Errorf("got %+v", got)
	}
}

func TestAGoxdcrThatDropsDeletionsFails(t *testing.T) {
	t.Parallel()
	replicator := standInGoxdcr(t, 5, 2)
	couchbase.GiveUpAfter(replicator, time.Second)
	report := runner.Run(t.Context(), []target.Target{replicator}, xdcrScenario("set k\ndelete k\n"), runner.Options{})
	if len(report.Cases) != 1 || report.Cases[0].Verdict != conformance.Fail || !strings.Contains(describe(report.Cases[0]), "xdcr/latest-version-arrives") {
		t.Errorf("got %+v, %+v", report.Targets, report.Cases)
	}
}

func TestAGoxdcrIsDatedByItsSettings(t *testing.T) {
	t.Parallel()
	versioned := xdcrScenario("buckets versioning=true\nset k\n")[0]
	for marks, want := range []string{"older than Couchbase Server 7.6.0", "7.6.0, versioned", "7.6.2, needs cross-cluster versioning", "7.6.4, versioned", "7.6.6, versioned"} {
		session, err := runner.Open(t.Context(), standInGoxdcr(t, marks, 1))
		var got string
		switch {
		case err != nil:
			got = err.Error()
		case session.Plan(versioned).Skip != "":
			got = session.Info().Version + ", " + session.Plan(versioned).Skip
		default:
			got = session.Info().Version + ", versioned"
		}
		if !strings.Contains(got, want) {
			t.Errorf("with %d marks: got %q, want %q", marks, got, want)
		}
	}
}

func TestVectorsOfOtherBucketsNeedTheReleasedFormat(t *testing.T) {
	t.Parallel()
	foreign := xdcrScenario("set k xattrs=vector\n")[0]
	for marks, skipped := range map[int]bool{3: true, 4: false} {
		session, err := runner.Open(t.Context(), standInGoxdcr(t, marks, 1))
		if err != nil {
			t.Fatal(err)
		}
		if why := session.Plan(foreign).Skip; strings.Contains(why, "format of 7.6.6") != skipped {
			t.Errorf("%s: the reason to skip is %q", session.Info().Version, why)
		}
	}
}

func TestABadSettingOfAGoxdcrIsNamed(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string]string{"filterBinary=true": "the kit makes itself", "checkpointInterval=600": "the kit makes itself", "pull off": "NAME=VALUE"} {
		if _, err := couchbase.Goxdcr("goxdcr", setting); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", setting, err, want)
		}
	}
	report := run(t, standInGoxdcr(t, 5, 1, "preReplicateVbMasterCheck=false"), "xdcr/documents/existing")
	if got := report.Targets[0].Error; !strings.Contains(got, `did you mean "preReplicateVBMasterCheck"`) {
		t.Errorf("got %q", got)
	}
}

func TestAProgramThatIsNoGoxdcrGetsOneMessageWithItsLastLines(t *testing.T) {
	t.Parallel()
	for script, want := range map[string]string{
		"echo one; echo no libfoo.so >&2; exit 127": "the program exited by itself (exit status 127); its last lines:\n    one\n    no libfoo.so",
		"echo warming up; exec sleep 600":           "the program did not answer as goxdcr does within 2s; its last lines:\n    warming up",
	} {
		path := filepath.Join(t.TempDir(), "goxdcr")
		writeScript(t, path, script)
		replicator := goxdcrAt(t, path, 1)
		couchbase.AwaitStartFor(replicator, 2*time.Second)
		if report := run(t, replicator, "xdcr/documents/*"); report.Targets[0].Error != want || len(report.Cases) > 0 {
			t.Errorf("%s: got %q and %d cases, want %q", script, report.Targets[0].Error, len(report.Cases), want)
		}
	}
}

func TestAGoxdcrThatDiesCostsItsCaseUntilItKeepsDying(t *testing.T) {
	t.Parallel()
	keys := []string{fatalKey, "harmless", fatalKey, fatalKey, fatalKey}
	session := must.Get(runner.Open(t.Context(), standInGoxdcr(t, 5, 1+len(keys))))
	for i, key := range keys {
		outcomes, lost := session.Play(t.Context(), xdcrScenario("set "+key+"\n"), runner.Hooks{})
		const start, end = "the program exited by itself (exit status 3); its last lines:\n    calling http://Administrator:***@", "\n    cannot go on"
		switch outcome := outcomes[0]; {
		case i == 4 && lost != nil && strings.HasPrefix(lost.Error(), "giving up after 3 cases in a row: "+start):
		case i < 4 && lost == nil && key == fatalKey && outcome.Verdict == conformance.Error && strings.HasPrefix(outcome.Reason, start) && strings.HasSuffix(outcome.Reason, end):
		case lost == nil && key != fatalKey && outcome.Verdict == conformance.Pass:
		default:
			t.Fatalf("scenario %d: got %+v, %v", i, outcome, lost)
		}
	}
}

func TestAnInterruptedRunLeavesNoGoxdcr(t *testing.T) {
	t.Parallel()
	replicator := standInGoxdcr(t, 5, 3)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	go func() {
		notes := strings.TrimPrefix(replicator.Name(), "goxdcr-bin:") + ".*"
		for ctx.Err() == nil && len(must.Get(filepath.Glob(notes))) < 3 {
			time.Sleep(10 * time.Millisecond)
		}
		interrupt()
	}()
	report := runner.Run(ctx, []target.Target{replicator}, xdcrScenario("buckets nodes=2\nreplicate\nwait 2m\n"), runner.Options{})
	if !report.Interrupted || report.Targets[0].Error != "" || len(report.Cases) > 0 {
		t.Errorf("got %+v, %+v", report.Targets, report.Cases)
	}
}

// realGoxdcrs reads CONFORM_GOXDCR, which lists builds as PATH lists folders.
func realGoxdcrs(t *testing.T) []string {
	t.Helper()
	paths := filepath.SplitList(os.Getenv("CONFORM_GOXDCR"))
	if len(paths) == 0 {
		t.Skip("CONFORM_GOXDCR names no build of goxdcr")
	}
	return paths
}

func TestARealGoxdcrFailsOnlyAsIsKnown(t *testing.T) {
	for _, path := range realGoxdcrs(t) {
		report := runWith(t.Context(), t, must.Get(couchbase.Goxdcr(path)), runner.Options{Known: must.Get(fixtures.Known())}, "xdcr/**")
		for i := range report.Cases {
			if report.Cases[i].Verdict == conformance.Known {
				report.Cases[i].Verdict = conformance.Pass
			}
		}
		checkPassed(t, report)
	}
}

// On a cluster all cases share the processes, and are cleaned up after.
func TestARealGoxdcrServesManyCasesAsACluster(t *testing.T) {
	for _, path := range realGoxdcrs(t) {
		started, stop, err := couchbase.StartGoxdcrCluster(t.Context(), path, 2)
		if err != nil {
			t.Fatal(err)
		}
		s := &server{Server: started, t: t, stop: stop}
		t.Cleanup(stop)
		checkRestored, options := s.remember(), s.options()
		options.AllowClusterChanges = true
		checkPassed(t, run(t, must.Get(couchbase.New(options)), "xdcr/documents/*", "xdcr/faults/{held-write,lost-*,not-my-vbucket}", "xdcr/backfill/added-*", "xdcr/filters/{binary,expression-*}"))
		checkRestored()
	}
}
