package bisect

import (
	"context"
	"math/rand/v2"
	"strings"
	"testing"
)

// Each letter is a release: good, bad, racy, lacking the feature, or one that does not build.
func TestTheFirstReleaseThatDiffersIsNamed(t *testing.T) {
	for history, want := range map[string]string{
		"gb":           "1",
		"gggbbbbbbb":   "3",
		"bbbbbbbggg":   "7",
		"llllbbbb":     "4",
		"ggxxxgbbxbbb": "6",
		"gggxxbbb":     "3 4 5",
		"ggrrrrrrrr":   "2",
		"rrrrrrrrgg":   "8",
		"bbb":          "fails on 0 too",
		"ggg":          "passes 192 times on 2",
		"ggx":          "does not build",
	} {
		dice := rand.New(rand.NewPCG(1, 1))
		search := Search{ForFix: strings.HasSuffix(history, "g") && history != "ggg", IsCheap: func(string) bool { return false }, Tell: func(string, string) {}}
		for at := range history {
			search.Releases = append(search.Releases, string(rune('0'+at)))
		}
		search.Play = func(_ context.Context, release string, tries int) (result Result, _ error) {
			for range tries {
				switch kind := history[release[0]-'0']; {
				case kind == 'x', kind == 'l':
					return Result{Trouble: "does not build", Lacks: kind == 'l'}, nil
				case kind == 'b', kind == 'r' && dice.IntN(10) == 0:
					result.Hits++
				default:
					result.Passes++
				}
			}
			return result, nil
		}
		first, err := search.Run(t.Context())
		if got := strings.Join(first, " "); err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %q and %v, want %s", history, got, err, want)
		}
	}
}
