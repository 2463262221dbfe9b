package conformance_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/must"
)

var onePublish = &conformance.Scenario{Protocol: js.Protocol, Steps: []conformance.Step{js.Publish{Subject: "a"}}}

// recorded has a clock on which a second passes at each tick.
func recorded(scenario *conformance.Scenario, play func(h *conformance.History, tick func())) *bytes.Buffer {
	var saved bytes.Buffer
	var now time.Time
	history := conformance.NewHistory(scenario, nil)
	end := history.Record(&saved, conformance.Origin{}, func() time.Time { return now })
	play(history, func() { now = now.Add(time.Second) })
	must.Do(end(nil))
	return &saved
}

func replay(saved io.Reader, protocol *conformance.Protocol) error {
	record, err := conformance.ReadRecord("saved", saved, protocol)
	if err == nil {
		_, err = record.Replay(conformance.NewHistory(record.Scenario, nil))
	}
	return err
}

// This reads the format as docs/records.md gives it.
func TestOperationsOverlapAndKeepTheirPartiesAndTimes(t *testing.T) {
	saved := recorded(onePublish, func(h *conformance.History, tick func()) {
		judge, request := js.NewJudge(h, js.Stream{}, false), js.Request{Step: onePublish.Steps[0]}
		slow := h.Call("one")
		tick()
		quick := h.Call("two")
		h.Sent("two", "n1", []byte("PUB"))
		tick()
		quick()
		judge.Answered(request, js.Reply{Seq: 1})
		tick()
		slow()
		judge.Unanswered(request)
	})
	must.Get(saved.ReadString('\n'))
	decoder := cbor.NewDecoder(saved)
	must.Do(decoder.Skip())
	var got []string
	for entry := []any{}; decoder.Decode(&entry) == nil; entry = nil {
		got = append(got, fmt.Sprintf("%s %q %d-%d", entry[0], entry[1], entry[2].(uint64)/1e9, entry[3].(uint64)/1e9))
	}
	want := []string{
		`jetstream.created "" 0-0`, `conformance.Frame "" 1-1`, `jetstream.answered "two" 1-2`, `jetstream.unanswered "one" 0-3`, `conformance.ended "" 3-3`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestAnOperationOutOfOrderIsDamage(t *testing.T) {
	whole := recorded(onePublish, func(h *conformance.History, _ func()) { js.NewJudge(h, js.Stream{}, false).Recreated(js.Stream{}) })
	saved := bytes.NewBufferString(must.Get(whole.ReadString('\n')))
	for decoder, item := cbor.NewDecoder(whole), (cbor.RawMessage{}); decoder.Decode(&item) == nil; {
		if !bytes.Contains(item, []byte("jetstream.created")) {
			saved.Write(item)
		}
	}
	if err := replay(saved, js.Protocol); err == nil || !strings.Contains(err.Error(), "entry 1 makes no sense") {
		t.Errorf("got %v", err)
	}
}

func TestAnEntryPastTheLimitEndsTheRecord(t *testing.T) {
	saved := recorded(onePublish, func(h *conformance.History, _ func()) {
		h.Received("client", "n1", make([]byte, 64<<20))
		h.Received("client", "n1", []byte("later"))
	})
	if bytes.Contains(saved.Bytes(), []byte("later")) {
		t.Error("the record goes on after a gap")
	}
	if err := replay(saved, js.Protocol); err == nil || !strings.Contains(err.Error(), "incomplete") {
		t.Errorf("its replay gave %v", err)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, io.ErrShortWrite }

func TestAFailedWriteIsReportedAtTheEnd(t *testing.T) {
	end := conformance.NewHistory(onePublish, nil).Record(fullDisk{}, conformance.Origin{}, time.Now)
	if err := end(nil); !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("got %v", err)
	}
}

type pondered struct{ Questions int }

// The judge here asks the target as often as an operation says.
func TestAJudgeGetsTheAnswersThatTheTargetGave(t *testing.T) {
	var answers []uint64
	ponder := func(h *conformance.History, op pondered, ask func() uint64) {
		defer conformance.Log(h, op)()
		for range op.Questions {
			answers = append(answers, h.Consult(ask))
		}
	}
	for more, want := range map[int][]uint64{0: {1, 2, 3}, 1: {0, 1, 2, 2, 3, 3}, -1: {1}} {
		protocol := *js.Protocol
		protocol.Replay = func(h *conformance.History) []conformance.Handler {
			return []conformance.Handler{conformance.On(func(op pondered) { ponder(h, pondered{op.Questions + more}, func() uint64 { return 0 }) })}
		}
		saved := recorded(onePublish, func(h *conformance.History, _ func()) {
			var asked uint64
			for _, questions := range []int{0, 2, 1} {
				ponder(h, pondered{questions}, func() uint64 { h.Sent("writer", "n1", nil); asked++; return asked })
			}
		})
		answers = nil
		if err := replay(saved, &protocol); err != nil || !slices.Equal(answers, want) {
			t.Errorf("a judge with %d more questions got %v and %v, want %v", more, answers, err, want)
		}
	}
}
