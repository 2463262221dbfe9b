// Package tap names what can become of a frame on its way. Whoever decides that
// and whoever carries the frame, a simulation or a proxy, share these words.
package tap

import "github.com/couchbase/gocbcore/v10/memd"

// Verdict is the fate of a frame. The zero value is Pass.
type Verdict struct {
	fate   string
	status memd.StatusCode
}

var (
	// Pass delivers the frame.
	Pass = Verdict{}
	// Hold keeps it until it is released, or dies with its connection. Later
	// frames overtake it, except in a DCP stream.
	Hold = Verdict{fate: "hold"}
	// Drop loses it. In a DCP stream, which has no resends, that is Cut.
	Drop = Verdict{fate: "drop"}
	// Cut loses it and closes its connection at both ends.
	Cut = Verdict{fate: "cut"}
)

const refuse = "refuse"

// Refuse puts a reply with this status in the frame's place. A request is not
// delivered, and the reply is tapped like any other.
func Refuse(status memd.StatusCode) Verdict { return Verdict{refuse, status} }

// Refusal returns the status that Refuse was given.
func (v Verdict) Refusal() (status memd.StatusCode, refused bool) { return v.status, v.fate == refuse }
