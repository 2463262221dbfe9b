package jetstream

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
)

const (
	// A consumer placed on a node that is down is never answered.
	placementLimit = 2 * time.Second
	// consumerIdleLimit lets the server remove a consumer whose deletion is lost.
	consumerIdleLimit = 10 * time.Second
	// shunningLimit is how long every consumer may land on other nodes than the wanted.
	shunningLimit    = 10 * time.Second
	mostDeliveries   = 1_000_000
	mostTwins        = 3
	framesPerReplica = 3
)

// read reads each running replica's own copy. A thorough reading also gathers
// the evidence that a finding needs.
func (p *player) read(thorough bool) (js.Reading, error) {
	reading, err := p.readBy(p.stream.hasRetention(), thorough)
	// A server chooses where a consumer goes, and a stream that is scaled may have moved since it listed its replicas.
	if errors.Is(err, errNeverPlaced) {
		return p.readBy(true, thorough)
	}
	return reading, err
}

func (p *player) readBy(lookups, thorough bool) (reading js.Reading, err error) {
	info, err := p.awaitLeader(true)
	if err != nil {
		return reading, err
	}
	leader := cmp.Or(leaderOf(info), p.client.server)
	nodes := []string{leader}
	var laggards []js.Replica
	for _, peer := range p.followers(info.Cluster) {
		if isCurrent(peer) {
			nodes = append(nodes, peer.Name)
		} else {
			laggards = append(laggards, js.Replica{Node: peer.Name})
		}
	}
	defer func() { reading.Replicas = append(reading.Replicas, laggards...) }()
	if reading.Counters = p.counters(info, nil); thorough {
		reading.CounterFrames = p.history.Latest(1, nil)
	}
	if lookups {
		if p.stream.hasRetention() && !p.touring {
			nodes = nodes[:1]
		}
		reading.Replicas, err = p.tour(info, nodes[1:])
		return reading, err
	}
	if reading.Replicas, err = p.readReplicas(nodes, natswire.DeliverAll, thorough); err != nil {
		return reading, err
	}
	for i := range reading.Replicas {
		replica := &reading.Replicas[i]
		if replica.Leader = replica.Node == leader; !thorough || replica.Leader || replica.Reached >= info.State.LastSeq {
			continue
		}
		// Only its counter tells a follower that lost its newest messages from one that lags. A
		// consumer of new messages shows none, but starts at that counter.
		ends, err := p.readReplicas([]string{replica.Node}, natswire.DeliverNew, false)
		if err != nil {
			return reading, err
		}
		replica.Reached = max(replica.Reached, ends[0].Reached)
	}
	return reading, nil
}

// readReplicas makes throwaway consumers until one has landed on each node,
// since a consumer shows the copy of the node that it is on.
func (p *player) readReplicas(unseen []string, policy string, withFrames bool) (replicas []js.Replica, err error) {
	shunned := stopwatch{longestLap: longestAnswer}
	for deadline := p.servers.Clock.Now().Add(recoveryLimit); len(unseen) > 0; {
		replica, err := p.readReplica(unseen, policy, withFrames)
		switch {
		case err == nil && replica != nil:
			replicas = append(replicas, *replica)
			unseen = slices.DeleteFunc(unseen, func(node string) bool { return node == replica.Node })
		case err != nil && !passing(err) && !errors.As(err, new(*natswire.APIError)):
			return nil, err
		case err == nil && p.has(nextBySubject) && shunned.lap(p.servers.Clock.Now()) >= shunningLimit:
			return nil, errNeverPlaced
		case p.servers.Clock.Now().After(deadline):
			p.history.Doubt(fmt.Sprintf("replica %s could not be read within %s: %v", unseen[0], recoveryLimit, cmp.Or(err, errNeverPlaced)))
			return nil, errOver
		default:
			// On a simulated clock, only a pause brings the deadline nearer.
			if err := p.servers.Clock.Sleep(p.ctx, pauseAfter(err)); err != nil {
				return nil, err
			}
		}
	}
	slices.SortFunc(replicas, func(a, b js.Replica) int { return cmp.Compare(a.Node, b.Node) })
	return replicas, nil
}

