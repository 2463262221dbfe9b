package jetstreamgen

import (
	"slices"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/fuzz/internal/generate"
	"github.com/conform/conform/internal/natswire"
)

var consumerNames = []string{"c", "d", "e"}

// consumer guesses what a durable consumer has delivered.
type consumer struct {
	jetstream.Consumer
	next      uint64
	delivered []uint64
	// vague says that redeliveries or a limit may have a say in what a pull gets.
	vague bool
}

func (c *consumer) matches(subject string) bool {
	return len(c.Filter) == 0 || slices.ContainsFunc(c.Filter, func(filter string) bool { return natswire.Matches(filter, subject) })
}

func (c *consumer) hasTimers() bool { return c.AckWait > 0 || len(c.BackOff) > 0 }

func (s *scene) consume(d *generate.Draft) {
	m := s.pick(d)
	c := generate.Pick(d, m.consumers...)
	switch roll := d.Below(32); {
	case c == nil || roll < 2:
		m.createConsumer(d)
	case roll < 4:
		m.updateConsumer(d, c)
	case roll == 4:
		if m.add(d, jetstream.DeleteConsumer{Name: c.Name}) {
			m.consumers, m.vague = slices.DeleteFunc(m.consumers, func(other *consumer) bool { return other == c }), m.vague || m.stream.Retention != ""
		}
	case roll == 5 && (d.Cluster || d.OneIn(8)):
		m.add(d, jetstream.Stepdown{Consumer: c.Name, Inflight: d.OneIn(4)})
	case roll < 8 && c.hasTimers():
		s.wait(d, timer(d)+20*time.Millisecond)
	case roll < 18 || len(c.delivered) == 0 || c.Ack == natswire.AckNone:
		s.pull(d, m, c)
	default:
		m.answer(d, c)
	}
}

func timer(d *generate.Draft) time.Duration {
	return generate.Pick[time.Duration](d, 100, 150, 300) * time.Millisecond
}

func (m *model) filters(d *generate.Draft) []string {
	filters := []string{m.subject(d)}
	if d.Uses("odd filters") && d.OneIn(3) {
		filters[0] = generate.Pick(d, ">", "*", "c.*", "*.x", "nothing")
	}
	if other := generate.Pick(d, m.subject(d), m.subject(d), "*.y"); d.OneIn(3) && other != filters[0] {
		filters = append(filters, other)
	}
	return filters
}

func (m *model) createConsumer(d *generate.Draft) {
	at := slices.IndexFunc(consumerNames, func(name string) bool {
		return !slices.ContainsFunc(m.consumers, func(c *consumer) bool { return c.Name == name })
	})
	if at < 0 {
		return
	}
	step := jetstream.Consumer{Name: consumerNames[at], Push: d.Uses("push") && d.OneIn(3)}
	isQueue := m.stream.Retention == natswire.RetainWorkQueue
	if d.NextBool() || isQueue && at > 0 {
		step.Filter = m.filters(d)
	}
	if !isQueue || d.OneIn(8) {
		step.Ack = generate.Maybe(d, 2, generate.Pick(d, natswire.AckExplicit, natswire.AckAll, natswire.AckNone))
		m.drawStart(d, &step)
	}
	drawLimits(d, &step)
	if d.OneIn(12) {
		step.Replicas = generate.Pick(d, 1, 1, 3)
	}
	c := &consumer{Consumer: step, vague: step.Push || step.Deliver != "" || step.StartTime != nil || step.MaxAckPending != nil, next: step.StartSeq}
	if m.add(d, step) && !m.refuses(step) {
		m.consumers = append(m.consumers, c)
	}
}

func (m *model) drawStart(d *generate.Draft, step *jetstream.Consumer) {
	switch roll := d.Below(16); {
	case roll < 4:
		step.Deliver = generate.Pick(d, "all", "last", "new", "last-per-subject")
	case roll == 4:
		step.StartSeq = max(1, m.seq(d))
	case roll == 5:
		step.StartTime = new(generate.Pick(d, jetstream.Moment{Offset: -time.Minute}, jetstream.Moment{Offset: time.Minute}, jetstream.Moment{Seq: max(1, m.seq(d))}))
	}
}

func drawLimits(d *generate.Draft, step *jetstream.Consumer) {
	if d.Uses("timers") && !d.OneIn(3) {
		if step.AckWait = timer(d); d.OneIn(3) {
			step.AckWait, step.BackOff = 0, []time.Duration{timer(d), generate.Pick(d, timer(d), time.Minute)}
		}
	}
	if d.OneIn(3) {
		step.MaxDeliver = new(generate.Pick[uint16](d, 1, 2, 2, 3))
	}
	if d.OneIn(4) {
		step.MaxAckPending = new(uint16(d.Small(1, 3)))
	}
}

