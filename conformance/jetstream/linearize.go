package jetstream

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/anishathalye/porcupine"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/natswire"
)

var linearizable = &conformance.Rule{
	ID:          "jetstream/linearizable",
	Requirement: "Requests that overlap take effect one at a time, each between its sending and its reply, whichever clients and nodes they go through.",
	Detail: "Porcupine looks for such an order of the publishes, purges, deletes, key-value writes, deliveries and acks that ends in what the replicas hold. " +
		"A request with no answer may take effect at any later time, or never. A read may be stale, and so may a refusal that overlaps a write or a fault. " +
		"A search that runs out of time, which is counted in steps, is inconclusive.",
}

const (
	// searchSteps is about a second of work. Once an order is found, others get furtherSteps.
	searchSteps, furtherSteps = 1_000_000, 50_000
	mostEnds                  = 64
	// mostFollowed is how many unanswered publishes are followed one by one.
	mostFollowed = 2
)

// event is what Porcupine puts in order.
type event struct {
	kind eventKind
	Operation
	// place is that of its operation in the episode.
	place  int
	handed Handed
	// turn counts the consumer's unseen deliveries that come before this one.
	turn int
}

type eventKind int

const (
	replied eventKind = iota
	handedOver
	// An unknown request, and an unseen delivery, need not happen before the reading.
	unknown
	unseen
	read
)

// state is a world on its way through an episode. It is nil once the search is over.
type state struct {
	*world
	depth int
}

// search gathers the worlds that an episode can end in.
type search struct {
	*Judge
	reading Reading
	shown   map[uint64]Message
	// No unknown publish has a sequence that is claimed, or one beyond lastSeq.
	claimed map[uint64]bool
	lastSeq uint64
	// certain says that every outcome is known, so that any order that fits will do.
	certain bool

	steps         int
	fitting, near []*world
	// furthest is the deepest that the search has been, and obstacle what held it up there.
	furthest int
	obstacle *event
	fault    *verdict
}

// linearize returns the worlds that fit a reading, or else some that fit the replies.
// Whole says that no other fits.
func (j *Judge) linearize(reading Reading, shown map[uint64]Message) (worlds []*world, whole bool) {
	s := &search{Judge: j, reading: reading, shown: shown, claimed: map[uint64]bool{}, lastSeq: reading.Counters.LastSeq, certain: true}
	starts, history := s.prepare()
	model := porcupine.NondeterministicModel{
		Init: func() []any { return starts },
		Step: func(from, input, _ any) (next []any) {
			for _, to := range s.step(from.(state), input.(*event)) {
				next = append(next, to)
			}
			return next
		},
		Equal: func(a, b any) bool { s.steps++; return a.(state).equals(b.(state)) },
	}
	cutShort := porcupine.CheckOperations(model.ToModel(), history)
	j.episode.stuck = 0
	switch whole = !cutShort || s.certain && s.fitting != nil; {
	case s.fitting != nil:
		return s.fitting, whole
	case s.near != nil:
		return s.near, whole
	case !slices.ContainsFunc(j.worlds, func(w *world) bool { return !w.isOverwrittenIn(shown) }):
		// That is a loss, whatever the order.
		return j.worlds, true
	}
	j.impasse = &verdict{linearizable, conformance.Finding{
		Message: "no order of the requests that overlapped explains their replies", Expected: "an order", Actual: "none",
	}}
	if e := s.obstacle; e != nil {
		j.episode.stuck = e.place + 1
		j.impasse.Message = fmt.Sprintf("no order of the requests that overlapped explains the reply to %s from %s", quoted(e.Request.Step), e.Client)
		j.impasse.Expected, j.impasse.Actual = s.fault.Expected, s.fault.Actual
		if e.kind == handedOver {
			j.impasse = s.fault
		}
	}
	return j.worlds, whole
}

func (w *world) isOverwrittenIn(shown map[uint64]Message) bool {
	return slices.ContainsFunc(w.messages(), func(m Message) bool { other, isShown := shown[m.Seq]; return isShown && other != m })
}

func (a state) equals(b state) bool {
	return a.world == b.world || a.world != nil && b.world != nil && a.samePast(b.world)
}

// samePast counts removed messages too, since a read or a delivery may have shown one.
func (w *world) samePast(other *world) bool {
	return w.same(other) && slices.EqualFunc(w.entries, other.entries, func(a, b entry) bool { return a.Message == b.Message })
}

