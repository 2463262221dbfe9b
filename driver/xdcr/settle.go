package xdcr

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/conform/conform/conformance/xdcr"
)

// mostPatience is how many times its patience a replication gets in all, as
// long as its stats keep moving.
const mostPatience = 4

// settle stops the faults, and has the judge decide on what drain saw last.
func (p *player) settle(ctx context.Context) error {
	p.release()
	if err := p.unlock(ctx, func(lock) bool { return true }); err != nil {
		return err
	}
	stats, err := p.drain(ctx)
	if err != nil {
		return err
	}
	p.readTap()
	if internals, open := p.site.(Internals); open {
		p.judge.Logged(internals.Conflicts())
	}
	p.judge.Settled(stats)
	p.disarm()
	p.settled, p.lag, p.mayBackfill = true, 0, false
	if p.history.Failed() {
		return errOver
	}
	return nil
}

// drain polls until the stats are idle and steady and the buckets hold what
// they must, or until the stats have stood still for longer than patience.
func (p *player) drain(ctx context.Context) (xdcr.Stats, error) {
	stats, err := p.statsAfter(ctx, max(p.lag, p.timing.Refresh))
	began := p.site.Now()
	movedAt, calmAt := began, began
	if p.mayBackfill {
		calmAt = began.Add(p.timing.Lag)
	}
	for err == nil {
		previous := stats
		if stats, err = p.statsAfter(ctx, max(p.timing.Refresh, p.site.Now().Sub(movedAt)/4)); err != nil {
			break
		}
		now := p.site.Now()
		moved := !slices.Equal(stats[xdcr.Source], previous[xdcr.Source]) || !slices.Equal(stats[xdcr.Target], previous[xdcr.Target])
		if moved {
			movedAt = now
		}
		// A backfill shows no changes left well before it ends, and one cause may
		// bring several in a row.
		if stats.Backfilling() {
			p.judge.Sampled(stats)
			calmAt = now.Add(p.timing.Lag)
		}
		spent := now.Sub(movedAt) >= p.timing.Patience || now.Sub(began) >= mostPatience*p.timing.Patience
		if spent || stats.Idle() && !moved && !now.Before(calmAt) {
			if err = p.readAll(ctx); spent || p.judge.Delivered() {
				break
			}
		}
	}
	return stats, err
}

// awaitCheckpoint allows two intervals, since a replicator staggers its first.
func (p *player) awaitCheckpoint(ctx context.Context) error {
	deadline := p.site.Now().Add(2*CheckpointInterval + p.timing.Patience)
	for p.site.Now().Before(deadline) {
		if stats, err := p.statsAfter(ctx, max(p.timing.Refresh, time.Second)); err != nil || stats.Checkpointed() {
			return err
		}
	}
	p.history.Doubt("docs_checked never caught up with docs_processed")
	return nil
}

// statsAfter lets time pass, then reads the stats of each direction.
func (p *player) statsAfter(ctx context.Context, d time.Duration) (stats xdcr.Stats, err error) {
	if err := p.site.Sleep(ctx, d); err != nil {
		return stats, err
	}
	if p.readTap(); !p.replicating {
		return stats, nil
	}
	for _, from := range p.settings.Origins() {
		if stats[from], err = p.site.Stats(ctx, from); err != nil {
			return stats, fmt.Errorf("reading the stats of the replication from the %s: %w", from, err)
		}
	}
	return stats, nil
}
