package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/conform/conform/cmd/conform/internal/export"
	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/child"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/runner"
)

const (
	// A scenario that passes its first tries may be a race, and gets more.
	exportTries, racyExportTries = 6, 96
	goLimit                      = 15 * time.Minute
)

var startedNATS = regexp.MustCompile(`^nats($|@v[\d.]+\d(-.*)?$|-bin:)`)

type exportFlags struct {
	target, out string
	noRun       bool
	repeater
}

func newExportCommand() *cobra.Command {
	var f exportFlags
	command := &cobra.Command{
		Use:   "export FILE|CASE --out DIR",
		Short: "Write a JetStream failure as a Go test and an issue",
		Long: `Play a scenario, and write a Go module whose test fails while the bug is there. It
needs only nats.go and nats-server. The test is run once, and issue.md gets its output.`,
		Example: `  conform export report/findings/my-finding.scn --out repro
  conform export jetstream/purge/by-subject --target nats@v2.8.4 --out repro`,
		RunE: f.execute,
	}
	flags := command.Flags()
	flags.StringVarP(&f.target, "target", "t", "nats", "the `TARGET` that has the bug: nats, nats@VERSION or nats-bin:PATH")
	flags.StringVarP(&f.out, "out", "o", "", "write the module to `DIR`")
	flags.BoolVar(&f.noRun, "no-run", false, "do not run the test, which first compiles the server")
	return command
}

func (f *exportFlags) execute(command *cobra.Command, arguments []string) error {
	scenario, err := loadOne(arguments)
	if err != nil {
		return err
	}
	on, err := runner.NewTarget(f.target, runner.TargetOptions{})
	switch {
	case err != nil:
		return err
	case !startedNATS.MatchString(on.Name()):
		return errors.New("--target must be a nats-server that the kit starts: nats, nats@VERSION or nats-bin:PATH")
	case f.out == "":
		return errors.New("give --out DIR")
	}
	ctx := command.Context()
	if err := export.Vet(ctx, scenario); err != nil {
		return err
	}
	if err := export.Prepare(f.out); err != nil {
		return err
	}
	f.status = startStatus(command.ErrOrStderr())
	said, err := f.export(ctx, on, scenario)
	if f.status.close(); ctx.Err() != nil {
		return exitInterrupted
	}
	if said != "" {
		fmt.Fprintf(command.OutOrStdout(), "The test and %s are in %s\n%s\n", export.IssueFile, text.Printable(f.out), said)
	}
	return err
}

// export returns what is to be said of the module, once that is written.
func (f *exportFlags) export(ctx context.Context, on target.Target, scenario *conformance.Scenario) (string, error) {
	bug, err := f.observe(ctx, on, scenario)
	if err == nil {
		err = bug.Write(ctx, f.out)
	}
	if err != nil {
		return "", err
	}
	if output, err := f.runGo(ctx, nil, "mod", "tidy"); err != nil {
		return "Run go mod tidy there, and then go test. Here the first failed: " + text.Printable(cmp.Or(output, err.Error())), nil
	}
	if f.noRun {
		return "Run go test there.", nil
	}
	var environment []string
	if path, own := strings.CutPrefix(on.Name(), "nats-bin:"); own {
		found, _ := child.Find(path)
		environment = append(environment, "NATS_SERVER="+found)
	}
	output, err := f.runGo(ctx, environment, "test", "-count=1")
	switch {
	case err == nil:
		return "But go test passes there. Its checks are coarser than the kit's, or its timing differs; add to bug_test.go before you send it.", exitUnproven
	case !strings.Contains(output, "--- FAIL: TestBug"):
		return "", fmt.Errorf("go test could not run in %s: %s", f.out, cmp.Or(output, err.Error()))
	}
	issue, err := os.OpenFile(filepath.Join(f.out, export.IssueFile), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return "", err
	}
	_, err = fmt.Fprintf(issue, "\nIt prints:\n\n%s", export.Block("", output))
	return "go test fails there, as it should:\n" + strings.Trim(export.Block("", output), "`\n"), errors.Join(err, issue.Close())
}

func (f *exportFlags) observe(ctx context.Context, on target.Target, scenario *conformance.Scenario) (export.Bug, error) {
	bug := export.Bug{Scenario: scenario}
	for _, tries := range []int{exportTries, racyExportTries} {
		report := f.repeat(ctx, on, scenario, tries)
		if len(report.Cases) == 0 {
			return bug, cmp.Or(context.Cause(ctx), errors.New(on.Name()+": "+report.Targets[0].Error))
		}
		rule := commonestRule(report.Cases)
		bug.Version, bug.Reproduced.Tries = report.Targets[0].Version, bug.Reproduced.Tries+tries
		for _, c := range report.Cases {
			if len(c.Findings) > 0 && c.Findings[0].Rule == rule {
				bug.Finding, bug.Reproduced.Hits = c.Findings[0], bug.Reproduced.Hits+1
			}
		}
		if rule != "" {
			return bug, nil
		}
		if first := report.Cases[0]; report.Count(conformance.Pass) == 0 {
			return bug, fmt.Errorf("on %s the scenario is %s: %s", on.Name(), first.Verdict, first.Reason)
		}
	}
	return bug, fmt.Errorf("the scenario passes %d times on %s, so there is nothing to export; name the server that fails with --target", bug.Reproduced.Tries, on.Name())
}

// runGo runs the go command in the module, and ends all that it starts if ctx does.
func (f *exportFlags) runGo(ctx context.Context, environment []string, arguments ...string) (output string, err error) {
	f.status.set("running go " + strings.Join(arguments, " "))
	ctx, cancel := context.WithTimeout(ctx, goLimit)
	defer cancel()
	command := exec.Command("go", arguments...)
	command.Dir, command.Env = f.out, append(append(os.Environ(), "GOWORK=off"), environment...)
	process, err := child.Start(command)
	if err != nil {
		return "", err
	}
	defer context.AfterFunc(ctx, process.Kill)()
	err = process.Wait()
	return strings.TrimSpace(process.Output.Log()), err
}
