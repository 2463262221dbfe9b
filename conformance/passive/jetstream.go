package passive

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/conform/conform/internal/natswire"
)

const ackPrefix = "$JS.ACK."

// Streams and consumers can be created anew by clients that are not seen, and their
// numbers then start again at 1. So a number that goes back is proof only on a
// connection that has seen every number before it, and never if it goes back to 1.
type jetstreamMemory struct {
	requests recent[inbox, request]
	writers  recent[inbox, *writer]
	readers  recent[readerID, *reading]
	settled  recent[messageID, settlement]
	// remade has the order at which a stream, or one of its consumers, was last replaced.
	remade  recent[consumerID, uint64]
	created recent[consumerID, time.Time]
}

// inbox is a name within one connection, as far as no frame was lost.
type inbox struct {
	connection, epoch int
	name              string
}

type consumerID struct{ stream, consumer string }

type readerID struct {
	inbox
	stream string
}

// messageID has the time of storing, which tells the messages of two streams of one name apart.
type messageID struct {
	consumerID
	seq, stored uint64
}

// request is a publish that awaits its reply.
type request struct {
	subject string
	order   uint64
	// isAck says that it settles a message, and ambiguous that two requests share the reply subject.
	isAck, ambiguous bool
	at               glimpse
}

// writer is what a connection's publishes to one stream have been answered.
type writer struct {
	seq uint64
	// sent is the order of that publish, and run how many sequences in a row led to it.
	sent, run uint64
	answer    glimpse
}

// reading is what a connection has been delivered by one consumer.
type reading struct {
	latest natswire.Delivery
	sid    string
	at     glimpse
	// Since delivery from, none has been missed, and first deliveries have run from floor to high.
	from, floor, high uint64
}

type settlement struct {
	connection, opened int
	number             uint64
	ack, confirmation  glimpse
}

// moment is a glimpse whose words are filled in only if it comes to be shown.
func (n *nats) moment(from role) glimpse { return glimpse{from: from, at: n.now, order: n.judge.order} }

func (g glimpse) saying(format string, values ...any) glimpse {
	g.words = fmt.Sprintf(format, values...)
	return g
}

func (n *nats) inbox(name string) inbox { return inbox{n.number, n.epoch, name} }

func (n *nats) published(op *operation) {
	j := n.judge
	if id, verb := changeOf(op.Subject); verb != "" && verb != "CREATE" {
		j.remade.put(id, j.order)
	}
	if op.Reply == "" || strings.Contains(op.Subject, ".CONSUMER.MSG.NEXT.") {
		return
	}
	settles := len(op.Payload) == 0 || bytes.HasPrefix(op.Payload, []byte(natswire.Ack)) || bytes.HasPrefix(op.Payload, []byte(natswire.Term))
	id := n.inbox(op.Reply)
	j.requests.put(id, request{
		subject: op.Subject, order: j.order, at: n.moment(client),
		isAck: settles && strings.HasPrefix(op.Subject, ackPrefix), ambiguous: j.requests.get(id).order != 0,
	})
}

// changeOf reads a request that may replace a stream or a consumer, under any prefix of the API.
func changeOf(subject string) (id consumerID, verb string) {
	if !strings.Contains(subject, "STREAM.") && !strings.Contains(subject, "CONSUMER.") {
		return id, ""
	}
	tokens := append(slices.DeleteFunc(strings.Split(subject, "."), func(token string) bool { return token == "DURABLE" }), "", "", "")
	at := slices.IndexFunc(tokens, func(token string) bool { return token == "STREAM" || token == "CONSUMER" })
	switch {
	case at < 0 || !slices.Contains([]string{"CREATE", "DELETE", "RESTORE", "RESET"}, tokens[at+1]):
		return id, ""
	case tokens[at] == "STREAM":
		return consumerID{stream: tokens[at+2]}, tokens[at+1]
	}
	return consumerID{tokens[at+2], tokens[at+3]}, tokens[at+1]
}

func (j *Judge) remadeSince(id consumerID, order uint64) bool {
	return max(j.remade.get(id), j.remade.get(consumerID{stream: id.stream})) > order
}

func (n *nats) answered(op *operation) {
	j, id := n.judge, n.inbox(op.Subject)
	asked := j.requests.get(id)
	if asked.order == 0 {
		return
	}
	j.requests.remove(id)
	changed, verb := changeOf(asked.subject)
	switch {
	case verb != "":
		// Creating what exists changes nothing, and is answered with its old time of creation.
		var info struct{ Created time.Time }
		if json.Unmarshal(op.Payload, &info) != nil || verb != "CREATE" || info.Created.IsZero() || !info.Created.Equal(j.created.get(changed)) {
			j.remade.put(changed, j.order)
		}
		j.created.put(changed, info.Created)
	case asked.ambiguous || op.header > 0:
	case asked.isAck && op.total == 0:
		if d, ok := natswire.ParseDelivery(asked.subject); ok {
			n.exercised |= acksHold.bit
			j.settled.put(messageID{consumerID{d.Stream, d.Consumer}, d.StreamSeq, d.UnixNano}, settlement{n.number, j.opened, d.ConsumerSeq, asked.at, n.moment(server)})
		}
	case bytes.HasPrefix(op.Payload, []byte(`{"stream":`)):
		n.stored(asked, op.Payload)
	}
}

