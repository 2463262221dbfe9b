package xdcr

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/conform/conform/internal/text"
)

// clockSlack is how far a tombstone's time may be from the time in its CAS.
const clockSlack = 60

func (j *Judge) differs(v *version, field, expected, actual string) {
	j.fail(arrivesUnchanged, v.record, fmt.Sprintf("%s arrived with its %s changed", v, field), expected, actual)
}

func (j *Judge) sameNumber(v *version, field string, expected, actual uint64) {
	if expected != actual {
		j.differs(v, field, strconv.FormatUint(expected, 10), strconv.FormatUint(actual, 10))
	}
}

// sameText shows a long text from just before the first difference.
func (j *Judge) sameText(v *version, field, expected, actual string) {
	if expected == actual {
		return
	}
	common := 0
	for common < min(len(expected), len(actual)) && expected[common] == actual[common] {
		common++
	}
	quote := func(s string) string {
		if max(len(expected), len(actual)) <= longestBodyShown {
			return strconv.Quote(s)
		}
		from := max(0, common-longestBodyShown/2)
		return fmt.Sprintf("%q at byte %d of %d", text.Clip(s[from:], longestBodyShown), from, len(s))
	}
	j.differs(v, field, quote(expected), quote(actual))
}

// checkCopy compares a copy, stored or on its way, with its original.
func (j *Judge) checkCopy(v *version, copied Document) {
	j.checkUnedited(v, copied)
	j.checkVector(v, copied)
	if copied.Txn != "" {
		j.fail(arrivesUnchanged, v.record, fmt.Sprintf("%s arrived with its txn xattr", v), "no txn xattr", text.Clip(copied.Txn, longestBodyShown))
	}
	if !v.original.exists() {
		return
	}
	if !j.anyPolicy(func(p policy) bool { return p.Mobile }) {
		j.sameText(v, "_sync xattr", v.original.Sync, copied.Sync)
	}
	if v.Kind != mutation {
		return
	}
	var expiry uint32
	for _, p := range j.window.policies {
		if expiry = v.original.Expiry; p.BypassExpiry {
			expiry = 0
		}
		if expiry == copied.Expiry {
			return
		}
	}
	j.sameNumber(v, "expiry", uint64(expiry), uint64(copied.Expiry))
}

// checkUnedited compares what no setting changes.
func (j *Judge) checkUnedited(v *version, copied Document) {
	j.history.Exercise(arrivesUnchanged)
	if v.record.lockedIn == 0 {
		j.sameNumber(v, "CAS", v.CAS, copied.CAS)
	}
	if copied.Deleted {
		j.sameText(v, "body", "", copied.Body)
	} else {
		j.sameText(v, "body", v.Body, copied.Body)
	}
	if !v.original.exists() {
		return
	}
	j.sameNumber(v, "revision", v.original.Rev, copied.Rev)
	j.sameText(v, "user xattr", v.original.User, copied.User)
	j.sameText(v, "other xattrs", v.original.Others, copied.Others)
	// DCP does not send a tombstone's flags.
	if !copied.Deleted || copied.Flags != 0 {
		j.sameNumber(v, "flags", uint64(v.original.Flags), uint64(copied.Flags))
	}
	if v.isTombstone() {
		j.checkDeleteTime(v, copied.Expiry)
	}
}

// checkDeleteTime falls back on the CAS, since Couchbase shows a tombstone's time
// only once that has left its memory.
func (j *Judge) checkDeleteTime(v *version, copied uint32) {
	made := int64(v.CAS / uint64(time.Second))
	near := func(seconds uint32) bool { return max(int64(seconds)-made, made-int64(seconds)) <= clockSlack }
	if near(v.original.Expiry) {
		j.sameNumber(v, "time", uint64(v.original.Expiry), uint64(copied))
	} else if !near(copied) {
		j.differs(v, "time", fmt.Sprint("about ", made), fmt.Sprint(copied))
	}
}

// checkSyncKept requires that with mobile on, a copy has the _sync xattr of the
// document that it replaces.
func (j *Judge) checkSyncKept(v *version, copied Document, replaced string) {
	if copied.Sync != replaced && !v.record.mayExpire && !j.anyPolicy(func(p policy) bool { return !p.Mobile }) {
		j.fail(arrivesUnchanged, v.record, fmt.Sprintf("with mobile on, %s did not leave the other side's _sync xattr as it was", v),
			strconv.Quote(text.Clip(replaced, longestBodyShown)), strconv.Quote(text.Clip(copied.Sync, longestBodyShown)))
	}
}

func (j *Judge) anyPolicy(holds func(policy) bool) bool {
	return slices.ContainsFunc(j.window.policies, holds)
}
