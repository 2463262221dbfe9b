// Package sweep keeps the books for tests that change, one at a time, every
// field and message between a correct server and a judge. Each change must give
// a finding, or be in the table of freedoms on the protocol's page.
package sweep

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// The changes that act on a whole message. Any other change is named after its
// field.
const (
	Drop    = "drop"
	Repeat  = "repeat"
	Reorder = "reorder"
	Insert  = "insert"
)

// Change is a kind of message, and its field or one of the four moves. A name
// may end in a condition, as in "cas (from disk)", to keep a freedom narrow.
type Change struct{ Message, What string }

func (c Change) String() string { return "`" + c.Message + "` `" + c.What + "`" }

// Tally counts what became of changes. The zero value is ready, and it is safe
// for concurrent use.
type Tally struct {
	mu     sync.Mutex
	counts map[Change]*count
}

type count struct {
	tried, missed int
	firstMiss     string
}

// Add notes one try. Only the verdict "fail" is a finding: a run that ended in
// an error or was inconclusive has missed the change. The example says how to
// see this try again.
func (t *Tally) Add(change Change, verdict, example string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[Change]*count{}
	}
	if t.counts[change] == nil {
		t.counts[change] = &count{}
	}
	c := t.counts[change]
	if c.tried++; verdict != "fail" {
		c.missed++
		c.firstMiss = cmp.Or(c.firstMiss, verdict+": "+example)
	}
}

// Messages lists the kinds of message that were changed, sorted.
func (t *Tally) Messages() []string {
	var messages []string
	for _, change := range t.changes() {
		messages = append(messages, change.Message)
	}
	return slices.Compact(messages)
}

func (t *Tally) String() string {
	var tried, missed int
	for _, c := range t.counts {
		tried, missed = tried+c.tried, missed+c.missed
	}
	return fmt.Sprintf("%d tries of %d changes to %d kinds of message: %d findings", tried, len(t.counts), len(t.Messages()), tried-missed)
}

// Unexcused reports each change that was missed even once and is no freedom. It
// suits a partial sweep, as under -short.
func (t *Tally) Unexcused(freedoms []Freedom) error {
	if len(t.counts) == 0 {
		return errors.New("nothing was changed")
	}
	var faults []error
	for _, change := range t.changes() {
		c := t.counts[change]
		if c.missed > 0 && !slices.ContainsFunc(freedoms, func(f Freedom) bool { return f.excuses(change) }) {
			faults = append(faults, fmt.Errorf("%v gave no finding %d of %d times, first %s", change, c.missed, c.tried, c.firstMiss))
		}
	}
	return errors.Join(faults...)
}

// Check reports what Unexcused does, and each name in the freedoms that excuses
// nothing.
func (t *Tally) Check(freedoms []Freedom) error {
	faults := []error{t.Unexcused(freedoms)}
	for _, freedom := range freedoms {
		for _, part := range freedom.parts() {
			used := func(change Change) bool { return t.counts[change].missed > 0 && part.excuses(change) }
			if !slices.ContainsFunc(t.changes(), used) {
				faults = append(faults, fmt.Errorf("the freedom %q of %q excuses nothing", part.Changes, part.Messages))
			}
		}
	}
	return errors.Join(faults...)
}

func (t *Tally) changes() []Change {
	return slices.SortedFunc(maps.Keys(t.counts), func(a, b Change) int {
		return cmp.Or(cmp.Compare(a.Message, b.Message), cmp.Compare(a.What, b.What))
	})
}
