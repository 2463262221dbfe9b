package text

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/conform/conform/internal/testtool"
)

func TestPrintable(t *testing.T) {
	for raw, want := range map[string]string{
		`plain "é" \ 世 �`: `plain "é" \ 世 �`,
		"a\r\nb\t":        `a\r\nb\t`,
		"\x1b[2J\u009b":   `\x1b[2J\u009b`,
		"\u202eab\u200b":  `\u202eab\u200b`,
		"\xff\x00":        `\xff\x00`,
	} {
		if got := Printable(raw); got != want {
			t.Errorf("Printable(%q) = %s, want %s", raw, got, want)
		}
	}
}

func TestClipKeepsCharactersWhole(t *testing.T) {
	for limit, want := range []string{"…", "a…", "a…", "a…", "a世"} {
		if got := Clip("a世", limit); got != want {
			t.Errorf("clipped to %d: %q, want %q", limit, got, want)
		}
	}
}

func TestUnknownSuggests(t *testing.T) {
	known := []string{"publish", "purge", "jetstream/no-over-purge", "n1", "n2", "dcp/stream-end-arrives"}
	for name, want := range map[string]string{
		"pubilsh":               `did you mean "publish"?`,
		"PRUGE":                 `did you mean "purge"?`,
		"no-over-purge":         `did you mean "jetstream/no-over-purge"?`,
		"no-overpurge":          `did you mean "jetstream/no-over-purge"?`,
		"overpurge":             `did you mean "jetstream/no-over-purge"?`,
		"dcp-missed-stream-end": `did you mean "dcp/stream-end-arrives"?`,
		"n4":                    "expected one of: publish, purge,",
		"xy":                    "expected one of: publish, purge,",
		"\x1b[2J":               `"\x1b[2J"`,
	} {
		if err := Unknown("step", name, known); !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if err := Unknown("step", strings.Repeat("x", 1<<20), slices.Repeat(known, 10)); len(err.Error()) > 120 {
		t.Errorf("the message has %d bytes", len(err.Error()))
	}
}

func TestAShellSplitsACommandBackIntoItsWords(t *testing.T) {
	words := []string{"nats@v2.8.4", "", "two words", "it's", `"$HOME"`, "`echo x`", "a;b|c&", "dcp/**", "~", "#", `\`, "a\nb", "é", "=ls"}
	out, err := exec.Command(testtool.Find(t, "sh"), "-c", `printf '%s\0' `+Command(words...)).Output()
	if err != nil {
		t.Fatal(err)
	}
	if got := strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00"); !slices.Equal(got, words) {
		t.Errorf("got %q, want %q", got, words)
	}
	if got := Command("conform", "--target=nats@v2.8.4", "a/b.scn"); strings.Contains(got, "'") {
		t.Errorf("needless quotes in %s", got)
	}
}
