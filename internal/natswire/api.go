package natswire

import "time"

// The subjects of the JetStream API. Those that end in a dot take a stream's
// name, and for a consumer its name after that.
const (
	APIPrefix         = "$JS.API."
	APIAccountInfo    = APIPrefix + "INFO"
	APIStreamNames    = APIPrefix + "STREAM.NAMES"
	APIStreamList     = APIPrefix + "STREAM.LIST"
	APIStreamCreate   = APIPrefix + "STREAM.CREATE."
	APIStreamUpdate   = APIPrefix + "STREAM.UPDATE."
	APIStreamInfo     = APIPrefix + "STREAM.INFO."
	APIStreamDelete   = APIPrefix + "STREAM.DELETE."
	APIStreamPurge    = APIPrefix + "STREAM.PURGE."
	APIStepDown       = APIPrefix + "STREAM.LEADER.STEPDOWN."
	APIPeerRemove     = APIPrefix + "STREAM.PEER.REMOVE."
	APIMessageGet     = APIPrefix + "STREAM.MSG.GET."
	APIMessageDelete  = APIPrefix + "STREAM.MSG.DELETE."
	APIDirectGet      = APIPrefix + "DIRECT.GET."
	APIConsumerCreate = APIPrefix + "CONSUMER.CREATE."
	APIConsumerNext   = APIPrefix + "CONSUMER.MSG.NEXT."
	APIConsumerInfo   = APIPrefix + "CONSUMER.INFO."
	APIConsumerDelete = APIPrefix + "CONSUMER.DELETE."
	APIConsumerNames  = APIPrefix + "CONSUMER.NAMES."
	APIConsumerList   = APIPrefix + "CONSUMER.LIST."
	// APIDurableCreate is the form of APIConsumerCreate that every release has.
	APIDurableCreate    = APIPrefix + "CONSUMER.DURABLE.CREATE."
	APIConsumerStepDown = APIPrefix + "CONSUMER.LEADER.STEPDOWN."
)

// ReplyTypePrefix starts the type of every reply.
const ReplyTypePrefix = "io.nats.jetstream.api.v1."

// ReplyType takes a name such as stream_info.
func ReplyType(name string) string { return ReplyTypePrefix + name + "_response" }

// Values in a StreamConfig.
const (
	StorageFile   = "file"
	StorageMemory = "memory"
	DiscardOld    = "old"
	DiscardNew    = "new"

	RetainLimits    = "limits"
	RetainInterest  = "interest"
	RetainWorkQueue = "workqueue"
)

// Reply is what every reply has in common.
type Reply struct {
	Type  string    `json:"type,omitempty"`
	Error *APIError `json:"error,omitempty"`
}

// Refusal returns the reply's error, if it has one.
func (r Reply) Refusal() error {
	if r.Error == nil {
		return nil
	}
	return r.Error
}

// SuccessReply answers a delete, a step-down or a purge.
type SuccessReply struct {
	Reply
	Success bool   `json:"success,omitempty"`
	Purged  uint64 `json:"purged,omitempty"`
}

// PubAck answers a publish.
type PubAck struct {
	Error     *APIError `json:"error,omitempty"`
	Stream    string    `json:"stream"`
	Seq       uint64    `json:"seq"`
	Duplicate bool      `json:"duplicate,omitempty"`
}

// StreamConfig is the request to create or update a stream. A server reports
// the absence of a count or size limit as -1.
type StreamConfig struct {
	Name                 string            `json:"name"`
	Description          string            `json:"description,omitempty"`
	Subjects             []string          `json:"subjects,omitempty"`
	Retention            string            `json:"retention,omitempty"`
	Storage              string            `json:"storage,omitempty"`
	Replicas             int               `json:"num_replicas,omitempty"`
	Discard              string            `json:"discard,omitempty"`
	DiscardNewPerSubject bool              `json:"discard_new_per_subject,omitempty"`
	MaxMsgs              int64             `json:"max_msgs,omitempty"`
	MaxMsgsPerSubject    int64             `json:"max_msgs_per_subject,omitempty"`
	MaxBytes             int64             `json:"max_bytes,omitempty"`
	MaxMsgSize           int32             `json:"max_msg_size,omitempty"`
	MaxAge               time.Duration     `json:"max_age,omitempty"`
	DuplicateWindow      time.Duration     `json:"duplicate_window,omitempty"`
	FirstSeq             uint64            `json:"first_seq,omitempty"`
	AllowRollup          bool              `json:"allow_rollup_hdrs,omitempty"`
	AllowDirect          bool              `json:"allow_direct,omitempty"`
	DenyPurge            bool              `json:"deny_purge,omitempty"`
	DenyDelete           bool              `json:"deny_delete,omitempty"`
	Sealed               bool              `json:"sealed,omitempty"`
	Compression          string            `json:"compression,omitempty"`
	Metadata             map[string]string `json:"metadata,omitempty"`
	AllowTTL             bool              `json:"allow_msg_ttl,omitempty"`
	MarkerTTL            time.Duration     `json:"subject_delete_marker_ttl,omitempty"`
	Mirror               *Origin           `json:"mirror,omitempty"`
	Sources              []Origin          `json:"sources,omitempty"`
}

