package dcpgen

import (
	"math"
	"slices"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/fuzz/internal/generate"
)

// tightWindow is shut by a marker and one mutation.
const tightWindow = 100

func (m *model) connect(d *generate.Draft) {
	step := dcp.Connect{
		Legacy:     d.OneIn(6),
		Buffer:     generate.Maybe(d, 2, generate.Pick(d, 1, d.Between(30, 300), d.Between(30, 300), d.Between(300, 2000), math.MaxInt32)),
		EndOnClose: d.NextBool(),
	}
	if !step.Legacy {
		step.StreamIDs, step.PurgeMarkers = d.OneIn(3), d.OneIn(4)
		step.FlatBuffers = d.OneIn(5)
		step.OSO = generate.Maybe(d, 3, generate.Pick(d, "plain", "advanced"))
	}
	if d.Uses("formats") {
		step.DeleteTimes, step.Expirations = d.NextBool(), d.OneIn(3)
		step.BareExpirations = !step.DeleteTimes && !step.Expirations && d.OneIn(4)
		step.NoValue, step.Snappy, step.AcceptSnappy, step.NoJSON = d.OneIn(4), d.OneIn(3), d.OneIn(3), d.OneIn(6)
		step.DatatypeOnly = !step.NoValue && d.OneIn(4)
	}
	if d.Uses("formats") || d.Uses("xattrs") {
		step.Xattrs, step.DeletedXattrs = d.NextBool(), d.OneIn(4)
	}
	if d.OneIn(6) {
		step.Priority, step.BackfillOrder = generate.Pick(d, "", "low", "medium", "high"), generate.Pick(d, "", "round-robin", "sequential", "sequential")
		step.CursorDropping, step.V7Statuses = generate.Pick(d, "", "on", "off"), d.NextBool()
	}
	if d.OneIn(6) {
		step.Noop = new(generate.Pick(d, 0, 1, 1, 5, 360))
	}
	m.connectWith(d, step)
}

func (m *model) connectWith(d *generate.Draft, step dcp.Connect) {
	if d.Add(step) {
		m.connection = step
	}
}

// subscribe mostly asks as an ordinary consumer does: for all that there is, of
// everything or of one collection.
func (m *model) subscribe(d *generate.Draft) {
	if d.OneIn(3) {
		m.stream(d)
		return
	}
	step := dcp.Stream{}
	if !m.connection.Legacy {
		step.Filter = generate.Maybe(d, 2, []string{generate.Pick(d, m.collections...)})
	}
	if d.Add(step) {
		m.streams = append(m.streams, step.Name)
	}
}

// streamIfNone keeps a scenario from proving nothing.
func (m *model) streamIfNone(d *generate.Draft) {
	if len(m.streams) == 0 {
		d.Add(dcp.Stream{})
	}
}

func (m *model) reconnect(d *generate.Draft) {
	if d.NextBool() {
		d.Add(dcp.Disconnect{})
	} else {
		m.connect(d)
	}
	if !d.OneIn(4) {
		m.resume(d)
	}
}

// point lands on, or beside, a write or another edge of the vbucket.
func (m *model) point(d *generate.Draft) dcp.Point {
	var point dcp.Point
	switch roll := d.Below(16); {
	case roll < 7 && len(m.written) > 0:
		point = dcp.Point(generate.Pick(d, m.written...)) + generate.Maybe[dcp.Point](d, 4, "@1")
	case roll < 10:
		point = dcp.Point(generate.Pick(d, m.collections...) + "/*")
	case roll < 13:
		point = "high"
	case roll < 15:
		point = "purge"
	default:
		point = generate.Pick[dcp.Point](d, "0", "0", "max")
	}
	return point + generate.Maybe(d, 4, generate.Pick[dcp.Point](d, "-1", "-1", "+1", "+1", "+3", "+100"))
}

