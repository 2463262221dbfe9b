// Package mcbp encodes and decodes the memcached binary protocol as Couchbase
// speaks it. It checks layouts and decides nothing else. Decoded values point
// into the bytes they came from, and encoders append to the caller's buffer.
package mcbp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"
)

const (
	// HeaderBytes is the size of every frame's header.
	HeaderBytes = 24
	// MaxFrameBytes has room for the largest document: a body of 20 MiB and
	// 1 MiB of system xattrs.
	MaxFrameBytes = 22 << 20
)

var be = binary.BigEndian

// ErrMalformed is wrapped by every error about bytes that break a layout.
var ErrMalformed = errors.New("malformed frame")

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
}

// Magic is a frame's first byte.
type Magic uint8

// The flexible forms can carry framing extras.
const (
	Request          Magic = 0x80
	Response         Magic = 0x81
	FlexibleRequest  Magic = 0x08
	FlexibleResponse Magic = 0x18
	ServerRequest    Magic = 0x82
	ServerResponse   Magic = 0x83
)

// IsResponse reports whether the header holds a status in place of a vbucket.
func (m Magic) IsResponse() bool {
	return m == Response || m == FlexibleResponse || m == ServerResponse
}

// IsFlexible reports whether the header has a framing-extras length.
func (m Magic) IsFlexible() bool { return m == FlexibleRequest || m == FlexibleResponse }

func (m Magic) valid() bool { return (m >= Request && m <= ServerResponse) || m.IsFlexible() }

// Frame is one message.
type Frame struct {
	Magic    Magic
	Opcode   memd.CmdCode
	Datatype Datatype
	// VBucket is for requests and Status for responses.
	VBucket uint16
	Status  memd.StatusCode
	Opaque  uint32
	CAS     uint64

	Framing, Extras, Key, Value []byte

	// Raw is the whole of a decoded frame. Append ignores it.
	Raw []byte
}

// Size is the length of the encoded frame.
func (f *Frame) Size() int {
	return HeaderBytes + len(f.Framing) + len(f.Extras) + len(f.Key) + len(f.Value)
}

// Append encodes the frame. A zero Magic means Request, and framing extras
// select the flexible form. Each part must fit its length field.
func (f *Frame) Append(dst []byte) []byte {
	magic, keyLengths, vbucketOrStatus := f.Magic, uint16(len(f.Key)), f.VBucket
	if magic == 0 {
		magic = Request
	}
	if magic.IsResponse() {
		vbucketOrStatus = uint16(f.Status)
	}
	if len(f.Framing) > 0 {
		keyLengths = uint16(len(f.Framing))<<8 | uint16(uint8(len(f.Key)))
		if magic.IsResponse() {
			magic = FlexibleResponse
		} else {
			magic = FlexibleRequest
		}
	}
	header := [HeaderBytes]byte{0: byte(magic), 1: byte(f.Opcode), 4: byte(len(f.Extras)), 5: byte(f.Datatype)}
	be.PutUint16(header[2:], keyLengths)
	be.PutUint16(header[6:], vbucketOrStatus)
	be.PutUint32(header[8:], uint32(f.Size()-HeaderBytes))
	be.PutUint32(header[12:], f.Opaque)
	be.PutUint64(header[16:], f.CAS)
	dst = append(dst, header[:]...)
	dst = append(dst, f.Framing...)
	dst = append(dst, f.Extras...)
	dst = append(dst, f.Key...)
	return append(dst, f.Value...)
}

// Reply starts the response to a request.
func (f *Frame) Reply(status memd.StatusCode) Frame {
	return Frame{Magic: Response, Opcode: f.Opcode, Status: status, Opaque: f.Opaque}
}

// Clone copies a frame out of the buffer it was decoded from.
func (f *Frame) Clone() *Frame {
	clone := new(Frame)
	clone.cut(f.Append(make([]byte, 0, f.Size())))
	return clone
}