// prepare makes every request with an unknown outcome a straggler of the first worlds.
func (s *search) prepare() (starts []any, history []porcupine.Operation) {
	add := func(e event, from, to int64) {
		// No reading shows the order of the requests that move a message's timer.
		_, naks := e.Request.Step.(Nak)
		_, delays := e.Request.Step.(Progress)
		s.certain = s.certain && to != never && !naks && !delays
		history = append(history, porcupine.Operation{Input: &e, Call: from, Return: to})
	}
	var fresh []Request
	end, missed := s.now, map[string][]event{}
	for place, op := range s.episode.operations {
		e, request := event{Operation: op, place: place}, op.Request
		end = max(end, request.Sent, request.Returned)
		switch step := request.Step.(type) {
		case Get, Info:
		case Pull:
			for _, e.handed = range op.Messages {
				e.kind, end = handedOver, max(end, e.handed.Received)
				add(e, request.Sent, e.handed.Received)
			}
			if !op.Counted && (s.episode.disturbed || !op.isAnswered()) {
				e.kind, e.handed = unseen, Handed{}
				missed[step.Name] = append(missed[step.Name], slices.Repeat([]event{e}, max(step.Batch-len(op.Messages), 0))...)
			}
		default:
			switch {
			case !op.isAnswered() || op.Reply.Error != 0 && s.episode.disturbed && !isDecided(op.Reply):
				request.Returned = 0
				fresh = append(fresh, request)
			case op.Reply.Error == 0 || !s.episode.disturbed && !s.overlapsWrite(place):
				add(e, request.Sent, request.Returned)
				s.claimed[op.Reply.Seq], s.lastSeq = s.claimed[op.Reply.Seq] || !op.Reply.Duplicate, max(s.lastSeq, op.Reply.Seq)
			}
		}
	}
	// One unseen delivery is as good as another, so they are taken in the order of their pulls.
	for _, name := range slices.Sorted(maps.Keys(missed)) {
		slices.SortStableFunc(missed[name], func(a, b event) int { return cmp.Compare(a.Request.Sent, b.Request.Sent) })
		for turn, e := range missed[name] {
			e.turn = turn
			add(e, e.Request.Sent, never)
		}
	}
	starts, open := s.startsWith(fresh)
	for _, request := range open {
		add(event{kind: unknown, Operation: Operation{Request: request}}, request.Sent, never)
	}
	add(event{kind: read}, end+1, end+2)
	return starts, history
}

// startsWith also returns the stragglers that any of the worlds has.
func (s *search) startsWith(fresh []Request) (starts []any, open []Request) {
	for _, w := range s.worlds {
		w = w.clone()
		for _, c := range w.consumers {
			c.unseen = 0
		}
		w.stragglers, w.pending = slices.Concat(w.pending, w.stragglers, fresh), nil
		if starts = append(starts, state{world: w}); len(w.stragglers) > len(open) {
			open = w.stragglers
		}
	}
	for _, start := range starts {
		for _, request := range start.(state).stragglers {
			if !slices.Contains(open, request) {
				open = append(slices.Clip(open), request)
			}
		}
	}
	return starts, open
}

// isDecided reports whether a refusal shows that nothing was done, even in a fault.
func isDecided(reply Reply) bool { return reply.Error == uint16(natswire.CodeWrongLastSequence) }

// overlapsWrite is for a refusal, which may rest on a write that is not yet committed.
func (s *search) overlapsWrite(place int) bool {
	refused := s.episode.operations[place].Request
	return s.hasStragglers() || slices.ContainsFunc(s.episode.operations, func(op Operation) bool {
		_, pulls := op.Request.Step.(Pull)
		return !pulls && op.Reply.Error == 0 && op.overlaps(refused)
	})
}

func (s *search) step(from state, e *event) (next []state) {
	if s.steps++; from.world == nil || s.steps > searchSteps {
		return []state{{}}
	}
	var worlds []*world
	switch e.kind {
	case replied:
		worlds = s.afterReply(from, e)
	case handedOver:
		worlds = s.afterDelivery(from, e)
	case unknown:
		worlds = s.afterUnknown(from.world, e.Request)
	case unseen:
		worlds = s.afterUnseen(from.world, e)
	case read:
		// Refusing the reading sends Porcupine back to look for other orders.
		if s.end(from.world) {
			return []state{{}}
		}
	}
	for _, w := range worlds {
		if s.episode.disturbed || e.kind == unseen {
			w.unsettleIDs(s.clustered)
			w.shake("")
		}
		if next = append(next, state{w, from.depth}); e.kind == replied || e.kind == handedOver {
			next[len(next)-1].depth++
		}
	}
	return next
}

func (s *search) fork(w *world) *world {
	s.steps += 16 + len(w.entries)/2
	return w.clone()
}

// blame keeps, of the events that fail furthest on, the one that was over first.
func (s *search) blame(at state, e *event, fault func() *verdict) {
	over := func(e *event) int64 { return cmp.Or(e.handed.Received, e.Request.Returned) }
	if s.obstacle == nil || at.depth > s.furthest || at.depth == s.furthest && over(e) < over(s.obstacle) {
		s.furthest, s.obstacle, s.fault = at.depth, e, fault()
	}
}

