package inprocess

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/conform/conform/conformance/frames"
	driver "github.com/conform/conform/driver/frames"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/bucket"
	"github.com/conform/conform/reference/internal/jetstream"
	"github.com/conform/conform/reference/internal/knobs"
)

func playNATSFrames(ctx context.Context, sim *wire.Sim, k *knobs.Knobs, trial *target.Trial) error {
	core := jetstream.New(jetstream.Config{}, sim.Now, k)
	site := mortalSite(sim, core, func() (wire.Session, error) { return core.Connect(0) })
	return driver.NATS{Site: site, Stream: frames.Stream}.Play(ctx, trial.Scenario, trial.History)
}

func playMemcachedFrames(ctx context.Context, sim *wire.Sim, k *knobs.Knobs, trial *target.Trial) error {
	login := kv.Login{Username: bucket.Administrator, Password: bucket.DefaultPassword, Plain: true, Bucket: "frames"}
	core := bucket.NewCluster(sim.Now, k, bucket.Options{})
	if _, err := core.CreateBucket(bucket.Spec{Name: login.Bucket, VBuckets: 2}); err != nil {
		return err
	}
	site := mortalSite(sim, core, func() (wire.Session, error) { return core.Node(0).Accept(), nil })
	return driver.Memcached{Site: site, Login: login}.Play(ctx, trial.Scenario, trial.History)
}

// mortalSite lets a panic in a core do what it does to a process: end every
// connection, and refuse new ones.
func mortalSite(sim *wire.Sim, core wire.Core, accept func() (wire.Session, error)) driver.Site {
	server := &mortal{core: core}
	sim.Add(server)
	dial := func(context.Context) (net.Conn, error) {
		if server.death != nil {
			return nil, server.death
		}
		session, err := accept()
		if err != nil {
			return nil, err
		}
		return sim.Dial(mortalSession{server, session}), nil
	}
	return driver.Site{Dial: dial, Clock: sim}
}

type mortal struct {
	core  wire.Core
	death error
}

func (m *mortal) whileAlive(work func()) {
	defer func() {
		if cause := recover(); cause != nil {
			m.death = fmt.Errorf("the server crashed: %v", cause)
		}
	}()
	if m.death == nil {
		work()
	}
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
