package nats_test

import (
	"archive/tar"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/runner"
)

func configIn(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		must.Do(os.WriteFile(filepath.Join(dir, name), []byte(strings.ReplaceAll(content, "HERE", filepath.ToSlash(dir))), 0o600))
	}
	return filepath.Join(dir, "main.conf")
}

func TestAnOperatorsFileSetsTheServersUpAndAFailureKeepsWhatTheyLeft(t *testing.T) {
	file := configIn(t, map[string]string{
		"main.conf": `
			port: 4222, http: "127.0.0.1:8222", log_file: "HERE/log", pid_file: "HERE/pid"
			cluster { name: prod, listen: "127.0.0.1:6222" }
			jetstream { store_dir: "HERE/store", max_file: 1GB }
			max_payload: 2KB
			include ./accounts.conf`,
		"accounts.conf": `PASS: 'open "sesame"'
		accounts {
			ADMIN { users: [{user: admin, password: other}] }
			APP { jetstream: enabled, users: [{user: limited, password: x, permissions: {publish: none}}, {user: app, password: $PASS}] }
		}`,
	})
	var scenarios []*conformance.Scenario
	for _, steps := range []string{"publish a", "publish a size=3000", "publish b\nexpect messages=7"} {
		scenarios = append(scenarios, must.Get(conformance.Parse("case", []byte("protocol jetstream\n"+steps), runner.Protocols()...)))
	}
	on := must.Get(runner.NewTarget("nats", runner.TargetOptions{ServerConfig: file}))
	report := runner.Run(t.Context(), []target.Target{on}, scenarios, runner.Options{RecordDir: t.TempDir()})
	if len(report.Cases) != 3 || !slices.Equal(report.Targets[0].Flags, []string{"--server-config", file}) {
		t.Fatalf("%+v", report)
	}
	passed, skipped, failed := report.Cases[0], report.Cases[1], report.Cases[2]
	if passed.Verdict != conformance.Pass || passed.ServersSource != "" || !strings.Contains(skipped.Reason, "max_payload is 2048") {
		t.Errorf("%+v\n%+v", passed, skipped)
	}
	if left := must.Get(os.ReadDir(filepath.Dir(file))); len(left) != 2 {
		t.Errorf("the operator's folder now holds %v", left)
	}

	packed := must.Get(os.Open(failed.ServersSource))
	defer func() { _ = packed.Close() }()
	kept := map[string]string{}
	archive := tar.NewReader(must.Get(gzip.NewReader(packed)))
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		kept[header.Name] = string(must.Get(io.ReadAll(archive)))
		if strings.Contains(kept[header.Name], "sesame") || strings.Contains(header.Name, "/S1/") {
			t.Errorf("%s has the password, or is of another case", header.Name)
		}
	}
	if !strings.Contains(kept["n1.log"], "Server is ready") || !strings.Contains(kept["n1/jetstream/APP/streams/S3/meta.inf"], `"S3"`) {
		t.Errorf("it kept %q", kept)
	}
}

func TestAConfigurationThatCannotBeUsedIsRefused(t *testing.T) {
	for content, want := range map[string]string{
		"include ./missing.conf":                          "missing.conf",
		"debug: true\nauthorization { token: a hunter2 }": "line 2",
		"max_payload: $UNSET_IN_THIS_TEST":                "UNSET_IN_THIS_TEST",
		`resolver { type: full, dir: "HERE/jwt" }`:        "resolver",
		"\xef\xbb\xbfdebug: true":                         "byte order mark",
	} {
		_, err := runner.NewTarget("nats", runner.TargetOptions{ServerConfig: configIn(t, map[string]string{"main.conf": content})})
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "main.conf") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", content, err)
		}
	}
}
