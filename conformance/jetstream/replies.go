package jetstream

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/natswire"
)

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
