package results

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/conform/conform/conformance"
)

func shardOf(shard, target string, names ...string) *Report {
	report := &Report{Shard: shard, Targets: []Target{{Name: target, Version: "1.0.0"}}}
	for _, name := range names {
		report.Cases = append(report.Cases, caseOf(target, name, conformance.Pass))
	}
	return report
}

func campaign(shard string, seed uint64, findings ...Case) *Report {
	report := shardOf(shard, "nats")
	report.Fuzz, report.Cases = &Fuzz{Seed: seed, Scenarios: 100, Seconds: 2, Rules: []string{overPurge}}, findings
	return report
}

func outline(report *Report) []string {
	var cases []string
	for _, c := range report.Cases {
		cases = append(cases, fmt.Sprint(c.Target, " ", c.Name, " ", c.Verdict))
	}
	return append(cases, report.Missing...)
}

func TestMerge(t *testing.T) {
	failing := shardOf("", "nats")
	failing.Cases = []Case{caseOf("nats", "a", conformance.Fail, overPurge)}
	upgraded := shardOf("", "nats", "a")
	upgraded.Targets[0].Version = "2.0.0"
	unopened := &Report{Shard: "2/2", Targets: []Target{{Name: "nats", Error: "refused"}}}
	finding := caseOf("nats", "fuzz", conformance.Fail, overPurge)
	another := finding
	another.Scenario += "publish b\n"

	for name, test := range map[string]struct {
		reports []*Report
		want    []string
	}{
		"shards and targets": {
			[]*Report{shardOf("2/2", "nats", "b"), shardOf("", "reference", "a"), shardOf("1/2", "nats", "a", "c")},
			[]string{"nats a pass", "nats b pass", "nats c pass", "reference a pass"},
		},
		"missing shards": {
			[]*Report{shardOf("2/6", "nats", "a"), shardOf("6/6", "nats", "b"), campaign("1/2", 1)},
			[]string{"nats a pass", "nats b pass", "shard 2/2 of the fuzzing of nats", "shard 1/6 of the suite on nats", "shards 3/6 to 5/6 of the suite on nats"},
		},
		"one shard of two selections": {
			[]*Report{shardOf("1/1", "nats", "a"), shardOf("1/1", "nats", "b")},
			[]string{"nats a pass", "nats b pass"},
		},
		"a pass never hides a failure": {
			[]*Report{shardOf("", "nats", "a"), failing, shardOf("", "nats", "a")},
			[]string{"nats a fail"},
		},
		"one name for two versions": {
			[]*Report{failing, upgraded},
			[]string{"nats a fail", "nats (2) a pass"},
		},
		"a target that one shard could not open": {
			[]*Report{unopened, shardOf("1/2", "nats", "a")},
			[]string{"nats a pass"},
		},
		"findings of one name": {
			[]*Report{campaign("1/3", 1, finding), campaign("2/3", 1, another), campaign("3/3", 1, finding)},
			[]string{"nats fuzz fail", "nats fuzz fail"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			merged, err := Merge(test.reports...)
			must(t, err)
			if diff := cmp.Diff(test.want, outline(merged)); diff != "" {
				t.Error(diff)
			}
			first, err := Merge(test.reports[0])
			must(t, err)
			inStages, err := Merge(append([]*Report{first}, test.reports[1:]...)...)
			must(t, err)
			if diff := cmp.Diff(merged, inStages); diff != "" {
				t.Errorf("merging in stages: %s", diff)
			}
		})
	}
}

func TestMergeRefusesAShardGivenTwice(t *testing.T) {
	for _, report := range []*Report{shardOf("1/2", "nats", "a"), campaign("1/2", 7), campaign("", 7)} {
		if _, err := Merge(report, report); err == nil || !strings.Contains(err.Error(), "given twice") {
			t.Errorf("got %v", err)
		}
	}
}

func TestMergeAddsCampaignsUp(t *testing.T) {
	merged, err := Merge(campaign("1/2", 7), campaign("2/2", 7))
	must(t, err)
	if diff := cmp.Diff(&Fuzz{Seed: 7, Scenarios: 200, Seconds: 4, Rules: []string{overPurge}}, merged.Fuzz); diff != "" {
		t.Error(diff)
	}
}

func TestMergedReportsKeepTheirFiles(t *testing.T) {
	var shards []*Report
	for _, shard := range []string{"1/2", "2/2"} {
		finding := caseOf("nats", "fuzz", conformance.Fail, overPurge)
		finding.Scenario, finding.CaptureSource = "# "+shard, fileWith(t, "# "+shard)
		report, err := Read(written(t, campaign(shard, 1, finding)))
		must(t, err)
		shards = append(shards, report)
	}
	merged, err := Merge(shards...)
	must(t, err)
	dir := written(t, merged)
	for i, want := range []string{"# 1/2", "# 2/2"} {
		c := merged.Cases[i]
		if contents(t, dir, c.File) != want || contents(t, dir, c.Capture) != want || !strings.Contains(c.Replay, filepath.ToSlash(dir)) {
			t.Errorf("the files or the replay of %+v are not its own", c)
		}
	}
}
