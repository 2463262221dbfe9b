package jetstream

import (
	"fmt"
	"maps"
	"slices"

	"github.com/conform/conform/internal/natswire"
)

// claim is how far a consumer keeps a message in an interest stream.
type claim int

const (
	noClaim claim = iota
	// weakClaim is on a message that matches, but that it need not deliver.
	weakClaim
	firmClaim
)

func (c *consumer) claimOn(e *entry) claim {
	_, isOpen := c.open[e.Seq]
	switch matches := c.matches(e.Subject); {
	case matches && (isOpen || c.owes(e)):
		return firmClaim
	case isOpen, matches && c.marks[e.Seq] != settled && e.Seq >= c.begin:
		return weakClaim
	}
	return noClaim
}

func (w *world) strongestClaim(e *entry) (strongest claim) {
	for _, c := range w.consumers {
		strongest = max(strongest, c.claimOn(e))
	}
	return strongest
}

// isUnwanted reports whether a new message is dropped at once.
func (w *world) isUnwanted(subject string) bool {
	if w.config.Retention != natswire.RetainInterest {
		return false
	}
	for _, c := range w.consumers {
		if c.matches(subject) {
			return false
		}
	}
	return true
}

// release removes from an interest stream, from a sequence on, what no consumer
// needs any more.
func (w *world) release(from uint64, by string) {
	if w.config.Retention != natswire.RetainInterest {
		return
	}
	for place, e := range w.from(from) {
		switch claim := w.strongestClaim(e); {
		// A new claim may come too late for a message that was free to go.
		case claim == firmClaim:
		case claim == noClaim && !e.spare:
			w.retire(place, by)
		default:
			e.spare, w.trailing = true, true
		}
	}
}

func (w *world) retire(place int, by string) {
	w.remove([]int{place}, removal{by: by, unseen: true, faults: w.faults})
	w.trailing = true
}

// reconsider follows a change between limits and interest. Nothing promises that
// a stream then drops what was settled before. What was free to go may have gone already.
func (w *world) reconsider() {
	for _, e := range w.from(0) {
		e.spare = e.spare || w.config.hasRetention() && w.strongestClaim(e) != firmClaim
	}
	w.trailing = true
}

// settle ends a consumer's business with a message.
func (w *world) settle(c *consumer, seq uint64, by string) {
	if debt := c.open[seq]; c.isLast(debt) {
		c.stalledAt = min(c.stalledAt, seq)
	}
	delete(c.open, seq)
	c.marks[seq] = settled
	e := w.entryOf(seq)
	if e == nil || !w.config.hasRetention() {
		return
	}
	place, _ := w.placeOf(seq)
	switch claim := w.strongestClaim(e); {
	case w.config.Retention == natswire.RetainWorkQueue && claim == noClaim, claim == noClaim && !e.spare:
		w.retire(place, by)
	case claim != firmClaim || w.config.Retention == natswire.RetainWorkQueue:
		e.spare, w.trailing = true, true
	}
}

func (w *world) hasSpare() bool {
	if w.config.hasRetention() {
		for _, e := range w.from(0) {
			if e.spare {
				return true
			}
		}
	}
	return false
}

// confirmRemovals follows a reading that showed them.
func (w *world) confirmRemovals() {
	if w.trailing = false; !w.config.hasRetention() {
		for _, e := range w.from(0) {
			e.spare = false
		}
		return
	}
	for place, e := range w.entries {
		if e.removed != nil && e.removed.unseen {
			seen := *e.removed
			seen.unseen, w.entries[place].removed = false, &seen
		}
	}
}

// keeperOf says what promise of retention or time keeps a message, or returns "".
func (w *world) keeperOf(seq uint64) string {
	e := w.entryOf(seq)
	if w.config.hasRetention() {
		for _, name := range slices.Sorted(maps.Keys(w.consumers)) {
			if w.consumers[name].claimOn(e) == firmClaim {
				return fmt.Sprintf("consumer %s has not acknowledged sequence %d", name, seq)
			}
		}
		return fmt.Sprintf("no consumer has acknowledged sequence %d", seq)
	}
	if lifetime := w.lifetime(e); lifetime > 0 {
		return fmt.Sprintf("sequence %d has not lived its %s", seq, lifetime)
	}
	if w.config.hasLifetimes() {
		return fmt.Sprintf("sequence %d has no end to its life", seq)
	}
	return ""
}
