package dcp

import (
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/internal/text"
)

// provoke has the target set a fault going, and waits for the proof of it.
func (p *player) provoke(step conformance.Step) error {
	p.settled = p.vbucket.High
	switch step := step.(type) {
	case dcp.Evict:
		return p.evict()
	case dcp.DropCursors:
		return p.dropCursors(step.During != "")
	default:
		return p.purge()
	}
}

func (p *player) purge() error {
	if err := p.awaitPersistence(); err != nil {
		return err
	}
	if err := p.site.Target.Purge(p.ctx); err != nil {
		return err
	}
	tombstone := p.judge.Purgeable()
	_, err := p.await(fmt.Sprintf("purge_seqno did not reach the tombstone at %d", tombstone), func() (bool, error) {
		return p.readPurge() >= tombstone, p.trouble
	})
	p.judge.Purged(p.vbucket.Purge)
	p.history.Note(serverName, fmt.Sprintf("purged tombstones through seqno %d", p.vbucket.Purge))
	return err
}

// evict proves that the change before the newest has left memory, and with it
// all earlier ones. An open stream may rightly keep them there.
func (p *player) evict() error {
	if err := p.site.Target.Evict(p.ctx); err != nil {
		return err
	}
	p.history.Note(serverName, "discarded checkpoints")
	if p.backfillsHeld || p.vbucket.High < 2 || slices.ContainsFunc(p.subscriptions, (*subscription).open) {
		return nil
	}
	after := p.vbucket.High - 2
	_, err := p.await(fmt.Sprintf("no stream from seqno %d began with a disk marker", after), func() (bool, error) {
		if !p.site.Offers.Has(dcp.LaterFlags) {
			// The probe cannot ask to start below the purge seqno, which an
			// ephemeral bucket moves by itself.
			after = max(after, p.readPurge())
		}
		marker, err := p.probe(after)
		newest := p.writer.newest
		if err == nil && marker == memoryMarker && (newest.Kind == dcp.Written || newest.Kind == dcp.Touched) {
			// Older servers start a new checkpoint only when there is a write for it.
			err = p.writer.touch(dcp.Touch{Key: dcp.Key(newest.Name)}, true)
		}
		return marker == diskMarker || p.history.Failed(), err
	})
	return err
}

// dropCursors looks once for each proof: a stream is backfilling from the moment
// of its request, and the target has waited for the drop.
func (p *player) dropCursors(duringBackfill bool) error {
	streams, err := p.readStreams()
	if err != nil {
		return err
	}
	before, err := p.readCursorsDropped()
	if err != nil {
		return err
	}
	if err := p.site.Target.DropCursors(p.ctx); err != nil {
		return err
	}
	p.history.Note(serverName, "dropped the cursors of its streams")
	switch {
	case duringBackfill && !slices.ContainsFunc(streams, func(s streamStats) bool { return s.backfilling }):
		p.history.Doubt("no stream was backfilling")
	case duringBackfill:
		if streams, err = p.readStreams(); err == nil && !slices.ContainsFunc(streams, streamStats.backfillsWithoutCursor) {
			p.history.Doubt("no backfilling stream lost its cursor")
		}
	case slices.ContainsFunc(streams, func(s streamStats) bool { return s.hasCursor }):
		var now uint64
		if now, err = p.readCursorsDropped(); err == nil && now <= before {
			p.history.Doubt("ep_cursors_dropped did not rise")
		}
	}
	return err
}

func (s streamStats) backfillsWithoutCursor() bool { return s.backfilling && !s.hasCursor }

func (p *player) hook(step conformance.Step) error {
	switch step := step.(type) {
	case dcp.Checkpoint:
		return p.site.Hooks.Checkpoint(p.ctx)
	case dcp.HoldBackfills:
		return p.holdBackfills(true)
	case dcp.ReleaseBackfills:
		return p.holdBackfills(false)
	case dcp.State:
		if step.To != p.vbucket.State {
			return p.branch(step.To, "made the vbucket "+step.To, func() error { return p.site.Hooks.SetState(p.ctx, step.To) })
		}
	case dcp.Failover:
		lose := int(min(uint64(step.Lose), p.vbucket.High-p.settled))
		p.writer.newest = dcp.Change{Kind: dcp.Deleted}
		return p.branch("active", "failed over, losing "+text.Count(lose, "write"), func() error { return p.site.Hooks.Failover(p.ctx, lose) })
	}
	return nil
}

func (p *player) holdBackfills(held bool) error {
	if !held {
		if err := p.addBallast(); err != nil {
			return err
		}
	}
	p.backfillsHeld = held
	return p.site.Target.HoldBackfills(p.ctx, held)
}

// branch first waits for the disk, since a new branch starts at what is persisted.
func (p *player) branch(state, note string, change func() error) error {
	if err := p.awaitPersistence(); err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	p.history.Note(serverName, note)
	if err := p.readVBucket(state); err != nil {
		return err
	}
	p.settled = p.vbucket.High
	p.judge.Branched(p.vbucket)
	return nil
}
