package passive_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/passive"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/pcap"
)

// truth is all that may be raised in each capture. A question mark stands for a warning.
var truth = map[string]string{
	"backfill-then-memory": "", "close-stream": "", "cursor-drop-fixed": "", "flow-control": "", "goxdcr-8.0-dcp-consumer": "", "mid-stream": "",
	"rollback":                         "dcp-client/rollback-obeyed?",
	"missed-stream-end":                "dcp/stream-end-arrives?",
	"filtered-ephemeral-rollback-loop": "dcp/no-rollback-loop?",
	"goxdcr-46103282-target-writes":    "xdcr/conflict-reply-handled",
}

func judgeFile(file []byte, options passive.Options) ([]passive.Outcome, pcap.Summary, error) {
	judge := passive.New(options)
	summary, err := pcap.Read(context.Background(), bytes.NewReader(file), nil, judge)
	return judge.Outcomes(), summary, err
}

func outcomesOf(file []byte) []passive.Outcome {
	outcomes, _, err := judgeFile(file, passive.Options{})
	must.Do(err)
	return outcomes
}

// raised names the rules of all findings and warnings, and any failure of the judge's.
func raised(outcomes []passive.Outcome) string {
	var rules []string
	for _, o := range outcomes {
		for _, finding := range o.Findings {
			rules = append(rules, finding.Rule)
		}
		for _, warning := range o.Warnings {
			rules = append(rules, warning.Rule+"?")
		}
		if strings.Contains(o.Reason, "bug in conform") {
			rules = append(rules, o.Reason)
		}
	}
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(rules))), " ")
}

func captured(name string) []byte {
	return must.Get(os.ReadFile(filepath.Join("testdata", name+".pcap")))
}

type packet struct {
	layers.TCP
	at time.Time
}

func packetsOf(name string) (packets []packet) {
	reader := must.Get(pcapgo.NewReader(bytes.NewReader(captured(name))))
	for data, info, err := reader.ReadPacketData(); err == nil; data, info, err = reader.ReadPacketData() {
		tcp := gopacket.NewPacket(data, layers.LayerTypeEthernet, gopacket.NoCopy).Layer(layers.LayerTypeTCP).(*layers.TCP)
		packets = append(packets, packet{*tcp, info.Timestamp})
	}
	return packets
}

// form is one way to save packets.
type form struct {
	link       layers.LinkType
	header     string
	v6, ng, gz bool
	snap       int
}

var plain = form{link: layers.LinkTypeRaw}

func (f form) save(packets []packet) []byte {
	var file bytes.Buffer
	var write func(gopacket.CaptureInfo, []byte) error
	flush := func() error { return nil }
	if f.ng {
		writer := must.Get(pcapgo.NewNgWriter(&file, f.link))
		write, flush = writer.WritePacket, writer.Flush
	} else {
		writer := pcapgo.NewWriterNanos(&file)
		must.Do(writer.WriteFileHeader(1<<18, f.link))
		write = writer.WritePacket
	}
	buffer := gopacket.NewSerializeBuffer()
	for _, p := range packets {
		var ip gopacket.SerializableLayer = &layers.IPv4{Version: 4, Protocol: layers.IPProtocolTCP, SrcIP: net.IP{127, 0, 0, 1}, DstIP: net.IP{127, 0, 0, 1}}
		if f.v6 {
			ip = &layers.IPv6{Version: 6, NextHeader: layers.IPProtocolTCP, SrcIP: net.IPv6loopback, DstIP: net.IPv6loopback}
		}
		must.Do(gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true}, gopacket.Payload(f.header), ip, &p.TCP, gopacket.Payload(p.Payload)))
		data := buffer.Bytes()
		info := gopacket.CaptureInfo{Timestamp: p.at, Length: len(data), CaptureLength: len(data)}
		if f.snap > 0 {
			info.CaptureLength = min(len(data), f.snap)
		}
		must.Do(write(info, data[:info.CaptureLength]))
	}
	if must.Do(flush()); !f.gz {
		return file.Bytes()
	}
	var packed bytes.Buffer
	packer := must.Get(gzip.NewWriterLevel(&packed, gzip.HuffmanOnly))
	must.Get(file.WriteTo(packer))
	must.Do(packer.Close())
	return packed.Bytes()
}

// resegment cuts each payload into pieces of at most a size.
func resegment(packets []packet, size int) (pieces []packet) {
	for _, p := range packets {
		for len(p.Payload) > size {
			piece := p
			piece.Payload, piece.FIN = p.Payload[:size], false
			pieces, p.Payload, p.Seq = append(pieces, piece), p.Payload[size:], p.Seq+uint32(size)
		}
		pieces = append(pieces, p)
	}
	return pieces
}

