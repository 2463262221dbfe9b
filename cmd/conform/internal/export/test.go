package export

import (
	"context"
	"fmt"
	"go/format"
	"regexp"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	driver "github.com/conform/conform/driver/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/text"
)

const (
	clusterAttempts, mostAttempts = 4, 40
	// mostRead bounds the messages that the test reads one by one, and drainBatch those of its last pull.
	mostRead, drainBatch = 32, 1000
)

var emptyStep = regexp.MustCompile(`\n// (?:server|stream|expect|info)\b.*\n(\n)`)

// testOf writes bug_test.go, which ends at the step that fails.
func (b Bug) testOf(ctx context.Context) ([]byte, error) {
	scenario := b.cause()
	if scenario.Protocol != js.Protocol {
		return nil, fmt.Errorf("only a JetStream scenario can be written as a test, and this one is of %s", scenario.Protocol.Name)
	}
	refusal := func(at int, cause error) error {
		return fmt.Errorf("%s:%d: cannot write %q as a test: %w", b.Scenario.File, b.Scenario.Line(at), conformance.FormatStep(scenario.Steps[at]), cause)
	}
	for at, step := range scenario.Steps {
		if err := vetArguments(step); err != nil {
			return nil, refusal(at, err)
		}
	}
	all, err := trafficOf(ctx, withProbes(scenario))
	if err != nil {
		return nil, err
	}
	setup := driver.SetupFor(scenario)
	if b.Finding.Rule == "jetstream/correct-reply" && len(driver.SetupsFor(scenario)) > 1 {
		// It is the lone server that must refuse more replicas, and the reference's cluster that did not.
		return nil, fmt.Errorf("the scenario is played on a lone server and on a cluster; say which fails with a server step, as in %q", "server nodes=1")
	}
	w := &writer{nodes: setup.Nodes}
	w.setUp(scenario, setup, all)
	for at, step := range scenario.Steps {
		if at == len(scenario.Steps)-1 && !b.Finding.AtEnd {
			w.rule = b.Finding.Rule
		}
		w.line("\n// %s", conformance.FormatStep(step))
		if err := w.step(step, all[at]); err != nil {
			return nil, refusal(at, err)
		}
	}
	w.line("")
	w.rule = b.Finding.Rule
	w.finish(slices.Concat(all[len(scenario.Steps):]...), b.Finding)
	return b.wrap(emptyStep.ReplaceAllString(w.String(), "$1"))
}

// Vet refuses a scenario with a step that cannot be written, without a server.
func Vet(ctx context.Context, scenario *conformance.Scenario) error {
	_, err := Bug{Scenario: scenario, Finding: conformance.Finding{AtEnd: true}}.testOf(ctx)
	return err
}

func (b Bug) cause() *conformance.Scenario {
	for at := range b.Scenario.Steps {
		if !b.Finding.AtEnd && b.Scenario.PrintedLine(at) == b.Finding.PrintedLine {
			return b.Scenario.With(b.Scenario.Steps[:at+1])
		}
	}
	// The final reading starts whatever is down.
	vet := b.Scenario.Protocol.NewVetter()
	for _, step := range b.Scenario.Steps {
		_ = vet(step)
	}
	if b.Scenario.Protocol == js.Protocol && b.Scenario.Has(conformance.Shape{"stop"}) && vet(js.Start{}) == nil {
		return b.Scenario.With(append(slices.Clip(b.Scenario.Steps), js.Start{}))
	}
	return b.Scenario
}

// withProbes has the reference say what each stream holds.
func withProbes(scenario *conformance.Scenario) *conformance.Scenario {
	steps := append(slices.Clip(scenario.Steps), js.Info{Deleted: true})
	for _, step := range scenario.Steps {
		if stream, ok := step.(js.Stream); ok && stream.Name != "" {
			steps = append(steps, js.Info{Deleted: true, Stream: stream.Name})
		}
	}
	return scenario.With(steps)
}

// setUp creates the first stream, and takes that request out of the traffic.
func (w *writer) setUp(scenario *conformance.Scenario, setup driver.Setup, all traffic) {
	settings := ""
	if setup.SyncAlways {
		settings = "sync_interval: always"
	}
	w.line("c := newCluster(t, %d, %q)", setup.Nodes, settings)
	for at, exchanges := range all {
		created := to(exchanges, natswire.APIStreamCreate)
		if len(created) == 0 {
			continue
		}
		w.first = strings.TrimPrefix(created[0].Subject, natswire.APIStreamCreate)
		all[at] = slices.DeleteFunc(exchanges, func(e *exchange) bool { return e == created[0] })
		w.line("c.want(c.api(%q, %s), \"ok\")", "STREAM.CREATE."+w.first, literal(created[0].Payload))
		break
	}
	if setup.Nodes > 1 && target.Faults(scenario) != "" {
		w.line("// On some releases, the streams created last escape the faults of log replay.")
		for _, name := range []string{"spare1", "spare2"} {
			w.line("c.api(%q, `{\"name\":%q,\"num_replicas\":3}`)", "STREAM.CREATE."+name, name)
		}
	}
}

