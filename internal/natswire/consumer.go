package natswire

import "time"

// Values in a ConsumerConfig.
const (
	AckExplicit = "explicit"
	AckAll      = "all"
	AckNone     = "none"

	DeliverAll            = "all"
	DeliverLast           = "last"
	DeliverNew            = "new"
	DeliverFromSeq        = "by_start_sequence"
	DeliverFromTime       = "by_start_time"
	DeliverLastPerSubject = "last_per_subject"
)

// What a client may send to a delivery's reply subject. A NakDelay may follow Nak
// and a blank.
const (
	Ack      = "+ACK"
	Nak      = "-NAK"
	Progress = "+WPI"
	Term     = "+TERM"
	// AckAndNext may be followed by a PullRequest.
	AckAndNext = "+NXT"
)

// NakDelay postpones a redelivery.
type NakDelay struct {
	Delay time.Duration `json:"delay"`
}

// ConsumerConfig describes a consumer. One with no DeliverSubject is pulled from.
type ConsumerConfig struct {
	Name              string            `json:"name,omitempty"`
	Durable           string            `json:"durable_name,omitempty"`
	DeliverSubject    string            `json:"deliver_subject,omitempty"`
	DeliverPolicy     string            `json:"deliver_policy"`
	AckPolicy         string            `json:"ack_policy"`
	StartSeq          uint64            `json:"opt_start_seq,omitempty"`
	StartTime         time.Time         `json:"opt_start_time,omitzero"`
	FilterSubject     string            `json:"filter_subject,omitempty"`
	FilterSubjects    []string          `json:"filter_subjects,omitempty"`
	AckWait           time.Duration     `json:"ack_wait,omitempty"`
	BackOff           []time.Duration   `json:"backoff,omitempty"`
	MaxDeliver        int               `json:"max_deliver,omitempty"`
	MaxAckPending     int               `json:"max_ack_pending,omitempty"`
	HeadersOnly       bool              `json:"headers_only,omitempty"`
	FlowControl       bool              `json:"flow_control,omitempty"`
	Heartbeat         time.Duration     `json:"idle_heartbeat,omitempty"`
	InactiveThreshold time.Duration     `json:"inactive_threshold,omitempty"`
	Replicas          int               `json:"num_replicas,omitempty"`
	MemoryStorage     bool              `json:"mem_storage,omitempty"`
	Description       string            `json:"description,omitempty"`
	DeliverGroup      string            `json:"deliver_group,omitempty"`
	ReplayPolicy      string            `json:"replay_policy,omitempty"`
	MaxWaiting        int               `json:"max_waiting,omitempty"`
	MaxBatch          int               `json:"max_batch,omitempty"`
	MaxExpires        time.Duration     `json:"max_expires,omitempty"`
	MaxBytes          int               `json:"max_bytes,omitempty"`
	Metadata          map[string]string `json:"metadata,omitempty"`
}

// ConsumerRequest creates a consumer, or updates it.
type ConsumerRequest struct {
	Stream string         `json:"stream_name"`
	Config ConsumerConfig `json:"config"`
}

// SequencePair is a consumer's position, in its own count and the stream's.
type SequencePair struct {
	Consumer uint64 `json:"consumer_seq"`
	Stream   uint64 `json:"stream_seq"`
}

// ConsumerInfo answers a ConsumerRequest. Delivery may already have begun, so
// the messages to expect are Delivered.Consumer plus NumPending.
type ConsumerInfo struct {
	Reply
	Cluster        *ClusterInfo   `json:"cluster,omitempty"`
	NumPending     uint64         `json:"num_pending"`
	Delivered      SequencePair   `json:"delivered"`
	AckFloor       SequencePair   `json:"ack_floor"`
	NumAckPending  uint64         `json:"num_ack_pending"`
	NumRedelivered uint64         `json:"num_redelivered"`
	NumWaiting     uint64         `json:"num_waiting"`
	PushBound      bool           `json:"push_bound,omitempty"`
	Stream         string         `json:"stream_name"`
	Name           string         `json:"name"`
	Config         ConsumerConfig `json:"config"`
	Created        time.Time      `json:"created,omitzero"`
}

// Consumers is a page of names (string) or of descriptions (ConsumerInfo).
type Consumers[T string | ConsumerInfo] struct {
	Reply
	Total     int `json:"total"`
	Offset    int `json:"offset"`
	Limit     int `json:"limit"`
	Consumers []T `json:"consumers"`
}

// PullRequest asks a pull consumer for messages.
type PullRequest struct {
	Batch     int           `json:"batch,omitempty"`
	Expires   time.Duration `json:"expires,omitempty"`
	NoWait    bool          `json:"no_wait,omitempty"`
	MaxBytes  int           `json:"max_bytes,omitempty"`
	Heartbeat time.Duration `json:"idle_heartbeat,omitempty"`
}
