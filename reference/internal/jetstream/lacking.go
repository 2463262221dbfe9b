package jetstream

import (
	"bytes"
	"reflect"
	"slices"
)

// The reference reads the fields of the features that it lacks, in order to refuse them.

type lackedInStreams struct {
	MaxConsumers   given `json:"max_consumers"`
	NoAck          given `json:"no_ack"`
	Template       given `json:"template_owner"`
	Placement      given `json:"placement"`
	Republish      given `json:"republish"`
	Transform      given `json:"subject_transform"`
	MirrorDirect   given `json:"mirror_direct"`
	ConsumerLimits given `json:"consumer_limits"`
	Counters       given `json:"allow_msg_counter"`
	Atomic         given `json:"allow_atomic"`
	Batched        given `json:"allow_batched"`
	Schedules      given `json:"allow_msg_schedules"`
	PersistMode    given `json:"persist_mode"`
	Pedantic       given `json:"pedantic"`
}

type lackedInOrigins struct {
	StartSeq   given `json:"opt_start_seq"`
	StartTime  given `json:"opt_start_time"`
	Transforms given `json:"subject_transforms"`
	External   given `json:"external"`
	Consumer   given `json:"consumer"`
}

type lackedInConsumers struct {
	RateLimit       given `json:"rate_limit_bps"`
	SampleFrequency given `json:"sample_freq"`
	Direct          given `json:"direct"`
	Sourcing        given `json:"sourcing"`
	PauseUntil      given `json:"pause_until"`
	PriorityGroups  given `json:"priority_groups"`
	PriorityPolicy  given `json:"priority_policy"`
	PriorityTimeout given `json:"priority_timeout"`
}

type lackedInPulls struct {
	Group         given `json:"group"`
	MinPending    given `json:"min_pending"`
	MinAckPending given `json:"min_ack_pending"`
	PinID         given `json:"id"`
	Priority      given `json:"priority"`
}

type lackedInGets struct {
	Batch     given `json:"batch"`
	MaxBytes  given `json:"max_bytes"`
	StartTime given `json:"start_time"`
	MultiLast given `json:"multi_last"`
	UpToSeq   given `json:"up_to_seq"`
	UpToTime  given `json:"up_to_time"`
	NoHeaders given `json:"no_hdr"`
}

// given says that a field has a value which asks for something.
type given bool

var idleValues = []string{`null`, `false`, `0`, `-1`, `""`, `{}`, `[]`, `"none"`, `"default"`, `"0001-01-01T00:00:00Z"`}

func (g *given) UnmarshalJSON(value []byte) error {
	*g = given(!slices.Contains(idleValues, string(bytes.Join(bytes.Fields(value), nil))))
	return nil
}

// firstGiven says which feature a request asks for, or returns "".
func firstGiven[T lackedInStreams | lackedInOrigins | lackedInConsumers | lackedInPulls | lackedInGets](fields T) string {
	if fields == *new(T) {
		return ""
	}
	for field, value := range reflect.ValueOf(fields).Fields() {
		if value.Bool() {
			return lacks(field.Tag.Get("json"))
		}
	}
	return ""
}

func lacks(feature string) string { return "the reference lacks " + feature }
