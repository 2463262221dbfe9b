package runner_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

func parse(source string) *conformance.Scenario {
	scenario := must.Get(conformance.Parse("case.scn", []byte(source), runner.Protocols()...))
	scenario.Name = "case"
	return scenario
}

func recordOf(t *testing.T, on target.Target, scenario *conformance.Scenario) results.Case {
	t.Helper()
	dir := t.TempDir()
	report := runner.Run(t.Context(), []target.Target{on}, []*conformance.Scenario{scenario}, runner.Options{RecordDir: dir})
	if len(report.Cases) != 1 || report.Cases[0].RecordSource == "" {
		t.Fatalf("no record was kept: %+v", report)
	}
	return report.Cases[0]
}

func undeleted(t *testing.T, messages string) results.Case {
	t.Helper()
	on := must.Get(runner.NewTarget("reference", runner.TargetOptions{Bugs: []string{"jetstream-delete-undone-by-crash"}}))
	return recordOf(t, on, parse("protocol jetstream\npublish a count="+messages+"\ndelete 2\ncrash n1\n"))
}

func TestCheckGivesTheVerdictOfTheRun(t *testing.T) {
	for name, play := range map[string]func(*testing.T) results.Case{
		"a broken rule":              func(t *testing.T) results.Case { return undeleted(t, "3") },
		"a record that went to disk": func(t *testing.T) results.Case { return undeleted(t, "2000") },
		"a difference from the reference, in bytes that are no text": func(t *testing.T) results.Case {
			return recordOf(t, &scripted{play: func(trial *target.Trial) error {
				trial.History.Received("client", "n1", []byte("-ERR \xff\r\n"))
				trial.History.Observe("the reply", "\xff\x00")
				return nil
			}}, named(t, "case")[0])
		},
		"a target's own finding, and then its loss": func(t *testing.T) results.Case {
			return recordOf(t, &scripted{play: func(trial *target.Trial) error {
				breakARule(trial)
				trial.Err = errors.New("no answer")
				return nil
			}}, named(t, "case")[0])
		},
	} {
		t.Run(name, func(t *testing.T) {
			live := play(t)
			again := must.Get(runner.Check(t.Context(), []string{live.RecordSource}, nil)).Cases[0]
			again.Source, again.Replay, again.Seconds = live.Source, live.Replay, live.Seconds
			if diff := cmp.Diff(live, again); diff != "" || live.Verdict != conformance.Fail {
				t.Errorf("the verdict was %s:\n%s", live.Verdict, diff)
			}
		})
	}
}

func TestAPassLeavesNoFile(t *testing.T) {
	dir, on := t.TempDir(), must.Get(runner.NewTarget("reference", runner.TargetOptions{}))
	long := parse("protocol jetstream\npublish a count=2000\n")
	wantVerdicts(t, runner.Run(t.Context(), []target.Target{on}, []*conformance.Scenario{long}, runner.Options{RecordDir: dir}), "case pass")
	if left := must.Get(os.ReadDir(dir)); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func unpack(file string) []byte {
	return must.Get(io.ReadAll(must.Get(gzip.NewReader(bytes.NewReader(must.Get(os.ReadFile(file)))))))
}

func TestABadRecordIsRefusedWithTheCause(t *testing.T) {
	good := undeleted(t, "3").RecordSource
	packed, plain := must.Get(os.ReadFile(good)), unpack(good)
	edited := func(from, to string) []byte { return bytes.Replace(plain, []byte(from), []byte(to), 1) }
	flipped := bytes.Clone(packed)
	flipped[len(flipped)/2] ^= 1
	for name, test := range map[string]struct {
		content []byte
		want    string
	}{
		"empty":               {nil, "not a record"},
		"a scenario":          {[]byte("protocol jetstream\npublish a\n"), "not a record"},
		"a flipped bit":       {flipped, "is damaged"},
		"cut short":           {packed[:len(packed)-1], "is damaged"},
		"unpacked, cut short": {plain[:len(plain)-1], "is damaged: it breaks off in entry"},
		"a later version":     {edited("record 1", "record 2"), "a newer version of conform wrote this record: it has version 2"},
		"a later operation":   {edited("jetstream.struck", "jetstream.paused"), `a newer version of conform wrote this record: entry`},
		"a later field":       {edited("Clustered", "Stretched"), "a newer version of conform wrote this record: entry"},
		"a later step":        {edited("crash n1", "pluck n1"), `from a newer version of conform: its scenario:4: unknown jetstream step "pluck"`},
	} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "bad.record")
			must.Do(os.WriteFile(file, test.content, 0o600))
			_, err := runner.Check(t.Context(), []string{good, file}, nil)
			if err == nil || !strings.HasPrefix(err.Error(), file+": ") || !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %v, want %q", err, test.want)
			}
		})
	}
}

// Each file is a record of version 1, named for the rule that it breaks.
func savedRecords(t *testing.T) []string {
	t.Helper()
	files := must.Get(filepath.Glob("testdata/*.record"))
	if len(files) == 0 {
		t.Fatal("there are no saved records")
	}
	return files
}

func TestRecordsThatUsersHaveKeptStillOpen(t *testing.T) {
	for _, file := range savedRecords(t) {
		rule := strings.Replace(strings.TrimSuffix(filepath.Base(file), ".record"), ".", "/", 1)
		if c := must.Get(runner.Check(t.Context(), []string{file}, nil)).Cases[0]; c.Verdict != conformance.Fail || c.Findings[0].Rule != rule {
			t.Errorf("%s gave %s: %s", file, c.Verdict, c.Explain())
		}
	}
}

// An unpacked record has no checksum, so its damage reaches the judges.
func TestAnyDamageEndsInAVerdictOrAnError(t *testing.T) {
	random, spoiled, refused := rand.New(rand.NewPCG(1, 1)), filepath.Join(t.TempDir(), "spoiled"), 0
	for _, file := range savedRecords(t) {
		for range 50 {
			content := unpack(file)
			content[random.IntN(len(content))] ^= 1 << random.IntN(8)
			must.Do(os.WriteFile(spoiled, content, 0o600))
			if report, err := runner.Check(t.Context(), []string{spoiled}, nil); err != nil {
				refused++
			} else if len(report.Cases) != 1 {
				t.Errorf("%s gave %+v", file, report)
			}
		}
	}
	if refused == 0 {
		t.Error("no damage was noticed")
	}
}
