package jetstream

import (
	"cmp"

	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
)

const stepDownTries = 3

func (p *player) stepDown(step js.Stepdown) error {
	if step.Consumer != "" {
		return p.withDurable(step, step.Consumer, func(*durable) error { return p.giveWay(step) })
	}
	return p.giveWay(step)
}

func (p *player) giveWay(step js.Stepdown) error {
	if p.loose != nil && p.clustered() {
		return p.overlapStepDown(step)
	}
	// A lone server only refuses, which needs no company.
	p.loose = nil
	if err := p.await(); err != nil {
		return err
	}
	if !step.Inflight {
		if err := p.settleWithConsumers(); err != nil {
			return err
		}
	}
	collect, err := p.launchHeld()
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
		returned := p.history.Call(p.party())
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
