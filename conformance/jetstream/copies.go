package jetstream

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/natswire"
)

// link is how far a mirror, or a stream with sources, has copied one origin. A
// driver reads the origin first, so that any of its worlds will do.
type link struct {
	origin *ledger
	// reached is the last of the origin's sequences that has been dealt with.
	reached uint64
	// formerLast is where the origin ended before it was recreated. A mirror may have passed over to there unseen.
	formerLast uint64
	// goneBefore counts the origin's removals before the link was made, at since.
	goneBefore int
	since      int64
}

func (l link) isBehind() bool {
	return l.formerLast > l.reached || slices.ContainsFunc(l.origin.worlds, func(w *world) bool { return w.lastSeq > l.reached })
}

// relink gives each world the links that its settings call for.
func (j *Judge) relink() {
	for _, w := range j.worlds {
		var links []link
		for _, name := range w.config.Origins() {
			index, _ := j.directory.Find(name)
			next := link{origin: j.ledgers[index], goneBefore: j.ledgers[index].worlds[0].removals(), since: j.now}
			if at := slices.IndexFunc(w.links, func(l link) bool { return l.origin == next.origin }); at >= 0 {
				next = w.links[at]
			}
			links = append(links, next)
		}
		w.links = links
	}
}

// arrival is a message of an origin's, as the copy is to store it.
type arrival struct {
	Request
	originSeq uint64
	// optional says that the origin may have lost it before it was copied.
	optional bool
	// shownAs is its sequence in a reading of the copy, or 0.
	shownAs uint64
}

func (w *world) backlog(l link, now int64) (arrivals []arrival) {
	origin := l.origin.worlds[0]
	first, _ := origin.placeOf(l.reached + 1)
	for place := first; place < len(origin.entries); place++ {
		e := &origin.entries[place]
		if e.removed != nil && e.removed.earlier < l.goneBefore || w.config.Filter != "" && !natswire.Matches(w.config.Filter, e.Subject) {
			continue
		}
		header := natswire.Header(e.Header).Portable()
		publish := Publish{Subject: e.Subject, Rollup: header.Get(natswire.HeaderRollup), TTL: header.Get(natswire.HeaderTTL)}
		request := Request{Body: e.Body, Header: string(header), Sent: e.sent, Returned: e.storedBy}
		if w.config.Mirror == "" {
			publish.Subject, publish.ID = l.origin.label+"."+e.Subject, header.Get(natswire.HeaderMsgID)
			request.Sent, request.Returned = max(e.sent, l.since), now
		}
		request.Step = publish
		arrivals = append(arrivals, arrival{Request: request, originSeq: e.Seq, optional: e.removed != nil || origin.mayExpire(e, now)})
	}
	return arrivals
}

func (a arrival) is(message Message) bool {
	return message == Message{Seq: message.Seq, Subject: a.Step.(Publish).Subject, Body: a.Body, Header: a.Header}
}

// follow copies all that the origins hold. A reading settles what is left open:
// the order among sources, and what the origins may have lost too soon.
func (w *world) follow(shown map[uint64]Message, lastShown uint64, now int64) []*world {
	w.guessed = false
	if w.config.Mirror != "" {
		w.mirror(shown, lastShown, now)
		return []*world{w}
	}
	queues := make([][]arrival, len(w.links))
	var fresh []Message
	for seq := w.lastSeq + 1; seq <= lastShown && len(fresh) < len(shown); seq++ {
		if message, ok := shown[seq]; ok {
			fresh = append(fresh, message)
		} else if seq > w.lastSeq+maxMessages {
			break
		}
	}
	for i, l := range w.links {
		queues[i] = w.backlog(l, now)
		locate(queues[i], fresh)
		w.links[i].reached = l.origin.worlds[0].lastSeq
	}
	return w.interleave(queues)
}

// interleave returns the likeliest order first. Messages that are gone already
// leave others open, which their ids or rollups may tell apart.
func (w *world) interleave(queues [][]arrival) []*world {
	const mostOrders = 64
	orders, rests := []*world{w}, [][][]arrival{queues}
	before, tooMany := w.lastSeq, false
	take := func(w *world, queues [][]arrival, from int) {
		w.source(queues[from][0])
		queues[from] = queues[from][1:]
	}
	for i := 0; i < len(orders); i++ {
		order, rest := orders[i], rests[i]
		for next := order.nextSource(rest); next >= 0; next = order.nextSource(rest) {
			for other, queue := range rest {
				switch {
				case other == next || len(queue) == 0 || queue[0].shownAs > 0 || rest[next][0].shownAs == order.lastSeq+1:
				case len(orders) == mostOrders:
					w.guessed, order.guessed, tooMany = true, true, true
				default:
					orders, rests = append(orders, order.clone()), append(rests, slices.Clone(rest))
					take(orders[len(orders)-1], rests[len(rests)-1], other)
				}
			}
			take(order, rest, next)
		}
	}
	if tooMany {
		w.unplaceIDsAfter(before)
	}
	return orders
}

