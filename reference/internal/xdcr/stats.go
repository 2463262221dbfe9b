package xdcr

import "iter"

// Pipeline tells a node's two pipelines apart.
type Pipeline int

// The main pipeline streams every collection without end. The backfill pipeline
// runs while there are old documents to send along a new route.
const (
	Main Pipeline = iota
	Backfill
	pipelineKinds
)

// String returns the pipelineType label of the metrics.
func (p Pipeline) String() string { return [...]string{"Main", "Backfill"}[p] }

// Stat is one of a pipeline's public figures.
type Stat int

// The filter counters come first because checkpoints keep them. The last three
// count seqnos, not documents.
const (
	DocsFiltered Stat = iota
	BinaryFiltered
	DeletionFiltered
	ExpiryFiltered
	DocsUnableToFilter

	DocsReceivedFromDCP
	DocsWritten
	DocsFailedCRSource
	DocsFailedCRTarget
	TargetDocsSkipped
	AddDocsCASChanged
	SetDocsCASChanged
	DeletionDocsCASChanged

	DocsProcessed
	DocsChecked
	ChangesLeft
	statCount
)

var statNames = [statCount]string{
	DocsFiltered:           "docs_filtered",
	BinaryFiltered:         "binary_filtered",
	DeletionFiltered:       "deletion_filtered",
	ExpiryFiltered:         "expiry_filtered",
	DocsUnableToFilter:     "docs_unable_to_filter",
	DocsReceivedFromDCP:    "docs_received_from_dcp",
	DocsWritten:            "docs_written",
	DocsFailedCRSource:     "docs_failed_cr_source",
	DocsFailedCRTarget:     "docs_failed_cr_target",
	TargetDocsSkipped:      "target_docs_skipped",
	AddDocsCASChanged:      "add_docs_cas_changed",
	SetDocsCASChanged:      "set_docs_cas_changed",
	DeletionDocsCASChanged: "deletion_docs_cas_changed",
	DocsProcessed:          "docs_processed",
	DocsChecked:            "docs_checked",
	ChangesLeft:            "changes_left",
}

// String returns the name that Couchbase gives it.
func (s Stat) String() string { return statNames[s] }

// Stats are the figures of one pipeline on one node.
type Stats [statCount]int64

// All yields each figure under its name.
func (s Stats) All() iter.Seq2[string, int64] {
	return func(yield func(string, int64) bool) {
		for stat, value := range s {
			if !yield(statNames[stat], value) {
				return
			}
		}
	}
}

// Running reports whether a node has a pipeline up. The main one is down while
// it is paused, and for a moment after it fails.
func (r *Replication) Running(node int, kind Pipeline) bool {
	r.observe()
	n := r.nodes[node]
	return n.pipelines[kind] != nil || kind == Main && len(n.owned) == 0 && !r.settings.Paused
}

type filterCounts [DocsUnableToFilter + 1]int64

// LastBackfill returns the counters with which a node's latest backfill ended,
// if its main pipeline has not started since. No real replicator keeps them.
func (r *Replication) LastBackfill(node int) Stats { return r.nodes[node].lastBackfill }

// Stats reads a node's figures. The counters are those of the pipeline's latest
// run, unless that was a backfill which has ended. While it is stopped, the
// seqnos come from its checkpoints.
func (r *Replication) Stats(node int, kind Pipeline) Stats {
	r.observe()
	n := r.nodes[node]
	stats := n.counters[kind]
	for _, vbucket := range n.owned {
		rec, live := &n.records[vbucket], n.stream(kind, vbucket)
		_, high := r.Source.History(vbucket)
		if kind == Main {
			r.addProgress(&stats, rec.newest().seqno, live, high)
			continue
		}
		for _, task := range rec.tasks {
			end := min(task.end, high)
			if live != nil {
				// A bounded stream may run past its end, to finish a snapshot.
				end = max(end, live.tracker.received.seqno)
			}
			r.addProgress(&stats, min(task.resume.seqno, end), live, end)
			live = nil
		}
	}
	return stats
}

func (r *Replication) addProgress(stats *Stats, checked uint64, live *stream, end uint64) {
	processed := checked
	if live != nil {
		processed = live.tracker.through.seqno
		if r.Knobs.Has(changesLeftIgnoresUnsettled) {
			processed = live.tracker.received.seqno
		}
	}
	stats[DocsChecked] += int64(checked)
	stats[DocsProcessed] += int64(processed)
	// A source failover can leave a checkpoint above the high seqno.
	stats[ChangesLeft] += int64(end - min(processed, end))
}
