package dcp

import (
	"fmt"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/internal/dcpform"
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

func (f *Feed) flagged(flag memd.DcpStreamAddFlag) bool { return f.request.Flags&flag != 0 }

// read takes in a request, and makes the checks that come before the search for
// a stream of the same id. It returns the first that fails.
func (f *Feed) read(frame *mcbp.Frame) answer {
	defined := memd.DcpStreamAddFlagDiskOnly | memd.DcpStreamAddFlagLatest | memd.DcpStreamAddFlagActiveOnly | memd.DcpStreamAddFlagStrictVBUUID
	if f.judge.profile.Has(latestFlags) {
		defined |= mcbp.StreamFromLatest
	}
	var err error
	f.request, err = mcbp.ParseStreamRequest(frame.Extras)
	request, judge := &f.request, f.judge
	if judge.profile.Has(LaterFlags) {
		defined |= mcbp.StreamIgnorePurgedTombstones
	} else {
		// Such a release does not look at the other bits.
		request.Flags &= defined
	}
	if f.flagged(mcbp.StreamFromLatest) {
		request.Start, request.SnapStart, request.SnapEnd = judge.high, judge.high, judge.high
		if request.UUID == 0 && len(judge.log) > 0 {
			request.UUID = judge.log[0].UUID
		}
	}
	switch {
	case err != nil || f.flagged(^defined) || len(frame.Value) > 0 && !f.terms.Collections:
		return answer{status: memd.StatusInvalidArgs, because: "it has an undefined flag, or JSON without collections"}
	case f.terms.LacksNoops():
		return answer{status: memd.StatusNotSupported, because: "collections and xattrs need noops"}
	}
	if flaw := dcpform.OutOfRange(*request); flaw != "" {
		return answer{status: memd.StatusRangeError, because: flaw}
	}
	return answer{status: f.readOptions(frame.Value), because: "of its filter or stream id"}
}

// filterHigh returns the seqno of the newest change to the stream's
// collections, if the server knows such a thing for this stream.
func (f *Feed) filterHigh() (seqno uint64, known bool) {
	if f.filter.whole() || !f.judge.profile.Has(Collections) {
		return f.judge.high, false
	}
	return f.filter.high(&f.judge.ledger), true
}

// resolveEnd returns the end seqno with the request's flags applied. The
// consumer asks for disk only once everything is persisted.
func (f *Feed) resolveEnd() uint64 {
	switch {
	case f.flagged(memd.DcpStreamAddFlagDiskOnly):
		return f.judge.high
	case f.flagged(memd.DcpStreamAddFlagLatest) && f.judge.profile.Has(latestFlags):
		end, _ := f.filterHigh()
		return end
	case f.flagged(memd.DcpStreamAddFlagLatest):
		return f.judge.high
	}
	return f.request.End
}

// decide answers a sound request for a stream that is free.
func (f *Feed) decide() answer {
	verdict := f.decideRollback()
	if verdict.status == memd.StatusSuccess && f.request.Start > min(f.end, f.judge.high) {
		return answer{status: memd.StatusRangeError, because: "it starts above the seqno at which it would end"}
	}
	return verdict
}

func (f *Feed) decideRollback() answer {
	request, judge := f.request, f.judge
	if request.Start == 0 && (request.UUID == 0 || !f.flagged(memd.DcpStreamAddFlagStrictVBUUID)) {
		return answer{because: "it starts from 0"}
	}
	filterHigh, known := f.filterHigh()
	exempt := f.flagged(mcbp.StreamIgnorePurgedTombstones) || known && filterHigh <= request.Start || f.presentedPurge == judge.purge
	if request.Start > 0 && request.Start < judge.purge && !exempt {
		return answer{status: memd.StatusRollback, because: fmt.Sprintf("it starts at %d, below the purge seqno %d", request.Start, judge.purge)}
	}
	branchEnd, known := f.branchEnd()
	if !known {
		return answer{status: memd.StatusRollback, because: "its uuid is not in the failover log"}
	}
	if rollback, diverged := dcpform.Diverged(request, branchEnd); diverged {
		return answer{memd.StatusRollback, rollback, fmt.Sprintf("its branch of history ends at %d", branchEnd)}
	}
	return answer{because: "its history is the vbucket's, and it can have missed no purged deletion"}
}

func (f *Feed) branchEnd() (seqno uint64, known bool) {
	return dcpform.BranchEnd(f.judge.log, f.request.UUID, f.judge.high)
}

func (f *Feed) answered(response *mcbp.Frame) {
	actual := answer{status: response.Status}
	if actual.status == memd.StatusRollback {
		var err error
		if actual.rollback, err = mcbp.ParseUint64(response.Value); err != nil {
			f.connection.Garbled(err)
		}
	}
	f.outcome.Status, f.outcome.Rollback = uint16(actual.status), actual.rollback
	f.enter(refused)
	if actual.status == memd.StatusTmpFail || actual.status == memd.StatusOutOfMemory {
		return
	}
	f.connection.exercise(requestDecision, requestIsolation)
	rival := f.connection.holder(f.id)
	if !f.judgeAnswer(actual, rival) {
		return
	}
	switch {
	case rival == nil || f.flaw.status != memd.StatusSuccess:
	case actual.status == memd.StatusKeyExists:
		rival.challenged = true
	default:
		// To find the place free, the server has let go of the stream that had
		// ended there, and of its unsent STREAM_END.
		rival.enter(discarded)
	}
	if actual.status == memd.StatusSuccess {
		f.accept(response.Value)
	}
}

// holder returns the stream that has a stream id as far as the consumer knows.
func (c *Connection) holder(id uint16) *Feed {
	for _, stream := range c.open {
		if stream.id == id && stream.phase == flowing {
			return stream
		}
	}
	return nil
}

// servable reports whether the vbucket's state allows the stream.
func (f *Feed) servable() bool {
	return f.judge.state == "active" || f.judge.state != "dead" && !f.flagged(memd.DcpStreamAddFlagActiveOnly)
}

func (f *Feed) judgeAnswer(actual answer, rival *Feed) bool {
	expected := f.flaw
	// The rival's STREAM_END may be waiting behind a shut window.
	uncertain := rival != nil && len(rival.endings()) > 0
	switch {
	case expected.status != memd.StatusSuccess:
	case rival != nil && (!uncertain || actual.status == memd.StatusKeyExists):
		expected = answer{status: memd.StatusKeyExists, because: "the stream is already open"}
	default:
		if expected = f.decide(); !expected.equals(actual) {
			f.judge.purge = f.judge.readPurge()
			expected = f.decide()
		}
	}
	switch {
	case !f.servable():
		// Releases differ in whether the state or another cause is named first.
		if expected.status == memd.StatusSuccess || !expected.equals(actual) {
			expected = answer{status: memd.StatusNotMyVBucket, because: "the vbucket is " + f.judge.state}
		}
	case rival == nil && f.flaw.status == memd.StatusSuccess:
		f.observeAnswer(actual)
	}
	switch {
	case expected.equals(actual):
		return true
	case actual.status == memd.StatusKeyExists && rival == nil:
		f.connection.fail(cleanEnding, "a stream that is over could not be requested again", expected.String(), actual.String())
	default:
		f.connection.wrongAnswer = new(f.connection.finding("a stream request got the wrong answer",
			fmt.Sprintf("%v, because %s", expected, expected.because), actual.String(), shownFrames))
	}
	return false
}

// Misanswered reports whether the latest stream request got a wrong answer.
// Which rule that breaks is decided by the next frame, or else by Close.
func (c *Connection) Misanswered() bool { return c.wrongAnswer != nil }

func (c *Connection) afterWrongAnswer(next *mcbp.Frame) {
	if next.Magic.IsResponse() && next.Opaque == c.requested.opaque {
		c.fail(oneResponse, "a stream request was answered twice", c.wrongAnswer.Expected, c.wrongAnswer.Actual+", then "+mcbp.StatusName(next.Status))
	}
	c.reportWrongAnswer()
}

func (c *Connection) reportWrongAnswer() {
	if c.wrongAnswer != nil && !c.judge.history.Failed() {
		c.judge.history.Fail(requestDecision, *c.wrongAnswer)
	}
	c.wrongAnswer = nil
}

// Where a consumer stands and where a branch ends are partly the producer's
// choice, so the name holds all that the answer depends on: only like requests
// are compared.
func (f *Feed) observeAnswer(actual answer) {
	value := mcbp.StatusName(actual.status)
	if actual.status == memd.StatusRollback {
		value += " to " + f.judge.label(actual.rollback)
	}
	f.judge.history.Observe("the answer to "+f.description(), value)
}

func (f *Feed) description() string {
	judge, request, branch := f.judge, f.request, "an unknown branch"
	if end, known := f.branchEnd(); known {
		branch = "a branch up to " + judge.label(end)
	}
	return fmt.Sprintf("a request for %s from %s (snapshot %s to %s, on %s, flags %#x, purge seqno %s, presented %s) to %s",
		f.filter.label(&judge.ledger), judge.label(request.Start), judge.label(request.SnapStart), judge.label(request.SnapEnd),
		branch, uint32(request.Flags), judge.label(judge.purge), judge.label(f.presentedPurge), judge.label(f.end))
}

func (f *Feed) accept(value []byte) {
	log, err := mcbp.ParseFailoverLog(value)
	if err != nil || len(log) == 0 || !slices.Equal(log, f.judge.log) {
		f.connection.fail(requestDecision, "an accepted stream request did not return the vbucket's failover log", fmt.Sprint(f.judge.log), fmt.Sprint(log))
		return
	}
	f.position.UUID = log[0].UUID
	f.acceptedIn = f.judge.moment()
	f.enter(flowing)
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
		if id != 0 || c.terms.StreamIDs {
			legal = append(legal, memd.StatusDCPStreamIDInvalid)
		}
	}
	switch {
	case !slices.Contains(legal, status):
		c.fail(requestDecision, "a close request got the wrong answer", mcbp.StatusName(legal[0]), mcbp.StatusName(status))
	case stream == nil:
	case !c.terms.EndOnClose:
		stream.enter(discarded)
	case status == memd.StatusSuccess:
		stream.closed = true
	}
}
