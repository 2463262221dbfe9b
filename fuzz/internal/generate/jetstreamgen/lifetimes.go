package jetstreamgen

import (
	"time"

	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/fuzz/internal/generate"
)

func age(d *generate.Draft) time.Duration {
	return generate.Pick[time.Duration](d, 300, 500, 500, 1200, 3_600_000) * time.Millisecond
}

func (m *model) drawLifetimes(d *generate.Draft) {
	m.vague, m.stream.AllowDirect = true, d.NextBool()
	m.stream.AllowTTL = !d.OneIn(3)
	if !m.stream.AllowTTL || d.NextBool() {
		m.stream.MaxAge = age(d)
	}
	if m.stream.AllowsRollup() && d.OneIn(3) {
		m.stream.MarkerTTL = generate.Pick(d, time.Second, 2*time.Second, time.Hour)
	}
}

func (m *model) publishMortal(d *generate.Draft) {
	step := jetstream.Publish{Subject: m.subject(d), TTL: generate.Pick(d, "1s", "1s", "1s", "1", "2s", "1h", "never", "500ms", "soon"), ID: generate.Maybe(d, 6, "x")}
	if m.add(d, step) && m.stream.AllowsTTL() && m.isNew(step.ID) {
		m.store(step.Subject, 1)
	}
}

// outlive waits for some messages to expire, or changes when they do.
func (s *scene) outlive(d *generate.Draft) {
	var step jetstream.Update
	switch d.Below(12) {
	case 0:
		step.MaxAge = new(generate.Pick(d, 0, age(d), age(d), 50*time.Millisecond))
	case 1:
		step.AllowTTL = new(!d.OneIn(3))
	case 2:
		step.MarkerTTL = new(generate.Pick(d, 0, time.Second))
	default:
		s.wait(d, generate.Pick[time.Duration](d, 200, 400, 600, 1100)*time.Millisecond)
		return
	}
	s.pick(d).add(d, step)
}
