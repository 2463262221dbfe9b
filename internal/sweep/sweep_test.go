package sweep

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestATallyIsHeldAgainstThePage(t *testing.T) {
	var tally Tally
	tally.Add(Change{"PING", "id"}, "fail", "frame 1")
	tally.Add(Change{"PING", Repeat}, "pass", "frame 1")
	tally.Add(Change{"DATA reply", "time"}, "fail", "frame 2")
	tally.Add(Change{"DATA reply", "time"}, "inconclusive", "frame 3")
	const both = "| `PING` | `repeat` | Harmless |\n| `* reply` | `time` | A clock |\n"
	for rows, want := range map[string]string{
		both:                                    "<nil>",
		"| `PING` | `repeat` | Harmless |\n":    "`DATA reply` `time` gave no finding 1 of 2 times, first inconclusive: frame 3",
		both + "| `PING` | `id` | Judged |\n":   `the freedom ["id"] of ["PING"] excuses nothing`,
		"| `*` | `repeat`, `time`, `id` | So |": `the freedom ["id"] of ["*"] excuses nothing`,
		"| `*`, `PONG` | `*` | So |":            `the freedom ["*"] of ["PONG"] excuses nothing`,
		both + "| `PING` | `id` | |\n":          "page.md:6: a freedom needs a `message`, a `change` and a reason",
	} {
		page := filepath.Join(t.TempDir(), "page.md")
		if err := os.WriteFile(page, []byte("# Title\n"+tableHeader+"\n|---|---|---|\n"+rows), 0o600); err != nil {
			t.Fatal(err)
		}
		freedoms, err := ReadFreedoms(page)
		if err == nil {
			err = tally.Check(freedoms)
		}
		if got := fmt.Sprint(err); !strings.HasSuffix(got, want) || strings.Contains(got, "\n") {
			t.Errorf("%q: got %s, want %s", rows, got, want)
		}
	}
}

func TestAnEmptySweepFails(t *testing.T) {
	if new(Tally).Check(nil) == nil {
		t.Error("it passed")
	}
}
