package jetstream

import (
	"time"

	"github.com/conform/conform/conformance"
)

var kinds = []conformance.StepKind{
	{Zero: Server{}, Role: conformance.Setting, Summary: "Set up the servers"},
	{Zero: Stream{}, Role: conformance.Setting, Summary: "Create a stream"},
	{Zero: Update{}, Summary: "Change the stream's settings"},
	{Zero: Publish{}, Summary: "Publish to a subject and wait for the acknowledgement"},
	{Zero: Purge{}, Summary: "Purge everything, or by subject, sequence or number to keep"},
	{Zero: Delete{}, Summary: "Delete one message"},
	{Zero: Get{}, Summary: "Read one message, from the leader or directly from any replica"},
	{Zero: Info{}, Summary: "Ask for the stream's counters, subjects or holes"},
	{Zero: Wait{}, Summary: "Let time pass"},
	{Zero: KV{}, Summary: "Call nats.go's key-value API"},
	{Zero: Object{}, Summary: "Call nats.go's object store API"},
	{Zero: Recreate{}, Summary: "Delete a stream, and create it again under the same name"},
	{Zero: Consumer{}, Summary: "Create a durable consumer, or change its settings"},
	{Zero: DeleteConsumer{}, Summary: "Delete a consumer"},
	{Zero: Pull{}, Summary: "Take messages from a consumer"},
	{Zero: Ack{}, Summary: "Acknowledge a delivered message"},
	{Zero: Nak{}, Summary: "Ask for a message again, at once or after a delay"},
	{Zero: Term{}, Summary: "Give a message up for good"},
	{Zero: Progress{}, Summary: "Ask for more time to acknowledge a message"},
	{Zero: Stepdown{}, Summary: "Make the leader of a stream or consumer give way"},
	{Zero: Crash{}, Role: conformance.Fault, Summary: "Kill a node and start it again"},
	{Zero: Restart{}, Role: conformance.Fault, Summary: "Shut a node down cleanly and start it again"},
	{Zero: Stop{}, Role: conformance.Fault, Summary: "Take a node down until start"},
	{Zero: Start{}, Role: conformance.Fault, Summary: "Start stopped nodes"},
	{Zero: PowerLoss{}, Role: conformance.Fault, Summary: "Kill a node, drop what it had not synced, and start it again"},
	{Zero: Sync{}, Role: conformance.Fault, Summary: "Have every node's system write its cache to disk"},
	{Zero: Partition{}, Role: conformance.Fault, Summary: "Cut a node off from the others, or from one, until heal"},
	{Zero: Heal{}, Role: conformance.Fault, Summary: "Mend partitions"},
	{Zero: Pause{}, Role: conformance.Fault, Summary: "Freeze a node until resume"},
	{Zero: Resume{}, Role: conformance.Fault, Summary: "Let paused nodes go on"},
	{Zero: Damage{}, Role: conformance.Fault, Summary: "Flip a bit in a stopped node's files, truncate them or remove them"},
	{Zero: Upgrade{}, Role: conformance.Fault, Summary: "Restart a node on the target's second release"},
	{Zero: Downgrade{}, Role: conformance.Fault, Summary: "Restart a node on the target's first release"},
	{Zero: Replace{}, Summary: "Take a stream's replica off a node, so that a spare node gets one"},
	{Zero: Await{}, Summary: "Wait for the requests that were sent with async"},
	{Zero: Expect{}, Role: conformance.Expectation, Summary: "Pin the stream's contents, or the latest reply"},
}

// Server sets up the servers. It comes first, if at all.
type Server struct {
	// SyncInterval "always" makes the server sync every write.
	SyncInterval string `scn:"sync-interval,oneof=always"`
	// Nodes is otherwise the most replicas that a stream is given.
	Nodes int `scn:"nodes,min=1,max=5"`
}

