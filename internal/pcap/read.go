package pcap

import (
	"bufio"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/conform/conform/internal/flow"
)

const (
	readBufferBytes = 256 << 10
	// maxPacketBytes keeps a damaged length from being believed.
	maxPacketBytes = 16 << 20
)

// ErrNotCapture says that a file does not start as a capture does.
var ErrNotCapture = errors.New("this is not a pcap or pcapng capture")

// Summary is what reading a capture showed of the file itself.
type Summary struct {
	Packets int
	// Clipped is the snap length, if that cut any packet short.
	Clipped int
	// Unreadable names a link type whose packets were passed over, if any.
	Unreadable string
	// CutOff says that the file ends inside a packet. Damage is any other reason
	// why the rest could not be read.
	CutOff bool
	Damage error
}

// Read shows the TCP connections of a pcap or pcapng file, gzipped or not, to an
// observer. Given ports, it shows only the connections that have one of them.
func Read(ctx context.Context, file io.Reader, ports []uint16, to flow.Observer) (Summary, error) {
	source, err := open(file)
	if err != nil {
		return Summary{}, err
	}
	var summary Summary
	decoder, connections := newDecoder(), newAssembler(ports, to)
	defer connections.finish()
	for ctx.Err() == nil {
		data, info, link, err := source.next()
		switch {
		// The pcap reader gives io.EOF for a header with no packet behind it, too.
		case errors.Is(err, io.EOF) && info.CaptureLength == 0:
			return summary, nil
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			summary.CutOff = true
			return summary, nil
		case err != nil:
			summary.Damage = err
			return summary, nil
		}
		summary.Packets++
		if info.CaptureLength < info.Length-trailerBytes {
			summary.Clipped = info.CaptureLength
		}
		first, known := firstLayer(link, data)
		if !known {
			summary.Unreadable = fmt.Sprintf("%d (%v)", link, link)
		} else if key, s, ok := decoder.decode(first, data, info); ok {
			s.at = flow.Moment{Time: info.Timestamp, Packet: summary.Packets}
			connections.add(key, &s)
		}
	}
	return summary, context.Cause(ctx)
}

// source is either of gopacket's readers.
type source struct {
	limit   io.LimitedReader
	classic *pcapgo.Reader
	ng      *pcapgo.NgReader
}

func open(file io.Reader) (*source, error) {
	buffered := bufio.NewReaderSize(file, readBufferBytes)
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		unpacker, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, ErrNotCapture
		}
		buffered = bufio.NewReaderSize(unpacker, readBufferBytes)
	}
	magic, err := buffered.Peek(4)
	if err != nil {
		return nil, ErrNotCapture
	}
	s := &source{limit: io.LimitedReader{R: buffered, N: maxPacketBytes}}
	switch binary.BigEndian.Uint32(magic) {
	case 0x0a0d0d0a:
		s.ng, err = pcapgo.NewNgReader(&s.limit, pcapgo.NgReaderOptions{WantMixedLinkType: true})
	case 0xa1b2c3d4, 0xd4c3b2a1, 0xa1b23c4d, 0x4d3cb2a1:
		if s.classic, err = pcapgo.NewReader(&s.limit); err == nil {
			// Programs write packets longer than the snap length that they declare.
			s.classic.SetSnaplen(1 << 20)
		}
	case 0x28b52ffd, 0x04224d18, 0xfd377a58, 0x504b0304, 0x425a6839:
		return nil, errors.New("this is packed with zstd, lz4, xz, zip or bzip2; unpack it first, since only gzip is read")
	default:
		return nil, ErrNotCapture
	}
	if err != nil {
		return nil, fmt.Errorf("the capture's header is damaged: %w", err)
	}
	return s, nil
}

func (s *source) next() (data []byte, info gopacket.CaptureInfo, link layers.LinkType, err error) {
	// The library divides by a time resolution that it has not checked.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	if s.limit.N = maxPacketBytes; s.classic != nil {
		data, info, err = s.classic.ZeroCopyReadPacketData()
		return data, info, s.classic.LinkType(), err
	}
	if data, info, err = s.ng.ZeroCopyReadPacketData(); err == nil {
		link, _ = info.AncillaryData[0].(layers.LinkType)
	} else if s.limit.N == 0 {
		err = fmt.Errorf("a block is longer than %d MiB", maxPacketBytes>>20)
	}
	return data, info, link, err
}
