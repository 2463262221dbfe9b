package jetstream

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/batch"
)

// trial is a stream of three replicas that holds a message on each of the
// subjects a, b and a.
type trial struct {
	*Judge
	history *conformance.History
}

var published = []Message{{1, "a", "m1", ""}, {2, "b", "m2", ""}, {3, "a", "m3", ""}, {4, "b", "m4", ""}}

func newTrial(settings Stream) trial {
	history := conformance.NewHistory(&conformance.Scenario{Protocol: Protocol}, nil)
	t := trial{NewJudge(history, settings, true), history}
	for _, message := range published[:3] {
		t.Answered(publishOf(message), Reply{Seq: message.Seq})
	}
	return t
}

func publishOf(message Message) Request {
	return Request{Step: Publish{Subject: message.Subject}, Body: message.Body}
}

// readingOf takes each replica's sequences as digits, the leader's first.
func readingOf(lastSeq uint64, copies ...string) (reading Reading) {
	for i, digits := range copies {
		replica := Replica{Node: "n" + strconv.Itoa(i+1), Leader: i == 0, Current: true, Reached: lastSeq}
		for _, digit := range digits {
			replica.Messages = append(replica.Messages, published[digit-'1'])
		}
		reading.Replicas = append(reading.Replicas, replica)
	}
	leader := newWorld(Stream{FirstSeq: lastSeq + 1})
	for _, message := range reading.Replicas[0].Messages {
		leader.add(entry{Message: message, size: 0})
	}
	subjects, _ := leader.subjectCounts(Info{Subjects: ">"})
	reading.Counters = Counters{
		Messages: uint64(leader.count), FirstSeq: leader.firstSeq(), LastSeq: lastSeq,
		Subjects: subjects, NumSubjects: uint64(len(subjects)),
		Deleted: leader.holes(), NumDeleted: uint64(len(leader.holes())),
	}
	return reading
}

