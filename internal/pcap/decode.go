package pcap

import (
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/conform/conform/internal/flow"
)

// trailerBytes of a frame's checksum may count toward its length, and not be saved.
const trailerBytes = 4

// route is a packet's sender and receiver.
type route [2]netip.AddrPort

type segment struct {
	seq, ack            uint32
	syn, acks, fin, rst bool
	hasRoom             bool
	data                []byte
	// missing follows the data.
	missing flow.Loss
	at      flow.Moment
}

func firstLayer(link layers.LinkType, data []byte) (first gopacket.LayerType, known bool) {
	const bsdRaw, openBSDRaw = 12, 14
	switch link {
	case layers.LinkTypeEthernet:
		return layers.LayerTypeEthernet, true
	case layers.LinkTypeLinuxSLL:
		return layers.LayerTypeLinuxSLL, true
	case layers.LinkTypeLinuxSLL2:
		return layers.LayerTypeLinuxSLL2, true
	case layers.LinkTypeNull, layers.LinkTypeLoop:
		return layers.LayerTypeLoopback, true
	case layers.LinkTypeRaw, layers.LinkTypeIPv4, layers.LinkTypeIPv6, bsdRaw, openBSDRaw:
		if len(data) > 0 && data[0]>>4 == 6 {
			return layers.LayerTypeIPv6, true
		}
		return layers.LayerTypeIPv4, true
	}
	return 0, false
}

// decoder finds the TCP segment in a packet, through VLAN tags and tunnels, and
// allocates nothing.
type decoder struct {
	byType gopacket.DecodingLayerContainer
	v4     layers.IPv4
	v6     layers.IPv6
	tcp    layers.TCP
}

func newDecoder() *decoder {
	d := &decoder{byType: gopacket.DecodingLayerSparse(nil)}
	for _, layer := range []gopacket.DecodingLayer{
		&layers.Ethernet{}, &layers.Dot1Q{}, &layers.LinuxSLL{}, &layers.LinuxSLL2{}, &layers.Loopback{},
		&d.v4, &d.v6, &layers.IPv6ExtensionSkipper{}, &layers.UDP{}, &layers.VXLAN{}, &layers.GRE{}, &d.tcp,
	} {
		d.byType = d.byType.Put(layer)
	}
	return d
}

// decode passes over what it cannot read, fragments too. That shows later as a gap.
func (d *decoder) decode(next gopacket.LayerType, data []byte, info gopacket.CaptureInfo) (r route, s segment, ok bool) {
	// Not every layer of the library checks its lengths.
	defer func() { ok = recover() == nil && ok }()
	var from, to []byte
	for depth := 0; next != layers.LayerTypeTCP; depth++ {
		const deepest = 16
		layer, known := d.byType.Decoder(next)
		if !known || depth == deepest || next == layers.LayerTypeIPv6Fragment || layer.DecodeFromBytes(data, gopacket.NilDecodeFeedback) != nil {
			return r, s, false
		}
		switch next {
		case layers.LayerTypeIPv4:
			from, to = d.v4.SrcIP, d.v4.DstIP
		case layers.LayerTypeIPv6:
			from, to = d.v6.SrcIP, d.v6.DstIP
		}
		next, data = layer.NextLayerType(), layer.LayerPayload()
	}
	if d.tcp.DecodeFromBytes(data, gopacket.NilDecodeFeedback) != nil {
		return r, s, false
	}
	sender, _ := netip.AddrFromSlice(from)
	receiver, _ := netip.AddrFromSlice(to)
	tcp := &d.tcp
	s = segment{seq: tcp.Seq, ack: tcp.Ack, syn: tcp.SYN, acks: tcp.ACK, fin: tcp.FIN, rst: tcp.RST, hasRoom: tcp.Window > 0, data: tcp.Payload}
	if missing := info.Length - info.CaptureLength; missing > trailerBytes && missing < maxPacketBytes {
		s.missing = flow.Loss{Bytes: missing, Clipped: info.CaptureLength}
	}
	return route{netip.AddrPortFrom(sender, uint16(tcp.SrcPort)), netip.AddrPortFrom(receiver, uint16(tcp.DstPort))}, s, true
}
