package bucket

import (
	"slices"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"
	"github.com/xdg-go/scram"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
)

const (
	// maxUnreadBytes of responses stop a client's requests from being run.
	maxUnreadBytes = 1 << 20
	// maxWaitingBytes of requests that have not been run end its connection.
	maxWaitingBytes = 2 * mcbp.MaxFrameBytes
	// maxBufferedBytes bounds both over all clients.
	maxBufferedBytes = 192 << 20
)

// session is a wire.Session.
type session struct {
	cluster *Cluster
	node    *Node
	input   mcbp.Splitter
	// output has been handed to the client up to sent.
	output    []byte
	sent      int
	share     wire.Share
	ended     bool
	lastHeard time.Time

	features featureSet
	login    *scram.ServerConversation
	user     *account
	bucket   *Bucket
	producer *producer
}

func (s *session) Feed(p []byte) {
	if s.ended {
		return
	}
	s.lastHeard = s.cluster.now()
	s.input.Feed(p)
	s.runRequests()
	s.cluster.hurry()
	if len(s.input.Pending()) > maxWaitingBytes {
		s.end()
	}
	s.account()
}

func (s *session) Drain(p []byte) int {
	if s.sent > 0 && s.sent >= s.unread() {
		s.output, s.sent = s.output[:copy(s.output, s.output[s.sent:])], 0
	}
	s.runRequests()
	for s.producer != nil && s.unread() < len(p) {
		if !s.producer.sendNext() {
			break
		}
	}
	n := copy(p, s.output[s.sent:])
	s.sent += n
	s.account()
	return n
}

// account also frees the buffers that a large frame has left empty.
func (s *session) account() {
	if s.unread() == 0 && cap(s.output) > 4*wire.RestingBytes {
		s.output, s.sent = nil, 0
	}
	s.input.Shrink(4 * wire.RestingBytes)
	s.cluster.buffered.Hold(&s.share, s.unread()+len(s.input.Pending()))
}

func (s *session) drop() {
	s.end()
	s.output, s.sent = nil, 0
}

func (s *session) Ended() bool { return s.ended }

// Hangup also serves the cluster's decision to disconnect.
func (s *session) Hangup() {
	if s.cluster.knobs.Has(bugUnfinishedRequestRuns) {
		if frame, err := mcbp.DecodeClipped(s.input.Pending()); err == nil {
			s.run(&frame)
		}
	}
	s.end()
	s.cluster.buffered.Hold(&s.share, 0)
}

func (s *session) end() {
	if s.ended {
		return
	}
	s.ended, s.input = true, mcbp.Splitter{}
	s.node.sessions = without(s.node.sessions, s)
	if s.producer != nil {
		s.producer.close()
		s.producer = nil
	}
}

func (s *session) unread() int { return len(s.output) - s.sent }

func (s *session) send(frame *mcbp.Frame) { s.output = frame.Append(s.output) }

func (s *session) runRequests() {
	midFrame := func(other *session) bool {
		_, err := mcbp.Decode(other.input.Pending())
		return other != s && len(other.input.Pending()) > 0 && err != nil
	}
	if s.cluster.knobs.Has(bugWorkerWaitsForFrame) && slices.ContainsFunc(s.node.sessions, midFrame) {
		return
	}
	for !s.ended && s.unread() < maxUnreadBytes {
		frame, err := s.input.Next()
		switch {
		case err != nil:
			s.end()
		case frame == nil:
			return
		case frame.Magic == mcbp.Request || frame.Magic == mcbp.FlexibleRequest:
			s.respond(s.run(frame))
		case frame.Magic.IsResponse() && s.producer != nil && s.producer.takesResponse(frame):
		default:
			s.end()
		}
	}
}

// noReply is what a command returns when it has no response.
var noReply mcbp.Frame

func (s *session) respond(reply mcbp.Frame) {
	switch {
	case reply.Magic == noReply.Magic:
		return
	case isExtendedError(reply.Status) && !s.features.has(memd.FeatureXerror):
		s.end()
		return
	case reply.Status == memd.StatusNotMyVBucket && s.node.address.Host != "":
		reply = s.replyJSON(&reply, reply.Status, s.bucket.Config(s.node))
	case reply.Status != memd.StatusSuccess && len(reply.Value) == 0 && s.cluster.sometimes(3):
		reply.Value, reply.Datatype = []byte(`{"error":{"context":"refused"}}`), s.datatypes()&mcbp.JSON
	}
	s.send(&reply)
}

// isExtendedError reports whether only clients that asked for extended errors
// can be trusted to understand a status.
func isExtendedError(status memd.StatusCode) bool {
	return status == memd.StatusNoBucket || status == memd.StatusAccessError || status == memd.StatusDCPStreamIDInvalid
}

// datatypes returns the bits that the client has negotiated.
func (s *session) datatypes() mcbp.Datatype {
	var bits mcbp.Datatype
	if s.features.has(memd.FeatureJSON) {
		bits |= mcbp.JSON
	}
	if s.features.has(memd.FeatureSnappy) {
		bits |= mcbp.Snappy
	}
	if s.features.has(memd.FeatureXattr) {
		bits |= mcbp.Xattrs
	}
	return bits
}

func (s *session) hasCollections() bool { return s.features.has(memd.FeatureCollections) }
