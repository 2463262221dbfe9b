package dcp

import (
	"errors"
	"slices"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/internal/mcbp"
)

// The judge calls a loop long before this. It can only be reached if the
// vbucket keeps changing by itself.
const maxRestarts = 12

// reading says how a step reads.
type reading struct {
	acknowledge, exact bool
	// events, unless 0, is how many to stop after.
	events int
}

// read goes on until the streams have caught up, and resumes those that end
// with a rollback or with trouble.
func (c *consumer) read(how reading) error {
	for restarts := 0; restarts <= maxRestarts*len(c.subscriptions); {
		enough, err := c.drain(&how)
		if err != nil || enough {
			return err
		}
		cutShort := slices.IndexFunc(c.subscriptions, (*subscription).cutShort)
		if cutShort >= 0 {
			restarts++
			s := c.subscriptions[cutShort]
			err = c.resume(s)
			s.done = !s.open() && memd.StatusCode(c.judged.Requested().Outcome().Status) != memd.StatusSuccess
		} else if enough, err = c.conclude(how); enough {
			c.observe()
			return err
		}
		if err != nil {
			return err
		}
	}
	return c.abandon("streams kept ending with a rollback while the vbucket changed")
}

func (s *subscription) cutShort() bool {
	return !s.done && s.feed != nil && (s.feed.Outcome().RolledBack || s.feed.Outcome().Interrupted)
}

// expecting reports whether the producer owes something and is free to send it.
func (c *consumer) expecting() bool {
	return !c.backfillsHeld && !c.judged.WindowShut() && c.judged.Owes()
}

// drain reads until the producer is silent, or it has had enough events.
func (c *consumer) drain(how *reading) (enough bool, err error) {
	var deadline time.Time
	for progress := true; ; {
		if progress && !c.client.Ready() {
			// Acknowledging as late as possible is what shows an overshoot.
			if how.acknowledge && c.judged.WindowShut() {
				if err := c.openWindow(how.exact); err != nil {
					return false, err
				}
			}
			deadline, progress = c.site.Clock.Now().Add(c.site.Patience.Quiet), false
			if c.expecting() {
				deadline = c.site.Clock.Now().Add(c.site.Patience.silence())
			}
		}
		frame, err := c.receive(deadline)
		if frame == nil || err != nil {
			return false, err
		}
		progress = progress || frame.Opcode != memd.CmdDcpNoop
		if how.events > 0 && mcbp.IsEvent(frame.Opcode) {
			if how.events--; how.events == 0 {
				return true, nil
			}
		}
	}
}

// conclude decides what a silence means, and reports whether reading is over.
func (c *consumer) conclude(how reading) (over bool, err error) {
	switch {
	case c.backfillsHeld || c.judged.WindowShut() && !how.acknowledge:
		return true, nil
	case c.judged.WindowShut():
		return false, nil
	case c.judged.Owes():
		return false, c.rouse()
	}
	if heard, err := c.awaitBackfills(); heard || err != nil {
		return false, err
	}
	if feed := c.judged.Undecided(); feed != nil {
		marker, err := c.probe(feed.Position().Seqno)
		feed.InMemory(marker == memoryMarker)
		return false, err
	}
	return true, nil
}

// rouse removes every excuse for a silence before the judge hears of it.
func (c *consumer) rouse() error {
	before := c.judged.Messages()
	if _, err := c.call(mcbp.Frame{Opcode: memd.CmdNoop}); err != nil || c.judged.Messages() > before {
		return err
	}
	busy, err := c.timeBackgroundWork()
	if err != nil {
		return err
	}
	if heard, err := c.hear(c.site.Clock.Now().Add(turnsOfABackfill*busy + c.site.Patience.Quiet)); heard || err != nil {
		return err
	}
	unacknowledged := c.judged.Unacknowledged()
	if err := c.acknowledge(unacknowledged); err != nil {
		return err
	}
	acknowledgedAt := c.site.Clock.Now()
	heard, err := c.hear(acknowledgedAt.Add(c.site.Patience.silence() + turnsOfABackfill*busy))
	switch {
	case err != nil:
		return err
	case !heard:
		if c.judged.Stalled(); !c.history.Failed() {
			// What was owed turned out to have been purged.
			return nil
		}
	case unacknowledged > 0 && c.site.Clock.Now().Sub(acknowledgedAt) <= c.site.Patience.Quiet:
		c.judged.Woke(unacknowledged)
	default:
		return nil
	}
	return errOver
}

