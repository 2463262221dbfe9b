package dcp

import (
	"fmt"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/mcbp"
)

const shownFrames = 10

// finding shows the connection's latest frames. It leaves out the handshake,
// and all but so many each of the events and the acknowledgements.
func (c *Connection) finding(message, expected, actual string, repeats int) conformance.Finding {
	var seen, events, acknowledgements int
	frames := c.judge.history.Latest(shownFrames, func(frame conformance.Frame) bool {
		if frame.Client != c.name {
			return false
		}
		// What cannot be decoded has opcode 0, and is shown.
		decoded, _ := mcbp.DecodeClipped(frame.Bytes)
		switch seen++; {
		case mcbp.IsEvent(decoded.Opcode):
			events++
			return events <= repeats
		case decoded.Opcode == memd.CmdDcpBufferAck:
			acknowledgements++
			return acknowledgements <= repeats
		}
		return seen == 1 || !isHandshake(decoded.Opcode)
	})
	if c.judge.borrowed {
		note := fmt.Sprintf("played this in vbucket %d, since its own was taken; \"bucket vbucket=%[1]d\" replays it there", c.judge.number)
		frames = slices.Insert(frames, 0, conformance.Message{From: c.name, Text: note})
	}
	return conformance.Finding{Message: message, Expected: expected, Actual: actual, Frames: frames}
}

func isHandshake(opcode memd.CmdCode) bool {
	switch opcode {
	case memd.CmdHello, memd.CmdSASLListMechs, memd.CmdSASLAuth, memd.CmdSASLStep, memd.CmdSelectBucket, memd.CmdDcpOpenConnection, memd.CmdDcpControl:
		return true
	}
	return false
}

// fail reports a broken rule, unless one has been: what follows the first is
// mostly its consequence.
func (c *Connection) fail(rule *conformance.Rule, message, expected, actual string) {
	if !c.judge.history.Failed() {
		c.judge.history.Fail(rule, c.finding(message, expected, actual, shownFrames))
	}
}

// fail puts the stream's name before the message.
func (f *Feed) fail(rule *conformance.Rule, message, expected, actual string) {
	f.connection.fail(rule, f.String()+" "+message, expected, actual)
}

// failSilence shows only the last event, since a silence is explained by the
// request and the faults that came before.
func (f *Feed) failSilence(rule *conformance.Rule, message, expected string) {
	const silence = "silence, although the connection answers requests and no byte is unacknowledged"
	if !f.judge.history.Failed() {
		f.judge.history.Fail(rule, f.connection.finding(f.String()+" "+message, expected, silence, 1))
	}
}
