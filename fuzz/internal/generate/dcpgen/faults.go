package dcpgen

import (
	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/fuzz/internal/generate"
)

func (m *model) scheduleFaults(d *generate.Draft, manifestChanges []conformance.Step) {
	dice := d.Shared
	held := false
	for range dice.Between(0, 5) {
		switch roll := dice.Below(12); {
		case roll < 3:
			d.Schedule(dcp.Evict{})
		case roll < 4:
			d.ScheduleAfter(m.bury, dcp.Purge{})
		case roll < 7:
			// On a server, old tombstones go with old checkpoints.
			d.ScheduleAfter(m.bury, dcp.Evict{})
			d.Schedule(dcp.Purge{})
		case roll < 10 && !held && dice.OneIn(12):
			d.ScheduleAfter(m.setTwo, dcp.Evict{})
			d.Schedule(dcp.HoldBackfills{})
			d.ScheduleAfter(m.lagInBackfill, dcp.DropCursors{During: "backfill"})
			d.Schedule(dcp.ReleaseBackfills{})
		case roll < 10:
			d.ScheduleAfter(m.lag, dcp.DropCursors{})
		case roll == 10 && held:
			d.Schedule(dcp.ReleaseBackfills{})
			held = false
		case roll == 10:
			d.Schedule(dcp.HoldBackfills{})
			held = true
		}
		if len(manifestChanges) > 0 && dice.NextBool() {
			d.Schedule(manifestChanges[0])
			manifestChanges = manifestChanges[1:]
		}
	}
	d.Schedule(manifestChanges...)
}

// bury mostly gives a purge something to take: a tombstone that is not the
// newest item.
func (m *model) bury(d *generate.Draft) {
	if !d.OneIn(4) {
		m.setAndDelete(d)
		m.set(d)
	}
}

func (m *model) setTwo(d *generate.Draft) {
	m.set(d)
	m.set(d)
}

// lag leaves a stream behind a shut window, with a write that its cursor has
// yet to reach. A server drops no other cursor.
func (m *model) lag(d *generate.Draft) {
	if m.connection.Buffer == 0 || m.connection.Buffer > tightWindow || m.connection.CursorDropping == "off" || d.OneIn(4) {
		tight := m.connection
		tight.Buffer, tight.CursorDropping = d.Between(1, tightWindow), ""
		m.connectWith(d, tight)
		if len(m.streams) > 0 && d.NextBool() {
			m.resume(d)
		} else {
			m.subscribe(d)
		}
	}
	m.setTwo(d)
	d.Add(dcp.Stall{})
	m.set(d)
}

// lagInBackfill does so for a stream whose backfill is held.
func (m *model) lagInBackfill(d *generate.Draft) {
	if m.connection.CursorDropping == "off" {
		m.connectWith(d, dcp.Connect{})
	}
	d.Add(dcp.Disconnect{})
	if step := (dcp.Stream{To: generate.Pick[dcp.Point](d, "", "high", "high+1")}); d.Add(step) {
		m.streams = append(m.streams, step.Name)
	}
	m.set(d)
}
