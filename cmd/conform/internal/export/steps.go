package export

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
)

const (
	// A pull waits long for messages that are due, and briefly where none may come.
	dueWait, idleWait = 3 * time.Second, 300 * time.Millisecond
	// More publishes than this become a loop, and a longer text is made up in the test.
	mostSpelledOut, longestText = 4, 120
)

// writable are the arguments that travel in a step's own requests, or that the
// writer knows. Any other is refused, so that no new one is silently left out.
var writable = strings.Fields(`stream name nodes sync-interval replicas storage max-msgs max-msgs-per-subject discard first-seq deny-purge
	deny-delete deny-rollup max-bytes max-msg-size discard-per-subject duplicate-window allow-direct compression sealed retention max-age
	allow-ttl marker-ttl mirror sources filter count id rollup expect-last-seq expect-last-subject-seq expect-subject expect-last-id
	expect-stream size binary headers header-size ttl seq keep outside empty-json erase last next direct subjects offset deleted ack deliver
	start-seq ack-wait backoff max-deliver max-ack-pending push batch no-wait expires delay kill hasty consumer messages last-seq duplicate
	purged error`)

var errNoSuchCall = errors.New("the test has no code for such a step")

// writer turns steps into the lines of a test.
type writer struct {
	strings.Builder
	nodes int
	// first is the name of the scenario's first stream.
	first string
	// hasConsumers follows the steps so far, and hasty says that nothing is to be waited for.
	hasConsumers, hasty bool
	// rule is that which the step being written breaks, or "".
	rule string
}

func (w *writer) line(format string, values ...any) { fmt.Fprintf(w, format+"\n", values...) }

func (w *writer) settle() {
	if code := comments.ReplaceAllString(w.String(), ""); !strings.HasSuffix(strings.TrimSpace(code), "c.settle()") {
		w.line("c.settle()")
	}
}

// call requires the outcome only of the step that fails. Earlier ones may have
// several that are right.
func (w *writer) call(code, outcome string) {
	if w.rule == "" {
		w.line("%s", code)
	} else {
		w.line("c.want(%s, %q)", code, outcome)
	}
}

func vetArguments(step conformance.Step) error {
	for _, word := range strings.Fields(conformance.FormatStep(step)) {
		if name, _, named := strings.Cut(word, "="); named && !slices.Contains(writable, name) {
			return fmt.Errorf("the test has no code for %s=", name)
		}
	}
	return nil
}

func (w *writer) step(step conformance.Step, exchanges []*exchange) error {
	switch step := step.(type) {
	case js.Server, js.Expect, js.Info:
	case js.Stream:
		// The first stream is there already.
		if len(to(exchanges, natswire.APIStreamCreate)) == 0 {
			return nil
		}
		return w.requests(exchanges, natswire.APIStreamCreate)
	case js.Update:
		return w.requests(exchanges, natswire.APIStreamUpdate)
	case js.Recreate:
		return errors.Join(w.requests(exchanges, natswire.APIStreamDelete), w.requests(exchanges, natswire.APIStreamCreate))
	case js.Purge:
		return w.requests(exchanges, natswire.APIStreamPurge)
	case js.Delete:
		return w.requests(exchanges, natswire.APIMessageDelete)
	case js.Get:
		if step.Direct && len(to(exchanges, natswire.APIDirectGet)) > 0 {
			return w.requests(exchanges, natswire.APIDirectGet)
		}
		return w.requests(exchanges, natswire.APIMessageGet)
	case js.Stepdown:
		defer w.line("time.Sleep(time.Second)\nc.settle()")
		return w.requests(exchanges, natswire.APIStepDown, natswire.APIConsumerStepDown)
	case js.Publish:
		return w.publish(exchanges)
	case js.Wait:
		w.line("time.Sleep(%s)", duration(step.Duration))
	default:
		return w.consumerStep(step, exchanges)
	}
	return nil
}

func (w *writer) consumerStep(step conformance.Step, exchanges []*exchange) error {
	switch step := step.(type) {
	case js.Consumer:
		if created := to(exchanges, natswire.APIDurableCreate); step.Push && len(created) > 0 && created[0].outcome() == "ok" {
			return errors.New("the test has no code for push consumers")
		}
		w.hasConsumers = true
		return w.requests(exchanges, natswire.APIDurableCreate)
	case js.DeleteConsumer:
		own := slices.DeleteFunc(slices.Clone(exchanges), func(e *exchange) bool { return !strings.HasSuffix(e.Subject, "."+step.Name) })
		return w.requests(own, natswire.APIConsumerDelete)
	case js.Pull:
		if w.nodes > 1 && !w.hasty {
			w.settle()
		}
		w.pull(to(exchanges, natswire.APIConsumerNext), step)
	case js.Ack, js.Nak, js.Term, js.Progress:
		for _, e := range exchanges {
			if about, ok := natswire.ParseDelivery(e.Subject); ok {
				w.call(fmt.Sprintf("c.answer(%q, %d, %s)", about.Stream+"."+about.Consumer, about.StreamSeq, literal(e.Payload)), "ok")
			}
		}
	default:
		return w.fault(step, exchanges)
	}
	return nil
}

