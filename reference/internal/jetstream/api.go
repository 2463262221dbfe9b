package jetstream

import (
	"bytes"
	"encoding/json"
	"fmt"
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
	newEndpoint(natswire.APIPeerRemove, "stream_remove_peer", removePeer),
	newEndpoint(natswire.APIStreamNames, "stream_names", streamNames),
	newEndpoint(natswire.APIStreamList, "stream_list", listStreams),
	newEndpoint(natswire.APIDurableCreate, "consumer_create", createDurable),
	newEndpoint(natswire.APIConsumerStepDown, "consumer_leader_stepdown", stepConsumerDown),
	newEndpoint(natswire.APIConsumerNames, "consumer_names", consumerNames),
	newEndpoint(natswire.APIConsumerList, "consumer_list", listConsumers),
	newEndpoint(natswire.APIAccountInfo, "account_info", accountInfo),
}

type request struct {
	cluster          *Cluster
	inbox, replyType string
	// stream and consumer are the names in the subject, and filter is the rest of it.
	stream, consumer, filter string
	// body is valid only until the endpoint returns.
	body []byte
}

func (c *Cluster) serveAPI(op *natswire.Op) {
	for _, e := range endpoints {
		names, ok := strings.CutPrefix(op.Subject, e.subject)
		if takesNames := strings.HasSuffix(e.subject, "."); !ok || takesNames != (names != "") {
			continue
		}
		r := request{cluster: c, inbox: op.Reply, replyType: e.replyType, body: bytes.TrimSpace(op.Payload)}
		if r.stream = names; strings.HasPrefix(e.subject, natswire.APIPrefix+"CONSUMER.") {
			r.stream, names, _ = strings.Cut(names, ".")
			r.consumer, r.filter, _ = strings.Cut(names, ".")
		}
		err := errUnavailable
		if c.hasQuorum() {
			err = e.serve(r)
		}
		r.refuse(err)
		return
	}
	request{cluster: c, inbox: op.Reply}.refuse(refusal(400, natswire.CodeBadRequest, lacks(op.Subject)))
}

// decode leaves the value alone if the body is empty.
func (r request) decode(value any) *natswire.APIError {
	if len(r.body) > 0 && json.Unmarshal(r.body, value) != nil {
		return errInvalidJSON
	}
	return nil
}

// decodeStrictly is for requests that remove messages or give settings, where
// overlooking a field would do something else than was asked.
func (r request) decodeStrictly(value any) *natswire.APIError {
	if len(r.body) == 0 {
		return nil
	}
	const unknownField = "json: unknown field "
	decoder := json.NewDecoder(bytes.NewReader(r.body))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(value)
	if err != nil && strings.HasPrefix(err.Error(), unknownField) {
		return refusal(400, natswire.CodeInvalidJSON, fmt.Sprintf("invalid JSON: %s %.80s", lacks("the field"), strings.TrimPrefix(err.Error(), unknownField)))
	}
	if err != nil || decoder.InputOffset() != int64(len(r.body)) {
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