// finish writes what the streams or the consumers must come to.
func (w *writer) finish(final []*exchange, finding conformance.Finding) {
	ofConsumers := strings.Contains(finding.Rule, "consumer") || strings.Contains(finding.Rule, "deliver") || strings.HasSuffix(finding.Rule, "acks-hold")
	if ofConsumers {
		w.wantConsumers(final, finding)
	}
	if finding.AtEnd {
		rule := w.rule
		if !ofConsumers {
			w.rule = ""
		}
		for _, rounds := range grouped(to(final, natswire.APIConsumerNext)) {
			w.pull(rounds, js.Pull{Batch: drainBatch})
		}
		w.rule = rule
	}
	if ofConsumers {
		return
	}
	w.settle()
	for _, infos := range grouped(to(final, natswire.APIStreamInfo)) {
		info := infos[0]
		if finding.AtEnd {
			info = infos[len(infos)-1]
		}
		w.wantStream(strings.TrimPrefix(info.Subject, natswire.APIStreamInfo), decoded[natswire.StreamInfo](info).State)
	}
}

func grouped(exchanges []*exchange) (groups [][]*exchange) {
	for _, e := range exchanges {
		if at := slices.IndexFunc(groups, func(group []*exchange) bool { return group[0].Subject == e.Subject }); at >= 0 {
			groups[at] = append(groups[at], e)
		} else {
			groups = append(groups, []*exchange{e})
		}
	}
	return groups
}

// wantConsumers requires the counters that a right server has a say in only if the
// finding is about them.
func (w *writer) wantConsumers(final []*exchange, finding conformance.Finding) {
	for _, infos := range grouped(to(final, natswire.APIConsumerInfo)) {
		info := decoded[natswire.ConsumerInfo](infos[0])
		counters := fmt.Sprintf(`"num_pending": %d, "num_ack_pending": %d`, info.NumPending, info.NumAckPending)
		if strings.Contains(finding.Message, "redelivered") {
			counters += fmt.Sprintf(`, "num_redelivered": %d`, info.NumRedelivered)
		}
		if strings.Contains(finding.Message, "floor") {
			counters += fmt.Sprintf(`, "ack_floor": %d`, info.AckFloor.Stream)
		}
		if strings.Contains(finding.Message, "delivered.stream_seq") {
			counters += fmt.Sprintf(`, "delivered": %d`, info.Delivered.Stream)
		}
		w.line("c.wantConsumer(%q, map[string]uint64{%s})", info.Stream+"."+info.Name, counters)
	}
}

func (w *writer) wantStream(name string, state natswire.StreamState) {
	first, last := "unchecked", "unchecked"
	ofCounters := w.rule == "jetstream/counters-agree" || w.rule == "jetstream/sequences-advance"
	if state.Messages > 0 || ofCounters && state.LastSeq > 0 {
		first = fmt.Sprint(state.FirstSeq)
	}
	if ofCounters {
		last = fmt.Sprint(state.LastSeq)
	}
	w.line("c.wantStream(%q, %d, %s, %s) // messages, first, last", name, state.Messages, first, last)
	if state.Messages == 0 || state.Messages > mostRead {
		return
	}
	stored := ""
	for seq, left := state.FirstSeq, state.Messages; left > 0; seq++ {
		if !slices.Contains(state.Deleted, seq) {
			stored, left = fmt.Sprint(stored, ", ", seq), left-1
		}
	}
	w.line("c.wantStored(%q%s)", name, stored)
}

func (b Bug) wrap(body string) ([]byte, error) {
	attempts, why := 1, ""
	if driver.SetupFor(b.Scenario).Nodes > 1 && target.Faults(b.Scenario) != "" {
		attempts, why = clusterAttempts, "It may matter which node is elected."
	}
	if hits, tries := b.Reproduced.Hits, b.Reproduced.Tries; hits < tries {
		attempts, why = min(clusterAttempts*tries/max(hits, 1), mostAttempts), fmt.Sprintf("It is a race, which showed in %d of %d tries.", hits, tries)
	}
	if attempts > 1 {
		body = fmt.Sprintf("// %s\nfor range %d {\nif !t.Run(\"attempt\", attempt) {\nreturn\n}\n}\n}\n\nfunc attempt(t *testing.T) {\n%s", why, attempts, body)
	}
	imports := ""
	for _, each := range [][2]string{{"strings.Repeat(", `"strings"`}, {"", `"testing"`}, {"time.", `"time"`}, {"nats.Header{", "\n" + `"github.com/nats-io/nats.go"`}} {
		if strings.Contains(comments.ReplaceAllString(body, ""), each[0]) {
			imports += each[1] + "\n"
		}
	}
	return format.Source(fmt.Appendf(nil, "package repro\n\nimport (\n%s)\n\n// %s\n//\n// On nats-server %s, %s.\nfunc TestBug(t *testing.T) {\n%s}\n",
		imports, text.Printable(b.Finding.Requirement), text.Printable(b.Version), text.Printable(b.Finding.Message), body))
}
