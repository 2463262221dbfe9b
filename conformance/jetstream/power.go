package jetstream

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/natswire"
)

var losesOnlyTail = &conformance.Rule{
	ID:          "jetstream/loses-only-tail",
	Requirement: "When a lone server or a majority loses power between syncs, a stream loses only its newest messages, and none that was on disk.",
	Detail: "That loss is documented for the default sync_interval. A removal since the last sync may be undone too. " +
		"A message that changes, one that comes back although its removal was on disk, and replicas that go on differing break the usual rules.",
}

// landmark is how far a stream has got.
type landmark struct {
	lastSeq  uint64
	removals int
}

// Synced says that all that the nodes have written is on their disks.
func (j *Judge) Synced() {
	defer conformance.Log(j.history, synced{})()
	for _, l := range j.ledgers {
		for _, w := range l.worlds {
			if !l.unsynced {
				w.synced = landmark{w.lastSeq, w.removals()}
			}
		}
	}
}

// LostPower says that most of the stream's replicas have lost what they had not
// synced. The next reading shows what is left.
func (j *Judge) LostPower() {
	defer conformance.Log(j.history, lostPower{})()
	j.unsynced, j.free, j.times.loose = true, true, true
}

// rewind returns the worlds as a power loss has left them, going by the leader's copy.
func (j *Judge) rewind(reading Reading, shown map[uint64]Message) (worlds []*world) {
	var first *verdict
	for _, w := range j.worlds {
		if fault := w.holeIn(reading.leader(), shown); fault != nil {
			first = cmp.Or(first, fault)
		} else {
			worlds = append(worlds, w.rewound(shown, reading.Counters.LastSeq))
		}
	}
	if worlds == nil {
		j.impasse = first
		return j.worlds
	}
	return worlds
}

func (w *world) holeIn(replica Replica, shown map[uint64]Message) *verdict {
	for _, e := range w.from(0) {
		var why string
		switch _, isShown := shown[e.Seq]; {
		case isShown:
			continue
		case e.Seq <= w.synced.lastSeq:
			why = "it was on disk"
		case slices.ContainsFunc(replica.Messages, func(later Message) bool { return later.Seq > e.Seq }):
			why = "it has kept later ones"
		default:
			return nil
		}
		return &verdict{losesOnlyTail, conformance.Finding{
			Message:  fmt.Sprintf("replica %s has lost %s, although %s", replica.Node, nameSeqs([]Message{e.Message}), why),
			Expected: "a beginning of " + describeSeqs(seqsOf(w.messages())), Actual: describeSeqs(seqsOf(replica.Messages)) + " on " + replica.Node, Frames: replica.Frames,
		}}
	}
	return nil
}

func (w *world) rewound(shown map[uint64]Message, lastSeq uint64) *world {
	next := w.clone()
	next.contents, next.lastSeq, next.lastID = contents{bySubject: map[string][]int{}}, min(w.lastSeq, lastSeq), ""
	for _, e := range w.entries {
		if e.Seq > next.lastSeq {
			break
		}
		gone := e.removed
		e.removed, next.lastID = nil, natswire.Header(e.Header).Get(natswire.HeaderMsgID)
		switch _, isShown := shown[e.Seq]; {
		case isShown && (gone == nil || gone.earlier >= w.synced.removals):
			next.add(e)
		case gone == nil:
			next.discard([]int{next.add(e)}, "a power loss")
		default:
			place := next.add(e)
			next.remove([]int{place}, *gone)
			// Only a removal that was on disk still counts as such.
			next.entries[place].removed.earlier = gone.earlier
		}
	}
	maps.DeleteFunc(next.ids, func(_ string, id messageID) bool { return id.seq > next.lastSeq })
	next.synced = landmark{min(w.synced.lastSeq, next.lastSeq), min(w.synced.removals, next.removals())}
	return next
}

// endRewinding follows a reading that fits, after which sequences are given anew.
func (j *Judge) endRewinding(w *world) {
	if j.unsynced {
		j.unsynced, j.rewound = false, true
		maps.DeleteFunc(j.times.bySeq, func(seq uint64, _ int64) bool { return seq > w.lastSeq })
	}
}
