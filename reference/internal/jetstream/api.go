package jetstream

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/conform/conform/internal/natswire"
)

type endpoint struct {
	subject, replyType string
	// serve returns a refusal, or else sees to the reply itself.
	serve func(request) *natswire.APIError
}

func newEndpoint(subject, name string, serve func(request) *natswire.APIError) endpoint {
	return endpoint{subject, natswire.ReplyType(name), serve}
}

var endpoints = []endpoint{
	newEndpoint(natswire.APIStreamInfo, "stream_info", streamInfo),
	newEndpoint(natswire.APIConsumerCreate, "consumer_create", createConsumer),
	newEndpoint(natswire.APIConsumerDelete, "consumer_delete", deleteConsumer),
	newEndpoint(natswire.APIConsumerInfo, "consumer_info", consumerInfo),
	newEndpoint(natswire.APIStreamPurge, "stream_purge", purgeStream),
	newEndpoint(natswire.APIMessageGet, "stream_msg_get", getMessage),
	newEndpoint(natswire.APIMessageDelete, "stream_msg_delete", deleteMessage),
	newEndpoint(natswire.APIStreamCreate, "stream_create", createStream),
	newEndpoint(natswire.APIStreamUpdate, "stream_update", updateStream),
	newEndpoint(natswire.APIStreamDelete, "stream_delete", deleteStream),
	newEndpoint(natswire.APIStepDown, "stream_leader_stepdown", stepDown),
	newEndpoint(natswire.APIStreamNames, "stream_names", streamNames),
	newEndpoint(natswire.APIStreamList, "stream_list", listStreams),
	newEndpoint(natswire.APIAccountInfo, "account_info", accountInfo),
}

type request struct {
	cluster          *Cluster
	inbox, replyType string
	// stream and consumer are the names in the subject.
	stream, consumer string
	// body is valid only until the endpoint returns.
	body []byte
}

// serveAPI reports whether the subject is an endpoint's.
func (c *Cluster) serveAPI(op *natswire.Op) bool {
	for _, e := range endpoints {
		names, ok := strings.CutPrefix(op.Subject, e.subject)
		if takesNames := strings.HasSuffix(e.subject, "."); !ok || takesNames != (names != "") {
			continue
		}
		r := request{cluster: c, inbox: op.Reply, replyType: e.replyType, body: bytes.TrimSpace(op.Payload)}
		if r.stream = names; strings.HasPrefix(e.subject, natswire.APIPrefix+"CONSUMER.") {
			r.stream, names, _ = strings.Cut(names, ".")
			r.consumer, _, _ = strings.Cut(names, ".")
		}
		err := errUnavailable
		if c.hasQuorum() {
			err = e.serve(r)
		}
		r.refuse(err)
		return true
	}
	return false
}

// decode leaves the value alone if the body is empty.
func (r request) decode(value any) *natswire.APIError {
	if len(r.body) > 0 && json.Unmarshal(r.body, value) != nil {
		return errInvalidJSON
	}
	return nil
}

// decodeStrictly is for requests that remove messages, where overlooking a
// misspelt field would remove the wrong ones.
func (r request) decodeStrictly(value any) *natswire.APIError {
	if len(r.body) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(r.body))
	decoder.DisallowUnknownFields()
	if decoder.Decode(value) != nil || decoder.InputOffset() != int64(len(r.body)) {
		return errInvalidJSON
	}
	return nil
}

func (r request) typed() natswire.Reply { return natswire.Reply{Type: r.replyType} }

func (r request) answer(reply any) { r.cluster.respond(r.inbox, nil, encode(reply)) }

func (r request) succeed(purged uint64) {
	r.answer(&natswire.SuccessReply{Reply: r.typed(), Success: true, Purged: purged})
}

// refuse does nothing if err is nil.
func (r request) refuse(err *natswire.APIError) {
	if err == nil {
		return
	}
	reply := encode(&natswire.Reply{Type: r.replyType, Error: err})
	if r.cluster.knobs.Has(errorReplyCutShort) {
		const bufferBytes = 96
		reply = reply[:min(len(reply), bufferBytes)]
	}
	r.cluster.respond(r.inbox, nil, reply)
}

// onLeader has the leader of the request's stream serve it in its turn.
func (r request) onLeader(serve func(*stream) *natswire.APIError) *natswire.APIError {
	s := r.cluster.stream(r.stream)
	if s == nil {
		return errStreamNotFound
	}
	if !s.submit(func() { r.refuse(serve(s)) }) {
		return errUnavailable
	}
	return nil
}
