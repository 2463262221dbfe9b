package lines

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

type arguments struct {
	Subject string        `scn:"subject,positional,required"`
	Node    string        `scn:"node,positional"`
	Count   int           `scn:"max-count,min=1,max=100"`
	Small   int8          `scn:"small"`
	Seq     *uint64       `scn:"seq"`
	Storage string        `scn:"storage,oneof=file|memory"`
	Erase   bool          `scn:"erase"`
	Wait    time.Duration `scn:"wait"`
	Seqs    []uint64      `scn:"seqs"`
}

func bind(line string) (arguments, error) {
	var bound arguments
	all, _, err := Split("f", []byte(line))
	if err != nil {
		return bound, err
	}
	err = Bind(all[0].Words, reflect.ValueOf(&bound).Elem())
	return bound, err
}

func TestSplitKeepsCommentsAndLineNumbers(t *testing.T) {
	all, trailing, err := Split("f", []byte("# one\n\n#\nGo A#b K=\"x # y\" # two\n# three"))
	if err != nil {
		t.Fatal(err)
	}
	want := []Line{{Number: 4, Verb: "go", Words: []Word{{"", "A#b"}, {"k", "x # y"}}, Above: []string{"one", ""}, Beside: "two"}}
	if diff := cmp.Diff(want, all) + cmp.Diff([]string{"three"}, trailing); diff != "" {
		t.Error(diff)
	}
}

func TestALineIsPrintedInOneForm(t *testing.T) {
	for line, want := range map[string]string{
		"do A n1":                              "do A n1",
		"do node=n1 subject=a":                 "do a n1",
		"do a MAX_COUNT=007 Storage=FILE":      "do a max-count=7 storage=file",
		"do a seq=0 erase=false":               "do a seq=0",
		"do a erase=TRUE wait=1500MS seqs=1,2": "do a erase=true wait=1.5s seqs=1,2",
		"do a seqs=None":                       "do a seqs=none",
		`do "a=b" "\t"`:                        `do "a=b" "\t"`,
	} {
		bound, err := bind(line)
		if got := Format("do", reflect.ValueOf(bound)); err != nil || got != want {
			t.Errorf("%s is printed as %s (error %v), want %s", line, got, err, want)
		}
	}
}

func TestAMistakeNamesItsCause(t *testing.T) {
	for line, want := range map[string]string{
		"do":                      "subject is missing",
		"do a b c":                `unexpected word "c"`,
		"do a storge=file":        `did you mean "storage"?`,
		"do a storage=memroy":     `did you mean "memory"?`,
		"do a seq=1 seq=2":        "seq is given twice",
		"do a seq=":               "seq: a value is missing",
		"do a seq = 1":            `f:1: "=" needs a name directly before it`,
		"do a max-count=101":      "from 1 to 100",
		"do a max-count=0":        "from 1 to 100",
		"do a small=128":          "from 0 to 127",
		"do a seq=-1":             "not a whole number",
		"do a seqs=1,,2":          "the list has an empty item",
		"do a erase=maybe":        "neither true nor false",
		"do a wait=5":             "such as 500ms",
		"do a wait=25h":           "from 0s to 24h",
		"\n\ndo \"a":              "f:3: a quoted value is not closed",
		`do "a"b`:                 "a space must follow",
		"do “a b”":                "curly quote",
		"do a\u200b":              "invisible character U+200B",
		"do caf\xe9":              "save the file as UTF-8",
		"k=v":                     "must start with a keyword",
		"\xff\xfed\x00o":          "f: looks like UTF-16",
		"do a\r\ndo \x00":         "f:2: invisible character U+0000",
		strings.Repeat("a", 1e5):  "f:1: line is longer than the limit of 64 KiB",
		strings.Repeat("\n", 5e6): "f: larger than the limit of 4 MiB",
	} {
		if _, err := bind(line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %v, want %s", line, err, want)
		}
	}
}

func TestReadFileStopsJustPastTheLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "large")
	if err := os.WriteFile(path, make([]byte, maxFileBytes+100), 0o644); err != nil {
		t.Fatal(err)
	}
	if data, err := ReadFile(path); err != nil || len(data) != maxFileBytes+1 {
		t.Errorf("read %d bytes, error %v", len(data), err)
	}
}

func FuzzAQuotedValueReadsBack(f *testing.F) {
	for _, seed := range []string{"a", "a b", "#", "k=v", `"`, `\`, "“", "\r\n", "\ufeff", "\xff", "\u00a0", "\x00", "'a'"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		line := "do " + Quote(value) + " k=" + Quote(value)
		if len(line) > maxLineBytes {
			t.Skip()
		}
		all, _, err := Split("f", []byte(line))
		if err != nil || len(all) != 1 || !cmp.Equal(all[0].Words, []Word{{"", value}, {"k", value}}) {
			t.Errorf("%s reads back as %+v, error %v", line, all, err)
		}
	})
}
