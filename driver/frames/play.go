// Package frames plays hostile traffic on a NATS or memcached port, while a
// bystander on another connection reads the scenario's data.
package frames

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/frames"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/batch"
	"github.com/conform/conform/internal/wire"
)

const (
	// patience bounds the wait for what the server owes a well-behaved client. It
	// outlasts a machine that stalls.
	patience = 30 * time.Second
	// quiet bounds the wait for an answer to hostile traffic. None is owed, and
	// one that comes later only leaves a rule undecided.
	quiet = 200 * time.Millisecond
)

// The parties, as a history names them.
const (
	hostileName   = frames.HostileParty
	bystanderName = "bystander"
	newcomerName  = "newcomer"
	serverName    = "server"
)

// ConsentFlag permits hostile traffic on a server that the kit did not start.
const ConsentFlag = "--allow-malformed"

// WhyNotShared says why a scenario may not run on a server that the kit did not
// start, or returns "" if it may.
func WhyNotShared(scenario *conformance.Scenario, consent bool) string {
	switch {
	case !consent:
		return "sends malformed traffic, which may crash the server; permit that with " + ConsentFlag
	case slices.Contains(scenario.Steps, conformance.Step(frames.Connect{Anonymous: true})):
		return "connects with no login, which may lead to a default bucket or account that is not the kit's"
	}
	return ""
}

// Site is where a scenario runs.
type Site struct {
	Dial  func(context.Context) (net.Conn, error)
	Clock wire.Clock
	// Death, if not nil, says what became of a server that stopped answering, or
	// returns nil if it still runs.
	Death func() error
}

// dialect is what differs between the two kinds of port.
type dialect interface {
	// behave connects a well-behaved client.
	behave(ctx context.Context, name string) (reader, error)
	// misbehave connects the hostile client.
	misbehave(ctx context.Context, anonymous bool) (attacker, error)
}

type reader interface {
	// seed creates the scenario's data.
	seed(ctx context.Context) error
	read(ctx context.Context) (frames.Reading, error)
	close()
}

type attacker interface {
	// attack writes the pieces and awaits their answer. The connection is spent
	// unless the server is known to be waiting for a fresh request on it.
	attack(ctx context.Context, pieces []frames.Piece) (answer frames.Answer, spent bool)
	close()
}

type player struct {
	Site
	dialect   dialect
	history   *conformance.History
	judge     *frames.Judge
	bystander reader
	// hostile is nil until there is something to write.
	hostile   attacker
	anonymous bool
}

func play(ctx context.Context, site Site, d dialect, scenario *conformance.Scenario, history *conformance.History) (err error) {
	for _, step := range scenario.Steps {
		switch step.(type) {
		case frames.Connect, frames.Sender:
		default:
			return target.Unhandled(step)
		}
	}
	defer func() { err = adapt(history, err) }()
	p := &player{Site: site, dialect: d, history: history}
	if p.bystander, err = d.behave(ctx, bystanderName); err != nil {
		return err
	}
	defer p.bystander.close()
	defer p.hangUp()
	if err := p.bystander.seed(ctx); err != nil {
		return fmt.Errorf("creating the scenario's data: %w", err)
	}
	first, err := p.bystander.read(ctx)
	if err != nil {
		return err
	}
	p.judge = frames.NewJudge(scenario.Protocol, history, first)
	neglect := p.playSteps(ctx, scenario.Steps)
	if !history.Failed() {
		err = p.visit(ctx, neglect)
	}
	// A finding is the end of the scenario, which the loss of the target must not undo.
	history.Begin(len(scenario.Steps))
	return err
}

// limitError is a refusal that comes from the server's limits.
type limitError struct {
	error
	// exhausted says that there would be room, had others not used it up.
	exhausted bool
}

func adapt(history *conformance.History, err error) error {
	limit, ok := errors.AsType[limitError](err)
	switch {
	case !ok:
		return err
	case limit.exhausted:
		return target.Hindrance{Cause: fmt.Errorf("the server is out of room: %w", err)}
	}
	history.Skip("needs more than the server's limits allow: " + limit.Error())
	return nil
}

