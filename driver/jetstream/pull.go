package jetstream

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
)

const (
	// horizon is how long a pull waits for what falls due, if its step does not say.
	horizon = 2 * time.Second
	// glance is how long it waits for what is there, or should not be.
	glance       = 10 * time.Millisecond
	largestBatch = 256

	missedDelivery = "a delivery was sent while the kit was not listening"
)

var (
	// errUnended is a pull with no end, from a server that answers pings.
	errUnended = errors.New("the pull was never ended")
	// errCutOff is a pull that a change of leader has ended.
	errCutOff = errors.New("the pull was cut off")
)

// playPull first lets the consumer's node catch up, where it may lag. Only a pull
// that does not wait needs that of a lone server.
func (p *player) playPull(c *durable, step js.Pull) (err error) {
	switch {
	case p.loose != nil:
		return p.overlapPull(c, step)
	case p.hasty && !p.behind:
	case p.clustered():
		if err = p.verify(); err == nil {
			err = p.audit(c)
		}
	case step.NoWait:
		if err = p.ready(step); err == nil {
			err = p.audit(c)
		}
	default:
		err = p.catchUp()
	}
	if err != nil {
		return err
	}
	if step.Expires > 0 {
		return p.pull(c, step, step.Expires)
	}
	return p.pull(c, step, horizon)
}

// drain takes all that a consumer owes, between two audits.
func (p *player) drain(c *durable) error {
	if err := p.audit(c); err != nil {
		return err
	}
	if err := p.pull(c, js.Pull{Name: c.settings.Name, Batch: math.MaxInt32}, 0); err != nil {
		return err
	}
	return p.audit(c)
}

// pull makes round after round, until the batch is full or nothing more falls due
// within a time.
func (p *player) pull(c *durable, step js.Pull, within time.Duration) error {
	in := &intake{player: p, consumer: c}
	left, until := max(step.Batch, 1), p.now()+int64(within)
	starving := stopwatch{longestLap: longestAnswer}
	for wait := glance; ; {
		batch := left
		// nats-server mislays a picked message if a pull expires as it is served. One
		// that is sure to be filled can wait long at no cost.
		if c.settings.Deliver == "last-per-subject" && !c.settings.Push && !step.NoWait && step.Expires == 0 && p.judge.NextDue(step.Name, p.now()) <= p.now() {
			batch, wait = 1, horizon
		}
		round, err := in.round(step, batch, wait)
		if err != nil {
			return err
		}
		now := p.now()
		due := p.judge.NextDue(step.Name, now)
		if left -= len(round.Messages); !c.settings.Push && (left <= 0 || step.NoWait && round.Status != 0) {
			return in.close()
		}
		switch {
		case due <= min(now, until) || len(round.Messages) == batch && batch == 1 || step.NoWait && !c.settings.Push:
			if wait = min(2*wait, longestPause); len(round.Messages) > 0 {
				wait = glance
				starving.reset()
			}
			if starving.lap(p.servers.Clock.Now()) >= lateLimit {
				if err := in.starved(); err != nil {
					return err
				}
				starving.reset()
			}
		case due <= until:
			wait = time.Duration(due-now) + glance
		case step.Expires > 0 && now < until:
			wait = max(time.Duration(until-now), glance)
		default:
			return in.close()
		}
	}
}

// starved returns nil if the consumer has an excuse, such as a new leader.
func (in *intake) starved() error {
	if in.setbacks++; in.setbacks > mostTries {
		return in.disturbed("a consumer kept a message back, each time with an excuse")
	}
	p, c, asked := in.player, in.consumer, in.now()
	info, err := p.awaitConsumer(c)
	if err != nil {
		return err
	}
	p.judge.Audit(p.stateOf(info, c.config, asked), false)
	p.judge.Starved(c.settings.Name, p.now())
	p.reading = nil
	return p.verify()
}

// intake is a subscription on which a consumer's messages come.
type intake struct {
	*player
	consumer *durable
	// on is the connection that has it, or nil.
	on           *client
	subject, sid string
	// since is when it was made.
	since int64
	got   js.Round
	// announced is how many messages the status that ended a pull says were sent.
	announced int
	// setbacks counts the rounds that did not end and the waits in vain. lingered says
	// that the consumer still held the latest such round.
	setbacks int
	lingered bool
}

