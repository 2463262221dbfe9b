package dcp

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

func (c *Connection) failoverLogAnswered(response *mcbp.Frame) {
	c.exercise(requestDecision)
	log, err := mcbp.ParseFailoverLog(response.Value)
	switch {
	case response.Status == memd.StatusNotMyVBucket && c.judge.state == "dead":
	case outsideTheProtocol(response.Status):
		c.judge.history.Doubt("a request for the failover log was refused: " + mcbp.StatusName(response.Status))
	case response.Status != memd.StatusSuccess:
		c.fail(requestDecision, "a request for the failover log was refused", "ok", mcbp.StatusName(response.Status))
	case err != nil || !slices.Equal(log, c.judge.log):
		c.fail(requestDecision, "a request for the failover log did not return the vbucket's", fmt.Sprint(c.judge.log), fmt.Sprint(log))
	}
}

var queriedStates = map[memd.VbucketState]string{memd.VbucketStateActive: "active", memd.VbucketStateReplica: "replica", memd.VbucketStateDead: "dead"}

// seqnosAnswered judges the one entry of the list that is the scenario's.
func (c *Connection) seqnosAnswered(request, response *mcbp.Frame) {
	c.exercise(requestDecision)
	judge := c.judge
	query, _ := mcbp.ParseSeqnoQuery(request.Extras)
	in := judge.collection(query.Collection)
	if !c.terms.Collections {
		in = judge.collection(0)
	}
	whole := c.terms.Collections && !query.HasCollection
	exists := whole || in != nil && in.dropped == 0
	switch status := response.Status; {
	case status == memd.StatusInvalidArgs && query.HasCollection && !c.terms.Collections, status == memd.StatusCollectionUnknown && !exists:
		return
	case outsideTheProtocol(status):
		judge.history.Doubt("a request for the high seqnos was refused: " + mcbp.StatusName(status))
		return
	case status != memd.StatusSuccess:
		c.fail(requestDecision, "a request for the high seqnos was refused", "ok", mcbp.StatusName(status))
		return
	}
	all, err := mcbp.ParseVBucketSeqnos(response.Value)
	if err != nil {
		c.Garbled(err)
		return
	}
	var actual, legal []uint64
	for _, listed := range all {
		if listed.VBucket == judge.number {
			actual = append(actual, listed.Seqno)
		}
	}
	switch {
	case !exists || judge.state != cmp.Or(queriedStates[query.State], judge.state) || query.State == 0 && judge.state == "dead":
	case whole:
		legal = []uint64{judge.high, judge.visible()}
	case c.terms.Collections:
		legal = []uint64{in.high, in.visible}
	default:
		// No stream could take this consumer to the seqno of a prepare or an abort.
		legal = []uint64{in.visible}
	}
	if len(actual) != min(1, len(legal)) || len(actual) == 1 && !slices.Contains(legal, actual[0]) {
		c.fail(requestDecision, fmt.Sprintf("the list of high seqnos is wrong about vbucket %d", judge.number), fmt.Sprint(legal[:min(1, len(legal))]), fmt.Sprint(actual))
	}
}

// visible returns the newest seqno that is no prepare or abort.
func (l *ledger) visible() uint64 {
	for _, e := range slices.Backward(l.entries) {
		if !e.kind.isPending() {
			return e.seqno
		}
	}
	return l.base
}
