package dcp

import (
	"fmt"
	"slices"
	"strings"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/internal/dcpform"
	"github.com/conform/conform/internal/mcbp"
)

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
func (f *Feed) endings() []memd.StreamEndStatus {
	var reasons []memd.StreamEndStatus
	allow := func(reason memd.StreamEndStatus, possible bool) {
		if possible {
			reasons = append(reasons, reason)
		}
	}
	// A consumer without collections knows no filter-empty.
	emptied := !f.filter.exists(&f.judge.ledger)
	allow(memd.StreamEndOK, f.end <= f.judge.high || f.historyLost && f.end != mcbp.NoEnd || emptied && !f.terms.Collections)
	allow(memd.StreamEndClosed, f.closed)
	// The protocol defines a reason for a rollback, but every release sends
	// state-changed in its place.
	rollback := f.historyLost || f.judge.purgedThrough(f.last+1)
	allow(memd.StreamEndStateChanged, f.branched || rollback)
	allow(mcbp.StreamEndRollback, rollback)
	allow(memd.StreamEndFilterEmpty, emptied && f.terms.Collections)
	return reasons
}

func reasonNames(reasons []memd.StreamEndStatus) string {
	names := make([]string, len(reasons))
	for i, reason := range reasons {
		names[i] = mcbp.EndReasonName(reason)
	}
	return strings.Join(names, " or ")
}

func (f *Feed) streamEnd(frame *mcbp.Frame) error {
	code, err := mcbp.ParseUint32(frame.Extras)
	if err != nil {
		return err
	}
	reason, legal := memd.StreamEndStatus(code), f.endings()
	f.connection.exercise(cleanEnding)
	f.outcome.End = mcbp.EndReasonName(reason)
	f.outcome.RolledBack = slices.Contains(legal, mcbp.StreamEndRollback) && (reason == memd.StreamEndStateChanged || reason == mcbp.StreamEndRollback)
	f.enter(ended)
	actual := "STREAM_END with reason " + f.outcome.End
	switch {
	case reason == memd.StreamEndBackfillFailed || reason == mcbp.StreamEndLostPrivileges || reason == memd.StreamEndTooSlow && f.lags():
		f.interrupted(reason)
		return nil
	case reason == memd.StreamEndOK && !slices.Contains(legal, reason):
		f.fail(streamEndArrives, "reported success before its end seqno existed", "an open stream", actual)
	case len(legal) == 0:
		f.fail(cleanEnding, "ended although nothing had happened to end it", "an open stream", actual)
	case !slices.Contains(legal, reason):
		f.fail(cleanEnding, "ended with a reason that is not true", "reason "+reasonNames(legal), actual)
	case reason == memd.StreamEndOK:
		f.completed()
	case reason == memd.StreamEndFilterEmpty:
		f.finishSnapshot()
		f.passOver(f.judge.high, f.judge.high)
	case f.outcome.RolledBack && !f.branched:
		f.rolledBack()
	}
	if len(legal) == 1 {
		f.judge.history.Observe("the end of "+f.description(), f.outcome.End)
	}
	return nil
}

func (f *Feed) completed() {
	f.connection.exercise(streamEndArrives)
	f.finishSnapshot()
	if f.snapshot.Unordered {
		f.fail(streamEndArrives, "reported success inside an out-of-order snapshot", "the end of that snapshot first", "STREAM_END with reason ok")
	}
	switch missed := f.firstMissed(min(f.end, f.judge.high), f.end); {
	case missed == nil:
	case missed.kind.isTombstone() && missed.seqno <= f.judge.purge:
		f.failSilentPurge(missed)
	default:
		f.fail(streamEndArrives, fmt.Sprintf("reported success without having sent %v", missed),
			fmt.Sprintf("every change up to seqno %d", f.end), fmt.Sprintf("STREAM_END with reason ok after seqno %d", f.last))
	}
}

// lags reports whether the consumer can have kept the producer waiting.
func (f *Feed) lags() bool { return f.outstanding() != nil || f.last < f.snapshot.End }

// interrupted takes an end whose cause lies outside the scenario, unless it
// comes every time.
func (f *Feed) interrupted(reason memd.StreamEndStatus) {
	f.outcome.Interrupted = true
	if reason != memd.StreamEndTooSlow && f.loops() {
		f.fail(cleanEnding, fmt.Sprintf("was accepted from seqno %d and ended with reason %s %d times in a row, so its consumer can get no further", f.last, f.outcome.End, dcpform.LoopRounds),
			"a stream that goes on, since nothing was done to the server's disk or to the consumer's rights", "STREAM_END with reason "+f.outcome.End)
		return
	}
	f.judge.history.Doubt("the server ended a stream for a cause outside the scenario: " + f.outcome.End)
}

// loops counts a stream that has ended, and reports whether enough in a row have
// got nowhere.
func (f *Feed) loops() bool {
	run, now := &f.connection.rollbacks, f.judge.moment()
	if f.acceptedIn != now || f.last != f.request.Start {
		return false
	}
	if run.in != now || run.start != f.last {
		*run = rollbackRun{in: now, start: f.last}
	}
	run.rounds++
	return run.rounds >= dcpform.LoopRounds
}

func (f *Feed) rolledBack() {
	f.connection.exercise(noRollbackLoop, noSilentPurge)
	if f.judge.purge = f.judge.readPurge(); !f.loops() {
		return
	}
	var needless string
	if high, filtered := f.filterHigh(); filtered && high <= f.last && f.last < f.judge.purge && !f.judge.persistent {
		needless = "; the bucket is ephemeral, and the filter has missed nothing"
	}
	f.fail(noRollbackLoop,
		fmt.Sprintf("was accepted from seqno %d and ended with reason %s %d times in a row; that message names no seqno to roll back to, so the consumer retries for ever", f.last, f.outcome.End, dcpform.LoopRounds),
		"a stream that stays open, or a response that names a rollback seqno",
		fmt.Sprintf("ok, then STREAM_END with reason %s, each time, while the vbucket kept its state, its high seqno %d and its purge seqno %d", f.outcome.End, f.judge.high, f.judge.purge)+needless)
}