// locate matches an origin's arrivals with the messages shown, from the newest,
// since limits take the oldest and bodies may repeat.
func locate(arrivals []arrival, shown []Message) {
	end := len(arrivals)
	for _, message := range slices.Backward(shown) {
		for at := end - 1; at >= 0; at-- {
			if arrivals[at].is(message) {
				arrivals[at].shownAs, end = message.Seq, at
				break
			}
		}
	}
}

// nextSource picks the queue whose next message to be shown comes first, passing
// over one that is shown later than the sequence to fill. It returns -1 at the end.
func (w *world) nextSource(queues [][]arrival) int {
	best, bestRank := -1, uint64(math.MaxUint64)
	for i, queue := range queues {
		if len(queue) == 0 {
			continue
		}
		const last = math.MaxUint64 / 4
		rank := uint64(last)
		if at := slices.IndexFunc(queue, func(a arrival) bool { return a.shownAs > 0 }); at >= 0 {
			if rank = queue[at].shownAs; at == 0 && rank > w.lastSeq+1 {
				rank += last
			}
		}
		if rank < bestRank {
			best, bestRank = i, rank
		}
	}
	return best
}

func (w *world) source(a arrival) {
	id, repeats := w.ids[a.Step.(Publish).ID]
	if repeats && !w.mayForget(id, a.Request) {
		w.droppedBefore = cmp.Or(w.droppedBefore, w.faults+1)
		return
	}
	if (repeats || a.optional) && a.shownAs == 0 {
		w.guessed, w.repeatAwaited = true, w.repeatAwaited || repeats
		return
	}
	w.store(a.Request)
	// It may have been copied before the fault.
	if id, has := w.ids[w.lastID]; has && w.faults > 0 {
		id.forgettable = true
		w.ids[w.lastID] = id
	}
}

const repeatUnknown = "too much depends on whether a source still knew a repeated id"

// mayCopyRepeat allows that a fault makes a stream forget both an id and that it
// dropped a message for it.
func (w *world) mayCopyRepeat() bool {
	return w.repeatAwaited || w.droppedBefore > 0 && w.faults >= w.droppedBefore
}

func (w *world) mirror(shown map[uint64]Message, lastShown uint64, now int64) {
	l := &w.links[0]
	for _, a := range w.backlog(*l, now) {
		_, isShown := shown[a.originSeq]
		switch {
		case a.originSeq <= w.lastSeq:
		case (a.optional || a.originSeq <= l.formerLast) && !isShown:
			w.guessed = true
		default:
			w.lastSeq = a.originSeq - 1
			w.store(a.Request)
		}
	}
	// It may pass over the origin's last sequences, now or later, if it has no use for them.
	if lastShown <= max(l.origin.worlds[0].lastSeq, l.formerLast) {
		w.lastSeq = max(w.lastSeq, lastShown)
	}
	l.reached = min(w.lastSeq, l.origin.worlds[0].lastSeq)
}

// lagFault returns nil unless a copy shows an earlier state of itself.
func (w *world) lagFault(reading Reading) *verdict {
	if !w.config.IsCopy() || len(w.entries) == 0 || len(reading.Replicas) == 0 || reading.Counters.LastSeq >= w.entries[len(w.entries)-1].Seq {
		return nil
	}
	leader := reading.leader()
	if slices.ContainsFunc(leader.Messages, func(m Message) bool { return !w.everHeld(m) }) {
		return nil
	}
	place, _ := w.placeOf(reading.Counters.LastSeq + 1)
	return &verdict{copiesCatchUp, conformance.Finding{
		Message:  fmt.Sprintf("stream %s does not go on to copy %s", w.config.Name, describeMessage(w.entries[place].Message)),
		Expected: describeSeqs(seqsOf(w.messages())), Actual: describeSeqs(seqsOf(leader.Messages)), Frames: reading.CounterFrames,
	}}
}

// diagnoseCopy returns no rule for a fault that is not one of copying.
func (w *world) diagnoseCopy(missing, extra []Message) (*conformance.Rule, string) {
	if !w.config.IsCopy() {
		return nil, ""
	}
	for _, message := range extra {
		if w.everHeld(message) {
			continue
		}
		what := "of stream " + w.config.Name + " holds " + describeMessage(message)
		for _, e := range w.entries {
			if e.Body == message.Body && e.Subject == message.Subject && e.Seq < message.Seq {
				return copiesMatch, fmt.Sprintf("%s, which it had copied as sequence %d", what, e.Seq)
			}
		}
		return copiesMatch, what + ", which its origin does not have in that place"
	}
	if len(missing) > 0 && len(w.purges) == 0 && w.keeperOf(missing[0].Seq) == "" {
		return copiesMatch, fmt.Sprintf("of stream %s lacks %s, which it was to copy", w.config.Name, nameSeqs(missing))
	}
	return nil, ""
}
