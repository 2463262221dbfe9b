package jetstream

import (
	"errors"
	"time"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
)

// lateReplyLimit is short, since the reply has had the whole fault to arrive.
const lateReplyLimit = 100 * time.Millisecond

func strikesInFlight(step conformance.Step) bool {
	fault, _ := faultOf(step)
	stepdown, _ := step.(js.Stepdown)
	return fault.inflight || stepdown.Inflight && !stepdown.Async
}

// launchHeld sends the held request, if there is one. The function that it
// returns has the outcome judged, and reports whether that needs no reading.
func (p *player) launchHeld() (collect func() (bool, error), err error) {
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
	returned := p.history.Call(p.party())
	request.Sent = p.now()
	subject, sendErr := c.askPatiently(message)
	return func() (bool, error) {
		defer p.turn(p.site)
		p.turn(p.heldAt)
		answer, err := c.await(subject, lateReplyLimit, nil)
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
