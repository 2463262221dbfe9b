package jetstream

import (
	"cmp"
	"fmt"
	"time"

	"github.com/conform/conform/conformance"
)

// clockSlack is how far the clocks of two nodes may differ, or one may jump.
const clockSlack = time.Minute

// timestamps remembers what a stream has said about time.
type timestamps struct {
	// created is by the server's clock, and asked and now by the kit's.
	created, asked, now int64
	// born is when the first message could be stored, and seen the latest time that
	// the kit has looked.
	born, seen int64
	bySeq      map[uint64]int64
	// loose says that messages may have been stamped by different clocks.
	loose bool
	// openEnded says that a message may be stored at any time to come.
	openEnded bool
}

func (t *timestamps) tick(times ...int64) {
	for _, now := range times {
		t.loose, t.now = t.loose || now < t.now, now
	}
}

func describeTime(nanos int64) string { return time.Unix(0, nanos).UTC().Format(time.RFC3339Nano) }

// sight takes one statement of a message's timestamp.
func (t *timestamps) sight(where string, seq uint64, stamp int64) *verdict {
	if t.bySeq == nil {
		return nil
	}
	wrong := func(expected string) *verdict {
		return &verdict{timestampsHold, conformance.Finding{
			Message: fmt.Sprintf("%s gives sequence %d the wrong timestamp", where, seq), Expected: expected, Actual: describeTime(stamp),
		}}
	}
	if earlier, seen := t.bySeq[seq]; seen {
		if earlier == stamp {
			return nil
		}
		return wrong(describeTime(earlier) + ", as was shown before")
	}
	t.bySeq[seq] = stamp
	if latest := t.created + max(t.now, t.seen) - t.asked; stamp < t.born-int64(clockSlack) || stamp > latest+int64(clockSlack) && !t.openEnded {
		return wrong(fmt.Sprintf("from %s, when the stream was created, to %s", describeTime(t.born), describeTime(latest)))
	}
	return nil
}

func (t *timestamps) sightCopy(replica Replica) *verdict {
	where, slack := "replica "+replica.Node, int64(0)
	if t.loose {
		slack = int64(clockSlack)
	}
	for i, delivery := range replica.Deliveries {
		seq := replica.Messages[i].Seq
		if fault := t.sight(where, seq, delivery.Time); fault != nil {
			return fault
		}
		if before := replica.Deliveries[max(i-1, 0)].Time; delivery.Time < before-slack {
			return &verdict{timestampsHold, conformance.Finding{
				Message:  fmt.Sprintf("%s stamps sequence %d earlier than the message before it", where, seq),
				Expected: describeTime(before) + " or later", Actual: describeTime(delivery.Time),
			}}
		}
	}
	return nil
}

// sightCounters takes counters that fit the world in all else.
func (t *timestamps) sightCounters(w *world, counters Counters) (fault *verdict) {
	if counters.Config == "" {
		return nil
	}
	if counters.Created != t.created {
		return &verdict{settingsHold, conformance.Finding{
			Message: "the stream reports another time of creation", Expected: describeTime(t.created), Actual: describeTime(counters.Created),
		}}
	}
	if w.count > 0 {
		fault = t.sight("first_ts", w.firstSeq(), counters.FirstTime)
	}
	if _, stored := w.stored(w.lastSeq); stored {
		return cmp.Or(fault, t.sight("last_ts", w.lastSeq, counters.LastTime))
	}
	return fault
}
