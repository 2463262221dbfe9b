package jetstream

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/conform/conform/internal/natswire"
)

// maxStoredBytes bounds what all the streams of a cluster hold together.
const maxStoredBytes = 1 << 30

// publish reports whether the stream has a leader to take the message.
func (s *stream) publish(op *natswire.Op) bool {
	m := &message{StoredMessage: natswire.StoredMessage{
		Subject: op.Subject, Header: slices.Clone(op.Header), Data: slices.Clone(op.Payload),
	}}
	m.id, m.rollup = m.Header.Get(natswire.HeaderMsgID), rollupIn(m.Header)
	inbox := op.Reply
	s.checkOnArrival(m)
	return s.submit(func() {
		if s.haltsAfterMissedEviction() {
			return
		}
		m.Time, m.unwanted = s.cluster.now().UTC(), s.unwanted(m)
		original, err := s.admit(m)
		if original != 0 || err != nil {
			s.ack(inbox, natswire.PubAck{Error: err, Seq: original, Duplicate: err == nil})
			if err == errWrongLastID {
				s.haltOnWrongLastID()
			}
			return
		}
		if m.rollup != "" {
			s.knobs.Reach("jetstream/rolled-up")
		}
		m.Seq = s.leader.store.lastSeq + 1
		s.config.setTTL(m)
		s.proposeMessage(m, func(uint64) { s.ack(inbox, natswire.PubAck{Seq: m.Seq}) })
	})
}

func rollupIn(header natswire.Header) string {
	return strings.ToLower(header.Get(natswire.HeaderRollup))
}

func (s *stream) proposeMessage(m *message, onCommit func(uint64)) {
	if m.unwanted {
		s.knobs.Reach("jetstream/stored-without-interest")
	} else if s.unwanted(m) {
		// A marker must first roll up its subject.
		s.noteSettled(m.Seq)
	}
	s.expectExpiry(s.expiresAt(m))
	if m.rollup == "" || len(s.consumers) == 0 {
		s.propose(m, onCommit)
		return
	}
	filter := ""
	if m.rollup == natswire.RollupSubject {
		filter = m.Subject
	}
	s.beforePurge(m)
	s.propose(m, func(result uint64) {
		if s.mishandlePurge(purge{PurgeRequest: natswire.PurgeRequest{Filter: filter, Keep: 1}}, result); onCommit != nil {
			onCommit(result)
		}
	})
}

func (s *stream) ack(inbox string, ack natswire.PubAck) {
	ack.Stream = s.config.Name
	s.cluster.respond(inbox, nil, encode(&ack))
}

// admit decides on a message. It is stored unless it is refused or repeats an
// original.
func (s *stream) admit(m *message) (original uint64, err *natswire.APIError) {
	st := &s.leader.store
	if s.config.Sealed {
		return 0, errSealed
	}
	if name := m.Header.Get(natswire.HeaderExpectedStream); name != "" && name != s.config.Name {
		return 0, errWrongStream
	}
	// A TTL that cannot be read is refused at once by a replicated stream, and last by any other.
	ttl, validTTL := parseTTL(m.Header)
	switch early := !validTTL && len(s.replicas) > 1; {
	case !s.config.AllowTTL && (ttl != 0 || early):
		return 0, errTTLDisabled
	case early:
		return 0, errInvalidTTL
	}
	if !s.knobs.Has(duplicatesStored) {
		original = st.original(m)
	}
	// A duplicate whose expectation fails is acked by a replicated stream and
	// refused by any other, as in nats-server.
	if err := st.checkExpectations(m); err != nil && !m.checkedOnArrival && (original == 0 || len(s.replicas) == 1) {
		s.knobs.Reach("jetstream/expectation-refused")
		return 0, err
	}
	if original != 0 {
		s.knobs.Reach("jetstream/duplicate")
		return original, nil
	}
	return 0, cmp.Or(checkFeatures(m.Header), s.checkMessage(m, validTTL), st.checkLastID(m))
}

