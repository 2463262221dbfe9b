// Package switches gathers the bug switches of every core.
package switches

import (
	"slices"
	"strings"

	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/reference/internal/bucket"
	"github.com/conform/conform/reference/internal/jetstream"
	"github.com/conform/conform/reference/internal/knobs"
	"github.com/conform/conform/reference/internal/xdcr"
)

// All lists every switch.
var All = slices.Concat(bucket.Bugs, xdcr.Bugs, jetstream.Bugs, bucket.FrameBugs, jetstream.FrameBugs)

// Find looks switches up by id, in any letter case.
func Find(ids []string) ([]*knobs.Bug, error) {
	known := make([]string, len(All))
	for i, bug := range All {
		known[i] = bug.ID
	}
	bugs := make([]*knobs.Bug, len(ids))
	for i, id := range ids {
		at := slices.Index(known, strings.ToLower(id))
		if at < 0 {
			return nil, text.Unknown("bug", id, known)
		}
		bugs[i] = All[at]
	}
	return bugs, nil
}
