// Package flow is how a capture, a proxy or a server shows TCP connections to
// something that only looks at them.
package flow

import "time"

// Side is one of a connection's two ends.
type Side int

// Where the opening of a connection was not seen, the sides may be the other way round.
const (
	Caller Side = iota
	Listener
)

// Other returns the opposite side.
func (s Side) Other() Side { return 1 - s }

// Moment says when something was seen. Packet counts from 1, in a capture only.
type Moment struct {
	Time   time.Time
	Packet int
	// Congested says that a side had stopped reading, so that the other's silence means nothing.
	Congested bool
}

// Loss is a run of bytes that were sent and cannot be shown.
type Loss struct {
	Bytes int
	// Clipped is the snap length, if that cut them off.
	Clipped int
}

// Observer is told of connections. Calls to it and its streams never overlap.
type Observer interface {
	// Open takes the address of each side, and whether all will be shown from the first byte.
	Open(addresses [2]string, fromStart bool) Stream
}

// Stream is shown what each side sent, in order, and never an effect before its cause.
type Stream interface {
	// Data must not keep p.
	Data(from Side, p []byte, at Moment)
	Lost(from Side, loss Loss, at Moment)
	// Close gives the last moment at which the connection is known to have been open.
	Close(at Moment)
}
