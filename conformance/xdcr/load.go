package xdcr

import (
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
)

// These keep one scenario within about 500 MB and a minute on the reference.
const (
	maxWrites    = 100_000
	maxExpected  = 2 * maxWrites
	maxBodyBytes = 24 << 20
	maxVisits    = 5_000_000
)

// LongXattrBytes is the size of the xattr that "xattrs=long" writes.
const LongXattrBytes = 66_000

// load is how much a scenario has asked for so far.
type load struct {
	writes, expected int
	// bytes counts only what size and long xattrs add.
	bytes int64
	// visits counts each write once for every later step that goes through them all.
	visits int
}

func (l load) after(step conformance.Step) load {
	switch step := step.(type) {
	case Set:
		each := step.Size
		if slices.Contains(step.Xattrs, "long") {
			each += LongXattrBytes
		}
		l.writes += max(step.Count, 1)
		l.bytes += int64(max(step.Count, 1)) * int64(each)
	case Delete, Expire:
		l.writes++
	case Expect:
		l.expected += max(step.Count, 1)
	case Settle, Resume, Change, Purge, Promote, DropCollection, CreateCollection, RenewCollection:
		l.visits += l.writes
	}
	return l
}

func (l load) check() error {
	switch {
	case l.writes > maxWrites:
		return fmt.Errorf("the scenario writes more than %d documents", maxWrites)
	case l.expected > maxExpected:
		return fmt.Errorf("the scenario's expect lines name more than %d documents", maxExpected)
	case l.bytes > maxBodyBytes:
		return fmt.Errorf("the scenario's sizes and long xattrs add up to more than %d MiB", maxBodyBytes>>20)
	case l.visits > maxVisits:
		return fmt.Errorf("the scenario reads documents back more than %d times; write fewer, or settle less often", maxVisits)
	}
	return nil
}
