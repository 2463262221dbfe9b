package passive

import (
	"bytes"
	"strings"

	"github.com/conform/conform/internal/flow"
	"github.com/conform/conform/internal/natswire"
)

const (
	maxLineBytes = 64 << 10
	// So much of a message is read, if it may be a reply of the API or an ack.
	keptReplyBytes, keptAckBytes = 4 << 10, 8
	crlf                         = "\r\n"
)

// nats cuts a NATS connection into operations.
type nats struct {
	*connection
	// measured has each side's latest control line.
	measured [2]operation
	// isClient says that the caller is no route, gateway or leaf node, which speak a wider protocol.
	isClient bool
	// epoch rises with each loss, which parts all that came before from what follows.
	epoch int
}

type operation struct {
	natswire.Op
	line, header, total int
}

func readLine(start []byte) (op operation, size int, ok bool) {
	op.line = bytes.IndexByte(start[:min(len(start), maxLineBytes)], '\n') + 1
	if op.line == 0 {
		return op, 0, len(start) < maxLineBytes && start[0] > ' ' && start[0] <= 'z'
	}
	var err error
	op.header, op.total, err = natswire.ParseLine(&op.Op, start[:op.line])
	if op.Kind == natswire.Pub || op.Kind == natswire.Msg {
		return op, op.line + op.total + len(crlf), err == nil
	}
	isObject := bytes.HasPrefix(op.Payload, []byte("{"))
	op.Payload = nil
	return op, op.line, err == nil && (isObject || op.Kind != natswire.Connect && op.Kind != natswire.Info)
}

func (n *nats) measure(from flow.Side, start []byte) (keep, size int, ok bool) {
	op, size, ok := readLine(start)
	n.measured[from], keep = op, op.line
	switch {
	case op.Kind == natswire.Pub && strings.HasPrefix(op.Subject, ackPrefix):
		keep += min(op.total, op.header+keptAckBytes)
	case op.Kind == natswire.Msg && op.Reply == "":
		keep += min(op.total, keptReplyBytes)
	}
	return keep, size, ok
}

// search wants a message that ends where its line says, and is followed by another operation.
func (*nats) search(p []byte) int {
	for at := 0; at < len(p); {
		rest := p[at:]
		if first := rest[0]; first == 'M' || first == 'H' || first == 'P' || at == 0 {
			op, size, ok := readLine(rest)
			isMessage := op.Kind == natswire.Pub || op.Kind == natswire.Msg
			if ok && size > 0 && (isMessage || at == 0) && (size > len(rest) && at == 0 || size <= len(rest) && endsWell(rest, size)) {
				return at
			}
		}
		next := bytes.IndexByte(rest, '\n')
		if next < 0 {
			break
		}
		at += next + 1
	}
	return -1
}

func endsWell(p []byte, size int) bool {
	if !bytes.HasSuffix(p[:size], []byte(crlf)) || size == len(p) {
		return bytes.HasSuffix(p[:size], []byte(crlf))
	}
	_, _, ok := readLine(p[size:])
	return ok
}

func (n *nats) frame(from flow.Side, kept []byte, _ int) {
	op := &n.measured[from]
	sender := client
	switch op.Kind {
	case natswire.Ping, natswire.Pong, natswire.OK, natswire.Err:
		return
	case natswire.Info, natswire.Msg:
		sender = server
	}
	if n.protocol == "" {
		serverSide := from
		if sender == client {
			serverSide = from.Other()
		}
		n.recognise(n, "jetstream", serverSide)
	}
	if n.roleOf(from) != sender {
		n.skip, n.exercised = "it is a route, a gateway or a leaf node, between two NATS servers", 0
		n.abandon()
		return
	}
	n.judge.order++
	body := kept[op.line:]
	op.Header, op.Payload = body[:min(op.header, len(body))], body[min(op.header, len(body)):]
	switch op.Kind {
	case natswire.Sub:
		n.isClient = true
	case natswire.Pub:
		n.isClient = true
		n.published(op)
	case natswire.Msg:
		if n.exercised |= wellFormed.bit; op.Reply != "" {
			n.delivered(op)
		} else {
			n.answered(op)
		}
	}
	op.Header, op.Payload = nil, nil
}

func (n *nats) garbled(from flow.Side) {
	if n.isClient && n.roleOf(from) == server {
		n.raise(breach{rule: wellFormed, message: "the server sent bytes that are no operation", expected: "a control line after the operation before", actual: "an unknown verb, or a message of another size than its line gave"})
	}
}

func (n *nats) lost(_ flow.Side, bytes int) {
	if bytes > 0 {
		n.epoch++
	}
}

func (*nats) tick(bool) {}
func (*nats) release()  {}
