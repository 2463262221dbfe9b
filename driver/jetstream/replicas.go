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
	mostDeliveries    = 1_000_000
	framesPerReplica  = 3
)

// read reads each running replica's own copy. A thorough reading also gathers
// the evidence that a finding needs.
func (p *player) read(thorough bool) (reading js.Reading, err error) {
	info, err := p.awaitLeader(true)
	if err != nil {
		return reading, err
	}
	leader := cmp.Or(leaderOf(info), p.client.server)
	nodes := []string{leader}
	for _, peer := range p.followers(info) {
		nodes = append(nodes, peer.Name)
	}
	if reading.Counters = p.counters(info); thorough {
		reading.CounterFrames = p.history.Latest(1, nil)
	}
	if reading.Replicas, err = p.readReplicas(nodes, deliverAll, thorough); err != nil {
		return reading, err
	}
	for i := range reading.Replicas {
		replica := &reading.Replicas[i]
		if replica.Leader = replica.Node == leader; !thorough || replica.Leader || replica.Reached >= info.State.LastSeq {
			continue
		}
		// Only its counter tells a follower that lost its newest messages from one that lags.
		ends, err := p.readReplicas([]string{replica.Node}, deliverNew, false)
		if err != nil {
			return reading, err
		}
		replica.Reached = max(replica.Reached, ends[0].Reached)
	}
	return reading, nil
}

// A consumer of new messages shows none, but starts at its replica's counter.
const (
	deliverAll = "all"
	deliverNew = "new"
)

