package jetstream

import "github.com/conform/conform/conformance"

// Request is one request to the stream. Its subjects, like all that the judge
// sees, lack the prefix that keeps the scenario's stream apart from others. Times
// are in nanoseconds since 1970.
type Request struct {
	// Step is a Publish of one message, a Consumer with all its settings, or any
	// other step that is one request.
	Step conformance.Step
	// Body and Header are those of a published message, or digests of them.
	Body, Header         string
	BodySize, HeaderSize int
	// Config is what an Update or a Consumer asks for, in the form of Counters.Config.
	Config string
	// Sent and Returned are by the kit's clock. Returned is 0 if no reply came.
	Sent, Returned int64
	// StartTime is a Consumer's, by the server's clock.
	StartTime int64
}

// Reply is the final answer to a Request.
type Reply struct {
	// Error is the err_code, or 0, and Description the server's words for it.
	Error       uint16
	Description string
	// Seq and Duplicate acknowledge a publish.
	Seq       uint64
	Duplicate bool
	Purged    uint64
	// Message answers a get.
	Message Message

	// Status goes with Error, in the manner of HTTP.
	Status int
	// Stream is the name in the reply to a publish or a direct get.
	Stream string
	// Time is the timestamp of Message.
	Time int64
	// Info answers an Info or an Update.
	Info *Counters
	// Consumer answers a Consumer.
	Consumer *ConsumerState
}

// outcome leaves out the details, which are judged apart.
func (r Reply) outcome() Reply {
	return Reply{Error: r.Error, Seq: r.Seq, Duplicate: r.Duplicate, Purged: r.Purged, Message: r.Message}
}

// Creation is how a stream came to be.
type Creation struct {
	Name string
	// PrefixSize is how much longer its subjects are than the judge sees them.
	PrefixSize int
	// Config is what was asked for, and Info the reply.
	Config string
	Info   Counters
	// Sent and Returned are by the kit's clock.
	Sent, Returned int64
}

// Message is a stored message.
type Message struct {
	Seq           uint64
	Subject, Body string
	Header        string
}

// Counters is the state that the stream's leader reports.
type Counters struct {
	Messages, FirstSeq, LastSeq uint64
	NumSubjects, NumDeleted     uint64
	Subjects                    map[string]uint64
	Deleted                     []uint64

	// Config is the stream's, as JSON that leaves out whatever is not set. Without
	// it, the fields that follow are not judged.
	Config                       string
	Bytes                        uint64
	Created, FirstTime, LastTime int64
	// Asked is the request. Nil stands for all subjects and holes.
	Asked *Info
	// Page is nil if the server does not divide subjects into pages.
	Page *Page
}

// Page says which of the subjects under a filter a reply lists.
type Page struct{ Total, Offset int }

// Replica is one node's own copy of the stream.
type Replica struct {
	Node   string
	Leader bool
	// Current is the leader's opinion of it.
	Current bool
	// Reached is the highest sequence that it shows any knowledge of.
	Reached  uint64
	Messages []Message
	// Frames are those in which it showed its messages.
	Frames []conformance.Message

	// Consumer delivered the messages, and Deliveries has an entry for each.
	Consumer   string
	Deliveries []Delivery
	// Announced is how many it promised, or nil if it was already delivering.
	Announced *uint64
	// Stalled says that it fell silent with more to send, as a starved one may.
	Stalled bool
	// LookedUp says that no consumer took part, so that Deliveries has only times.
	LookedUp bool
}

// Delivery is what a consumer says of a message that it sends.
type Delivery struct {
	// Number and Attempt count from 1. Pending is how many messages follow.
	Number, Attempt, Pending uint64
	Time                     int64
}

// Reading is all that can be seen of a stream at one time.
type Reading struct {
	Counters Counters
	// CounterFrames are those in which the leader showed them.
	CounterFrames []conformance.Message
	// Replicas holds every running replica.
	Replicas []Replica
}

// Standing is how a Reading compares with what the stream should hold.
type Standing int

// The standings.
const (
	// Right needs no further reading.
	Right Standing = iota
	// Behind means that a follower may only need more time.
	Behind
	// Wrong means that no amount of lag explains it, though a node that is still
	// recovering might.
	Wrong
	// Trailing means that a removal or a copy is under way, and may only need more time.
	Trailing
)

// Handed is a message that a scenario's consumer delivered.
type Handed struct {
	Message  Message
	Delivery Delivery
	Received int64
}

// Round is one pull request, or one spell of listening to a push consumer.
type Round struct {
	// Step has the Batch that was asked for, which is 0 for a push consumer.
	Step Pull
	// Nothing in it was delivered before Sent.
	Sent, Returned int64
	Messages       []Handed
	// Status is the one that ended a pull, or 0 if none did.
	Status int
}

// ConsumerState is what a consumer's leader reports.
type ConsumerState struct {
	Name, Leader string
	// Config is in the form of Counters.Config, less what the server was left to choose.
	Config string
	// MaxAckPending is the limit in force.
	MaxAckPending int
	// Deliveries and Delivered are its position, in its own count and the stream's.
	// FloorDeliveries and Floor are the same for its ack floor.
	Deliveries, Delivered, FloorDeliveries, Floor uint64
	AckPending, Redelivered, Pending              uint64
	// Asked and Returned are by the kit's clock.
	Asked, Returned int64
}

// KVEntry is what nats.go shows of a message in a key-value bucket.
type KVEntry struct {
	Key, Value string
	Revision   uint64
}
