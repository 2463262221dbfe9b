package jetstream

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/conform/conform/internal/natswire"
)

const (
	maxConsumersPerStream = 256
	actionCreate          = "create"
	actionUpdate          = "update"
)

type consumerRequest struct {
	Stream string `json:"stream_name"`
	Config struct {
		natswire.ConsumerConfig
		lackedInConsumers
	} `json:"config"`
	Action string `json:"action"`
	// Pedantic forbids the server to amend a configuration.
	Pedantic given `json:"pedantic"`
}

func createDurable(r request) *natswire.APIError {
	if r.consumer == "" || r.filter != "" {
		return refusal(400, codeDurableNotInSubject, "the subject must end with the durable name")
	}
	return r.putConsumer(true)
}

func createConsumer(r request) *natswire.APIError { return r.putConsumer(false) }

func (r request) putConsumer(mustBeDurable bool) *natswire.APIError {
	var asked consumerRequest
	if err := r.decodeStrictly(&asked); err != nil {
		return err
	}
	config := &asked.Config.ConsumerConfig
	switch lacked := firstGiven(asked.Config.lackedInConsumers); {
	case asked.Stream != r.stream:
		return errNameMismatch
	case asked.Action != "" && asked.Action != actionCreate && asked.Action != actionUpdate:
		return errInvalidJSON
	case lacked != "":
		return invalidConsumer(lacked)
	case bool(asked.Pedantic):
		return invalidConsumer(lacks("pedantic mode"))
	case mustBeDurable && config.Durable == "":
		return refusal(400, codeDurableNotSet, "the durable name is missing")
	}
	if err := r.nameConsumer(config); err != nil {
		return err
	}
	fillConsumerDefaults(config)
	return r.onLeader(func(s *stream) *natswire.APIError {
		if err := s.checkConsumer(config); err != nil {
			return err
		}
		c, err := s.putConsumer(config, asked.Action)
		if err != nil {
			return err
		}
		info := c.info()
		if info.Reply = r.typed(); c.recovered != nil {
			info.Config, c.recovered = *c.recovered, nil
		}
		r.answer(&info)
		return nil
	})
}

// nameConsumer holds the configuration against the subject, and fills in its name.
func (r request) nameConsumer(config *natswire.ConsumerConfig) *natswire.APIError {
	switch {
	case config.Durable != "" && r.consumer == "":
		return refusal(400, codeDurableWithoutName, "a durable consumer needs its name in the subject")
	case config.Durable != "" && config.Durable != r.consumer:
		return refusal(400, codeDurableMismatch, "the durable name is not the subject's")
	case r.filter != "" && len(config.FilterSubjects) > 0:
		return refusal(400, codeFiltersBesideSubject, "a filter in the subject allows no others")
	case r.filter != "" && r.filter != config.FilterSubject:
		return refusal(400, codeFilterMismatch, "the filter is not the subject's")
	}
	r.cluster.consumersCreated++
	if config.Name = cmp.Or(r.consumer, config.Name); config.Name == "" {
		config.Name = "_c" + strconv.Itoa(r.cluster.consumersCreated)
	}
	if !validName(config.Name) {
		return invalidConfig("invalid consumer name")
	}
	return nil
}

func (s *stream) putConsumer(config *natswire.ConsumerConfig, action string) (*consumer, *natswire.APIError) {
	at, exists := s.findConsumer(config.Name)
	switch {
	case !exists && action == actionUpdate:
		return nil, refusal(400, codeConsumerMissing, "consumer does not exist")
	case !exists && len(s.consumers) == maxConsumersPerStream:
		return nil, errTooManyConsumers
	case !exists:
		if err := s.checkAgainstRefused(config); err != nil {
			return nil, err
		}
		if err := s.checkWorker(config, nil); err != nil {
			s.rememberRefused(config, err)
			return nil, err
		}
		s.hurryRelease()
		s.consumers = slices.Insert(s.consumers, at, newConsumer(s, config.Name, config))
		return s.consumers[at], nil
	}
	c := s.consumers[at]
	if action == actionCreate && !reflect.DeepEqual(config, c.config) {
		return nil, refusal(400, codeConsumerExists, "consumer already exists")
	}
	if err := cmp.Or(s.checkWorker(config, c), c.checkUpdate(config), c.absence()); err != nil {
		return nil, err
	}
	s.hurryRelease()
	c.update(config)
	return c, nil
}

func (s *stream) findConsumer(name string) (at int, found bool) {
	return slices.BinarySearchFunc(s.consumers, name, func(c *consumer, name string) int { return strings.Compare(c.name, name) })
}

func (c *Cluster) findConsumer(stream, name string) (*consumer, *natswire.APIError) {
	s := c.stream(stream)
	if s == nil {
		return nil, errStreamNotFound
	}
	if at, found := s.findConsumer(name); found {
		return s.consumers[at], nil
	}
	return nil, errConsumerNotFound
}

// absence returns nil for a consumer that has a host.
func (c *consumer) absence() *natswire.APIError {
	switch {
	case c.host != nil:
		return nil
	case len(c.runningPeers()) == 0:
		return errConsumerOffline
	}
	return errUnavailable
}

func (r request) describeConsumer(c *consumer) {
	info := c.info()
	info.Reply = r.typed()
	r.answer(&info)
}

// onConsumer has the request's consumer serve it in its turn.
func (r request) onConsumer(serve func(*consumer)) *natswire.APIError {
	c, err := r.cluster.findConsumer(r.stream, r.consumer)
	if err == nil && !c.submit(func() { serve(c) }) {
		return cmp.Or(c.absence(), errUnavailable)
	}
	return err
}

func consumerInfo(r request) *natswire.APIError { return r.onConsumer(r.describeConsumer) }

func deleteConsumer(r request) *natswire.APIError {
	c, err := r.cluster.findConsumer(r.stream, r.consumer)
	if err != nil {
		return err
	}
	// Acks that came before it still count.
	if len(c.stream.queue) > 0 {
		c.stream.finishWork()
	}
	c.remove()
	r.succeed(0)
	return nil
}

func stepConsumerDown(r request) *natswire.APIError {
	preferred, err := r.decodeStepDown()
	if err != nil {
		return err
	}
	return r.onConsumer(func(c *consumer) {
		if preferred != "" && !hasNode(c.peers, preferred) {
			r.refuse(errNoPeers)
			return
		}
		c.handOver(preferred)
		r.succeed(0)
	})
}

func consumerNames(r request) *natswire.APIError {
	return answerConsumers(r, func(c *consumer) string { return c.name })
}

func listConsumers(r request) *natswire.APIError { return answerConsumers(r, (*consumer).info) }

// answerConsumers needs only one page, which holds as many as a stream can have.
func answerConsumers[T string | natswire.ConsumerInfo](r request, show func(*consumer) T) *natswire.APIError {
	var asked natswire.StreamsRequest
	if err := r.decode(&asked); err != nil {
		return err
	}
	return r.onLeader(func(s *stream) *natswire.APIError {
		page := natswire.Consumers[T]{Reply: r.typed(), Offset: max(0, asked.Offset), Limit: maxConsumersPerStream, Total: len(s.consumers), Consumers: []T{}}
		for _, c := range s.consumers[min(page.Offset, page.Total):] {
			page.Consumers = append(page.Consumers, show(c))
		}
		r.answer(&page)
		return nil
	})
}