func (in *intake) open() error {
	c, err := in.connected()
	if err != nil || c == in.on {
		return err
	}
	in.on, in.subject, in.since = c, c.newSubject()+".pull", in.now()
	if in.sid = strconv.Itoa(c.requests + 1); in.consumer.settings.Push {
		in.subject = in.consumer.config.DeliverSubject
	}
	return c.send(natswire.Op{Kind: natswire.Sub, Subject: in.subject, SID: in.sid})
}

// round has one pull request judged, or one spell of listening.
func (in *intake) round(step js.Pull, left int, wait time.Duration) (js.Round, error) {
	in.got, in.announced = js.Round{Step: step, Sent: in.now()}, 0
	err := in.open()
	if err == nil {
		returned := in.history.Call(in.party())
		// Whoever gives up its turn waits for the whole batch to have one.
		if exchange := func() error { return in.exchange(left, wait) }; wait > glance {
			err = in.member.Idle(exchange)
		} else {
			err = exchange()
		}
		returned()
	}
	round := in.got
	switch {
	case errors.Is(err, errNoResponders):
		// The request reached nobody, so nothing is missing.
		_, err := in.awaitConsumer(in.consumer)
		return js.Round{}, errors.Join(err, in.wait(retryPause))
	case errors.Is(err, errUnended) || errors.Is(err, errCutOff) || passing(in.checked(err)):
		in.got.Status = 0
		return js.Round{}, in.recoverFrom(err)
	case err != nil:
		return round, err
	}
	return round, in.submit()
}

func (in *intake) submit() error {
	in.got.Returned = in.now()
	if len(in.got.Messages) > 0 && in.stream.hasRetention() && in.consumer.settings.Ack == natswire.AckNone {
		in.changed()
	}
	if in.judge.Pulled(in.got) {
		return nil
	}
	in.reading = nil
	return in.verify()
}

func (in *intake) exchange(left int, wait time.Duration) error {
	if in.consumer.settings.Push {
		in.got.Step.Batch, in.got.Sent = 0, in.since
		if err := in.listen(wait, func() bool { return false }); !errors.Is(err, errSilence) {
			return err
		}
		return in.flush()
	}
	request := natswire.PullRequest{Batch: min(left, largestBatch), Expires: wait}
	if in.got.Step.NoWait {
		request, wait = natswire.PullRequest{Batch: left, NoWait: true}, 0
	}
	in.got.Step.Batch = request.Batch
	err := in.on.send(natswire.Op{Kind: natswire.Pub, Subject: in.consumerSubject(natswire.APIConsumerNext, in.got.Step.Name), Reply: in.subject, Payload: encode(request)})
	isOver := func() bool {
		count := len(in.got.Messages)
		return count >= request.Batch || in.got.Status != 0 && count >= in.announced
	}
	for silent := (stopwatch{longestLap: longestAnswer}); err == nil && !isOver(); wait = 0 {
		if err = in.listen(wait+longestAnswer, isOver); !errors.Is(err, errSilence) {
			break
		}
		if err = in.flush(); err == nil && !isOver() && silent.lap(in.servers.Clock.Now()) >= lateLimit {
			return errUnended
		}
	}
	if err != nil || len(in.got.Messages) < request.Batch {
		return err
	}
	// What follows a full batch is part of it too.
	return in.flush()
}

