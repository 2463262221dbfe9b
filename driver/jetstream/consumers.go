package jetstream

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
)

// durable is a consumer that the scenario has created.
type durable struct {
	settings js.Consumer
	config   natswire.ConsumerConfig
	// replies has where to answer the latest delivery of each sequence, and unacked
	// those that no ack or term has been sent for.
	replies map[uint64]string
	unacked map[uint64]bool
	// deliveries is the consumer sequence that the kit has seen it reach.
	deliveries uint64
	// strays says that it may yet deliver to a pull or a subscription that the kit has given up.
	strays bool
	// absentees were out when it was created, and have not been seen to catch up since.
	absentees []string
}

func (p *player) durable(name string) *durable {
	if at := slices.IndexFunc(p.consumers, func(c *durable) bool { return c.settings.Name == name }); at >= 0 {
		return p.consumers[at]
	}
	return nil
}

// withDurable passes over a step whose consumer was refused or deleted.
func (p *player) withDurable(step conformance.Step, name string, act func(*durable) error) error {
	if c := p.durable(name); c != nil {
		return act(c)
	}
	p.history.Doubt(fmt.Sprintf("%q found no such consumer", conformance.FormatStep(step)))
	return nil
}

func (p *player) replicasOf(c *durable) int {
	return cmp.Or(c.settings.Replicas, p.stream.settings.Replicas)
}

func (p *player) configureConsumer(step js.Consumer) error {
	c := p.durable(step.Name)
	if c == nil {
		c = &durable{replies: map[uint64]string{}, unacked: map[uint64]bool{}}
	}
	settings := step.Applied(c.settings)
	err := p.ready(step)
	if err == nil && (settings.StartTime != nil || p.clustered() && settings.Deliver != "") {
		// Where it starts is decided on its own node's copy.
		err = p.verifyEveryReplica()
	}
	if err != nil {
		return err
	}
	config := p.stream.consumerConfig(settings)
	if moment := settings.StartTime; moment != nil && c.settings.StartTime != nil && *moment == *c.settings.StartTime {
		config.StartTime = c.config.StartTime
	} else if moment != nil {
		config.StartTime = p.timeOf(*moment)
	}
	p.unsyncedSettings = true
	reply, err := p.request(outgoing{
		js.Request{Step: settings, Config: canonicalConsumer(config, config), StartTime: nanos(config.StartTime)},
		natswire.Op{Subject: p.consumerSubject(natswire.APIDurableCreate, step.Name), Payload: encode(natswire.ConsumerRequest{Stream: p.stream.name, Config: config})},
	})
	switch {
	case err != nil:
		return err
	case reply == nil:
		p.history.Doubt("a request for a consumer went unanswered, so its settings are unknown")
		return errOver
	case reply.Error != 0:
		return nil
	}
	if c.settings, c.config = settings, config; !slices.Contains(p.consumers, c) {
		p.consumers = append(p.consumers, c)
		c.absentees = p.servers.outages.Out()
	}
	if !p.clustered() {
		return nil
	}
	if err := p.audit(c); err != nil || p.stream.settings.Retention != natswire.RetainInterest {
		return err
	}
	return p.awaitSettings()
}

func (p *player) consumerSubject(api, name string) string { return api + p.stream.name + "." + name }

// timeOf is by the server's clock. A message that is not stored stands for the next.
func (p *player) timeOf(moment js.Moment) time.Time {
	replica := p.reading.Replicas[0]
	if at := slices.IndexFunc(replica.Messages, func(m js.Message) bool { return m.Seq >= moment.Seq }); moment.Seq > 0 && at >= 0 {
		return time.Unix(0, replica.Deliveries[at].Time).UTC()
	}
	return time.Unix(0, p.now()+p.skew).Add(moment.Offset).UTC()
}

func (s stream) consumerConfig(settings js.Consumer) natswire.ConsumerConfig {
	const unlimited = -1
	config := natswire.ConsumerConfig{
		Durable: settings.Name, AckPolicy: cmp.Or(settings.Ack, natswire.AckExplicit), AckWait: settings.AckWait, BackOff: settings.BackOff,
		DeliverPolicy: strings.ReplaceAll(cmp.Or(settings.Deliver, natswire.DeliverAll), "-", "_"), StartSeq: settings.StartSeq, Replicas: settings.Replicas,
	}
	switch {
	case settings.StartSeq != 0:
		config.DeliverPolicy = natswire.DeliverFromSeq
	case settings.StartTime != nil:
		config.DeliverPolicy = natswire.DeliverFromTime
	}
	for _, filter := range settings.Filter {
		config.FilterSubjects = append(config.FilterSubjects, s.absolute(filter))
	}
	if len(config.FilterSubjects) == 1 {
		config.FilterSubject, config.FilterSubjects = config.FilterSubjects[0], nil
	}
	if settings.MaxDeliver != nil {
		config.MaxDeliver = int(*settings.MaxDeliver)
	}
	if settings.MaxAckPending != nil {
		config.MaxAckPending = cmp.Or(int(*settings.MaxAckPending), unlimited)
	}
	if settings.Push {
		config.DeliverSubject = "_INBOX.push_" + s.name + "." + settings.Name
	}
	return config
}

