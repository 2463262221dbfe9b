package jetstream

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/natswire"
)

// AllowsRollup reports whether the stream accepts rollups.
func (s Stream) AllowsRollup() bool { return !s.DenyRollup && !s.DenyPurge }

func (s Stream) isValid() bool {
	return !s.DiscardPerSubject || s.Discard == natswire.DiscardNew && s.MaxMsgsPerSubject > 0
}

func (s Stream) mayBecome(next Stream) bool {
	return (s.Storage == natswire.StorageMemory) == (next.Storage == natswire.StorageMemory) &&
		(next.DenyPurge || !s.DenyPurge) && (next.DenyDelete || !s.DenyDelete) && (next.Sealed || !s.Sealed)
}

// Applied returns the settings that the update asks for.
func (u Update) Applied(s Stream) Stream {
	override(&s.MaxMsgs, u.MaxMsgs)
	override(&s.MaxMsgsPerSubject, u.MaxMsgsPerSubject)
	override(&s.MaxBytes, u.MaxBytes)
	override(&s.MaxMsgSize, u.MaxMsgSize)
	override(&s.DiscardPerSubject, u.DiscardPerSubject)
	override(&s.AllowDirect, u.AllowDirect)
	override(&s.DenyRollup, u.DenyRollup)
	override(&s.DenyPurge, u.DenyPurge)
	override(&s.DenyDelete, u.DenyDelete)
	override(&s.Sealed, u.Sealed)
	s.Discard, s.Storage = cmp.Or(u.Discard, s.Discard), cmp.Or(u.Storage, s.Storage)
	s.Replicas, s.FirstSeq = cmp.Or(u.Replicas, s.Replicas), cmp.Or(u.FirstSeq, s.FirstSeq)
	s.DuplicateWindow, s.Compression = cmp.Or(u.DuplicateWindow, s.DuplicateWindow), cmp.Or(u.Compression, s.Compression)
	return s
}

func override[T any](setting, given *T) {
	if given != nil {
		*setting = *given
	}
}

// configure takes the settings both as the scenario and as the request gave them.
func (w *world) configure(config Stream, asked string) {
	var sent natswire.StreamConfig
	if w.config = config; json.Unmarshal([]byte(asked), &sent) != nil {
		return
	}
	if sent.Sealed {
		sent.Discard, sent.DenyDelete, sent.DenyPurge, sent.AllowRollup = natswire.DiscardNew, true, true, false
	}
	echo, _ := json.Marshal(sent)
	w.echo, w.window = string(echo), sent.DuplicateWindow
	w.limitIDs(w.window)
}

// settingsFault names the first setting that is not as it was given.
func (w *world) settingsFault(shown string) *verdict {
	if shown == w.echo {
		return nil
	}
	var expected, actual map[string]json.RawMessage
	_, _ = json.Unmarshal([]byte(w.echo), &expected), json.Unmarshal([]byte(shown), &actual)
	for _, name := range slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(expected)), maps.Keys(actual)))) {
		if !slices.Equal(expected[name], actual[name]) {
			return &verdict{settingsHold, conformance.Finding{
				Message:  "the stream reports another " + name + " than it was given",
				Expected: cmp.Or(string(expected[name]), "none"), Actual: cmp.Or(string(actual[name]), "none"),
			}}
		}
	}
	return nil
}
