package dcp

import (
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/text"
)

// What the faults need.
const (
	// Provocations are the faults of a Target.
	Provocations target.Need = "a way to discard checkpoints, purge tombstones, drop cursors and hold backfills"
	// Checkpoints and Branches are those of Hooks.
	Checkpoints target.Need = "a way to close a checkpoint (before 7.6.0)"
	Branches    target.Need = "control over vbucket states, which memcached-bin: has"
	// Manager is for durable writes, chosen ids, times to live and the cache.
	Manager target.Need = "the cluster manager's part, which memcached-bin: has"
)

// fault is something done to the server behind the consumer's back.
type fault struct {
	need      target.Need
	offeredBy func(Site) bool
	// strike sets it going, and waits for the proof of it.
	strike func(*player, conformance.Step) error
	// heal, if not nil, ends it before the final reading, should it still last.
	heal func(*player) error
}

// faults has them by their steps' verbs.
var faults = map[string]fault{
	dcp.Evict{}.Verb():            {Provocations, anySite, striking((*player).evict), nil},
	dcp.Purge{}.Verb():            {Provocations, anySite, striking((*player).purge), nil},
	dcp.DropCursors{}.Verb():      {Provocations, anySite, striking((*player).dropCursors), nil},
	dcp.HoldBackfills{}.Verb():    {Provocations, anySite, striking((*player).hold), (*player).endHold},
	dcp.ReleaseBackfills{}.Verb(): {Provocations, anySite, striking((*player).release), nil},
	dcp.Checkpoint{}.Verb():       {Checkpoints, hooked, striking((*player).checkpoint), nil},
	dcp.State{}.Verb():            {Branches, hooked, striking((*player).setState), nil},
	dcp.Failover{}.Verb():         {Branches, hooked, striking((*player).failOver), nil},
}

func anySite(Site) bool  { return true }
func hooked(s Site) bool { return s.Hooks != nil }

func striking[S conformance.Step](strike func(*player, S) error) func(*player, conformance.Step) error {
	return func(p *player, step conformance.Step) error { return strike(p, step.(S)) }
}

func (p *player) purge(dcp.Purge) error {
	p.settled = p.vbucket.High
	if err := p.awaitPersistence(); err != nil {
		return err
	}
	if err := p.site.Target.Purge(p.ctx); err != nil {
		return err
	}
	err := p.awaitPurge(p.judge.Purgeable())
	p.judge.Purged(p.vbucket.Purge)
	p.history.Note(serverName, fmt.Sprintf("purged tombstones through seqno %d", p.vbucket.Purge))
	return err
}

// awaitPurge soon gives up during an ephemeral backfill. That keeps the purger off
// what it has yet to read, and does not end while the consumer is not reading.
func (p *player) awaitPurge(tombstone uint64) error {
	const shareDuringBackfill = 10
	purged := func() (bool, error) { return p.readPurge() >= tombstone, p.trouble }
	if done, err := purged(); done || err != nil {
		return err
	}
	missing, limit := fmt.Sprintf("purge_seqno did not reach the tombstone at %d", tombstone), p.site.Patience.Provocation
	if p.bucket.Ephemeral() {
		streams, err := p.readStreams()
		if err != nil {
			return err
		}
		if slices.ContainsFunc(streams, streamStats.backfills) {
			missing, limit = "during a backfill, "+missing, limit/shareDuringBackfill
		}
	}
	_, err := p.awaitWithin(limit, missing, purged)
	return err
}

// evict proves that the change before the newest has left memory, and with it
// all earlier ones. An open stream may rightly keep them there.
func (p *player) evict(dcp.Evict) error {
	p.settled = p.vbucket.High
	if err := p.site.Target.Evict(p.ctx); err != nil {
		return err
	}
	p.history.Note(serverName, "discarded checkpoints")
	high := p.vbucket.High
	if !p.site.Offers.Has(dcp.Collections) {
		// Such a probe gets no marker for a prepare or an abort.
		high = min(high, p.writer.visible)
	}
	if p.backfillsHeld || high < 2 || slices.ContainsFunc(p.subscriptions, (*subscription).open) {
		return nil
	}
	after := high - 2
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
// of its request, the target has waited for the drop, and a stream that lags
// takes no new cursor until it is read. The bucket's count of dropped cursors
// would prove nothing, since it has those of the other scenarios too.
func (p *player) dropCursors(step dcp.DropCursors) error {
	p.settled = p.vbucket.High
	duringBackfill := step.During != ""
	streams, err := p.readStreams()
	if err != nil {
		return err
	}
	if err := p.site.Target.DropCursors(p.ctx); err != nil {
		return err
	}
	p.history.Note(serverName, "dropped the cursors of its streams")
	after, err := p.readStreams()
	switch {
	case err != nil:
	case duringBackfill && !slices.ContainsFunc(streams, streamStats.backfills):
		p.history.Doubt("no stream was backfilling")
	case duringBackfill && !slices.ContainsFunc(after, streamStats.backfillsWithoutCursor):
		p.history.Doubt("no backfilling stream lost its cursor")
	case cursors(streams) > 0 && cursors(after) >= cursors(streams):
		p.history.Doubt("no stream lost its cursor")
	}
	return err
}

func cursors(streams []streamStats) (count int) {
	for _, s := range streams {
		if s.hasCursor {
			count++
		}
	}
	return count
}

func (s streamStats) backfills() bool              { return s.backfilling }
func (s streamStats) backfillsWithoutCursor() bool { return s.backfilling && !s.hasCursor }

func (p *player) hold(dcp.HoldBackfills) error {
	p.backfillsHeld = true
	return p.site.Target.HoldBackfills(p.ctx, true)
}

func (p *player) release(dcp.ReleaseBackfills) error {
	if err := p.addBallast(); err != nil {
		return err
	}
	p.backfillsHeld = false
	return p.site.Target.HoldBackfills(p.ctx, false)
}

func (p *player) endHold() error {
	if !p.backfillsHeld {
		return nil
	}
	return p.release(dcp.ReleaseBackfills{})
}

func (p *player) checkpoint(dcp.Checkpoint) error { return p.site.Hooks.Checkpoint(p.ctx) }

func (p *player) setState(step dcp.State) error {
	if step.To == p.vbucket.State {
		return nil
	}
	return p.branch(step.To, "made the vbucket "+step.To, func() error { return p.site.Hooks.SetState(p.ctx, step.To) })
}

func (p *player) failOver(step dcp.Failover) error {
	lose := int(min(uint64(step.Lose), p.vbucket.High-p.settled))
	p.writer.newest = dcp.Change{Kind: dcp.Deleted}
	return p.branch("active", "failed over, losing "+text.Count(lose, "write"), func() error { return p.site.Hooks.Failover(p.ctx, lose) })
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
