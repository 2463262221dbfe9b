package mcbp

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math"

	"github.com/golang/snappy"
)

// Datatype says how to read a value.
type Datatype uint8

// The datatype bits.
const (
	JSON Datatype = 1 << iota
	Snappy
	Xattrs
)

// Has reports whether any of the bits is set.
func (d Datatype) Has(bits Datatype) bool { return d&bits != 0 }

// VBucketOf returns the vbucket in which the SDKs put a key, given without its
// collection id.
func VBucketOf(key []byte, vbuckets int) uint16 {
	return uint16(int(crc32.ChecksumIEEE(key)>>16&0x7fff) % vbuckets)
}

// AppendKey encodes a key behind its collection id.
func AppendKey[Key ~string | ~[]byte](dst []byte, collection uint32, key Key) []byte {
	return append(binary.AppendUvarint(dst, uint64(collection)), key...)
}

// SplitKey takes the collection id, which must be LEB128 in its shortest form,
// off the front of a key.
func SplitKey(prefixed []byte) (collection uint32, key []byte, err error) {
	id, size := binary.Uvarint(prefixed)
	switch {
	case size <= 0 || id > math.MaxUint32:
		return 0, nil, malformed("the key does not start with a collection id")
	case size > 1 && prefixed[size-1] == 0:
		return 0, nil, malformed("the key's collection id is not in its shortest form")
	}
	return uint32(id), prefixed[size:], nil
}

// Compress returns a value in snappy's block format.
func Compress(value []byte) []byte { return snappy.Encode(nil, value) }

// Decompress undoes Compress, into scratch if that is long enough.
func Decompress(scratch, compressed []byte) ([]byte, error) {
	// No snappy element yields more than 64 bytes from 3.
	const greatestRatio = 22
	size, err := snappy.DecodedLen(compressed)
	if err == nil && size > min(MaxFrameBytes, greatestRatio*len(compressed)) {
		return nil, malformed("a snappy value of %d bytes claims to hold %d", len(compressed), size)
	}
	value, err := snappy.Decode(scratch[:cap(scratch)], compressed)
	if err != nil {
		return nil, malformed("the value is not valid snappy")
	}
	return value, nil
}

// Plain returns the frame's value and datatype with any compression undone.
func (f *Frame) Plain() ([]byte, Datatype, error) {
	if !f.Datatype.Has(Snappy) {
		return f.Value, f.Datatype, nil
	}
	value, err := Decompress(nil, f.Value)
	return value, f.Datatype &^ Snappy, err
}

// Xattr is an extended attribute. Its value is JSON text.
type Xattr struct{ Key, Value string }

// IsSystem reports whether the attribute survives its document's deletion.
func (x Xattr) IsSystem() bool { return x.Key != "" && x.Key[0] == '_' }

// AppendXattrs encodes the section that goes before a body. For no attributes
// it adds nothing, and the datatype must then lack the Xattrs bit.
func AppendXattrs(dst []byte, xattrs []Xattr) []byte {
	if len(xattrs) == 0 {
		return dst
	}
	start := len(dst)
	dst = be.AppendUint32(dst, 0)
	for _, x := range xattrs {
		dst = be.AppendUint32(dst, uint32(len(x.Key)+len(x.Value)+2))
		dst = append(append(dst, x.Key...), 0)
		dst = append(append(dst, x.Value...), 0)
	}
	be.PutUint32(dst[start:], uint32(len(dst)-start-4))
	return dst
}

// SplitValue parts an uncompressed value into its xattr section, which is
// empty without the Xattrs bit, and its body.
func SplitValue(datatype Datatype, value []byte) (section, body []byte, err error) {
	if !datatype.Has(Xattrs) {
		return nil, value, nil
	}
	_, body, ok := cutSized(value)
	if !ok {
		return nil, nil, malformed("the xattr section runs past the value's %d bytes", len(value))
	}
	return value[:len(value)-len(body)], body, nil
}

// ParseValue is SplitValue with the attributes decoded.
func ParseValue(datatype Datatype, value []byte) (xattrs []Xattr, body []byte, err error) {
	section, body, err := SplitValue(datatype, value)
	if len(section) == 0 {
		return nil, body, err
	}
	for entries := section[4:]; len(entries) > 0; {
		entry, rest, ok := cutSized(entries)
		key, terminated, _ := bytes.Cut(entry, []byte{0})
		if !ok || len(key) == 0 || len(terminated) == 0 || bytes.IndexByte(terminated, 0) != len(terminated)-1 {
			return nil, nil, malformed("xattr %d is not a length, a key and a value", len(xattrs)+1)
		}
		xattrs = append(xattrs, Xattr{string(key), string(terminated[:len(terminated)-1])})
		entries = rest
	}
	return xattrs, body, nil
}

// cutSized takes a 32-bit length and that many bytes.
func cutSized(b []byte) (field, rest []byte, ok bool) {
	if len(b) < 4 || uint64(be.Uint32(b)) > uint64(len(b)-4) {
		return nil, nil, false
	}
	end := 4 + int(be.Uint32(b))
	return b[4:end], b[end:], true
}
