package conformance

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

// The tests of the file formats use a toy protocol, a box to put things in.

type boxStep struct {
	Size  int    `scn:"size,max=9"`
	Stuff string `scn:"stuff,oneof=wood|card"`
}

type putStep struct {
	Thing string `scn:"thing,positional,required"`
	Count int    `scn:"count"`
}

type dropStep struct{}

type weighStep struct {
	Grams int `scn:"grams"`
}

func (boxStep) Verb() string   { return "box" }
func (putStep) Verb() string   { return "put" }
func (dropStep) Verb() string  { return "drop" }
func (weighStep) Verb() string { return "expect" }

var boxes = &Protocol{
	Name: "boxes",
	Kinds: []StepKind{
		{Zero: boxStep{}, Role: Setting}, {Zero: putStep{}}, {Zero: dropStep{}, Role: Fault}, {Zero: weighStep{}, Role: Expectation},
	},
	Spec: []*Rule{{ID: "boxes/nothing-lost"}},
	NewVetter: func() func(Step) error {
		started := false
		return func(step Step) error {
			if _, isBox := step.(boxStep); isBox && started {
				return errors.New("must come first")
			}
			started = true
			return nil
		}
	},
}

const boxScenario = `# A dropped box
# keeps its things.
protocol boxes
box size=2 stuff=wood
put Café count=2
# The point.
drop  # from the table
expect grams=5
# The end.
`

func parseBoxes(t *testing.T, content string) *Scenario {
	t.Helper()
	scenario, err := Parse("box.scn", []byte(content), boxes)
	if err != nil {
		t.Fatal(err)
	}
	return scenario
}

// asPeopleSave returns a file in the forms that editors and shells give it.
// None of them moves a line.
func asPeopleSave(t *testing.T, clean string) map[string]string {
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	wide := func(order unicode.Endianness, bom unicode.BOMPolicy) string {
		encoded, err := unicode.UTF16(order, bom).NewEncoder().String(windows)
		if err != nil {
			t.Fatal(err)
		}
		return encoded
	}
	return map[string]string{
		"clean":                   clean,
		"CRLF":                    windows,
		"CRLF converted twice":    strings.ReplaceAll(clean, "\n", "\r\r\n"),
		"CR":                      strings.ReplaceAll(clean, "\n", "\r"),
		"BOM":                     "\ufeff" + windows,
		"joined files":            strings.ReplaceAll(clean, "\n", "\n\ufeff"),
		"UTF-16LE":                wide(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":                wide(unicode.BigEndian, unicode.UseBOM),
		"UTF-16LE without a BOM":  wide(unicode.LittleEndian, unicode.IgnoreBOM),
		"UTF-16BE without a BOM":  wide(unicode.BigEndian, unicode.IgnoreBOM),
		"no last line break":      strings.TrimSuffix(clean, "\n"),
		"blank lines at the end":  clean + "\n \n\t\n",
		"indents, trailing space": strings.ReplaceAll(clean, "\n", " \t\n\t "),
		"tabs":                    strings.NewReplacer("box size=2 ", "box\tsize=2\t\t", " rule=", "\trule=").Replace(clean),
		"no-break spaces":         strings.NewReplacer("put ", "put\u00a0", "known ", "known\u00a0").Replace(clean),
		"capitals": strings.NewReplacer("protocol boxes", "Protocol BOXES", "put", "PUT", "stuff=wood", "Stuff=WOOD",
			"known", "Known", "rule=boxes/nothing", "RULE=Boxes/Nothing", "box.stuff", "Box.Stuff").Replace(clean),
	}
}

func TestAScenarioReadsAlikeHoweverItWasSaved(t *testing.T) {
	want := []Step{boxStep{2, "wood"}, putStep{"Café", 2}, dropStep{}, weighStep{5}}
	for name, saved := range asPeopleSave(t, boxScenario) {
		t.Run(name, func(t *testing.T) {
			scenario := parseBoxes(t, saved)
			if diff := cmp.Diff(want, scenario.Steps) + cmp.Diff(boxScenario, scenario.String()) + cmp.Diff(7, scenario.Line(2)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestLinesPointAtTheirSteps(t *testing.T) {
	spaced := strings.ReplaceAll(boxScenario, "\n", "\n\n")
	parsed := parseBoxes(t, spaced)
	shrunk := parsed.With(parsed.Steps[1:])
	shrunk.Story = []string{"a message\ndrop"}
	for scenario, source := range map[*Scenario]string{parsed: spaced, shrunk: shrunk.String()} {
		for i, step := range scenario.Steps {
			inSource := strings.Split(source, "\n")[scenario.Line(i)-1]
			inPrint := strings.Split(scenario.String(), "\n")[scenario.PrintedLine(i)-1]
			if want := FormatStep(step); !strings.HasPrefix(inSource, want) || !strings.HasPrefix(inPrint, want) {
				t.Errorf("the lines of %q are %q and %q", want, inSource, inPrint)
			}
		}
	}
	if diff := cmp.Diff(shrunk.Steps, parseBoxes(t, shrunk.String()).Steps); diff != "" {
		t.Errorf("a story became a step: %s", diff)
	}
}

func TestAMistakeInAScenarioNamesFileLineAndCause(t *testing.T) {
	const header = "protocol boxes\n"
	for content, want := range map[string]string{
		"# nothing\n":              "box.scn: no steps",
		header:                     "box.scn:1: no steps follow",
		"\nput a\n":                `box.scn:2: a scenario starts with "protocol NAME", where NAME is one of: boxes`,
		"protocol boxs\ndrop":      `box.scn:1: unknown protocol "boxs"; did you mean "boxes"?`,
		header + "\ndorp":          `box.scn:3: unknown boxes step "dorp"; did you mean "drop"?`,
		header + "put a cuont=1":   `box.scn:2: put: unknown argument "cuont"; did you mean "count"?`,
		header + "drop hard":       `box.scn:2: drop: takes no arguments`,
		header + "box size=10":     `box.scn:2: box: size: "10" is not a whole number from 0 to 9`,
		header + "drop\nbox":       "box.scn:3: box: must come first",
		header + "drop\n" + header: "box.scn:3: a file holds one scenario",

		header + strings.Repeat("drop\n", maxSteps+1): "box.scn:10002: more steps than the limit of 10000",
	} {
		if _, err := Parse("box.scn", []byte(content), boxes); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.40q gives %v, want %s", content, err, want)
		}
	}
}

func TestShape(t *testing.T) {
	scenario := parseBoxes(t, boxScenario)
	if diff := cmp.Diff(Shape{"box.size", "box.stuff:wood", "drop", "put"}, scenario.Shape()); diff != "" {
		t.Error(diff)
	}
	for features, want := range map[string]bool{
		"box.size box.stuff:wood drop put": true,
		"put.count put.count:2":            true,
		"put box.stuff:card":               false,
		"put.count:3":                      false,
		"drop put.count:3|put.count:2":     true,
		"drop put.count:3|box.stuff:card":  false,
	} {
		if got := scenario.Has(strings.Fields(features)); got != want {
			t.Errorf("Has(%s) = %t", features, got)
		}
	}
}

func FuzzAScenarioSurvivesPrinting(f *testing.F) {
	f.Add([]byte(boxScenario))
	f.Add([]byte("protocol boxes #\x00 a\n\"PUT\" \"a #\\n\" #\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		scenario, err := Parse("box.scn", data, boxes)
		if err != nil {
			return
		}
		if diff := cmp.Diff(scenario.Steps, parseBoxes(t, scenario.String()).Steps); diff != "" {
			t.Error(diff)
		}
	})
}
