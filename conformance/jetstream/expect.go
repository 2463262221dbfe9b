package jetstream

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/conform/conform/conformance"
)

// Expect checks an expect step. The reading is needed only if the step
// NeedsReading.
func (j *Judge) Expect(step Expect, reading Reading) {
	defer conformance.Log(j.history, expected{step, reading})()
	if slices.ContainsFunc(j.worlds, (*world).hasExpired) {
		j.astray = cmp.Or(j.astray, "messages have expired")
	}
	claim := func(what, expected, actual string) {
		if expected != actual && j.astray != "" {
			j.history.Doubt(j.astray + ", so the expected " + what + " may rightly differ")
		}
		j.history.Expect(what, expected, actual)
	}
	number := func(what string, expected *uint64, actual uint64) {
		if expected != nil {
			claim(what, strconv.FormatUint(*expected, 10), strconv.FormatUint(actual, 10))
		}
	}
	if step.Messages != nil {
		for _, replica := range reading.Replicas {
			claim("messages on "+replica.Node, describeSeqs(slices.Sorted(slices.Values(step.Messages))), describeSeqs(seqsOf(replica.Messages)))
		}
	}
	if counters := reading.Counters; counters.LastSeq > 0 || step.FirstSeq == nil || *step.FirstSeq > 1 {
		number("first sequence", step.FirstSeq, counters.FirstSeq)
	}
	number("last sequence", step.LastSeq, reading.Counters.LastSeq)
	if !step.readsReply() {
		return
	}
	if j.latest == nil {
		j.history.Doubt("the request before " + quoted(step) + " went unanswered")
		return
	}
	number("sequence", step.Seq, max(j.latest.Seq, j.latest.Message.Seq))
	number("number purged", step.Purged, j.latest.Purged)
	if step.Duplicate != nil {
		claim("duplicate flag", strconv.FormatBool(*step.Duplicate), strconv.FormatBool(j.latest.Duplicate))
	}
	if step.Error != nil {
		claim("error code", fmt.Sprint(*step.Error), fmt.Sprint(j.latest.Error))
	}
}
