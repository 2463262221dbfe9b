package jetstream

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
)

const (
	// lateLimit is how long a consumer that goes on answering may be late with a
	// delivery or a counter. No one answer counts for more than longestAnswer.
	lateLimit     = 4 * time.Second
	longestAnswer = 500 * time.Millisecond
	longestPause  = 250 * time.Millisecond
	// A consumer with one replica writes its state within a tenth of restLimit.
	restLimit = time.Second
)

// auditAll leaves out the consumers that may be on a stopped node.
func (p *player) auditAll() error {
	for _, c := range p.consumers {
		if c.settings.Replicas != 0 && p.servers.out() > 0 {
			continue
		}
		if err := p.audit(c); err != nil {
			return err
		}
	}
	return nil
}

// audit asks for a consumer's counters until they are right, or have stayed wrong
// for long enough.
func (p *player) audit(c *durable) error {
	wrong := stopwatch{longestLap: longestAnswer}
	for pause := time.Millisecond; ; pause = min(2*pause, longestPause) {
		asked := p.now()
		info, err := p.awaitConsumer(c)
		if err != nil {
			return err
		}
		final := wrong.lap(p.servers.Clock.Now()) >= lateLimit
		if final && c.strays && info.Delivered.Consumer > c.deliveries {
			return p.disturbed(missedDelivery)
		}
		if final {
			// The stream may be what is wrong.
			if err := p.verify(); err != nil {
				return err
			}
		}
		if p.judge.Audit(p.stateOf(info, c.config, asked), final) {
			c.deliveries = info.Delivered.Consumer
			c.absentees = slices.DeleteFunc(c.absentees, func(node string) bool { return !p.servers.outages.Involves(node) })
			return nil
		}
		if final {
			return errOver
		}
		if err := p.wait(pause); err != nil {
			return err
		}
	}
}

func (p *player) stateOf(info natswire.ConsumerInfo, config natswire.ConsumerConfig, asked int64) js.ConsumerState {
	state := js.ConsumerState{
		Name: config.Durable, Config: canonicalConsumer(info.Config, config), MaxAckPending: info.Config.MaxAckPending,
		Deliveries: info.Delivered.Consumer, Delivered: info.Delivered.Stream, FloorDeliveries: info.AckFloor.Consumer, Floor: info.AckFloor.Stream,
		AckPending: info.NumAckPending, Redelivered: info.NumRedelivered, Pending: info.NumPending, Asked: asked, Returned: p.now(),
	}
	if info.Cluster != nil {
		state.Leader = info.Cluster.Leader
	}
	return state
}

// awaitConsumer returns a consumer's info once it has a leader that calls every
// running follower current.
func (p *player) awaitConsumer(c *durable) (info natswire.ConsumerInfo, err error) {
	name := c.settings.Name
	err = p.awaitGroup(natswire.CodeConsumerNotFound, recoveryLimit, func(limit time.Duration) error {
		info, err = call[natswire.ConsumerInfo](&p.session, p.consumerSubject(natswire.APIConsumerInfo, name), nil, limit)
		if err != nil {
			return err
		}
		return cmp.Or(p.checkNames(info, name), checkType(info.Reply, "consumer_info"), p.checkLeadership(info.Cluster, p.replicasOf(c), true))
	})
	if err == nil || !passing(err) && !turnedAway(err) && !errors.Is(err, errNotCurrent) {
		return info, err
	}
	if _, err := p.awaitLeader(false); err != nil {
		return info, err
	}
	// A replica with no log may rightly refuse to vote.
	if len(c.absentees) > 0 && !p.servers.outages.MustServe(p.replicasOf(c), c.absentees) {
		p.history.Doubt("the only majority for consumer " + name + " needs a node that was out when it was created")
		return info, errOver
	}
	p.judge.ConsumerStalled(name, err.Error())
	return info, errOver
}

func (p *player) checkNames(info natswire.ConsumerInfo, name string) error {
	if info.Stream != p.stream.name || info.Name != name {
		return malformedError{fmt.Errorf("consumer %s of stream %s is called %.80q, of stream %.80q", name, p.stream.name, info.Name, info.Stream)}
	}
	return nil
}

// rest gives the consumers that have no log to recover from time to write their state.
func (p *player) rest() error {
	hasLone := func(s *site) bool {
		return slices.ContainsFunc(s.consumers, func(c *durable) bool { return c.settings.Replicas == 1 || s.stream.settings.Replicas == 1 })
	}
	if !slices.ContainsFunc(p.sites, hasLone) || !p.hasQuorum() {
		return nil
	}
	for rested := (stopwatch{longestLap: longestPause}); rested.lap(p.servers.Clock.Now()) < restLimit; {
		if err := errors.Join(p.wait(longestPause), p.hearOut()); err != nil {
			return err
		}
	}
	return nil
}
