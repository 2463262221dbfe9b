package dcp

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/internal/mcbp"
)

const none = "none"

// transcript is what expect steps are held against.
type transcript struct {
	// status is that of the first answer.
	status string
	feeds  []*dcp.Feed
}

func (t *transcript) note(status memd.StatusCode, feed *dcp.Feed) {
	t.status = cmp.Or(t.status, mcbp.StatusName(status))
	if feed != nil {
		t.feeds = append(t.feeds, feed)
	}
}

func (t *transcript) lastRollback() string {
	for _, feed := range slices.Backward(t.feeds) {
		if outcome := feed.Outcome(); memd.StatusCode(outcome.Status) == memd.StatusRollback {
			return strconv.FormatUint(outcome.Rollback, 10)
		}
	}
	return none
}

// firstEnd has two names for a state-changed that stands for a rollback, and
// gives the one that is expected.
func (t *transcript) firstEnd(expected string) string {
	for _, feed := range t.feeds {
		switch outcome := feed.Outcome(); {
		case outcome.RolledBack && expected == mcbp.EndReasonName(mcbp.StreamEndRollback):
			return expected
		case outcome.End != "":
			return outcome.End
		}
	}
	return none
}

func (p *player) expect(step dcp.Expect) {
	s := p.subscription(step.Name)
	if step.Status != "" {
		p.history.Expect("status", step.Status, cmp.Or(s.since.status, none))
	}
	if step.Rollback != "" {
		p.history.Expect("rollback seqno", strconv.FormatUint(p.judge.Seqno(step.Rollback), 10), s.since.lastRollback())
	}
	if step.End != "" {
		p.history.Expect("end of the stream", step.End, s.since.firstEnd(step.End))
	}
	var documents []dcp.Key
	if s.feed != nil {
		documents = s.feed.Documents()
	}
	if step.Holds != nil {
		p.history.Expect("documents", listKeys(step.Holds), listKeys(documents))
	}
	if step.Count != nil {
		p.history.Expect("count of documents", strconv.Itoa(*step.Count), strconv.Itoa(len(documents)))
	}
	for _, kind := range step.Saw {
		if kind == "oso-snapshot" && !p.saw(s, kind) {
			p.history.Doubt("the server chose to send no out-of-order snapshot")
			continue
		}
		p.history.Expect("messages", "a "+kind, choose(p.saw(s, kind), "a "+kind, none))
	}
	if step.Connection != "" {
		p.history.Expect("state of the connection", step.Connection, choose(p.consumer != nil, "open", "closed"))
	}
}

func (p *player) saw(s *subscription, kind string) bool {
	if kind == "noop" {
		return p.consumer != nil && p.consumer.noops > 0
	}
	return slices.ContainsFunc(s.since.feeds, func(feed *dcp.Feed) bool { return feed.Saw(kind) })
}

func choose(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func listKeys(keys []dcp.Key) string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = string(key)
	}
	slices.Sort(names)
	return cmp.Or(strings.Join(names, ","), none)
}
