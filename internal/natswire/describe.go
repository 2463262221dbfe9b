package natswire

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/conform/conform/internal/text"
)

const (
	maxDescribedLine = 160
	maxDescribedBody = 400
)

// Describe renders an operation on one line of plain text, without its sizes.
// The bytes may be cut short or malformed. It never shows what follows CONNECT,
// which may hold credentials.
func Describe(frame []byte) string {
	line, body, _ := bytes.Cut(frame, []byte("\n"))
	verb, rest := cutVerb(line)
	kind, hasHeader := kindOf(verb)
	if kind != Pub && kind != Msg {
		return describeLine(line)
	}
	op := Op{Kind: kind}
	headerSize, total, err := parseEnvelope(&op, string(rest), hasHeader)
	if err != nil {
		return describeLine(line)
	}
	body = body[:min(len(body), total, maxDescribedBody)]
	header, payload := body[:min(len(body), headerSize)], body[min(len(body), headerSize):]
	words := []string{string(verb), text.Clip(op.Subject, maxDescribedLine)}
	if delivery, ok := ParseDelivery(op.Reply); ok {
		words = append(words, "seq="+strconv.FormatUint(delivery.StreamSeq, 10))
	}
	if fields := bytes.TrimSpace(bytes.TrimPrefix(header, []byte(headerVersion))); len(fields) > 0 {
		words = append(words, "["+strings.ReplaceAll(string(fields), crlf, "; ")+"]")
	}
	if len(payload) > 0 {
		words = append(words, withoutReplyType(payload))
	}
	return text.Printable(strings.Join(words, " "))
}

// A reply's type repeats its request, and would crowd out what matters.
func withoutReplyType(payload []byte) string {
	if typed, ok := bytes.CutPrefix(payload, []byte(`{"type":"`+ReplyTypePrefix)); ok {
		if _, rest, ok := bytes.Cut(typed, []byte(`",`)); ok {
			return "{" + string(rest)
		}
	}
	return string(payload)
}

func describeLine(data []byte) string {
	const secretsFollow = "CONNECT"
	line, _, _ := bytes.Cut(data[:min(len(data), maxDescribedLine+1)], []byte("\n"))
	for at := 0; at+len(secretsFollow) <= len(line); at++ {
		end := at + len(secretsFollow)
		isWord := end == len(line) || isBlank(line[end]) || line[end] == '{'
		if isWord && bytes.EqualFold(line[at:end], []byte(secretsFollow)) {
			line = line[:end]
		}
	}
	return text.Printable(text.Clip(strings.TrimSuffix(string(line), "\r"), maxDescribedLine))
}

// Mentions reports whether the first line of a frame has a subject with these
// whole tokens in it.
func Mentions(frame []byte, tokens string) bool {
	line, _, _ := bytes.Cut(frame, []byte("\n"))
	return bytes.Contains(line, []byte("."+tokens+".")) || bytes.Contains(line, []byte("."+tokens+" "))
}
