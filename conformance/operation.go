package conformance

import (
	"slices"
	"time"
)

// Log enters an operation into the history's record, if it keeps one. Each
// method by which a driver tells a judge something starts with
//
//	defer conformance.Log(history, answered{request, reply})()
//
// and its protocol's Replay has a Handler that makes the same call again. What
// the judge does meanwhile follows from the operation, and is left out.
//
// The name of the operation's type and its exported fields are the saved form,
// so they may be added to, and never renamed.
func Log[T any](h *History, operation T) (judged func()) {
	if !h.recorder.listens() {
		return func() {}
	}
	r := h.recorder
	write(r, r.takeCall(), operation)
	r.judging = true
	return func() { r.judging = false }
}

// note is Log for the history's own methods, which belong to no call.
func note[T any](h *History, what T) {
	if r := h.recorder; r.listens() {
		write(r, r.instant(), what)
	}
}

// Call says that a party starts on an operation. The function that it returns
// says that the operation is over, answered or not, and gives its party and
// times to whatever is logged next.
func (h *History) Call(party string) (returned func()) {
	r := h.recorder
	if r == nil {
		return func() {}
	}
	called := r.elapsed()
	return func() { r.returned = &span{party, called, r.elapsed()} }
}

// UseClock is for a target that lives in simulated time. It must be called
// before anything is played.
func (h *History) UseClock(now func() time.Time) {
	if r := h.recorder; r != nil {
		r.now, r.started = now, now()
	}
}

// Consult lets a judge ask the target something in the midst of its work. In a
// replay the answer comes from the record, and ask is only the last resort.
func (h *History) Consult(ask func() uint64) uint64 {
	if h.replay != nil {
		return h.replay.recall(ask)
	}
	r := h.recorder
	if r == nil {
		return ask()
	}
	r.judging, r.consulting = false, r.judging
	defer func() { r.judging, r.consulting = r.consulting, false }()
	answer := ask()
	note(h, consulted{answer})
	return answer
}

// What a driver, or a target of someone else's, tells the history itself.
type (
	began     struct{ Step int }
	noted     struct{ Party, What string }
	skipped   struct{ Reason string }
	doubted   struct{ Reason string }
	claimed   struct{ What, Expected, Actual string }
	observed  struct{ Name, Value string }
	exercised struct{ Rule Rule }
	failed    struct {
		Rule    Rule
		Finding Finding
	}
	consulted struct{ Answer uint64 }
	died      struct {
		Death  Death
		Others int
	}
)

func (h *History) handlers() []Handler {
	// A history tells rules apart by their addresses.
	rule := func(saved Rule) *Rule {
		for _, known := range slices.Concat(h.scenario.Protocol.Spec, h.exercised) {
			if known.ID == saved.ID {
				return known
			}
		}
		return &saved
	}
	return []Handler{
		On(h.record),
		On(func(op began) { h.Begin(op.Step) }),
		On(func(op noted) { h.Note(op.Party, op.What) }),
		On(func(op skipped) { h.Skip(op.Reason) }),
		On(func(op doubted) { h.Doubt(op.Reason) }),
		On(func(op claimed) { h.Expect(op.What, op.Expected, op.Actual) }),
		On(func(op observed) { h.Observe(op.Name, op.Value) }),
		On(func(op exercised) { h.Exercise(rule(op.Rule)) }),
		On(func(op failed) { h.Fail(rule(op.Rule), op.Finding) }),
		On(func(op died) { h.Died(&op.Death, op.Others) }),
		On(func(op consulted) { h.replay.answer = &op.Answer }),
	}
}
