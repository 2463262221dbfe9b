package jetstream

import (
	"slices"
	"strings"

	"github.com/conform/conform/internal/natswire"
)

type subscription struct {
	session           *session
	id, filter, queue string
	// limit is how many messages end the subscription, or 0.
	delivered, limit int
}

func (sub *subscription) send(message natswire.Op) {
	s := sub.session
	if message.Kind, message.SID = natswire.Msg, sub.id; !s.options.Headers {
		message.Header = nil
	}
	s.send(message)
	if sub.delivered++; sub.delivered == sub.limit {
		s.subscriptions = without(s.subscriptions, sub)
	}
}

// appendListeners finds who gets a message: every plain subscription, and the
// least served one of each queue group. The sender may be nil.
func (c *Cluster) appendListeners(found []*subscription, subject string, sender *session) []*subscription {
	for _, s := range c.sessions {
		for _, sub := range s.subscriptions {
			if !s.hears(sender) || !natswire.Matches(sub.filter, subject) {
				continue
			}
			rival := -1
			if sub.queue != "" {
				rival = slices.IndexFunc(found, func(other *subscription) bool { return other.queue == sub.queue })
			}
			if rival < 0 {
				found = append(found, sub)
			} else if sub.delivered < found[rival].delivered {
				found[rival] = sub
			}
		}
	}
	return found
}

func (s *session) hears(sender *session) bool {
	return sender == nil || s.node.reaches(sender.node) && (s != sender || s.options.Echo)
}

// usualListeners keeps a list of them off the heap.
const usualListeners = 4

// deliver sends a message to those who listen on a subject, which need not be
// the one that it shows, and reports whether anyone does.
func (c *Cluster) deliver(subject string, sender *session, message natswire.Op) bool {
	listeners := c.appendListeners(make([]*subscription, 0, usualListeners), subject, sender)
	for _, sub := range listeners {
		sub.send(message)
	}
	return len(listeners) > 0
}

// respond answers a request, if it named a subject for that.
func (c *Cluster) respond(inbox string, header natswire.Header, payload []byte) {
	if inbox != "" {
		c.deliver(inbox, nil, natswire.Op{Subject: inbox, Header: header, Payload: payload})
	}
}

// serve gives a client's message to JetStream, and reports whether any part of
// it listens on that subject.
func (c *Cluster) serve(op *natswire.Op, from *node) bool {
	switch {
	case from.cutOff:
		return c.serveApart(op, from)
	case strings.HasPrefix(op.Subject, natswire.APIDirectGet):
		return c.directGet(op)
	case strings.HasPrefix(op.Subject, natswire.APIConsumerNext):
		return c.pull(op)
	case strings.HasPrefix(op.Subject, natswire.APIPrefix):
		c.serveAPI(op)
		return true
	case !natswire.ValidSubject(op.Subject):
		return false
	}
	for _, s := range c.streams {
		if matchesAny(s.config.Subjects, op.Subject) {
			return s.publish(op)
		}
	}
	return c.acknowledge(op)
}

func matchesAny(filters []string, subject string) bool {
	return slices.ContainsFunc(filters, func(filter string) bool { return natswire.Matches(filter, subject) })
}

func overlapsAny(filters []string, other string) bool {
	return slices.ContainsFunc(filters, func(filter string) bool { return natswire.Overlap(filter, other) })
}
