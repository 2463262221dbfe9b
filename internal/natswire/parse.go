package natswire

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strconv"
)

// MaxPayload is the most that a client may send in one message, header
// included.
const MaxPayload = 1 << 20

// A server's INFO lists its peers, and its replies may exceed what it accepts.
const (
	maxClientLine    = 4 << 10
	maxServerLine    = 64 << 10
	maxServerPayload = 64 << 20
)

// The causes of a parser's errors.
var (
	ErrUnknownOp       = errors.New("unknown operation")
	ErrMalformed       = errors.New("malformed operation")
	ErrLineTooLong     = errors.New("control line too long")
	ErrPayloadTooLarge = errors.New("payload too large")
)

// Parser cuts one direction of a connection into operations. The zero value
// reads what a client sends. It holds at most one unfinished operation,
// provided that Next is called after each Feed until it has no more.
type Parser struct {
	FromServer bool

	buffer []byte
	start  int
	// needed is the least that the operation at start can be long.
	needed int
	err    error
}

// Feed adds bytes, split anywhere. It overwrites the byte slices of the
// operations taken so far; their strings stay valid.
func (p *Parser) Feed(data []byte) {
	if p.err != nil {
		return
	}
	if p.start > 0 {
		p.buffer, p.start = p.buffer[:copy(p.buffer, p.Pending())], 0
	}
	p.buffer = append(p.buffer, data...)
}

// Pending returns the bytes not yet taken. After an error they start with the
// operation at fault.
func (p *Parser) Pending() []byte { return p.buffer[p.start:] }

// Next takes the next operation, if a whole one has arrived. An error is final.
func (p *Parser) Next() (op Op, ok bool, err error) {
	pending := p.Pending()
	if p.err != nil || len(pending) == 0 || len(pending) < p.needed {
		return Op{}, false, p.err
	}
	size, err := p.parse(pending, &op)
	if err != nil {
		p.err = fmt.Errorf("%w: %s", err, describeLine(pending))
		return Op{}, false, p.err
	}
	if size > len(pending) {
		p.needed = size
		return Op{}, false, nil
	}
	op.Raw = pending[:size:size]
	p.start, p.needed = p.start+size, 0
	return op, true, nil
}

// parse returns the operation's size, which exceeds len(data) if more is needed.
func (p *Parser) parse(data []byte, op *Op) (int, error) {
	maxLine, maxPayload := maxClientLine, MaxPayload
	if p.FromServer {
		maxLine, maxPayload = maxServerLine, maxServerPayload
	}
	lineSize := bytes.IndexByte(data[:min(len(data), maxLine)], '\n') + 1
	if lineSize == 0 {
		if len(data) >= maxLine {
			return 0, ErrLineTooLong
		}
		return len(data) + 1, nil
	}
	headerSize, total, err := ParseLine(op, data[:lineSize])
	switch {
	case !p.expects(op.Kind):
		return 0, ErrUnknownOp
	case err != nil || op.Kind != Pub && op.Kind != Msg:
		return lineSize, err
	}
	if total > maxPayload {
		return 0, ErrPayloadTooLarge
	}
	body := data[lineSize:]
	if len(body) >= total+len(crlf) {
		if string(body[total:total+len(crlf)]) != crlf {
			return 0, ErrMalformed
		}
		op.Header, op.Payload = body[:headerSize:headerSize], body[headerSize:total:total]
	}
	return lineSize + total + len(crlf), nil
}

// ParseLine reads a control line from either side. For a Pub or a Msg it returns
// the sizes of the header and of the whole message that follows.
func ParseLine(op *Op, line []byte) (headerSize, total int, err error) {
	verb, rest := cutVerb(line)
	kind, hasHeader := kindOf(verb)
	switch op.Kind = kind; kind {
	case 0:
		return 0, 0, ErrUnknownOp
	case Pub, Msg:
		return parseEnvelope(op, string(rest), hasHeader)
	}
	return 0, 0, parseArguments(op, rest)
}