func TestTheRealCaptures(t *testing.T) {
	for name, want := range truth {
		outcomes := outcomesOf(captured(name))
		if got := raised(outcomes); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
		if !slices.ContainsFunc(outcomes, func(o passive.Outcome) bool { return len(o.Rules) > 0 }) {
			t.Errorf("%s: nothing was judged", name)
		}
		if text := fmt.Sprint(outcomes); strings.Contains(text, "throwaway") || strings.Contains(text, "cvCas") {
			t.Errorf("%s: a password or a value is in %s", name, text)
		}
	}
}

func TestAFindingSaysWhoWhereAndWhen(t *testing.T) {
	warning := outcomesOf(captured("missed-stream-end"))[0].Warnings[0]
	if warning.AtFault != "server 127.0.0.1:23210" || warning.Packet != 65 || warning.Time.IsZero() ||
		!strings.HasPrefix(warning.Message, "vbucket 0: ") || !strings.Contains(warning.Remedy, "MB-31481") {
		t.Errorf("got %+v", warning)
	}
}

func TestWhatCannotBeKnownIsNotPassed(t *testing.T) {
	outcome := outcomesOf(captured("mid-stream"))[0]
	if got := strings.Join(outcome.Rules, " "); got != "dcp/clean-ending dcp/key-once-per-snapshot dcp/marker-order dcp/seqno-order" {
		t.Errorf("judged %s", got)
	}
	for _, rule := range []string{"dcp/flow-control", "dcp/consistent-snapshot", "dcp-client/acks-only-what-was-sent", "dcp-client/uuid-belongs-to-position"} {
		if !slices.ContainsFunc(outcome.NotJudged, func(u conformance.Unjudged) bool { return slices.Contains(u.Rules, rule) }) {
			t.Errorf("%s is not among %v", rule, outcome.NotJudged)
		}
	}
}

func TestEveryFormOfFileGivesTheSameVerdict(t *testing.T) {
	macs, cooked := strings.Repeat("\x02", 12), "\x00\x00\x03\x04\x00\x06"+strings.Repeat("\x00", 8)
	forms := map[string]form{
		"pcapng":           {link: layers.LinkTypeEthernet, header: macs + "\x08\x00", ng: true},
		"gzip":             {link: layers.LinkTypeIPv4, gz: true},
		"gzipped pcapng":   {link: layers.LinkTypeRaw, v6: true, ng: true, gz: true},
		"VLAN":             {link: layers.LinkTypeEthernet, header: macs + "\x81\x00\x00\x07\x86\xdd", v6: true},
		"cooked":           {link: layers.LinkTypeLinuxSLL, header: cooked + "\x08\x00"},
		"cooked, v2":       {link: layers.LinkTypeLinuxSLL2, header: "\x86\xdd\x00\x00\x00\x00\x00\x01\x03\x04\x00\x06" + strings.Repeat("\x00", 8), v6: true},
		"loopback":         {link: layers.LinkTypeNull, header: "\x02\x00\x00\x00"},
		"macOS loopback":   {link: layers.LinkTypeNull, header: "\x1e\x00\x00\x00", v6: true},
		"Npcap loopback":   {link: layers.LinkTypeNull, header: "\x18\x00\x00\x00", v6: true},
		"OpenBSD loopback": {link: layers.LinkTypeLoop, header: "\x00\x00\x00\x02"},
	}
	for _, name := range []string{"filtered-ephemeral-rollback-loop", "goxdcr-46103282-target-writes"} {
		packets := packetsOf(name)
		for formName, f := range forms {
			if got := raised(outcomesOf(f.save(packets))); got != truth[name] {
				t.Errorf("%s as %s: got %q", name, formName, got)
			}
		}
	}
}

func TestDisorderChangesNothing(t *testing.T) {
	for name, want := range truth {
		packets := packetsOf(name)
		whole := outcomesOf(captured(name))
		for seed := range uint64(6) {
			random := rand.New(rand.NewPCG(seed, 0))
			var mixed []packet
			wrap := -packets[random.IntN(len(packets))].Seq
			for _, p := range resegment(packets, 90+random.IntN(1400)) {
				p.Seq, p.Ack = p.Seq+wrap, p.Ack+wrap
				mixed = append(mixed, p)
				// An earlier packet comes again, or the last two change places.
				switch last := len(mixed) - 1; {
				case last < 4 || p.SYN || p.RST || mixed[last-1].SYN:
				case random.IntN(6) == 0:
					mixed = append(mixed, mixed[last-random.IntN(4)])
				case random.IntN(4) == 0:
					mixed[last], mixed[last-1] = mixed[last-1], mixed[last]
				}
			}
			outcomes := outcomesOf(plain.save(mixed))
			same := slices.EqualFunc(outcomes, whole, func(a, b passive.Outcome) bool { return a.Verdict == b.Verdict && slices.Equal(a.Rules, b.Rules) })
			if got := raised(outcomes); got != want || !same {
				t.Errorf("%s, seed %d: got %q, in %+v", name, seed, got, outcomes)
			}
		}
	}
}

