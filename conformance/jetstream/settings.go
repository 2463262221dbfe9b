package jetstream

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/internal/refuse"
	"github.com/conform/conform/internal/natswire"
)

// AllowsRollup reports whether the stream accepts rollups.
func (s Stream) AllowsRollup() bool { return !s.DenyRollup && !s.DenyPurge }

// AllowsTTL reports whether the stream accepts messages with a lifetime of their own.
func (s Stream) AllowsTTL() bool { return s.AllowTTL || s.MarkerTTL > 0 }

func (s Stream) hasRetention() bool { return s.Retention != "" && s.Retention != natswire.RetainLimits }

// flaw returns why no server may take the settings, or nil.
func (s Stream) flaw() error {
	return cmp.Or(
		refuse.If(s.DiscardPerSubject && (s.Discard != natswire.DiscardNew || s.MaxMsgsPerSubject == 0), "discard-per-subject needs discard=new and max-msgs-per-subject"),
		vetPeriod("max-age", s.MaxAge),
		refuse.If(s.MaxAge > 0 && s.DuplicateWindow > s.MaxAge, "duplicate-window must not exceed max-age"),
		refuse.If(s.MarkerTTL != 0 && s.MarkerTTL < time.Second, "marker-ttl must be at least 1s"),
	)
}

func (s Stream) mayBecome(next Stream) bool {
	return s.inMemory() == next.inMemory() && (s.Retention == natswire.RetainWorkQueue) == (next.Retention == natswire.RetainWorkQueue) &&
		(next.DenyPurge || !s.DenyPurge) && (next.DenyDelete || !s.DenyDelete) && (next.Sealed || !s.Sealed) && (next.AllowsTTL() || !s.AllowsTTL())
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
	s.AllowTTL = s.AllowsTTL()
	override(&s.AllowTTL, u.AllowTTL)
	override(&s.MarkerTTL, u.MarkerTTL)
	override(&s.MaxAge, u.MaxAge)
	s.Retention, s.Sources = cmp.Or(u.Retention, s.Retention), cmp.Or(u.Sources, s.Sources)
	s.Mirror, s.Filter = cmp.Or(u.Mirror, s.Mirror), cmp.Or(u.Filter, s.Filter)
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
		sent.Discard, sent.DenyDelete, sent.DenyPurge, sent.AllowRollup, sent.MaxAge = natswire.DiscardNew, true, true, false, 0
	}
	echo, _ := json.Marshal(sent)
	w.echo, w.window = string(echo), sent.DuplicateWindow
	w.limitIDs(w.window)
}

func (w *world) settingsFault(shown string) *verdict { return echoFault("the stream", w.echo, shown) }

// echoFault names the first setting that is not as it was given.
func echoFault(owner, given, shown string) *verdict {
	if shown == given {
		return nil
	}
	var expected, actual map[string]json.RawMessage
	_, _ = json.Unmarshal([]byte(given), &expected), json.Unmarshal([]byte(shown), &actual)
	for _, name := range slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(expected)), maps.Keys(actual)))) {
		if !slices.Equal(expected[name], actual[name]) {
			return &verdict{settingsHold, conformance.Finding{
				Message:  owner + " reports another " + name + " than it was given",
				Expected: cmp.Or(string(expected[name]), "none"), Actual: cmp.Or(string(actual[name]), "none"),
			}}
		}
	}
	return nil
}
