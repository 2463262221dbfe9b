package fuzz_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/conform/conform/fuzz"
	"github.com/conform/conform/internal/must"
)

func TestACampaignGoesOnFromItsCorpus(t *testing.T) {
	options := fuzz.Options{Protocols: jetStreamOnly, Seed: 1, Count: 20, CorpusDir: filepath.Join(t.TempDir(), "corpus")}
	file := filepath.Join(options.CorpusDir, "jetstream.corpus.json")
	play := func() (states, played []string) {
		on := &server{Target: newTarget(t, "reference"), batchSize: 10}
		return run(t, on, options).Fuzz.States, on.played()
	}
	firstStates, first := play()
	options.Count = 1
	lacks := func(states []string) bool {
		return slices.ContainsFunc(firstStates, func(state string) bool { return !slices.Contains(states, state) })
	}
	if states, second := play(); lacks(states) || slices.Contains(first, second[0]) {
		t.Errorf("it went on to\n%s with the states %v, after %v", second[0], states, firstStates)
	}

	stale := regexp.MustCompile(`"(grammar|name)":"`).ReplaceAllString(string(must.Get(os.ReadFile(file))), "${0}old")
	must.Do(os.WriteFile(file, []byte(stale), 0o600))
	if states, _ := play(); lacks(states) || slices.ContainsFunc(states, func(state string) bool { return strings.HasPrefix(state, "old") }) {
		t.Errorf("another generator's corpus gave the states %v, not %v", states, firstStates)
	}

	must.Do(os.WriteFile(file, []byte(stale[:100]), 0o600))
	if _, err := fuzz.Run(t.Context(), newTarget(t, "reference"), options); err == nil || !strings.Contains(err.Error(), file) {
		t.Errorf("half a file gave %v", err)
	}
}
