package frames

import (
	"errors"

	"github.com/conform/conform/conformance"
)

// The operations of a record: one for each way of telling the judge something.
type (
	seeded struct{ Reading Reading }
	served struct {
		Answer  Answer
		Reading Reading
	}
	visited struct{ Failure, Neglect *string }
)

func replay(protocol *conformance.Protocol, history *conformance.History) []conformance.Handler {
	var j *Judge
	return []conformance.Handler{
		conformance.On(func(op seeded) { j = NewJudge(protocol, history, op.Reading) }),
		conformance.On(func(op served) { j.Served(op.Answer, op.Reading) }),
		conformance.On(func(op visited) { j.Visited(errorOf(op.Failure), errorOf(op.Neglect)) }),
	}
}

func textOf(err error) *string {
	if err == nil {
		return nil
	}
	return new(err.Error())
}

func errorOf(text *string) error {
	if text == nil {
		return nil
	}
	return errors.New(*text)
}
