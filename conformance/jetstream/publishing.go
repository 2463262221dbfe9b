package jetstream

import (
	"cmp"
	"math"

	"github.com/conform/conform/internal/natswire"
)

func (w *world) publishOutcomes(request Request) []outcome {
	var outcomes []outcome
	publish := request.Step.(Publish)
	id, seenID := w.ids[publish.ID]
	if seenID {
		outcomes = append(outcomes, outcome{reply: Reply{Seq: id.seq, Duplicate: true}})
	}
	refusals := w.publishRefusals(request)
	if outcomes = append(outcomes, refusals...); refusals == nil && (!seenID || w.mayForget(id, request)) {
		outcomes = append(outcomes, outcome{Reply{Seq: w.lastSeq + 1}, func(w *world) { w.store(request) }})
	}
	if w.discardsNew() && w.exceedsBytes(w.sizeOf(request)) {
		outcomes = append(outcomes, refusal(natswire.CodeStoreFailed))
	}
	if publish.ExpectLastID != "" && w.mayForget(w.ids[w.lastID], request) {
		outcomes = append(outcomes, refusal(natswire.CodeWrongLastMsgID))
	}
	return outcomes
}

// publishRefusals lists those of which one must come.
func (w *world) publishRefusals(request Request) []outcome {
	publish, config := request.Step.(Publish), w.config
	wrongLast := publish.ExpectLastSeq != nil && *publish.ExpectLastSeq != w.lastSeq
	wrongOnSubject := publish.ExpectLastSubjectSeq != nil && *publish.ExpectLastSubjectSeq != w.newest(cmp.Or(publish.ExpectSubject, publish.Subject)).Seq
	return refusalsAmong(
		ground{natswire.CodeSealed, config.Sealed},
		ground{natswire.CodeWrongStream, publish.ExpectStream == "other"},
		ground{natswire.CodeWrongLastSequence, wrongLast || wrongOnSubject},
		ground{natswire.CodeWrongLastMsgID, publish.ExpectLastID != "" && publish.ExpectLastID != w.lastID},
		ground{natswire.CodeRollupFailed, publish.Rollup != "" && !config.AllowsRollup()},
		ground{natswire.CodeMessageTooLarge, config.MaxMsgSize > 0 && request.HeaderSize+request.BodySize > int(config.MaxMsgSize)},
		ground{natswire.CodeHeaderTooLarge, request.HeaderSize > math.MaxUint16},
		ground{natswire.CodeStoreFailed, w.isFullFor(request)},
	)
}

func (w *world) discardsNew() bool { return w.config.Discard == natswire.DiscardNew }

func (w *world) exceedsBytes(added uint64) bool {
	return w.config.MaxBytes > 0 && w.bytes+added > uint64(w.config.MaxBytes)
}

func (w *world) isFullFor(request Request) bool {
	if !w.discardsNew() {
		return false
	}
	publish, config, size := request.Step.(Publish), w.config, w.sizeOf(request)
	if rivals := w.bySubject[publish.Subject]; config.MaxMsgsPerSubject > 0 && len(rivals) >= int(config.MaxMsgsPerSubject) {
		replaced := w.entries[rivals[0]].size
		return config.DiscardPerSubject && publish.Rollup == "" || size > replaced && w.exceedsBytes(size-replaced)
	}
	return config.MaxMsgs > 0 && w.count >= int(config.MaxMsgs) || w.exceedsBytes(size)
}

func (w *world) store(request Request) {
	publish := request.Step.(Publish)
	w.lastSeq++
	w.add(Message{Seq: w.lastSeq, Subject: publish.Subject, Header: request.Header, Body: request.Body}, w.sizeOf(request))
	w.rememberID(request)
	w.limitSubject(publish.Subject)
	w.limitTotal()
	switch publish.Rollup {
	case natswire.RollupSubject:
		w.discard(allButNewest(w.bySubject[publish.Subject], 1), "a rollup")
	case natswire.RollupAll:
		w.discard(allButNewest(w.matching(""), 1), "a rollup")
	}
}
