package jetstream

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
)

const lingerPause = 500 * time.Millisecond

// outgoing is a request with its form on the wire.
type outgoing struct {
	js.Request
	op natswire.Op
}

func (p *player) nextBody() string {
	p.published++
	return "m" + strconv.Itoa(p.published)
}

func (p *player) publish(step js.Publish, holdLast bool) error {
	count := max(step.Count, 1)
	step.Count = 0
	for i := range count {
		op := natswire.Op{Subject: p.stream.absolute(step.Subject), Header: p.headerOf(step), Payload: p.bodyOf(step)}
		if size := len(op.Header) + len(op.Payload); p.maxPayload > 0 && size > p.maxPayload {
			p.history.Skip(fmt.Sprintf("needs a message of %d bytes, and the server's max_payload is %d", size, p.maxPayload))
			return errOver
		}
		request := publishOf(step, op)
		if p.stream.settings.IsCopy() {
			request.Header = headerDigest(op.Header.Portable())
		}
		if err := p.publishOne(outgoing{request, op}, holdLast && i == count-1); err != nil {
			return err
		}
	}
	return nil
}

func (p *player) publishOne(message outgoing, hold bool) error {
	if err := p.withinWindow(message.Request); err != nil {
		return err
	}
	if err := p.ready(message.Step); err != nil {
		return err
	}
	if hold || p.loose != nil {
		return p.send(message, hold)
	}
	for {
		if _, err := p.request(message); err != nil || !p.judge.Lingers() {
			return err
		}
		if err := cmp.Or(p.wait(lingerPause), p.ready(message.Step)); err != nil {
			return err
		}
	}
}

// publishOf puts a message that is sent into the judge's terms.
func publishOf(step js.Publish, op natswire.Op) js.Request {
	return js.Request{Step: step, Body: bodyDigest(op.Payload), Header: headerDigest(op.Header), BodySize: len(op.Payload), HeaderSize: len(op.Header)}
}

// bodyOf fills a body with bytes that differ from message to message, so that one
// which is shifted, or pieced together from two, is not taken for right.
func (p *player) bodyOf(step js.Publish) []byte {
	body := []byte(p.nextBody())
	if step.Binary {
		body = append(body, "\x00\xff\r\nPING\r\nNATS/1.0\r\n\r\n"...)
	}
	if step.Size == nil {
		return body
	}
	for random := rand.NewPCG(uint64(p.published), 0); len(body) < int(*step.Size); {
		next := byte(random.Uint64())
		if !step.Binary {
			next = 'a' + next%4
		}
		body = append(body, next)
	}
	return body[:*step.Size]
}

func (p *player) headerOf(step js.Publish) (header natswire.Header) {
	for field := range strings.FieldsFuncSeq(step.Headers, func(r rune) bool { return r == ',' }) {
		name, value, _ := strings.Cut(field, ":")
		header = header.With(name, value)
	}
	number := func(n *uint64) string {
		if n == nil {
			return ""
		}
		return strconv.FormatUint(*n, 10)
	}
	expectedStream := ""
	switch step.ExpectStream {
	case "own":
		expectedStream = p.stream.name
	case "other":
		expectedStream = p.stream.name + "_other"
	}
	for _, field := range [...]struct{ name, value string }{
		{natswire.HeaderMsgID, step.ID},
		{natswire.HeaderRollup, step.Rollup},
		{natswire.HeaderExpectedLastSeq, number(step.ExpectLastSeq)},
		{natswire.HeaderExpectedLastSubjectSeq, number(step.ExpectLastSubjectSeq)},
		{natswire.HeaderExpectedSubject, p.stream.absolute(step.ExpectSubject)},
		{natswire.HeaderExpectedLastMsgID, step.ExpectLastID},
		{natswire.HeaderExpectedStream, expectedStream},
		{natswire.HeaderTTL, step.TTL},
	} {
		if field.value != "" {
			header = header.With(field.name, field.value)
		}
	}
	if step.HeaderSize == 0 {
		return header
	}
	room := int(step.HeaderSize) - len(header.With("Padding", ""))
	return header.With("Padding", string(bytes.Repeat([]byte("x"), max(room, 0))))
}
