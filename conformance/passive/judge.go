// Package passive judges traffic that the kit did not cause: a capture, what passes
// through a proxy, or the clients of the reference. It knows no scenario, so it
// decides what the frames alone can, and says which rules that leaves out.
package passive

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/flow"
	"github.com/conform/conform/internal/text"
)

const (
	// patience is how long something may be overdue before it earns a warning, which
	// is withdrawn if it comes after all.
	patience = 5 * time.Second
	// Connections that have ended beyond so many are reported together.
	maxQuietOutcomes, maxOutcomes = 2000, 3000
)

// Options say what is known beside the traffic.
type Options struct {
	// OneConsumer says that all DCP connections to a bucket are one consumer's.
	OneConsumer bool
	// Deadline, unless it is 0, says that consumers want their streams for good, and
	// answer, acknowledge and ask again within that time.
	Deadline time.Duration
	// Changed is given by a server that shows every connection of every node. It reports
	// whether it holds a change in a range, to one of some collections or, for nil, to any.
	// Only the clients are then judged.
	Changed func(bucket string, vbucket uint16, after, upTo uint64, collections []uint32) bool
	// Found, if set, hears of each finding as it is made.
	Found func(connection string, finding conformance.Finding, warning bool)
}

// Outcome is what became of one connection.
type Outcome struct {
	Name string
	conformance.Judgement
	Warnings  []conformance.Finding
	NotJudged []conformance.Unjudged
}

// Judge is a flow.Observer. Its memory is bounded, whatever it is shown. It is not
// safe for concurrent use.
type Judge struct {
	options Options
	seed    maphash.Seed
	// order counts frames, over all connections.
	order  uint64
	opened int

	open   map[int]*connection
	closed []*account
	excess map[conformance.Verdict]*account

	// streams and keys count what all DCP connections hold.
	streams, keys int
	spareKeys     map[uint64]struct{}
	latest        recent[lineage, *stream]
	vbuckets      recent[vbucketID, *vbucket]
	// queried is the order of the latest request that may have told a client the high seqnos.
	queried uint64
	xdcrMemory
	jetstreamMemory
}

// New returns a judge that has seen nothing.
func New(options Options) *Judge {
	return &Judge{options: options, seed: maphash.MakeSeed(), open: map[int]*connection{}, excess: map[conformance.Verdict]*account{}}
}

// Declare sets OneConsumer, and a Deadline unless there is one. It returns the deadline.
func (j *Judge) Declare(deadline time.Duration) time.Duration {
	j.options.OneConsumer, j.options.Deadline = true, cmp.Or(j.options.Deadline, deadline)
	return j.options.Deadline
}

func (j *Judge) servesAll() bool { return j.options.Changed != nil }

// Open implements flow.Observer.
func (j *Judge) Open(addresses [2]string, fromStart bool) flow.Stream {
	j.opened++
	c := newConnection(j, addresses, fromStart)
	j.open[c.number] = c
	return c
}

// Tick lets time pass on the open connections. A capture needs none.
func (j *Judge) Tick(now time.Time) {
	for _, c := range j.open {
		c.tick(flow.Moment{Time: now}, false)
	}
}

// Outcomes gives the verdicts so far, in the order in which the connections began.
// Those of other protocols have none.
func (j *Judge) Outcomes() []Outcome {
	accounts := slices.Clone(j.closed)
	for _, c := range j.open {
		if c.protocol != "" {
			accounts = append(accounts, c.account)
		}
	}
	slices.SortFunc(accounts, func(a, b *account) int { return cmp.Compare(a.number, b.number) })
	for _, verdict := range slices.Sorted(maps.Keys(j.excess)) {
		accounts = append(accounts, j.excess[verdict])
	}
	outcomes := make([]Outcome, len(accounts))
	for i, a := range accounts {
		outcomes[i] = a.outcome(j.servesAll())
	}
	return outcomes
}

func (j *Judge) retire(a *account) {
	delete(j.open, a.number)
	switch {
	case a.protocol == "":
		return
	case len(j.closed) < maxQuietOutcomes || len(j.closed) < maxOutcomes && len(a.raised) > 0:
		j.closed = append(j.closed, a)
		return
	}
	verdict := a.verdict()
	sum := cmp.Or(j.excess[verdict], &account{protocol: a.protocol, unjudged: map[string]ruleSet{}})
	j.excess[verdict] = sum
	sum.number++
	sum.label = fmt.Sprintf("%s (%s)", text.Count(sum.number, "more connection"), verdict)
	sum.exercised |= a.exercised
	sum.skip, sum.doubt = cmp.Or(sum.skip, a.skip), cmp.Or(sum.doubt, a.doubt)
	maps.Copy(sum.unjudged, a.unjudged)
	for _, c := range a.raised {
		sum.admit(c)
	}
}
