// Command trackrecord measures what the kit catches, and writes the two pages
// under results/. From the releases it also writes the known failures of the older
// ones, and the versions in each write-up. Run it from the root of the repository, on a quiet machine:
//
//	go run ./tools/trackrecord [flags] [releases] [switches]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

type options struct {
	rounds, parallel     int
	seeds, headlineSeeds int
	time                 time.Duration
	only, reports        string
}

var pages = map[string]func(context.Context, options) (string, error){
	"releases": releasesPage,
	"switches": switchesPage,
}

func main() {
	var o options
	flag.IntVar(&o.rounds, "rounds", 3, "how often each release plays each scenario")
	flag.IntVar(&o.parallel, "parallel", 3, "how many releases run at once")
	flag.StringVar(&o.reports, "reports", "", "keep the releases' full reports in this folder, and play only what those there lack")
	flag.IntVar(&o.seeds, "seeds", 3, "how many campaigns look for each switch")
	flag.IntVar(&o.headlineSeeds, "headline-seeds", 20, "the same, for the five headline switches")
	flag.DurationVar(&o.time, "time", time.Minute, "when a campaign gives up")
	flag.StringVar(&o.only, "only", "", "measure only the releases or switches whose names hold this, and print the page instead of saving it")
	flag.Parse()
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := rebuild(ctx, flag.Args(), o)
	stop()
	if err != nil {
		log.Fatal("trackrecord: ", err)
	}
}

func rebuild(ctx context.Context, names []string, o options) error {
	all := slices.Sorted(maps.Keys(pages))
	for _, name := range names {
		if pages[name] == nil {
			return text.Unknown("page", name, all)
		}
	}
	if min(o.rounds, o.parallel, o.seeds, o.headlineSeeds) < 1 {
		return errors.New("every count must be at least 1")
	}
	if len(names) == 0 {
		names = all
	}
	if _, err := os.Stat("results"); err != nil {
		return fmt.Errorf("run this from the root of the repository: %w", err)
	}
	for _, name := range names {
		page, err := pages[name](ctx, o)
		if err != nil {
			return err
		}
		if o.only != "" {
			fmt.Print(page)
		} else if err := os.WriteFile(filepath.Join("results", name+".md"), []byte(page), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func play(ctx context.Context, name string, bugs []string, scenarios []*conformance.Scenario) (*results.Report, error) {
	on, err := runner.NewTarget(name, runner.TargetOptions{Bugs: bugs})
	if err != nil {
		return nil, err
	}
	report := runner.Run(ctx, []target.Target{on}, scenarios, runner.Options{})
	return report, incomplete(ctx, report)
}

// No page is made from a run that was cut short.
func incomplete(ctx context.Context, report *results.Report) error {
	for _, t := range report.Targets {
		if t.Error != "" {
			return fmt.Errorf("%s: %s", t.Name, t.Error)
		}
	}
	return context.Cause(ctx)
}

var processorName = regexp.MustCompile(`model name\s*: (.*)`)

func provenance(arguments string) string {
	machine := fmt.Sprintf("%s/%s, %s", runtime.GOOS, runtime.GOARCH, text.Count(runtime.NumCPU(), "core"))
	info, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	if name := processorName.FindSubmatch(info); name != nil {
		machine += " of " + strings.TrimSpace(string(name[1]))
	}
	return fmt.Sprintf("Measured on %s (%s, %s) by the command that writes this page:\n\n    go run ./tools/trackrecord %s\n",
		time.Now().UTC().Format(time.DateOnly), machine, runtime.Version(), arguments)
}

func code(s string) string { return "`" + s + "`" }
