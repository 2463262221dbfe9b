package jetstream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
)

// lateReplyLimit is short, since the reply has had the whole fault to arrive.
const lateReplyLimit = 100 * time.Millisecond

// outage is a crash, restart or stop.
type outage struct {
	node                    string
	kill, inflight, andBack bool
}

func outageOf(step conformance.Step) (outage, bool) {
	switch step := step.(type) {
	case js.Crash:
		return outage{node: step.Node, kill: true, inflight: step.Inflight, andBack: true}, true
	case js.Restart:
		return outage{node: step.Node, inflight: step.Inflight, andBack: true}, true
	case js.Stop:
		return outage{node: step.Node, kill: step.Kill, inflight: step.Inflight}, true
	}
	return outage{}, false
}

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

func (o outage) String() string {
	what := "shut down cleanly"
	if o.kill {
		what = "killed"
	}
	if o.andBack {
		what += " and started again"
	}
	return what
}

func (s *Servers) strike(ctx context.Context, nodes []int, fault outage) error {
	if err := s.Cluster.Stop(ctx, nodes, fault.kill); err != nil {
		return err
	}
	if fault.andBack {
		return s.Cluster.Start(ctx, nodes)
	}
	s.stopped = append(s.stopped, nodes...)
	return nil
}

func (p *player) start(name string) error {
	nodes := slices.Clone(p.servers.stopped)
	if node := nodeNamed(name); node >= 0 {
		nodes = []int{node}
	}
	err := p.member.Meet(p.ctx, func() error {
		p.servers.stopped = slices.DeleteFunc(p.servers.stopped, func(node int) bool { return slices.Contains(nodes, node) })
		return p.servers.Cluster.Start(p.ctx, nodes)
	})
	if err != nil {
		return err
	}
	p.noteFault(nodes, "started")
	return p.recover(true)
}

func (p *player) noteFault(nodes []int, what string) {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = NodeName(node)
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
	subject, sendErr := c.askPatiently(p.encodeRequest(request))
	return func() (bool, error) {
		payload, err := c.await(subject, lateReplyLimit, nil)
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
	// A leader that loses its place meanwhile may refuse in any words.
	_, err = call[natswire.SuccessReply](&p.session, natswire.APIStepDown+p.stream.name, nil, replyLimit)
	if err != nil && !passing(err) && !turnedAway(err) {
		return err
	}
	if _, err := collect(); err != nil {
		return err
	}
	if err != nil {
		p.judge.Unanswered(js.Request{Step: step})
	} else {
		p.judge.Answered(js.Request{Step: step}, js.Reply{})
	}
	p.reading = nil
	return p.verify()
}
