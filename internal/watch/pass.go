package watch

import (
	"bufio"
	"bytes"
	"io"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/natswire"
)

const (
	passBufferBytes = 64 << 10
	// configChanged is the request by which a server pushes a new config.
	configChanged memd.CmdCode = 0x01
)

// flusher sends on all that has been written before it waits for more to read.
type flusher struct {
	from io.Reader
	to   *bufio.Writer
}

func (f flusher) Read(p []byte) (int, error) {
	if err := f.to.Flush(); err != nil {
		return 0, err
	}
	return f.from.Read(p)
}

// passEach calls pass until that gives up, and then copies what is left unread.
func passEach(to io.Writer, from io.Reader, pass func(*bufio.Writer, *bufio.Reader) bool) {
	// The wrapper keeps the buffer from handing a copy to the socket, and so past the flusher.
	out := bufio.NewWriterSize(struct{ io.Writer }{to}, passBufferBytes)
	in := bufio.NewReaderSize(flusher{from, out}, passBufferBytes)
	for pass(out, in) {
	}
	if out.Flush() == nil {
		_, _ = in.WriteTo(to)
	}
}

func copyN(out *bufio.Writer, in *bufio.Reader, n int) bool {
	for n > 0 {
		if _, err := in.Peek(1); err != nil {
			return false
		}
		some, _ := in.Peek(min(n, in.Buffered()))
		if _, err := out.Write(some); err != nil {
			return false
		}
		_, _ = in.Discard(len(some))
		n -= len(some)
	}
	return true
}

// passFrames carries what a Couchbase data port sends.
func (r *readdresser) passFrames(to io.Writer, from io.Reader) {
	passEach(to, from, func(out *bufio.Writer, in *bufio.Reader) bool {
		header, err := in.Peek(mcbp.HeaderBytes)
		if err != nil {
			return false
		}
		valueAt, size, err := mcbp.Measure(header)
		frame, _ := mcbp.DecodeClipped(header)
		hasConfig := frame.Magic.IsResponse() && (frame.Opcode == memd.CmdGetClusterConfig || frame.Status == memd.StatusNotMyVBucket) ||
			frame.Magic == mcbp.ServerRequest && frame.Opcode == configChanged
		if err != nil || !hasConfig || valueAt == size {
			return err == nil && copyN(out, in, size)
		}
		raw := make([]byte, size)
		n, err := io.ReadFull(in, raw)
		if err == nil {
			raw = r.readdressFrame(raw)
			n = len(raw)
		}
		_, failed := out.Write(raw[:n])
		return err == nil && failed == nil
	})
}

func (r *readdresser) readdressFrame(raw []byte) []byte {
	frame, _ := mcbp.Decode(raw)
	config, _, err := frame.Plain()
	edited := r.config(config)
	if err != nil || bytes.Equal(edited, config) {
		return raw
	}
	if frame.Datatype.Has(mcbp.Snappy) {
		edited = mcbp.Compress(edited)
	}
	return mcbp.WithValue(raw, edited)
}

// passOperations carries what a NATS server sends.
func (r *readdresser) passOperations(to io.Writer, from io.Reader) {
	passEach(to, from, func(out *bufio.Writer, in *bufio.Reader) bool {
		// What follows the start of TLS has no lines to wait for.
		if first, err := in.Peek(1); err != nil || first[0] <= ' ' {
			return false
		}
		line, err := in.ReadSlice('\n')
		var op natswire.Op
		_, total, malformed := natswire.ParseLine(&op, line)
		if err == nil && op.Kind == natswire.Info && len(op.Payload) > 0 {
			line = bytes.Replace(line, op.Payload, r.info(op.Payload), 1)
		}
		if _, failed := out.Write(line); err != nil || failed != nil || malformed != nil {
			return false
		}
		return op.Kind != natswire.Msg || copyN(out, in, total+len("\r\n"))
	})
}
