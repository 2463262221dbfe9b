package jetstream

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/natswire"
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

// Answered judges a reply. If it returns false, the reply is wrong, and the
// judge needs a reading to say which rule that breaks.
func (j *Judge) Answered(request Request, full Reply) bool {
	defer conformance.Log(j.history, answered{request, full})()
	j.history.Exercise(requestsAnswered)
	j.history.Exercise(correctReply)
	j.notice(request)
	reply := full.outcome()
	j.latest = &reply
	if j.mayBeStale(request, reply) {
		return true
	}
	j.watchWindow(request, reply)
	if _, isAck := asAck(request.Step); !isAck {
		if j.elapse(); j.lostTrack {
			return true
		}
	}

	var next []*world
	var legal []outcome
	for i, w := range j.worlds {
		outcomes := w.outcomes(request, j.clustered)
		if i == 0 {
			legal = outcomes
		}
		if w.raced(request) {
			j.astray = cmp.Or(j.astray, "a publish came near the end of a duplicate window")
		}
		next = append(next, successors(w, outcomes, reply)...)
	}
	if next == nil && slices.ContainsFunc(j.worlds, (*world).hasSpare) {
		j.loseTrack("retention had too free a hand")
		return true
	}
	if next == nil && slices.ContainsFunc(j.worlds, (*world).mayCopyRepeat) {
		j.loseTrack(repeatUnknown)
		return true
	}
	if next == nil && reply.Duplicate && slices.ContainsFunc(j.worlds, func(w *world) bool { return w.repeatsUnplaced(request) }) {
		j.loseTrack("a copy's sources could have come in too many orders")
		return true
	}
	if next == nil && j.hasStragglers() && (reply.Error != 0 || reply.Seq > legal[0].reply.Seq) {
		j.loseTrack(stragglerUnknown)
		return true
	}
	if next == nil {
		j.contest(request, reply, full.Description, legal)
		return false
	}
	j.adopt(next)
	choseReply := slices.ContainsFunc(legal, func(o outcome) bool { return o.reply != reply })
	j.free = j.free || len(j.worlds) > 1 || (choseReply && slices.ContainsFunc(legal, func(o outcome) bool { return o.effect != nil }))
	if !choseReply {
		// A header may hold the stream's name, which differs between targets.
		shown := reply
		shown.Message.Header = ""
		j.observe("the reply", describeReply(request, shown))
	}
	fault := j.detailFault(request, full)
	j.suspect(fault)
	if _, isUpdate := request.Step.(Update); isUpdate {
		// Each replica applies it in its own time.
		j.calm = false
		j.relink()
	}
	return fault == nil
}

// notice keeps what a request means for the judging of later ones.
func (j *Judge) notice(request Request) {
	j.times.tick(request.Sent, request.Returned)
	j.reach(request.Returned)
	switch step := request.Step.(type) {
	case Publish:
		// The stream's name then counts toward its limits, and differs between targets.
		j.free = j.free || step.ExpectStream != ""
	case Purge, Delete:
		j.mark(2)
	case Update:
		j.mark(2)
		j.calm, j.rescaled = j.calm && step.Replicas == 0, j.rescaled || step.Replicas != 0
		if j.free = j.free || step.Applied(Stream{}).HasWindows() || step.Replicas > 1 && !j.clustered; step.Replicas != 0 {
			j.shake("")
		}
	case Stepdown:
		if j.clustered {
			j.steppedDown(step)
		}
	}
}

func (j *Judge) steppedDown(step Stepdown) {
	if step.Consumer == "" {
		j.handOver()
	} else {
		j.shake(step.Consumer)
	}
}

// mayBeStale accepts any earlier state from a direct get, unless every replica
// that could have answered was just read.
func (j *Judge) mayBeStale(request Request, reply Reply) bool {
	get, _ := request.Step.(Get)
	if !get.Direct || !j.clustered || (j.calm && !j.rescaled) {
		return false
	}
	return reply == refusal(natswire.CodeMessageNotFound).reply || reply == Reply{Message: reply.Message} && j.everHeld(reply.Message)
}

