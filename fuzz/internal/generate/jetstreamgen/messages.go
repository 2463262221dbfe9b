package jetstreamgen

import (
	"slices"
	"time"

	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/fuzz/internal/generate"
)

const (
	// A file store that is limited to smallBlockBytes has blocks of 32,000.
	smallBlockBytes = 120_000
	// usualBytes is what a short message on file counts toward max-bytes.
	usualBytes = 81
)

// publishContent varies what a message is made of.
func (m *model) publishContent(d *generate.Draft) {
	step := jetstream.Publish{Subject: m.subject(d), Binary: d.OneIn(3), ID: generate.Maybe(d, 6, "x")}
	// Some look like the server's own, to a careless search of the block.
	step.Headers = generate.Maybe(d, 2, generate.Pick(d, "Color:red", "Color:red,color:blue,Color:green", "Empty:",
		"X-Nats-Msg-Id:y", "Note:Nats-Msg-Id:y", "X-Nats-Rollup:all", "Ort:Köln"))
	if d.OneIn(8) {
		step.HeaderSize = generate.Pick[uint32](d, 255, 256, 4096, 65535, 65536)
	}
	if !d.OneIn(3) {
		step.Size = new(m.size(d))
	}
	if d.OneIn(64) {
		step = jetstream.Publish{Subject: step.Subject, Binary: step.Binary, Size: new(uint32(1 << 20))}
	}
	fits := m.stream.MaxMsgSize == 0 || step.Size == nil || *step.Size <= m.stream.MaxMsgSize
	if m.add(d, step) && fits && step.HeaderSize < 65536 && m.isNew(step.ID) {
		m.store(step.Subject, 1)
	}
}

func (m *model) size(d *generate.Draft) uint32 {
	if m.stream.MaxMsgSize > 0 && d.NextBool() {
		return m.stream.MaxMsgSize + uint32(d.Below(3)) - 1
	}
	if d.OneIn(8) {
		return generate.Pick[uint32](d, 4096, 32_767, 32_768, 65_535, 65_536)
	}
	return generate.Pick[uint32](d, 0, 0, 0, 1, 9, 10, 99, 100, 127, 128, 255, 256, 1024)
}

// isNew also notes the id.
func (m *model) isNew(id string) bool {
	if slices.Contains(m.ids, id) {
		return false
	}
	if id != "" {
		m.ids = append(m.ids, id)
	}
	return true
}

// publishIfNamed sets the conditions that are about names.
func (m *model) publishIfNamed(d *generate.Draft) {
	var holds bool
	step := jetstream.Publish{Subject: m.subject(d), ID: generate.Maybe(d, 2, generate.Pick(d, "x", "y", "z"))}
	switch roll := d.Below(4); {
	case roll == 0:
		step.ExpectStream = generate.Pick(d, "own", "own", "other")
		holds = step.ExpectStream == "own"
	case roll == 1 || !m.expectsIDs:
		step.ExpectSubject = generate.Pick(d, m.subject(d), m.subject(d), ">", "c.*")
		actual := slices.Max(append(m.matching(step.ExpectSubject), 0))
		step.ExpectLastSubjectSeq = new(generate.Pick(d, actual, actual, m.seq(d)))
		holds = *step.ExpectLastSubjectSeq == actual
	default:
		latest := "x"
		if len(m.ids) > 0 {
			latest = m.ids[len(m.ids)-1]
		}
		step.ExpectLastID = generate.Pick(d, latest, latest, "y")
		holds = len(m.ids) > 0 && step.ExpectLastID == latest
	}
	if m.add(d, step) && holds && m.isNew(step.ID) {
		m.store(step.Subject, 1)
	}
}

// outwait repeats an id before or after the end of its window.
func (m *model) outwait(d *generate.Draft) {
	if m.stream.DuplicateWindow == 0 {
		if !d.OneIn(3) || !m.add(d, jetstream.Update{DuplicateWindow: window(d)}) {
			return
		}
		m.stream.DuplicateWindow = 100 * time.Millisecond
	}
	m.publishAgain(d)
	if pause := generate.Pick[time.Duration](d, 20, 110, 210) * time.Millisecond; m.add(d, jetstream.Wait{Duration: pause}) && pause > m.stream.DuplicateWindow {
		m.ids = nil
	}
	m.publishAgain(d)
}

func window(d *generate.Draft) time.Duration {
	return generate.Pick[time.Duration](d, 100, 100, 200) * time.Millisecond
}

func (m *model) get(d *generate.Draft) {
	step := jetstream.Get{Direct: m.stream.AllowDirect && !d.OneIn(4)}
	switch roll := d.Below(16); {
	case roll == 0:
		step.Seq, step.Last = m.seq(d), m.subject(d)
	case roll == 1:
		step.Last, step.Next = m.subject(d), m.subject(d)
	case roll < 7:
		step.Seq = m.seq(d)
	case roll < 11:
		step.Seq, step.Next = m.seq(d), m.filter(d)
	default:
		step.Last = m.filter(d)
	}
	m.add(d, step)
}

func (m *model) info(d *generate.Draft) {
	step := jetstream.Info{Deleted: d.OneIn(3)}
	if !d.OneIn(4) {
		step.Subjects, step.Offset = generate.Pick(d, ">", m.filter(d)), generate.Maybe(d, 3, uint32(d.Between(1, len(m.subjects)+1)))
	}
	m.add(d, step)
}
