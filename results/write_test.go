package results

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"

	"github.com/conform/conform/conformance"
)

func savedFindings(t *testing.T, dir string) []string {
	t.Helper()
	names, err := fs.Glob(os.DirFS(filepath.Join(dir, findingsFolder)), "*")
	must(t, err)
	return names
}

func TestReadGivesBackWhatWasWritten(t *testing.T) {
	report := sample()
	report.Cases[2].CaptureSource = fileWith(t, "packets")
	dir := written(t, report)
	again, err := Read(dir)
	must(t, err)
	if diff := cmp.Diff(report, again); diff != "" {
		t.Error(diff)
	}
	failure := again.Cases[2]
	if contents(t, dir, failure.File) != failure.Scenario || contents(t, dir, failure.Capture) != "packets" {
		t.Errorf("%s and %s do not hold the scenario and the capture", failure.File, failure.Capture)
	}
	info, err := os.Stat(filepath.Join(dir, "index.html"))
	must(t, err)
	if runtime.GOOS != "windows" && info.Mode().Perm() != 0o644 {
		t.Errorf("index.html has mode %v", info.Mode())
	}
}

func TestFindingsGetSafeDistinctNames(t *testing.T) {
	report := &Report{}
	for _, name := range []string{"a/b", "a-b", "A/B.scn", "../../up", `C:\x`, "…", strings.Repeat("x", 500)} {
		report.Cases = append(report.Cases, caseOf("nats://h:4222", name, conformance.Fail, overPurge))
	}
	want := []string{
		"a-b_nats-h-4222.scn", "a-b_nats-h-4222_2.scn", "a-b_nats-h-4222_3.scn", "c-x_nats-h-4222.scn",
		"unnamed_nats-h-4222.scn", "up_nats-h-4222.scn", strings.Repeat("x", longestSlug) + "_nats-h-4222.scn",
	}
	if diff := cmp.Diff(want, savedFindings(t, written(t, report))); diff != "" {
		t.Error(diff)
	}
}

func TestReplayFollowsTheSavedFile(t *testing.T) {
	t.Chdir(t.TempDir())
	report := &Report{
		Targets: []Target{{Name: "nats-bin:my server", Flags: []string{"--server-setting", "a: b"}}},
		Cases:   []Case{caseOf("nats-bin:my server", "x", conformance.Fail, overPurge), caseOf("t", "y", conformance.Fail, overPurge)},
	}
	report.Cases[1].Replay = "conform run --run y"
	must(t, Write("first", report))
	must(t, Write("-second", report))
	want := []string{
		`conform run --target 'nats-bin:my server' --server-setting 'a: b' ./-second/findings/x_nats-bin-my-server.scn`,
		"conform run --run y",
	}
	if diff := cmp.Diff(want, []string{report.Cases[0].Replay, report.Cases[1].Replay}); diff != "" {
		t.Error(diff)
	}
}

func TestWriteRemovesOnlyItsOwnStaleFindings(t *testing.T) {
	report := &Report{}
	for _, name := range []string{"edited", "stale", "still"} {
		c := caseOf("t", name, conformance.Fail, overPurge)
		c.CaptureSource = fileWith(t, "packets")
		report.Cases = append(report.Cases, c)
	}
	dir := written(t, report)
	for _, name := range []string{"edited_t.scn", "mine.scn"} {
		must(t, os.WriteFile(filepath.Join(dir, findingsFolder, name), []byte("# mine"), 0o644))
	}
	must(t, Write(dir, &Report{Cases: report.Cases[2:]}))
	want := []string{"edited_t.pcap", "edited_t.scn", "mine.scn", "still_t.pcap", "still_t.scn"}
	if diff := cmp.Diff(want, savedFindings(t, dir)); diff != "" {
		t.Error(diff)
	}

	replayed := caseOf("t", "replayed", conformance.Pass)
	replayed.Source = filepath.Join(dir, report.Cases[2].File)
	must(t, Write(dir, &Report{Cases: []Case{replayed}}))
	if diff := cmp.Diff(want, savedFindings(t, dir)); diff != "" {
		t.Errorf("replaying a finding into its own folder: %s", diff)
	}
}

func TestAReportCannotNameFilesOutsideItsFindings(t *testing.T) {
	dir := written(t, &Report{})
	outside := fileWith(t, "private")
	must(t, os.WriteFile(filepath.Join(dir, "notes.scn"), []byte("private"), 0o644))
	if err := os.Symlink(outside, filepath.Join(dir, findingsFolder, "link.pcap")); err != nil {
		t.Skip(err)
	}
	must(t, os.WriteFile(filepath.Join(dir, jsonFile), []byte(`{"schema": 1, "cases": [
		{"target": "t", "name": "a", "verdict": "fail", "scenario": "private", "file": "findings/../notes.scn", "capture": "findings/../notes.scn"},
		{"target": "t", "name": "b", "verdict": "fail", "capture": "findings/link.pcap"}]}`), 0o644))
	report, err := Read(dir)
	must(t, err)
	for _, c := range report.Cases {
		if c.CaptureSource != "" {
			t.Errorf("%s would be copied", c.CaptureSource)
		}
	}
	must(t, Write(dir, &Report{}))
	contents(t, dir, "notes.scn")
}

