package jetstream

import (
	"maps"
	"slices"

	"github.com/conform/conform/conformance"
)

// ledger is what the judge knows of one stream.
type ledger struct {
	worlds       []*world
	name, leader string
	// label is what the scenario calls it.
	label string
	// calm says that nothing has disturbed a cluster since its replicas were all right.
	calm, rescaled bool
	// echoes are the configurations that the stream has had.
	echoes    []string
	times     timestamps
	lingering lingering
	episode   episode
	// unsynced says that the stream may rightly have lost its tail since it was read,
	// and rewound that it has been through that before.
	unsynced, rewound bool
}

// Added turns the judge to a further stream, which is about to be created.
func (j *Judge) Added(stream Stream) {
	defer conformance.Log(j.history, added{stream})()
	j.add(stream)
}

func (j *Judge) add(stream Stream) {
	at, _ := j.directory.Locate(stream)
	j.ledger = &ledger{label: j.directory.streams[at]}
	j.ledgers = append(j.ledgers, j.ledger)
	j.begin(stream)
}

func (j *Judge) begin(stream Stream) {
	j.worlds, j.free = []*world{newWorld(stream)}, j.free || stream.HasWindows()
	j.episode, j.unsynced, j.rewound = episode{}, false, false
	j.relink()
}

// HasWindows reports whether the server chooses when the stream changes, so that
// it cannot be compared with the reference step by step.
func (s Stream) HasWindows() bool { return s.hasRetention() || s.hasLifetimes() || s.IsCopy() }

// Turn takes a stream's place in the scenario's Directory.
func (j *Judge) Turn(stream int) {
	defer conformance.Log(j.history, turned{stream})()
	j.ledger = j.ledgers[stream]
}

// Recreated says that the stream is about to be made anew, having been deleted or
// having rightly vanished.
func (j *Judge) Recreated(stream Stream) {
	defer conformance.Log(j.history, recreated{stream})()
	formerLast := j.worlds[0].lastSeq
	j.begin(stream)
	for _, other := range j.ledgers {
		for _, w := range other.worlds {
			if at := slices.IndexFunc(w.links, func(l link) bool { return l.origin == j.ledger }); at >= 0 {
				w.links[at].reached, w.links[at].goneBefore = 0, 0
				if w.config.Mirror != "" && formerLast > w.lastSeq {
					w.links[at].formerLast = max(w.links[at].formerLast, formerLast)
				}
				// The new origin gives other times to the sequences that a mirror has yet to reach.
				other.times.bySeq = maps.Clone(other.times.bySeq)
				maps.DeleteFunc(other.times.bySeq, func(seq uint64, _ int64) bool { return seq > w.lastSeq })
				w.stamps = other.times.bySeq
			}
		}
	}
}

// Tick says that what follows was seen by this time, on the kit's clock.
func (j *Judge) Tick(now int64) {
	defer conformance.Log(j.history, ticked{now})()
	j.reach(now)
}

func (j *Judge) reach(now int64) {
	j.now = max(j.now, now)
	j.times.seen = j.now
}

// Unsettled reports whether the stream has removals under way or about to start,
// which a reading should wait out before the next request.
func (j *Judge) Unsettled(now int64) bool {
	return j.AwaitsReading() || slices.ContainsFunc(j.worlds, func(w *world) bool { return w.trailing || w.isExpiring(now) })
}

// AwaitsReading reports whether only a reading can tell what states are possible.
func (j *Judge) AwaitsReading() bool { return j.episode.open || j.unsynced }