// refuses guesses whether the server will, so that no step is wasted on a consumer
// that does not exist.
func (m *model) refuses(step jetstream.Consumer) bool {
	overlap := func(some, others []string) bool {
		return len(some) == 0 || len(others) == 0 || slices.ContainsFunc(some, func(one string) bool {
			return slices.ContainsFunc(others, func(other string) bool { return natswire.Overlap(one, other) })
		})
	}
	collides := func(other *consumer) bool { return other.Name != step.Name && overlap(step.Filter, other.Filter) }
	isPlain := (step.Ack == "" || step.Ack == natswire.AckExplicit) && (step.Deliver == "" || step.Deliver == "all") && step.StartSeq == 0 && step.StartTime == nil
	return step.Replicas > max(m.stream.Replicas, 1) || step.Replicas != 0 && m.stream.Retention != "" ||
		step.Deliver == "last-per-subject" && len(step.Filter) == 0 ||
		len(step.Filter) == 2 && overlap(step.Filter[:1], step.Filter[1:]) ||
		step.MaxDeliver != nil && len(step.BackOff) > int(*step.MaxDeliver) && *step.MaxDeliver > 0 ||
		step.Push && step.Ack == natswire.AckNone && step.MaxAckPending != nil ||
		m.stream.Retention == natswire.RetainWorkQueue && (!isPlain || slices.ContainsFunc(m.consumers, collides))
}

func (m *model) updateConsumer(d *generate.Draft, c *consumer) {
	step := jetstream.Consumer{Name: c.Name}
	switch roll := d.Below(8); {
	case roll < 4:
		step.Filter = m.filters(d)
	case roll == 4:
		step.Filter = []string{}
	case roll == 5:
		// It must be refused.
		m.add(d, generate.Pick(d, jetstream.Consumer{Name: c.Name, Ack: natswire.AckAll}, jetstream.Consumer{Name: c.Name, Deliver: "new"}))
		return
	default:
		drawLimits(d, &step)
	}
	if next := step.Applied(c.Consumer); m.add(d, step) && !m.refuses(next) {
		c.Consumer = next
	}
	c.vague, m.vague = true, m.vague || m.stream.Retention != ""
}

func (s *scene) pull(d *generate.Draft, m *model, c *consumer) {
	step := jetstream.Pull{Name: c.Name, Batch: generate.Pick(d, 0, 2, 3, 10, 10)}
	switch {
	case d.Uses("no-wait") && d.OneIn(4) && !c.Push:
		step.NoWait = true
	case c.hasTimers() || c.vague:
		// Without an end, it would stay for every redelivery in the next two seconds.
		if step.Expires = 10 * time.Millisecond; c.hasTimers() && s.waited < mostWaiting && d.NextBool() {
			step.Expires = timer(d) + 50*time.Millisecond
		}
		s.waited += step.Expires
	}
	if !m.add(d, step) {
		return
	}
	left := max(step.Batch, 1)
	for _, message := range m.stored {
		if left > 0 && message.seq >= c.next && c.matches(message.subject) {
			c.delivered, c.next, left = append(c.delivered, message.seq), message.seq+1, left-1
		}
	}
	c.vague = c.vague || c.hasTimers() && len(c.delivered) > 0 && step.Batch < 10
}

// answer names a sequence only where it is sure to have been delivered.
func (m *model) answer(d *generate.Draft, c *consumer) {
	ack := jetstream.Ack{Name: c.Name}
	if seq := generate.Pick(d, c.delivered...); !c.vague && !m.vague && m.stream.Storage == "" && m.stream.MaxBytes == 0 {
		ack.Seq = seq
	}
	var step conformance.Step = ack
	switch roll := d.Below(12); {
	case roll < 3:
		step, c.vague = jetstream.Nak{Name: c.Name, Seq: ack.Seq, Delay: generate.Maybe(d, 3, timer(d))}, true
	case roll == 3:
		step = jetstream.Progress(ack)
	case roll == 4:
		step = jetstream.Term(ack)
	}
	// What the ack removes is left to guesswork, unless no other consumer has a say.
	if m.add(d, step) && m.stream.Retention != "" {
		m.vague = m.vague || len(m.consumers) > 1
	}
}