func TestPrepareFindsAnUnusableFolder(t *testing.T) {
	file, taken := fileWith(t, ""), t.TempDir()
	must(t, os.Mkdir(filepath.Join(taken, "junit.xml"), 0o777))
	for _, dir := range []string{file, filepath.Join(file, "below"), taken} {
		if err := Prepare(dir); err == nil || !strings.Contains(err.Error(), dir) {
			t.Errorf("Prepare(%s) = %v", dir, err)
		}
	}
}

func TestAnotherProgramsFilesAreKept(t *testing.T) {
	for _, format := range formats {
		dir := written(t, sample())
		must(t, Prepare(dir))
		const theirs = `<title>My site</title> {"tests": 3}`
		must(t, os.WriteFile(filepath.Join(dir, format.file), []byte(theirs), 0o644))
		if err := Write(dir, sample()); err == nil || !strings.Contains(err.Error(), format.file) || contents(t, dir, format.file) != theirs {
			t.Errorf("writing over a foreign %s: %v", format.file, err)
		}
	}
}

func TestAFailedWriteLeavesNoReportToPublish(t *testing.T) {
	dir := written(t, &Report{Cases: []Case{caseOf("t", "green", conformance.Pass)}})
	failing := caseOf("t", "red", conformance.Fail, overPurge)
	failing.RecordSource = filepath.Join(dir, "gone")
	if err := Write(dir, &Report{Cases: []Case{failing}}); err == nil || !strings.Contains(err.Error(), retiredFile) {
		t.Errorf("got %v", err)
	}
	left, err := fs.Glob(os.DirFS(dir), "*.*")
	must(t, err)
	if diff := cmp.Diff([]string{retiredFile}, left); diff != "" || !strings.Contains(contents(t, dir, retiredFile), "green") {
		t.Errorf("want only the earlier report, under another name: %s", diff)
	}
}

func TestRunsThatShareAFolderLeaveOneWholeReport(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a folder cannot be locked")
	}
	dir := t.TempDir()
	var runs errgroup.Group
	for run := range 8 {
		runs.Go(func() error {
			report := &Report{}
			for i := range 6 {
				report.Cases = append(report.Cases, caseOf("t", fmt.Sprint(run%2, "-", run+i), conformance.Fail, overPurge))
			}
			return Write(dir, report)
		})
	}
	must(t, runs.Wait())
	report, err := Read(dir)
	must(t, err)
	var named []string
	for _, c := range report.Cases {
		named = append(named, filepath.Base(c.File))
	}
	slices.Sort(named)
	if diff := cmp.Diff(named, savedFindings(t, dir)); diff != "" {
		t.Error(diff)
	}
}

func TestAFileOfEmptyItemsIsRefusedUndecoded(t *testing.T) {
	_, err := Read(fileWith(t, `{"schema":1,"cases":[`+strings.Repeat("{},", 2*fewItems)+`{}]}`))
	if err == nil || !strings.Contains(err.Error(), "all but empty") {
		t.Errorf("got %v", err)
	}
	const tersest = `{"target":"t","name":"\",,","verdict":"pass"}`
	_, err = Read(fileWith(t, `{"schema":1,"cases":[`+strings.Repeat(tersest+",", fewItems/2)+tersest+`]}`))
	must(t, err)
}

func TestReadTakesWhatPowerShellSaves(t *testing.T) {
	plain := contents(t, written(t, sample()), jsonFile)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	must(t, err)
	for _, saved := range []string{"\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"), wide} {
		report, err := Read(fileWith(t, saved))
		must(t, err)
		if len(report.Cases) != len(sample().Cases) {
			t.Errorf("read %d cases", len(report.Cases))
		}
	}
}

func TestReadSaysWhatIsWrong(t *testing.T) {
	for content, want := range map[string]string{
		"":                               "file:1: not a conform report: unexpected end",
		"{\n\"schema\": 1,\n<":           "file:3: not a conform report: invalid character",
		"[]":                             "not a JSON object",
		"{\n\"cases\": 3}":               "file:2: not a conform report: cases cannot be a JSON number",
		`{"name": "left-pad"}`:           `no "schema"`,
		`{"schema": 1}`:                  `no "cases"`,
		`{"schema": 2, "cases": []}`:     "has schema 2",
		`{"schema": 1, "cases": [null]}`: "case 1 lacks",
		`{"schema": 1, "cases": [], "shard": "5/4"}`:                               `shard "5/4"`,
		`{"schema": 1, "cases": [{"target": "t", "name": "n", "verdict": "meh"}]}`: `unknown verdict "meh"`,
	} {
		if _, err := Read(fileWith(t, content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("reading %q gave %v, want %q", content, err, want)
		}
	}
}
