package jetstreamgen

import (
	"reflect"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/fuzz/internal/generate"
	"github.com/conform/conform/internal/natswire"
)

var (
	allSubjects = []string{"a", "b", "c.x", "c.y"}
	// Servers keep the tokens of a subject on the stack up to 32, and their trees
	// share what subjects start with.
	oddSubjects = []string{"c.ü", strings.Repeat("c.", 33) + "x", strings.Repeat("a", 200), strings.Repeat("a", 199) + "b"}
)

// model guesses what the stream holds. It knows nothing of faults, and of
// refusals only those that would otherwise put its sequences off for good.
type model struct {
	stream     jetstream.Stream
	subjects   []string
	expectsIDs bool
	nodes      int
	consumers  []*consumer
	// vague says that its sequences cannot be foretold.
	vague bool
	// crowded says that its requests come from several clients.
	crowded bool

	stored []message
	holes  []uint64
	last   uint64
	ids    []string
}

func newModel(d *generate.Draft, stream jetstream.Stream) *model {
	return &model{stream: stream, last: max(stream.FirstSeq, 1) - 1, subjects: allSubjects[:d.Between(1, len(allSubjects))]}
}

// add addresses a step to the stream.
func (m *model) add(d *generate.Draft, step conformance.Step) bool {
	if m.crowded && m.addAs(d, sentByAnother(d, step)) {
		return true
	}
	return m.addAs(d, step)
}

func (m *model) addAs(d *generate.Draft, step conformance.Step) bool {
	if m.stream.Name == "" {
		return d.Add(step)
	}
	addressed := reflect.New(reflect.TypeOf(step)).Elem()
	addressed.Set(reflect.ValueOf(step))
	if _, isUpdate := step.(jetstream.Update); isUpdate && d.NextBool() {
		addressed.FieldByName("Name").SetString(m.stream.Name)
	} else if field := addressed.FieldByName("Stream"); field.IsValid() {
		field.SetString(m.stream.Name)
	}
	return d.Add(addressed.Interface().(conformance.Step))
}

type message struct {
	seq     uint64
	subject string
}

func (m *model) subject(d *generate.Draft) string { return generate.Pick(d, m.subjects...) }

func (m *model) filter(d *generate.Draft) string {
	if d.Uses("odd filters") && d.OneIn(2) {
		return generate.Pick(d, ">", "*", "c.*", "c.>", "*.x", "nothing", "a.>", "c..x")
	}
	return m.subject(d)
}

// seq is a sequence at an edge of the stream, or at one of its holes.
func (m *model) seq(d *generate.Draft) uint64 {
	// A request about what is yet to come means something else when a replica replays it.
	if d.Cluster && d.Uses("sequences to come") && d.NextBool() {
		return m.last + uint64(d.Small(1, 8))
	}
	first := m.last + 1
	if len(m.stored) > 0 {
		first = m.stored[0].seq
	}
	return d.Edge(first, m.last, m.holes...)
}

// matching returns the stored sequences that a filter covers, oldest first.
func (m *model) matching(filter string) []uint64 {
	var seqs []uint64
	for _, message := range m.stored {
		if filter == "" || natswire.Matches(filter, message.subject) {
			seqs = append(seqs, message.seq)
		}
	}
	return seqs
}

func (m *model) remove(seqs ...uint64) {
	m.holes = append(m.holes, seqs...)
	m.stored = slices.DeleteFunc(m.stored, func(message message) bool { return slices.Contains(seqs, message.seq) })
}

// trim keeps the newest few that match. A limit of 0 keeps all.
func (m *model) trim(filter string, limit int) {
	if seqs := m.matching(filter); limit > 0 && len(seqs) > limit {
		m.remove(seqs[:len(seqs)-limit]...)
	}
}

func (m *model) store(subject string, count int) {
	for range max(count, 1) {
		if m.stream.Sealed || m.stream.Discard == "new" && m.stream.MaxMsgs > 0 && len(m.stored) >= int(m.stream.MaxMsgs) {
			break
		}
		wants := func(c *consumer) bool { return c.matches(subject) }
		if m.last++; m.stream.Retention != natswire.RetainInterest || slices.ContainsFunc(m.consumers, wants) {
			m.stored = append(m.stored, message{m.last, subject})
		}
	}
	m.trim(subject, int(m.stream.MaxMsgsPerSubject))
	m.trim("", int(m.stream.MaxMsgs))
}
