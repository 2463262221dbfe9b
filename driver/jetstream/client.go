package jetstream

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/internal/wire"
)

const (
	greetingLimit = 10 * time.Second
	readBytes     = 2048
	longestEcho   = 200
)

// Ways in which a request can fail to get its reply.
var (
	errSilence      = errors.New("no answer")
	errDisconnected = errors.New("the connection was lost")
	errNoResponders = errors.New("nothing is listening for the request")
)

// malformedError is something unreadable from the server.
type malformedError struct{ error }

// refusedError is an -ERR from the server.
type refusedError struct{ reason string }

func (e refusedError) Error() string { return "the server refused the connection: " + e.reason }

// lateness is how a server complains of a client whose machine has stalled.
var lateness = regexp.MustCompile(`(?i)stale connection|authentication timeout|slow consumer`)

// complaint turns the reason in an -ERR into an error.
func complaint(reason string) error {
	if limit := natswire.LimitInErr(reason); limit != natswire.NoLimit {
		return roomError{limit, errors.New(reason)}
	}
	if lateness.MatchString(reason) {
		return errDisconnected
	}
	return refusedError{reason}
}

// client is one synchronous connection. It records all its traffic.
type client struct {
	conn         net.Conn
	clock        wire.Clock
	history      *conformance.History
	name, server string
	greeting     natswire.ServerInfo
	parser       natswire.Parser
	buffer, out  []byte
	release      func() bool
	// inbox starts the subjects on which replies come.
	inbox    string
	requests int
	domain   string
	// caught is the reply on the subject watched, once that has come.
	watched string
	caught  *natswire.Op
	// replied has an entry for each request. With once, a second reply is refused.
	replied []bool
	once    bool
}

// connect logs in, and proves with a ping that the server accepted it.
func connect(ctx context.Context, servers *Servers, node int, history *conformance.History, name, inbox string) (*client, error) {
	conn, err := servers.Cluster.Dial(ctx, node)
	if err != nil {
		return nil, err
	}
	c := &client{
		conn: conn, clock: servers.Clock, history: history, name: name, server: nodeNames[node],
		parser: natswire.Parser{FromServer: true}, buffer: make([]byte, readBytes), inbox: inbox, domain: servers.Domain,
		release: func() bool { return true },
	}
	if _, simulated := servers.Clock.(*wire.Sim); !simulated {
		c.release = context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	if err := c.logIn(ctx, servers.Login); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *client) logIn(ctx context.Context, login Login) error {
	deadline := c.clock.Now().Add(greetingLimit)
	op, err := c.receive(deadline)
	if err != nil {
		return fmt.Errorf("waiting for the server's INFO: %w", err)
	}
	if op.Kind != natswire.Info || json.Unmarshal(op.Payload, &c.greeting) != nil {
		return malformedError{fmt.Errorf("the first line is not a valid INFO: %s", natswire.Describe(op.Raw))}
	}
	if c.greeting.ServerName != "" {
		c.server = text.Clip(c.greeting.ServerName, 40)
	}
	c.history.Received(c.name, c.server, op.Raw)
	options := natswire.ConnectOptions{Protocol: 1, Headers: true, NoResponders: true, Echo: true, Name: "conform"}
	c.history.Sent(c.name, c.server, natswire.Append(nil, natswire.Op{Kind: natswire.Connect, Payload: encode(options)}))
	if login != nil {
		secured, err := login(ctx, c.conn, c.greeting, &options)
		if err != nil {
			return err
		}
		c.conn = secured
	}
	// This is not recorded, since it now holds the credentials.
	err = c.write(natswire.Append(nil, natswire.Op{Kind: natswire.Connect, Payload: encode(options)}))
	if err == nil && c.inbox != "" {
		err = c.send(natswire.Op{Kind: natswire.Sub, Subject: c.inbox + ".*", SID: "1"})
	}
	if err == nil {
		err = c.ping(deadline)
	}
	// A server that hung up while we were writing may have said why first.
	if errors.Is(err, errDisconnected) {
		if _, parting := c.next(deadline); errors.As(parting, new(refusedError)) || errors.As(parting, new(roomError)) {
			return parting
		}
	}
	return err
}

// encode takes only the API's plain types, which always marshal.
func encode[T any](value T) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return bytes.TrimSpace(out.Bytes())
}

func (c *client) close() {
	c.release()
	_ = c.conn.Close()
}

func (c *client) send(op natswire.Op) error {
	if most := c.greeting.MaxPayload; most > 0 && len(op.Header)+len(op.Payload) > most {
		return roomError{natswire.Forbidden, fmt.Errorf("a max_payload of more than %d bytes", most)}
	}
	op.Subject = inDomain(c.domain, op.Subject)
	c.out = natswire.Append(c.out[:0], op)
	c.history.Sent(c.name, c.server, c.out)
	return c.write(c.out)
}

func (c *client) write(data []byte) error {
	_ = c.conn.SetWriteDeadline(c.clock.Now().Add(greetingLimit))
	if _, err := c.conn.Write(data); err != nil {
		return fmt.Errorf("%w: %w", errDisconnected, err)
	}
	return nil
}

