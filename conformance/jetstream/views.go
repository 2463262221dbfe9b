package jetstream

import (
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
)

// Viewed judges what nats.go showed, through a consumer of its own, of a key's
// history or to a watcher of the bucket. A driver reads the stream first.
func (j *Judge) Viewed(step KV, entries []KVEntry) {
	defer conformance.Log(j.history, viewed{step, entries})()
	if j.inFlux() {
		return
	}
	j.history.Exercise(deliveriesRight)
	if !slices.ContainsFunc(j.worlds, func(w *world) bool { return slices.Equal(w.view(step), entries) }) {
		j.fail(verdict{deliveriesRight, conformance.Finding{
			Message: "nats.go gets the wrong entries for " + quoted(step), Expected: fmt.Sprint(j.worlds[0].view(step)), Actual: fmt.Sprint(entries),
		}})
	}
}

// view has for a watcher the latest entry of each key as it was before the put
// that the step makes, the zero entry that ends those, and that put.
func (w *world) view(step KV) (entries []KVEntry) {
	show := func(e entry) KVEntry { return KVEntry{Key: e.Subject, Value: e.Body, Revision: e.Seq} }
	if step.Call == "history" {
		for _, place := range w.bySubject[step.Key] {
			entries = append(entries, show(w.entries[place]))
		}
		return entries
	}
	put := len(w.entries) - 1
	if put < 0 {
		return nil
	}
	seen := map[string]bool{}
	for _, e := range slices.Backward(w.entries[:put]) {
		evictedByPut := e.removed != nil && e.removed.isLimit && e.Subject == step.Key && w.config.MaxMsgsPerSubject == 1
		if !seen[e.Subject] && (e.removed == nil || evictedByPut) {
			entries = append(entries, show(e))
		}
		seen[e.Subject] = true
	}
	slices.Reverse(entries)
	return append(entries, KVEntry{}, show(w.entries[put]))
}
