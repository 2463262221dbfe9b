package passive_test

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/conform/conform/internal/flow"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/testtool"
)

const gigabyte = 1 << 30

// link saves one connection at a time, in packets as an Ethernet would carry it.
type link struct {
	file    *pcapgo.Writer
	client  uint32
	next    [2]uint32
	written int
	packet  []byte
	now     time.Time
}

func (l *link) send(from flow.Side, flags byte, payload []byte) {
	const headers = 40
	be, addresses, ports := binary.BigEndian, [2]uint32{11<<24 + l.client, 10<<24 + 1}, [2]uint16{50000, 11210}
	p := be.AppendUint16(append(l.packet[:0], 0x45, 0), uint16(headers+len(payload)))
	p = be.AppendUint32(be.AppendUint32(append(p, 0, 0, 0, 0, 64, 6, 0, 0), addresses[from]), addresses[1-from])
	p = be.AppendUint32(be.AppendUint32(be.AppendUint16(be.AppendUint16(p, ports[from]), ports[1-from]), l.next[from]), l.next[1-from])
	l.packet = append(append(p, 0x50, flags, 0xff, 0xff, 0, 0, 0, 0), payload...)
	l.next[from] += uint32(len(payload)) + uint32(flags>>1&1)
	l.written, l.now = l.written+16+len(l.packet), l.now.Add(10*time.Microsecond)
	must.Do(l.file.WritePacket(gopacket.CaptureInfo{Timestamp: l.now, CaptureLength: len(l.packet), Length: len(l.packet)}, l.packet))
}

func (l *link) say(from flow.Side, data []byte) {
	const segment, ack = 1448, 0x10
	for i := 0; len(data) > 0; i++ {
		n := min(segment, len(data))
		if l.send(from, ack, data[:n]); i%2 == 1 {
			l.send(1-from, ack, nil)
		}
		data = data[n:]
	}
}

func (l *link) call(request mcbp.Frame, value []byte) {
	reply := request.Reply(0)
	reply.Value = value
	l.say(flow.Caller, request.Append(nil))
	l.say(flow.Listener, reply.Append(nil))
}

// load is healthy DCP with flow control, in which no key comes twice. Each connection
// has a client of its own, gets some snapshots on each vbucket, and is never closed.
type load struct{ vbuckets, snapshots, documents int }

func (shape load) write(to io.Writer, size int) {
	buffered := bufio.NewWriterSize(to, 1<<20)
	l := &link{file: pcapgo.NewWriter(buffered), now: time.Unix(1e9, 0)}
	must.Do(l.file.WriteFileHeader(1<<16, layers.LinkTypeRaw))
	var burst []byte
	value := append(append([]byte(`{"text":"`), bytes.Repeat([]byte("x"), 245)...), `"}`...)
	for ; l.written < size; l.client++ {
		l.send(flow.Caller, 0x02, nil)
		l.send(flow.Listener, 0x12, nil)
		l.call(mcbp.Frame{Opcode: memd.CmdDcpOpenConnection, Key: strconv.AppendInt(nil, int64(l.client), 10), Extras: mcbp.AppendOpen(nil, memd.DcpOpenFlagProducer)}, nil)
		l.call(mcbp.Frame{Opcode: memd.CmdDcpControl, Key: []byte("connection_buffer_size"), Value: []byte("20971520")}, nil)
		for vbucket := range shape.vbuckets {
			l.call(mcbp.Frame{Opcode: memd.CmdDcpStreamReq, VBucket: uint16(vbucket), Opaque: uint32(vbucket), Extras: at(0, 0).Append(nil)}, oneBranch.Append(nil))
		}
		for turn := 0; turn < shape.snapshots*shape.vbuckets && l.written < size; turn++ {
			vbucket, last := turn%shape.vbuckets, uint64(turn/shape.vbuckets*shape.documents)
			frame := mcbp.Frame{Opcode: memd.CmdDcpSnapshotMarker, VBucket: uint16(vbucket), Opaque: uint32(vbucket)}
			frame.Extras, _ = mcbp.Marker{Start: last + min(last, 1), End: last + uint64(shape.documents), Flags: mcbp.MarkerMemory}.Encode(nil)
			burst = frame.Append(burst[:0])
			for n := 0; n < shape.documents && l.written < size; n++ {
				last++
				frame.Opcode, frame.Extras = memd.CmdDcpMutation, mcbp.Mutation{Seqno: last}.Append(frame.Extras[:0])
				frame.Key, frame.Value = strconv.AppendUint(append(frame.Key[:0], "document-"...), last<<10|uint64(vbucket), 10), value
				if burst = frame.Append(burst); len(burst) > 1<<20 {
					burst = l.deliver(burst)
				}
			}
			burst = l.deliver(burst)
		}
	}
	must.Do(buffered.Flush())
}

