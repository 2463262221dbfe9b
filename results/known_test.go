package results

import (
	"path/filepath"
	"testing"

	"github.com/conform/conform/conformance"
)

func TestAWrittenKnownListCoversItsRunAndNoMore(t *testing.T) {
	const oddName = `odd [name]* "x"`
	report := sample()
	race := caseOf("reference", oddName, conformance.Fail, overPurge, overPurge)
	race.Findings[0].Message, race.Reproduced = hostile, &Rate{Hits: 1, Tries: 3}
	report.Cases = append(report.Cases, race)
	path := filepath.Join(t.TempDir(), "known.txt")
	must(t, WriteKnown(path, report))

	protocol := &conformance.Protocol{Name: "jetstream", Spec: []*conformance.Rule{{ID: overPurge}, {ID: noRevival}}}
	list, err := conformance.ParseKnown(path, []byte(contents(t, path)), protocol)
	must(t, err)
	if len(list) != 3 {
		t.Fatalf("got %v, want three entries", list)
	}
	for _, c := range report.Cases {
		target := report.target(c.Target)
		for _, rule := range c.broken() {
			entries := list.For(target.Name, target.Product, target.Version).OfCase(c.Name).OfRule(rule)
			if len(entries) != 1 || entries[0].Sometimes != (c.Name == oddName) || entries[0].Reason != c.gist() {
				t.Errorf("%s has the entries %v", c.Name, entries)
			}
		}
	}
	if wider := append(list.For("nats@v2.9.0", "nats", "2.9.0"), list.OfCase(`odd n and more "x"`)...); wider != nil {
		t.Errorf("these entries cover too much: %v", wider)
	}
}

func TestAKnownListIsNotOverwrittenByARunCutShort(t *testing.T) {
	path := fileWith(t, "# mine")
	if err := WriteKnown(path, &Report{Interrupted: true}); err == nil || contents(t, path) != "# mine" {
		t.Errorf("got %v, and the file holds %q", err, contents(t, path))
	}
}
