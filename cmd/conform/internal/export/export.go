// Package export turns a JetStream failure into what an upstream issue needs: a Go
// module with a test that uses only the client library and the server, and a text.
package export

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/internal/version"
	"github.com/conform/conform/results"
)

const (
	serverModule = "github.com/nats-io/nats-server/v2"
	clientModule = "github.com/nats-io/nats.go"
	modulePrefix = "module repro\n"
	// IssueFile is the text for the issue, in the module's folder.
	IssueFile = "issue.md"
)

var (
	//go:embed harness.txt
	harness   []byte
	comments  = regexp.MustCompile(`(?m)^// .*`)
	backticks = regexp.MustCompile("`{3,}")
)

// Bug is a scenario that fails on some version of nats-server.
type Bug struct {
	Scenario   *conformance.Scenario
	Finding    conformance.Finding
	Version    string
	Reproduced results.Rate
}

// Prepare refuses a folder with files that Write would replace and did not write.
func Prepare(dir string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if module, _ := os.ReadFile(filepath.Join(dir, "go.mod")); err == nil && len(entries) > 0 && !bytes.HasPrefix(module, []byte(modulePrefix)) {
		return fmt.Errorf("%s has files that conform export did not write; name a new folder", dir)
	}
	return err
}

// Write saves the module, less its go.sum, and the issue.
func (b Bug) Write(ctx context.Context, dir string) error {
	test, err := b.testOf(ctx)
	if err != nil {
		return err
	}
	// A build between releases has the version of one that may not exist yet.
	release := "v" + b.Version
	if semver.Canonical(release) != release || semver.Prerelease(release) != "" {
		release = version.Of(serverModule)
	}
	module := modulePrefix + "\ngo 1.22\n"
	for _, required := range [][2]string{{serverModule, release}, {clientModule, version.Of(clientModule)}} {
		if required[1] != "" {
			module += fmt.Sprintf("\nrequire %s %s\n", required[0], required[1])
		}
	}
	for _, file := range []struct {
		name    string
		content []byte
	}{
		{"go.mod", []byte(module)}, {"bug_test.go", test}, {"cluster_test.go", harness},
		{"scenario.scn", []byte(b.Scenario.String())}, {IssueFile, []byte(b.issue(string(test)))},
	} {
		if err := os.WriteFile(filepath.Join(dir, file.name), file.content, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// Block sets text so that nothing in it is taken for markup.
func Block(language, content string) string {
	fence := "```"
	for _, run := range backticks.FindAllString(content, -1) {
		fence = max(fence, run+"`")
	}
	var lines []string
	for line := range strings.Lines(strings.TrimSpace(content)) {
		rest := strings.TrimLeft(line, "\t")
		lines = append(lines, line[:len(line)-len(rest)]+text.Printable(strings.ReplaceAll(strings.TrimSuffix(rest, "\n"), "\t", " ")))
	}
	return fence + language + "\n" + strings.Join(lines, "\n") + "\n" + fence + "\n"
}

// issue has the headings of nats-server's form for a defect.
func (b Bug) issue(test string) string {
	f := b.Finding
	observed := []string{f.Message}
	for _, field := range [][2]string{{"step:     ", f.Step}, {"expected: ", f.Expected}, {"actual:   ", f.Actual}} {
		if field[1] != "" {
			observed = append(observed, field[0]+field[1])
		}
	}
	var steps []string
	for _, step := range b.cause().Steps {
		steps = append(steps, conformance.FormatStep(step))
	}
	return fmt.Sprintf("# JetStream %s\n\nIt takes %s.\n\n### Observed behavior\n\n%s\nIt showed in %d of %d tries.\n\n### Expected behavior\n\n%s\n\n"+
		"### Server and client version\n\n%s\n### Steps to reproduce\n\n%s\nAs a test, which `go test` runs in the attached module:\n\n%s",
		results.Effect(f.Rule), results.Trigger(b.cause()), Block("", strings.Join(observed, "\n")), b.Reproduced.Hits, b.Reproduced.Tries, f.Requirement,
		Block("", "nats-server "+b.Version+"\nnats.go "+version.Of(clientModule)), Block("", strings.Join(steps, "\n")), Block("go", test))
}
