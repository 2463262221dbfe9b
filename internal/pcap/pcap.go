// Package pcap reads the TCP connections of a capture, and saves recorded frames
// as one that Wireshark opens.
package pcap

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

// maxBytes bounds a capture. It ends before the first frame that does not fit.
const maxBytes = 64 << 20

const (
	segmentBytes    = 16 << 10
	packetOverhead  = 16 + 20 + 20 // record, IP and TCP headers
	windowBytes     = 1<<16 - 1
	firstClientPort = 49152
	clientPorts     = 1<<16 - firstClientPort

	clientNetwork, serverNetwork = 1, 2
)

// Frame is one message between two named parties.
type Frame struct {
	Client, Server string
	FromServer     bool
	Bytes          []byte
	// Connection tells apart those that two parties have at the same time.
	Connection int
}

// Writer streams one capture. The payloads are real; addresses, handshakes and segment
// boundaries are made up. It is not safe for concurrent use.
type Writer struct {
	buffered *bufio.Writer
	file     *pcapgo.Writer
	scratch  gopacket.SerializeBuffer
	port     uint16

	clients, servers []string
	conversations    map[parties]*conversation
	opened           int

	now       time.Time
	room      int
	truncated bool
	err       error
}

type parties struct {
	client, server string
	connection     int
}

type conversation struct {
	client, server endpoint
	greeted        bool
}

// greets reports whether a frame is the first of a connection: a HELLO, or a NATS server's INFO.
// A later INFO on the same connection only parts it in two.
func greets(frame Frame) bool {
	return bytes.HasPrefix(frame.Bytes, []byte(map[bool]string{false: "\x80\x1f", true: "INFO "}[frame.FromServer]))
}

type endpoint struct {
	address net.IP
	port    layers.TCPPort
	sent    uint32
}

// NewWriter starts a capture whose servers listen on the port by which
// Wireshark knows the protocol. In order of appearance, clients are 10.1.0.1,
// 10.1.0.2 and so on, and servers 10.2.0.1 onwards.
func NewWriter(out io.Writer, port uint16) *Writer {
	w := &Writer{
		buffered:      bufio.NewWriter(out),
		scratch:       gopacket.NewSerializeBuffer(),
		port:          port,
		conversations: map[parties]*conversation{},
		room:          maxBytes,
	}
	w.file = pcapgo.NewWriter(w.buffered)
	w.err = w.file.WriteFileHeader(windowBytes, layers.LinkTypeRaw)
	return w
}

// Record adds a frame. An error is kept for Flush.
func (w *Writer) Record(frame Frame, at time.Time) {
	w.now = at
	// Each segment is acknowledged, and the frame may need a handshake.
	packets := 2*(len(frame.Bytes)/segmentBytes+1) + 4
	if w.truncated = w.truncated || len(frame.Bytes)+packets*packetOverhead > w.room; w.truncated {
		return
	}
	talk := w.conversation(parties{frame.Client, frame.Server, frame.Connection}, greets(frame))
	from, to := &talk.client, &talk.server
	if frame.FromServer {
		from, to = to, from
	}
	for segment := range slices.Chunk(frame.Bytes, segmentBytes) {
		w.send(from, to, layers.TCP{ACK: true, PSH: true}, segment)
		// Without this, Wireshark warns of a full window in a one-way stream.
		if before := from.sent - uint32(len(segment)); before/segmentBytes != from.sent/segmentBytes {
			w.send(to, from, layers.TCP{ACK: true}, nil)
		}
	}
}

// Flush writes what is buffered, and returns the first error of the capture.
func (w *Writer) Flush() error {
	if w.err != nil {
		return w.err
	}
	return w.buffered.Flush()
}

func (w *Writer) conversation(between parties, greeting bool) *conversation {
	talk, ok := w.conversations[between]
	if ok && (!greeting || !talk.greeted) {
		talk.greeted = talk.greeted || greeting
		return talk
	}
	if ok {
		w.send(&talk.client, &talk.server, layers.TCP{RST: true, ACK: true}, nil)
	}
	talk = &conversation{
		greeted: greeting,
		client: endpoint{
			address: address(clientNetwork, &w.clients, between.client),
			port:    layers.TCPPort(firstClientPort + w.opened%clientPorts),
		},
		server: endpoint{address: address(serverNetwork, &w.servers, between.server), port: layers.TCPPort(w.port)},
	}
	w.conversations[between], w.opened = talk, w.opened+1
	w.send(&talk.client, &talk.server, layers.TCP{SYN: true}, nil)
	w.send(&talk.server, &talk.client, layers.TCP{SYN: true, ACK: true}, nil)
	w.send(&talk.client, &talk.server, layers.TCP{ACK: true}, nil)
	return talk
}

func address(network byte, seen *[]string, name string) net.IP {
	if !slices.Contains(*seen, name) {
		*seen = append(*seen, name)
	}
	host := slices.Index(*seen, name) + 1
	return net.IP{10, network, byte(host >> 8), byte(host)}
}

func (w *Writer) send(from, to *endpoint, tcp layers.TCP, payload []byte) {
	if w.err != nil {
		return
	}
	ip := layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolTCP, SrcIP: from.address, DstIP: to.address}
	tcp.SrcPort, tcp.DstPort, tcp.Window = from.port, to.port, windowBytes
	tcp.Seq, tcp.Ack = from.sent, to.sent
	if from.sent += uint32(len(payload)); tcp.SYN {
		from.sent++
	}
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	w.err = errors.Join(
		tcp.SetNetworkLayerForChecksum(&ip),
		gopacket.SerializeLayers(w.scratch, options, &ip, &tcp, gopacket.Payload(payload)),
	)
	if w.err != nil {
		return
	}
	packet := w.scratch.Bytes()
	w.room -= packetOverhead + len(payload)
	w.err = w.file.WritePacket(gopacket.CaptureInfo{Timestamp: w.now, CaptureLength: len(packet), Length: len(packet)}, packet)
}
