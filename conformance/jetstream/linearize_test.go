package jetstream

import (
	"fmt"
	"slices"
	"testing"

	"github.com/conform/conform/conformance"
)

// during makes a publish that was sent and answered at two times, the second 0 for never.
func during(message Message, sent, returned int64, seq uint64) Operation {
	request := publishOf(message)
	request.Sent, request.Returned = sent, returned
	return Operation{Client: "x", Node: "n1", Request: request, Reply: Reply{Seq: seq}}
}

func TestOverlappingRequestsNeedAnOrder(t *testing.T) {
	fourth, other := published[3], Message{Subject: "c", Body: "other"}
	purge := func(sent, returned int64, purged uint64) Operation {
		return Operation{Client: "y", Request: Request{Step: Purge{Filter: "b"}, Sent: sent, Returned: returned}, Reply: Reply{Purged: purged}}
	}
	rollup := func(sent, returned int64) Operation {
		op := during(fourth, sent, returned, 4)
		op.Request.Step = Publish{Subject: fourth.Subject, Rollup: "sub"}
		return op
	}
	var lost []Operation
	for i := range 30 {
		lost = append(lost, during(Message{Subject: "b", Body: fmt.Sprint("lost", i)}, 1, 0, 0))
	}
	lost = slices.Clip(lost)
	for name, test := range map[string]struct {
		operations []Operation
		reading    Reading
		want       string
	}{
		"a purge may come first":          {[]Operation{during(fourth, 1, 4, 4), purge(2, 3, 1)}, readingOf(4, "134", "134"), "pass"},
		"or second":                       {[]Operation{during(fourth, 1, 4, 4), purge(2, 3, 2)}, readingOf(4, "13", "13"), "pass"},
		"but not before what it follows":  {[]Operation{during(fourth, 1, 2, 4), purge(3, 4, 1)}, readingOf(4, "134", "134"), "jetstream/linearizable"},
		"a rollup may take its count":     {[]Operation{rollup(1, 4), purge(2, 3, 0)}, readingOf(4, "134", "134"), "pass"},
		"but not one that follows it":     {[]Operation{rollup(3, 4), purge(1, 2, 0)}, readingOf(4, "134", "134"), "jetstream/linearizable"},
		"nor a plain publish":             {[]Operation{during(fourth, 1, 4, 4), purge(2, 3, 0)}, readingOf(4, "134", "134"), "jetstream/linearizable"},
		"one sequence for two":            {[]Operation{during(fourth, 1, 3, 4), during(other, 2, 4, 4)}, readingOf(4, "1234", "1234"), "jetstream/linearizable"},
		"an unanswered publish is stored": {append(lost, during(fourth, 1, 0, 0)), readingOf(4, "1234", "1234"), "pass"},
		"or not":                          {lost, readingOf(3, "123", "123"), "pass"},
		"an acknowledged one must be":     {append(lost, during(fourth, 1, 2, 4)), readingOf(4, "123", "123"), "jetstream/no-lost-message"},
		"the search runs out of time":     {append(lost, purge(1, 2, 99)), readingOf(20, "13", "13"), "inconclusive"},
	} {
		trial := newTrial(Stream{Replicas: 3})
		trial.calm = true
		trial.Launched()
		for _, op := range test.operations {
			trial.Overlapped(op)
		}
		trial.Conclude(test.reading)
		judged := trial.history.Judge(nil)
		got := string(judged.Verdict)
		if judged.Findings != nil {
			if got = judged.Findings[0].Rule; len(judged.Findings[0].Timeline) != len(test.operations) {
				t.Errorf("%s: the timeline is %v", name, judged.Findings[0].Timeline)
			}
		}
		if got != test.want {
			t.Errorf("%s: got %s, want %s: %+v", name, got, test.want, judged)
		}
	}
}

func TestAPowerLossMayTakeOnlyTheTail(t *testing.T) {
	for name, test := range map[string]struct {
		reading Reading
		want    string
	}{
		"nothing":                    {readingOf(4, "34", "34"), ""},
		"the newest, and a removal":  {readingOf(3, "23", "23"), ""},
		"what was on disk":           {readingOf(2, "2", "2"), "jetstream/loses-only-tail"},
		"one in the middle":          {readingOf(4, "24", "24"), "jetstream/loses-only-tail"},
		"a removal that was on disk": {readingOf(3, "123", "123"), "jetstream/no-resurrection"},
		"different tails for good":   {readingOf(3, "23", "234"), "jetstream/replicas-agree"},
	} {
		trial := newTrial(Stream{Replicas: 3})
		trial.Answered(Request{Step: Delete{Seq: 1}}, Reply{})
		trial.Synced()
		trial.Answered(Request{Step: Delete{Seq: 2}}, Reply{})
		trial.Answered(publishOf(published[3]), Reply{Seq: 4})
		trial.LostPower()
		trial.Conclude(test.reading)
		got := ""
		if judged := trial.history.Judge(nil); judged.Verdict != conformance.Pass {
			got = judged.Findings[0].Rule
		}
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