// readReplicas makes throwaway consumers until one has landed on each node,
// since a consumer shows the copy of the node that it is on.
func (p *player) readReplicas(unseen []string, policy string, withFrames bool) (replicas []js.Replica, err error) {
	for deadline := p.servers.Clock.Now().Add(recoveryLimit); len(unseen) > 0; {
		replica, err := p.readReplica(unseen, policy, withFrames)
		switch {
		case err == nil && replica != nil:
			replicas = append(replicas, *replica)
			unseen = slices.DeleteFunc(unseen, func(node string) bool { return node == replica.Node })
		case err != nil && !passing(err) && !errors.As(err, new(*natswire.APIError)):
			return nil, err
		case p.servers.Clock.Now().After(deadline):
			p.history.Doubt(fmt.Sprintf("replica %s could not be read within %s: %v", unseen[0], recoveryLimit, cmp.Or(err, errNeverPlaced)))
			return nil, errOver
		case err != nil || len(unseen) == 1:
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
	stream   stream
	subject  string
	consumer map[string][]js.Message
	finished map[string]bool
	count    int
}

// take sorts by consumer, since an earlier one may still be delivering.
func (d *delivery) take(op natswire.Op) error {
	about, ok := natswire.ParseDelivery(op.Reply)
	if !ok || about.Stream != d.stream.name {
		return nil
	}
	if d.count++; d.count > mostDeliveries {
		return malformedError{fmt.Errorf("a consumer delivered more than %d messages", mostDeliveries)}
	}
	d.consumer[about.Consumer] = append(d.consumer[about.Consumer], d.stream.message(about.StreamSeq, op.Subject, op.Payload))
	d.finished[about.Consumer] = about.Pending == 0
	return nil
}

// readReplica returns nil if the consumer landed on none of the wanted nodes.
func (p *player) readReplica(wanted []string, policy string, withFrames bool) (*js.Replica, error) {
	c, err := p.connected()
	if err != nil {
		return nil, err
	}
	got := &delivery{stream: p.stream, consumer: map[string][]js.Message{}, finished: map[string]bool{}}
	// A push consumer waits for a subscription to exactly its subject.
	got.subject = c.newSubject() + ".copy"
	sid := fmt.Sprint(c.requests + 1)
	consumer, err := p.placeConsumer(c, got, sid, policy)
	var replica *js.Replica
	if err == nil {
		replica = &js.Replica{Node: wanted[0], Current: true}
		if p.clustered() && consumer.Cluster != nil {
			replica.Node = consumer.Cluster.Leader
		}
		if !slices.Contains(wanted, replica.Node) {
			replica = nil
		} else if err = p.collect(c, got, consumer, replica); err == nil && withFrames {
			// With nothing delivered, the reply that made the consumer is the evidence.
			if replica.Frames = p.framesAbout("."+consumer.Name+".", framesPerReplica); replica.Frames == nil {
				replica.Frames = p.framesAbout(consumer.Name, 1)
			}
		}
	}
	// A lost connection takes the subscription with it, and then the consumer.
	if consumer.Name != "" {
		_, _ = c.ask(natswire.Op{Subject: natswire.APIConsumerDelete + p.stream.name + "." + consumer.Name})
	}
	_ = c.send(natswire.Op{Kind: natswire.Unsub, SID: sid})
	return replica, p.checked(err)
}

func (p *player) placeConsumer(c *client, got *delivery, sid, policy string) (consumer natswire.ConsumerInfo, err error) {
	if err := c.send(natswire.Op{Kind: natswire.Sub, Subject: got.subject, SID: sid}); err != nil {
		return consumer, err
	}
	subject, err := c.ask(natswire.Op{Subject: natswire.APIConsumerCreate + p.stream.name, Payload: encode(natswire.ConsumerRequest{
		Stream: p.stream.name,
		Config: natswire.ConsumerConfig{
			DeliverSubject: got.subject, DeliverPolicy: policy, AckPolicy: "none", InactiveThreshold: consumerIdleLimit, MemoryStorage: true,
		},
	})})
	if err != nil {
		return consumer, err
	}
	payload, err := c.await(subject, placementLimit, got.take)
	if err == nil {
		consumer, err = decode[natswire.ConsumerInfo](payload)
	}
	return consumer, cmp.Or(err, consumer.Refusal())
}

// collect takes silence for the end, since a store that miscounts announces
// more than it has. A reading cut short by it is wrong, and so is repeated.
func (p *player) collect(c *client, got *delivery, consumer natswire.ConsumerInfo, replica *js.Replica) error {
	announced := consumer.Delivered.Consumer+consumer.NumPending > 0
	for deadline := p.servers.Clock.Now().Add(replyLimit); announced && !got.finished[consumer.Name]; {
		op, err := c.next(deadline)
		if errors.Is(err, errSilence) {
			if err := p.confirmSilence(c, got, consumer.Name); err != nil {
				return err
			}
			break
		}
		before := got.count
		if err = cmp.Or(err, got.take(op)); err != nil {
			return err
		}
		if got.count > before {
			deadline = p.servers.Clock.Now().Add(replyLimit)
		}
	}
	replica.Messages, replica.Reached = got.consumer[consumer.Name], consumer.Delivered.Stream
	for _, message := range replica.Messages {
		replica.Reached = max(replica.Reached, message.Seq)
	}
	return nil
}

// confirmSilence shows that the consumer's own node answers, and so is not
// merely slow.
func (p *player) confirmSilence(c *client, got *delivery, consumer string) error {
	before := got.count
	subject, err := c.ask(natswire.Op{Subject: natswire.APIConsumerInfo + p.stream.name + "." + consumer})
	if err != nil {
		return err
	}
	payload, err := c.await(subject, replyLimit, got.take)
	if err != nil {
		return err
	}
	info, err := decode[natswire.ConsumerInfo](payload)
	if err = cmp.Or(err, info.Refusal()); err == nil && got.count > before && !got.finished[consumer] {
		return errSilence
	}
	return err
}

func (p *player) framesAbout(word string, limit int) []conformance.Message {
	return p.history.LatestFrames(limit, func(frame conformance.Frame) bool { return bytes.Contains(frame.Bytes, []byte(word)) })
}