// InTurn plays trials one after another, so that a crash has one suspect. It
// stops after one that went wrong, which may have harmed the server, and returns
// how many it has played.
func InTurn(ctx context.Context, trials []*target.Trial, play func(context.Context, *conformance.Scenario, *conformance.History) error) int {
	for at, trial := range trials {
		trial.Err = batch.Guard(func() error { return play(ctx, trial.Scenario, trial.History) })
		if trial.Err != nil || trial.History.Failed() {
			return at + 1
		}
	}
	return len(trials)
}

// playSteps returns the error of a client that was not served.
func (p *player) playSteps(ctx context.Context, steps []conformance.Step) error {
	var pieces []frames.Piece
	for at, step := range steps {
		p.history.Begin(at)
		if connect, ok := step.(frames.Connect); ok {
			p.hangUp()
			p.anonymous = connect.Anonymous
			continue
		}
		sender := step.(frames.Sender)
		if pieces = append(pieces, sender.Piece()); sender.Piece().Pipelined && at+1 < len(steps) && steps[at+1].Verb() == step.Verb() {
			continue
		}
		if err := p.exchange(ctx, pieces); err != nil || p.history.Failed() {
			return err
		}
		pieces = nil
	}
	p.history.Begin(len(steps))
	p.hangUp()
	return p.witness(ctx, frames.Accepted)
}

func (p *player) exchange(ctx context.Context, pieces []frames.Piece) (err error) {
	if p.hostile == nil {
		if p.hostile, err = p.dialect.misbehave(ctx, p.anonymous); err != nil {
			return err
		}
		p.anonymous = false
	}
	answer, spent := p.hostile.attack(ctx, pieces)
	if err := p.witness(ctx, answer); err != nil || !spent {
		return err
	}
	// Hanging up must not set off what was left unfinished.
	p.hangUp()
	return p.witness(ctx, answer)
}

func (p *player) witness(ctx context.Context, answer frames.Answer) error {
	returned := p.history.Call(bystanderName)
	reading, err := p.bystander.read(ctx)
	if err == nil {
		returned()
		p.judge.Served(answer, reading)
	}
	return err
}

func (p *player) hangUp() {
	if p.hostile != nil {
		p.hostile.close()
		p.hostile = nil
	}
}

// visit has a new client read, which tells a dead server from a negligent one.
func (p *player) visit(ctx context.Context, neglect error) error {
	// A server that recovers once the hostile client has left is not dead.
	p.hangUp()
	returned := p.history.Call(newcomerName)
	newcomer, failure := p.dialect.behave(ctx, newcomerName)
	if failure == nil {
		_, failure = newcomer.read(ctx)
		newcomer.close()
	}
	returned()
	if err := context.Cause(ctx); err != nil {
		return err
	}
	for _, refusal := range []error{failure, neglect} {
		if errors.As(refusal, new(limitError)) {
			return refusal
		}
	}
	if failure != nil && p.Death != nil {
		failure = cmp.Or(p.Death(), failure)
	}
	p.judge.Visited(failure, neglect)
	return nil
}

// writePieces stops at the first error, since the server may hang up at any byte.
func writePieces(conn net.Conn, deadline time.Time, pieces []frames.Piece) {
	_ = conn.SetWriteDeadline(deadline)
	writes := [][]byte{nil}
	for _, piece := range pieces {
		if last := len(writes) - 1; piece.Split == 0 {
			writes[last] = append(writes[last], piece.Bytes...)
		} else {
			writes = append(slices.AppendSeq(writes, slices.Chunk([]byte(piece.Bytes), piece.Split)), nil)
		}
	}
	for _, data := range writes {
		if _, err := conn.Write(data); err != nil {
			return
		}
	}
}

func joined(pieces []frames.Piece) (data []byte) {
	for _, piece := range pieces {
		data = append(data, piece.Bytes...)
	}
	return data
}

// ending is how a write ends, by the kit's own reading of it.
type ending int

const (
	// whole means at the end of a request.
	whole ending = iota
	unfinished
	// malformed means in bytes that cannot be a request.
	malformed
)

func endingOf(err error, leftover []byte) ending {
	switch {
	case err != nil:
		return malformed
	case len(leftover) > 0:
		return unfinished
	}
	return whole
}

func isTimeout(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }
