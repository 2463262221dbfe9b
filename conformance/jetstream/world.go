package jetstream

import (
	"maps"
	"slices"
	"time"

	"github.com/conform/conform/internal/natswire"
)

// world is one state that the stream may be in. There are several only while
// some request has an unknown outcome, or the server had a choice.
type world struct {
	contents
	config Stream
	// echo is the configuration that the server must report, and window the
	// duplicate window in it.
	echo       string
	window     time.Duration
	prefixSize int
	lastSeq    uint64
	ids        map[string]messageID
	// lastID is the id of the latest message, or "" if it had none.
	lastID string
	purges []pastPurge
	// pending holds the unanswered requests that have not taken effect here,
	// and still may.
	pending []Request
	// stragglers are pending publishes that are too many to follow one by one. They are
	// looked for again after each fault, which is when a held request gets through.
	stragglers []Request
	// synced is how far the stream had got when it was last written to disk.
	synced landmark
	// faults counts those so far, to date removals.
	faults int

	consumers map[string]*consumer
	// stamps are the messages' timestamps, which all worlds share.
	stamps map[uint64]int64
	// trailing says that retention has removed what the server may not have yet.
	trailing bool
	links    []link
	// guessed says that it rests on a guess at messages that were gone before any reading.
	guessed bool
	// droppedBefore numbers the first fault that comes after a source dropped a repeated id.
	droppedBefore int
	// repeatAwaited says that one which it was free to drop may only have been late.
	repeatAwaited bool
}

type pastPurge struct {
	Purge
	lastSeq uint64
}

func newWorld(config Stream) *world {
	return &world{
		contents: contents{bySubject: map[string][]int{}},
		config:   config, lastSeq: max(config.FirstSeq, 1) - 1, ids: map[string]messageID{}, consumers: map[string]*consumer{},
	}
}

func (w *world) clone() *world {
	twin := *w
	twin.contents, twin.ids = w.contents.clone(), maps.Clone(w.ids)
	twin.purges, twin.pending = slices.Clone(w.purges), slices.Clone(w.pending)
	twin.consumers, twin.links = maps.Clone(w.consumers), slices.Clone(w.links)
	for name, c := range twin.consumers {
		twin.consumers[name] = c.clone()
	}
	return &twin
}

// same ignores what only serves to explain a failure.
func (w *world) same(other *world) bool {
	return w.lastSeq == other.lastSeq && w.config == other.config && w.lastID == other.lastID && w.count == other.count &&
		slices.Equal(w.pending, other.pending) && slices.Equal(w.stragglers, other.stragglers) &&
		slices.Equal(w.messages(), other.messages()) && maps.Equal(w.ids, other.ids) &&
		maps.EqualFunc(w.consumers, other.consumers, (*consumer).same) && slices.Equal(w.markerTimes(), other.markerTimes())
}

func (w *world) discard(places []int, by string) {
	w.remove(places, removal{by: by, faults: w.faults})
}

func (w *world) evict(places []int, limit string) {
	w.remove(places, removal{by: limit, isLimit: true, faults: w.faults})
}

func (w *world) limitSubject(subject string) {
	if limit := w.config.MaxMsgsPerSubject; limit > 0 {
		w.evict(allButNewest(w.bySubject[subject], uint64(limit)), "max-msgs-per-subject")
	}
}

func (w *world) limitEverySubject() {
	for subject := range w.bySubject {
		w.limitSubject(subject)
	}
}

func (w *world) limitTotal() {
	if w.config.Discard == natswire.DiscardNew {
		return
	}
	for limit := w.config.MaxMsgs; limit > 0 && w.count > int(limit); {
		w.evict([]int{w.oldest}, "max-msgs")
	}
	for limit := w.config.MaxBytes; limit > 0 && w.bytes > uint64(limit); {
		w.evict([]int{w.oldest}, "max-bytes")
	}
}

// sizeOf is what a published message adds to the stream's bytes.
func (w *world) sizeOf(request Request) uint64 {
	const inMemory, onFile, headerLength = 16, 30, 4
	size := uint64(w.prefixSize + len(request.Step.(Publish).Subject) + request.HeaderSize + request.BodySize)
	switch {
	case w.config.inMemory():
		return size + inMemory
	case request.HeaderSize > 0:
		return size + onFile + headerLength
	}
	return size + onFile
}

func (w *world) firstSeq() uint64 {
	if w.count == 0 {
		return w.lastSeq + 1
	}
	return w.entries[w.oldest].Seq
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