func (p *Parser) expects(kind Kind) bool {
	switch kind {
	case Connect, Sub, Unsub, Pub:
		return !p.FromServer
	case Info, Msg, OK, Err:
		return p.FromServer
	}
	return kind == Ping || kind == Pong
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }

func cutVerb(line []byte) (verb, rest []byte) {
	end := 0
	for end < len(line) && !isBlank(line[end]) {
		end++
	}
	start, stop := end, len(line)
	for start < stop && isBlank(line[start]) {
		start++
	}
	for start < stop && isBlank(line[stop-1]) {
		stop--
	}
	return line[:end], line[start:stop:stop]
}

func kindOf(verb []byte) (kind Kind, hasHeader bool) {
	var upper [len("CONNECT")]byte
	if len(verb) > len(upper) {
		return 0, false
	}
	for i, c := range verb {
		if upper[i] = c; 'a' <= c && c <= 'z' {
			upper[i] -= 'a' - 'A'
		}
	}
	switch string(upper[:len(verb)]) {
	case "PUB", "HPUB":
		return Pub, upper[0] == 'H'
	case "MSG", "HMSG":
		return Msg, upper[0] == 'H'
	case "PING":
		return Ping, false
	case "PONG":
		return Pong, false
	case "SUB":
		return Sub, false
	case "UNSUB":
		return Unsub, false
	case "CONNECT":
		return Connect, false
	case "INFO":
		return Info, false
	case "+OK":
		return OK, false
	case "-ERR":
		return Err, false
	}
	return 0, false
}

// maxWords is one more than the arguments of the longest control line.
const maxWords = 6

// appendFields stops when words is full.
func appendFields(words []string, s string) []string {
	for start := 0; start < len(s) && len(words) < cap(words); {
		end := start
		for end < len(s) && !isBlank(s[end]) {
			end++
		}
		if end > start {
			words = append(words, s[start:end])
		}
		start = end + 1
	}
	return words
}

func parseArguments(op *Op, rest []byte) (err error) {
	if op.Kind == Connect || op.Kind == Info || op.Kind == Err {
		op.Payload = rest
		return nil
	}
	words := appendFields(make([]string, 0, maxWords), string(rest))
	switch count := len(words); {
	case op.Kind == Sub && count == 2:
		op.Subject, op.SID = words[0], words[1]
	case op.Kind == Sub && count == 3:
		op.Subject, op.Queue, op.SID = words[0], words[1], words[2]
	case op.Kind == Unsub && count == 1:
		op.SID = words[0]
	case op.Kind == Unsub && count == 2:
		op.SID = words[0]
		op.Max, err = parseSize(words[1])
	case op.Kind == Sub || op.Kind == Unsub:
		return ErrMalformed
	}
	return err
}

func parseEnvelope(op *Op, line string, hasHeader bool) (headerSize, total int, err error) {
	words := appendFields(make([]string, 0, maxWords), line)
	names, sizes := 1, 1
	if op.Kind == Msg {
		names++
	}
	if hasHeader {
		sizes++
	}
	switch len(words) - names - sizes {
	case 0:
	case 1:
		op.Reply = words[names]
	default:
		return 0, 0, ErrMalformed
	}
	if op.Subject = words[0]; op.Kind == Msg {
		op.SID = words[1]
	}
	total, err = parseSize(words[len(words)-1])
	if hasHeader {
		var headerErr error
		headerSize, headerErr = parseSize(words[len(words)-2])
		err = cmp.Or(err, headerErr)
	}
	if err != nil || headerSize > total {
		return 0, 0, ErrMalformed
	}
	return headerSize, total, nil
}

func parseSize(word string) (int, error) {
	size, err := strconv.ParseUint(word, 10, 31)
	if err != nil {
		return 0, ErrMalformed
	}
	return int(size), nil
}
