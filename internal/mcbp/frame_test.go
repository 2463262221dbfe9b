package mcbp

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/couchbase/gocbcore/v10/memd"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/conform/conform/internal/must"
)

// unhex ignores spaces, which part the fields.
func unhex(digits string) []byte {
	return must.Get(hex.DecodeString(strings.ReplaceAll(digits, " ", "")))
}

func sameBytes(t *testing.T, got []byte, want string) {
	t.Helper()
	if !bytes.Equal(got, unhex(want)) {
		t.Errorf("got %x, want %s", got, want)
	}
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.IgnoreFields(Frame{}, "Raw")); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func refuses(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, ErrMalformed) {
		t.Errorf("%s: got %v, want ErrMalformed", what, err)
	}
}

func errorOf[T any](_ T, err error) error { return err }

var sampleFrames = []struct {
	frame Frame
	hex   string
}{
	{
		Frame{Magic: Request, Opcode: memd.CmdSet, Datatype: JSON, VBucket: 1023, Opaque: 7, CAS: 9, Extras: []byte{1}, Key: []byte("ab"), Value: []byte("{}")},
		"80 01 0002 01 01 03ff 00000005 00000007 0000000000000009 01 6162 7b7d",
	},
	{
		Frame{Magic: Response, Opcode: memd.CmdDcpStreamReq, Status: memd.StatusRollback, Value: Uint64(5)},
		"81 53 0000 00 00 0023 00000008 00000000 0000000000000000 0000000000000005",
	},
	{
		Frame{Magic: FlexibleRequest, Opcode: memd.CmdDcpDeletion, Framing: AppendStreamID(nil, 0x0102), Key: []byte("k")},
		"08 58 03 01 00 00 0000 00000004 00000000 0000000000000000 220102 6b",
	},
	{
		Frame{Magic: FlexibleResponse, Opcode: memd.CmdGet, Status: memd.StatusKeyNotFound, Framing: unhex("020005")},
		"18 00 03 00 00 00 0001 00000003 00000000 0000000000000000 020005",
	},
	{Frame{Magic: ServerRequest, Opcode: 1}, "82 01 0000 00 00 0000 00000000 00000000 0000000000000000"},
	{Frame{Magic: ServerResponse, Opcode: 1, Status: 4}, "83 01 0000 00 00 0004 00000000 00000000 0000000000000000"},
}

func TestFrameLayouts(t *testing.T) {
	for _, sample := range sampleFrames {
		sameBytes(t, sample.frame.Append(nil), sample.hex)
		same(t, must.Get(Decode(unhex(sample.hex))), sample.frame)
		same(t, *sample.frame.Clone(), sample.frame)
	}
}

func TestBadHeaders(t *testing.T) {
	const rest = " 00000000 0000000000000000"
	for name, digits := range map[string]string{
		"short":                      "80 00",
		"unknown magic":              "84 00 0000 00 00 0000 00000000" + rest,
		"body missing":               "80 00 0000 00 00 0000 00000001" + rest,
		"bytes left over":            "80 00 0000 00 00 0000 00000000" + rest + " 00",
		"body of 4 GiB":              "80 00 0000 00 00 0000 ffffffff" + rest,
		"key longer than the body":   "80 00 0002 00 00 0000 00000001" + rest + " 00",
		"framing, extras and no key": "08 00 01 01 01 00 0000 00000002" + rest + " 0000",
	} {
		refuses(t, name, errorOf(Decode(unhex(digits))))
	}
}

func TestReaderTakesAnySplit(t *testing.T) {
	frames := []Frame{{Magic: Request, Value: bytes.Repeat([]byte("v"), 3*firstBufferBytes)}}
	for _, sample := range sampleFrames {
		frames = append(frames, sample.frame)
	}
	var stream []byte
	for _, frame := range frames {
		stream = frame.Append(stream)
	}
	for _, split := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
		reader := NewReader(split(bytes.NewReader(stream)))
		for _, want := range frames {
			same(t, *must.Get(reader.Next()), want)
		}
		if err := errorOf(reader.Next()); !errors.Is(err, io.EOF) {
			t.Errorf("at the end: %v", err)
		}
	}
	var splitter Splitter
	var found []Frame
	for piece := range slices.Chunk(stream, 7) {
		splitter.Feed(piece)
		for frame := must.Get(splitter.Next()); frame != nil; frame = must.Get(splitter.Next()) {
			found = append(found, *frame.Clone())
		}
	}
	same(t, found, frames)
}

// timeoutOnce times out, and then has no more to give.
type timeoutOnce struct{ done bool }

func (r *timeoutOnce) Read([]byte) (int, error) {
	if r.done {
		return 0, io.EOF
	}
	r.done = true
	return 0, os.ErrDeadlineExceeded
}