// Origin is a stream that another mirrors or sources.
type Origin struct {
	Name   string `json:"name"`
	Filter string `json:"filter_subject,omitempty"`
}

// OriginInfo says how far a copy is behind. Active is -1 if the origin is out of reach.
type OriginInfo struct {
	Origin
	Lag    uint64        `json:"lag"`
	Active time.Duration `json:"active"`
}

// StreamState holds a stream's counters. Subjects and Deleted come on request.
type StreamState struct {
	Messages    uint64            `json:"messages"`
	Bytes       uint64            `json:"bytes"`
	FirstSeq    uint64            `json:"first_seq"`
	FirstTime   time.Time         `json:"first_ts,omitzero"`
	LastSeq     uint64            `json:"last_seq"`
	LastTime    time.Time         `json:"last_ts,omitzero"`
	NumSubjects uint64            `json:"num_subjects,omitempty"`
	NumDeleted  uint64            `json:"num_deleted,omitempty"`
	Consumers   int               `json:"consumer_count,omitempty"`
	Subjects    map[string]uint64 `json:"subjects,omitempty"`
	Deleted     []uint64          `json:"deleted,omitempty"`
}

// ClusterInfo says where a stream or consumer lives. Replicas leaves out the
// leader.
type ClusterInfo struct {
	Name     string     `json:"name,omitempty"`
	Leader   string     `json:"leader,omitempty"`
	Replicas []PeerInfo `json:"replicas,omitempty"`
	// Desired is there while the group is on its way to other nodes.
	Desired *Migration `json:"desired,omitempty"`
}

// Migration is a change of a group's nodes.
type Migration struct {
	Name string `json:"name"`
}

// PeerInfo is a leader's opinion of a follower.
type PeerInfo struct {
	Name    string `json:"name"`
	Current bool   `json:"current"`
	Offline bool   `json:"offline,omitempty"`
	Lag     uint64 `json:"lag,omitempty"`
	// Active is how long ago it was last heard from.
	Active time.Duration `json:"active,omitempty"`
}

// PeerRemoveRequest names the server that is to lose its replica.
type PeerRemoveRequest struct {
	Peer string `json:"peer"`
}

// StreamInfoRequest asks for the optional parts of a StreamState.
type StreamInfoRequest struct {
	SubjectsFilter string `json:"subjects_filter,omitempty"`
	DeletedDetails bool   `json:"deleted_details,omitempty"`
	Offset         int    `json:"offset,omitempty"`
}

// StreamInfo answers a create, an update or a request for info.
type StreamInfo struct {
	Reply
	// Total is how many subjects match the filter, on all pages.
	Total   int          `json:"total,omitempty"`
	Offset  int          `json:"offset,omitempty"`
	State   StreamState  `json:"state"`
	Cluster *ClusterInfo `json:"cluster,omitempty"`
	Config  StreamConfig `json:"config"`
	Created time.Time    `json:"created,omitzero"`
	Mirror  *OriginInfo  `json:"mirror,omitempty"`
	Sources []OriginInfo `json:"sources,omitempty"`
}

// StreamsRequest asks for a page of the streams that overlap a subject, or of
// all of them.
type StreamsRequest struct {
	Subject string `json:"subject,omitempty"`
	Offset  int    `json:"offset,omitempty"`
}

// Streams is a page of names (string) or of descriptions (StreamInfo).
type Streams[T string | StreamInfo] struct {
	Reply
	Total   int `json:"total"`
	Offset  int `json:"offset"`
	Limit   int `json:"limit"`
	Streams []T `json:"streams"`
}

// AccountInfo says what an account uses.
type AccountInfo struct {
	Reply
	Memory    uint64   `json:"memory"`
	Storage   uint64   `json:"storage"`
	Streams   int      `json:"streams"`
	Consumers int      `json:"consumers"`
	API       APILevel `json:"api,omitzero"`
}

// APILevel tells clients which features to expect. Message TTLs are of level 1.
type APILevel struct {
	Level int `json:"level"`
}

// PurgeRequest selects what to purge. Zero means not given.
type PurgeRequest struct {
	Filter string `json:"filter,omitempty"`
	Seq    uint64 `json:"seq,omitempty"`
	Keep   uint64 `json:"keep,omitempty"`
}

// GetRequest selects one message.
type GetRequest struct {
	Seq           uint64 `json:"seq,omitempty"`
	LastBySubject string `json:"last_by_subj,omitempty"`
	NextBySubject string `json:"next_by_subj,omitempty"`
}

// StoredMessage is a message in a stream.
type StoredMessage struct {
	Subject string    `json:"subject"`
	Seq     uint64    `json:"seq"`
	Header  Header    `json:"hdrs,omitempty"`
	Data    []byte    `json:"data,omitempty"`
	Time    time.Time `json:"time"`
}

// GetReply answers a GetRequest.
type GetReply struct {
	Reply
	Message *StoredMessage `json:"message,omitempty"`
}

// DeleteRequest removes one message.
type DeleteRequest struct {
	Seq     uint64 `json:"seq"`
	NoErase bool   `json:"no_erase,omitempty"`
}

// StepDownRequest asks a stream's leader to hand over.
type StepDownRequest struct {
	Placement Placement `json:"placement,omitzero"`
}

// Placement names the node that should lead.
type Placement struct {
	Preferred string `json:"preferred,omitempty"`
}
