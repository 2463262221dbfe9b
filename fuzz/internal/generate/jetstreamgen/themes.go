package jetstreamgen

import (
	"time"

	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/fuzz/internal/generate"
	"github.com/conform/conform/internal/natswire"
)

// mostWaiting bounds what a scenario waits in all, since its batch waits with it.
const mostWaiting = 2500 * time.Millisecond

// scene is the streams of a scenario. Half of all scenarios have a theme, whose
// moves take the place of most ordinary ones.
type scene struct {
	streams []*model
	theme   []func(*scene, *generate.Draft)
	waited  time.Duration
	// A copy takes ten seconds to notice that its origin is new, so few batches do that.
	recreatesOrigins bool
}

func orThemed(ordinary func(*model, *generate.Draft)) func(*scene, *generate.Draft) {
	return func(s *scene, d *generate.Draft) {
		if s.theme == nil || d.OneIn(4) {
			ordinary(s.pick(d), d)
			return
		}
		// One move seldom gets far with a consumer.
		for range d.Between(1, 2) {
			generate.Pick(d, s.theme...)(s, d)
		}
	}
}

func (s *scene) pick(d *generate.Draft) *model {
	if len(s.streams) == 1 {
		return s.streams[0]
	}
	return generate.Pick(d, s.streams...)
}

func onAny(move func(*model, *generate.Draft)) func(*scene, *generate.Draft) {
	return func(s *scene, d *generate.Draft) { move(s.pick(d), d) }
}

func (s *scene) drawTheme(d *generate.Draft, server *jetstream.Server) {
	m := s.streams[0]
	if m.stream.Kind != "" {
		s.theme = append(s.theme, onAny((*model).publish))
		m.stream.Name = generate.Maybe(d, 2, "bucket")
		return
	}
	// The stream's own oddities are the business of the other half.
	if !d.OneIn(4) {
		m.stream, m.last, m.subjects = jetstream.Stream{Replicas: m.stream.Replicas, Storage: m.stream.Storage}, 0, allSubjects[:max(len(m.subjects), 2)]
	}
	publish, consume := onAny((*model).publish), (*scene).consume
	switch roll := d.Below(10); {
	case roll < 3:
		s.theme = append(s.theme, publish, consume, consume, consume)
		m.stream.Retention = generate.Maybe(d, 8, natswire.RetainLimits)
	case roll < 6:
		s.theme = append(s.theme, publish, publish, consume, consume, consume, consume, consume)
		m.stream.Retention = generate.Pick(d, natswire.RetainInterest, natswire.RetainWorkQueue)
	case roll < 8:
		s.theme = append(s.theme, publish, onAny((*model).publishMortal), (*scene).outlive)
		m.drawLifetimes(d)
	default:
		s.theme = append(s.theme, (*scene).publishToOrigin, (*scene).publishToOrigin, (*scene).changeCopies)
		m.stream.Storage = ""
	}
	if m.stream.Retention != "" {
		m.stream.Name = generate.Maybe(d, 4, "jobs")
	}
	if roll := d.Below(16); roll < 2 {
		s.theme = append(s.theme, consume)
	} else if roll == 2 {
		s.theme = append(s.theme, onAny((*model).rescale), (*scene).recreate, onAny((*model).changeRetention))
		server.Nodes = m.nodes
	}
}

func (s *scene) wait(d *generate.Draft, duration time.Duration) {
	if s.waited+duration <= mostWaiting && d.Add(jetstream.Wait{Duration: duration}) {
		s.waited += duration
	}
}

// A lone server only ever refuses more replicas.
func (m *model) rescale(d *generate.Draft) {
	m.add(d, jetstream.Update{Replicas: generate.Pick(d, 1, 3, max(m.nodes, 3))})
}

func (m *model) changeRetention(d *generate.Draft) {
	step := jetstream.Update{Retention: generate.Pick(d, natswire.RetainLimits, natswire.RetainInterest, natswire.RetainWorkQueue)}
	if m.add(d, step) && step.Retention != natswire.RetainWorkQueue && m.stream.Retention != natswire.RetainWorkQueue {
		m.stream.Retention, m.vague = step.Retention, true
	}
}

func (s *scene) recreate(d *generate.Draft) {
	if m := s.pick(d); (len(s.streams) == 1 || m.stream.IsCopy() || s.recreatesOrigins) && m.add(d, jetstream.Recreate{}) {
		m.stored, m.holes, m.ids, m.consumers, m.last, m.stream.Sealed = nil, nil, nil, nil, max(m.stream.FirstSeq, 1)-1, false
	}
}