// Stream creates a stream. Without this step the first has one replica and file
// storage.
type Stream struct {
	Replicas          int    `scn:"replicas,min=1,max=5"`
	Storage           string `scn:"storage,oneof=file|memory"`
	MaxMsgs           uint32 `scn:"max-msgs"`
	MaxMsgsPerSubject uint32 `scn:"max-msgs-per-subject"`
	Discard           string `scn:"discard,oneof=old|new"`
	FirstSeq          uint64 `scn:"first-seq,max=1000000000000"`
	DenyPurge         bool   `scn:"deny-purge"`
	DenyDelete        bool   `scn:"deny-delete"`
	// DenyRollup is implied by DenyPurge.
	DenyRollup bool `scn:"deny-rollup"`
	// Kind makes it the stream behind a key-value bucket or an object store,
	// which is then used through nats.go's own calls.
	Kind string `scn:"kind,oneof=kv|object"`

	MaxBytes   uint32 `scn:"max-bytes,max=1000000000"`
	MaxMsgSize uint32 `scn:"max-msg-size,max=1000000000"`
	// DiscardPerSubject refuses a publish to a full subject too.
	DiscardPerSubject bool `scn:"discard-per-subject"`
	// Without a DuplicateWindow, it is long enough for any scenario.
	DuplicateWindow time.Duration `scn:"duplicate-window"`
	AllowDirect     bool          `scn:"allow-direct"`
	Compression     string        `scn:"compression,oneof=s2"`
	// Sealed comes only from an Update.
	Sealed bool

	// Name is for the steps that follow. The first stream is also called main, and is
	// the one that a step acts on unless it names another.
	Name      string        `scn:"name"`
	Retention string        `scn:"retention,oneof=limits|interest|workqueue"`
	MaxAge    time.Duration `scn:"max-age"`
	AllowTTL  bool          `scn:"allow-ttl"`
	// MarkerTTL implies AllowTTL.
	MarkerTTL time.Duration `scn:"marker-ttl"`
	// Mirror names an earlier stream, and Sources several with commas between.
	// Filter selects what is copied from them.
	Mirror  string `scn:"mirror"`
	Sources string `scn:"sources"`
	Filter  string `scn:"filter"`
}

// Update changes the settings that it gives. A limit of 0 lifts that limit.
type Update struct {
	MaxMsgs           *uint32 `scn:"max-msgs"`
	MaxMsgsPerSubject *uint32 `scn:"max-msgs-per-subject"`
	Discard           string  `scn:"discard,oneof=old|new"`
	Replicas          int     `scn:"replicas,min=1,max=5"`
	// A change of Storage must be refused.
	Storage  string `scn:"storage,oneof=file|memory"`
	FirstSeq uint64 `scn:"first-seq,max=1000000000000"`

	MaxBytes          *uint32       `scn:"max-bytes,max=1000000000"`
	MaxMsgSize        *uint32       `scn:"max-msg-size,max=1000000000"`
	DiscardPerSubject *bool         `scn:"discard-per-subject"`
	DuplicateWindow   time.Duration `scn:"duplicate-window"`
	AllowDirect       *bool         `scn:"allow-direct"`
	Compression       string        `scn:"compression,oneof=none|s2"`
	DenyRollup        *bool         `scn:"deny-rollup"`
	// Taking one of these back must be refused.
	DenyPurge  *bool `scn:"deny-purge"`
	DenyDelete *bool `scn:"deny-delete"`
	Sealed     *bool `scn:"sealed"`

	// Either of these names the stream.
	Name      string         `scn:"name"`
	Stream    string         `scn:"stream"`
	Retention string         `scn:"retention,oneof=limits|interest|workqueue"`
	MaxAge    *time.Duration `scn:"max-age"`
	AllowTTL  *bool          `scn:"allow-ttl"`
	MarkerTTL *time.Duration `scn:"marker-ttl"`
	Sources   string         `scn:"sources"`
	// A change of what a mirror copies must be refused.
	Mirror string `scn:"mirror"`
	Filter string `scn:"filter"`
	Sender
}

// Publish sends Count messages, or one, and waits for each acknowledgement.
type Publish struct {
	Subject              string  `scn:"subject,positional,required"`
	Count                int     `scn:"count,min=1,max=10000"`
	ID                   string  `scn:"id"`
	Rollup               string  `scn:"rollup,oneof=sub|all"`
	ExpectLastSeq        *uint64 `scn:"expect-last-seq"`
	ExpectLastSubjectSeq *uint64 `scn:"expect-last-subject-seq"`
	// ExpectSubject is the filter that ExpectLastSubjectSeq is about, if not Subject.
	ExpectSubject string `scn:"expect-subject"`
	ExpectLastID  string `scn:"expect-last-id"`
	ExpectStream  string `scn:"expect-stream,oneof=own|other"`

	// Size is that of the body, which is otherwise a few letters.
	Size *uint32 `scn:"size,max=1048576"`
	// Binary puts line ends, protocol words and bytes of every value into the body.
	Binary bool `scn:"binary"`
	// Headers are the user's own, as in Color:red,Color:blue,Empty:.
	Headers string `scn:"headers"`
	// HeaderSize pads the block of headers to so many bytes.
	HeaderSize uint32 `scn:"header-size,min=32,max=100000"`
	// TTL is sent as it is: a duration, a number of seconds, never, or something to refuse.
	TTL    string `scn:"ttl"`
	Stream string `scn:"stream"`
	Sender
}

