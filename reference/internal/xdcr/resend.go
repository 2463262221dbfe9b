package xdcr

import (
	"time"

	"github.com/conform/conform/internal/mcbp"
)

const (
	// replyPatience doubles with each resend that meets silence.
	replyPatience = time.Second
	maxSilences   = 5
	// firstBackOff doubles with each setback, to about 2.5 s.
	firstBackOff = 10 * time.Millisecond
	maxDoublings = 8
	// eagerSetbacks is how many a change may have before each new request waits.
	eagerSetbacks = 3
)

// issue gives a change a new request. A reply to its last one no longer counts.
func (p *pipeline) issue(c *change, next phase, request *mcbp.Frame) {
	delete(p.inFlight, c.opaque)
	request.Key, request.VBucket, request.Opaque = c.key, c.stream.vbucket, p.r.opaque()
	c.phase, c.opcode, c.opaque = next, request.Opcode, request.Opaque
	c.request = request.Append(make([]byte, 0, request.Size()))
	c.sentOn, c.silences = nil, 0
	p.inFlight[c.opaque] = c
	switch {
	case next == lookingUp && c.setbacks > eagerSetbacks:
		p.backOff(c)
	case p.r.Knobs.Choose(8) == 1:
		// Batching lets later changes overtake this one.
		p.wakeIn(c, 100*time.Microsecond)
	default:
		p.send(c)
	}
}

func (p *pipeline) send(c *change) {
	owner := p.r.target.owner(c.stream.vbucket)
	if owner == nobody {
		p.backOff(c)
		return
	}
	purpose := LookupLink
	if c.phase == writing {
		purpose = WriteLink
	}
	c.sentOn = p.linkTo(owner, purpose)
	p.wakeIn(c, replyPatience<<c.silences)
	c.sentOn.send(c.request)
}

// backOff has a request sent again, unchanged, after a pause. Its length is free,
// so retries may overtake each other.
func (p *pipeline) backOff(c *change) {
	c.sentOn, c.silences = nil, 0
	p.wakeIn(c, firstBackOff<<min(c.setbacks+p.r.Knobs.Choose(4), maxDoublings))
	c.setbacks++
}

func (p *pipeline) wakeIn(c *change, wait time.Duration) {
	c.dueAt = p.r.Now().Add(wait)
	p.wakeAt = earliest(p.wakeAt, c.dueAt)
}

func (p *pipeline) wake(now time.Time) {
	p.wakeAt = never
	for _, c := range p.changes() {
		switch {
		case !due(c.dueAt, now):
			p.wakeAt = earliest(p.wakeAt, c.dueAt)
		case c.sentOn == nil:
			p.send(c)
		case c.silences < maxSilences:
			p.r.Knobs.Reach("xdcr/resend-after-silence")
			c.silences++
			p.send(c)
		default:
			c.sentOn.close()
		}
	}
}

// forget drops a change, whether or not it has an outcome.
func (p *pipeline) forget(c *change) {
	delete(p.inFlight, c.opaque)
	if len(p.inFlight) == 0 {
		p.wakeAt = never
	}
}
