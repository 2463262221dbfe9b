package jetstream

import "github.com/conform/conform/conformance"

// Request is one request to the stream. Its subjects, like all that the judge
// sees, lack the prefix that keeps the scenario's stream apart from others.
type Request struct {
	// Step is a Publish of one message, a Purge, Delete, Get, Update or Stepdown.
	Step conformance.Step
	// Body is that of a published message, or a digest of it.
	Body string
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
}

// Message is a stored message.
type Message struct {
	Seq           uint64
	Subject, Body string
}

// Counters is the state that the stream's leader reports.
type Counters struct {
	Messages, FirstSeq, LastSeq uint64
	NumSubjects, NumDeleted     uint64
	Subjects                    map[string]uint64
	Deleted                     []uint64
}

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

// The standings, from best to worst.
const (
	// Right needs no further reading.
	Right Standing = iota
	// Behind means that a follower may only need more time.
	Behind
	// Wrong means that no amount of lag explains it, though a node that is still
	// recovering might.
	Wrong
)
