package dcpgen

import (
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
		step.Size = generate.Maybe(d, 2, generate.Pick(d, 1, 2, 100, 300, 3000))
		step.Flags = generate.Maybe(d, 3, generate.Pick[uint32](d, 1, 1<<25, 1<<32-1))
		step.Binary, step.Expires = d.OneIn(3), d.OneIn(3)
	}
	if d.Add(step) {
		m.written = append(m.written, step.Keys()...)
	}
}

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

func (m *model) delete(d *generate.Draft) { d.Add(dcp.Delete{Key: m.knownKey(d)}) }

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
		generate.Pick(d, m.stream, m.stream, m.resume, m.read, m.close)(d)
	}
	d.Add(dcp.State{To: "active"})
}
