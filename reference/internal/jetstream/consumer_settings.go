package jetstream

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/conform/conform/internal/natswire"
)

const (
	defaultAckWait           = 30 * time.Second
	defaultMaxAckPending     = 1000
	defaultMaxWaiting        = 512
	defaultInactiveThreshold = 5 * time.Second
	mostWaitingPulls         = 4096
	mostFilters              = 256
	replayInstant            = "instant"
)

var (
	ackPolicies     = []string{natswire.AckExplicit, natswire.AckAll, natswire.AckNone}
	deliverPolicies = []string{
		natswire.DeliverAll, natswire.DeliverLast, natswire.DeliverNew,
		natswire.DeliverFromSeq, natswire.DeliverFromTime, natswire.DeliverLastPerSubject,
	}
)

func filtersOf(config *natswire.ConsumerConfig) []string {
	if config.FilterSubject != "" {
		return []string{config.FilterSubject}
	}
	return config.FilterSubjects
}

func fillConsumerDefaults(config *natswire.ConsumerConfig) {
	config.DeliverPolicy = cmp.Or(config.DeliverPolicy, natswire.DeliverAll)
	config.AckPolicy = cmp.Or(config.AckPolicy, natswire.AckNone)
	config.ReplayPolicy = cmp.Or(config.ReplayPolicy, replayInstant)
	config.StartTime = config.StartTime.UTC()
	config.MaxAckPending = max(config.MaxAckPending, unlimited)
	config.MaxWaiting, config.MaxBatch, config.MaxBytes = max(0, config.MaxWaiting), max(0, config.MaxBatch), max(0, config.MaxBytes)
	config.MaxExpires, config.Heartbeat, config.InactiveThreshold = max(0, config.MaxExpires), max(0, config.Heartbeat), max(0, config.InactiveThreshold)
	if config.MaxDeliver <= 0 {
		config.MaxDeliver = unlimited
	}
	if config.DeliverSubject == "" {
		config.MaxWaiting = cmp.Or(config.MaxWaiting, defaultMaxWaiting)
	}
	if config.AckPolicy != natswire.AckNone {
		config.AckWait, config.MaxAckPending = cmp.Or(config.AckWait, defaultAckWait), cmp.Or(config.MaxAckPending, defaultMaxAckPending)
	}
	if len(config.BackOff) > 0 {
		config.AckWait = config.BackOff[0]
	}
	if config.Durable == "" {
		config.InactiveThreshold = cmp.Or(config.InactiveThreshold, defaultInactiveThreshold)
	}
}

// checkConsumer holds a configuration against itself and the stream's.
func (s *stream) checkConsumer(config *natswire.ConsumerConfig) *natswire.APIError {
	return cmp.Or(s.checkConsumerReplicas(config.Replicas), checkAcks(config), s.checkDelivery(config), checkFilters(config), checkStart(config))
}

func (s *stream) checkConsumerReplicas(replicas int) *natswire.APIError {
	switch {
	case replicas > 1 && s.cluster.lone():
		return errReplicasNotSupported
	case replicas > s.config.Replicas:
		return refusal(400, natswire.CodeConsumerReplicasExceed, "a consumer cannot have more replicas than its stream")
	case replicas < 0:
		return refusal(400, codeNegativeReplicas, "the number of replicas is negative")
	case replicas != 0 && replicas != s.config.Replicas && s.config.Retention != natswire.RetainLimits:
		return refusal(400, natswire.CodeConsumerReplicasDiffer, "with this retention a consumer has its stream's replicas")
	}
	return nil
}

func checkAcks(config *natswire.ConsumerConfig) *natswire.APIError {
	switch {
	case !slices.Contains(ackPolicies, config.AckPolicy):
		return invalidConsumer(lacks("that ack policy"))
	case config.ReplayPolicy != replayInstant:
		return invalidConsumer(lacks("that replay policy"))
	case len(config.BackOff) > 0 && slices.Min(config.BackOff) < 0:
		return refusal(400, codeNegativeBackOff, "a backoff is negative")
	case config.AckWait < 0:
		return refusal(400, codeNegativeAckWait, "ack wait is negative")
	case config.MaxDeliver != unlimited && len(config.BackOff) > config.MaxDeliver:
		return refusal(400, natswire.CodeBackOffTooLong, "there are more backoff steps than max deliver allows")
	}
	return nil
}