// Purge removes the messages that match Filter: those below Seq, all but the
// newest Keep, or all.
type Purge struct {
	Filter string `scn:"filter"`
	Seq    uint64 `scn:"seq,max=1000000000000"`
	Keep   uint64 `scn:"keep,max=1000000000000"`
	// Outside sends a literal Filter that lies outside the stream's subjects.
	Outside bool `scn:"outside"`
	// EmptyJSON sends {} where the request would have no body.
	EmptyJSON bool   `scn:"empty-json"`
	Stream    string `scn:"stream"`
	Sender
}

// Delete removes one message. Erase also overwrites it.
type Delete struct {
	Seq    uint64 `scn:"seq,positional,required,min=1,max=1000000000000"`
	Erase  bool   `scn:"erase"`
	Stream string `scn:"stream"`
	Sender
}

// Get reads one message: by sequence, as the last under a filter, or as the next
// under one from Seq on.
type Get struct {
	Seq  uint64 `scn:"seq,positional,max=1000000000000"`
	Last string `scn:"last"`
	Next string `scn:"next"`
	// Direct lets any replica answer, if the stream allows that.
	Direct bool   `scn:"direct"`
	Stream string `scn:"stream"`
	Sender
}

// Info asks for the stream's counters.
type Info struct {
	// Subjects asks for the counts under a filter, less the first Offset of them.
	Subjects string `scn:"subjects"`
	Offset   uint32 `scn:"offset,max=1000000"`
	// Deleted asks for the list of holes.
	Deleted bool   `scn:"deleted"`
	Stream  string `scn:"stream"`
	Sender
}

// Recreate deletes a stream with its consumers, and creates it again with the same
// name and settings.
type Recreate struct {
	Stream string `scn:"stream"`
}

// Wait lets time pass.
type Wait struct {
	Duration time.Duration `scn:"duration,positional,required"`
}

// KV is one call of nats.go's key-value API.
type KV struct {
	Call string `scn:"call,positional,required,oneof=put|delete|purge|purge-deletes|create|update|history|watch"`
	Key  string `scn:"key,positional"`
	// KeepMarkers makes purge-deletes keep the recent delete markers, as it
	// does by default, which is a purge by subject and keep.
	KeepMarkers bool `scn:"keep-markers"`
	// Revision is the one that an update expects.
	Revision uint64 `scn:"revision,max=1000000000000"`
	Stream   string `scn:"stream"`
	Sender
}

// Object is one call of nats.go's object store API.
type Object struct {
	Call   string `scn:"call,positional,required,oneof=put|delete"`
	Name   string `scn:"name,positional,required"`
	Stream string `scn:"stream"`
}

// Stepdown makes the leader of a stream, or of a Consumer, give way to another replica.
type Stepdown struct {
	Inflight bool   `scn:"inflight"`
	Consumer string `scn:"consumer"`
	Stream   string `scn:"stream"`
	Sender
}

// Expect pins what the stream holds, or the reply to the request before it.
type Expect struct {
	// Messages are the sequences that every running replica holds.
	Messages []uint64 `scn:"messages"`
	FirstSeq *uint64  `scn:"first-seq"`
	LastSeq  *uint64  `scn:"last-seq"`

	Seq       *uint64 `scn:"seq"`
	Duplicate *bool   `scn:"duplicate"`
	Purged    *uint64 `scn:"purged"`
	// Error is the reply's err_code, or 0 for success.
	Error  *uint16 `scn:"error"`
	Stream string  `scn:"stream"`
}

// Verb implements conformance.Step.
func (Server) Verb() string { return "server" }

// Verb implements conformance.Step.
func (Stream) Verb() string { return "stream" }

// Verb implements conformance.Step.
func (Update) Verb() string { return "update" }

// Verb implements conformance.Step.
func (Publish) Verb() string { return "publish" }

// Verb implements conformance.Step.
func (Purge) Verb() string { return "purge" }

// Verb implements conformance.Step.
func (Delete) Verb() string { return "delete" }

// Verb implements conformance.Step.
func (Get) Verb() string { return "get" }

// Verb implements conformance.Step.
func (Info) Verb() string { return "info" }

// Verb implements conformance.Step.
func (Recreate) Verb() string { return "recreate" }

// Verb implements conformance.Step.
func (Wait) Verb() string { return "wait" }

// Verb implements conformance.Step.
func (KV) Verb() string { return "kv" }

// Verb implements conformance.Step.
func (Object) Verb() string { return "object" }

// Verb implements conformance.Step.
func (Stepdown) Verb() string { return "stepdown" }

// Verb implements conformance.Step.
func (Expect) Verb() string { return "expect" }
