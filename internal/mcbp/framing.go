package mcbp

import "github.com/couchbase/gocbcore/v10/memd"

// FramingID names a framing extra.
type FramingID int

// Framing extras of requests.
const (
	FramingBarrier     FramingID = 0
	FramingDurability  FramingID = 1
	FramingStreamID    FramingID = 2
	FramingPreserveTTL FramingID = 5
)

// framingEscape in a nibble means that the next byte is added to it.
const framingEscape = 15

// AppendFraming encodes one framing extra.
func AppendFraming(dst []byte, id FramingID, data []byte) []byte {
	dst = append(dst, byte(min(int(id), framingEscape)<<4|min(len(data), framingEscape)))
	if id >= framingEscape {
		dst = append(dst, byte(id-framingEscape))
	}
	if len(data) >= framingEscape {
		dst = append(dst, byte(len(data)-framingEscape))
	}
	return append(dst, data...)
}

// CutFraming takes the first of some framing extras.
func CutFraming(framing []byte) (id FramingID, data, rest []byte, err error) {
	if len(framing) == 0 {
		return 0, nil, nil, malformed("a framing extra is empty")
	}
	nibbles := [2]int{int(framing[0] >> 4), int(framing[0] & 0x0f)}
	rest = framing[1:]
	for i := range nibbles {
		if nibbles[i] != framingEscape {
			continue
		}
		if len(rest) == 0 {
			return 0, nil, nil, malformed("a framing extra ends inside its id or length")
		}
		nibbles[i] += int(rest[0])
		rest = rest[1:]
	}
	length := nibbles[1]
	if length > len(rest) {
		return 0, nil, nil, malformed("a framing extra declares %d bytes, but %d are left", length, len(rest))
	}
	return FramingID(nibbles[0]), rest[:length], rest[length:], nil
}

// AppendStreamID encodes a stream id as a framing extra. It adds nothing for
// 0, which is no stream's id.
func AppendStreamID(dst []byte, id uint16) []byte {
	if id == 0 {
		return dst
	}
	return AppendFraming(dst, FramingStreamID, []byte{byte(id >> 8), byte(id)})
}

// AppendDurability encodes the framing extra that makes a write durable on a
// majority of its copies. A timeout of 0 is the server's own.
func AppendDurability(dst []byte, timeoutMillis uint16) []byte {
	data := []byte{byte(memd.DurabilityLevelMajority)}
	if timeoutMillis > 0 {
		data = be.AppendUint16(data, timeoutMillis)
	}
	return AppendFraming(dst, FramingDurability, data)
}

// StreamID returns the frame's stream id, or 0 if it has none.
func (f *Frame) StreamID() (uint16, error) {
	for framing := f.Framing; len(framing) > 0 && !f.Magic.IsResponse(); {
		id, data, rest, err := CutFraming(framing)
		if err != nil {
			return 0, err
		}
		if id == FramingStreamID {
			if len(data) != 2 {
				return 0, wrongSize("a stream id", data, 2)
			}
			return be.Uint16(data), nil
		}
		framing = rest
	}
	return 0, nil
}

func wrongSize(what string, got []byte, want int) error {
	return malformed("%d bytes for %s, expected %d", len(got), what, want)
}
