package dcp

import (
	"fmt"
	"slices"
	"strings"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// One round could be a race that the stats did not show. Three are a loop.
const loopRounds = 3

// moment is all that the answer to a stream request depends on.
type moment struct {
	high, purge uint64
	branches    int
}

func (j *Judge) moment() moment { return moment{j.high, j.purge, j.branches} }

// rollbackRun counts the requests in a row that got nowhere.
type rollbackRun struct {
	in     moment
	start  uint64
	rounds int
}

// endings lists the reasons for which the stream may have ended by now.
func (s *Stream) endings() []memd.StreamEndStatus {
	var reasons []memd.StreamEndStatus
	allow := func(reason memd.StreamEndStatus, possible bool) {
		if possible {
			reasons = append(reasons, reason)
		}
	}
	allow(memd.StreamEndOK, s.end <= s.judge.high || s.historyLost && s.end != mcbp.NoEnd)
	allow(memd.StreamEndClosed, s.closed)
	allow(memd.StreamEndStateChanged, s.branched)
	allow(mcbp.StreamEndRollback, s.historyLost || s.judge.purgedThrough(s.last+1))
	allow(memd.StreamEndFilterEmpty, !s.filter.exists(&s.judge.ledger))
	return reasons
}

func reasonNames(reasons []memd.StreamEndStatus) string {
	names := make([]string, len(reasons))
	for i, reason := range reasons {
		names[i] = mcbp.EndReasonName(reason)
	}
	return strings.Join(names, " or ")
}

func (s *Stream) streamEnd(frame *mcbp.Frame) error {
	code, err := mcbp.ParseUint32(frame.Extras)
	if err != nil {
		return err
	}
	reason, legal := memd.StreamEndStatus(code), s.endings()
	s.connection.exercise(cleanEnding)
	s.outcome.End = mcbp.EndReasonName(reason)
	s.enter(ended)
	actual := "STREAM_END with reason " + s.outcome.End
	switch {
	case reason == memd.StreamEndBackfillFailed || reason == mcbp.StreamEndLostPrivileges:
		s.judge.history.Doubt("the server ended a stream for a cause outside the scenario: " + s.outcome.End)
	case reason == memd.StreamEndOK && !slices.Contains(legal, reason):
		s.fail(streamEndArrives, "reported success before its end seqno existed", "an open stream", actual)
	case len(legal) == 0:
		s.fail(cleanEnding, "ended although nothing had happened to end it", "an open stream", actual)
	case !slices.Contains(legal, reason):
		s.fail(cleanEnding, "ended with a reason that is not true", "reason "+reasonNames(legal), actual)
	case reason == memd.StreamEndOK:
		s.completed()
	case reason == mcbp.StreamEndRollback && !s.branched:
		s.rolledBack()
	}
	if len(legal) == 1 {
		s.judge.history.Observe("the end of "+s.description(), s.outcome.End)
	}
	return nil
}

func (s *Stream) completed() {
	s.connection.exercise(streamEndArrives)
	s.finishSnapshot()
	if s.snapshot.unordered {
		s.fail(streamEndArrives, "reported success inside an out-of-order snapshot", "the end of that snapshot first", "STREAM_END with reason ok")
	}
	switch missed := s.firstMissed(s.end, s.end); {
	case missed == nil:
	case missed.kind.isTombstone() && missed.seqno <= s.judge.purge:
		s.failSilentPurge(missed)
	default:
		s.fail(streamEndArrives, fmt.Sprintf("reported success without having sent %v", missed),
			fmt.Sprintf("every change up to seqno %d", s.end), fmt.Sprintf("STREAM_END with reason ok after seqno %d", s.last))
	}
}

func (s *Stream) rolledBack() {
	s.connection.exercise(noRollbackLoop, noSilentPurge)
	s.judge.purge = s.judge.readPurge()
	run, now := &s.connection.rollbacks, s.judge.moment()
	if s.acceptedIn != now || s.last != s.request.Start {
		return
	}
	if run.in != now || run.start != s.last {
		*run = rollbackRun{in: now, start: s.last}
	}
	if run.rounds++; run.rounds < loopRounds {
		return
	}
	s.fail(noRollbackLoop,
		fmt.Sprintf("was accepted from seqno %d and then ended with reason rollback, %d times in a row while nothing changed; the consumer is never told where to roll back to", s.last, loopRounds),
		"a stream that stays open, or a response that names a rollback seqno",
		fmt.Sprintf("ok, then STREAM_END with reason rollback, each time (high seqno %d, purge seqno %d)", now.high, now.purge))
}