// Decode reads exactly one frame.
func Decode(raw []byte) (Frame, error) {
	var f Frame
	if len(raw) < HeaderBytes {
		return f, malformed("%d bytes are too few for a header", len(raw))
	}
	size, err := frameSize(raw)
	if err != nil {
		return f, err
	}
	if size != len(raw) {
		return f, malformed("the header declares %d bytes, but there are %d", size, len(raw))
	}
	f.cut(raw)
	return f, nil
}

func partLengths(header []byte) (framing, extras, key int) {
	if Magic(header[0]).IsFlexible() {
		return int(header[2]), int(header[4]), int(header[3])
	}
	return 0, int(header[4]), int(be.Uint16(header[2:]))
}

// Measure checks a header, and returns where its frame's value starts and where the frame ends.
func Measure(header []byte) (valueAt, size int, err error) {
	framing, extras, key := partLengths(header)
	size, err = frameSize(header)
	return HeaderBytes + framing + extras + key, size, err
}

// Plausible reports whether bytes found in mid-stream look like the header of a known command.
func Plausible(header []byte) bool {
	if !Magic(header[0]).valid() || Datatype(header[5]) > JSON|Snappy|Xattrs {
		return false
	}
	_, known := opcodeNames[memd.CmdCode(header[1])]
	framing, extras, key := partLengths(header)
	body := int64(be.Uint32(header[8:]))
	return known && extras <= longestExtras && key <= longestKey && int64(framing+extras+key) <= body && body <= MaxFrameBytes-HeaderBytes
}

const longestExtras, longestKey = 48, 512

// frameSize checks a header and returns the size of its frame.
func frameSize(header []byte) (int, error) {
	body := be.Uint32(header[8:])
	framing, extras, key := partLengths(header)
	switch {
	case !Magic(header[0]).valid():
		return 0, malformed("unknown magic 0x%02x", header[0])
	case body > MaxFrameBytes-HeaderBytes:
		return 0, malformed("a body of %d bytes is over the limit of %d", body, MaxFrameBytes-HeaderBytes)
	case framing+extras+key > int(body):
		return 0, malformed("extras and key take %d bytes of a body of %d", framing+extras+key, body)
	}
	return HeaderBytes + int(body), nil
}

// cut fills f from a frame whose lengths have been checked.
func (f *Frame) cut(raw []byte) {
	f.readHeader(raw)
	framing, extras, key := partLengths(raw)
	extrasAt := HeaderBytes + framing
	keyAt := extrasAt + extras
	valueAt := keyAt + key
	f.Raw = raw[:len(raw):len(raw)]
	f.Framing = raw[HeaderBytes:extrasAt:extrasAt]
	f.Extras = raw[extrasAt:keyAt:keyAt]
	f.Key = raw[keyAt:valueAt:valueAt]
	f.Value = raw[valueAt:len(raw):len(raw)]
}

func (f *Frame) readHeader(raw []byte) {
	header := (*[HeaderBytes]byte)(raw)
	f.Magic, f.Opcode, f.Datatype = Magic(header[0]), memd.CmdCode(header[1]), Datatype(header[5])
	f.VBucket, f.Status = be.Uint16(header[6:]), 0
	if f.Magic.IsResponse() {
		f.VBucket, f.Status = 0, memd.StatusCode(f.VBucket)
	}
	f.Opaque, f.CAS = be.Uint32(header[12:]), be.Uint64(header[16:])
}

// Redacted is Raw, or for a SASL exchange the frame without its value. It is
// what may be recorded.
func (f *Frame) Redacted() []byte {
	if !carriesCredentials(f.Opcode) {
		return f.Raw
	}
	bare := *f
	bare.Value = nil
	return bare.Append(nil)
}

func carriesCredentials(opcode memd.CmdCode) bool {
	return opcode == memd.CmdSASLAuth || opcode == memd.CmdSASLStep
}

// WithValue returns a copy of a sound frame that differs only in its value and its length.
func WithValue(raw, value []byte) []byte {
	valueAt, _, _ := Measure(raw)
	changed := slices.Concat(raw[:valueAt], value)
	be.PutUint32(changed[8:], uint32(len(changed)-HeaderBytes))
	return changed
}
