package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
)

const (
	// lateReplyLimit is short, since the reply has had the whole fault to arrive.
	lateReplyLimit = 100 * time.Millisecond
	stepDownTries  = 3
	longestWrite   = 1500 * time.Microsecond
)

func (p *player) takeDown(fault outage) error {
	if !fault.inflight && p.hasQuorum() {
		if err := p.at(p.sites, p.settleWithConsumers); err != nil {
			return err
		}
	}
	nodes, err := p.resolve(fault.node)
	if err == nil && fault.fault == kill {
		err = p.rest()
	}
	if err != nil {
		return err
	}
	if fault.inflight {
		// Meeting first puts the requests of all scenarios just before the fault.
		err = p.member.Meet(p.ctx, func() error { return nil })
	} else {
		err = p.hearOut()
	}
	if err != nil {
		return err
	}
	collect, err := p.launchHeld(lateReplyLimit)
	if err != nil {
		return err
	}
	down := len(p.servers.stopped) + len(nodes)
	if err := p.member.Meet(p.ctx, func() error { return p.servers.strike(p.ctx, nodes, fault) }); err != nil {
		return err
	}
	for _, s := range p.sites {
		s.forgotten = s.forgotten || (s.stream.settings.Storage == natswire.StorageMemory && 2*down > s.stream.settings.Replicas)
	}
	// The reply came first, so it is judged first; a reading must wait for the nodes.
	agreed, err := collect()
	if err != nil {
		return err
	}
	p.noteFault(nodes, fault.String())
	if !fault.andBack && agreed {
		return p.recover(false)
	}
	return p.recover(true)
}

func (s *Servers) strike(ctx context.Context, nodes []int, o outage) error {
	if o.inflight && s.fresh {
		// A kill that follows at once would nearly always come before the request is read.
		time.Sleep(rand.N(longestWrite))
	}
	if err := s.onEach(nodes, func(node int) error { return o.strike(ctx, s.Cluster, node) }); err != nil {
		return fmt.Errorf("%w: %w", errUnreachable, err)
	}
	for _, node := range nodes {
		s.struckBy[node] = o.fault
	}
	if o.andBack {
		return s.heal(ctx, nodes)
	}
	s.stopped = append(s.stopped, nodes...)
	return nil
}

func (s *Servers) heal(ctx context.Context, nodes []int) error {
	s.stopped = slices.DeleteFunc(s.stopped, func(node int) bool { return slices.Contains(nodes, node) })
	return s.onEach(nodes, func(node int) error { return s.struckBy[node].heal(ctx, s.Cluster, node) })
}

// onEach acts on real nodes together, and on simulated ones in turn.
func (s *Servers) onEach(nodes []int, act func(node int) error) error {
	var all errgroup.Group
	for _, node := range nodes {
		if s.fresh {
			all.Go(func() error { return act(node) })
		} else if err := act(node); err != nil {
			return err
		}
	}
	return all.Wait()
}

func (p *player) start(step js.Start) error {
	nodes := slices.Clone(p.servers.stopped)
	if node := nodeNamed(step.Node); node >= 0 {
		nodes = []int{node}
	}
	if err := p.member.Meet(p.ctx, func() error { return p.servers.heal(p.ctx, nodes) }); err != nil {
		return err
	}
	p.noteFault(nodes, p.servers.struckBy[nodes[0]].healed)
	if p.hasty = step.Hasty && !slices.ContainsFunc(p.sites, func(s *site) bool { return s.forgotten }); p.hasty {
		return nil
	}
	return p.recover(true)
}

func (p *player) makeUpForHaste() error {
	if !p.hasty {
		return nil
	}
	p.hasty = false
	return p.recover(true)
}

func (p *player) noteFault(nodes []int, what string) {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = nodeNames[node]
	}
	p.judge.Fault(strings.Join(names, ", "), what)
	for _, s := range p.sites {
		s.reading = nil
	}
	p.hangUp()
}