// stored judges the acknowledgement of a publish.
func (n *nats) stored(asked request, reply []byte) {
	var ack struct {
		Stream, Domain, Batch string
		Seq                   uint64
		Duplicate             bool
	}
	if json.Unmarshal(reply, &ack) != nil || ack.Seq == 0 || ack.Duplicate || ack.Batch != "" {
		return
	}
	j, id := n.judge, n.inbox(ack.Domain+"."+ack.Stream)
	w := j.writers.get(id)
	if w == nil || j.remadeSince(consumerID{stream: ack.Stream}, w.sent) {
		w = new(writer)
	}
	now := writer{seq: ack.Seq, sent: asked.order, answer: n.moment(server)}
	switch {
	case w.seq == 0:
	case asked.order < w.sent:
		return
	case ack.Seq > w.seq:
		if n.exercised |= sequencesAdvance.bit; ack.Seq == w.seq+1 {
			now.run = w.run + 1
		}
	case ack.Seq == 1:
		n.leaveOut(sequencesAdvance.bit, "a stream began again at 1, as it does when a client that is not seen creates it anew")
	default:
		const words = "MSG (the reply to a publish) stream=%s seq=%d"
		n.raise(breach{
			rule: sequencesAdvance, unproved: w.run == 0, message: fmt.Sprintf("stream %s: a publish got sequence %d after an earlier one had got %d", ack.Stream, ack.Seq, w.seq),
			expected: fmt.Sprintf("a sequence above %d", w.seq), actual: fmt.Sprint(ack.Seq),
			frames: []glimpse{w.answer.saying(words, ack.Stream, w.seq), asked.at.saying("PUB %s", asked.subject), now.answer.saying(words, ack.Stream, ack.Seq)},
		})
	}
	*w = now
	j.writers.put(id, w)
}

func (g glimpse) delivering(d natswire.Delivery) glimpse {
	return g.saying("MSG (a delivery) stream-seq=%d consumer-seq=%d attempt=%d", d.StreamSeq, d.ConsumerSeq, d.Attempt)
}

func (n *nats) delivered(op *operation) {
	d, ok := natswire.ParseDelivery(op.Reply)
	if !ok {
		return
	}
	j, consumer, id := n.judge, consumerID{d.Stream, d.Consumer}, readerID{n.inbox(d.Consumer), d.Stream}
	r := j.readers.get(id)
	switch {
	case r != nil && d == r.latest && op.SID != r.sid:
		// Two subscriptions match its subject.
		return
	case r == nil || j.remadeSince(consumer, r.at.order):
		r = new(reading)
	case d.ConsumerSeq == 1:
		n.leaveOut(deliveriesRight.bit, "a consumer began again at 1, as it does when a client that is not seen creates it anew")
		j.remade.put(consumer, j.order)
		r = new(reading)
	default:
		n.checkOrder(r, d)
	}
	n.checkSettled(d)
	if r.from == 0 || d.ConsumerSeq != r.latest.ConsumerSeq+1 {
		r.from, r.floor, r.high = d.ConsumerSeq, 0, 0
	}
	if d.Attempt == 1 && d.StreamSeq > r.high {
		if r.high = d.StreamSeq; r.floor == 0 {
			r.floor = d.StreamSeq
		}
	}
	r.latest, r.sid, r.at = d, op.SID, n.moment(server)
	j.readers.put(id, r)
}

func subjectOf(d natswire.Delivery) string {
	return fmt.Sprintf("consumer %s of stream %s: ", d.Consumer, d.Stream)
}

func (n *nats) checkOrder(r *reading, d natswire.Delivery) {
	n.exercised |= deliveriesRight.bit
	b := breach{rule: deliveriesRight}
	switch last := r.latest.ConsumerSeq; {
	case d.ConsumerSeq <= last:
		b.unproved, b.message = r.from != 1 && r.from == last, fmt.Sprintf("the consumer sequence went from %d to %d", last, d.ConsumerSeq)
		b.expected, b.actual = fmt.Sprintf("a consumer sequence above %d", last), fmt.Sprint(d.ConsumerSeq)
	// A first delivery that found nobody listening is not counted, but takes a consumer sequence.
	case d.ConsumerSeq == last+1 && d.Attempt == 1 && d.StreamSeq <= r.high && (d.StreamSeq >= r.floor || r.from == 1):
		b.message = fmt.Sprintf("sequence %d came as a first delivery after sequence %d", d.StreamSeq, r.high)
		b.expected, b.actual = fmt.Sprintf("a stream sequence above %d, or a redelivery", r.high), fmt.Sprint(d.StreamSeq)
	default:
		return
	}
	b.message, b.frames = subjectOf(d)+b.message, []glimpse{r.at.delivering(r.latest), n.moment(server).delivering(d)}
	n.raise(b)
}

func (n *nats) checkSettled(d natswire.Delivery) {
	j, consumer := n.judge, consumerID{d.Stream, d.Consumer}
	s := j.settled.get(messageID{consumer, d.StreamSeq, d.UnixNano})
	if s.connection == 0 || d.ConsumerSeq <= s.number || j.remadeSince(consumer, s.ack.order) {
		return
	}
	// On another connection that was already open, it may have been sent before the confirmation.
	ordered := s.connection == n.number || n.number > s.opened && n.fromStart
	if !ordered && n.since(s.confirmation.at.Time) < patience {
		return
	}
	n.raise(breach{
		rule: acksHold, unproved: !ordered || s.connection != n.number && d.Attempt == 1,
		message:  subjectOf(d) + fmt.Sprintf("sequence %d was delivered again after its ack had been confirmed", d.StreamSeq),
		expected: "no more deliveries of it", actual: fmt.Sprintf("delivery %d", d.Attempt),
		frames: []glimpse{s.ack.saying("PUB (an ack) stream-seq=%d", d.StreamSeq), s.confirmation.saying("MSG (its confirmation)"), n.moment(server).delivering(d)},
	})
}