func TestJudge(t *testing.T) {
	purgeA := Request{Step: Purge{Filter: "a"}}
	for name, test := range map[string]struct {
		settings Stream
		play     func(trial)
		// want starts the first finding, and is empty if there must be none.
		want string
	}{
		"a purge that is right": {play: func(t trial) {
			t.Answered(purgeA, Reply{Purged: 2})
			t.Conclude(readingOf(3, "2", "2", "2"))
		}},
		"a follower loses what a purge spared": {want: "no-over-purge: replica n3 is missing sequence 2", play: func(t trial) {
			t.Answered(purgeA, Reply{Purged: 2})
			t.Conclude(readingOf(3, "2", "2", ""))
		}},
		"a wrong count is blamed on the damage behind it": {want: "no-over-purge", play: func(t trial) {
			t.Answered(purgeA, Reply{Purged: 3})
			t.Conclude(readingOf(3, "", "", ""))
		}},
		"a wrong count with no damage": {want: "correct-reply", play: func(t trial) {
			t.Answered(purgeA, Reply{Purged: 3})
			t.Conclude(readingOf(3, "2", "2", "2"))
		}},
		"a loss with no purge": {want: "no-lost-message: replica n2 is missing sequence 1", play: func(t trial) {
			t.Conclude(readingOf(3, "123", "23", "123"))
		}},
		"a purged message returns": {want: "no-resurrection: replica n2 holds sequence 1", play: func(t trial) {
			t.Answered(purgeA, Reply{Purged: 2})
			t.Conclude(readingOf(3, "2", "12", "2"))
		}},
		"a limit is not applied": {settings: Stream{MaxMsgs: 2}, want: "limits-hold", play: func(t trial) {
			t.Conclude(readingOf(3, "123", "123", "123"))
		}},
		"a sequence is issued twice": {want: "sequences-advance", play: func(t trial) {
			t.Answered(publishOf(published[3]), Reply{Seq: 3})
		}},
		"a count per subject is stale": {want: "counters-agree", play: func(t trial) {
			reading := readingOf(3, "123", "123", "123")
			reading.Counters.Subjects["c"] = 1
			t.Conclude(reading)
		}},
		"the first sequence is stale": {want: "counters-agree: the leader holds [2], but reports the wrong first_seq", play: func(t trial) {
			t.Answered(purgeA, Reply{Purged: 2})
			reading := readingOf(3, "2", "2", "2")
			reading.Counters.FirstSeq = 1
			t.Conclude(reading)
		}},
		"lag is kept apart from loss": {want: "replicas-catch-up", play: func(t trial) {
			reading := readingOf(3, "123", "12", "123")
			reading.Replicas[1].Reached = 2
			t.Conclude(reading)
		}},
		"an unanswered purge may take effect late": {play: func(t trial) {
			t.Unanswered(purgeA)
			t.Conclude(readingOf(3, "123", "123", "123"))
			t.Conclude(readingOf(3, "2", "2", "2"))
		}},
		"but a read decides it": {want: "no-resurrection", play: func(t trial) {
			t.Unanswered(purgeA)
			t.Conclude(readingOf(3, "2", "2", "2"))
			t.Conclude(readingOf(3, "123", "123", "123"))
		}},
		"the likelier outcome names the damage": {want: "no-resurrection", play: func(t trial) {
			t.Answered(Request{Step: Delete{Seq: 1}}, Reply{})
			t.Unanswered(Request{Step: Purge{}})
			t.Conclude(readingOf(3, "1"))
		}},
		"an unanswered rollup is stored but removes nothing": {want: "no-resurrection", play: func(t trial) {
			t.Unanswered(Request{Step: Publish{Subject: "b", Rollup: "all"}, Body: "m4"})
			t.Conclude(readingOf(4, "1234"))
		}},
		"a read decides alike on every replica": {want: "replicas-agree", play: func(t trial) {
			t.Unanswered(publishOf(published[3]))
			t.Conclude(readingOf(3, "123", "1234", "123"))
		}},
		"an id may be forgotten with its message at a restart": {play: func(t trial) {
			again := Request{Step: Publish{Subject: "b", ID: "x"}, Body: "m4"}
			t.Answered(again, Reply{Seq: 4})
			t.Answered(Request{Step: Delete{Seq: 4}}, Reply{})
			t.Fault("n1", "killed")
			t.Answered(again, Reply{Seq: 5})
		}},
		"or by a new leader, which may have caught up from a snapshot": {play: func(t trial) {
			again := Request{Step: Publish{Subject: "b", ID: "x"}, Body: "m4"}
			t.Answered(again, Reply{Seq: 4})
			t.Answered(Request{Step: Delete{Seq: 4}}, Reply{})
			t.Answered(Request{Step: Stepdown{}}, Reply{})
			t.Answered(again, Reply{Seq: 5})
		}},
		"but not with neither": {want: "sequences-advance", play: func(t trial) {
			again := Request{Step: Publish{Subject: "b", ID: "x"}, Body: "m4"}
			t.Answered(again, Reply{Seq: 4})
			t.Answered(Request{Step: Delete{Seq: 4}}, Reply{})
			t.Answered(again, Reply{Seq: 5})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			trial := newTrial(test.settings)
			test.play(trial)
			got := ""
			if findings := trial.history.Judge(nil).Findings; len(findings) > 0 {
				got = strings.TrimPrefix(findings[0].Rule, "jetstream/") + ": " + findings[0].Message
			}
			if !strings.HasPrefix(got, test.want) || (got == "") != (test.want == "") {
				t.Errorf("found %q, want %q", got, test.want)
			}
		})
	}
}

func TestTooManyOpenOutcomesAreInconclusive(t *testing.T) {
	trial := newTrial(Stream{})
	for i := 0; !trial.Done(); i++ {
		trial.Unanswered(Request{Step: Publish{Subject: "a"}, Body: strconv.Itoa(i)})
	}
	if got := trial.history.Judge(nil).Verdict; got != conformance.Inconclusive {
		t.Errorf("the verdict is %s", got)
	}
}

