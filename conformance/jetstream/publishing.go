package jetstream

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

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
	if w.discardsNew() && w.exceedsBytes(w.sizeOf(request)) || w.isUnwanted(publish.Subject) && w.hasNoRoomFor(request) {
		outcomes = append(outcomes, refusal(natswire.CodeStoreFailed))
	}
	// A TTL that cannot be read may be overlooked on a message that is dropped anyway.
	if _, validTTL := parseTTL(publish.TTL); !validTTL {
		outcomes = append(outcomes, refusalsAmong(ground{natswire.CodeInvalidTTL, true}, ground{natswire.CodeTTLDisabled, !w.config.AllowsTTL()})...)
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
	_, validTTL := parseTTL(publish.TTL)
	heedsTTL := publish.TTL != "" && (validTTL || !w.isUnwanted(publish.Subject))
	return refusalsAmong(
		ground{natswire.CodeTTLDisabled, heedsTTL && !config.AllowsTTL()},
		ground{natswire.CodeInvalidTTL, heedsTTL && !validTTL},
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

// isFullFor is false for a message that would not be kept anyway.
func (w *world) isFullFor(request Request) bool {
	return !w.isUnwanted(request.Step.(Publish).Subject) && w.hasNoRoomFor(request)
}

func (w *world) hasNoRoomFor(request Request) bool {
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
	ttl, _ := parseTTL(publish.TTL)
	// With markers, none may be missed for a message that is gone too soon.
	if least := w.config.MarkerTTL.Truncate(time.Second); ttl > 0 && ttl < least && w.config.MaxMsgsPerSubject != 1 {
		raised := natswire.Header(request.Header).Without(natswire.HeaderTTL).With(natswire.HeaderTTL, strconv.Itoa(int(least.Seconds())))
		ttl, request.Header, request.HeaderSize = least, string(raised), request.HeaderSize+len(raised)-len(request.Header)
	}
	w.lastSeq++
	place := w.add(entry{
		Message: Message{Seq: w.lastSeq, Subject: publish.Subject, Header: request.Header, Body: request.Body},
		size:    w.sizeOf(request), sent: request.Sent, storedBy: latestReturn(request), ttl: ttl,
	})
	w.rememberID(request)
	if w.isUnwanted(publish.Subject) {
		w.remove([]int{place}, removal{by: "interest retention, since no consumer wants it", unseen: true, faults: w.faults})
	} else {
		w.limitSubject(publish.Subject)
		w.limitTotal()
		w.release(w.lastSeq, "")
	}
	if publish.Rollup == "" || !w.config.AllowsRollup() {
		return
	}
	older := slices.Clone(w.bySubject[publish.Subject])
	if publish.Rollup == natswire.RollupAll {
		older = w.matching("")
	}
	w.discard(slices.DeleteFunc(older, func(other int) bool { return other == place }), "a rollup")
}
