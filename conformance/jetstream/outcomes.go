package jetstream

import (
	"cmp"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/natswire"
)

// outcome is one legal result of a request: its reply, and its effect if any.
type outcome struct {
	reply  Reply
	effect func(*world)
}

func refusal(code natswire.ErrCode) outcome { return outcome{reply: Reply{Error: uint16(code)}} }

// outcomes lists the legal results of a request, the most usual first.
func (w *world) outcomes(request Request, clustered bool) []outcome {
	switch step := request.Step.(type) {
	case Publish:
		return w.publishOutcomes(step, request.Body)
	case Purge:
		return w.purgeOutcomes(step)
	case Delete:
		return w.deleteOutcomes(step)
	case Get:
		return w.getOutcomes(step)
	case Update:
		return w.updateOutcomes(step)
	case Stepdown:
		if !clustered {
			return []outcome{refusal(natswire.CodeClusterRequired)}
		}
		return []outcome{{}}
	}
	// The runner makes an error of this, in the one case.
	panic("no rule says what may come of " + quoted(request.Step))
}

func (w *world) publishOutcomes(publish Publish, body string) []outcome {
	var outcomes []outcome
	id, seenID := w.ids[publish.ID]
	_, stillStored := findSeq(w.messages, id.seq)
	remembered := seenID && (stillStored || !id.forgettable)
	if seenID {
		outcomes = append(outcomes, outcome{reply: Reply{Seq: id.seq, Duplicate: true}})
	}
	refusals := w.publishRefusals(publish)
	if outcomes = append(outcomes, refusals...); remembered || refusals != nil {
		return outcomes
	}
	return append(outcomes, outcome{Reply{Seq: w.lastSeq + 1}, func(w *world) { w.store(publish, body) }})
}

func (w *world) publishRefusals(publish Publish) (refusals []outcome) {
	wrongLast := publish.ExpectLastSeq != nil && *publish.ExpectLastSeq != w.lastSeq
	wrongOnSubject := publish.ExpectLastSubjectSeq != nil && *publish.ExpectLastSubjectSeq != w.newest(publish.Subject).Seq
	if wrongLast || wrongOnSubject {
		refusals = append(refusals, refusal(natswire.CodeWrongLastSequence))
	}
	if publish.Rollup != "" && !w.config.AllowsRollup() {
		refusals = append(refusals, refusal(natswire.CodeRollupFailed))
	}
	if w.isFullFor(publish.Subject) {
		refusals = append(refusals, refusal(natswire.CodeStoreFailed))
	}
	return refusals
}

// AllowsRollup reports whether the stream accepts rollups.
func (s Stream) AllowsRollup() bool { return !s.DenyRollup && !s.DenyPurge }

func (w *world) isFullFor(subject string) bool {
	config := w.config
	if config.Discard != natswire.DiscardNew || config.MaxMsgs == 0 || len(w.messages) < int(config.MaxMsgs) {
		return false
	}
	return config.MaxMsgsPerSubject == 0 || len(w.matching(subject)) < int(config.MaxMsgsPerSubject)
}

func (w *world) store(publish Publish, body string) {
	w.lastSeq++
	w.messages = append(w.messages, Message{Seq: w.lastSeq, Subject: publish.Subject, Body: body})
	if publish.ID != "" {
		w.ids[publish.ID] = messageID{seq: w.lastSeq}
	}
	w.limitSubject(publish.Subject)
	w.limitTotal()
	switch publish.Rollup {
	case natswire.RollupSubject:
		w.remove(allButNewest(w.matching(publish.Subject), 1), removal{by: "a rollup"})
	case natswire.RollupAll:
		w.remove(allButNewest(w.matching(""), 1), removal{by: "a rollup"})
	}
}

func (w *world) purgeOutcomes(purge Purge) []outcome {
	var refusals []outcome
	if purge.Seq > 0 && purge.Keep > 0 {
		refusals = append(refusals, refusal(natswire.CodeBadRequest))
	}
	if w.config.DenyPurge {
		refusals = append(refusals, refusal(natswire.CodePurgeFailed))
	}
	if refusals != nil {
		return refusals
	}
	var doomed []Message
	if !purge.Outside {
		doomed = allButNewest(w.matching(purge.Filter), purge.Keep)
	}
	if purge.Seq > 0 {
		doomed = slices.DeleteFunc(doomed, func(m Message) bool { return m.Seq >= purge.Seq })
	}
	return []outcome{{Reply{Purged: uint64(len(doomed))}, func(w *world) {
		w.remove(doomed, removal{by: quoted(purge)})
		w.purges = append(w.purges, pastPurge{purge, w.lastSeq})
		if purge.Filter == "" && purge.Seq > w.lastSeq {
			w.lastSeq = purge.Seq - 1
		}
	}}}
}

func quoted(step conformance.Step) string { return `"` + conformance.FormatStep(step) + `"` }

func (w *world) deleteOutcomes(step Delete) []outcome {
	message, stored := findSeq(w.messages, step.Seq)
	switch {
	case w.config.DenyDelete:
		return []outcome{refusal(natswire.CodeDeleteFailed)}
	case !stored:
		return []outcome{refusal(natswire.CodeDeleteFailed), refusal(natswire.CodeSequenceNotFound)}
	}
	return []outcome{{effect: func(w *world) { w.remove([]Message{message}, removal{by: quoted(step)}) }}}
}

func (w *world) getOutcomes(get Get) []outcome {
	if (get.Seq == 0) == (get.Last == "") {
		return []outcome{refusal(natswire.CodeBadRequest)}
	}
	message, _ := findSeq(w.messages, get.Seq)
	if get.Last != "" {
		message = w.newest(get.Last)
	}
	if message.Seq == 0 {
		return []outcome{refusal(natswire.CodeMessageNotFound)}
	}
	return []outcome{{reply: Reply{Message: message}}}
}

func (w *world) updateOutcomes(update Update) []outcome {
	if update.Storage != "" && (update.Storage == natswire.StorageMemory) != (w.config.Storage == natswire.StorageMemory) {
		return []outcome{refusal(natswire.CodeInvalidConfig)}
	}
	return []outcome{
		{effect: func(w *world) { w.config = update.Applied(w.config); w.limitTotal(); w.limitEverySubject() }},
		{effect: func(w *world) { w.config = update.Applied(w.config); w.limitEverySubject(); w.limitTotal() }},
	}
}

// Applied returns the settings that the update asks for.
func (u Update) Applied(s Stream) Stream {
	if u.MaxMsgs != nil {
		s.MaxMsgs = *u.MaxMsgs
	}
	if u.MaxMsgsPerSubject != nil {
		s.MaxMsgsPerSubject = *u.MaxMsgsPerSubject
	}
	s.Discard, s.Storage = cmp.Or(u.Discard, s.Discard), cmp.Or(u.Storage, s.Storage)
	s.Replicas, s.FirstSeq = cmp.Or(u.Replicas, s.Replicas), cmp.Or(u.FirstSeq, s.FirstSeq)
	return s
}
