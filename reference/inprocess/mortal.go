package inprocess

import (
	"fmt"
	"net"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/wire"
)

// mortal lets a panic in a core do what it does to a process: end every
// connection, and refuse new ones.
type mortal struct {
	core  wire.Core
	death error
	// mourn hears of the death.
	mourn func(error)
}

func newMortal(core wire.Core) *mortal { return &mortal{core: core, mourn: func(error) {}} }

func (m *mortal) whileAlive(work func()) {
	defer func() {
		if cause := recover(); cause != nil {
			m.death = &conformance.Death{Node: "the reference", Status: "a panic", Gist: fmt.Sprint("panic: ", cause)}
			m.mourn(m.death)
		}
	}()
	if m.death == nil {
		work()
	}
}

// outcome returns the error of a trial that has been played.
func (m *mortal) outcome(trial *target.Trial, err error) error {
	if m.death != nil {
		return m.death
	}
	trial.History.Survived()
	return err
}

func (m *mortal) dial(sim *wire.Sim, accept func() (wire.Session, error)) (net.Conn, error) {
	if m.death != nil {
		return nil, m.death
	}
	session, err := accept()
	if err != nil {
		return nil, err
	}
	return sim.Dial(mortalSession{m, session}), nil
}

func (m *mortal) Step() (worked bool) {
	m.whileAlive(func() { worked = m.core.Step() })
	return worked
}

func (m *mortal) NextTimer() (at time.Time, found bool) {
	m.whileAlive(func() { at, found = m.core.NextTimer() })
	return at, found
}

type mortalSession struct {
	server  *mortal
	session wire.Session
}

func (s mortalSession) Feed(p []byte) { s.server.whileAlive(func() { s.session.Feed(p) }) }
func (s mortalSession) Hangup()       { s.server.whileAlive(s.session.Hangup) }
func (s mortalSession) Ended() bool   { return s.server.death != nil || s.session.Ended() }

func (s mortalSession) Drain(p []byte) (n int) {
	s.server.whileAlive(func() { n = s.session.Drain(p) })
	return n
}
