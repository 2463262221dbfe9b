package jetstream

import (
	"slices"

	"github.com/conform/conform/conformance"
)

const (
	maxWorlds    = 256
	maxLandmarks = 6
)

// Judge holds a scenario's requests and readings against the rules. It takes each
// to be about the stream that it was last turned to.
type Judge struct {
	*ledger
	ledgers   []*ledger
	directory Directory
	history   *conformance.History
	clustered bool
	// now is the latest time that it has heard of, by the kit's clock.
	now int64
	// astray says why the scenario may not go as written, and free that the server
	// had a choice of states. After either, the reference may rightly differ.
	astray          string
	free, lostTrack bool
	latest          *Reply

	// dispute is a wrong reply or sighting, held back until a reading has had the
	// chance to name the damage behind it.
	dispute *verdict
	// landmarks are the latest frames and faults that could remove a message.
	landmarks []conformance.Message
	// impasse is what is wrong with the latest reading, if no possible state was left
	// to hold it against.
	impasse *verdict
	// vague says that only some of the possible states are being followed.
	vague bool
}

// verdict is a finding with its rule.
type verdict struct {
	rule *conformance.Rule
	conformance.Finding
}

// undecided stands in for the rule of a verdict whose message says why there is none.
var undecided = new(conformance.Rule)

// NewJudge starts judging a newly created stream.
func NewJudge(history *conformance.History, stream Stream, clustered bool) *Judge {
	defer conformance.Log(history, created{stream, clustered})()
	history.Exercise(wellFormed)
	j := &Judge{history: history, clustered: clustered}
	j.add(stream)
	return j
}

// Done reports whether there is no point in going on. After a broken rule the
// stream's state is unknown, and more findings would only echo the first.
func (j *Judge) Done() bool { return j.lostTrack || j.history.Failed() }

// Fault records that a node went down or came back.
func (j *Judge) Fault(node, what string) {
	defer conformance.Log(j.history, struck{node, what})()
	j.history.Note(node, what)
	j.mark(1)
	current := j.ledger
	for _, j.ledger = range j.ledgers {
		for _, w := range j.worlds {
			w.faults++
		}
		j.handOver()
		j.shake("")
		j.episode.note(node, what, j.now, j.hasStragglers())
	}
	j.ledger = current
}

// handOver notes that another process may answer from now on.
func (j *Judge) handOver() {
	j.calm, j.times.loose = false, j.times.loose || j.clustered
	j.episode.disturbed = j.episode.open
	for _, w := range j.worlds {
		w.unsettleIDs(j.clustered)
	}
}

func (j *Judge) mark(frames int) {
	j.landmarks = append(j.landmarks, j.history.Latest(frames, nil)...)
	j.landmarks = j.landmarks[max(0, len(j.landmarks)-maxLandmarks):]
}

// Unanswered records a request that may have taken effect, or may yet.
func (j *Judge) Unanswered(request Request) {
	defer conformance.Log(j.history, unanswered{request})()
	j.latest, j.calm, j.lingering = nil, false, lingering{}
	switch step := request.Step.(type) {
	case Stepdown:
		j.steppedDown(step)
		return
	case Get, Info, Consumer:
		// These are repeated until they are answered.
		return
	}
	j.astray, j.times.openEnded = "a request went unanswered", true
	request.Returned = 0
	j.elapse()
	for _, w := range j.worlds {
		w.pending = append(w.pending, request)
	}
	j.adopt(j.worlds)
}

// adopt makes the possible worlds these, and those that their pending requests
// lead to.
func (j *Judge) adopt(worlds []*world) {
	j.worlds = nil
	for _, w := range worlds {
		j.admit(w)
	}
	j.branch("too many requests went unanswered", func(w *world) {
		for at, request := range w.pending {
			for _, possible := range w.outcomes(request, j.clustered) {
				if possible.effect != nil {
					next := w.clone()
					next.pending = slices.Delete(next.pending, at, at+1)
					possible.effect(next)
					j.admit(next)
				}
			}
		}
	})
}

func (j *Judge) admit(w *world) {
	if !slices.ContainsFunc(j.worlds, w.same) {
		j.worlds = append(j.worlds, w)
	}
}

// branch has each world admit those that it leads to, and those in their turn.
func (j *Judge) branch(excess string, admitNext func(*world)) {
	for i := 0; i < len(j.worlds); i++ { //nolint:intrange // The list grows as it is walked.
		if len(j.worlds) > maxWorlds {
			j.loseTrack(excess)
			return
		}
		admitNext(j.worlds[i])
	}
}

func (j *Judge) loseTrack(cause string) {
	j.lostTrack = true
	j.history.Doubt(cause + " to tell what the stream should hold")
}

func (j *Judge) observe(name, value string) {
	// The object store's subjects and bodies hold ids that nats.go draws at random.
	random := j.worlds[0].config.Kind == "object" && name == "the reply"
	if j.astray == "" && !j.free && !random {
		j.history.Observe(name, value)
	}
}

func (j *Judge) fail(v verdict) {
	if v.rule == undecided {
		j.lostTrack = true
		j.history.Doubt(v.Message)
		return
	}
	if j.vague && v.rule != wellFormed && v.rule != replicasCatchUp {
		j.loseTrack("requests that overlapped had too many possible orders")
		return
	}
	v.Timeline = j.episode.timeline()
	j.history.Fail(v.rule, v.Finding)
}

// Ignored says that a healthy stream left a request without a reply.
func (j *Judge) Ignored(request Request, frames []conformance.Message) {
	defer conformance.Log(j.history, ignored{request, frames})()
	j.fail(verdict{requestsAnswered, conformance.Finding{
		Message:  "no reply to " + quoted(request.Step) + ", while the same leader went on answering other requests",
		Expected: describeReply(request, j.worlds[0].outcomes(request, j.clustered)[0].reply),
		Actual:   "silence",
		Frames:   frames,
	}})
}

// Malformed says that the server sent something that cannot be read.
func (j *Judge) Malformed(cause error) {
	defer conformance.Log(j.history, malformed{cause.Error()})()
	j.fail(verdict{wellFormed, conformance.Finding{Message: "the server sent something that cannot be read", Actual: cause.Error()}})
}

// Stalled says that the stream did not recover in time, although the server
// still answers.
func (j *Judge) Stalled(what string) {
	defer conformance.Log(j.history, stalled{what})()
	j.fail(verdict{replicasCatchUp, conformance.Finding{Message: what, Expected: "a leader, with every running replica current"}})
}

// Vanished says that the server insists that the stream does not exist.
func (j *Judge) Vanished() {
	defer conformance.Log(j.history, vanished{})()
	j.fail(verdict{noLostMessage, conformance.Finding{
		Message: "the whole stream is gone", Expected: describeSeqs(seqsOf(j.worlds[0].messages())), Actual: "stream not found",
	}})
}
