package frames

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/conform/conform/conformance"
)

// Stream is how NATS traffic names the scenario's stream, whose subjects start
// with the same word. On a shared server the kit puts in a name of its own, of
// the same length.
const Stream = "conform_STREAMNAME_0_0"

// Inbox starts the subjects on which the hostile NATS connection hears replies.
const Inbox = "_INBOX." + Stream

// Sender is a step that writes bytes.
type Sender interface {
	conformance.Step
	// Piece returns the bytes and the way to write them.
	Piece() Piece
}

// Piece is part of what the hostile client writes.
type Piece struct {
	Bytes string
	// Split, if not 0, is the most bytes in one write to the socket.
	Split int
	// Pipelined says that the next piece follows with no wait for an answer.
	Pipelined bool
}

// SendText writes bytes that are given as text.
type SendText struct {
	Bytes     string `scn:"bytes,positional,required"`
	Split     int    `scn:"split,min=1,max=4096"`
	Pipelined bool   `scn:"pipelined"`
}

// Verb implements conformance.Step.
func (SendText) Verb() string { return "send" }

// Piece implements Sender.
func (s SendText) Piece() Piece { return Piece(s) }

// SendHex writes bytes that are given in hexadecimal.
type SendHex struct {
	Bytes     Hex  `scn:"bytes,positional,required"`
	Split     int  `scn:"split,min=1,max=4096"`
	Pipelined bool `scn:"pipelined"`
}

// Verb implements conformance.Step.
func (SendHex) Verb() string { return "send" }

// Piece implements Sender.
func (s SendHex) Piece() Piece { return Piece{string(s.Bytes), s.Split, s.Pipelined} }

// Hex is bytes whose text form is hexadecimal, with spaces anywhere.
type Hex string

// MarshalText puts spaces between the fields of a memcached header.
func (h Hex) MarshalText() ([]byte, error) {
	var groups []string
	rest := []byte(h)
	for _, size := range []int{1, 1, 2, 1, 1, 2, 4, 4, 8, len(rest)} {
		if size = min(size, len(rest)); size > 0 {
			groups, rest = append(groups, hex.EncodeToString(rest[:size])), rest[size:]
		}
	}
	return []byte(strings.Join(groups, " ")), nil
}

// UnmarshalText undoes MarshalText.
func (h *Hex) UnmarshalText(text []byte) error {
	decoded, err := hex.DecodeString(strings.ReplaceAll(string(text), " ", ""))
	if err != nil {
		return errors.New("expected pairs of hexadecimal digits")
	}
	*h = Hex(decoded)
	return nil
}

// Connect hangs up, and has the next write go on a new connection. Without this
// step the hostile client logs in whenever it has no connection.
type Connect struct {
	// Anonymous leaves out the handshake and the login.
	Anonymous bool `scn:"anonymous"`
}

// Verb implements conformance.Step.
func (Connect) Verb() string { return "connect" }

// maxWriteBytes bounds a run of pipelined pieces.
const maxWriteBytes = 12 << 10

// vetter keeps traffic away from all but the scenario's own data.
type vetter struct {
	confined func([]byte) error
	// pipelined is what the next piece will be joined to.
	pipelined string
}

func (v *vetter) vet(step conformance.Step) error {
	var piece Piece
	if sender, ok := step.(Sender); ok {
		piece = sender.Piece()
		switch piece.Bytes = v.pipelined + piece.Bytes; {
		case piece.Bytes == v.pipelined:
			return errors.New("there are no bytes to send")
		case len(piece.Bytes) > maxWriteBytes:
			return fmt.Errorf("more than %d KiB at once", maxWriteBytes>>10)
		}
		if err := v.confined([]byte(piece.Bytes)); err != nil {
			return fmt.Errorf("it could reach beyond the scenario's own data: %w", err)
		}
	}
	if v.pipelined = ""; piece.Pipelined {
		v.pipelined = piece.Bytes
	}
	return nil
}
