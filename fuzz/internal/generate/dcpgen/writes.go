package dcpgen

import (
	"slices"

	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/fuzz/internal/generate"
)

// model knows the names that a scenario has used.
type model struct {
	scopes, collections []string
	// busy is the collection that may get most of the writes.
	busy       string
	written    []dcp.Key
	streams    []string
	connection dcp.Connect
	// durable is rarer than other features, since a cluster skips such a scenario.
	durable bool
}

func (m *model) newKey(d *generate.Draft) dcp.Key {
	name := generate.Pick(d, "j", "k", "k", "x", "y")
	collection := generate.Pick(d, m.collections...)
	if d.Uses("busy-collection") && !d.OneIn(4) {
		collection = m.busy
	}
	if collection != dcp.Default {
		name = collection + "/" + name
	}
	return dcp.Key(name)
}

// knownKey is mostly one that has been written.
func (m *model) knownKey(d *generate.Draft) dcp.Key {
	if len(m.written) == 0 || d.OneIn(8) {
		return m.newKey(d)
	}
	return generate.Pick(d, m.written...)
}

func (m *model) set(d *generate.Draft) {
	step := dcp.Set{Key: m.newKey(d), Count: generate.Maybe(d, 4, d.Small(2, 12))}
	if d.Uses("values") {
		step.Size = generate.Maybe(d, 2, generate.Pick(d, 1, 2, 100, 255, 256, 3000))
		if step.Count == 0 && d.OneIn(100) {
			step.Size = generate.Pick(d, 1<<16-1, 1<<16)
		}
		step.Flags = generate.Maybe(d, 3, generate.Pick[uint32](d, 1, 1<<25, 1<<32-1))
		step.Binary, step.Expires = d.OneIn(3), d.OneIn(3)
		step.Empty = step.Size == 0 && !step.Binary && d.OneIn(4)
		step.Compressed = !step.Empty && d.OneIn(3)
	}
	step.Xattrs, step.Durable = m.drawManner(d)
	if d.Uses("keys") && d.OneIn(3) && !slices.Contains(m.written, step.Keys()[0]) {
		step.KeySize = generate.Maybe(d, 2, generate.Pick(d, 127, 128, 246, 246, 250))
		step.KeyByte = generate.Maybe(d, 2, new(generate.Pick[uint8](d, 0, 1, 2, 0x80, 0xff)))
	}
	if !d.Add(step) {
		// The key has a shape already, or is too long for its collection.
		step.KeySize, step.KeyByte = 0, nil
		if !d.Add(step) {
			return
		}
	}
	m.written = append(m.written, step.Keys()...)
}

// drawManner makes a write durable, a replicator's or plain.
func (m *model) drawManner(d *generate.Draft) (xattrs, durable string) {
	switch {
	case m.durable && d.OneIn(3):
		return "", generate.Pick(d, "commit", "abort")
	case d.Uses("xattrs") && d.OneIn(3):
		return generate.Pick(d, "user", "system", "both", "both"), ""
	}
	return "", ""
}

func (m *model) lock(d *generate.Draft) { d.Add(dcp.Lock{Key: m.knownKey(d)}) }

func (m *model) eject(d *generate.Draft) { d.Add(dcp.Eject{Key: m.knownKey(d)}) }

func (m *model) add(d *generate.Draft) {
	if key := m.newKey(d); d.Add(dcp.Add{Key: key}) {
		m.written = append(m.written, key)
	}
}

func (m *model) expire(d *generate.Draft) {
	if key := m.newKey(d); d.Add(dcp.Expire{Key: key}) {
		m.written = append(m.written, key)
	}
}

func (m *model) delete(d *generate.Draft) {
	step := dcp.Delete{Key: m.knownKey(d)}
	step.Xattrs, step.Durable = m.drawManner(d)
	d.Add(step)
}

func (m *model) setAndDelete(d *generate.Draft) {
	if key := m.newKey(d); d.Add(dcp.Set{Key: key}) {
		m.written = append(m.written, key)
		d.Add(dcp.Delete{Key: key})
	}
}

func (m *model) touch(d *generate.Draft) { d.Add(dcp.Touch{Key: m.knownKey(d), Get: d.NextBool()}) }

func (m *model) checkpoint(d *generate.Draft) { d.Add(dcp.Checkpoint{}) }

func (m *model) failOver(d *generate.Draft) { d.Add(dcp.Failover{Lose: d.Small(0, 5)}) }

// changeState comes back to active, since nothing can be written otherwise.
func (m *model) changeState(d *generate.Draft) {
	d.Add(dcp.State{To: generate.Pick(d, "replica", "dead")})
	for range d.Small(0, 3) {
		generate.Pick(d, m.stream, m.stream, m.resume, m.read, m.close, m.query)(d)
	}
	d.Add(dcp.State{To: "active"})
}
