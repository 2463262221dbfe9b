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
	did   struct{ Step conformance.Step }
	wrote struct{ Write Write }
	read  struct {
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

func replay(history *conformance.History) []conformance.Handler {
	var j *Judge
	return []conformance.Handler{
		conformance.On(func(op created) { j = NewJudge(history, op.Buckets, op.Sources) }),
		conformance.On(func(op did) { j.Did(op.Step) }),
		conformance.On(func(op wrote) { j.Wrote(op.Write) }),
		conformance.On(func(op read) { j.Read(op.Place, op.Document) }),
		conformance.On(func(op tapped) {
			if frame, err := mcbp.Decode(op.Frame); err == nil {
				j.Frame(op.Link, &frame, op.Fate)
			}
		}),
		conformance.On(func(op sampled) { j.Sampled(op.Stats) }),
		conformance.On(func(op resuming) { j.Resuming(op.Stats) }),
		conformance.On(func(op settled) { j.Settled(op.Stats) }),
		conformance.On(func(op heldBack) { j.Holding(op.Key, op.Stats) }),
		conformance.On(func(op expected) { j.Expect(op.Step) }),
		conformance.On(func(op expectedStats) { j.ExpectStats(op.Step) }),
		conformance.On(func(op expectedConflict) { j.ExpectConflict(op.Step, op.Log) }),
	}
}
