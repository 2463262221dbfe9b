package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
)

func (p *player) takeDown(fault outage) error {
	if !fault.inflight && p.hasQuorum() {
		if err := p.settle(); err != nil {
			return err
		}
	}
	nodes, err := p.resolve(fault.node)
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
	p.forgotten = p.forgotten || (p.stream.settings.Storage == natswire.StorageMemory && 2*down > p.stream.settings.Replicas)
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

func (p *player) start(name string) error {
	nodes := slices.Clone(p.servers.stopped)
	if node := nodeNamed(name); node >= 0 {
		nodes = []int{node}
	}
	if err := p.member.Meet(p.ctx, func() error { return p.servers.heal(p.ctx, nodes) }); err != nil {
		return err
	}
	p.noteFault(nodes, p.servers.struckBy[nodes[0]].healed)
	return p.recover(true)
}

func (p *player) noteFault(nodes []int, what string) {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = nodeNames[node]
	}
	p.judge.Fault(strings.Join(names, ", "), what)
	p.reading = nil
	p.hangUp()
}

// A stream that was lost can be made anew only once every node runs.
func (p *player) hasQuorum() bool {
	stopped := len(p.servers.stopped)
	return 2*stopped < p.stream.settings.Replicas && (!p.forgotten || stopped == 0)
}

// recover waits until the stream can be used again, if enough nodes run.
func (p *player) recover(andRead bool) error {
	if !p.hasQuorum() {
		return nil
	}
	if p.forgotten {
		if err := p.recreateStream(); err != nil {
			return err
		}
	}
	if andRead {
		return p.verify()
	}
	_, err := p.awaitLeader(false)
	return err
}

// launchHeld sends the held request, if there is one. The function that it
// returns has the outcome judged, and reports whether that needs no reading.
func (p *player) launchHeld(limit time.Duration) (collect func() (bool, error), err error) {
	if p.held == nil {
		return func() (bool, error) { return true, nil }, nil
	}
	request, message := p.held.Request, p.held.op
	p.held, p.reading = nil, nil
	c, err := p.connected()
	if err != nil {
		return nil, err
	}
	returned := p.history.Call(clientName)
	request.Sent = p.now()
	subject, sendErr := c.askPatiently(message)
	return func() (bool, error) {
		answer, err := c.await(subject, limit, nil)
		returned()
		var reply js.Reply
		if err == nil && sendErr == nil {
			reply, err = p.decodeReply(request.Step, answer)
		}
		switch {
		case errors.As(err, new(malformedError)):
			return false, err
		// A node that is going down may refuse for reasons of its own, even after acting.
		case err != nil || sendErr != nil || reply.Error != 0 || p.forgotten:
			p.judge.Unanswered(request)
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
	if !step.Inflight {
		if err := p.settle(); err != nil {
			return err
		}
	}
	collect, err := p.launchHeld(lateReplyLimit)
	if err != nil {
		return err
	}
	if !p.clustered() {
		if agreed, err := collect(); err != nil || !agreed {
			return cmp.Or(err, p.verify())
		}
		return p.perform(js.Stepdown{}, false)
	}
	for tries := 1; ; tries++ {
		returned := p.history.Call(clientName)
		reply, err := p.askToStepDown()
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
	return p.verify()
}

func (p *player) askToStepDown() (js.Reply, error) {
	payload, err := p.exchange(natswire.Op{Subject: natswire.APIStepDown + p.stream.name}, replyLimit)
	if err != nil {
		return js.Reply{}, err
	}
	return p.decodeReply(js.Stepdown{}, natswire.Op{Payload: payload})
}