// detailFault judges the rest of a reply whose outcome is legal.
func (j *Judge) detailFault(request Request, reply Reply) *verdict {
	if j.name == "" {
		return nil
	}
	wrong := func(what, expected, actual string) *verdict {
		return &verdict{correctReply, conformance.Finding{Message: "wrong " + what + " in the reply to " + quoted(request.Step), Expected: expected, Actual: actual}}
	}
	_, isPublish := request.Step.(Publish)
	get, _ := request.Step.(Get)
	_, isUpdate := request.Step.(Update)
	switch status := natswire.StatusOf(natswire.ErrCode(reply.Error)); {
	case reply.Status != status:
		return wrong("status", strconv.Itoa(status), strconv.Itoa(reply.Status))
	case (isPublish || get.Direct && reply.Error == 0) && reply.Stream != j.name:
		return wrong("stream name", j.name, reply.Stream)
	case reply.Message.Seq != 0:
		return j.times.sight("the reply to "+quoted(get), reply.Message.Seq, reply.Time)
	case reply.Consumer != nil:
		return j.consumerOpened(*reply.Consumer)
	case reply.Info == nil:
		return nil
	case !isUpdate && j.inFlux():
		return nil
	case isUpdate:
		j.echoes = append(j.echoes, j.worlds[0].echo)
		if !j.exact() {
			return j.worlds[0].settingsFault(reply.Info.Config)
		}
	}
	return j.misfit(*reply.Info)
}

// successors may change w itself, since copying it for each of many thousand
// publishes would be slow.
func successors(w *world, outcomes []outcome, reply Reply) (next []*world) {
	var effects []func(*world)
	for _, possible := range outcomes {
		if possible.reply == reply {
			effects = append(effects, possible.effect)
		}
	}
	for i, effect := range effects {
		changed := w
		if i < len(effects)-1 {
			changed = w.clone()
		}
		if effect != nil {
			effect(changed)
		}
		next = append(next, changed)
	}
	return next
}

func (j *Judge) contest(request Request, reply Reply, description string, legal []outcome) {
	right := legal[0].reply
	wrong := &verdict{correctReply, conformance.Finding{
		Message:  "wrong reply to " + quoted(request.Step),
		Expected: describeReply(request, right),
		Actual:   describeReply(request, reply),
		Frames:   j.history.Latest(2, nil),
	}}
	if description != "" {
		wrong.Actual += " (" + description + ")"
	}
	if publish, ok := request.Step.(Publish); ok {
		// The message went where no reading could make sense of it.
		switch accepted := reply.Error == 0; {
		case accepted && !reply.Duplicate && j.worlds[0].isFullFor(request):
			wrong.rule, wrong.Message = limitsHold, "a full stream with discard=new accepted "+quoted(publish)
		case accepted && right.Error == 0 && !reply.Duplicate:
			wrong.rule, wrong.Message = sequencesAdvance, "wrong sequence for "+quoted(publish)
		}
		j.fail(*wrong)
		return
	}
	if _, consumer := namesIn(request.Step); consumer != "" {
		j.fail(*wrong)
		return
	}
	if j.dispute = wrong; reply.Error != 0 {
		return
	}
	if right.Error != 0 {
		if _, isGet := request.Step.(Get); !isGet {
			j.fail(*wrong)
		}
		return
	}
	// It claims success, so the reading is held against what it should have done.
	var next []*world
	for _, w := range j.worlds {
		outcomes := w.outcomes(request, j.clustered)
		next = append(next, successors(w, outcomes, outcomes[0].reply)...)
	}
	j.adopt(next)
}

func (j *Judge) observe(name, value string) {
	// The object store's subjects and bodies hold ids that nats.go draws at random.
	random := j.worlds[0].config.Kind == "object" && name == "the reply"
	if j.astray == "" && !j.free && !random {
		j.history.Observe(name, value)
	}
}

func (j *Judge) fail(v verdict) {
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
