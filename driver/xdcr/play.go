package xdcr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/hlv"
)

// errOver ends a scenario whose verdict is already in its history.
var errOver = errors.New("nothing more can be learned")

type player struct {
	site    Site
	timing  Timing
	tap     *Tap
	history *conformance.History
	judge   *xdcr.Judge
	buckets xdcr.Buckets

	settings            xdcr.Replicate
	replicating, paused bool
	// settled says that nothing has happened since the last settle.
	settled bool
	// lag is how long the steps since the last settle may take to act.
	lag time.Duration
	// mayBackfill says that one of them could start a backfill.
	mayBackfill bool

	writes     int
	lastWriter xdcr.Side
	locks      []lock
	readings   map[xdcr.Place]reading
	scratch    []byte
	// returned ends the latest request in the record.
	returned func()
}

// Play runs a scenario on a site and judges it into its history. The tap is nil
// if the site cannot show the replicator's frames.
func Play(ctx context.Context, site Site, tap *Tap, scenario *conformance.Scenario, history *conformance.History) error {
	if unmet := NeedsOf(scenario).Unmet(offersOf(site, tap != nil)); unmet != "" {
		history.Skip(unmet)
		return nil
	}
	p := &player{
		site: site, timing: site.Timing(), tap: cmp.Or(tap, &Tap{}), history: history,
		buckets: BucketsOf(scenario), readings: map[xdcr.Place]reading{},
	}
	p.judge = xdcr.NewJudge(history, p.buckets, [2]hlv.Source{site.Bucket(xdcr.Source).Source(), site.Bucket(xdcr.Target).Source()})
	for _, collection := range append([]string{xdcr.DefaultCollection}, p.buckets.Collections...) {
		p.name(xdcr.Source, collection)
		p.name(xdcr.Target, collection)
	}
	if err := p.playAll(ctx, scenario.Steps); !errors.Is(err, errOver) {
		return err
	}
	return nil
}

func (p *player) name(side xdcr.Side, collection string) {
	p.judge.Named(side, collection, p.site.Bucket(side).CollectionID(collection))
}

func (p *player) playAll(ctx context.Context, steps []conformance.Step) error {
	for i, step := range steps {
		p.history.Begin(i)
		if err := p.play(ctx, step); err != nil {
			return fmt.Errorf("%s: %w", conformance.FormatStep(step), err)
		}
	}
	p.history.Begin(len(steps))
	for _, step := range p.closingSteps() {
		if err := p.play(ctx, step); err != nil {
			return fmt.Errorf("the final %s: %w", step.Verb(), err)
		}
	}
	return nil
}

func (p *player) closingSteps() []conformance.Step {
	switch {
	case p.settled:
		return nil
	case !p.replicating:
		return []conformance.Step{xdcr.Replicate{}, xdcr.Settle{}}
	case p.paused:
		return []conformance.Step{xdcr.Resume{}, xdcr.Settle{}}
	}
	return []conformance.Step{xdcr.Settle{}}
}

func (p *player) play(ctx context.Context, step conformance.Step) error {
	p.settled = p.settled && xdcr.Protocol.RoleOf(step) == conformance.Expectation
	p.mayBackfill = p.mayBackfill || p.couldBackfill(step)
	p.readTap()
	if err := p.perform(ctx, step); err != nil {
		return err
	}
	p.judge.Did(step)
	if f, _ := faultOf(step); f != nil && f.rewinds {
		if err := p.readAll(ctx); err != nil {
			return err
		}
	}
	p.readTap()
	return context.Cause(ctx)
}

func (p *player) couldBackfill(step conformance.Step) bool {
	switch step := step.(type) {
	case xdcr.Change:
		return step.Map != nil
	case xdcr.CreateCollection, xdcr.RenewCollection, xdcr.Failover:
		return true
	case xdcr.Resume, xdcr.Restart, xdcr.Promote:
		// A peer may hand back a task.
		return p.buckets.Nodes > 1
	}
	return false
}