func (m *model) stream(d *generate.Draft) {
	step := dcp.Stream{}
	if m.connection.StreamIDs || d.OneIn(8) {
		step.Name = generate.Pick(d, "", "second", "third")
		step.ID = generate.Maybe(d, 3, generate.Pick[uint16](d, 255, 256, 1<<15, math.MaxUint16))
	}
	if !m.connection.Legacy && d.OneIn(10) {
		step.Manifest, step.ExtraKey = generate.Pick(d, "", "zero", "current", "ahead"), d.OneIn(3)
	}
	if !m.connection.Legacy && d.Uses("filters") || d.OneIn(16) {
		m.drawFilter(d, &step)
	}
	if d.Uses("starts") && !d.OneIn(4) {
		m.drawStart(d, &step)
	}
	if d.Uses("ends") && !d.OneIn(3) {
		step.To = generate.Pick(d, "high", m.point(d))
	}
	if d.Uses("flags") && d.NextBool() {
		for range d.Small(1, 2) {
			step.Flags = append(step.Flags, generate.Pick(d, "disk-only", "to-latest", "active-only", "strict-uuid", "from-latest", "ignore-purged"))
		}
	}
	if d.OneIn(30) {
		step.Flaw = generate.Pick(d, "", "empty-object", "not-json", "zero-id", "wrong-id")
		step.Flags = generate.Maybe(d, 4, []string{"undefined"})
	}
	// While an earlier stream is open, a request is refused before it is weighed.
	if slices.Contains(m.streams, step.Name) && !d.OneIn(4) {
		d.Add(generate.Pick[conformance.Step](d, dcp.Close{Name: step.Name}, dcp.Disconnect{}))
	}
	if d.Add(step) {
		m.streams = append(m.streams, step.Name)
	}
}

func (m *model) drawFilter(d *generate.Draft, step *dcp.Stream) {
	switch roll := d.Below(20); {
	case roll == 0:
		step.Filter, step.Scope = generate.Maybe(d, 2, []string{"missing"}), generate.Pick(d, "", "missing")
	case roll < 4:
		step.Scope = generate.Pick(d, m.scopes...)
	case roll < 17:
		for range d.Small(1, 2) {
			step.Filter = append(step.Filter, generate.Pick(d, m.collections...))
		}
		// From 7.6 a repeat costs the connection, and with it the rest of the scenario.
		step.Filter = slices.Compact(step.Filter)
	}
}

func (m *model) drawStart(d *generate.Draft, step *dcp.Stream) {
	step.From = m.point(d)
	if step.Filter != nil && d.NextBool() {
		// This is where a filtered consumer stands once it has caught up.
		step.From = dcp.Point(generate.Pick(d, step.Filter...) + "/*")
	}
	if d.OneIn(3) {
		step.SnapshotStart = generate.Pick(d, "0", "0", m.point(d))
		step.SnapshotEnd = generate.Pick(d, "", "high", "high", m.point(d))
	}
	step.UUID = generate.Maybe(d, 6, generate.Pick(d, "zero", "oldest", "oldest", "unknown"))
	if !m.connection.Legacy && d.Uses("purge-seqnos") {
		step.PurgeSeqno = generate.Maybe(d, 2, generate.Pick(d, "purge", "purge", "purge", m.point(d)))
	}
}

func (m *model) resume(d *generate.Draft) { d.Add(dcp.Resume{Name: generate.Pick(d, m.streams...)}) }

func (m *model) close(d *generate.Draft) { d.Add(dcp.Close{Name: generate.Pick(d, m.streams...)}) }

func (m *model) read(d *generate.Draft) {
	d.Add(dcp.Read{Events: generate.Maybe(d, 3, d.Small(1, 6)), Exact: m.connection.Buffer > 0 && d.NextBool()})
}

func (m *model) query(d *generate.Draft) {
	step := dcp.Query{What: generate.Pick(d, "failover-log", "seqnos", "seqnos")}
	if step.What == "seqnos" {
		step.State = generate.Maybe(d, 2, generate.Pick(d, "active", "active", "replica", "dead"))
		if !m.connection.Legacy {
			step.Collection = generate.Maybe(d, 2, generate.Pick(d, m.collections...))
		}
	}
	d.Add(step)
}

func (m *model) stall(d *generate.Draft) {
	if d.OneIn(3) {
		d.Add(dcp.Ack{Bytes: generate.Maybe(d, 2, d.Small(1, 200))})
	}
	d.Add(dcp.Stall{})
}

func (m *model) listen(d *generate.Draft) {
	// A real target has to sit these out, so the long ones are rare.
	seconds := generate.Pick(d, 1, 1, 3, 3)
	if d.OneIn(12) {
		seconds = generate.Pick(d, 45, 340, 400)
	}
	d.Add(dcp.Listen{For: time.Duration(seconds) * time.Second, Mute: d.NextBool()})
}