func (l *link) deliver(burst []byte) []byte {
	if l.say(flow.Listener, burst); len(burst) > 0 {
		ack := mcbp.Frame{Opcode: memd.CmdDcpBufferAck, Extras: mcbp.Uint32(uint32(len(burst)))}
		l.say(flow.Caller, ack.Append(nil))
	}
	return burst[:0]
}

var steady = load{vbuckets: 1024, snapshots: 1 << 20, documents: 100}

func buildConform(b *testing.B) string {
	path := filepath.Join(b.TempDir(), "conform")
	if output, err := exec.CommandContext(b.Context(), "go", "build", "-o", path, "../../cmd/conform").CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, output)
	}
	return path
}

func processorTime(command *exec.Cmd) time.Duration {
	return command.ProcessState.UserTime() + command.ProcessState.SystemTime()
}

// BenchmarkAgainstTshark compares processor time. It stops tshark at 20 times as much,
// and then reports a lower bound.
func BenchmarkAgainstTshark(b *testing.B) {
	tshark, conform, path := testtool.Find(b, "tshark"), buildConform(b), filepath.Join(b.TempDir(), "steady.pcap")
	file := must.Get(os.Create(path))
	steady.write(file, gigabyte)
	must.Do(file.Close())
	for b.Loop() {
		ours := exec.CommandContext(b.Context(), conform, "check", path)
		if output, err := ours.CombinedOutput(); err != nil || bytes.Contains(output, []byte("WARNING")) {
			b.Fatalf("%v\n%s", err, output)
		}
		// The filter matches nothing, so that it decodes each frame and prints none.
		limit, unit := 20*processorTime(ours), "times-as-fast"
		theirs := exec.CommandContext(b.Context(), "sh", "-c", fmt.Sprintf(`ulimit -t %.0f && exec "$@"`, limit.Seconds()), "sh",
			tshark, "-n", "-r", path, "-Y", "couchbase.opcode == 0xfe")
		if err := theirs.Run(); err != nil && processorTime(theirs) < limit-time.Second {
			b.Fatal(err)
		} else if err != nil {
			unit += "-at-least"
		}
		b.ReportMetric(processorTime(ours).Seconds(), "conform-s")
		b.ReportMetric(processorTime(theirs).Seconds(), "tshark-s")
		b.ReportMetric(float64(processorTime(theirs))/float64(processorTime(ours)), unit)
	}
}

var highWater = regexp.MustCompile(`VmHWM:\s*(\d+)`)

// peak pipes a capture to check, and returns the most megabytes that were resident.
func peak(b *testing.B, conform string, shape load, size int) (most float64) {
	command := exec.CommandContext(b.Context(), conform, "check", "-")
	input, done := must.Get(command.StdinPipe()), make(chan error, 1)
	must.Do(command.Start())
	go func() {
		shape.write(input, size)
		must.Do(input.Close())
		done <- command.Wait()
	}()
	for {
		status, _ := os.ReadFile("/proc/" + strconv.Itoa(command.Process.Pid) + "/status")
		if found := highWater.FindSubmatch(status); found != nil {
			most = must.Get(strconv.ParseFloat(string(found[1]), 64)) / 1024
		}
		select {
		case err := <-done:
			if err != nil || most == 0 {
				b.Fatalf("%v, at %v MB", err, most)
			}
			return most
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// BenchmarkMemory needs Linux.
func BenchmarkMemory(b *testing.B) {
	conform := buildConform(b)
	for name, shape := range map[string]load{
		"steady":       steady,
		"one-snapshot": {vbuckets: 1, snapshots: 1, documents: 34 << 20},
		"connections":  {vbuckets: 16, snapshots: 1, documents: 4},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(peak(b, conform, shape, gigabyte), "MB-at-1GB")
				b.ReportMetric(peak(b, conform, shape, 10*gigabyte), "MB-at-10GB")
			}
		})
	}
}
