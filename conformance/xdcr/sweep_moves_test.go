package xdcr

import (
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/hlv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/sweep"
)

// sweeper tells new judges of one correct run, each time with one thing changed.
// Only the rules decide: there is no expect line and no comparison.
type sweeper struct {
	scenario *conformance.Scenario
	created  created
	ops      []operation
	random   *rand.Rand
	tally    *sweep.Tally
	// correct has heard the run as it was, up to the operation that is being changed.
	correct *Judge
}

// Sweep changes all that the judge was told in a record.
func Sweep(t *testing.T, saved io.Reader, seed uint64, tally *sweep.Tally) {
	t.Helper()
	s := &sweeper{random: rand.New(rand.NewPCG(seed, seed)), tally: tally}
	collector := *Protocol
	collector.Replay = func(*conformance.History) []conformance.Handler {
		return handlers(func(op created) { s.created = op }, func(op operation) { s.ops = append(s.ops, op) })
	}
	record := must.Get(conformance.ReadRecord("swept", saved, &collector))
	s.scenario = record.Scenario
	if trouble, err := record.Replay(conformance.NewHistory(s.scenario, nil)); trouble != nil || err != nil {
		t.Fatal(trouble, err)
	}
	if verdict := s.verdictOn(s.ops); verdict != conformance.Pass {
		t.Fatalf("unchanged, the verdict is %s on:\n%s", verdict, s.scenario)
	}
	s.correct = s.newJudge()
	for at, op := range s.ops {
		switch op := op.(type) {
		case tapped:
			s.sweepFrame(at, op)
		case read:
			s.sweepReading(at, op)
		case settled:
			s.sweepCounters(at, op)
		}
		op.tell(s.correct)
	}
}

func (s *sweeper) newJudge() *Judge {
	return NewJudge(conformance.NewHistory(s.scenario, nil), s.created.Buckets, s.created.Sources)
}

func (s *sweeper) verdictOn(ops []operation) conformance.Verdict {
	j := s.newJudge()
	for _, op := range ops {
		if op.tell(j); j.history.Failed() {
			break
		}
	}
	return j.history.Judge(nil).Verdict
}

// try puts some operations in the place of those from one index up to another.
func (s *sweeper) try(message, what string, from, to int, instead ...operation) {
	var steps []string
	for _, step := range s.scenario.Steps {
		steps = append(steps, conformance.FormatStep(step))
	}
	shown := fmt.Sprintf("%.150s", fmt.Sprint(s.ops[from]))
	if op, isFrame := s.ops[from].(tapped); isFrame {
		shown = mcbp.Describe(op.Frame)
	}
	s.tally.Add(sweep.Change{Message: message, What: what}, string(s.verdictOn(slices.Concat(s.ops[:from], instead, s.ops[to:]))),
		fmt.Sprintf("operation %d (%s) of %s", from, shown, strings.Join(steps, "; ")))
}

// flip changes one of a number's lowest bits.
func flip[N ~uint8 | ~uint16 | ~uint32 | ~uint64](random *rand.Rand, n *N) { *n ^= 1 << random.IntN(8) }

func (s *sweeper) sweepReading(at int, op read) {
	held := s.correct.holding(op.Place)
	v := s.correct.identify(*held, op.Document)
	message, when := "copy", ""
	if v == nil || v.Place == op.Place {
		message = "original"
	}
	switch {
	case message == "original" && (held.rewound || !s.travels(op)):
		when = " (never sent)"
	case message == "original" && op.Document.Deleted:
		when = " (tombstone)"
	}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Document]()) {
		changed := op
		switch value := reflect.ValueOf(&changed.Document).Elem().FieldByIndex(field.Index); value.Kind() {
		case reflect.Bool:
			value.SetBool(!value.Bool())
		case reflect.String:
			value.SetString(value.String() + "x")
		default:
			value.SetUint(value.Uint() ^ 1<<s.random.IntN(5))
		}
		if field.Name == "Vector" {
			changed.Document.Vector = string(hlv.Vector{CAS: 1, Current: hlv.Version{Source: "elsewhere", CAS: 1}}.Encode())
		}
		what := strings.ToLower(field.Name) + when
		if message == "original" && (field.Name == "Txn" || field.Name == "Sync" && s.isMobile()) {
			what = "stripped xattr"
		}
		if field.Name == "CAS" && message == "copy" && v.Kind == expiration {
			what = "cas (expired)"
		}
		s.try(message, what, at, at+1, changed)
	}
	s.try(message, sweep.Drop, at, at+1)
	s.try(message, sweep.Repeat, at, at+1, op, op)
	stranger := read{Place{op.Place.Side, op.Place.Collection, "stranger"}, op.Document}
	s.try(message, sweep.Insert, at, at+1, op, stranger)
	if message == "copy" && held.document.exists() {
		s.try(message, sweep.Reorder, at, at+1, op, read{op.Place, held.document})
	}
}

func (s *sweeper) isMobile() bool {
	return slices.ContainsFunc(s.scenario.Steps, func(step conformance.Step) bool {
		replicate, _ := step.(Replicate)
		return replicate.Mobile
	})
}

// travels reports whether a version is ever written to the other side, and stays there.
func (s *sweeper) travels(of read) bool {
	var sides [2]bool
	for _, op := range s.ops {
		if op, isReading := op.(read); isReading && op.Document.CAS == of.Document.CAS && op.Place.Key == of.Place.Key {
			sides[op.Place.Side] = true
		}
	}
	return sides[Source] && sides[Target]
}

func (s *sweeper) sweepCounters(at int, op settled) {
	when := ""
	if !s.correct.tidy(Source) || len(s.correct.unrouted) > 0 {
		when = " (inexact)"
	}
	for _, from := range s.correct.policy.Origins() {
		for _, field := range reflect.VisibleFields(reflect.TypeFor[Counters]()) {
			for direction, delta := range map[string]int64{" up": 1, " down": -1} {
				changed := op
				changed.Stats[from] = slices.Clone(op.Stats[from])
				value := reflect.ValueOf(&changed.Stats[from][0].Main).Elem().FieldByIndex(field.Index)
				value.SetInt(value.Int() + delta)
				what := strings.ToLower(field.Name) + direction + when
				if what == "received down" && op.Stats[from][0].Main.Filtered > 0 {
					what += " (inexact)"
				}
				s.try("counters", what, at, at+1, changed)
			}
		}
		changed := op
		changed.Stats[from] = slices.Clone(op.Stats[from])
		changed.Stats[from][0].Backfill.ChangesLeft++
		s.try("counters", "backfill changesleft", at, at+1, changed)
	}
}