var errNeverPlaced = errors.New("no consumer was placed on it")

func pauseAfter(err error) time.Duration {
	if err != nil {
		return retryPause
	}
	return retryPause / 10
}

// delivery gathers what one consumer sends.
type delivery struct {
	stream       stream
	subject, sid string
	js.Replica
	// strangers says that the deliveries name more than one consumer.
	strangers bool
}

func (d *delivery) finished() bool {
	return len(d.Deliveries) > 0 && d.Deliveries[len(d.Deliveries)-1].Pending == 0
}

// take goes by the subscription, since an earlier consumer may still be delivering.
func (d *delivery) take(op natswire.Op) error {
	if op.SID != d.sid || (op.Reply == "" && op.Header.Status() != 0) {
		return nil
	}
	about, ok := natswire.ParseDelivery(op.Reply)
	if !ok || about.Stream != d.stream.name {
		return malformedError{fmt.Errorf("a delivery from stream %s has the reply subject %.200q", d.stream.name, op.Reply)}
	}
	if len(d.Messages) == mostDeliveries {
		return malformedError{fmt.Errorf("a consumer delivered more than %d messages", mostDeliveries)}
	}
	d.named(about.Consumer)
	d.Messages = append(d.Messages, d.stream.message(about.StreamSeq, op.Subject, op.Header, op.Payload))
	d.Deliveries = append(d.Deliveries, deliveryOf(about))
	d.Reached = max(d.Reached, about.StreamSeq)
	return nil
}

func deliveryOf(about natswire.Delivery) js.Delivery {
	return js.Delivery{Number: about.ConsumerSeq, Attempt: about.Attempt, Pending: about.Pending, Time: int64(about.UnixNano)}
}

func (d *delivery) named(consumer string) {
	d.strangers = d.strangers || (d.Consumer != "" && consumer != d.Consumer)
	d.Consumer = consumer
}

// readReplica returns nil if the consumer landed on none of the wanted nodes.
func (p *player) readReplica(wanted []string, policy string, withFrames bool) (*js.Replica, error) {
	c, err := p.connected()
	if err != nil {
		return nil, err
	}
	// A push consumer waits for a subscription to exactly its subject.
	got := &delivery{stream: p.stream, subject: c.newSubject() + ".copy", Replica: js.Replica{Node: wanted[0], Current: true}}
	got.sid = fmt.Sprint(c.requests + 1)
	consumer, err := p.placeConsumer(c, got, policy)
	if p.clustered() && consumer.Cluster != nil {
		got.Node = consumer.Cluster.Leader
	}
	isWanted := err == nil && slices.Contains(wanted, got.Node)
	if isWanted {
		err = p.collect(c, got, consumer)
	}
	if isWanted && withFrames {
		// With nothing delivered, the reply that made the consumer is the evidence.
		if got.Frames = p.framesAbout("."+consumer.Name+".", framesPerReplica); got.Frames == nil {
			got.Frames = p.framesAbout(consumer.Name, 1)
		}
	}
	// A lost connection takes the subscription with it, and then the consumer.
	if consumer.Name != "" {
		_, _ = c.ask(natswire.Op{Subject: natswire.APIConsumerDelete + p.stream.name + "." + consumer.Name})
	}
	_ = c.send(natswire.Op{Kind: natswire.Unsub, SID: got.sid})
	if isWanted && err == nil {
		// What follows the delivery that calls itself the last is part of the copy too.
		err = c.flush(p.servers.Clock.Now().Add(replyLimit), got.take)
	}
	switch err = p.checked(err); {
	case err != nil || !isWanted:
		return nil, err
	case got.strangers && p.clustered() && p.twins < mostTwins:
		// Around an election, two nodes may each make a consumer of one request.
		p.twins++
		return nil, errSilence
	case got.strangers:
		return nil, malformedError{errors.New("a delivery names another consumer than the one that was created")}
	}
	return &got.Replica, nil
}

