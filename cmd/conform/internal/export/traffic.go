package export

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/reference/inprocess"
)

// exchange is a request to the reference, with what came back on its reply subject
// or, for a pull, on its subscription.
type exchange struct {
	natswire.Op
	replies []natswire.Op
}

// traffic has the exchanges of each step, and last those of the final reading. The
// test takes its requests from there, so that they are the very ones of the kit.
type traffic [][]*exchange

func trafficOf(ctx context.Context, scenario *conformance.Scenario) (traffic, error) {
	all := make(traffic, len(scenario.Steps)+1)
	byReply := map[string]*exchange{}
	latestPull := &exchange{}
	trial := &target.Trial{Scenario: scenario}
	trial.History = conformance.NewHistory(scenario, func(frame conformance.Frame) {
		parser := natswire.Parser{FromServer: frame.FromServer}
		parser.Feed(bytes.Clone(frame.Bytes))
		switch op, _, _ := parser.Next(); {
		case op.Kind == natswire.Pub && op.Reply != "":
			byReply[op.Reply] = &exchange{Op: op}
			if all[trial.History.Step()] = append(all[trial.History.Step()], byReply[op.Reply]); strings.HasPrefix(op.Subject, natswire.APIConsumerNext) {
				latestPull = byReply[op.Reply]
			}
		case op.Kind != natswire.Msg:
		case byReply[op.Subject] != nil:
			byReply[op.Subject].replies = append(byReply[op.Subject].replies, op)
		default:
			if about, ok := natswire.ParseDelivery(op.Reply); ok && latestPull.Subject == natswire.APIConsumerNext+about.Stream+"."+about.Consumer {
				latestPull.replies = append(latestPull.replies, op)
			}
		}
	})
	reference, err := inprocess.New(inprocess.Options{})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(reference.Play(ctx, []*target.Trial{trial}), trial.Err); err != nil {
		return nil, fmt.Errorf("the reference, which says what to expect, cannot play it: %w", err)
	}
	if judged := trial.History.Judge(nil); judged.Verdict == conformance.Skipped || trial.History.Failed() || !trial.History.Finished() {
		return nil, fmt.Errorf("the reference, which says what to expect, does not pass it: %s %s", judged.Verdict, judged.Reason)
	}
	return all, nil
}

// to returns the exchanges on subjects that start in one of some ways.
func to(exchanges []*exchange, prefixes ...string) []*exchange {
	return slices.DeleteFunc(slices.Clone(exchanges), func(e *exchange) bool {
		return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(e.Subject, prefix) })
	})
}

func decoded[T any](e *exchange) (reply T) {
	if len(e.replies) > 0 {
		// The reference's own replies are well formed, or empty.
		_ = json.Unmarshal(e.replies[0].Payload, &reply)
	}
	return reply
}

// outcome words a reply as the harness does.
func (e *exchange) outcome() string {
	if len(e.replies) == 0 {
		return "no reply"
	}
	if header := e.replies[0].Header; strings.HasPrefix(e.Subject, natswire.APIDirectGet) {
		if header.Status() != 0 {
			return fmt.Sprint("status ", header.Status())
		}
		return "sequence " + header.Get("Nats-Sequence")
	}
	switch r := decoded[struct {
		Error       *natswire.APIError
		Seq, Purged uint64
		Duplicate   bool
		Message     *struct{ Seq uint64 }
	}](e); {
	case r.Error != nil:
		return fmt.Sprintf("error %d", r.Error.Code)
	case r.Duplicate:
		return fmt.Sprint("duplicate of ", r.Seq)
	case r.Message != nil:
		return fmt.Sprint("sequence ", r.Message.Seq)
	case r.Seq > 0:
		return fmt.Sprint("sequence ", r.Seq)
	case r.Purged > 0:
		return fmt.Sprint(r.Purged, " purged")
	}
	return "ok"
}

func delivered(pulls []*exchange) []uint64 {
	sequences := []uint64{}
	for _, pull := range pulls {
		for _, op := range pull.replies {
			if about, ok := natswire.ParseDelivery(op.Reply); ok {
				sequences = append(sequences, about.StreamSeq)
			}
		}
	}
	slices.Sort(sequences)
	return sequences
}