func (c *client) receive(deadline time.Time) (natswire.Op, error) {
	for {
		op, ok, err := c.parser.Next()
		if err != nil {
			c.history.Received(c.name, c.server, c.parser.Pending())
			return op, malformedError{err}
		}
		if ok {
			return op, nil
		}
		_ = c.conn.SetReadDeadline(deadline)
		n, err := c.conn.Read(c.buffer)
		c.parser.Feed(c.buffer[:n])
		switch {
		case n > 0 || err == nil:
		case errors.Is(err, os.ErrDeadlineExceeded):
			return op, errSilence
		default:
			return op, fmt.Errorf("%w: %w", errDisconnected, err)
		}
	}
}

// next returns the next message or PONG, which is valid until the next call.
func (c *client) next(deadline time.Time) (natswire.Op, error) {
	for !c.clock.Now().After(deadline) {
		op, err := c.receive(deadline)
		if err != nil {
			return op, err
		}
		c.history.Received(c.name, c.server, op.Raw)
		switch op.Kind {
		case natswire.Msg:
			if op.Subject == c.watched && c.caught == nil && op.Header.Status() != natswire.StatusNoResponders {
				c.caught = &natswire.Op{Header: bytes.Clone(op.Header), Payload: bytes.Clone(op.Payload)}
			}
			return op, cmp.Or(c.checkEnvelope(op), checkHeader(op.Header))
		case natswire.Pong:
			return op, nil
		case natswire.Ping:
			err = c.send(natswire.Op{Kind: natswire.Pong})
		case natswire.Err:
			err = complaint(text.Clip(strings.Trim(string(op.Payload), "'"), longestEcho))
		default:
		}
		if err != nil {
			return op, err
		}
	}
	return natswire.Op{}, errSilence
}

// checkHeader goes by what clients do, which read no further than an empty line.
func checkHeader(header natswire.Header) error {
	if _, unread, _ := bytes.Cut(header, []byte("\r\n\r\n")); len(unread) > 0 {
		return malformedError{fmt.Errorf("a block of headers goes on after its empty line: %.200q", []byte(header))}
	}
	return nil
}

// checkEnvelope refuses a message that nobody asked for. The inbox is subscription
// 1, and any other has the number after that of a subject.
func (c *client) checkEnvelope(op natswire.Op) error {
	sid, _ := strconv.Atoi(op.SID)
	if c.inbox == "" || (sid > 1 && sid <= c.requests+1) {
		return nil
	}
	word, ours := strings.CutPrefix(op.Subject, c.inbox+".")
	number, _ := strconv.Atoi(word)
	switch {
	case sid != 1 || !ours || number < 1 || number > c.requests:
		return malformedError{fmt.Errorf("subscription %.20q gets a message that nobody asked for: %s", op.SID, natswire.Describe(op.Raw))}
	case c.once && c.replied[number-1]:
		return malformedError{fmt.Errorf("a request is answered twice: %s", natswire.Describe(op.Raw))}
	}
	c.replied[number-1] = true
	return nil
}

func (c *client) ping(deadline time.Time) error { return c.flush(deadline, nil) }

// flush gives what the server has sent so far to meanwhile, if that is not nil.
func (c *client) flush(deadline time.Time, meanwhile func(natswire.Op) error) error {
	err := c.send(natswire.Op{Kind: natswire.Ping})
	for op := (natswire.Op{}); err == nil && op.Kind != natswire.Pong; {
		if op, err = c.next(deadline); err == nil && op.Kind == natswire.Msg && meanwhile != nil {
			err = meanwhile(op)
		}
	}
	return err
}

func (c *client) newSubject() string {
	c.requests, c.replied = c.requests+1, append(c.replied, false)
	return c.inbox + "." + strconv.Itoa(c.requests)
}

// ask sends a request, and returns the subject on which its reply will come.
func (c *client) ask(request natswire.Op) (string, error) {
	request.Kind, request.Reply = natswire.Pub, c.newSubject()
	return request.Reply, c.send(request)
}

// askPatiently is ask for a reply that must not be lost if it comes during a
// ping or another request.
func (c *client) askPatiently(request natswire.Op) (string, error) {
	subject, err := c.ask(request)
	c.watched, c.caught = subject, nil
	return subject, err
}

// await returns a reply. Other messages go to meanwhile, if that is not nil.
func (c *client) await(subject string, limit time.Duration, meanwhile func(natswire.Op) error) (natswire.Op, error) {
	if subject == c.watched && c.caught != nil {
		return *c.caught, nil
	}
	for deadline := c.clock.Now().Add(limit); ; {
		op, err := c.next(deadline)
		switch {
		case err != nil:
			return op, err
		case op.Kind != natswire.Msg:
		case op.Subject == subject && op.Header.Status() == natswire.StatusNoResponders:
			return op, errNoResponders
		case op.Subject == subject:
			return op, nil
		case meanwhile != nil:
			if err := meanwhile(op); err != nil {
				return op, err
			}
		}
	}
}