func (s *search) afterReply(from state, e *event) (next []*world) {
	outcomes := from.outcomes(e.Request, s.clustered)
	for _, possible := range outcomes {
		if possible.reply == e.Reply.outcome() || s.mayCountLess(from.config, e, possible.reply) {
			if next = append(next, s.fork(from.world)); possible.effect != nil {
				possible.effect(next[len(next)-1])
			}
		}
	}
	if next == nil {
		s.blame(from, e, func() *verdict {
			return &verdict{linearizable, conformance.Finding{Expected: describeReply(e.Request, outcomes[0].reply), Actual: e.outcome()}}
		})
	}
	return next
}

// mayCountLess allows that a cluster bounds a purge as it is asked for, and counts what is
// left by its turn in the log. A publish that it spares may have removed some by then.
func (s *search) mayCountLess(stream Stream, e *event, due Reply) bool {
	if !s.clustered || due.Error != 0 || e.Reply.Error != 0 || e.Reply.Purged >= due.Purged {
		return false
	}
	evicts := stream.MaxMsgs > 0 || stream.MaxMsgsPerSubject > 0 || stream.MaxBytes > 0 || stream.Kind != ""
	return slices.ContainsFunc(s.episode.operations, func(op Operation) bool {
		publish, publishes := op.Request.Step.(Publish)
		return publishes && (evicts || publish.Rollup != "") && op.overlaps(e.Request)
	})
}

func (op Operation) overlaps(other Request) bool {
	return op.Request.Sent <= other.Returned && (!op.isAnswered() || op.Request.Returned >= other.Sent)
}

func (s *search) afterDelivery(from state, e *event) []*world {
	w := s.fork(from.world)
	fault := w.take(w.consumers[e.Request.Step.(Pull).Name], e.handed, e.Request.Sent, func(*removal) bool { return s.clustered })
	if fault != nil {
		s.blame(from, e, func() *verdict { return fault })
		return nil
	}
	return []*world{w}
}

func (s *search) afterUnknown(from *world, request Request) (next []*world) {
	at := slices.Index(from.stragglers, request)
	if at < 0 {
		return nil
	}
	if publish, ok := request.Step.(Publish); ok {
		seq := from.lastSeq + 1
		if message, isShown := s.shown[seq]; seq > s.lastSeq || s.claimed[seq] || isShown && (message.Subject != publish.Subject || message.Body != request.Body) {
			return nil
		}
	}
	for _, possible := range from.outcomes(request, s.clustered) {
		if possible.effect != nil {
			w := s.fork(from)
			w.stragglers = slices.Concat(w.stragglers[:at], w.stragglers[at+1:])
			possible.effect(w)
			next = append(next, w)
		}
	}
	return next
}

// afterUnseen has a consumer deliver its next message, or one that is due again, to
// a client that never got it.
func (s *search) afterUnseen(from *world, e *event) (next []*world) {
	request, name := e.Request, e.Request.Step.(Pull).Name
	if from.consumers[name].unseen != e.turn {
		return nil
	}
	var candidates []uint64
	if e := from.firstOwed(from.consumers[name], request.Sent); e != nil {
		candidates = append(candidates, e.Seq)
	}
	for seq, d := range from.consumers[name].open {
		if d.queued || d.latest <= s.now {
			candidates = append(candidates, seq)
		}
	}
	for _, seq := range slices.Sorted(slices.Values(candidates)) {
		w := s.fork(from)
		c := w.consumers[name]
		c.unseen++
		message, _ := w.stored(seq)
		handed := Handed{Message: message, Delivery: Delivery{Number: c.deliveries + 1, Attempt: c.open[seq].attempts + 1}, Received: s.now}
		if w.take(c, handed, request.Sent, func(*removal) bool { return false }) == nil {
			next = append(next, w)
		}
	}
	return next
}

// end takes a world that explains every reply, and reports whether to stop searching.
func (s *search) end(w *world) bool {
	w = s.fork(w)
	open := w.stragglers
	w.stragglers = nil
	for _, request := range open {
		if _, isPublish := request.Step.(Publish); isPublish && len(open) > mostFollowed {
			w.stragglers = append(w.stragglers, request)
		} else {
			w.pending = append(w.pending, request)
		}
	}
	guided := w.clone()
	guided.expireAs(s.shown, s.reading.Counters.LastSeq, s.now)
	switch fits := len(guided.faultsIn(s.reading)) == 0; {
	case fits && !slices.ContainsFunc(s.fitting, w.samePast):
		s.fitting, s.steps = append(s.fitting, w), max(s.steps, searchSteps-furtherSteps)
	case !fits && len(s.near) < mostEnds:
		s.near = append(s.near, w)
	}
	return s.fitting != nil && s.certain || len(s.fitting) > mostEnds
}
