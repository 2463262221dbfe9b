package mcbp

import (
	"errors"
	"io"
)

const (
	firstBufferBytes = 2 << 10
	// busyBufferBytes is as far as a reader grows just because its reads come
	// back full.
	busyBufferBytes = 128 << 10
)

// Splitter cuts frames out of bytes that arrive in pieces. Its memory follows
// the bytes it was given, never the lengths they claim. The zero value is ready.
type Splitter struct {
	buffer []byte
	start  int
	frame  Frame
}

// Feed copies in more bytes. Frames returned earlier become invalid.
func (s *Splitter) Feed(p []byte) {
	s.compact()
	s.buffer = append(s.buffer, p...)
}

// Next returns the next whole frame, valid until the next call, or nil if more
// bytes are needed. After an error the stream cannot be followed any further.
func (s *Splitter) Next() (*Frame, error) {
	rest := s.buffer[s.start:]
	if len(rest) < HeaderBytes {
		return nil, nil
	}
	size, err := frameSize(rest)
	if err != nil || size > len(rest) {
		return nil, err
	}
	s.start += size
	s.frame.cut(rest[:size])
	return &s.frame, nil
}

// Pending returns the bytes that Next has not consumed.
func (s *Splitter) Pending() []byte { return s.buffer[s.start:] }

// Shrink frees the buffer if it is empty and larger than a size.
func (s *Splitter) Shrink(size int) {
	if len(s.Pending()) == 0 && cap(s.buffer) > size {
		*s = Splitter{}
	}
}

func (s *Splitter) compact() {
	if s.start > 0 {
		s.buffer = s.buffer[:copy(s.buffer, s.buffer[s.start:])]
		s.start = 0
	}
}

// Reader reads frames without allocating for each.
type Reader struct {
	source io.Reader
	split  Splitter
	busy   bool
	err    error
}

// NewReader returns a reader that does its own buffering.
func NewReader(source io.Reader) *Reader { return &Reader{source: source} }

// Next returns the next frame, valid until the next call. An error from the
// source loses nothing, so after a timeout Next carries on in mid-frame.
func (r *Reader) Next() (*Frame, error) {
	for {
		if frame, err := r.split.Next(); frame != nil || err != nil {
			return frame, err
		}
		if err := r.err; err != nil {
			r.err = nil
			if errors.Is(err, io.EOF) && len(r.Pending()) > 0 {
				return nil, io.ErrUnexpectedEOF
			}
			return nil, err
		}
		r.fill()
	}
}

// Pending returns the bytes read from the source that Next has not consumed.
func (r *Reader) Pending() []byte { return r.split.Pending() }

// Ready reports whether Next would return without reading from the source.
func (r *Reader) Ready() bool {
	rest := r.Pending()
	if len(rest) < HeaderBytes {
		return false
	}
	size, err := frameSize(rest)
	return err != nil || size <= len(rest)
}

func (r *Reader) fill() {
	r.split.compact()
	buffer := r.split.buffer
	if len(buffer) == cap(buffer) || (r.busy && cap(buffer) < busyBufferBytes) {
		buffer = append(make([]byte, 0, max(firstBufferBytes, 2*cap(buffer))), buffer...)
	}
	var n int
	n, r.err = r.source.Read(buffer[len(buffer):cap(buffer)])
	r.split.buffer = buffer[:len(buffer)+n]
	r.busy = len(r.split.buffer) == cap(buffer)
}
