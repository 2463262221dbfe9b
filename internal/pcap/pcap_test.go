package pcap

import (
	"bytes"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/conform/conform/internal/testtool"
)

const couchbasePort = 11210

// memcached builds a frame that has only a value.
func memcached(magic, opcode byte, valueBytes int) []byte {
	frame := make([]byte, 24+valueBytes)
	copy(frame, []byte{0: magic, 1: opcode, 9: byte(valueBytes >> 16), 10: byte(valueBytes >> 8), 11: byte(valueBytes)})
	return frame
}

var (
	ping = memcached(0x80, 0x0a, 0)
	pong = memcached(0x81, 0x0a, 0)
	big  = memcached(0x81, 0x0b, 200_000)
)

func capture(t *testing.T) *bytes.Buffer {
	var file bytes.Buffer
	w := NewWriter(&file, couchbasePort)
	w.Record(Frame{Client: "a", Server: "n1", Bytes: ping}, time.Now())
	w.Record(Frame{Client: "a", Server: "n2", Bytes: ping}, time.Now())
	w.Record(Frame{Client: "a", Server: "n1", FromServer: true, Bytes: big}, time.Now())
	w.Record(Frame{Client: "a", Server: "n1", FromServer: true, Bytes: pong}, time.Now())
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	return &file
}

func TestEachPairHasItsOwnStreams(t *testing.T) {
	reader, err := pcapgo.NewReader(capture(t))
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	for packet := range gopacket.NewPacketSource(reader, reader.LinkType()).Packets() {
		if payload := packet.Layer(layers.LayerTypeTCP).LayerPayload(); len(payload) > 0 {
			got[fmt.Sprint(packet.NetworkLayer().NetworkFlow())] += string(payload)
		}
	}
	want := map[string]string{
		"10.1.0.1->10.2.0.1": string(ping),
		"10.1.0.1->10.2.0.2": string(ping),
		"10.2.0.1->10.1.0.1": string(slices.Concat(big, pong)),
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestWiresharkReassemblesEveryFrameWithoutComplaint(t *testing.T) {
	tshark := exec.Command(testtool.Find(t, "tshark"), "-n", "-r", "-",
		"-o", "tcp.check_checksum:TRUE", "-o", "ip.check_checksum:TRUE",
		"-Y", "couchbase || tcp.analysis.flags || tcp.checksum.status == 0 || ip.checksum.status == 0",
		"-T", "fields", "-E", "separator=:", "-e", "tcp.stream", "-e", "couchbase.total_bodylength")
	tshark.Stdin = capture(t)
	out, err := tshark.Output()
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]string{"0:0", "1:0", "0:200000", "0:0"}, strings.Fields(string(out))); diff != "" {
		t.Error(diff)
	}
}

func TestACaptureEndsAtItsBound(t *testing.T) {
	const room = 300_000
	var file bytes.Buffer
	w := NewWriter(&file, couchbasePort)
	w.room = room
	for range 3 {
		w.Record(Frame{Bytes: big}, time.Now())
	}
	full := w.room
	w.Record(Frame{Bytes: ping}, time.Now())
	if err := w.Flush(); err != nil || !w.truncated || w.room != full || file.Len() < len(big) || file.Len() > room {
		t.Errorf("%d bytes, truncated %t, room went from %d to %d, error %v", file.Len(), w.truncated, full, w.room, err)
	}
}

func TestFlushReportsAFailedWrite(t *testing.T) {
	reader, closed := io.Pipe()
	_ = reader.Close()
	w := NewWriter(closed, couchbasePort)
	w.Record(Frame{Bytes: big}, time.Now())
	if err := w.Flush(); err == nil || !strings.Contains(err.Error(), io.ErrClosedPipe.Error()) {
		t.Errorf("got %v", err)
	}
}