func (w *writer) fault(step conformance.Step, exchanges []*exchange) error {
	if len(to(exchanges, natswire.APIStreamCreate)) > 0 {
		return errors.New("the test has no code for a stream in memory that is rightly lost")
	}
	switch step := step.(type) {
	case js.Crash:
		w.takeDown("kill", step.Node)
		w.start(js.Start{Node: w.comeback(step.Node)})
	case js.Restart:
		w.takeDown("shutDown", step.Node)
		w.start(js.Start{Node: w.comeback(step.Node)})
	case js.Stop:
		w.takeDown(map[bool]string{true: "kill", false: "shutDown"}[step.Kill], step.Node)
		w.settle()
	case js.Start:
		w.start(js.Start{Node: w.comeback(step.Node), Hasty: step.Hasty})
	default:
		return errNoSuchCall
	}
	return nil
}

func (w *writer) comeback(node string) string {
	if node == js.Leader || node == js.Follower {
		return js.All
	}
	return node
}

func (w *writer) takeDown(how, node string) {
	if w.settle(); w.hasConsumers && how == "kill" {
		w.line("time.Sleep(time.Second) // A consumer writes its state late.")
	}
	switch {
	case w.nodes == 1:
		w.line(`c.%s("n1")`, how)
	case node == js.Leader || node == js.Follower:
		w.line("c.%s(c.%s(%q))", how, node, w.first)
	default:
		w.line("c.%s(%q)", how, node)
	}
}

func (w *writer) start(step js.Start) {
	if w.line("c.start(%q)", cmp.Or(step.Node, js.All)); !step.Hasty {
		w.settle()
	}
	w.hasty = step.Hasty
}

// requests writes the first request of a kind, since the others are the kit's own.
func (w *writer) requests(exchanges []*exchange, prefixes ...string) error {
	own := to(exchanges, prefixes...)
	if len(own) == 0 {
		return errors.New("it makes no request that the test could repeat")
	}
	e := own[0]
	code := fmt.Sprintf("c.api(%q, %s)", strings.TrimPrefix(e.Subject, natswire.APIPrefix), literal(e.Payload))
	if w.rule != "jetstream/settings-hold" || e.outcome() != "ok" || len(e.Payload) == 0 {
		w.call(code, e.outcome())
		return nil
	}
	consumer := struct{ Config json.RawMessage }{e.Payload}
	_ = json.Unmarshal(e.Payload, &consumer)
	w.line("c.wantConfig(%s,\n%s)", code, literal(consumer.Config))
	return nil
}

func (w *writer) publish(exchanges []*exchange) error {
	own := slices.DeleteFunc(slices.Clone(exchanges), func(e *exchange) bool { return strings.HasPrefix(e.Subject, "$JS.") })
	if slices.ContainsFunc(own, func(e *exchange) bool { return len(e.replies) == 0 }) {
		return errors.New("a publish that gets no answer has no one right outcome")
	}
	code := func(e *exchange) string {
		return fmt.Sprintf("c.publish(%q, %s, %s)", e.Subject, header(e.Header), literal(e.Payload))
	}
	if len(own) > mostSpelledOut {
		w.line("for range %d {\n%s\n}", len(own)-1, code(own[0]))
		own = own[len(own)-1:]
	}
	for _, e := range own {
		w.call(code(e), e.outcome())
	}
	return nil
}

// pull makes one request of what the kit takes in several rounds.
func (w *writer) pull(rounds []*exchange, step js.Pull) {
	if len(rounds) == 0 {
		return
	}
	sequences, batch, wait := delivered(rounds), max(step.Batch, 1), cmp.Or(step.Expires, idleWait)
	switch {
	case step.NoWait:
		wait = 0
	case len(sequences) == batch:
		wait = dueWait
	case len(sequences) > 0 && step.Expires == 0:
		for _, round := range rounds {
			var request natswire.PullRequest
			_ = json.Unmarshal(round.Payload, &request)
			wait += request.Expires
		}
	}
	consumer := strings.TrimPrefix(rounds[0].Subject, natswire.APIConsumerNext)
	w.call(fmt.Sprintf("c.pull(%q, %d, %s)", consumer, batch, duration(wait)), fmt.Sprint(sequences))
}

func header(h natswire.Header) string {
	var names []string
	values := map[string][]string{}
	for _, field := range strings.Split(string(h), "\r\n")[1:] {
		if name, value, ok := strings.Cut(field, ":"); ok {
			if values[name] == nil {
				names = append(names, name)
			}
			values[name] = append(values[name], literal([]byte(strings.TrimPrefix(value, " "))))
		}
	}
	if names == nil {
		return "nil"
	}
	for i, name := range names {
		names[i] = fmt.Sprintf("%q: {%s}", name, strings.Join(values[name], ", "))
	}
	return "nats.Header{" + strings.Join(names, ", ") + "}"
}

func literal(data []byte) string {
	switch text := string(data); {
	case strings.HasPrefix(text, "{") || strings.HasPrefix(text, "-NAK"):
		if text = strings.ReplaceAll(text, `\u003e`, ">"); strconv.CanBackquote(text) {
			return "`" + text + "`"
		}
	case len(text) > longestText:
		return fmt.Sprintf(`strings.Repeat("x", %d)`, len(text))
	}
	return strconv.Quote(string(data))
}

func duration(d time.Duration) string {
	if d == 0 {
		return "0"
	}
	return fmt.Sprintf("%d*time.Millisecond", (d + time.Millisecond - 1).Milliseconds())
}