func TestReaderCarriesOnAfterATimeout(t *testing.T) {
	raw := unhex(sampleFrames[0].hex)
	reader := NewReader(io.MultiReader(bytes.NewReader(raw[:26]), &timeoutOnce{}, bytes.NewReader(raw[26:])))
	if err := errorOf(reader.Next()); !errors.Is(err, os.ErrDeadlineExceeded) || reader.Ready() {
		t.Fatalf("got %v", err)
	}
	same(t, *must.Get(reader.Next()), sampleFrames[0].frame)
}

func TestClaimedLengthCostsNoMemory(t *testing.T) {
	header := unhex("80 01 0000 00 00 0000 01400000 00000000 0000000000000000")
	reader := NewReader(bytes.NewReader(header))
	if err := errorOf(reader.Next()); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
	if held := cap(reader.split.buffer); held > firstBufferBytes {
		t.Errorf("a header that claims 20 MiB took %d bytes", held)
	}
	header[8] = 0xff
	refuses(t, "an oversized frame", errorOf(NewReader(bytes.NewReader(header)).Next()))
}

func TestFramingExtras(t *testing.T) {
	long := bytes.Repeat([]byte{9}, 17)
	framing := AppendStreamID(AppendFraming(nil, 16, long), 513)
	sameBytes(t, framing, "ff 01 02"+hex.EncodeToString(long)+"22 0201")
	same(t, must.Get((&Frame{Framing: framing}).StreamID()), 513)
	same(t, must.Get((&Frame{Framing: AppendStreamID(nil, 0)}).StreamID()), 0)
	for _, bad := range []string{"f0", "ff 00", "22 01", "21 01", "23 010203"} {
		refuses(t, bad, errorOf((&Frame{Framing: unhex(bad)}).StreamID()))
	}
}

func TestDescribe(t *testing.T) {
	marker, _ := Marker{Start: 1, End: 9, Flags: MarkerDisk | MarkerCheckpoint}.Encode(nil)
	for want, frame := range map[string]Frame{
		"MARKER vb=3 1..9 disk checkpoint opaque=0":      {Opcode: memd.CmdDcpSnapshotMarker, VBucket: 3, Extras: marker},
		"STREAM_END vb=0 sid=2 reason=rollback opaque=0": {Opcode: memd.CmdDcpStreamEnd, Framing: AppendStreamID(nil, 2), Extras: Uint32(StreamEndRollback)},
		"STREAM_END vb=0 extras=06 (malformed) opaque=0": {Opcode: memd.CmdDcpStreamEnd, Extras: []byte{6}},
		"STREAM_REQUEST -> rollback to=5 opaque=0":       sampleFrames[1].frame,
		"SASL_AUTH opaque=0":                             {Opcode: memd.CmdSASLAuth, Key: []byte("PLAIN"), Value: []byte("secret")},
		"STREAM_REQUEST vb=0 start=2 end=none snapshot=1..3 uuid=ab opaque=0": {
			Opcode: memd.CmdDcpStreamReq, Extras: StreamRequest{Start: 2, End: NoEnd, UUID: 0xab, SnapStart: 1, SnapEnd: 3}.Append(nil),
		},
		"MUTATION vb=0 seqno=4 rev=2 collection=8 key=k value=6B opaque=0": {
			Opcode: memd.CmdDcpMutation, Extras: Mutation{Seqno: 4, Rev: 2}.Append(nil), Key: AppendKey(nil, 8, "k"), Value: []byte("secret"),
		},
	} {
		same(t, Describe(frame.Append(nil)), want)
	}
}

func TestDescribeTakesAnyOpcodeAndLength(t *testing.T) {
	for opcode := range 256 {
		for _, magic := range []Magic{Request, Response} {
			frame := Frame{Magic: magic, Opcode: memd.CmdCode(opcode), Extras: make([]byte, 13), Key: []byte("a\x1b\n"), Value: []byte("\x1b[0m")}
			raw := frame.Append(nil)
			for length := range len(raw) + 1 {
				if line := Describe(raw[:length]); line == "" || strings.ContainsAny(line, "\x1b\n") {
					t.Fatalf("%x is described as %q", raw[:length], line)
				}
			}
		}
	}
}

func TestRedactedDropsOnlyCredentials(t *testing.T) {
	for opcode, kept := range map[memd.CmdCode]bool{memd.CmdSASLAuth: false, memd.CmdSASLStep: false, memd.CmdSet: true} {
		frame := (&Frame{Opcode: opcode, Key: []byte("k"), Value: []byte("secret")}).Clone()
		same(t, string(must.Get(Decode(frame.Redacted())).Value) == "secret", kept)
	}
}
