package jetstream

import (
	"slices"

	"github.com/conform/conform/internal/natswire"
)

// outcome is one legal result of a request: its reply, and its effect if any.
type outcome struct {
	reply  Reply
	effect func(*world)
}

func refusal(code natswire.ErrCode) outcome { return outcome{reply: Reply{Error: uint16(code)}} }

// ground is a reason to refuse a request, if it holds.
type ground struct {
	code  natswire.ErrCode
	holds bool
}

func refusalsAmong(grounds ...ground) (refusals []outcome) {
	for _, g := range grounds {
		if g.holds {
			refusals = append(refusals, refusal(g.code))
		}
	}
	return refusals
}

// outcomes lists the legal results of a request, the most usual first.
func (w *world) outcomes(request Request, clustered bool) []outcome {
	switch step := request.Step.(type) {
	case Publish:
		return w.publishOutcomes(request)
	case Purge:
		return w.purgeOutcomes(step)
	case Delete:
		return w.deleteOutcomes(step)
	case Get:
		return w.getOutcomes(step)
	case Info:
		return []outcome{{}}
	case Update:
		return w.updateOutcomes(step, request.Config, clustered)
	case Consumer:
		return w.consumerOutcomes(request, clustered)
	case DeleteConsumer:
		return w.deleteConsumerOutcomes(step)
	case Ack, Nak, Term, Progress:
		return []outcome{{effect: func(w *world) { w.answer(request) }}}
	case Stepdown:
		if !clustered {
			return []outcome{refusal(natswire.CodeClusterRequired)}
		}
		return []outcome{{}}
	}
	// The runner makes an error of this, in the one case.
	panic("no rule says what may come of " + quoted(request.Step))
}

func (w *world) purgeOutcomes(purge Purge) []outcome {
	if refusals := refusalsAmong(
		ground{natswire.CodeBadRequest, purge.Seq > 0 && purge.Keep > 0},
		ground{natswire.CodeSealed, w.config.Sealed},
		ground{natswire.CodePurgeFailed, w.config.DenyPurge},
	); refusals != nil {
		return refusals
	}
	var doomed []int
	if !purge.Outside {
		doomed = allButNewest(w.matching(purge.Filter), purge.Keep)
	}
	if purge.Seq > 0 {
		doomed = slices.DeleteFunc(doomed, func(place int) bool { return w.entries[place].Seq >= purge.Seq })
	}
	return []outcome{{Reply{Purged: uint64(len(doomed))}, func(w *world) {
		w.discard(doomed, quoted(purge))
		w.purges = append(w.purges, pastPurge{purge, w.lastSeq})
		if purge.Filter == "" && purge.Seq > w.lastSeq {
			w.lastSeq = purge.Seq - 1
		}
	}}}
}

func (w *world) deleteOutcomes(step Delete) []outcome {
	if refusals := refusalsAmong(ground{natswire.CodeSealed, w.config.Sealed}, ground{natswire.CodeDeleteFailed, w.config.DenyDelete}); refusals != nil {
		return refusals
	}
	if _, stored := w.stored(step.Seq); !stored {
		return []outcome{refusal(natswire.CodeDeleteFailed), refusal(natswire.CodeSequenceNotFound)}
	}
	place, _ := w.placeOf(step.Seq)
	return []outcome{{effect: func(w *world) { w.discard([]int{place}, quoted(step)) }}}
}

func (w *world) getOutcomes(get Get) []outcome {
	var message Message
	switch {
	case (get.Seq == 0 && get.Next == "") == (get.Last == ""):
		return []outcome{refusal(natswire.CodeBadRequest)}
	case get.Last != "":
		message = w.newest(get.Last)
	case get.Next != "":
		message = w.next(get.Next, get.Seq)
	default:
		message, _ = w.stored(get.Seq)
	}
	if message.Seq == 0 {
		return []outcome{refusal(natswire.CodeMessageNotFound)}
	}
	return []outcome{{reply: Reply{Message: message}}}
}

func (w *world) updateOutcomes(update Update, asked string, clustered bool) []outcome {
	next := update.Applied(w.config)
	if refusals := refusalsAmong(
		ground{natswire.CodeInvalidConfig, next.flaw() != nil || !w.config.mayBecome(next)},
		ground{natswire.CodeReplicasNotSupported, next.Replicas > 1 && !clustered},
		ground{natswire.CodeMirrorNotUpdatable, next.Mirror != w.config.Mirror || next.Filter != w.config.Filter},
	); refusals != nil {
		return refusals
	}
	if next.Sealed {
		next.Discard, next.DenyDelete, next.DenyPurge, next.MaxAge = natswire.DiscardNew, true, true, 0
	}
	apply := func(first, second func(*world)) outcome {
		return outcome{effect: func(w *world) {
			changesRetention := w.config.hasRetention() != next.hasRetention()
			w.configure(next, asked)
			first(w)
			second(w)
			if changesRetention {
				w.reconsider()
			}
		}}
	}
	return []outcome{apply((*world).limitTotal, (*world).limitEverySubject), apply((*world).limitEverySubject, (*world).limitTotal)}
}