// canonicalConsumer fills in the defaults that every server has, and leaves out
// those that depend on its release or its limits.
func canonicalConsumer(config, asked natswire.ConsumerConfig) string {
	const defaultAckWait = 30 * time.Second
	kept := natswire.ConsumerConfig{
		Durable: config.Durable, DeliverSubject: config.DeliverSubject, DeliverPolicy: config.DeliverPolicy, AckPolicy: config.AckPolicy,
		StartSeq: config.StartSeq, StartTime: config.StartTime.UTC(), FilterSubject: config.FilterSubject, FilterSubjects: config.FilterSubjects,
		AckWait: cmp.Or(config.AckWait, defaultAckWait), BackOff: config.BackOff, MaxDeliver: max(config.MaxDeliver, 0),
		HeadersOnly: config.HeadersOnly, FlowControl: config.FlowControl, Heartbeat: config.Heartbeat, MemoryStorage: config.MemoryStorage,
		Description: config.Description, DeliverGroup: config.DeliverGroup,
	}
	if len(kept.BackOff) > 0 {
		kept.AckWait = 0
	}
	if asked.MaxAckPending != 0 {
		kept.MaxAckPending = config.MaxAckPending
	}
	if asked.Replicas != 0 {
		kept.Replicas = config.Replicas
	}
	encoded, _ := json.Marshal(kept)
	return string(encoded)
}

func (p *player) deleteConsumer(step js.DeleteConsumer) error {
	if err := p.ready(step); err != nil {
		return err
	}
	p.unsyncedSettings = true
	reply, err := p.request(outgoing{js.Request{Step: step}, natswire.Op{Subject: p.consumerSubject(natswire.APIConsumerDelete, step.Name)}})
	p.consumers = slices.DeleteFunc(p.consumers, func(c *durable) bool { return c.settings.Name == step.Name })
	switch {
	case err != nil:
		return err
	case reply == nil:
		p.history.Doubt("a consumer's deletion went unanswered")
		return errOver
	case p.clustered() && p.stream.hasRetention():
		return p.awaitReadersGone()
	}
	return nil
}

// answer sends an ack of any kind. Stating takes the sequence that it is for, and
// gives the step as the judge is to see it.
func (p *player) answer(ack js.Ack, word string, stating func(js.Ack) conformance.Step, hold bool) error {
	return p.withDurable(stating(ack), ack.Name, func(c *durable) error {
		isDelivered := func() bool { return c.replies[ack.Seq] != "" || ack.Seq == 0 && len(c.unacked) > 0 }
		if c.settings.Push && !isDelivered() && p.loose == nil {
			if err := p.pull(c, js.Pull{Name: ack.Name}, 0); err != nil {
				return err
			}
		}
		if !isDelivered() {
			if ack.Seq == 0 {
				return nil
			}
			// A redelivery may have taken its place in a pull.
			return p.disturbed(fmt.Sprintf("%q found no delivery that takes an answer", conformance.FormatStep(stating(ack))))
		}
		if ack.Seq == 0 {
			ack.Seq = slices.Min(slices.Collect(maps.Keys(c.unacked)))
		}
		if word == natswire.Ack || word == natswire.Term {
			maps.DeleteFunc(c.unacked, func(seq uint64, _ bool) bool {
				return seq == ack.Seq || seq < ack.Seq && c.settings.Ack == natswire.AckAll
			})
		}
		return p.send(outgoing{js.Request{Step: stating(ack)}, natswire.Op{Subject: c.replies[ack.Seq], Payload: []byte(word)}}, hold)
	})
}

func (p *player) nak(step js.Nak, hold bool) error {
	word := natswire.Nak
	if step.Delay > 0 {
		word += " " + string(encode(natswire.NakDelay{Delay: step.Delay}))
	}
	return p.answer(js.Ack{Name: step.Name, Seq: step.Seq}, word, func(ack js.Ack) conformance.Step { step.Seq = ack.Seq; return step }, hold)
}