// Each of the two keeps the rules, for the settings that it was judged by.
func TestRepliesAndContentsAreComparedWithTheReference(t *testing.T) {
	for name, test := range map[string]struct {
		play func(target, reference trial)
		want string
	}{
		"a reply": {want: "the reply differs from the reference", play: func(target, reference trial) {
			target.Answered(Request{Step: Purge{}}, Reply{Purged: 2})
			reference.Answered(Request{Step: Purge{}}, Reply{Purged: 3})
		}},
		"the contents": {want: "the stream differs from the reference", play: func(target, reference trial) {
			target.Conclude(readingOf(3, "23"))
			reference.Conclude(readingOf(3, "123"))
		}},
		"but nothing after an unknown outcome": {play: func(target, reference trial) {
			target.Unanswered(Request{Step: Delete{Seq: 3}})
			target.Conclude(readingOf(3, "23"))
			reference.Conclude(readingOf(3, "123"))
		}},
	} {
		target, reference := newTrial(Stream{MaxMsgs: 2}), newTrial(Stream{})
		test.play(target, reference)
		got := ""
		for _, finding := range target.history.Judge(reference.history).Findings {
			got += finding.Message
		}
		if got != test.want {
			t.Errorf("%s: found %q, want %q", name, got, test.want)
		}
	}
}

type forgottenStep struct{}

func (forgottenStep) Verb() string { return "forgotten" }

func TestAStepWithNoRuleIsNotTakenForAStepDown(t *testing.T) {
	err := batch.Guard(func() error { newTrial(Stream{}).Answered(Request{Step: forgottenStep{}}, Reply{}); return nil })
	if err == nil || !strings.Contains(err.Error(), `no rule says what may come of "forgotten"`) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAConsumerWithNoAcksMayRepeatADeliveryThatNoAuditHasSeen(t *testing.T) {
	for name, test := range map[string]struct {
		replicas int
		audited  bool
		want     conformance.Verdict
	}{
		"replicated":       {3, false, conformance.Inconclusive},
		"seen by an audit": {3, true, conformance.Fail},
		"on one replica":   {1, false, conformance.Fail},
	} {
		trial := newTrial(Stream{Replicas: test.replicas})
		trial.Answered(Request{Step: Consumer{Name: "c", Ack: "none"}}, Reply{})
		trial.Pulled(Round{Step: Pull{Name: "c", Batch: 1}, Messages: []Handed{{Message: published[0], Delivery: Delivery{Number: 1, Attempt: 1}}}})
		if test.audited && !trial.Audit(ConsumerState{Name: "c", Deliveries: 1, Delivered: 1, FloorDeliveries: 1, Floor: 1, Pending: 2}, true) {
			t.Fatalf("%s: %+v", name, trial.history.Judge(nil))
		}
		trial.Fault("n1", "killed")
		trial.Audit(ConsumerState{Name: "c", Pending: 3}, true)
		if got := trial.history.Judge(nil); got.Verdict != test.want {
			t.Errorf("%s: got %+v, want %s", name, got, test.want)
		}
	}
}

func TestAnUnansweredPullIsNotTakenForADeliveryThatWasUndone(t *testing.T) {
	trial := newTrial(Stream{Replicas: 3})
	trial.Answered(Request{Step: Consumer{Name: "c"}}, Reply{})
	trial.Launched()
	trial.Overlapped(Operation{Request: Request{Step: Pull{Name: "c", Batch: 1, Expires: time.Second}, Sent: 1}})
	trial.Fault("n1", "killed")
	trial.Conclude(readingOf(3, "123", "123", "123"))
	trial.Audit(ConsumerState{Name: "c", Pending: 1}, true)
	if got := trial.history.Judge(nil).Findings; len(got) != 1 || got[0].Message != "consumer c reports the wrong num_pending" {
		t.Errorf("got %+v", got)
	}
}