func TestNoLossRaisesAFalseAlarm(t *testing.T) {
	for name, want := range truth {
		original := packetsOf(name)
		try := func(how string, packets []packet) {
			if got := raised(outcomesOf(plain.save(packets))); got != "" && got != want {
				t.Errorf("%s, %s: got %q", name, how, got)
			}
		}
		// The long ones are sampled.
		for at := 0; at < len(original); at += 1 + len(original)/40 {
			try(fmt.Sprint("without packet ", at+1), slices.Delete(slices.Clone(original), at, at+1))
			try(fmt.Sprint("from packet ", at+1), original[at:])
			try(fmt.Sprint("up to packet ", at), original[:at])
		}
		try("one direction", slices.DeleteFunc(slices.Clone(original), func(p packet) bool { return p.SrcPort > p.DstPort }))
		try("the other", slices.DeleteFunc(slices.Clone(original), func(p packet) bool { return p.SrcPort < p.DstPort }))
		for seed := range uint64(*lossSeeds) {
			random := rand.New(rand.NewPCG(seed, 1))
			packets, oneIn := resegment(original, 40+random.IntN(1000)), 3+random.IntN(40)
			try(fmt.Sprint("seed ", seed), slices.DeleteFunc(packets[random.IntN(len(packets))*random.IntN(2):], func(packet) bool { return random.IntN(oneIn) == 0 }))
		}
	}
}

var lossSeeds = flag.Int("seeds", 8, "how many random losses each capture gets")

func TestABugIsNamedThroughAGap(t *testing.T) {
	for name, packet := range map[string]int{"missed-stream-end": 51, "filtered-ephemeral-rollback-loop": 35, "goxdcr-46103282-target-writes": 46} {
		outcomes := outcomesOf(plain.save(slices.Delete(packetsOf(name), packet-1, packet)))
		if got := raised(outcomes); got != truth[name] || !strings.Contains(fmt.Sprint(outcomes), "in 1 gap") {
			t.Errorf("%s: got %q, in %+v", name, got, outcomes)
		}
	}
	for name, packet := range map[string]int{"missed-stream-end": 38, "filtered-ephemeral-rollback-loop": 43, "goxdcr-46103282-target-writes": 61} {
		if got := raised(outcomesOf(plain.save(packetsOf(name)[packet-1:]))); got != truth[name] {
			t.Errorf("%s from packet %d: got %q", name, packet, got)
		}
	}
}

func TestAConsumerThatStopsReadingIsNotTheServersFault(t *testing.T) {
	packets := packetsOf("missed-stream-end")
	for i := range packets[65:] {
		if p := &packets[65+i]; p.SrcPort > p.DstPort {
			p.Window = 0
		}
	}
	if got := raised(outcomesOf(plain.save(packets))); got != "" {
		t.Errorf("got %q", got)
	}
}

func TestAShortSnapLengthIsNamed(t *testing.T) {
	for name := range truth {
		for _, snap := range []int{60, 96, 200} {
			outcomes, summary, _ := judgeFile(form{link: layers.LinkTypeRaw, snap: snap}.save(packetsOf(name)), passive.Options{})
			if got := raised(outcomes); summary.Clipped != snap || got != "" && got != truth[name] {
				t.Errorf("%s at %d: got %q and %+v", name, snap, got, summary)
			}
			if name == "flow-control" && snap > 60 && (outcomes[0].Verdict != conformance.Inconclusive || !strings.Contains(outcomes[0].Reason, "snap length")) {
				t.Errorf("%s at %d: got %+v", name, snap, outcomes)
			}
		}
	}
}

func TestABrokenFileIsReadAsFarAsItGoes(t *testing.T) {
	for _, f := range []form{plain, {link: layers.LinkTypeRaw, ng: true}, {link: layers.LinkTypeRaw, gz: true}} {
		file := f.save(packetsOf("flow-control"))
		outcomes, summary, err := judgeFile(file[:len(file)*3/4], passive.Options{})
		if err != nil || !summary.CutOff || outcomes[0].Verdict != conformance.Pass {
			t.Errorf("%+v: %v, %+v, %+v", f, err, summary, outcomes)
		}
	}
	const firstLengthAt = 24 + 8
	file := captured("rollback")
	binary.LittleEndian.PutUint32(file[firstLengthAt:], 1<<31)
	if _, summary, _ := judgeFile(file, passive.Options{}); summary.Damage == nil {
		t.Errorf("got %+v", summary)
	}
}

func FuzzCapture(f *testing.F) {
	packets := packetsOf("filtered-ephemeral-rollback-loop")[21:]
	f.Add(plain.save(packets))
	f.Add(form{link: layers.LinkTypeLinuxSLL, header: strings.Repeat("\x00", 14) + "\x86\xdd", v6: true, ng: true}.save(packets))
	f.Add(plain.save(packetsOf("goxdcr-46103282-target-writes")[35:]))
	f.Fuzz(func(t *testing.T, file []byte) {
		if outcomes, _, _ := judgeFile(file, passive.Options{Deadline: time.Second}); strings.Contains(raised(outcomes), "bug in conform") {
			t.Fatal(raised(outcomes))
		}
	})
}
