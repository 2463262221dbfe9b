package passive_test

import (
	"bytes"
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/passive"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/pcap"
	"github.com/conform/conform/reference/inprocess"
)

// capture plays a scenario on the reference, and saves its traffic as run --pcap does.
func capture(t *testing.T, reference target.Target, scenario *conformance.Scenario) []byte {
	var saved, file bytes.Buffer
	history := conformance.NewHistory(scenario, nil)
	end := history.Record(&saved, conformance.Origin{Started: time.Unix(1e9, 0)}, time.Now)
	must.Do(reference.Play(t.Context(), []*target.Trial{{Scenario: scenario, History: history}}))
	must.Do(end(nil))
	record, writer := must.Get(conformance.ReadRecord("", &saved, scenario.Protocol)), pcap.NewWriter(&file, scenario.Protocol.Port)
	_, _ = record.Replay(conformance.NewHistory(scenario, func(frame conformance.Frame) { writer.Record(pcap.Frame(frame), record.Now()) }))
	must.Do(writer.Flush())
	return file.Bytes()
}

var wholeSuite = flag.Bool("suite", false, "judge the capture of every case, and not of one in five")

func TestTheSuitesOwnCapturesPass(t *testing.T) {
	reference := must.Get(inprocess.New(inprocess.Options{}))
	for i, scenario := range must.Get(fixtures.Scenarios()) {
		if i%5 != 0 && !*wholeSuite {
			continue
		}
		outcomes := outcomesOf(capture(t, reference, scenario))
		if got := raised(outcomes); got != "" || !slices.ContainsFunc(outcomes, func(o passive.Outcome) bool { return o.Verdict == conformance.Pass }) {
			t.Errorf("%s: %q, in %+v", scenario.Name, got, outcomes)
		}
	}
}

func TestRealBugsOfTheReferenceShowInItsCaptures(t *testing.T) {
	scenarios := must.Get(fixtures.Scenarios())
	for _, c := range []struct{ bug, scenario, want string }{
		{"dcp-missed-stream-end", "dcp/missed-stream-end/all-conditions", "dcp/stream-end-arrives?"},
		{"dcp-ephemeral-rollback-loop", "dcp/rollback-loop/reconnecting-consumer", "dcp/no-rollback-loop?"},
		{"dcp-deletion-framing-unsized", "dcp/found/stream-id-deletion", "dcp/negotiated-format"},
		{"xdcr-lost-cr-event", "xdcr/lost-cr/unlocked-set", "xdcr/conflict-reply-handled"},
	} {
		scenario := scenarios[slices.IndexFunc(scenarios, func(s *conformance.Scenario) bool { return s.Name == c.scenario })]
		if got := raised(outcomesOf(capture(t, must.Get(inprocess.New(inprocess.Options{Bugs: []string{c.bug}})), scenario))); got != c.want {
			t.Errorf("%s: got %q, want %q", c.bug, got, c.want)
		}
	}
}
