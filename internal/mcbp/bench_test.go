package mcbp

import (
	"bytes"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/must"
)

const framesPerPass = 4096

// endless repeats some frames for ever, as fast as they can be copied.
type endless struct {
	io.Writer
	frames, rest []byte
}

func (e *endless) Read(p []byte) (int, error) {
	if len(e.rest) == 0 {
		e.rest = e.frames
	}
	n := copy(p, e.rest)
	e.rest = e.rest[n:]
	return n, nil
}

func endlessMutations(valueBytes int) *endless {
	var frames []byte
	for i := range uint64(framesPerPass) {
		frame := Frame{
			Opcode: memd.CmdDcpMutation, Extras: Mutation{Seqno: i + 1}.Append(nil),
			Key: AppendKey(nil, 8, fmt.Sprintf("user::%06d", i)), Value: bytes.Repeat([]byte("v"), valueBytes),
		}
		frames = frame.Append(frames)
	}
	return &endless{frames: frames}
}

// Each side of the comparison ends up with the header, the collection id, the
// key and the value, and returns the bytes of the last two.
func readWithReader(reader *Reader) (payload int) {
	for range framesPerPass {
		frame := must.Get(reader.Next())
		_, key, err := SplitKey(frame.Key)
		payload += len(must.Get(key, err)) + len(frame.Value)
	}
	return payload
}

func readWithGocbcore(conn *memd.Conn) (payload int) {
	for range framesPerPass {
		packet, _, err := conn.ReadPacket()
		payload += len(must.Get(packet, err).Key) + len(packet.Value)
		memd.ReleasePacket(packet)
	}
	return payload
}

// BenchmarkDecode takes turns with gocbcore on the same mutations, so that
// whatever else the machine does slows both alike.
func BenchmarkDecode(b *testing.B) {
	for _, valueBytes := range []int{64, 256, 1024} {
		b.Run(fmt.Sprintf("value=%dB", valueBytes), func(b *testing.B) {
			reader, conn := NewReader(endlessMutations(valueBytes)), memd.NewConn(endlessMutations(valueBytes))
			conn.EnableFeature(memd.FeatureCollections)
			var ours, theirs time.Duration
			for b.Loop() {
				start := time.Now()
				payload := readWithReader(reader)
				between := time.Now()
				if readWithGocbcore(conn) != payload {
					b.Fatal("the two decoders disagree")
				}
				ours, theirs = ours+between.Sub(start), theirs+time.Since(between)
			}
			frames := float64(b.N * framesPerPass)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(ours)/frames, "ns/frame")
			b.ReportMetric(float64(theirs)/frames, "gocbcore-ns/frame")
			b.ReportMetric(float64(theirs)/float64(ours), "times-as-fast")
			b.ReportMetric(testing.AllocsPerRun(10, func() { readWithReader(reader) })/framesPerPass, "allocs/frame")
		})
	}
}

func TestDecodingAllocatesNothing(t *testing.T) {
	reader := NewReader(endlessMutations(256))
	if allocations := testing.AllocsPerRun(5, func() { readWithReader(reader) }); allocations != 0 {
		t.Errorf("%v allocations in %d frames", allocations, framesPerPass)
	}
}