func (p *player) placeConsumer(c *client, got *delivery, policy string) (consumer natswire.ConsumerInfo, err error) {
	if err := c.send(natswire.Op{Kind: natswire.Sub, Subject: got.subject, SID: got.sid}); err != nil {
		return consumer, err
	}
	subject, err := c.ask(natswire.Op{Subject: natswire.APIConsumerCreate + p.stream.name, Payload: encode(natswire.ConsumerRequest{
		Stream: p.stream.name,
		Config: natswire.ConsumerConfig{
			DeliverSubject: got.subject, DeliverPolicy: policy, AckPolicy: natswire.AckNone, InactiveThreshold: consumerIdleLimit, MemoryStorage: true,
		},
	})})
	if err != nil {
		return consumer, err
	}
	reply, err := p.awaitPlacement(c, subject, got)
	if err == nil {
		consumer, err = decode[natswire.ConsumerInfo](reply.Payload)
	}
	if err = cmp.Or(err, consumer.Refusal()); err != nil {
		return consumer, err
	}
	if consumer.Stream != p.stream.name || consumer.Name == "" {
		return consumer, malformedError{fmt.Errorf("a consumer of stream %s is called %.80q, of stream %.80q", p.stream.name, consumer.Name, consumer.Stream)}
	}
	return consumer, checkType(consumer.Reply, "consumer_create")
}

// awaitPlacement lets others work meanwhile if the consumer may have gone to a node that is out.
func (p *player) awaitPlacement(c *client, subject string, got *delivery) (reply natswire.Op, err error) {
	const usually = 100 * time.Millisecond
	if reply, err = c.await(subject, usually, got.take); !errors.Is(err, errSilence) {
		return reply, err
	}
	await := func() error { reply, err = c.await(subject, placementLimit-usually, got.take); return err }
	if p.servers.out() > 0 {
		err = p.member.Idle(await)
	} else {
		err = await()
	}
	return reply, err
}

// collect takes silence for the end, since a store that miscounts announces
// more than it has.
func (p *player) collect(c *client, got *delivery, consumer natswire.ConsumerInfo) error {
	got.named(consumer.Name)
	if got.Reached = max(got.Reached, consumer.Delivered.Stream); consumer.Delivered.Consumer == 0 {
		got.Announced = &consumer.NumPending
	}
	announced := consumer.Delivered.Consumer+consumer.NumPending > 0
	for deadline := p.servers.Clock.Now().Add(replyLimit); announced && !got.finished(); {
		if p.judge.Unsettled(p.now()) {
			// What was announced may have expired, and the reading will be repeated anyway.
			deadline = p.servers.Clock.Now().Add(retryPause)
		}
		op, err := c.next(deadline)
		if errors.Is(err, errSilence) {
			return p.confirmSilence(c, got, consumer.Name)
		}
		before := len(got.Messages)
		if err == nil {
			err = got.take(op)
		}
		if err != nil {
			return err
		}
		if len(got.Messages) > before {
			deadline = p.servers.Clock.Now().Add(replyLimit)
		}
	}
	return nil
}

// confirmSilence shows that the consumer's own node answers, and so is not
// merely slow.
func (p *player) confirmSilence(c *client, got *delivery, consumer string) error {
	before := len(got.Messages)
	subject, err := c.ask(natswire.Op{Subject: natswire.APIConsumerInfo + p.stream.name + "." + consumer})
	if err != nil {
		return err
	}
	reply, err := c.await(subject, replyLimit, got.take)
	if err != nil {
		return err
	}
	info, err := decode[natswire.ConsumerInfo](reply.Payload)
	if err = cmp.Or(err, info.Refusal()); err == nil && len(got.Messages) > before && !got.finished() {
		return errSilence
	}
	got.Stalled = err == nil && !got.finished() && info.Delivered.Consumer <= uint64(len(got.Messages))
	return err
}

func (p *player) framesAbout(word string, limit int) []conformance.Message {
	return p.history.LatestFrames(limit, func(frame conformance.Frame) bool { return bytes.Contains(frame.Bytes, []byte(word)) })
}