func (s *stream) checkDelivery(config *natswire.ConsumerConfig) *natswire.APIError {
	if config.DeliverSubject == "" {
		return s.checkPullDelivery(config)
	}
	switch {
	case !natswire.ValidFilter(config.DeliverSubject):
		return refusal(400, codeInvalidDeliverSubject, "invalid deliver subject")
	case !natswire.ValidSubject(config.DeliverSubject):
		return refusal(400, codeWildDeliverSubject, "the deliver subject has a wildcard")
	case matchesAny(s.config.Subjects, config.DeliverSubject):
		return refusal(400, codeDeliveryCycle, "the deliver subject is one of the stream's")
	case config.MaxWaiting != 0:
		return refusal(400, codeWaitingNeedsPull, "max waiting needs a pull consumer")
	case config.MaxAckPending > 0 && config.AckPolicy == natswire.AckNone:
		return refusal(400, natswire.CodeAckPendingNeedsAcks, "max ack pending needs an ack policy")
	case config.Heartbeat != 0 && config.Heartbeat < shortestPeriod:
		return refusal(400, codeShortHeartbeat, "idle heartbeat is too short")
	case config.FlowControl && config.Heartbeat == 0:
		return refusal(400, codeFlowControlNeedsHeartbeat, "flow control needs heartbeats")
	}
	return nil
}

func (s *stream) checkPullDelivery(config *natswire.ConsumerConfig) *natswire.APIError {
	switch {
	case config.AckPolicy == natswire.AckNone && s.config.Retention == natswire.RetainWorkQueue:
		return refusal(400, natswire.CodePullNeedsAcks, "pulling from a work queue needs acks")
	case config.Heartbeat > 0:
		return refusal(400, codeHeartbeatNeedsPush, "idle heartbeat needs a push consumer")
	case config.FlowControl:
		return refusal(400, codeFlowControlNeedsPush, "flow control needs a push consumer")
	case config.MaxExpires != 0 && config.MaxExpires < time.Millisecond:
		return refusal(400, codeShortMaxExpires, "max expires is too short")
	}
	return nil
}

func checkFilters(config *natswire.ConsumerConfig) *natswire.APIError {
	filters := filtersOf(config)
	switch {
	case config.FilterSubject != "" && len(config.FilterSubjects) > 0:
		return refusal(400, codeBothFilterFields, "filter_subject and filter_subjects are both given")
	case slices.Contains(filters, ""):
		return refusal(400, codeEmptyFilter, "a filter is empty")
	case len(filters) > mostFilters:
		return invalidConsumer(lacks("room for so many filters"))
	}
	for i, filter := range filters {
		if !natswire.ValidFilter(filter) {
			return invalidConfig("invalid filter")
		}
		if slices.ContainsFunc(filters[:i], func(other string) bool { return nested(filter, other) }) {
			return refusal(400, natswire.CodeFiltersOverlap, "one filter contains another")
		}
	}
	return nil
}

// nested reports whether one of two filters covers all that the other does.
func nested(a, b string) bool {
	contains := func(outer, inner string) bool {
		return natswire.Matches(outer, inner) && (strings.HasSuffix("."+outer, ".>") || !strings.HasSuffix("."+inner, ".>"))
	}
	return contains(a, b) || contains(b, a)
}

func checkStart(config *natswire.ConsumerConfig) *natswire.APIError {
	switch policy := config.DeliverPolicy; {
	case !slices.Contains(deliverPolicies, policy):
		return errInvalidJSON
	case (config.StartSeq != 0) != (policy == natswire.DeliverFromSeq), config.StartTime.IsZero() == (policy == natswire.DeliverFromTime):
		return refusal(400, natswire.CodeInvalidPolicy, "the start does not fit the deliver policy")
	case policy == natswire.DeliverLastPerSubject && len(filtersOf(config)) == 0:
		return refusal(400, natswire.CodeInvalidPolicy, "last per subject needs a filter")
	}
	return nil
}

func (c *consumer) checkUpdate(next *natswire.ConsumerConfig) *natswire.APIError {
	switch old := c.config; {
	case next.DeliverPolicy != old.DeliverPolicy, next.StartSeq != old.StartSeq, !next.StartTime.Equal(old.StartTime):
		return invalidConsumer("the start cannot change")
	case next.MemoryStorage != old.MemoryStorage, next.Durable != old.Durable:
		return invalidConsumer("storage and durability cannot change")
	case next.AckPolicy != old.AckPolicy:
		return invalidConsumer("the ack policy cannot change")
	case next.Heartbeat != old.Heartbeat, next.FlowControl != old.FlowControl:
		return invalidConsumer("heartbeats and flow control cannot change")
	case (next.DeliverSubject != "") != c.pushes():
		return invalidConsumer("a consumer cannot change between push and pull")
	case next.DeliverSubject != old.DeliverSubject && c.audience(old.DeliverSubject).present:
		return errConsumerNameInUse
	case next.MaxWaiting != old.MaxWaiting:
		return invalidConsumer("max waiting cannot change")
	}
	return nil
}
