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

// lateReplyLimit is short, since the reply has had the whole fault to arrive.
const lateReplyLimit = 100 * time.Millisecond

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
	// Meeting first puts the requests of all scenarios just before the fault.
	if fault.inflight {
		if err := p.member.Meet(p.ctx, func() error { return nil }); err != nil {
			return err
		}
	}
	collect, err := p.launchHeld()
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
func (p *player) launchHeld() (collect func() (bool, error), err error) {
	if p.held == nil {
		return func() (bool, error) { return true, nil }, nil
	}
	request := *p.held
	p.held, p.reading = nil, nil
	c, err := p.connected()
	if err != nil {
		return nil, err
	}
	message, err := p.encodeRequest(request)
	if err != nil {
		return nil, err
	}
	returned := p.history.Call(clientName)
	subject, sendErr := c.askPatiently(message)
	return func() (bool, error) {
		payload, err := c.await(subject, lateReplyLimit, nil)
		returned()
		var reply js.Reply
		if err == nil && sendErr == nil {
			reply, err = p.decodeReply(payload)
		}
		switch {
		case errors.As(err, new(malformedError)):
			return false, err
		// A node that is going down may refuse for reasons of its own, even after acting.
		case err != nil || sendErr != nil || reply.Error != 0 || p.forgotten:
			p.judge.Unanswered(request)
			return true, nil
		}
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
	collect, err := p.launchHeld()
	if err != nil {
		return err
	}
	if !p.clustered() {
		if agreed, err := collect(); err != nil || !agreed {
			return cmp.Or(err, p.verify())
		}
		return p.perform(js.Request{Step: js.Stepdown{}}, false)
	}
	returned := p.history.Call(clientName)
	// A leader that loses its place meanwhile may refuse in any words.
	_, err = call[natswire.SuccessReply](&p.session, natswire.APIStepDown+p.stream.name, nil, replyLimit)
	if err != nil && !passing(err) && !turnedAway(err) {
		return err
	}
	if _, err := collect(); err != nil {
		return err
	}
	if returned(); err != nil {
		p.judge.Unanswered(js.Request{Step: step})
	} else {
		p.judge.Answered(js.Request{Step: step}, js.Reply{})
	}
	p.reading = nil
	return p.verify()
}
