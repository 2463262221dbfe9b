package xdcr

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/conform/conform/conformance/xdcr"
)

// settle stops the faults and polls until the stats are idle and steady and
// the buckets hold what they must, or until patience runs out. The judge then
// decides on whatever was seen last.
func (p *player) settle(ctx context.Context) error {
	p.release()
	if err := p.unlock(ctx, func(lock) bool { return true }); err != nil {
		return err
	}
	stats, err := p.statsAfter(ctx, max(p.lag, p.timing.Refresh))
	if err != nil {
		return err
	}
	began := p.site.Now()
	calmAt := began
	if p.mayBackfill {
		calmAt = began.Add(p.timing.Lag)
	}
	for done := false; !done; {
		previous, waited := stats, p.site.Now().Sub(began)
		if stats, err = p.statsAfter(ctx, max(p.timing.Refresh, waited/4)); err != nil {
			return err
		}
		// A backfill shows no changes left well before it ends, and one cause may
		// bring several in a row.
		if stats.Backfilling() {
			p.judge.Sampled(stats)
			calmAt = p.site.Now().Add(p.timing.Lag)
		}
		steady := stats.Idle() && !p.site.Now().Before(calmAt) && slices.Equal(stats[xdcr.Source], previous[xdcr.Source]) && slices.Equal(stats[xdcr.Target], previous[xdcr.Target])
		if done = waited >= p.timing.Patience; !steady && !done {
			continue
		}
		if err := p.readAll(ctx); err != nil {
			return err
		}
		done = done || p.judge.Delivered()
	}
	p.readTap()
	p.judge.Settled(stats)
	p.disarm()
	p.settled, p.lag, p.mayBackfill = true, 0, false
	if p.history.Failed() {
		return errOver
	}
	return nil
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
