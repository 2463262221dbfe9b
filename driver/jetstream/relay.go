package jetstream

import (
	"bytes"
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"time"

	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
)

// The relay cannot wait on both sides at once, since the server may be
// simulated, so it looks at each in turn for this long.
const relayTurn = time.Millisecond

// relay stands between nats.go and a connection that is already logged in.
type relay struct {
	*player
	server  *client
	library net.Conn
	parser  natswire.Parser
	// open holds the writes that await a reply, by reply subject.
	open map[string]openRequest
}

type openRequest struct {
	js.Request
	returned func()
}

// run returns when nats.go hangs up, which its own timeouts ensure.
func (r *relay) run() error {
	greeting := r.server.greeting
	greeting.AuthRequired, greeting.TLSRequired, greeting.Nonce, greeting.ConnectURLs = false, false, "", nil
	// A pipe has no buffer, so each direction needs a goroutine that may block.
	const backlog = 1024
	toLibrary, fromLibrary := make(chan []byte, backlog), make(chan []byte, backlog)
	defer close(toLibrary)
	go r.writeLibrary(toLibrary)
	go r.readLibrary(fromLibrary)
	toLibrary <- natswire.Append(nil, natswire.Op{Kind: natswire.Info, Payload: encode(greeting)})
	for {
		select {
		case data, ok := <-fromLibrary:
			if !ok {
				return nil
			}
			if err := r.forward(data); err != nil {
				return err
			}
		case <-time.After(relayTurn):
		}
		if err := r.bringBack(toLibrary); err != nil {
			return r.unlessPassing(err)
		}
	}
}

func (r *relay) unlessPassing(err error) error {
	if cause := context.Cause(r.ctx); cause != nil || passing(err) {
		return cause
	}
	return err
}

func (r *relay) writeLibrary(frames <-chan []byte) {
	for frame := range frames {
		_, _ = r.library.Write(frame)
	}
}

func (r *relay) readLibrary(chunks chan<- []byte) {
	defer close(chunks)
	buffer := make([]byte, readBytes)
	for {
		n, err := r.library.Read(buffer)
		if err != nil {
			return
		}
		select {
		case chunks <- bytes.Clone(buffer[:n]):
		default:
			return
		}
	}
}

func (r *relay) forward(data []byte) error {
	r.parser.Feed(data)
	for {
		op, ok, err := r.parser.Next()
		if !ok {
			return err
		}
		if op.Kind == natswire.Connect {
			continue
		}
		if request, isWrite := r.recognise(op); isWrite {
			request.Sent = r.now()
			r.open[op.Reply] = openRequest{request, r.history.Call(r.server.name)}
		}
		if err := r.server.send(op); err != nil {
			return r.unlessPassing(err)
		}
	}
}

func (r *relay) recognise(op natswire.Op) (js.Request, bool) {
	switch {
	case op.Kind != natswire.Pub:
	case strings.HasPrefix(op.Subject, r.stream.prefix):
		publish := js.Publish{Subject: r.stream.relative(op.Subject), Rollup: op.Header.Get(natswire.HeaderRollup)}
		if seq, err := strconv.ParseUint(op.Header.Get(natswire.HeaderExpectedLastSubjectSeq), 10, 64); err == nil {
			publish.ExpectLastSubjectSeq = &seq
		}
		return publishOf(publish, op), true
	case op.Subject == natswire.APIStreamPurge+r.stream.name:
		purge, _ := decode[natswire.PurgeRequest](op.Payload)
		return js.Request{Step: js.Purge{Filter: r.stream.relative(purge.Filter), Seq: purge.Seq, Keep: purge.Keep}}, true
	}
	return js.Request{}, false
}

func (r *relay) bringBack(toLibrary chan<- []byte) error {
	for deadline := r.servers.Clock.Now().Add(relayTurn); ; {
		op, err := r.server.next(deadline)
		if errors.Is(err, errSilence) {
			return nil
		}
		if err != nil {
			return err
		}
		toLibrary <- bytes.Clone(op.Raw)
		request, isOpen := r.open[op.Subject]
		if !isOpen {
			continue
		}
		delete(r.open, op.Subject)
		if op.Header.Status() == natswire.StatusNoResponders {
			continue
		}
		reply, err := r.decodeReply(outgoing{Request: request.Request}, op)
		if err == nil {
			request.returned()
			request.Returned = r.now()
			err = r.answered(request.Request, reply)
		}
		if err != nil && !turnedAway(err) {
			return err
		}
	}
}
