package jetstream

import (
	"errors"

	"github.com/conform/conform/conformance"
)

// The operations of a record: one for each way of telling the judge something.
type (
	created struct {
		Stream    Stream
		Clustered bool
	}
	recreated struct{ Stream Stream }
	opened    struct{ Creation Creation }
	glimpsed  struct {
		Leader   string
		Counters Counters
	}
	answered struct {
		Request Request
		Reply   Reply
	}
	// unanswered is a request whose outcome is unknown.
	unanswered struct{ Request Request }
	ignored    struct {
		Request Request
		Frames  []conformance.Message
	}
	struck    struct{ Node, What string }
	assessed  struct{ Reading Reading }
	concluded struct{ Reading Reading }
	expected  struct {
		Step    Expect
		Reading Reading
	}
	malformed struct{ Cause string }
	stalled   struct{ What string }
	vanished  struct{}

	added   struct{ Stream Stream }
	turned  struct{ Stream int }
	ticked  struct{ Now int64 }
	pulled  struct{ Round Round }
	audited struct {
		State ConsumerState
		Final bool
	}
	starved struct {
		Consumer string
		Now      int64
	}
	pullIgnored     struct{ Step Pull }
	consumerStalled struct{ Consumer, What string }
	viewed          struct {
		Step    KV
		Entries []KVEntry
	}

	launched   struct{}
	overlapped struct{ Operation Operation }
	synced     struct{}
	lostPower  struct{}
)

func replay(history *conformance.History) []conformance.Handler {
	var j *Judge
	return []conformance.Handler{
		conformance.On(func(op created) { j = NewJudge(history, op.Stream, op.Clustered) }),
		conformance.On(func(op recreated) { j.Recreated(op.Stream) }),
		conformance.On(func(op opened) { j.Opened(op.Creation) }),
		conformance.On(func(op glimpsed) { j.Glimpsed(op.Leader, op.Counters) }),
		conformance.On(func(op answered) { j.Answered(op.Request, op.Reply) }),
		conformance.On(func(op unanswered) { j.Unanswered(op.Request) }),
		conformance.On(func(op ignored) { j.Ignored(op.Request, op.Frames) }),
		conformance.On(func(op struck) { j.Fault(op.Node, op.What) }),
		conformance.On(func(op assessed) { j.Assess(op.Reading) }),
		conformance.On(func(op concluded) { j.Conclude(op.Reading) }),
		conformance.On(func(op expected) { j.Expect(op.Step, op.Reading) }),
		conformance.On(func(op malformed) { j.Malformed(errors.New(op.Cause)) }),
		conformance.On(func(op stalled) { j.Stalled(op.What) }),
		conformance.On(func(vanished) { j.Vanished() }),
		conformance.On(func(op added) { j.Added(op.Stream) }),
		conformance.On(func(op turned) { j.Turn(op.Stream) }),
		conformance.On(func(op ticked) { j.Tick(op.Now) }),
		conformance.On(func(op pulled) { j.Pulled(op.Round) }),
		conformance.On(func(op audited) { j.Audit(op.State, op.Final) }),
		conformance.On(func(op starved) { j.Starved(op.Consumer, op.Now) }),
		conformance.On(func(op pullIgnored) { j.PullIgnored(op.Step) }),
		conformance.On(func(op consumerStalled) { j.ConsumerStalled(op.Consumer, op.What) }),
		conformance.On(func(op viewed) { j.Viewed(op.Step, op.Entries) }),
		conformance.On(func(launched) { j.Launched() }),
		conformance.On(func(op overlapped) { j.Overlapped(op.Operation) }),
		conformance.On(func(synced) { j.Synced() }),
		conformance.On(func(lostPower) { j.LostPower() }),
	}
}
