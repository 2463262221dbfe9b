package jetstream

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/conform/conform/internal/natswire"
)

const maxConsumersPerStream = 256

func createConsumer(r request) *natswire.APIError {
	var asked natswire.ConsumerRequest
	if err := r.decode(&asked); err != nil {
		return err
	}
	if asked.Stream != r.stream {
		return errNameMismatch
	}
	config := &asked.Config
	r.cluster.consumersCreated++
	name := cmp.Or(r.consumer, config.Name, "c"+strconv.Itoa(r.cluster.consumersCreated))
	config.DeliverPolicy, config.AckPolicy = cmp.Or(config.DeliverPolicy, "all"), cmp.Or(config.AckPolicy, "none")
	if flaw := flawInConsumer(name, config); flaw != "" {
		return invalidConsumer(flaw)
	}
	return r.onLeader(func(s *stream) *natswire.APIError {
		if s.consumer(name) != nil {
			return errConsumerNameInUse
		}
		if len(s.consumers) == maxConsumersPerStream {
			return errTooManyConsumers
		}
		c, ok := newConsumer(name, config, s.pickHost())
		if !ok {
			return invalidConsumer("the reference lacks that deliver policy")
		}
		s.consumers = append(s.consumers, c)
		r.describeConsumer(c)
		return nil
	})
}

func flawInConsumer(name string, config *natswire.ConsumerConfig) string {
	invalid := func(filter string) bool { return !natswire.ValidFilter(filter) }
	switch {
	case config.Durable != "" || config.DeliverSubject == "":
		return "the reference has only ephemeral push consumers"
	case !validName(name):
		return "invalid consumer name"
	case !natswire.ValidSubject(config.DeliverSubject):
		return "invalid deliver subject"
	case config.FilterSubject != "" && invalid(config.FilterSubject), slices.ContainsFunc(config.FilterSubjects, invalid):
		return "invalid filter"
	case config.Heartbeat != 0 && config.Heartbeat < shortestPeriod:
		return "idle heartbeat is too short"
	}
	return ""
}

// pickHost takes the running replicas in turn.
func (s *stream) pickHost() *replica {
	for {
		r := s.replicas[s.nextHost%len(s.replicas)]
		if s.nextHost++; !r.node.down {
			return r
		}
	}
}

func (s *stream) consumer(name string) *consumer {
	if at := slices.IndexFunc(s.consumers, func(c *consumer) bool { return c.name == name }); at >= 0 {
		return s.consumers[at]
	}
	return nil
}

func (s *stream) dropConsumersOn(r *replica) {
	s.consumers = slices.DeleteFunc(s.consumers, func(c *consumer) bool { return c.host == r })
}

func (r request) describeConsumer(c *consumer) {
	r.answer(&natswire.ConsumerInfo{
		Reply: r.typed(), Stream: r.stream, Name: c.name, Config: *c.config,
		Cluster: c.host.stream.clusterInfo(c.host), NumPending: c.pending(), Delivered: c.delivered,
	})
}

func (r request) findConsumer() (*consumer, *natswire.APIError) {
	s := r.cluster.stream(r.stream)
	if s == nil {
		return nil, errStreamNotFound
	}
	if c := s.consumer(r.consumer); c != nil {
		return c, nil
	}
	return nil, errConsumerNotFound
}

func consumerInfo(r request) *natswire.APIError {
	c, err := r.findConsumer()
	if err == nil {
		r.describeConsumer(c)
	}
	return err
}

func deleteConsumer(r request) *natswire.APIError {
	c, err := r.findConsumer()
	if err == nil {
		c.remove()
		r.succeed(0)
	}
	return err
}
