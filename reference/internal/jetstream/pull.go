package jetstream

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/internal/natswire"
)

const statusMalformed = 400

// pull is a request for messages that has not ended. Its Batch and MaxBytes are
// what it is still owed.
type pull struct {
	natswire.PullRequest
	inbox                string
	expires, heartbeatAt time.Time
	served               bool
}

// pull reports whether a consumer listens on the request's subject.
func (c *Cluster) pull(op *natswire.Op) bool {
	stream, name, _ := strings.Cut(strings.TrimPrefix(op.Subject, natswire.APIConsumerNext), ".")
	target, _ := c.findConsumer(stream, name)
	inbox, body := op.Reply, bytes.Clone(op.Payload)
	return target != nil && target.submit(func() { target.takePull(inbox, body) })
}

// readPull returns a flaw if it cannot. A body that is not JSON is a count.
func readPull(body []byte) (_ natswire.PullRequest, flaw string) {
	var asked struct {
		natswire.PullRequest
		lackedInPulls
	}
	if body = bytes.TrimSpace(body); !bytes.HasPrefix(body, []byte("{")) {
		asked.Batch, _ = strconv.Atoi(string(body))
	} else if err := (request{body: body}).decode(&asked); err != nil {
		flaw = err.Description
	} else if flaw = firstGiven(asked.lackedInPulls); flaw == "" && asked.Heartbeat > max(0, asked.Expires/2) {
		flaw = "heartbeat value too large"
	}
	asked.Batch, asked.MaxBytes = max(1, asked.Batch), max(0, asked.MaxBytes)
	return asked.PullRequest, flaw
}

func (c *consumer) takePull(inbox string, body []byte) {
	if inbox == "" {
		return
	}
	c.lastActive = c.now()
	c.forgetRemoved()
	c.noticeOverdue()
	c.servePulls()
	asked, flaw := readPull(body)
	refusal := c.refusePull(asked)
	if flaw != "" {
		refusal = natswire.StatusHeader(statusMalformed, "Bad Request - "+flaw)
	}
	if refusal != nil {
		c.stream.cluster.respond(inbox, refusal, nil)
		return
	}
	p := &pull{PullRequest: asked, inbox: inbox}
	if asked.Expires != 0 {
		p.expires = c.now().Add(asked.Expires).Add(c.stream.lateness())
	}
	p.putOffHeartbeat(c.now())
	c.pulls = append(c.pulls, p)
	c.servePulls()
}

// refusePull returns nil for a pull that may wait its turn.
func (c *consumer) refusePull(asked natswire.PullRequest) natswire.Header {
	conflict := func(format string, limits ...any) natswire.Header {
		return natswire.StatusHeader(natswire.StatusConflict, fmt.Sprintf(format, limits...))
	}
	var promised uint64
	for _, p := range c.pulls {
		promised += uint64(p.Batch)
	}
	ready := c.pending() - min(c.pending(), uint64(c.unheard())) + uint64(len(c.again))
	switch config := c.config; {
	case c.pushes():
		return conflict("Consumer is push based")
	case config.MaxBatch > 0 && asked.Batch > config.MaxBatch:
		return conflict("Exceeded MaxRequestBatch of %d", config.MaxBatch)
	case config.MaxExpires > 0 && asked.Expires > config.MaxExpires:
		return conflict("Exceeded MaxRequestExpires of %v", config.MaxExpires)
	case config.MaxBytes > 0 && asked.MaxBytes > config.MaxBytes:
		return conflict("Exceeded MaxRequestMaxBytes of %d", config.MaxBytes)
	case asked.NoWait && ready == 0 && asked.Expires == 0:
		return noMessages()
	case asked.NoWait && ready > 0 && ready < promised:
		return natswire.StatusHeader(natswire.StatusTimeout, "Requests Pending")
	case len(c.pulls) >= min(config.MaxWaiting, mostWaitingPulls):
		return conflict("Exceeded MaxWaiting")
	}
	return nil
}

func noMessages() natswire.Header {
	return natswire.StatusHeader(natswire.StatusNotFound, "No Messages")
}

func (p *pull) putOffHeartbeat(now time.Time) {
	if p.Heartbeat > 0 {
		p.heartbeatAt = now.Add(max(p.Heartbeat, time.Millisecond))
	}
}

// remainder is a status that says what the pull did not get.
func (p *pull) remainder(status int, description string) natswire.Header {
	return natswire.StatusHeader(status, description).
		With(natswire.HeaderPendingMessages, strconv.Itoa(p.Batch)).With("Nats-Pending-Bytes", strconv.Itoa(p.MaxBytes))
}

func (p *pull) timeout() natswire.Header {
	return p.remainder(natswire.StatusTimeout, "Request Timeout")
}

// end sends no status if it is nil.
func (c *consumer) end(p *pull, status natswire.Header) {
	if c.pulls, c.lastActive = without(c.pulls, p), c.now(); status != nil {
		c.stream.cluster.respond(p.inbox, status, nil)
	}
}

func (c *consumer) endPulls(reason string) {
	for _, p := range slices.Clone(c.pulls) {
		c.end(p, natswire.StatusHeader(natswire.StatusConflict, reason))
	}
}

// servePulls gives the pulls a message each in turn, while there are any.
func (c *consumer) servePulls() (progressed bool) {
	for at := 0; at < len(c.pulls); {
		if c.servePull(c.pulls[at]) {
			progressed = true
		} else {
			at++
		}
	}
	return progressed
}

// servePull does one thing for a pull, and reports whether there was any to do.
func (c *consumer) servePull(p *pull) bool {
	s, now, a := c.stream, c.now(), c.audience(p.inbox)
	if !a.present {
		c.end(p, nil)
		return true
	}
	if reached(p.expires, now) {
		c.end(p, p.timeout())
		return true
	}
	if a.room > 0 {
		if m := c.next(); m != nil {
			c.fill(p, m)
			return true
		}
		if p.NoWait && (p.served || p.expires.IsZero()) && (!c.atCap() || !s.knobs.Has(noWaitPullLingers)) {
			status := noMessages()
			if p.served && len(c.peers) > 1 && s.rarely(2) {
				status = p.timeout()
			}
			c.end(p, status)
			return true
		}
	}
	if !reached(p.heartbeatAt, now) {
		return false
	}
	c.sendHeartbeat(p.inbox)
	p.putOffHeartbeat(now)
	return true
}

func (c *consumer) fill(p *pull, m *message) {
	op, countsBytes := c.wrap(m), p.MaxBytes > 0
	if countsBytes {
		if weight(&op) > p.MaxBytes {
			c.end(p, p.remainder(natswire.StatusConflict, "Message Size Exceeds MaxBytes"))
			return
		}
		p.MaxBytes -= weight(&op)
	}
	if _, u := c.find(m.Seq); u == nil || !c.stream.knobs.Has(redeliveriesOutsideBatch) {
		p.Batch--
	}
	c.send(p.inbox, m, op)
	c.shareWithWaiting(p, op)
	p.served = true
	p.putOffHeartbeat(c.now())
	switch {
	case p.Batch == 0 && p.MaxBytes > 0:
		c.end(p, p.remainder(natswire.StatusConflict, "Batch Completed"))
	case p.Batch == 0, countsBytes && p.MaxBytes == 0:
		c.end(p, nil)
	default:
		c.pulls = append(without(c.pulls, p), p)
	}
}
