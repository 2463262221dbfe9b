package jetstream

import (
	"fmt"
	"slices"
	"time"

	"github.com/conform/conform/conformance"
)

const (
	// latestLanding is how long after it was sent an unanswered publish may be stored.
	latestLanding = 10 * time.Minute
	// An id is forgotten too late if so many duplicates in a row span this time and
	// one more window, which some releases start anew at a restart.
	lingerLimit   = 20 * time.Second
	lingerReplies = 10
)

// messageID has its times by the kit's clock.
type messageID struct {
	seq uint64
	// forgettable says that it need last only as long as its message.
	forgettable bool
	// unplaced says that seq is a guess, among too many orders of a copy's sources.
	unplaced bool
	// Its message was stored between sent and storedBy.
	sent, storedBy int64
	// keptUntil is the earliest end of its window.
	keptUntil int64
}

func latestReturn(request Request) int64 {
	if request.Returned == 0 && request.Sent != 0 {
		return request.Sent + int64(latestLanding)
	}
	return request.Returned
}

func (w *world) rememberID(request Request) {
	if w.lastID = request.Step.(Publish).ID; w.lastID != "" {
		w.ids[w.lastID] = messageID{seq: w.lastSeq, sent: request.Sent, storedBy: latestReturn(request), keptUntil: request.Sent + int64(w.window)}
	}
}

// mayForget reports whether the server may no longer know an id when it decides
// on a request.
func (w *world) mayForget(id messageID, request Request) bool {
	_, stillStored := w.stored(id.seq)
	return id.forgettable && !stillStored || latestReturn(request) > id.keptUntil
}

func (w *world) unplaceIDsAfter(seq uint64) {
	for name, id := range w.ids {
		id.unplaced = id.unplaced || id.seq > seq
		w.ids[name] = id
	}
}

func (w *world) repeatsUnplaced(request Request) bool {
	publish, _ := request.Step.(Publish)
	return w.ids[publish.ID].unplaced
}

// limitIDs notes a window that ids may have been dropped under.
func (w *world) limitIDs(window time.Duration) {
	// No reading shows that a source has come to a repeat, which it may now take.
	w.repeatAwaited = w.repeatAwaited || w.droppedBefore > 0
	for name, id := range w.ids {
		id.keptUntil = min(id.keptUntil, id.sent+int64(window))
		w.ids[name] = id
	}
}

// unsettleIDs notes that another process may answer from now on. One that has
// restarted, or caught up from a snapshot, knows only the ids of the messages
// that it holds. Another node also has another clock.
func (w *world) unsettleIDs(clustered bool) {
	for name, id := range w.ids {
		id.forgettable = true
		w.ids[name] = id
	}
	if clustered && w.window > 0 {
		w.limitIDs(w.window - clockSlack)
	}
}

func (w *world) isOverdue(request Request) bool {
	publish, _ := request.Step.(Publish)
	id, seen := w.ids[publish.ID]
	return seen && w.window > 0 && request.Sent > id.storedBy+int64(w.window)
}

// lingering is a run of duplicates of an id whose window is over.
type lingering struct {
	since   int64
	replies int
}

// Lingers reports whether the latest reply was a duplicate although its window is
// over. The publish must then be repeated, until it is stored or the judge is Done.
func (j *Judge) Lingers() bool { return j.lingering.replies > 0 }

func (j *Judge) watchWindow(request Request, reply Reply) {
	if !reply.Duplicate || slices.ContainsFunc(j.worlds, func(w *world) bool { return !w.isOverdue(request) }) {
		j.lingering = lingering{}
		return
	}
	if j.lingering.replies++; j.lingering.replies == 1 {
		j.lingering.since = request.Returned
	}
	window, late := j.worlds[0].window, time.Duration(request.Sent-j.lingering.since)
	if j.lingering.replies >= lingerReplies && late > lingerLimit+window {
		j.fail(verdict{sequencesAdvance, conformance.Finding{
			Message:  fmt.Sprintf("the duplicate window of %s does not end for %s, sent %d times in %s", window, quoted(request.Step), j.lingering.replies, late.Round(time.Second)),
			Expected: describeReply(request, Reply{Seq: j.worlds[0].lastSeq + 1}),
			Actual:   describeReply(request, reply),
			Frames:   j.history.Latest(2, nil),
		}})
	}
}

// raced reports whether time, and not the scenario, decides if a publish is a
// duplicate.
func (w *world) raced(request Request) bool {
	publish, _ := request.Step.(Publish)
	id, seen := w.ids[publish.ID]
	return seen && latestReturn(request) > id.keptUntil && (w.config.DuplicateWindow == 0 || !w.isOverdue(request))
}