func (p *player) perform(ctx context.Context, step conformance.Step) error {
	if f, at := faultOf(step); f != nil {
		return p.upset(ctx, f, at, step)
	}
	switch step := step.(type) {
	case xdcr.EnableVersioning:
		return p.enableVersioning(ctx)
	case xdcr.Checkpoint:
		return p.awaitCheckpoint(ctx)
	case xdcr.Replicate:
		p.settings, p.replicating = step, true
		return p.control(step, func(from xdcr.Side) error { return p.site.Replicate(ctx, from, p.settings) })
	case xdcr.Change:
		p.settings = p.settings.After(step)
		return p.control(step, func(from xdcr.Side) error { return p.site.Change(ctx, from, p.settings) })
	case xdcr.Pause:
		p.paused = true
		return p.control(step, func(from xdcr.Side) error { return p.site.SetPaused(ctx, from, true) })
	case xdcr.Resume:
		return p.resume(ctx)
	case xdcr.Set:
		return p.set(ctx, step)
	case xdcr.Delete:
		return p.delete(ctx, xdcr.At(step.On, step.In, step.Key), step.Durable)
	case xdcr.Expire:
		return p.expire(ctx, xdcr.At(step.On, step.In, step.Key))
	case xdcr.Lock:
		return p.lock(ctx, xdcr.At(xdcr.Target, step.In, step.Key))
	case xdcr.Unlock:
		return p.unlock(ctx, func(l lock) bool { return l.place == xdcr.At(xdcr.Target, step.In, step.Key) })
	case xdcr.DropCollection:
		return p.turnOver(ctx, step, xdcr.Target, step.Name, Bucket.DropCollection)
	case xdcr.CreateCollection:
		return p.turnOver(ctx, step, xdcr.Target, step.Name, Bucket.CreateCollection)
	case xdcr.RenewCollection:
		return p.turnOver(ctx, step, xdcr.Source, step.Name, Bucket.DropCollection, Bucket.CreateCollection)
	case xdcr.Hold, xdcr.Refuse, xdcr.Lose:
		p.tap.set(p.trapFor(step))
	case xdcr.Await:
		return p.await(ctx, step.Key)
	case xdcr.Release:
		p.release()
	case xdcr.Wait:
		return p.wait(ctx, step.For)
	case xdcr.Settle:
		return p.settle(ctx)
	case xdcr.Expect:
		p.judge.Expect(step)
	case xdcr.ExpectStats:
		p.judge.ExpectStats(step)
	case xdcr.ExpectConflict:
		p.judge.ExpectConflict(step, p.site.(Internals).Conflicts())
	case xdcr.Buckets:
	default:
		return target.Unhandled(step)
	}
	return nil
}

func (p *player) enableVersioning(ctx context.Context) error {
	for _, side := range []xdcr.Side{xdcr.Source, xdcr.Target} {
		bucket, offered := p.site.Bucket(side).(Versioner)
		if !offered {
			p.history.Skip("needs versioning that can be turned on later")
			return errOver
		}
		p.history.Note(side.String(), "cross-cluster versioning turned on")
		if err := bucket.EnableVersioning(ctx); err != nil {
			return err
		}
	}
	p.buckets.Versioning = true
	return nil
}

// control does one thing to the replication in each of its directions.
func (p *player) control(step conformance.Step, act func(from xdcr.Side) error) error {
	p.history.Note("replicator", conformance.FormatStep(step))
	p.lag = max(p.lag, p.timing.Lag)
	for _, from := range p.settings.Origins() {
		if err := act(from); err != nil {
			return err
		}
	}
	return nil
}

// resume first gives a replicator that ignores the pause time to show it.
func (p *player) resume(ctx context.Context) error {
	stats, err := p.statsAfter(ctx, p.timing.Refresh)
	if err != nil {
		return err
	}
	if err := p.readAll(ctx); err != nil {
		return err
	}
	p.judge.Resuming(stats)
	p.paused = false
	return p.control(xdcr.Resume{}, func(from xdcr.Side) error { return p.site.SetPaused(ctx, from, false) })
}

func (p *player) turnOver(ctx context.Context, step conformance.Step, side xdcr.Side, collection string, acts ...func(Bucket, context.Context, string) error) error {
	p.history.Note(side.String(), conformance.FormatStep(step))
	if p.replicating {
		p.lag = max(p.lag, p.timing.ManifestPoll+p.timing.Lag)
	}
	maps.DeleteFunc(p.readings, func(place xdcr.Place, _ reading) bool { return place.Side == side && place.Collection == collection })
	for _, act := range acts {
		if err := act(p.site.Bucket(side), ctx, collection); err != nil {
			return err
		}
	}
	p.name(side, collection)
	return nil
}

func (p *player) wait(ctx context.Context, d time.Duration) error {
	stats, err := p.statsAfter(ctx, d)
	if err == nil && d >= p.timing.Refresh {
		p.judge.Sampled(stats)
	}
	return err
}
