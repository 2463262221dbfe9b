package reference

import (
	"bytes"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/pcap"
	"github.com/conform/conform/internal/testtool"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/inprocess"
)

const couchbasePort = 11210

// capture is a pcap file, and the codec's reading of each frame in it.
type capture struct {
	file   bytes.Buffer
	writer *pcap.Writer
	frames []*mcbp.Frame
}

func (c *capture) record(frame conformance.Frame) {
	c.writer.Record(pcap.Frame(frame), time.Now())
	decoded := must.Get(mcbp.Decode(frame.Bytes))
	c.frames = append(c.frames, decoded.Clone())
}

func (c *capture) Sent(client, server string, frame []byte) {
	c.record(conformance.Frame{Client: client, Server: server, Bytes: frame})
}

func (c *capture) Received(client, server string, frame []byte) {
	c.record(conformance.Frame{Client: client, Server: server, FromServer: true, Bytes: frame})
}

func (c *capture) bootstrap(t *testing.T) {
	server := serve(t, Options{})
	client := kv.New(dial(t, server.KVAddresses[0]), kv.Options{Clock: wire.RealTime{}, Timeout: patience, Recorder: c})
	must.Do(client.Open(t.Context(), kv.Login{Username: server.Username, Password: server.Password, Bucket: "default"}))
	must.Get(client.Do(t.Context(), mcbp.Frame{Opcode: memd.CmdGetErrorMap, Value: []byte{0, 2}}))
	must.Get(client.Do(t.Context(), mcbp.Frame{Opcode: memd.CmdGetClusterConfig}))
}

// suite records the start of every DCP and XDCR scenario.
func (c *capture) suite(t *testing.T) {
	const bytesPerScenario = 32 << 10
	reference := must.Get(inprocess.New(inprocess.Options{}))
	for _, scenario := range must.Get(fixtures.Scenarios()) {
		if name := scenario.Protocol.Name; name != "dcp" && name != "xdcr" {
			continue
		}
		recorded := 0
		history := conformance.NewHistory(scenario, func(frame conformance.Frame) {
			if recorded += len(frame.Bytes); recorded < bytesPerScenario {
				frame.Client += scenario.Name
				c.record(frame)
			}
		})
		must.Do(reference.Play(t.Context(), []*target.Trial{{Scenario: scenario, History: history}}))
	}
}

// dissected returns what tshark should show of a frame, by field.
func dissected(f *mcbp.Frame) map[string]any {
	fields := map[string]any{"_ws.malformed": "", "couchbase.opcode": fmt.Sprintf("0x%02x", uint8(f.Opcode))}
	if f.Magic.IsResponse() {
		fields["couchbase.status"] = fmt.Sprintf("0x%04x", uint16(f.Status))
		if f.Opcode == memd.CmdGetMeta && f.Status != memd.StatusSuccess {
			// Wireshark 4.0 looks for the metadata even in a refusal, which has none.
			delete(fields, "_ws.malformed")
		}
		return fields
	}
	const seqno = "couchbase.extras.by_seqno"
	switch f.Opcode {
	case memd.CmdDcpMutation:
		fields[seqno] = must.Get(mcbp.ParseMutation(f.Extras)).Seqno
	case memd.CmdDcpDeletion, memd.CmdDcpExpiration:
		fields[seqno] = must.Get(mcbp.ParseDeletion(f.Opcode, f.Extras)).Seqno
	case memd.CmdDcpEvent:
		fields[seqno] = must.Get(mcbp.ParseSystemEvent(f.Extras, f.Value)).Seqno
	case memd.CmdDcpSeqNoAdvanced:
		fields[seqno] = must.Get(mcbp.ParseUint64(f.Extras))
	case memd.CmdDcpStreamReq:
		request := must.Get(mcbp.ParseStreamRequest(f.Extras))
		fields["couchbase.extras.start_seqno"], fields["couchbase.extras.end_seqno"] = request.Start, request.End
	case memd.CmdDcpSnapshotMarker:
		marker := must.Get(mcbp.ParseMarker(f.Extras, f.Value))
		fields["couchbase.extras.start_seqno"], fields["couchbase.extras.end_seqno"] = marker.Start, marker.End
		if marker.Version == mcbp.MarkerV22 {
			// Wireshark 4.0 is older than this layout, and gives up at its new fields.
			delete(fields, "_ws.malformed")
		}
	}
	if both := mcbp.Snappy | mcbp.Xattrs; f.Datatype&both == both {
		// Wireshark 4.0 looks for the xattrs without unpacking the value.
		delete(fields, "_ws.malformed")
	}
	// Wireshark shows no whole key that starts with a byte which is no character.
	if collection, key, err := mcbp.SplitKey(f.Key); err == nil && (f.Key[0] < ' ' || f.Key[0] > '~') {
		// It ends a string at a zero byte, and replaces one that is no character.
		shown, _, _ := strings.Cut(string([]rune(string(key))), "\x00")
		fields["couchbase.key.collection_id"], fields["couchbase.key.logical_key"] = fmt.Sprintf("0x%08x", collection), shown
	} else {
		fields["couchbase.key"] = string(f.Key)
	}
	return fields
}

var tsharkFields = []string{
	"_ws.malformed", "couchbase.opcode", "couchbase.status", "couchbase.extras.by_seqno", "couchbase.extras.start_seqno",
	"couchbase.extras.end_seqno", "couchbase.key", "couchbase.key.collection_id", "couchbase.key.logical_key",
}

func TestTsharkAgreesWithTheCodec(t *testing.T) {
	tshark := exec.Command(testtool.Find(t, "tshark"), "-n", "-r", "-", "-Y", "couchbase || _ws.malformed", "-T", "fields", "-E", "occurrence=f")
	for _, field := range tsharkFields {
		tshark.Args = append(tshark.Args, "-e", field)
	}
	c := &capture{}
	c.writer = pcap.NewWriter(&c.file, couchbasePort)
	c.bootstrap(t)
	c.suite(t)
	must.Do(c.writer.Flush())
	tshark.Stdin = &c.file
	rows := strings.Split(strings.TrimSuffix(string(must.Get(tshark.Output())), "\n"), "\n")
	if len(rows) != len(c.frames) {
		t.Fatalf("tshark found %d frames of %d", len(rows), len(c.frames))
	}
	seen, disputed := map[memd.CmdCode]bool{}, map[memd.CmdCode]bool{}
	for i, frame := range c.frames {
		seen[frame.Opcode] = true
		want := dissected(frame)
		for column, shown := range strings.Split(rows[i], "\t") {
			if value, ok := want[tsharkFields[column]]; ok && fmt.Sprint(value) != shown && !disputed[frame.Opcode] {
				disputed[frame.Opcode] = true
				t.Errorf("%s: tshark has %s=%q, want %v", mcbp.Describe(frame.Raw), tsharkFields[column], shown, value)
			}
		}
	}
	for _, opcode := range []memd.CmdCode{
		memd.CmdDcpSnapshotMarker, memd.CmdDcpMutation, memd.CmdDcpDeletion, memd.CmdDcpExpiration, memd.CmdDcpEvent,
		memd.CmdDcpSeqNoAdvanced, memd.CmdDcpOsoSnapshot, memd.CmdDcpStreamEnd, memd.CmdDcpNoop, memd.CmdDcpBufferAck,
	} {
		if !seen[opcode] {
			t.Errorf("the capture has no %s", mcbp.OpcodeName(opcode))
		}
	}
	t.Logf("%d frames with %d opcodes", len(rows), len(seen))
}
