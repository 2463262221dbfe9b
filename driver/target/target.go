// Package target is the interface between the runner and a system under test.
package target

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/conform/conform/conformance"
)

// Target is a system under test. After Open, Plan and Play may be called from
// several goroutines.
type Target interface {
	// Name is the target as a user writes it, with no credentials in it.
	Name() string
	// Open starts or reaches the target, within a deadline of its own.
	Open(ctx context.Context) (Info, error)
	// Plan says whether and with which others a scenario can run.
	Plan(scenario *conformance.Scenario) Plan
	// Play runs trials whose plans are equal, filling in their histories. An
	// error means that the target is lost, and that nothing more is to be
	// played on it; a single trial's trouble goes into its Err.
	Play(ctx context.Context, batch []*Trial) error
	// Close removes all that the target created. It is also called after a
	// failed Open and after ctx has ended, so it keeps its own deadline.
	Close() error
}

// Witness is a Target whose batches share a server, so that its death may be no
// one batch's finding.
type Witness interface {
	// Unclaimed hands over the deaths that no trial has been given as its Err.
	// Close reports those that were not taken.
	Unclaimed() []Crash
}

// Crash is a death, with one of the scenarios that it cut short and the number
// of the others.
type Crash struct {
	Death    *conformance.Death
	Scenario *conformance.Scenario
	Others   int
}

// Info describes an opened target.
type Info struct {
	// Product and Version select its known failures: "nats" and "2.15.3".
	Product, Version string
	// Protocols names those it speaks. Other scenarios are not its cases.
	Protocols []string
	// BatchSize is the most trials in a batch, and Parallel the most batches
	// at once. Zero means one.
	BatchSize, Parallel int
	// Deterministic says that a scenario always gives the same history, so
	// that a failure needs no replay.
	Deterministic bool
	// IsReference says that it is the plain reference, which there is no point
	// in comparing with itself.
	IsReference bool
	// Seed is the seed of its random choices, if it has one.
	Seed uint64
	// Flags are the command-line words, beyond --target, that replay on it.
	Flags []string
}

// Plan is how a target would run a scenario.
type Plan struct {
	// Skip, if not empty, says what the scenario needs and the target lacks.
	Skip string
	// Batch is equal for scenarios that can share a batch.
	Batch string
	// Attempts above one says that the scenario rests on a race which the
	// target cannot force. It is played that often, and its hit rate reported.
	Attempts int
}

// Faults renders a scenario's faults. Scenarios can share a batch only if
// these are equal.
func Faults(scenario *conformance.Scenario) string {
	var key strings.Builder
	for _, step := range scenario.Steps {
		if scenario.Protocol.RoleOf(step) == conformance.Fault {
			key.WriteString(conformance.FormatStep(step) + ";")
		}
	}
	return key.String()
}

// Trial is one playing of one scenario.
type Trial struct {
	Scenario *conformance.Scenario
	History  *conformance.History
	// Err says why it could not be played to its end. A *conformance.Death is a
	// finding, once the batch has been split down to one trial.
	Err error
	// Reached, if not nil, hears of the states that the reference reaches.
	// Other targets ignore it.
	Reached func(state string)
	// Ended, if not nil, may be called once the trial has been played with no error,
	// while others of its batch go on. It also says that haste matters more than work.
	Ended func()
	// Remains, if not nil, may be called once the trial's servers have ended. It is
	// offered a function that writes their logs and stores as a .tar.gz.
	Remains func(archive func(io.Writer) error)
}

// Unhandled is a driver's error for a step that it has no case for.
func Unhandled(step conformance.Step) error {
	return fmt.Errorf("a fault in conform: no driver plays %q", conformance.FormatStep(step))
}

// ErrRegroup in a trial's Err asks for it to be played again in another batch.
// A batch in which all ask is split, and a trial that is alone may ask twice.
var ErrRegroup = errors.New("the scenario could not share this batch")
