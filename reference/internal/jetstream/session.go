package jetstream

import (
	"crypto/subtle"
	"encoding/json"
	"errors"
	"slices"

	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/wire"
)

const (
	// version is past every release, since clients look at it for features.
	version = "2.99.0-reference"
	// maxOutputBytes is how far a client may fall behind before it is dropped,
	// and maxUnreadBytes how far all of them together.
	maxOutputBytes   = 32 << 20
	maxUnreadBytes   = 64 << 20
	maxSubscriptions = 4096
)

type session struct {
	cluster *Cluster
	node    *node
	parser  natswire.Parser
	options natswire.ConnectOptions

	subscriptions []*subscription
	// output[drained:] is still to be sent.
	output            []byte
	drained           int
	share             wire.Share
	authorized, ended bool
}

func newSession(c *Cluster, n *node) *session {
	s := &session{
		cluster:    c,
		node:       n,
		options:    natswire.ConnectOptions{Verbose: true, Echo: true},
		output:     make([]byte, 0, 1<<10),
		authorized: c.config.User == "" && c.config.Password == "",
	}
	s.share.Drop = s.Hangup
	info := natswire.ServerInfo{
		ServerID: clusterName + "-" + n.name, ServerName: n.name, Version: version,
		Proto: 1, Headers: true, JetStream: true, MaxPayload: natswire.MaxPayload,
		AuthRequired: !s.authorized,
	}
	if !c.lone() {
		info.Cluster, info.ConnectURLs = clusterName, c.config.Addresses
	}
	s.send(natswire.Op{Kind: natswire.Info, Payload: encode(&info)})
	return s
}

func (s *session) Feed(p []byte) {
	if s.ended {
		return
	}
	s.parser.Feed(p)
	for !s.ended && !s.node.paused {
		op, ok, err := s.parser.Next()
		if err != nil {
			s.fail(complaintAbout(err))
		}
		if !ok {
			return
		}
		s.handle(&op)
	}
}

func complaintAbout(err error) string {
	switch {
	case errors.Is(err, natswire.ErrPayloadTooLarge):
		return "Maximum Payload Violation"
	case errors.Is(err, natswire.ErrLineTooLong):
		return "Maximum Control Line Exceeded"
	}
	return "Unknown Protocol Operation"
}

func (s *session) Drain(p []byte) int {
	if s.node.paused {
		return 0
	}
	n := copy(p, s.output[s.drained:])
	if s.drained += n; s.drained >= s.backlog() {
		s.output, s.drained = s.output[:copy(s.output, s.output[s.drained:])], 0
	}
	if s.backlog() == 0 && cap(s.output) > wire.RestingBytes {
		s.output = nil
	}
	s.cluster.unread.Hold(&s.share, s.backlog())
	return n
}

func (s *session) Ended() bool { return s.ended }

func (s *session) Hangup() {
	s.end()
	s.output, s.drained = nil, 0
	s.cluster.unread.Hold(&s.share, 0)
}

func (s *session) backlog() int { return len(s.output) - s.drained }

func (s *session) end() {
	if !s.ended {
		s.ended, s.subscriptions = true, nil
		s.cluster.sessions = without(s.cluster.sessions, s)
	}
}

// cutOff ends the session of a node that stops. Its last replies may be lost.
func (s *session) cutOff() {
	if s.backlog() > 0 && s.cluster.knobs.Choose(2) == 1 {
		s.Hangup()
	}
	s.end()
}

func (s *session) send(op natswire.Op) {
	if s.ended {
		return
	}
	if s.output = natswire.Append(s.output, op); s.backlog() > maxOutputBytes {
		s.Hangup()
	}
	s.cluster.unread.Hold(&s.share, s.backlog())
}

func (s *session) complain(about string) {
	s.send(natswire.Op{Kind: natswire.Err, Payload: []byte("'" + about + "'")})
}

func (s *session) fail(about string) {
	s.complain(about)
	if s.cluster.knobs.Has(subscriptionIDsShared) {
		for _, sub := range s.subscriptions {
			for _, other := range s.cluster.sessions {
				if other != s {
					other.subscriptions = without(other.subscriptions, other.subscription(sub.id))
				}
			}
		}
	}
	s.end()
}

func (s *session) confirm() {
	if s.options.Verbose {
		s.send(natswire.Op{Kind: natswire.OK})
	}
}

func (s *session) handle(op *natswire.Op) {
	switch {
	case op.Kind == natswire.Connect:
		s.connect(op.Payload)
	case !s.authorized:
		s.fail("Authorization Violation")
	case op.Kind == natswire.Ping:
		s.send(natswire.Op{Kind: natswire.Pong})
	case op.Kind == natswire.Sub:
		s.subscribe(op)
	case op.Kind == natswire.Unsub:
		s.unsubscribe(op)
	case op.Kind == natswire.Pub && len(op.Header) > 0 && !s.options.Headers:
		s.fail("Message Headers Not Supported")
	case op.Kind == natswire.Pub:
		s.confirm()
		s.publish(op)
	}
}

func (s *session) connect(options []byte) {
	config := &s.cluster.config
	switch {
	case json.Unmarshal(options, &s.options) != nil:
		s.fail("Invalid Client Protocol")
	case !s.authorized && (!sameSecret(s.options.User, config.User) || !sameSecret(s.options.Password, config.Password)):
		s.fail("Authorization Violation")
	default:
		s.authorized = true
		s.confirm()
	}
}

func sameSecret(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

func (s *session) subscription(id string) *subscription {
	if at := slices.IndexFunc(s.subscriptions, func(sub *subscription) bool { return sub.id == id }); at >= 0 {
		return s.subscriptions[at]
	}
	return nil
}

func (s *session) subscribe(op *natswire.Op) {
	switch {
	case !natswire.ValidFilter(op.Subject):
		s.complain("Invalid Subject")
	case len(s.subscriptions) == maxSubscriptions:
		s.complain("Maximum Subscriptions Exceeded")
	default:
		if s.subscription(op.SID) == nil {
			s.subscriptions = append(s.subscriptions, &subscription{session: s, id: op.SID, filter: op.Subject, queue: op.Queue})
		}
		s.confirm()
	}
}

func (s *session) unsubscribe(op *natswire.Op) {
	if sub := s.subscription(op.SID); sub != nil {
		if sub.limit = op.Max; sub.delivered >= sub.limit {
			s.subscriptions = without(s.subscriptions, sub)
		}
	}
	s.confirm()
}

func (s *session) publish(op *natswire.Op) {
	c := s.cluster
	heard := c.deliver(op.Subject, s, natswire.Op{Subject: op.Subject, Reply: op.Reply, Header: op.Header, Payload: op.Payload})
	if c.serve(op, s.node) || heard || op.Reply == "" || !s.options.NoResponders {
		return
	}
	for _, sub := range s.subscriptions {
		if natswire.Matches(sub.filter, op.Reply) {
			sub.send(natswire.Op{Subject: op.Reply, Header: natswire.StatusHeader(natswire.StatusNoResponders, "")})
			return
		}
	}
}

// encode is for the protocol's own types, which always have a JSON form.
func encode(value any) []byte {
	data, _ := json.Marshal(value)
	return data
}
