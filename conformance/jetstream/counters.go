package jetstream

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
)

// counterFault returns the first of the leader's counters that does not fit.
func (w *world) counterFault(counters Counters) *verdict {
	wrong := func(rule *conformance.Rule, what, expected, actual string) *verdict {
		return &verdict{rule, conformance.Finding{
			Message:  fmt.Sprintf("the leader holds %s, but reports the wrong %s", describeSeqs(seqsOf(w.messages)), what),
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
	subjects := w.subjectCounts()
	holes := w.lastSeq + 1 - w.firstSeq() - uint64(len(w.messages))
	for _, counter := range []struct {
		rule             *conformance.Rule
		name             string
		expected, actual uint64
	}{
		{sequencesAdvance, "last_seq", w.lastSeq, counters.LastSeq},
		{countersAgree, "number of messages", uint64(len(w.messages)), counters.Messages},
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
	if counters.NumSubjects != uint64(len(subjects)) {
		return wrong(countersAgree, "num_subjects", fmt.Sprint(len(subjects)), fmt.Sprint(counters.NumSubjects))
	}
	if deleted := slices.Sorted(slices.Values(counters.Deleted)); !slices.Equal(w.holes(), deleted) {
		return wrong(countersAgree, "list of deleted sequences", describeSeqs(w.holes()), describeSeqs(deleted))
	}
	return nil
}

// holes lists the sequences from the first to the last that hold no message.
func (w *world) holes() (holes []uint64) {
	for seq := w.firstSeq(); seq <= w.lastSeq; seq++ {
		if _, stored := findSeq(w.messages, seq); !stored {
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
