package dcp

import (
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/mcbp"
)

// The answer to a request is worked out from the purge seqno and the failover log
// that the server shows, so neither is taken on trust.

func (j *Judge) checkPurge() {
	const message, expected = "the purge seqno is that of no purged tombstone, so consumers that have missed nothing are rolled back", "the seqno of a tombstone below the high seqno"
	switch e := j.at(j.purge); {
	case j.purge <= j.blindThrough:
	case j.purge >= j.high:
		j.failPremise(message, expected, fmt.Sprintf("%d, with the high seqno at %d", j.purge, j.high))
	case e != nil && !e.kind.leavesTombstone():
		j.failPremise(message, expected, "that of "+e.String())
	}
}

// checkBranch judges the log of a vbucket that has just become active. A server
// may forget the oldest entries.
func (j *Judge) checkBranch(before mcbp.FailoverLog) {
	if len(j.log) == 0 {
		return
	}
	newest, older := j.log[0], j.log[1:]
	kept := slices.DeleteFunc(slices.Clone(before), func(entry mcbp.Token) bool { return entry.Seqno > newest.Seqno })
	switch {
	case newest.UUID == 0 || newest.Seqno > j.high || slices.ContainsFunc(before, func(entry mcbp.Token) bool { return entry.UUID == newest.UUID }):
		j.failPremise("the vbucket became active with no new branch of history, so a consumer that is ahead of it may not be rolled back",
			fmt.Sprintf("a new uuid at seqno %d or below", j.high), fmt.Sprint(j.log))
	case len(older) > len(kept) || len(older) == 0 && len(kept) > 0 || !slices.Equal(older, kept[:len(older)]):
		j.failPremise("a new branch of history changed the entries before it in the failover log", fmt.Sprint(kept), fmt.Sprint(older))
	}
}

func (j *Judge) failPremise(message, expected, actual string) {
	if !j.history.Failed() {
		j.history.Fail(requestDecision, conformance.Finding{Message: message, Expected: expected, Actual: actual})
	}
}
