package jetstream

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/natswire"
)

// counterFault returns the first of the leader's counters that does not fit.
func (w *world) counterFault(counters Counters) *verdict {
	wrong := func(rule *conformance.Rule, what, expected, actual string) *verdict {
		return &verdict{rule, conformance.Finding{
			Message:  fmt.Sprintf("the leader holds %s, but reports the wrong %s", describeSeqs(seqsOf(w.messages())), what),
			Expected: expected, Actual: actual,
		}}
	}
	if counters.LastSeq == 0 && counters.FirstSeq == 0 {
		counters.FirstSeq = 1
		// From 0 to 0 there is one sequence, and it holds no message.
		if counters.NumDeleted == 1 && slices.Equal(counters.Deleted, []uint64{0}) {
			counters.NumDeleted, counters.Deleted = 0, nil
		}
	}
	asked := Info{Subjects: ">", Deleted: true}
	if counters.Asked != nil {
		asked = *counters.Asked
	}
	subjects, page := w.subjectCounts(asked)
	holes := w.lastSeq + 1 - w.firstSeq() - uint64(w.count)
	for _, counter := range []struct {
		rule             *conformance.Rule
		name             string
		expected, actual uint64
	}{
		{w.ruleOfLastSeq(), "last_seq", w.lastSeq, counters.LastSeq},
		{countersAgree, "number of messages", uint64(w.count), counters.Messages},
		{countersAgree, "first_seq", w.firstSeq(), counters.FirstSeq},
		{countersAgree, "num_deleted", holes, counters.NumDeleted},
	} {
		if counter.expected != counter.actual {
			return wrong(counter.rule, counter.name, fmt.Sprint(counter.expected), fmt.Sprint(counter.actual))
		}
	}
	if !maps.Equal(subjects, counters.Subjects) {
		return wrong(countersAgree, "count per subject", describeCounts(subjects), describeCounts(counters.Subjects))
	}
	if counters.NumSubjects != uint64(len(w.bySubject)) {
		return wrong(countersAgree, "num_subjects", fmt.Sprint(len(w.bySubject)), fmt.Sprint(counters.NumSubjects))
	}
	var listed []uint64
	if asked.Deleted {
		listed = w.holes()
	}
	switch deleted := slices.Sorted(slices.Values(counters.Deleted)); {
	case !slices.Equal(listed, deleted):
		return wrong(countersAgree, "list of deleted sequences", describeSeqs(listed), describeSeqs(deleted))
	case counters.Config == "":
		return nil
	// What a copy adds to headers, and takes from them, differs between releases.
	case counters.Bytes != w.bytes && !w.config.IsCopy():
		return wrong(countersAgree, "number of bytes", fmt.Sprint(w.bytes), fmt.Sprint(counters.Bytes))
	case counters.Page != nil && *counters.Page != page:
		return wrong(countersAgree, "page of subjects", fmt.Sprintf("%+v", page), fmt.Sprintf("%+v", *counters.Page))
	}
	return w.settingsFault(counters.Config)
}

func (w *world) ruleOfLastSeq() *conformance.Rule {
	if len(w.entries) > 0 && w.entries[len(w.entries)-1].isMarker {
		return markersPlaced
	}
	return sequencesAdvance
}

// subjectCounts answers a request for them. Pages follow the order of the names.
func (w *world) subjectCounts(asked Info) (counts map[string]uint64, page Page) {
	counts = map[string]uint64{}
	for _, subject := range slices.Sorted(maps.Keys(w.bySubject)) {
		if asked.Subjects == "" || !natswire.Matches(asked.Subjects, subject) {
			continue
		}
		if page = (Page{page.Total + 1, int(asked.Offset)}); page.Total > page.Offset {
			counts[subject] = uint64(len(w.bySubject[subject]))
		}
	}
	return counts, page
}

// holes lists the sequences from the first to the last that hold no message.
func (w *world) holes() (holes []uint64) {
	for seq := w.firstSeq(); seq <= w.lastSeq; seq++ {
		if _, stored := w.stored(seq); !stored {
			holes = append(holes, seq)
		}
	}
	return holes
}

func describeCounts(counts map[string]uint64) string {
	var parts []string
	for _, subject := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s: %d", subject, counts[subject]))
	}
	return "{" + strings.Join(parts, ", ") + "}"
}
