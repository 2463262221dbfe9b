package dcp

import (
	"fmt"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/text"
)

// version is what a consumer has of a subject.
type version struct {
	seqno  uint64
	digest uint32
	alive  bool
}

func (e *entry) version() version {
	return version{seqno: e.seqno, digest: e.digest, alive: e.kind == Written || e.kind == Touched}
}

func (f *Feed) holding(of *subject) version {
	if of.index < len(f.held) {
		return f.held[of.index]
	}
	return version{}
}

// holdings yields the consumer's documents in the order of their first writes:
// what the vbucket had at the start of the stream, changed by what the stream
// has delivered.
func (f *Feed) holdings(yield func(*subject, version) bool) {
	atStart := map[*subject]version{}
	for i := range f.judge.after(f.request.Start) {
		e := &f.judge.entries[i]
		atStart[e.subject] = e.version()
	}
	for _, document := range f.judge.subjects {
		held := f.holding(document)
		if held.seqno == 0 {
			held = atStart[document]
		}
		if !held.alive || !f.filter.covers(document) {
			continue
		}
		if dropped := document.collection.dropped; (dropped == 0 || dropped > f.last) && !yield(document, held) {
			return
		}
	}
}

// Documents lists what the consumer has, sorted.
func (f *Feed) Documents() []Key {
	keys := []Key{}
	for document := range f.holdings {
		keys = append(keys, Key(document.name))
	}
	slices.Sort(keys)
	return keys
}

// ObserveDocuments records what the consumer has, for the comparison with the
// reference, unless the protocol leaves that open.
func (f *Feed) ObserveDocuments(name string) {
	defer conformance.Log(f.judge.history, caughtUp{f.connection.number, f.opaque, name})()
	upToDate := f.phase == flowing && f.end == mcbp.NoEnd && f.debt() == settled ||
		f.outcome.End == "ok" && f.end >= f.judge.high && !f.branched && f.acceptedIn.branches == f.judge.branches
	if !upToDate || f.flagged(mcbp.StreamIgnorePurgedTombstones) || f.presentedPurge != 0 {
		return
	}
	const listed = 16
	var list strings.Builder
	var count int
	var checksum uint32
	for document, held := range f.holdings {
		if document.collection.dropped != 0 {
			continue
		}
		checksum = (checksum*31+uint32(document.index))*31 + held.digest
		if count++; count <= listed {
			fmt.Fprintf(&list, " %s=%08x", document.name, held.digest)
		}
	}
	f.judge.history.Observe(fmt.Sprintf("what the consumer%s has of %s", strings.TrimSuffix(" of "+name, " of "), f.filter.label(&f.judge.ledger)),
		fmt.Sprintf("%s (checksum %08x):%s", text.Count(count, "document"), checksum, list.String()))
}
