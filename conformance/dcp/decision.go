package dcp

import (
	"fmt"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// answer is a response to a stream request, with the reason for it.
type answer struct {
	status   memd.StatusCode
	rollback uint64
	because  string
}

func (a answer) equals(other answer) bool {
	return a.status == other.status && a.rollback == other.rollback
}

func (a answer) String() string {
	if a.status == memd.StatusRollback {
		return fmt.Sprintf("rollback to %d", a.rollback)
	}
	return mcbp.StatusName(a.status)
}

func (s *Stream) flagged(flag memd.DcpStreamAddFlag) bool { return s.request.Flags&flag != 0 }

// read takes in a request, and makes the checks that come before the search for
// a stream of the same id. It returns the first that fails.
func (s *Stream) read(frame *mcbp.Frame) answer {
	defined := memd.DcpStreamAddFlagDiskOnly | memd.DcpStreamAddFlagLatest | memd.DcpStreamAddFlagActiveOnly | memd.DcpStreamAddFlagStrictVBUUID
	if s.judge.profile.Has(LaterFlags) {
		defined |= mcbp.StreamFromLatest | mcbp.StreamIgnorePurgedTombstones
	}
	var err error
	s.request, err = mcbp.ParseStreamRequest(frame.Extras)
	request, judge := &s.request, s.judge
	if s.flagged(mcbp.StreamFromLatest) {
		request.Start, request.SnapStart, request.SnapEnd = judge.high, judge.high, judge.high
		if request.UUID == 0 && len(judge.log) > 0 {
			request.UUID = judge.log[0].UUID
		}
	}
	switch {
	case err != nil || s.flagged(^defined) || len(frame.Value) > 0 && !s.terms.collections:
		return answer{status: memd.StatusInvalidArgs, because: "it has an undefined flag, or JSON without collections"}
	case judge.state == "dead" || judge.state != "active" && s.flagged(memd.DcpStreamAddFlagActiveOnly):
		return answer{status: memd.StatusNotMyVBucket, because: "the vbucket is " + judge.state}
	case !s.terms.noops && (s.terms.collections || s.terms.opened(memd.DcpOpenFlagIncludeXattrs)):
		return answer{status: memd.StatusNotSupported, because: "collections and xattrs need noops"}
	case request.Start > request.End:
		return answer{status: memd.StatusRangeError, because: "it starts above its end"}
	case request.Start < request.SnapStart || request.Start > request.SnapEnd:
		return answer{status: memd.StatusRangeError, because: "it starts outside its snapshot"}
	}
	return answer{status: s.readOptions(frame.Value), because: "of its filter or stream id"}
}

// filterHigh returns the seqno of the newest change to the stream's
// collections, if the server knows such a thing for this stream.
func (s *Stream) filterHigh() (seqno uint64, known bool) {
	if s.filter.whole() || !s.judge.profile.Has(Collections) {
		return s.judge.high, false
	}
	return s.filter.high(&s.judge.ledger), true
}

// resolveEnd returns the end seqno with the request's flags applied. The
// consumer asks for disk only once everything is persisted.
func (s *Stream) resolveEnd() uint64 {
	switch {
	case s.flagged(memd.DcpStreamAddFlagDiskOnly):
		return s.judge.high
	case s.flagged(memd.DcpStreamAddFlagLatest):
		end, _ := s.filterHigh()
		return end
	}
	return s.request.End
}

// decide answers a sound request for a stream that is free.
func (s *Stream) decide() answer {
	verdict := s.decideRollback()
	if verdict.status == memd.StatusSuccess && s.request.Start > min(s.end, s.judge.high) {
		return answer{status: memd.StatusRangeError, because: "it starts above the seqno at which it would end"}
	}
	return verdict
}

func (s *Stream) decideRollback() answer {
	request, judge := s.request, s.judge
	if request.Start == 0 && (request.UUID == 0 || !s.flagged(memd.DcpStreamAddFlagStrictVBUUID)) {
		return answer{because: "it starts from 0"}
	}
	filterHigh, known := s.filterHigh()
	exempt := s.flagged(mcbp.StreamIgnorePurgedTombstones) || known && filterHigh <= request.Start || s.presentedPurge == judge.purge
	if request.Start > 0 && request.Start < judge.purge && !exempt {
		return answer{status: memd.StatusRollback, because: fmt.Sprintf("it starts at %d, below the purge seqno %d", request.Start, judge.purge)}
	}
	branch := s.branch()
	if branch < 0 {
		return answer{status: memd.StatusRollback, because: "its uuid is not in the failover log"}
	}
	branchEnd := judge.high
	if branch > 0 {
		branchEnd = judge.log[branch-1].Seqno
	}
	// A consumer at either edge of a snapshot has none of it, or all of it.
	if request.Start == request.SnapStart || request.Start == request.SnapEnd {
		request.SnapStart, request.SnapEnd = request.Start, request.Start
	}
	if request.SnapEnd <= branchEnd {
		return answer{because: "its history is the vbucket's, and it can have missed no purged deletion"}
	}
	return answer{memd.StatusRollback, min(branchEnd, request.SnapStart), fmt.Sprintf("its branch of history ends at %d", branchEnd)}
}

// branch returns the place of the request's uuid in the failover log, or -1.
func (s *Stream) branch() int {
	return slices.IndexFunc(s.judge.log, func(entry mcbp.Token) bool { return entry.UUID == s.request.UUID })
}

func (s *Stream) answered(response *mcbp.Frame) {
	actual := answer{status: response.Status}
	if actual.status == memd.StatusRollback {
		var err error
		if actual.rollback, err = mcbp.ParseUint64(response.Value); err != nil {
			s.connection.Garbled(err)
		}
	}
	s.outcome.Status, s.outcome.Rollback = uint16(actual.status), actual.rollback
	s.enter(refused)
	if actual.status == memd.StatusTmpFail || actual.status == memd.StatusOutOfMemory {
		return
	}
	s.connection.exercise(requestDecision, requestIsolation)
	rival := s.connection.holder(s.id)
	if !s.judgeAnswer(actual, rival) {
		return
	}
	switch actual.status {
	case memd.StatusSuccess:
		s.accept(response.Value, rival)
	case memd.StatusKeyExists:
		rival.challenged = true
	}
}

// holder returns the stream that has a stream id as far as the consumer knows.
func (c *Connection) holder(id uint16) *Stream {
	for _, stream := range c.open {
		if stream.id == id && stream.phase == flowing {
			return stream
		}
	}
	return nil
}

func (s *Stream) judgeAnswer(actual answer, rival *Stream) bool {
	expected := s.flaw
	// The rival's STREAM_END may be waiting behind a shut window.
	uncertain := rival != nil && len(rival.endings()) > 0
	switch {
	case expected.status != memd.StatusSuccess:
	case rival != nil && (!uncertain || actual.status == memd.StatusKeyExists):
		expected = answer{status: memd.StatusKeyExists, because: "the stream is already open"}
	default:
		if expected = s.decide(); !expected.equals(actual) {
			s.judge.purge = s.judge.readPurge()
			expected = s.decide()
		}
	}
	if rival == nil && s.flaw.status == memd.StatusSuccess {
		s.observeAnswer(actual)
	}
	switch {
	case expected.equals(actual):
		return true
	case actual.status == memd.StatusKeyExists && rival == nil:
		s.connection.fail(cleanEnding, "a stream that is over could not be requested again", expected.String(), actual.String())
	default:
		s.connection.fail(requestDecision, "a stream request got the wrong answer", fmt.Sprintf("%v, because %s", expected, expected.because), actual.String())
	}
	return false
}

// Where a consumer stands is partly the producer's choice, so the name holds
// all that the answer depends on: only like requests are compared.
func (s *Stream) observeAnswer(actual answer) {
	value := mcbp.StatusName(actual.status)
	if actual.status == memd.StatusRollback {
		value += " to " + s.judge.label(actual.rollback)
	}
	s.judge.history.Observe("the answer to "+s.description(), value)
}

func (s *Stream) description() string {
	judge, request := s.judge, s.request
	return fmt.Sprintf("a request for %s from %s (snapshot %s to %s, branch %d, flags %#x, purge seqno %s, presented %s) to %s",
		s.filter.label(&judge.ledger), judge.label(request.Start), judge.label(request.SnapStart), judge.label(request.SnapEnd),
		s.branch(), uint32(request.Flags), judge.label(judge.purge), judge.label(s.presentedPurge), judge.label(request.End))
}

func (s *Stream) accept(value []byte, rival *Stream) {
	log, err := mcbp.ParseFailoverLog(value)
	if err != nil || len(log) == 0 || !slices.Equal(log, s.judge.log) {
		s.connection.fail(requestDecision, "an accepted stream request did not return the vbucket's failover log", fmt.Sprint(s.judge.log), fmt.Sprint(log))
		return
	}
	if rival != nil {
		rival.enter(discarded)
	}
	s.position.UUID = log[0].UUID
	s.acceptedIn = s.judge.moment()
	s.enter(flowing)
}

func (c *Connection) closeAnswered(request *mcbp.Frame, status memd.StatusCode) {
	c.exercise(requestDecision)
	id, _ := request.StreamID()
	stream := c.holder(id)
	var legal []memd.StatusCode
	if stream != nil && !stream.closed {
		legal = append(legal, memd.StatusSuccess)
	}
	if stream == nil || len(stream.endings()) > 0 {
		legal = append(legal, memd.StatusKeyNotFound)
		// Whether the server still remembers an id is not visible from outside.
		if id != 0 || c.terms.streamIDs {
			legal = append(legal, memd.StatusDCPStreamIDInvalid)
		}
	}
	switch {
	case !slices.Contains(legal, status):
		c.fail(requestDecision, "a close request got the wrong answer", mcbp.StatusName(legal[0]), mcbp.StatusName(status))
	case stream == nil:
	case !c.terms.endOnClose:
		stream.enter(discarded)
	case status == memd.StatusSuccess:
		stream.closed = true
	}
}