// A stream that was lost can be made anew only once every node runs.
func (p *player) hasQuorum() bool {
	stopped := len(p.servers.stopped)
	return stopped == 0 || !slices.ContainsFunc(p.sites, func(s *site) bool { return 2*stopped >= s.stream.settings.Replicas || s.forgotten })
}

// recover waits until the stream can be used again, if enough nodes run.
func (p *player) recover(andRead bool) error {
	if !p.hasQuorum() {
		return nil
	}
	return p.at(p.sites, func() (err error) {
		if p.forgotten {
			err = p.replaceStream()
		}
		if err == nil && (andRead || len(p.consumers) > 0) {
			return p.verifyWithConsumers()
		}
		if err == nil {
			_, err = p.awaitLeader(false)
		}
		return err
	})
}

// launchHeld sends the held request, if there is one. The function that it
// returns has the outcome judged, and reports whether that needs no reading.
func (p *player) launchHeld(limit time.Duration) (collect func() (bool, error), err error) {
	if p.held == nil {
		return func() (bool, error) { return true, nil }, nil
	}
	request, message, current := p.held.Request, p.held.op, p.site
	p.turn(p.heldAt)
	p.held = nil
	p.changed()
	p.turn(current)
	c, err := p.connected()
	if err != nil {
		return nil, err
	}
	returned := p.history.Call(clientName)
	request.Sent = p.now()
	subject, sendErr := c.askPatiently(message)
	return func() (bool, error) {
		defer p.turn(p.site)
		p.turn(p.heldAt)
		answer, err := c.await(subject, limit, nil)
		returned()
		var reply js.Reply
		if err == nil && sendErr == nil {
			reply, err = p.decodeReply(outgoing{request, message}, answer)
		}
		switch {
		case errors.As(err, new(malformedError)):
			return false, err
		// A node that is going down may refuse for reasons of its own, even after acting.
		case err != nil || sendErr != nil || reply.Error != 0 || p.forgotten:
			p.unanswered(request)
			return true, nil
		}
		request.Returned = p.now()
		agreed := p.judge.Answered(request, reply)
		if p.judge.Done() {
			return false, errOver
		}
		return agreed, nil
	}, nil
}

func (p *player) stepDown(step js.Stepdown) error {
	if step.Consumer != "" {
		return p.withDurable(step, step.Consumer, func(*durable) error { return p.giveWay(step) })
	}
	return p.giveWay(step)
}

func (p *player) giveWay(step js.Stepdown) error {
	if !step.Inflight {
		if err := p.settleWithConsumers(); err != nil {
			return err
		}
	}
	collect, err := p.launchHeld(lateReplyLimit)
	if err != nil {
		return err
	}
	if !p.clustered() {
		if agreed, err := collect(); err != nil || !agreed {
			return cmp.Or(err, p.at(p.sites, p.verify))
		}
		step.Inflight = false
		return p.perform(step, false)
	}
	for tries := 1; ; tries++ {
		returned := p.history.Call(clientName)
		reply, err := p.askToStepDown(step)
		if err != nil && !passing(err) && !turnedAway(err) {
			return err
		}
		if _, err := collect(); err != nil {
			return err
		}
		// A leader that loses its place meanwhile may refuse in any words.
		if returned(); err == nil && reply.Error == 0 {
			p.balance[step.Verb()]++
			p.judge.Answered(js.Request{Step: step, Sent: p.now(), Returned: p.now()}, reply)
			break
		}
		if p.judge.Unanswered(js.Request{Step: step}); tries == stepDownTries {
			p.balance[step.Verb()]--
			break
		}
		if _, err := p.awaitLeader(true); err != nil {
			return err
		}
		collect = func() (bool, error) { return true, nil }
	}
	p.reading = nil
	return p.at(p.sites, p.verifyWithConsumers)
}

func (p *player) askToStepDown(step js.Stepdown) (js.Reply, error) {
	request, _ := p.prepare(step)
	payload, err := p.exchange(request.op, replyLimit)
	if err != nil {
		return js.Reply{}, err
	}
	return p.decodeReply(request, natswire.Op{Payload: payload})
}