// turnsOfABackfill is how often one that sends nothing queues for a thread.
const turnsOfABackfill = 3

// timeBackgroundWork times a new stream's first marker. A server answers a noop
// at once, however long the queue of the threads that feed its streams.
func (p *player) timeBackgroundWork() (time.Duration, error) {
	if p.vbucket.State != "active" || p.vbucket.High == 0 {
		return 0, nil
	}
	started := p.site.Clock.Now()
	marker, err := p.probe(0)
	if err == nil && p.history.Failed() {
		err = errOver
	}
	if marker == noMarker {
		return 0, err
	}
	return p.site.Clock.Now().Sub(started), err
}

// hear reads up to the next message of any stream.
func (c *consumer) hear(deadline time.Time) (bool, error) {
	for before := c.judged.Messages(); c.judged.Messages() == before; {
		if frame, err := c.receive(deadline); frame == nil || err != nil {
			return false, err
		}
	}
	return true, nil
}

// awaitBackfills waits for the verdict on streams that have said nothing. A
// backfill may end them or stay silent, and only the stats tell when it has run.
func (c *consumer) awaitBackfills() (heard bool, err error) {
	silent := func(s *subscription) bool { return s.open() && s.feed.Outcome().Events == 0 }
	if !slices.ContainsFunc(c.subscriptions, silent) {
		return false, nil
	}
	_, err = c.await("a silent stream did not finish its backfill", func() (bool, error) {
		streams, err := c.readStreams()
		if err == nil {
			heard, err = c.hear(c.site.Clock.Now().Add(c.site.Patience.Quiet))
		}
		return heard || !slices.ContainsFunc(streams, func(s streamStats) bool { return s.backfilling }), err
	})
	return heard, err
}

func (c *consumer) observe() {
	for _, s := range c.subscriptions {
		if s.feed != nil {
			s.feed.ObserveDocuments(s.name)
		}
	}
}

// The first marker that a probe can meet, named as in an expect step.
const (
	noMarker     = ""
	diskMarker   = "disk-marker"
	memoryMarker = "memory-marker"
)

// probe shows where the change after a seqno is kept, by the first marker of an
// unfiltered stream on a connection of its own.
func (p *player) probe(after uint64) (marker string, err error) {
	c, err := p.connect(probeName, dcp.Connect{NoValue: true})
	if err == nil {
		defer c.close()
		marker, err = c.firstMarker(after)
	}
	if errors.Is(err, errOver) {
		return noMarker, nil
	}
	return marker, err
}

func (c *consumer) firstMarker(after uint64) (string, error) {
	wanted := wish{end: mcbp.NoEnd}
	if c.site.Offers.Has(dcp.LaterFlags) {
		wanted.flags = mcbp.StreamIgnorePurgedTombstones
	}
	s := &subscription{}
	if _, err := c.request(s, wanted, dcp.Position{UUID: c.log[0].UUID, Seqno: after, SnapshotStart: after, SnapshotEnd: after}); err != nil || !s.open() {
		return noMarker, err
	}
	if _, err := c.hear(c.client.Deadline()); err != nil {
		return noMarker, err
	}
	for _, marker := range []string{diskMarker, memoryMarker} {
		if s.feed.Saw(marker) {
			return marker, nil
		}
	}
	return noMarker, nil
}
