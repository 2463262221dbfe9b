package jetstream

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/internal/must"
)

// opened returns a target whose later clusters go through a function first.
func opened(t *testing.T, options Options, later func(*fakeCluster, Order) error) target.Target {
	t.Helper()
	probed := false
	options.New = func(_ context.Context, order Order) (Cluster, error) {
		cluster := newFakeCluster(order.Nodes)
		if !probed {
			probed = true
			return cluster, nil
		}
		return cluster, later(cluster, order)
	}
	on := NewTarget(options)
	must.Get(on.Open(t.Context()))
	return on
}

func TestWhatATargetIsGivenFollowsFromWhatItOffers(t *testing.T) {
	all := target.Needs{ThreeNodes, FiveNodes, SyncAlways}
	for name, test := range map[string]struct {
		options Options
		lacks   target.Needs
	}{
		"everything":                {Options{Name: "own", Offers: all}, nil},
		"lone servers only":         {Options{Name: "own"}, all},
		"three nodes at most":       {Options{Name: "own", Offers: target.Needs{ThreeNodes, SyncAlways}}, target.Needs{FiveNodes}},
		"a nats-server before 2.10": {Options{Name: "own", Product: "nats", Offers: all}, target.Needs{SyncAlways}},
	} {
		on, skipped := opened(t, test.options, nil), 0
		for _, scenario := range must.Get(fixtures.Scenarios()) {
			if scenario.Protocol == js.Protocol && scenario.Has(conformance.Shape{"partition|pause|power-loss|damage|upgrade"}) {
				if on.Plan(scenario).Skip == "" {
					t.Errorf("%s: %s is not skipped", name, scenario.Name)
				}
				continue
			}
			if reason := on.(*launcher).oldest.lacking(scenario); reason != "" {
				if on.Plan(scenario).Skip == "" {
					t.Errorf("%s: %s is not skipped, although it %s", name, scenario.Name, reason)
				}
				continue
			}
			setup := SetupFor(scenario)
			want := setup.Nodes > 1 && slices.Contains(test.lacks, ThreeNodes) || setup.Nodes > 3 && slices.Contains(test.lacks, FiveNodes) ||
				setup.SyncAlways && slices.Contains(test.lacks, SyncAlways)
			if skip := on.Plan(scenario).Skip; want != (skip != "") {
				t.Errorf("%s: %s is skipped for %q", name, scenario.Name, skip)
			} else if want {
				skipped++
			}
		}
		if (skipped == 0) != (test.lacks == nil) {
			t.Errorf("%s: %d cases are skipped", name, skipped)
		}
	}
}

func TestABatchGetsAClusterOfItsOwnUnderAnyNames(t *testing.T) {
	var used *fakeCluster
	on := opened(t, Options{Name: "own"}, func(c *fakeCluster, _ Order) error { used = c; return nil })
	trial := trialOf("stream replicas=3; publish x; crash leader")
	must.Do(on.Play(t.Context(), []*target.Trial{trial}))
	wantOutcome(t, trial, "pass")
	slices.Sort(used.calls[:3])
	if got := strings.Join(used.calls, ", "); got != "start a, start b, start c, kill c, start c, close" {
		t.Errorf("got %s", got)
	}
}

func TestTroubleWithAClusterCostsItsBatchAndThenTheTarget(t *testing.T) {
	for want, spoil := range map[string]func(*fakeCluster, Order) error{
		"no room":                       func(*fakeCluster, Order) error { return errors.New("no room") },
		`two nodes call themselves "a"`: func(c *fakeCluster, _ Order) error { c.names[2] = "a"; return nil },
	} {
		on := opened(t, Options{Name: "own"}, spoil)
		for batch := 1; batch <= mostFailuresInARow; batch++ {
			trial := trialOf("stream replicas=3; publish x")
			if lost := on.Play(t.Context(), []*target.Trial{trial}); (lost != nil) != (batch == mostFailuresInARow) {
				t.Errorf("batch %d gave %v", batch, lost)
			}
			wantOutcome(t, trial, "error: "+want)
		}
	}
}

func TestOpenClustersHaveDifferentSlots(t *testing.T) {
	var on target.Target
	var slots []int
	on = opened(t, Options{Name: "own", Parallel: 3}, func(_ *fakeCluster, order Order) error {
		if slots = append(slots, order.Slot); len(slots) == 3 {
			return nil
		}
		return on.Play(t.Context(), []*target.Trial{trialOf("publish x")})
	})
	must.Do(on.Play(t.Context(), []*target.Trial{trialOf("publish x")}))
	if slices.Sort(slots); !slices.Equal(slots, []int{0, 1, 2}) {
		t.Errorf("got %v", slots)
	}
}
