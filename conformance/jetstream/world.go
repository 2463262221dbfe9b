package jetstream

import (
	"cmp"
	"maps"
	"slices"

	"github.com/conform/conform/internal/natswire"
)

// world is one state that the stream may be in. There are several only while
// some request has an unknown outcome, or the server had a choice.
type world struct {
	config Stream
	// messages is sorted by sequence.
	messages []Message
	lastSeq  uint64
	ids      map[string]messageID
	removed  map[uint64]removal
	purges   []pastPurge
	// pending holds the unanswered requests that have not taken effect here,
	// and still may.
	pending []Request
	// faults counts those so far, to date removals.
	faults int
}

type messageID struct {
	seq uint64
	// forgettable says that it need last only as long as its message.
	forgettable bool
}

type removal struct {
	// by completes "removed by".
	by      string
	isLimit bool
	faults  int
}

type pastPurge struct {
	Purge
	lastSeq uint64
}

func newWorld(config Stream) *world {
	return &world{config: config, lastSeq: max(config.FirstSeq, 1) - 1, ids: map[string]messageID{}, removed: map[uint64]removal{}}
}

func (w *world) clone() *world {
	twin := *w
	twin.messages, twin.purges, twin.pending = slices.Clone(w.messages), slices.Clone(w.purges), slices.Clone(w.pending)
	twin.ids, twin.removed = maps.Clone(w.ids), maps.Clone(w.removed)
	return &twin
}

// same ignores what only serves to explain a failure.
func (w *world) same(other *world) bool {
	return w.lastSeq == other.lastSeq && w.config == other.config && slices.Equal(w.messages, other.messages) &&
		slices.Equal(w.pending, other.pending) && maps.Equal(w.ids, other.ids)
}

func findSeq(messages []Message, seq uint64) (Message, bool) {
	at, found := slices.BinarySearchFunc(messages, seq, func(m Message, seq uint64) int { return cmp.Compare(m.Seq, seq) })
	if !found {
		return Message{}, false
	}
	return messages[at], true
}

// matching returns the messages under a filter, or all if it is empty.
func (w *world) matching(filter string) []Message {
	var matches []Message
	for _, message := range w.messages {
		if filter == "" || natswire.Matches(filter, message.Subject) {
			matches = append(matches, message)
		}
	}
	return matches
}

// newest returns the last message under a filter, or the zero Message.
func (w *world) newest(filter string) Message {
	for _, message := range slices.Backward(w.messages) {
		if natswire.Matches(filter, message.Subject) {
			return message
		}
	}
	return Message{}
}

// remove takes a sorted list that does not share memory with w.messages.
func (w *world) remove(doomed []Message, why removal) {
	if len(doomed) == 0 {
		return
	}
	why.faults = w.faults
	for _, message := range doomed {
		w.removed[message.Seq] = why
	}
	w.messages = slices.DeleteFunc(w.messages, func(m Message) bool {
		_, gone := findSeq(doomed, m.Seq)
		return gone
	})
}

func allButNewest(messages []Message, keep uint64) []Message {
	return messages[:uint64(len(messages))-min(keep, uint64(len(messages)))]
}

func (w *world) limitSubject(subject string) {
	if limit := w.config.MaxMsgsPerSubject; limit > 0 {
		w.remove(allButNewest(w.matching(subject), uint64(limit)), removal{by: "max-msgs-per-subject", isLimit: true})
	}
}

func (w *world) limitEverySubject() {
	for subject := range w.subjectCounts() {
		w.limitSubject(subject)
	}
}

func (w *world) limitTotal() {
	if limit := w.config.MaxMsgs; limit > 0 && w.config.Discard != natswire.DiscardNew {
		w.remove(slices.Clone(allButNewest(w.messages, uint64(limit))), removal{by: "max-msgs", isLimit: true})
	}
}

func (w *world) subjectCounts() map[string]uint64 {
	counts := map[string]uint64{}
	for _, message := range w.messages {
		counts[message.Subject]++
	}
	return counts
}

func (w *world) firstSeq() uint64 {
	if len(w.messages) == 0 {
		return w.lastSeq + 1
	}
	return w.messages[0].Seq
}

// purgeThatSpared returns the latest purge that could be blamed for the loss
// of a message.
func (w *world) purgeThatSpared(message Message) (pastPurge, bool) {
	for _, purge := range slices.Backward(w.purges) {
		if message.Seq <= purge.lastSeq || purge.Filter == "" || natswire.Matches(purge.Filter, message.Subject) {
			return purge, true
		}
	}
	return pastPurge{}, false
}
