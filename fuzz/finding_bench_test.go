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
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/results"
)

const releasedCommit = "d20e8e1"

var (
	findingSeeds = flag.Int("finding-seeds", 3, "how many seeds BenchmarkTimeToFinding tries")
	findingLimit = flag.Duration("finding-limit", 10*time.Minute, "when a campaign of BenchmarkTimeToFinding gives up")
)

// quarry is a real bug. A short finding shows it if it fails on the reference with that switch.
type quarry struct{ name, bug string }

// chase has the time until each quarry was reported, shrunk and replayed.
type chase struct {
	b        *testing.B
	target   string
	seed     uint64
	rules    []string
	quarries []quarry
	started  time.Time
	took     map[quarry]time.Duration
}

func (h chase) begun() *chase {
	h.started, h.took = time.Now(), map[quarry]time.Duration{}
	return &h
}

// found reports whether nothing is left to find.
func (h *chase) found(text string) bool {
	const mostSteps = 7
	elapsed := time.Since(h.started)
	scenario, err := conformance.Parse("finding", []byte(text), jetstream.Protocol)
	for _, q := range h.quarries {
		if err == nil && h.took[q] == 0 && len(scenario.Steps) <= mostSteps && fuzz.FailsOnlyWith(scenario, q.bug) {
			h.took[q] = elapsed
			h.b.Logf("%s at %.0f s: %q", q.name, elapsed.Seconds(), text)
		}
	}
	return len(h.took) == len(h.quarries)
}

func (h *chase) seconds(q quarry) float64 { return cmp.Or(h.took[q], *findingLimit).Seconds() }

// BenchmarkTimeToFinding runs the released kit with no list of known failures and no hint
// but the rules. Beside it runs this kit, and for the first seed this kit once more with the
// server doing all the shrinking, as for a new bug. A bug not found by the limit counts as found then.
func BenchmarkTimeToFinding(b *testing.B) {
	program := buildReleased(b)
	for _, hunt := range []chase{
		{target: "nats@v2.8.4", rules: []string{"jetstream/no-over-purge"}, quarries: []quarry{{"over-purge", "jetstream-purge-replayed-as-full"}}},
		{target: "nats", rules: []string{"jetstream/no-over-purge", "jetstream/no-lost-message"}, quarries: []quarry{
			{"refused-delete", "jetstream-refused-delete-replayed"}, {"unbounded-purge", "jetstream-purge-seq-taken-as-bound"},
		}},
	} {
		for hunt.seed = 1; hunt.seed <= uint64(*findingSeeds); hunt.seed++ {
			b.Run(fmt.Sprintf("%s/seed=%d", hunt.target, hunt.seed), func(b *testing.B) {
				hunt.b = b
				var running sync.WaitGroup
				released, current := hunt.begun(), hunt.begun()
				running.Go(func() { released.byCommand(program) })
				current.inProcess(func(*fuzz.Options) {})
				asNew := hunt.begun()
				if hunt.seed == 1 {
					asNew.inProcess(fuzz.ShrinkOnTheServer)
				}
				running.Wait()
				for _, q := range hunt.quarries {
					b.ReportMetric(released.seconds(q), q.name+"-released-s")
					b.ReportMetric(current.seconds(q), q.name+"-s")
					if hunt.seed == 1 {
						b.ReportMetric(asNew.seconds(q), q.name+"-as-new-s")
					}
					b.ReportMetric(released.seconds(q)/current.seconds(q), q.name+"-ratio")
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

func (h *chase) inProcess(adjust func(*fuzz.Options)) {
	ctx, stop := context.WithTimeout(h.b.Context(), *findingLimit)
	defer stop()
	options := fuzz.Options{Seed: h.seed, Rules: h.rules, ShrinkTime: *findingLimit, Found: func(c results.Case) {
		if ctx.Err() == nil && h.found(c.Scenario) {
			stop()
		}
	}}
	adjust(&options)
	must.Get(fuzz.Run(ctx, newTarget(h.b, h.target), options))
}

var foundLine = regexp.MustCompile(`^found \S+ after \S+ (.*)`)

func (h *chase) byCommand(program string) {
	ctx, stop := context.WithTimeout(h.b.Context(), *findingLimit)
	defer stop()
	command := exec.CommandContext(ctx, program, "fuzz", "--target", h.target, "--known", "none", "--time", "0",
		"--shrink-time", findingLimit.String(), "--seed", fmt.Sprint(h.seed), "--rule", strings.Join(h.rules, ","))
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) }
	lines := bufio.NewScanner(must.Get(command.StderrPipe()))
	must.Do(command.Start())
	for lines.Scan() {
		match := foundLine.FindStringSubmatch(lines.Text())
		if match != nil && ctx.Err() == nil && h.found("protocol jetstream\n"+strings.ReplaceAll(match[1], "; ", "\n")) {
			stop()
		}
	}
	// It exits 130, or 1.
	_ = command.Wait()
}
