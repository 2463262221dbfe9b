package runner_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

// mended is the reference, which has no bug, as a build of nats-server 2.15.3.
type mended struct {
	target.Target
	name string
}

func (m mended) Name() string { return m.name }

func (m mended) Open(ctx context.Context) (target.Info, error) {
	info, err := m.Target.Open(ctx)
	info.Product, info.Version, info.Deterministic, info.BatchSize = "nats", "2.15.3", false, 200
	return info, err
}

func runMended(t *testing.T, name, scenario string) results.Case {
	suite := slices.DeleteFunc(must.Get(fixtures.Scenarios()), func(s *conformance.Scenario) bool { return s.Name != scenario })
	on := mended{must.Get(runner.NewTarget("reference", runner.TargetOptions{})), name}
	return runner.Run(t.Context(), []target.Target{on}, suite, runner.Options{Known: must.Get(fixtures.Known())}).Cases[0]
}

func TestOnlyABuildOfOnesOwnCanHaveFixedAListedBug(t *testing.T) {
	const listed = "jetstream/found/refused-delete-replayed"
	if c := runMended(t, "nats-bin:./mine", listed); c.Verdict != conformance.Pass || !strings.HasPrefix(c.Reason, "fixed: nats 2.15.3 breaks") {
		t.Errorf("a build got %s: %s", c.Verdict, c.Reason)
	}
	if c := runMended(t, "nats@v2.15.3", listed); c.Verdict != conformance.Fail || strings.Contains(c.Reason, "remove") {
		t.Errorf("the release got %s: %s", c.Verdict, c.Reason)
	}
}

func TestAListedRaceIsPlayedOftenBeforeItPasses(t *testing.T) {
	if c := runMended(t, "nats-bin:./mine", "jetstream/found/catch-up-under-new-limits"); c.Raced == nil || c.Raced.Hits < 10 || c.Reason != "" {
		t.Errorf("got %+v", c)
	}
}