func checkFeatures(header natswire.Header) *natswire.APIError {
	switch {
	case len(header) == 0:
	case header.Get(natswire.HeaderSource) != "":
		return errSourceHeader
	case header.Get("Nats-Incr") != "":
		return refusal(400, codeCountersOff, lacks("counters"))
	case header.Get("Nats-Batch-Id") != "":
		return refusal(400, codeAtomicOff, lacks("atomic batches"))
	case header.Get("Nats-Schedule") != "":
		return refusal(400, codeSchedulesOff, lacks("schedules"))
	}
	return nil
}

func (s *stream) checkMessage(m *message, validTTL bool) *natswire.APIError {
	st := &s.leader.store
	switch {
	case m.rollup != "" && !s.config.AllowRollup:
		return errRollupDenied
	case m.rollup != "" && m.rollup != natswire.RollupSubject && m.rollup != natswire.RollupAll:
		return errRollupInvalid
	case exceeds(int64(len(m.Header)+len(m.Data)), int64(s.config.MaxMsgSize)):
		return errMessageTooLarge
	case len(m.Header) > math.MaxUint16:
		return errHeaderTooLarge
	case !st.hasSequences():
		return errOutOfSequences
	case s.cluster.storedBytes() > maxStoredBytes:
		return errStorageFull
	case m.unwanted && len(s.replicas) == 1:
		return nil
	case !validTTL:
		return errInvalidTTL
	}
	err := cmp.Or(s.refuseReplacement(m), st.checkRoom(m))
	if err != nil {
		s.knobs.Reach("jetstream/new-message-discarded")
	}
	return err
}

func (c *Cluster) storedBytes() (total int64) {
	for _, s := range c.streams {
		total += s.replicas[0].store.bytes
	}
	return total
}

func (st *store) checkExpectations(m *message) *natswire.APIError {
	if expected := m.Header.Get(natswire.HeaderExpectedLastSubjectSeq); expected != "" {
		var actual uint64
		if last := st.last(cmp.Or(m.Header.Get(natswire.HeaderExpectedSubject), m.Subject)); last != nil {
			actual = last.Seq
		}
		if !isNumber(expected, actual) {
			return wrongLastSequence(actual)
		}
	}
	if expected := m.Header.Get(natswire.HeaderExpectedLastSeq); expected != "" && !isNumber(expected, st.lastSeq) {
		return wrongLastSequence(st.lastSeq)
	}
	return nil
}

func (st *store) checkLastID(m *message) *natswire.APIError {
	if expected := m.Header.Get(natswire.HeaderExpectedLastMsgID); expected != "" && expected != st.ids.latest {
		return errWrongLastID
	}
	return nil
}

func isNumber(word string, number uint64) bool {
	parsed, err := strconv.ParseUint(word, 10, 64)
	return err == nil && parsed == number
}

// checkRoom refuses what a stream that discards new messages has no room for. A
// message that pushes out an older one on its subject takes that one's room.
func (st *store) checkRoom(m *message) *natswire.APIError {
	if st.config.Discard != natswire.DiscardNew {
		return nil
	}
	count, bytes := int64(len(st.messages))+1, st.bytes+st.size(m)
	if exceeds(st.subjects[m.Subject]+1, st.config.MaxMsgsPerSubject) {
		if st.config.DiscardNewPerSubject && m.rollup == "" {
			return errMaxPerSubject
		}
		if oldest := st.oldestOn(m.Subject); oldest != nil {
			count, bytes = count-1, bytes-st.size(oldest)
		}
	}
	switch {
	case count > int64(len(st.messages)) && exceeds(count, st.config.MaxMsgs):
		return errMaxMsgs
	case bytes > st.bytes && exceeds(bytes, st.config.MaxBytes):
		return errMaxBytes
	}
	return nil
}
