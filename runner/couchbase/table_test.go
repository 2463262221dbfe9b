package couchbase

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/internal/markdown"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
)

var update = flag.Bool("update", false, "rewrite the tables of cases in the docs")

const (
	pageFile = "../../docs/couchbase.md"
	// The tables are all that follows this line.
	marker = "<!-- The rest is generated: go test ./runner/couchbase -run TestTheTablesAreUpToDate -update -->\n"
)

// releases has each one at which the set of cases changes, oldest first.
var releases = []cluster.Version{"5.5.0", "6.0.1", "6.5.0", "6.6.0", "7.0.0", "7.1.0", "7.1.5", "7.2.0", "7.2.1", "7.6.0", "7.6.6", "8.0.0"}

func TestTheTablesAreUpToDate(t *testing.T) {
	suite, err := fixtures.Scenarios()
	if err != nil {
		t.Fatal(err)
	}
	suite = slices.DeleteFunc(slices.Clone(suite), func(s *conformance.Scenario) bool { return s.Protocol != dcp.Protocol && s.Protocol != xdcr.Protocol })
	page, err := os.ReadFile(pageFile)
	if err != nil {
		t.Fatal(err)
	}
	prose, committed, _ := strings.Cut(string(page), marker)
	tables := "\n" + countTable(suite) + "\n" + needsTable(suite) + "\nThese are skipped on every cluster, and run only on `--target reference`:\n\n" + neverTable(suite)
	if *update {
		if err := os.WriteFile(pageFile, []byte(prose+marker+tables), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(committed, tables); diff != "" {
		t.Errorf("docs/couchbase.md is out of date; refresh it with: go test ./runner/couchbase -run %s -update\n%s", t.Name(), diff)
	}
}

// best is an Enterprise cluster that lacks nothing but newer features.
func best(version cluster.Version) offer {
	return offer{dcpVersion: version, xdcrVersion: version, enterprise: true, nodes: 3}
}

func (o offer) runs(scenario *conformance.Scenario) bool { return o.plan(scenario).Skip == "" }

func countTable(suite []*conformance.Scenario) string {
	count := func(o offer, protocol *conformance.Protocol) string {
		others := func(s *conformance.Scenario) bool { return s.Protocol != protocol || !o.runs(s) }
		return fmt.Sprint(len(slices.DeleteFunc(slices.Clone(suite), others)))
	}
	var rows [][]string
	for _, release := range releases {
		community, plain := best(release), best(release)
		community.enterprise = false
		plain.nodes, plain.noProxy = 1, needsPermission
		rows = append(rows, []string{
			string(release), count(best(release), dcp.Protocol), count(best(release), xdcr.Protocol), count(plain, xdcr.Protocol), count(community, xdcr.Protocol),
		})
	}
	return markdown.Table([]string{"From release", "DCP", "XDCR, Enterprise", "The same on one node, no proxy", "XDCR, Community"}, rows)
}

func needsTable(suite []*conformance.Scenario) string {
	return groupedTable([]string{"From release", "Also needs", "Cases"}, suite, func(scenario *conformance.Scenario) string {
		first := slices.IndexFunc(releases, func(release cluster.Version) bool { return best(release).runs(scenario) })
		if first < 0 {
			return ""
		}
		var needs []string
		for need, lack := range map[string]func(*offer){
			"Enterprise":    func(o *offer) { o.enterprise = false },
			"several nodes": func(o *offer) { o.nodes = 1 },
			"the proxy":     func(o *offer) { o.noProxy = needsPermission },
		} {
			lacking := best(releases[first])
			if lack(&lacking); !lacking.runs(scenario) {
				needs = append(needs, need)
			}
		}
		slices.Sort(needs)
		return string(releases[first]) + " | " + strings.Join(needs, ", ")
	})
}

func neverTable(suite []*conformance.Scenario) string {
	return groupedTable([]string{"Reason", "Cases"}, suite, func(scenario *conformance.Scenario) string {
		return markdown.Text(best(releases[len(releases)-1]).plan(scenario).Skip)
	})
}

// groupedTable has a row for the cases that share their leading cells, unless
// those are empty.
func groupedTable(header []string, suite []*conformance.Scenario, leadingCells func(*conformance.Scenario) string) string {
	groups := map[string][]string{}
	for _, scenario := range suite {
		if cells := leadingCells(scenario); cells != "" {
			groups[cells] = append(groups[cells], scenario.Name)
		}
	}
	var rows [][]string
	for _, cells := range slices.Sorted(maps.Keys(groups)) {
		rows = append(rows, []string{cells, byFolder(groups[cells])})
	}
	return markdown.Table(header, rows)
}

func byFolder(names []string) string {
	folders := map[string][]string{}
	for _, name := range names {
		at := strings.LastIndex(name, "/") + 1
		folders[name[:at]] = append(folders[name[:at]], name[at:])
	}
	var lines []string
	for _, folder := range slices.Sorted(maps.Keys(folders)) {
		lines = append(lines, "`"+folder+"` "+strings.Join(folders[folder], ", "))
	}
	return strings.Join(lines, "<br>")
}
