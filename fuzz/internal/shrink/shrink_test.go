package shrink

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/driver/target"
)

func parse(t *testing.T, steps string) *conformance.Scenario {
	t.Helper()
	scenario, err := conformance.Parse("test", []byte("protocol jetstream\n"+strings.ReplaceAll(steps, "; ", "\n")), jetstream.Protocol)
	if err != nil {
		t.Fatal(err)
	}
	return scenario
}

func oneLine(scenario *conformance.Scenario) string {
	var steps []string
	for _, step := range scenario.Steps {
		steps = append(steps, conformance.FormatStep(step))
	}
	return strings.Join(steps, "; ")
}

// oracleOf also requires each candidate to be a scenario that could be saved.
func oracleOf(t *testing.T, fails func(*conformance.Scenario) bool) Oracle {
	return func(_ context.Context, candidates []*conformance.Scenario) ([]bool, error) {
		verdicts := make([]bool, len(candidates))
		for i, candidate := range candidates {
			verdicts[i] = fails(parse(t, oneLine(candidate)))
		}
		return verdicts, nil
	}
}

func having(features ...string) func(*conformance.Scenario) bool {
	return func(s *conformance.Scenario) bool { return s.Has(features) }
}

// deletesNewest fails when the last of at least two messages is deleted, so a
// publish can go only if the delete's sequence goes down with it.
func deletesNewest(s *conformance.Scenario) bool {
	var last uint64
	for _, step := range s.Steps {
		switch step := step.(type) {
		case jetstream.Publish:
			last += uint64(max(step.Count, 1))
		case jetstream.Delete:
			if last > 1 && step.Seq == last {
				return true
			}
		}
	}
	return false
}

const long = "server sync-interval=always; stream replicas=3 storage=memory max-msgs=40; publish b count=7; get 3; publish a id=x; " +
	"update max-msgs=9; stop n3 kill=true; publish c count=30; start n3; purge filter=b keep=17; stepdown; publish b; " +
	"delete 39 erase=true; crash n2 inflight=true; publish a rollup=all; get last=a; purge seq=5"

func TestShrinksStepsArgumentsAndSettings(t *testing.T) {
	for name, test := range map[string]struct {
		fails func(*conformance.Scenario) bool
		want  string
	}{
		"arguments":             {having("purge.keep", "publish.rollup"), "publish a rollup=sub; purge keep=1"},
		"a setting":             {having("stream.storage:memory", "update.max-msgs"), "stream storage=memory; update max-msgs=0"},
		"down to a lone server": {having("crash"), "crash n1"},
		"a needed cluster":      {having("crash.node:n2"), "stream replicas=3; crash n2"},
		"a step and its cause":  {having("start"), "stop n1; start"},
		"linked numbers":        {deletesNewest, "publish a count=2; delete 2"},
	} {
		for _, width := range []int{1, 8, 64} {
			got, err := Shrinker{Fails: oracleOf(t, test.fails), Width: width}.Shrink(t.Context(), parse(t, long))
			// Which subject survives is chance, and so is whether its publishes are one step.
			text := strings.NewReplacer("publish b", "publish a", "publish c", "publish a").Replace(oneLine(got))
			if text = strings.Replace(text, "publish a; publish a;", "publish a count=2;", 1); err != nil || text != test.want {
				t.Errorf("%s, %d at a time: got %q, %v; want %q", name, width, text, err, test.want)
			}
		}
	}
}