func (in *intake) listen(limit time.Duration, isOver func() bool) error {
	for deadline := in.servers.Clock.Now().Add(limit); !isOver(); {
		op, err := in.on.next(deadline)
		if err == nil {
			err = in.take(op)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (in *intake) flush() error { return in.on.flush(in.servers.Clock.Now().Add(deafLimit), in.take) }

func (in *intake) take(op natswire.Op) error {
	if op.Kind != natswire.Msg || op.SID != in.sid {
		return nil
	}
	if status := op.Header.Status(); op.Reply == "" && status != 0 {
		if op.Subject != in.subject || len(op.Payload) > 0 {
			return malformedError{fmt.Errorf("a pull's status comes on the subject %.200q, with %d bytes of body", op.Subject, len(op.Payload))}
		}
		return in.takeStatus(status, op.Header)
	}
	c := in.consumer
	handed, err := in.handed(c, op)
	if err != nil {
		return err
	}
	if len(in.got.Messages) == mostDeliveries {
		return malformedError{fmt.Errorf("a consumer delivered more than %d messages", mostDeliveries)}
	}
	// Nodes learn late of a subscription, and of its end.
	if c.settings.Push && in.clustered() && handed.Delivery.Number > c.deliveries+1 {
		return in.disturbed(missedDelivery)
	}
	in.got.Messages = append(in.got.Messages, handed)
	c.deliveries = handed.Delivery.Number
	return nil
}

// handed reads a delivery, and remembers where to answer it.
func (p *player) handed(c *durable, op natswire.Op) (js.Handed, error) {
	about, ok := natswire.ParseDelivery(op.Reply)
	if !ok || about.Stream != p.stream.name || about.Consumer != c.settings.Name {
		return js.Handed{}, malformedError{fmt.Errorf("a delivery from consumer %s of stream %s has the reply subject %.200q", c.settings.Name, p.stream.name, op.Reply)}
	}
	if c.settings.Ack != natswire.AckNone {
		c.replies[about.StreamSeq], c.unacked[about.StreamSeq] = op.Reply, true
	}
	return js.Handed{Message: p.stream.message(about.StreamSeq, op.Subject, op.Header, op.Payload), Delivery: deliveryOf(about), Received: p.now()}, nil
}

func (in *intake) takeStatus(status int, header natswire.Header) error {
	line, _, _ := strings.Cut(string(header), "\r")
	switch {
	case status == natswire.StatusControl:
	case status == natswire.StatusNoResponders:
		return errNoResponders
	case status == natswire.StatusConflict && strings.Contains(line, "Exceeded Max"):
		return roomError{natswire.Forbidden, fmt.Errorf("a pull was refused: %.80q", line)}
	case status == natswire.StatusConflict && in.clustered():
		return errCutOff
	default:
		// In a cluster it may overtake the messages that it counts.
		if unsent, err := strconv.Atoi(header.Get(natswire.HeaderPendingMessages)); err == nil {
			in.announced = in.got.Step.Batch - unsent
		}
		in.got.Status = status
	}
	return nil
}

// recoverFrom follows a round that did not end, in which deliveries may have been lost.
func (in *intake) recoverFrom(cause error) error {
	if err := in.submit(); err != nil {
		return err
	}
	info, err := in.hangUpOn()
	if err != nil {
		return err
	}
	// In a cluster a request can be lost between nodes, but not one that is counted as waiting.
	if errors.Is(cause, errUnended) && (!in.clustered() || in.lingered) {
		in.judge.PullIgnored(in.got.Step)
		return errOver
	}
	if in.setbacks++; in.setbacks > mostTries {
		return in.disturbed("pull after pull was cut off")
	}
	return in.nothingMissed(info)
}

// hangUpOn ends the subscription, and waits until the consumer knows that.
func (in *intake) hangUpOn() (info natswire.ConsumerInfo, err error) {
	if !in.consumer.settings.Push {
		if info, err = in.awaitConsumer(in.consumer); err != nil {
			return info, err
		}
		in.lingered = info.NumWaiting > 0
	}
	if c := in.on; c != nil && c == in.client {
		in.got = js.Round{Step: in.got.Step, Sent: in.got.Sent}
		if err = c.send(natswire.Op{Kind: natswire.Unsub, SID: in.sid}); err == nil {
			err = in.flush()
		}
		if err = in.checked(err); err != nil && !passing(err) && !errors.Is(err, errCutOff) {
			return info, err
		}
		if in.got.Status = 0; len(in.got.Messages) > 0 {
			if err := in.submit(); err != nil {
				return info, err
			}
		}
	}
	in.on = nil
	for bound := (stopwatch{longestLap: longestAnswer}); ; {
		if info, err = in.awaitConsumer(in.consumer); err != nil || !info.PushBound && info.NumWaiting == 0 {
			return info, err
		}
		if bound.lap(in.servers.Clock.Now()) >= lateLimit {
			return info, in.disturbed("a consumer went on sending to a subject that nobody listens to")
		}
		if err := in.wait(glance); err != nil {
			return info, err
		}
	}
}

func (in *intake) nothingMissed(info natswire.ConsumerInfo) error {
	if info.Delivered.Consumer > in.consumer.deliveries {
		return in.disturbed(missedDelivery)
	}
	return nil
}

func (in *intake) close() error {
	if in.on == nil {
		return nil
	}
	if !in.consumer.settings.Push {
		// A lost connection shows in the next request.
		_ = in.on.send(natswire.Op{Kind: natswire.Unsub, SID: in.sid})
		return nil
	}
	// A delivery that still awaits its quorum is not counted yet, and will be sent to nobody.
	in.consumer.strays = in.consumer.strays || in.replicasOf(in.consumer) > 1
	info, err := in.hangUpOn()
	if err != nil {
		return err
	}
	return in.nothingMissed(info)
}
