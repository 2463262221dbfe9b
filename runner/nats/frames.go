package nats

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	driver "github.com/conform/conform/driver/jetstream"

	"golang.org/x/sync/errgroup"

	"github.com/conform/conform/conformance/frames"
	hostile "github.com/conform/conform/driver/frames"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/wire"
)

const (
	// exitLimit is how long a server that no longer answers gets to finish dying.
	exitLimit = 2 * time.Second
	// Trials mostly wait for answers that never come, so a batch has several servers.
	trialsPerServer = 50
)

// playFrames has the trials take turns on lone servers. After a failure the rest
// get a new one.
func (t *started) playFrames(ctx context.Context, trials []*target.Trial) error {
	var servers errgroup.Group
	for turns := range slices.Chunk(trials, trialsPerServer) {
		servers.Go(func() error {
			for len(turns) > 0 && ctx.Err() == nil {
				played, err := t.playFramesOnNewServer(ctx, turns)
				if err != nil {
					return err
				}
				turns = turns[played:]
			}
			return nil
		})
	}
	return servers.Wait()
}

func (t *started) playFramesOnNewServer(ctx context.Context, trials []*target.Trial) (played int, err error) {
	// The exit of the server is a finding here, so it must not end the trial.
	alive, died := context.WithCancelCause(ctx)
	defer died(nil)
	c, err := newCluster(t.programs, t.gate, driver.Setup{Nodes: 1}, t.settings, died)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	if err := c.Start(alive, 0); err != nil {
		return 0, err
	}
	site := hostile.Site{
		Dial:  func(ctx context.Context) (net.Conn, error) { return c.Dial(ctx, 0) },
		Clock: wire.RealTime{},
		Death: func() error { return wire.RealTime{}.Sleep(alive, exitLimit) },
	}
	played = hostile.InTurn(ctx, trials, hostile.NATS{Site: site, Login: t.gate.logIn, Stream: frames.Stream}.Play)
	if last, cause := trials[played-1], context.Cause(alive); errors.As(cause, new(target.Hindrance)) && (last.Err != nil || last.History.Failed()) {
		last.Err = t.excuse(last, cause)
	}
	return played, nil
}

// excuse takes a kill for a finding only the second time, when the scenario must
// be what has the server run out of memory.
func (t *started) excuse(trial *target.Trial, hindrance error) error {
	if !errors.As(hindrance, new(killedError)) {
		return hindrance
	}
	if _, again := t.killedUnder.LoadOrStore(trial.Scenario, true); again {
		return trial.Err
	}
	return target.ErrRegroup
}

// playFrames gives the trials one stream, on which they take turns. The error
// says that the server did not survive one of them.
func (t *running) playFrames(ctx context.Context, trials []*target.Trial) (owned []string, lost error) {
	// Batches count from 1, so no other stream has this name.
	site := hostile.NATS{Site: hostile.Site{Dial: t.dialAny, Clock: wire.RealTime{}}, Login: t.logIn, Stream: t.prefix + "0_0"}
	for len(trials) > 0 && lost == nil && ctx.Err() == nil {
		if trials = trials[hostile.InTurn(ctx, trials, site.Play):]; ctx.Err() == nil {
			_, lost = t.servers().Probe(ctx)
		}
	}
	return []string{site.Stream}, lost
}