func TestAWideSearchNeedsFewRoundsAndBatches(t *testing.T) {
	const width, maxBatches = 64, 4
	rounds, smallAfter := 0, 0
	oracle := oracleOf(t, having("crash.node:n2", "purge.keep", "publish"))
	shrinker := Shrinker{Width: width, Batch: target.Faults, MaxBatches: maxBatches}
	shrinker.Fails = func(ctx context.Context, candidates []*conformance.Scenario) ([]bool, error) {
		rounds++
		batches := map[string]bool{}
		for _, candidate := range candidates {
			batches[target.Faults(candidate)] = true
		}
		if len(candidates) > width || len(batches) > maxBatches {
			t.Errorf("round %d has %d candidates in %d batches", rounds, len(candidates), len(batches))
		}
		return oracle(ctx, candidates)
	}
	shrinker.Progress = func(smaller *conformance.Scenario) {
		if len(smaller.Steps) == 4 && smallAfter == 0 {
			smallAfter = rounds
		}
	}
	if _, err := shrinker.Shrink(t.Context(), parse(t, long)); err != nil || smallAfter == 0 || smallAfter > 4 {
		t.Errorf("down to 4 steps after %d rounds (0 is never), %v", smallAfter, err)
	}
}

func TestAHugeNumberIsNotCountedDownByOnes(t *testing.T) {
	const text = "publish a count=2; publish b count=3; publish c count=4; delete 900000000000; purge seq=800000000000"
	rounds := 0
	oracle := oracleOf(t, func(s *conformance.Scenario) bool {
		return len(s.Steps) == 5 && s.Has(conformance.Shape{"publish.count:2", "publish.count:3", "publish.count:4", "purge.seq"})
	})
	got, err := Shrinker{Width: 64, Fails: func(ctx context.Context, candidates []*conformance.Scenario) ([]bool, error) {
		if rounds++; rounds > 100 {
			return nil, errors.New("too many rounds")
		}
		return oracle(ctx, candidates)
	}}.Shrink(t.Context(), parse(t, text))
	if err != nil || !got.Has(conformance.Shape{"delete.seq:1", "purge.seq:1"}) {
		t.Errorf("got %q, %v", oneLine(got), err)
	}
}

func TestKeepsTheBestSoFarWhenCutShort(t *testing.T) {
	lost := errors.New("the target is lost")
	for _, cause := range []error{nil, lost} {
		ctx, cancel := context.WithCancel(t.Context())
		var best *conformance.Scenario
		oracle := oracleOf(t, having("crash"))
		got, err := Shrinker{
			Width:    4,
			Progress: func(smaller *conformance.Scenario) { best = smaller },
			Fails: func(ctx context.Context, candidates []*conformance.Scenario) ([]bool, error) {
				switch {
				case best == nil:
					return oracle(ctx, candidates)
				case cause == nil:
					cancel()
					return nil, ctx.Err()
				}
				return nil, cause
			},
		}.Shrink(ctx, parse(t, long))
		cancel()
		if got != best || !errors.Is(err, cause) {
			t.Errorf("got %q, %v; want %q, %v", oneLine(got), err, oneLine(best), cause)
		}
	}
}

func TestWithout(t *testing.T) {
	scenario := parse(t, "stream replicas=3 storage=memory; purge filter=a keep=1; purge keep=2; crash n2; crash n1")
	original := slices.Clone(scenario.Steps)
	for feature, want := range map[string]string{
		"purge":                 "stream replicas=3 storage=memory; crash n2; crash n1",
		"purge.keep":            "stream replicas=3 storage=memory; purge filter=a; purge; crash n2; crash n1",
		"purge.keep:2":          "stream replicas=3 storage=memory; purge filter=a keep=1; purge; crash n2; crash n1",
		"crash.node:n1":         "stream replicas=3 storage=memory; purge filter=a keep=1; purge keep=2; crash n2",
		"stream.replicas":       "stream storage=memory; purge filter=a keep=1; purge keep=2; crash n1; crash n1",
		"stream.storage:memory": "stream replicas=3; purge filter=a keep=1; purge keep=2; crash n2; crash n1",
	} {
		if got := oneLine(Without(scenario, feature)); got != want {
			t.Errorf("without %s: got %q, want %q", feature, got, want)
		}
	}
	if !slices.Equal(scenario.Steps, original) {
		t.Errorf("the scenario itself changed to %q", oneLine(scenario))
	}
}
