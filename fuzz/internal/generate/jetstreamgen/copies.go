package jetstreamgen

import (
	"slices"
	"strings"

	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/fuzz/internal/generate"
)

func (s *scene) where(isCopy bool) []*model {
	return slices.DeleteFunc(slices.Clone(s.streams), func(m *model) bool { return m.stream.IsCopy() != isCopy })
}

// publishToOrigin favours the headers that a copy must not act on as its own.
func (s *scene) publishToOrigin(d *generate.Draft) {
	m := generate.Pick(d, s.where(false)...)
	generate.Pick(d, (*model).publish, (*model).publish, (*model).publish, (*model).publishAgain, (*model).publishIfLast, (*model).publishIfNamed, (*model).rollUp)(m, d)
}

func (s *scene) changeCopies(d *generate.Draft) {
	copies := s.where(true)
	m := generate.Pick(d, copies...)
	switch roll := d.Below(12); {
	case m == nil || roll < 2 && len(copies) < 2:
		s.addCopy(d)
	case roll == 2:
		s.recreate(d)
	case roll == 3 && m.stream.Mirror != "":
		m.add(d, generate.Pick(d, jetstream.Update{Filter: m.subject(d)}, jetstream.Update{Mirror: m.stream.Mirror}))
	case roll == 3:
		m.add(d, jetstream.Update{Sources: s.someOrigins(d)})
	default:
		// Its sequences are about those of the first origin.
		m.stored, m.last = slices.Clone(s.streams[0].stored), s.streams[0].last
		generate.Pick(d, (*model).purgeSubject, (*model).purgeSubject, (*model).purgeAll, (*model).purgeKeeping, (*model).delete, (*model).get)(m, d)
	}
}

func (s *scene) someOrigins(d *generate.Draft) string {
	names := []string{"main", "other"}[:len(s.where(false))]
	return generate.Pick(d, strings.Join(names, ","), strings.Join(names, ","), generate.Pick(d, names...))
}

func (s *scene) addCopy(d *generate.Draft) {
	main := s.streams[0]
	stream := jetstream.Stream{Name: []string{"copy", "twin"}[len(s.where(true))], Replicas: main.stream.Replicas}
	if d.OneIn(3) {
		stream.Filter = generate.Pick(d, main.subject(d), "c.*")
	}
	if d.NextBool() {
		stream.Mirror = "main"
	} else {
		if len(s.where(false)) == 1 && d.NextBool() {
			s.addStream(d, jetstream.Stream{Name: "other", Replicas: main.stream.Replicas})
		}
		stream.Sources = s.someOrigins(d)
	}
	stream.MaxMsgs, stream.MaxMsgsPerSubject = generate.Maybe(d, 6, uint32(d.Small(1, 6))), generate.Maybe(d, 6, uint32(d.Small(1, 3)))
	stream.DenyRollup, stream.Storage = d.OneIn(4), generate.Maybe(d, 6, "memory")
	s.addStream(d, stream)
}

func (s *scene) addStream(d *generate.Draft, stream jetstream.Stream) {
	if main := s.streams[0]; d.Add(stream) {
		m := newModel(d, stream)
		m.subjects, m.nodes, m.expectsIDs, m.vague = main.subjects, main.nodes, main.expectsIDs, stream.IsCopy()
		s.streams = append(s.streams, m)
	}
}
