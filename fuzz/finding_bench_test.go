//go:build unix

package fuzz_test

import (
	"bufio"
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/results"
)

const releasedCommit = "d20e8e1"

var (
	findingSeeds = flag.Int("finding-seeds", 3, "how many seeds BenchmarkTimeToFinding tries")
	findingLimit = flag.Duration("finding-limit", 10*time.Minute, "when a campaign of BenchmarkTimeToFinding gives up")
	asIfNew      = flag.Bool("finding-as-new", false, "have BenchmarkTimeToFinding shrink on the server, as for a bug with no switch")
)

// quarry is a real bug, which a finding shows if it has the rule and so few steps.
type quarry struct {
	name, rule string
	steps      *regexp.Regexp
}

func quarryOf(name, rule, trigger string) quarry {
	return quarry{name, "jetstream/" + rule, regexp.MustCompile(`^(server[^;]*; )?stream replicas=3; (publish[^;]*; )*` + trigger + `; (publish[^;]*; )*(crash|restart|stop)`)}
}

// chase has the time until each quarry was reported, shrunk and replayed.
type chase struct {
	quarries []quarry
	started  time.Time
	took     map[string]time.Duration
}

// found reports whether nothing is left to find.
func (h *chase) found(name, steps string) bool {
	const mostSteps = 7
	for _, q := range h.quarries {
		if h.took[q.name] == 0 && strings.Contains(name, filepath.Base(q.rule)) && q.steps.MatchString(steps) && strings.Count(steps, ";") < mostSteps {
			h.took[q.name] = time.Since(h.started)
		}
	}
	return len(h.took) == len(h.quarries)
}

// BenchmarkTimeToFinding runs this kit and the released one side by side, with no
// list of known failures and no hint but the rules. A kit that has not found a bug by
// the limit counts as having found it then.
func BenchmarkTimeToFinding(b *testing.B) {
	released := buildReleased(b)
	for _, server := range []struct {
		target   string
		quarries []quarry
	}{
		{"nats@v2.8.4", []quarry{quarryOf("over-purge", "no-over-purge", `purge (filter|keep|seq)[^;]*`)}},
		{"nats", []quarry{quarryOf("refused-delete", "no-lost-message", `delete \d+`), quarryOf("unbounded-purge", "no-over-purge", `purge filter=\S+ seq=\d+`)}},
	} {
		var rules []string
		for _, q := range server.quarries {
			rules = append(rules, q.rule)
		}
		for seed := 1; seed <= *findingSeeds; seed++ {
			b.Run(fmt.Sprintf("%s/seed=%d", server.target, seed), func(b *testing.B) {
				before := &chase{server.quarries, time.Now(), map[string]time.Duration{}}
				after := &chase{server.quarries, time.Now(), map[string]time.Duration{}}
				var both sync.WaitGroup
				var releasedWork time.Duration
				workBefore := processorTime()
				both.Go(func() { releasedWork = before.byCommand(b, released, server.target, rules, seed) })
				after.inProcess(b, server.target, rules, seed)
				both.Wait()
				work := processorTime() - workBefore - releasedWork
				b.ReportMetric(releasedWork.Seconds(), "released-cpu-s")
				b.ReportMetric(work.Seconds(), "cpu-s")
				for _, q := range server.quarries {
					seconds := func(h *chase) float64 { return cmp.Or(h.took[q.name], *findingLimit).Seconds() }
					b.ReportMetric(seconds(before), q.name+"-released-s")
					b.ReportMetric(seconds(after), q.name+"-s")
					b.ReportMetric(seconds(before)/seconds(after), q.name+"-ratio")
				}
			})
		}
	}
}

func buildReleased(b *testing.B) string {
	// A folder that stays the same lets Go keep what it has compiled.
	dir := filepath.Join(must.Get(os.UserCacheDir()), "conform-"+releasedCommit)
	must.Do(os.MkdirAll(dir, 0o777))
	command := exec.CommandContext(b.Context(), "sh", "-c", `git archive `+releasedCommit+` | tar -x -C "$0" && cd "$0" && go build ./cmd/conform`, dir)
	command.Dir = ".."
	if output, err := command.CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, output)
	}
	return filepath.Join(dir, "conform")
}

func (h *chase) inProcess(b *testing.B, target string, rules []string, seed int) {
	ctx, stop := context.WithTimeout(b.Context(), *findingLimit)
	defer stop()
	options := fuzz.Options{Seed: uint64(seed), Rules: rules, ShrinkTime: *findingLimit, Found: func(c results.Case) {
		b.Logf("first seen at %.0f s, reported at %.0f s: %s", c.Seconds, time.Since(h.started).Seconds(), strings.ReplaceAll(c.Scenario, "\n", "; "))
		if ctx.Err() == nil && h.found(c.Name, strings.Join(slices.Delete(strings.Split(strings.TrimSpace(c.Scenario), "\n"), 0, 2), "; ")) {
			stop()
		}
	}}
	if *asIfNew {
		fuzz.ShrinkOnTheServer(&options)
	}
	must.Get(fuzz.Run(ctx, newTarget(b, target), options))
}

var foundLine = regexp.MustCompile(`^found (\S+) after \S+ (.*)`)

func (h *chase) byCommand(b *testing.B, program, target string, rules []string, seed int) (work time.Duration) {
	ctx, stop := context.WithTimeout(b.Context(), *findingLimit)
	defer stop()
	command := exec.CommandContext(ctx, program, "fuzz", "--target", target, "--known", "none", "--time", "0",
		"--shrink-time", findingLimit.String(), "--seed", fmt.Sprint(seed), "--rule", strings.Join(rules, ","))
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) }
	lines := bufio.NewScanner(must.Get(command.StderrPipe()))
	must.Do(command.Start())
	for lines.Scan() {
		if match := foundLine.FindStringSubmatch(lines.Text()); match != nil && ctx.Err() == nil && h.found(match[1], match[2]) {
			stop()
		}
	}
	// It exits 130, or 1.
	_ = command.Wait()
	return command.ProcessState.UserTime() + command.ProcessState.SystemTime()
}

// processorTime includes that of the children that have ended.
func processorTime() (total time.Duration) {
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		must.Do(syscall.Getrusage(who, &usage))
		total += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return total
}
