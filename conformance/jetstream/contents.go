package jetstream

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/conform/conform/internal/natswire"
)

// contents is every message that a stream has stored, removed ones too. Storing
// one, and removing the oldest overall or on a subject, takes constant time.
type contents struct {
	// entries is sorted by sequence. A message is known by its place in it.
	entries []entry
	// oldest is the first place that is not removed.
	oldest    int
	bySubject map[string][]int
	count     int
	bytes     uint64
	// listed is the result of messages, until something changes.
	listed []Message
}

type entry struct {
	Message
	size    uint64
	removed *removal
	// It was stored between sent and storedBy, by the kit's clock.
	sent, storedBy int64
	ttl            time.Duration
	isMarker       bool
	// spare says that retention may remove it or not.
	spare bool
}

type removal struct {
	// by completes "removed by".
	by      string
	isLimit bool
	// unseen says that it may trail its cause, and that no reading has shown it yet.
	unseen bool
	faults int
	// earlier counts the removals before it.
	earlier int
}

func (c contents) clone() contents {
	c.entries, c.bySubject = slices.Clone(c.entries), maps.Clone(c.bySubject)
	for subject, places := range c.bySubject {
		c.bySubject[subject] = slices.Clone(places)
	}
	return c
}

func (c *contents) add(e entry) (place int) {
	c.bySubject[e.Subject] = append(c.bySubject[e.Subject], len(c.entries))
	c.entries = append(c.entries, e)
	c.count, c.bytes, c.listed = c.count+1, c.bytes+e.size, nil
	return len(c.entries) - 1
}

// from yields the stored messages from a sequence on, with their places. They may
// be removed meanwhile.
func (c *contents) from(seq uint64) iter.Seq2[int, *entry] {
	return func(yield func(int, *entry) bool) {
		first, _ := c.placeOf(seq)
		for place := max(first, c.oldest); place < len(c.entries); place++ {
			if e := &c.entries[place]; e.removed == nil && !yield(place, e) {
				return
			}
		}
	}
}

// entryOf returns nil unless the sequence is stored.
func (c *contents) entryOf(seq uint64) *entry {
	if place, ok := c.placeOf(seq); ok && c.entries[place].removed == nil {
		return &c.entries[place]
	}
	return nil
}

func (c *contents) removals() int { return len(c.entries) - c.count }

func (c *contents) remove(places []int, why removal) {
	why.earlier = c.removals()
	for _, place := range places {
		e := &c.entries[place]
		e.removed, c.count, c.bytes, c.listed = &why, c.count-1, c.bytes-e.size, nil
		left := c.bySubject[e.Subject]
		if at, _ := slices.BinarySearch(left, place); at == 0 {
			left = left[1:]
		} else {
			left = slices.Delete(left, at, at+1)
		}
		if c.bySubject[e.Subject] = left; len(left) == 0 {
			delete(c.bySubject, e.Subject)
		}
	}
	for c.oldest < len(c.entries) && c.entries[c.oldest].removed != nil {
		c.oldest++
	}
}

// messages returns those that are stored. The caller must not change them.
func (c *contents) messages() []Message {
	if c.listed == nil && c.count > 0 {
		c.listed = make([]Message, 0, c.count)
		for _, e := range c.entries[c.oldest:] {
			if e.removed == nil {
				c.listed = append(c.listed, e.Message)
			}
		}
	}
	return c.listed
}

// placeOf returns where a sequence is, or would be.
func (c *contents) placeOf(seq uint64) (place int, everStored bool) {
	return slices.BinarySearchFunc(c.entries, seq, func(e entry, seq uint64) int { return cmp.Compare(e.Seq, seq) })
}

func (c *contents) stored(seq uint64) (Message, bool) {
	if e := c.entryOf(seq); e != nil {
		return e.Message, true
	}
	return Message{}, false
}

func (c *contents) everHeld(message Message) bool {
	place, ok := c.placeOf(message.Seq)
	return ok && c.entries[place].Message == message
}

// removalOf returns nil unless the sequence was stored and then removed.
func (c *contents) removalOf(seq uint64) *removal {
	if place, ok := c.placeOf(seq); ok {
		return c.entries[place].removed
	}
	return nil
}

// matching returns the places of the stored messages under a filter, or of all if
// it is empty, oldest first.
func (c *contents) matching(filter string) (places []int) {
	for subject, these := range c.bySubject {
		if filter == "" || natswire.Matches(filter, subject) {
			places = append(places, these...)
		}
	}
	slices.Sort(places)
	return places
}

// newest returns the last message under a filter, or the zero Message.
func (c *contents) newest(filter string) (newest Message) {
	for subject, places := range c.bySubject {
		if last := c.entries[places[len(places)-1]]; last.Seq > newest.Seq && natswire.Matches(filter, subject) {
			newest = last.Message
		}
	}
	return newest
}

// next returns the first message under a filter from a sequence on, or the zero
// Message.
func (c *contents) next(filter string, seq uint64) Message {
	for _, e := range c.from(seq) {
		if natswire.Matches(filter, e.Subject) {
			return e.Message
		}
	}
	return Message{}
}

func allButNewest(places []int, keep uint64) []int {
	return slices.Clone(places[:uint64(len(places))-min(keep, uint64(len(places)))])
}
