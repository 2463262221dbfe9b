package xdcr

import (
	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/hlv"
	"github.com/conform/conform/internal/mcbp"
)

// The operations of a record: one for each way of telling the judge something.
type (
	created struct {
		Buckets Buckets
		Sources [2]hlv.Source
	}
	named struct {
		Side       Side
		Collection string
		ID         uint32
	}
	missedFrames struct{}
	logged       struct{ Log []Conflict }
	did          struct{ Step conformance.Step }
	wrote        struct{ Write Write }
	read         struct {
		Place    Place
		Document Document
	}
	tapped struct {
		Link  Link
		Frame []byte
		Fate  Fate
	}
	sampled  struct{ Stats Stats }
	resuming struct{ Stats Stats }
	settled  struct{ Stats Stats }
	heldBack struct {
		Key   string
		Stats Stats
	}
	expected         struct{ Step Expect }
	expectedStats    struct{ Step ExpectStats }
	expectedConflict struct {
		Step ExpectConflict
		Log  []Conflict
	}
)

// operation is one of those, other than created.
type operation interface{ tell(*Judge) }

func (op named) tell(j *Judge)            { j.Named(op.Side, op.Collection, op.ID) }
func (missedFrames) tell(j *Judge)        { j.MissedFrames() }
func (op logged) tell(j *Judge)           { j.Logged(op.Log) }
func (op did) tell(j *Judge)              { j.Did(op.Step) }
func (op wrote) tell(j *Judge)            { j.Wrote(op.Write) }
func (op read) tell(j *Judge)             { j.Read(op.Place, op.Document) }
func (op sampled) tell(j *Judge)          { j.Sampled(op.Stats) }
func (op resuming) tell(j *Judge)         { j.Resuming(op.Stats) }
func (op settled) tell(j *Judge)          { j.Settled(op.Stats) }
func (op heldBack) tell(j *Judge)         { j.Holding(op.Key, op.Stats) }
func (op expected) tell(j *Judge)         { j.Expect(op.Step) }
func (op expectedStats) tell(j *Judge)    { j.ExpectStats(op.Step) }
func (op expectedConflict) tell(j *Judge) { j.ExpectConflict(op.Step, op.Log) }

func (op tapped) tell(j *Judge) {
	if frame, err := mcbp.Decode(op.Frame); err == nil {
		j.Frame(op.Link, &frame, op.Fate)
	}
}

func replay(history *conformance.History) []conformance.Handler {
	var j *Judge
	return handlers(func(op created) { j = NewJudge(history, op.Buckets, op.Sources) }, func(op operation) { op.tell(j) })
}

func handlers(create func(created), take func(operation)) []conformance.Handler {
	return []conformance.Handler{
		conformance.On(create), on[named](take), on[missedFrames](take), on[logged](take), on[did](take), on[wrote](take), on[read](take),
		on[tapped](take), on[sampled](take), on[resuming](take), on[settled](take), on[heldBack](take),
		on[expected](take), on[expectedStats](take), on[expectedConflict](take),
	}
}

func on[T operation](take func(operation)) conformance.Handler {
	return conformance.On(func(op T) { take(op) })
}
