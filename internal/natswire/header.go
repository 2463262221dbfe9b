package natswire

import (
	"bytes"
	"slices"
)

// The headers that JetStream acts on or adds.
const (
	HeaderMsgID                  = "Nats-Msg-Id"
	HeaderRollup                 = "Nats-Rollup"
	HeaderExpectedStream         = "Nats-Expected-Stream"
	HeaderExpectedLastSeq        = "Nats-Expected-Last-Sequence"
	HeaderExpectedLastSubjectSeq = "Nats-Expected-Last-Subject-Sequence"
	HeaderExpectedSubject        = "Nats-Expected-Last-Subject-Sequence-Subject"
	HeaderExpectedLastMsgID      = "Nats-Expected-Last-Msg-Id"
	HeaderStream                 = "Nats-Stream"
	HeaderSubject                = "Nats-Subject"
	HeaderSequence               = "Nats-Sequence"
	HeaderTimeStamp              = "Nats-Time-Stamp"
	HeaderTTL                    = "Nats-TTL"
	HeaderMarkerReason           = "Nats-Marker-Reason"
	HeaderSource                 = "Nats-Stream-Source"
	HeaderPendingMessages        = "Nats-Pending-Messages"
)

// The values of HeaderRollup.
const (
	RollupSubject = "sub"
	RollupAll     = "all"
)

// The statuses of a message that carries nothing else.
const (
	StatusControl      = 100
	StatusNotFound     = 404
	StatusBadRequest   = 408
	StatusTimeout      = 408
	StatusConflict     = 409
	StatusNoResponders = 503
)

const headerVersion = "NATS/1.0"

// Header is a header block as it travels. An empty one stands for none.
type Header []byte

// StatusHeader returns a block with a status. The description may be empty.
func StatusHeader(status int, description string) Header {
	return append(appendWords(appendSize([]byte(headerVersion), status), description), crlf+crlf...)
}

// With returns a copy of h that ends with one more field.
func (h Header) With(name, value string) Header {
	fields := bytes.TrimRight(h, crlf)
	if len(fields) == 0 {
		fields = []byte(headerVersion)
	}
	block := make(Header, 0, len(fields)+len(name)+len(value)+len(crlf+": "+crlf+crlf))
	block = append(append(block, fields...), crlf...)
	block = append(append(append(block, name...), ": "...), value...)
	return append(block, crlf+crlf...)
}

// Without returns a copy of h that lacks some fields, or nil if none is left.
func (h Header) Without(names ...string) (rest Header) {
	for line := range bytes.Lines(h) {
		if name, _, _ := bytes.Cut(line, []byte(":")); !slices.Contains(names, string(name)) {
			rest = append(rest, line...)
		}
	}
	if string(rest) == headerVersion+crlf+crlf {
		return nil
	}
	return rest
}

// Portable returns a copy of h without the fields that a mirror or a stream with
// sources may add or strip.
func (h Header) Portable() Header {
	return h.Without(HeaderSource, HeaderExpectedStream, HeaderExpectedLastSeq, HeaderExpectedLastSubjectSeq, HeaderExpectedSubject, HeaderExpectedLastMsgID)
}

// Status returns the block's status, or 0 if it has none.
func (h Header) Status() int {
	rest, ok := bytes.CutPrefix(h, []byte(headerVersion+" "))
	if !ok {
		return 0
	}
	code, _ := cutVerb(rest)
	status, err := parseSize(string(code))
	if err != nil {
		return 0
	}
	return status
}

// Get returns the first value of a field, or "". Letter case counts.
func (h Header) Get(name string) string {
	for line := range bytes.Lines(h) {
		if len(line) > len(name) && line[len(name)] == ':' && string(line[:len(name)]) == name {
			return string(bytes.TrimSpace(line[len(name)+1:]))
		}
	}
	return ""
}
