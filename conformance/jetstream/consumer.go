package jetstream

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/conform/conform/internal/natswire"
)

const defaultAckWait = 30 * time.Second

// consumer is one state that a durable consumer may be in. Its times are by the
// kit's clock.
type consumer struct {
	settings Consumer
	// echo is the configuration that the server must report, and room its MaxAckPending.
	echo   string
	room   int
	leader string

	// Messages below begin were never its concern, and those from next on have
	// not been delivered. Those sent before optionalUntil may be passed over.
	begin, next   uint64
	optionalUntil int64
	marks         map[uint64]mark
	// open holds the messages that were delivered and not settled, even if they have
	// since been removed or run out of deliveries.
	open map[uint64]debt
	// deliveries counts them all, and reached is the highest sequence among them.
	deliveries, reached uint64
	// unseen counts those of an episode that reached no client.
	unseen int
	// stalledAt is the lowest sequence that may have run out of deliveries before it
	// was settled, and so may hold the ack floor back.
	stalledAt uint64

	// moved says that its position may have passed messages that it did not deliver.
	moved bool
	// shaken says that another process may have taken over since it was last audited.
	shaken bool
	// unreplicated says that it has delivered since then with no acks to wait for. Such
	// a consumer sends a message before its replicas know, so the next leader may not.
	unreplicated bool
}

// wentBack is for progress that has been undone.
func (c *consumer) wentBack(what, expected, actual string) *verdict {
	if c.shaken && c.unreplicated {
		return c.fault(undecided, "takes no acks, and changed its leader before its deliveries were seen to be replicated", "", "")
	}
	return c.fault(acksHold, what, expected, actual)
}

type mark int

const (
	unmarked mark = iota
	// A superseded message is passed over by last-per-subject, and an optional one may be.
	superseded
	optional
	settled
)

// debt is a message that awaits its ack.
type debt struct {
	attempts uint64
	// It falls due again between earliest and latest.
	earliest, latest int64
	// queued says that a nak has made it due, which only a pull acts on.
	queued bool
	// spent says that a pull has outwaited its last delivery, and unsure that the
	// limit on its deliveries has changed, or that some may have gone unseen.
	spent, unsure bool
}

func (c *consumer) clone() *consumer {
	twin := *c
	twin.marks, twin.open = maps.Clone(c.marks), maps.Clone(c.open)
	return &twin
}

func (c *consumer) same(other *consumer) bool {
	return c.echo == other.echo && c.deliveries == other.deliveries && c.begin == other.begin && c.next == other.next && maps.Equal(c.open, other.open) && maps.Equal(c.marks, other.marks)
}

func (c *consumer) matches(subject string) bool {
	return len(c.settings.Filter) == 0 || slices.ContainsFunc(c.settings.Filter, func(filter string) bool { return natswire.Matches(filter, subject) })
}

// mayDeliver and owes are about a first delivery that is still to come.
func (c *consumer) mayDeliver(e *entry) bool {
	return e.Seq >= c.next && c.matches(e.Subject) && c.marks[e.Seq] != superseded
}

func (c *consumer) owes(e *entry) bool {
	return c.mayDeliver(e) && c.marks[e.Seq] != optional && (c.optionalUntil == 0 || e.sent >= c.optionalUntil)
}

// wait is how long a message's latest delivery is given.
func (c *consumer) wait(attempts uint64) int64 {
	if steps := c.settings.BackOff; len(steps) > 0 {
		return int64(steps[min(max(attempts, 1), uint64(len(steps)))-1])
	}
	return int64(cmp.Or(c.settings.AckWait, defaultAckWait))
}

func (c Consumer) maxDeliver() uint64 {
	if c.MaxDeliver == nil {
		return 0
	}
	return uint64(*c.MaxDeliver)
}

// isLast reports whether a message may have had its last delivery.
func (c *consumer) isLast(d debt) bool {
	limit := c.settings.maxDeliver()
	return d.unsure || limit > 0 && d.attempts >= limit
}

// isOutstanding reports whether a message must count as awaiting its ack.
func (w *world) isOutstanding(c *consumer, seq uint64, now int64) bool {
	e, d := w.entryOf(seq), c.open[seq]
	return e != nil && !w.mayGo(e, now) && c.matches(e.Subject) && (!c.isLast(d) || now < d.earliest)
}

// shake notes that another process may have taken over one consumer, or all.
func (j *Judge) shake(name string) {
	j.episode.disturbed = j.episode.open
	for _, w := range j.worlds {
		w.shake(name)
	}
}

func (w *world) shake(name string) {
	for _, c := range w.consumers {
		if name != "" && name != c.settings.Name {
			continue
		}
		c.shaken, c.moved = true, true
		for seq, d := range c.open {
			d.earliest = 0
			c.open[seq] = d
		}
	}
}
