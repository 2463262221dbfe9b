package jetstream

import (
	"time"

	"github.com/conform/conform/reference/internal/knobs"
)

var shortenedWindowIgnored = &knobs.Bug{
	ID:       "jetstream-shortened-window-ignored",
	Rule:     "jetstream/sequences-advance",
	Upstream: "nats-server 2.15",
	Summary:  "Ids are forgotten by a timer, which an update of the duplicate window brings forward only on the leader, and there too early.",
}

// keepSweep is for a store whose settings have just replaced the old ones.
func (st *store) keepSweep(old *settings) {
	if ids := &st.ids; st.knobs.Has(shortenedWindowIgnored) && st.config.DuplicateWindow < old.DuplicateWindow && len(ids.inOrder) > 0 {
		if due := ids.inOrder[0].at.Add(old.DuplicateWindow); due.After(ids.nextSweep) {
			ids.nextSweep = due
			st.knobs.Corrupt(shortenedWindowIgnored)
		}
	}
}

// hastenSweep is for the leader's, whose timer may fire while the old window holds.
func (st *store) hastenSweep(old *settings) {
	if st.knobs.Has(shortenedWindowIgnored) && st.config.DuplicateWindow != old.DuplicateWindow && st.knobs.Race(2) == 0 {
		st.ids.nextSweep = time.Time{}
	}
}
