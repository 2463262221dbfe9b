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
	if !p.site.Offers.Has(dcp.LaterFlags) {
		// The probe cannot ask to start below the purge seqno.
		after = max(after, p.vbucket.Purge)
	}
	_, err := p.await(fmt.Sprintf("no stream from seqno %d began with a disk marker", after), func() (bool, error) {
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

func (p *player) dropCursors(duringBackfill bool) error {
	backfilling := func(s streamStats) bool { return s.backfilling }
	if duringBackfill {
		if _, err := p.awaitStream("no stream was backfilling", backfilling); err != nil {
			return err
		}
	}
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
	if !duringBackfill && !slices.ContainsFunc(streams, func(s streamStats) bool { return s.hasCursor }) {
		return nil
	}
	dropped, err := p.await("ep_cursors_dropped did not rise", func() (bool, error) {
		now, err := p.readCursorsDropped()
		return now > before, err
	})
	if dropped && duringBackfill {
		_, err = p.awaitStream("no backfilling stream lost its cursor", func(s streamStats) bool { return s.backfilling && !s.hasCursor })
	}
	return err
}

func (p *player) awaitStream(missing string, wanted func(streamStats) bool) (bool, error) {
	return p.await(missing, func() (bool, error) {
		streams, err := p.readStreams()
		return slices.ContainsFunc(streams, wanted), err
	})
}

func (p *player) hook(step conformance.Step) error {
	switch step := step.(type) {
	case dcp.Checkpoint:
		p.site.Hooks.Checkpoint()
	case dcp.HoldBackfills:
		p.holdBackfills(true)
	case dcp.ReleaseBackfills:
		p.holdBackfills(false)
	case dcp.State:
		if step.To != p.vbucket.State {
			p.site.Hooks.SetState(step.To)
			return p.branched(step.To, "made the vbucket "+step.To)
		}
	case dcp.Failover:
		lose := int(min(uint64(step.Lose), p.vbucket.High-p.settled))
		p.site.Hooks.Failover(lose)
		p.writer.newest = dcp.Change{Kind: dcp.Deleted}
		return p.branched("active", "failed over, losing "+text.Count(lose, "write"))
	}
	return nil
}

func (p *player) holdBackfills(held bool) {
	p.site.Hooks.HoldBackfills(held)
	p.backfillsHeld = held
}

func (p *player) branched(state, note string) error {
	p.history.Note(serverName, note)
	if err := p.readVBucket(state); err != nil {
		return err
	}
	p.settled = p.vbucket.High
	p.judge.Branched(p.vbucket)
	return nil
}
