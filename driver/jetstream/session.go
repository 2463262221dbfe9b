package jetstream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/internal/wire"
)

const (
	// replyLimit is how long one request is waited for before it is looked into.
	replyLimit = 5 * time.Second
	// recoveryLimit allows for old releases, which can take half a minute.
	recoveryLimit = 90 * time.Second
	// deafLimit is how long a server may refuse connections or ignore pings.
	deafLimit = 20 * time.Second
	// vacancyLimit is how long it may say that it has too many.
	vacancyLimit = 2 * time.Second
)

const clientName = "client"

// errUnreachable says that the servers no longer answer at all.
var errUnreachable = errors.New("the server stopped answering")

// session is a connection to whichever node is running, made again as needed.
type session struct {
	ctx     context.Context
	servers *Servers
	history *conformance.History
	// id is unique among all sessions on the servers.
	id          string
	client      *client
	connections int
	// oneReply says that only a lone server can answer its requests.
	oneReply bool
	// sender is the scenario's client that it stands for, and node where that wants to be.
	sender string
	node   int
}

func (s *session) party() string { return cmp.Or(s.sender, clientName) }

func (s *session) hangUp() {
	if s.client != nil {
		s.client.close()
		s.client = nil
	}
}

func (s *session) connected() (*client, error) {
	if s.client != nil {
		return s.client, nil
	}
	var err error
	s.client, err = s.dialPatiently(s.servers.servingNode(s.node), s.party(), true)
	return s.client, err
}

// dialPatiently outlasts a node that is starting, and a machine that stalls.
func (s *session) dialPatiently(node int, name string, withInbox bool) (c *client, err error) {
	started := s.servers.Clock.Now()
	ok, fatal := wire.Poll(s.ctx, s.servers.Clock, deafLimit, func() (bool, error) {
		if c, err = s.dial(node, name, withInbox); err != nil && s.isFinal(err, started) {
			return false, err
		}
		return err == nil, nil
	})
	if !ok && fatal == nil {
		fatal = fmt.Errorf("%w for %s: %w", errUnreachable, deafLimit, err)
	}
	return c, fatal
}

// isFinal reports whether it is no use dialling again. A server takes a moment
// to notice that a connection has been closed, and so has room for another.
func (s *session) isFinal(err error, since time.Time) bool {
	if errors.As(err, new(roomError)) {
		return s.servers.members > 1 || s.servers.Clock.Now().Sub(since) > vacancyLimit
	}
	return errors.As(err, new(malformedError)) || errors.As(err, new(refusedError))
}

// greet connects to one node, and waits so long for it to listen and answer.
func (s *session) greet(node int, limit time.Duration) (greeting natswire.ServerInfo, err error) {
	s.hangUp()
	started := s.servers.Clock.Now()
	_, interrupted := wire.Poll(s.ctx, s.servers.Clock, max(limit, vacancyLimit), func() (bool, error) {
		s.client, err = s.dial(node, clientName, true)
		return err == nil || s.isFinal(err, started) || limit == 0 && !errors.As(err, new(roomError)), nil
	})
	switch {
	case errors.As(err, new(malformedError)):
		return greeting, fmt.Errorf("this does not look like a NATS server: %w", err)
	case err != nil:
		return greeting, cmp.Or(interrupted, err)
	}
	return s.client.greeting, nil
}

func (s *session) dial(node int, name string, withInbox bool) (*client, error) {
	s.connections++
	inbox := ""
	if withInbox {
		inbox = "_INBOX." + s.id + "_" + strconv.Itoa(s.connections)
	}
	c, err := connect(s.ctx, s.servers, node, s.history, name, inbox)
	if err == nil {
		c.once = s.oneReply
	}
	return c, err
}

// exchange sends one request and waits for its reply.
func (s *session) exchange(request natswire.Op, limit time.Duration) ([]byte, error) {
	c, err := s.connected()
	if err != nil {
		return nil, err
	}
	var reply natswire.Op
	subject, err := c.ask(request)
	if err == nil {
		reply, err = c.await(subject, limit, nil)
	}
	return reply.Payload, s.checked(err)
}

// checked drops a connection that is lost or deaf, so that the next request
// finds out whether the server is.
func (s *session) checked(err error) error {
	if cause := context.Cause(s.ctx); cause != nil {
		return cause
	}
	if errors.Is(err, errDisconnected) || (errors.Is(err, errSilence) && s.client.ping(s.servers.Clock.Now().Add(greetingLimit)) != nil) {
		s.hangUp()
	}
	return err
}

// passing reports whether an error is normal around an election.
func passing(err error) bool {
	if refusal, ok := errors.AsType[*natswire.APIError](err); ok {
		switch refusal.Code {
		case natswire.CodeUnavailable, natswire.CodeNoLeader, natswire.CodeClusterIncomplete, natswire.CodeStreamOffline, natswire.CodeConsumerOffline,
			natswire.CodeDuplicateInProcess, natswire.CodeLastSequenceInProcess:
			return true
		default:
			return false
		}
	}
	return !errors.Is(err, errUnreachable) && (errors.Is(err, errSilence) || errors.Is(err, errDisconnected) || errors.Is(err, errNoResponders))
}

func hasCode(err error, code natswire.ErrCode) bool {
	refusal, ok := errors.AsType[*natswire.APIError](err)
	return ok && refusal.Code == code
}

func decode[T any](payload []byte) (reply T, err error) {
	if err = json.Unmarshal(payload, &reply); err != nil {
		err = malformedError{fmt.Errorf("%w, in %q", err, text.Clip(string(payload), longestEcho))}
	}
	return reply, err
}

// refusable is a reply that may carry a refusal.
type refusable interface{ Refusal() error }

// call makes one API request. A refusal comes back as the error.
func call[T refusable](s *session, subject string, body []byte, limit time.Duration) (reply T, err error) {
	payload, err := s.exchange(natswire.Op{Subject: subject, Payload: body}, limit)
	if err == nil {
		reply, err = decode[T](payload)
	}
	if err == nil {
		err = s.servers.limited(reply.Refusal())
	}
	return reply, err
}

// retry repeats an attempt while its error is one that passes, or one that
// alsoPasses accepts. It returns the last error.
func (s *session) retry(limit time.Duration, alsoPasses func(error) bool, attempt func() error) error {
	var last error
	_, err := wire.Poll(s.ctx, s.servers.Clock, limit, func() (bool, error) {
		last = attempt()
		again := last != nil && (passing(last) || (alsoPasses != nil && alsoPasses(last)))
		return !again, nil
	})
	if err != nil {
		return err
	}
	return last
}
