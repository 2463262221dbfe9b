package jetstream

import (
	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
)

// feature is something that the first releases of JetStream lack.
type feature struct{ name, since string }

var (
	directGets        = feature{"allow_direct", "2.9"}
	nextBySubject     = feature{"next_by_subj", "2.9"}
	subjectPages      = feature{"an offset into a stream's subjects", "2.9"}
	mirrorFilter      = feature{"a filter on a mirror", "2.9"}
	pullWithoutAcks   = feature{"a pull consumer with no acks", "2.9"}
	discardPerSubject = feature{"discard_new_per_subject", "2.9.1"}
	firstSeq          = feature{"first_seq", "2.10"}
	compression       = feature{"compression", "2.10"}
	retention         = feature{"next_by_subj, to read a work queue or an interest stream", "2.9"}
	severalFilters    = feature{"filter_subjects", "2.10"}
	retentionUpdates  = feature{"an update of retention", "2.10"}
	messageTTL        = feature{"message TTLs", "2.11"}
	ttlUpdates        = feature{"an update of allow_msg_ttl", "2.12"}
	expectedSubject   = feature{"Nats-Expected-Last-Subject-Sequence-Subject", "2.11"}
)

// release is a server's version.
type release string

// has takes a version that no nats-server could have for one with every feature.
func (r release) has(f feature) bool {
	return !conformance.Versions{From: "2.0"}.Contains(string(r)) || conformance.Versions{From: f.since}.Contains(string(r))
}

// lacking says which feature of the scenario the server is too old for, or
// returns "".
func (r release) lacking(scenario *conformance.Scenario) (reason string) {
	need := func(f feature, used bool) {
		if used && reason == "" && !r.has(f) {
			reason = "needs " + f.name + ", which came with nats-server " + f.since
		}
	}
	for _, step := range scenario.Steps {
		if update, ok := step.(js.Update); ok {
			step = update.Applied(js.Stream{})
			need(retentionUpdates, update.Retention != "")
			need(ttlUpdates, update.AllowTTL != nil)
			need(mirrorFilter, update.Filter != "")
		}
		switch step := step.(type) {
		case js.Stream:
			need(directGets, step.AllowDirect)
			need(discardPerSubject, step.DiscardPerSubject)
			need(mirrorFilter, step.Mirror != "" && step.Filter != "")
			need(firstSeq, step.FirstSeq != 0)
			need(compression, step.Compression != "")
			need(retention, step.Retention != "" && step.Retention != natswire.RetainLimits)
			need(messageTTL, step.AllowsTTL())
		case js.Consumer:
			need(severalFilters, len(step.Filter) > 1)
			need(pullWithoutAcks, step.Ack == natswire.AckNone && !step.Push)
		case js.Publish:
			need(messageTTL, step.TTL != "")
			need(expectedSubject, step.ExpectSubject != "")
		case js.Get:
			need(nextBySubject, step.Next != "")
		case js.Info:
			need(subjectPages, step.Offset != 0)
		}
	}
	return reason
}
