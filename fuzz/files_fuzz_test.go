package fuzz_test

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/all"
	"github.com/conform/conform/fixtures"
)

const inputFile = "input"

// FuzzScenarioFile checks that a refusal names the file, and that an accepted
// scenario is printed as one with the same steps.
func FuzzScenarioFile(f *testing.F) {
	written, err := fixtures.Scenarios()
	if err != nil {
		f.Fatal(err)
	}
	for _, scenario := range written {
		f.Add([]byte(scenario.String()))
	}
	f.Add([]byte("\xef\xbb\xbfPROTOCOL JetStream\r\n\tPublish \"a\" Count=2 # two\r\n"))
	f.Add([]byte("\xff\xfep\x00r\x00o\x00t\x00o\x00c\x00o\x00l\x00 \x00d\x00c\x00p\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := conformance.Parse(inputFile, data, all.Protocols...)
		if err != nil {
			requireClearRefusal(t, err)
			return
		}
		second, err := conformance.Parse(inputFile, []byte(first.String()), all.Protocols...)
		if err != nil {
			t.Fatalf("%v, in the printed scenario:\n%s", err, first)
		}
		if !reflect.DeepEqual(first.Steps, second.Steps) {
			t.Fatalf("the steps changed in printing:\n%#v\n%#v", first.Steps, second.Steps)
		}
	})
}

// FuzzKnownFailures checks the same of known-failure lists.
func FuzzKnownFailures(f *testing.F) {
	builtIn, err := os.ReadFile("../fixtures/known.txt")
	if err != nil {
		f.Fatal(err)
	}
	for line := range strings.Lines(string(builtIn)) {
		f.Add([]byte(line))
	}
	f.Add([]byte(`known target=nats versions=..2.9.25 shape=crash,stream.storage:memory rule=jetstream/expectation sometimes=true reason="a \"b\""`))
	f.Fuzz(func(t *testing.T, data []byte) {
		list, err := conformance.ParseKnown(inputFile, data, all.Protocols...)
		if err != nil {
			requireClearRefusal(t, err)
			return
		}
		for _, entry := range list {
			again, err := conformance.ParseKnown(inputFile, []byte(entry.String()), all.Protocols...)
			if err != nil || len(again) != 1 || again[0].String() != entry.String() {
				t.Fatalf("%s is read again as %v, %v", entry, again, err)
			}
		}
	})
}

func requireClearRefusal(t *testing.T, err error) {
	requireOneLine(t, err.Error())
	if !strings.HasPrefix(err.Error(), inputFile+":") {
		t.Fatalf("the error does not start with the file: %v", err)
	}
}
