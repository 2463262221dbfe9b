package fuzz_test

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/hlv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/natswire"
)

// FuzzMemcachedFrames checks that a stream is cut alike however it arrives,
// that each frame survives encoding, and that no layout's parser panics on it.
func FuzzMemcachedFrames(f *testing.F) {
	markerExtras, markerValue := mcbp.Marker{Start: 1, End: 9}.Encode(nil)
	eventExtras, eventValue := mcbp.SystemEvent{Seqno: 3}.Encode(nil)
	var all []byte
	for _, frame := range []mcbp.Frame{
		{Opcode: memd.CmdHello, Key: []byte("agent"), Value: mcbp.AppendFeatures(nil, memd.FeatureCollections)},
		{Opcode: memd.CmdSet, Extras: mcbp.Store{Flags: 1}.Append(nil), Key: mcbp.AppendKey(nil, 555, "k"), Value: []byte("{}")},
		{Opcode: memd.CmdDcpStreamReq, Extras: mcbp.StreamRequest{End: 9}.Append(nil), Value: []byte(`{"sid":1}`)},
		{Opcode: memd.CmdDcpStreamReq, Magic: mcbp.Response, Value: make([]byte, 16)},
		{Opcode: memd.CmdDcpSnapshotMarker, Extras: markerExtras, Value: markerValue, Framing: mcbp.AppendStreamID(nil, 7)},
		{Opcode: memd.CmdDcpMutation, Extras: mcbp.Mutation{Seqno: 2}.Append(nil), Datatype: mcbp.Snappy, Value: mcbp.Compress([]byte("aaaaaaaa"))},
		{Opcode: memd.CmdDcpDeletion, Extras: make([]byte, 21), Key: []byte("\x00k")},
		{Opcode: memd.CmdDcpEvent, Extras: eventExtras, Key: []byte("name"), Value: eventValue},
		{Opcode: memd.CmdSetMeta, Extras: mcbp.WithMeta{}.Append(nil), Key: []byte("k")},
	} {
		f.Add(frame.Append(nil), uint8(0))
		all = frame.Append(all)
	}
	f.Add(all, uint8(30))

	f.Fuzz(func(t *testing.T, stream []byte, piece uint8) {
		requireOneLine(t, mcbp.Describe(stream))
		whole, wholeErr := splitFrames(stream, len(stream)+1)
		pieces, piecesErr := splitFrames(stream, int(piece)+1)
		if !slices.EqualFunc(whole, pieces, bytes.Equal) || (wholeErr == nil) != (piecesErr == nil) {
			t.Fatalf("whole: %x, %v\nin pieces: %x, %v", whole, wholeErr, pieces, piecesErr)
		}
		if wholeErr != nil && !errors.Is(wholeErr, mcbp.ErrMalformed) {
			t.Fatalf("not ErrMalformed: %v", wholeErr)
		}
		for _, raw := range whole {
			checkFrame(t, raw)
		}
	})
}

func splitFrames(stream []byte, piece int) (frames [][]byte, err error) {
	var splitter mcbp.Splitter
	for chunk := range slices.Chunk(stream, piece) {
		splitter.Feed(chunk)
		for {
			frame, err := splitter.Next()
			if err != nil {
				return frames, err
			}
			if frame == nil {
				break
			}
			frames = append(frames, slices.Clone(frame.Raw))
		}
	}
	return frames, nil
}

func checkFrame(t *testing.T, raw []byte) {
	frame, err := mcbp.Decode(raw)
	if err != nil {
		t.Fatalf("the splitter accepts %x, but Decode says: %v", raw, err)
	}
	if again := frame.Append(nil); !bytes.Equal(again, raw) {
		t.Fatalf("%x is encoded again as %x", raw, again)
	}
	requireOneLine(t, mcbp.Describe(raw))
	_, _ = frame.StreamID()
	_, _, _ = frame.Plain()
	_, _ = mcbp.ParseMarker(frame.Extras, frame.Value)
	_, _ = mcbp.ParseSystemEvent(frame.Extras, frame.Value)
	_, _ = mcbp.ParseLookupSpecs(frame.Value)
	_, _ = mcbp.ParseLookupResults(frame.Value)
	_, _ = mcbp.ParseVBucketSeqnos(frame.Value)
	requireStable(t, frame.Value, mcbp.ParseFailoverLog)
	requireStable(t, frame.Extras, mcbp.ParseStreamRequest)
	requireStable(t, frame.Extras, mcbp.ParseMutation)
	requireStable(t, frame.Extras, mcbp.ParseStore)
	requireStable(t, frame.Extras, mcbp.ParseSeqnoQuery)
	requireStable(t, frame.Extras, mcbp.ParseWithMeta)
	requireStable(t, frame.Extras, mcbp.ParseMeta)
	requireStable(t, frame.Extras, func(extras []byte) (mcbp.Deletion, error) { return mcbp.ParseDeletion(frame.Opcode, extras) })
	if collection, key, err := mcbp.SplitKey(frame.Key); err == nil && !bytes.Equal(mcbp.AppendKey(nil, collection, key), frame.Key) {
		t.Fatalf("key %x is read as collection %d and %x", frame.Key, collection, key)
	}
}

// requireStable checks that whatever a parser accepts means the same once encoded again.
func requireStable[T interface{ Append([]byte) []byte }](t *testing.T, data []byte, parse func([]byte) (T, error)) {
	first, err := parse(data)
	if err != nil {
		return
	}
	if second, err := parse(first.Append(nil)); err != nil || !reflect.DeepEqual(first, second) {
		t.Fatalf("%x is read as %T%+v, and once encoded again as %+v, %v", data, first, first, second, err)
	}
}

func requireOneLine(t *testing.T, text string) {
	if strings.ContainsFunc(text, unicode.IsControl) {
		t.Fatalf("%q holds a control character", text)
	}
}

// FuzzXattrs checks that an accepted value is exactly its attributes and body.
func FuzzXattrs(f *testing.F) {
	f.Add(append(mcbp.AppendXattrs(nil, []mcbp.Xattr{{Key: "_vv", Value: "{}"}, {Key: "user", Value: "1"}}), `{"a":1}`...))
	f.Add([]byte("\x00\x00\x00\x00body"))
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, value []byte) {
		xattrs, body, err := mcbp.ParseValue(mcbp.Xattrs, value)
		if err != nil {
			if !errors.Is(err, mcbp.ErrMalformed) {
				t.Fatalf("not ErrMalformed: %v", err)
			}
			return
		}
		section := mcbp.AppendXattrs(nil, xattrs)
		if len(xattrs) == 0 {
			section = make([]byte, 4)
		}
		if again := slices.Concat(section, body); !bytes.Equal(again, value) {
			t.Fatalf("%q is encoded again as %q", value, again)
		}
	})
}

// FuzzHLV checks that an accepted vector means the same once encoded again.
func FuzzHLV(f *testing.F) {
	f.Add(hlv.Vector{CAS: 5, Current: hlv.Version{Source: "a", CAS: 5}}.Encode())
	f.Add(hlv.Vector{
		CAS:      1 << 60,
		Current:  hlv.Version{Source: "a", CAS: 1 << 60},
		Merged:   []hlv.Version{{Source: "b", CAS: 7}, {Source: "c", CAS: 7}},
		Previous: []hlv.Version{{Source: "d", CAS: 1}, {Source: "e", CAS: 1<<64 - 1}},
	}.Encode())
	f.Fuzz(func(t *testing.T, text []byte) {
		first, err := hlv.Parse(text)
		if err != nil {
			return
		}
		if second, err := hlv.Parse(first.Encode()); err != nil || !reflect.DeepEqual(first, second) {
			t.Fatalf("read as %+v, and once encoded again as %+v, %v", first, second, err)
		}
	})
}

// FuzzNATSLines checks that a stream is cut alike however it arrives, and that
// its operations mean the same once encoded again.
func FuzzNATSLines(f *testing.F) {
	f.Add([]byte("CONNECT {\"verbose\":false}\r\nPING\r\nSUB _INBOX.*  1\r\nsub a.> queue 2\r\nUNSUB 2 5\r\n"), false, uint8(0))
	f.Add([]byte("PUB a reply 2\r\nhi\r\nHPUB a 28 30\r\nNATS/1.0\r\nNats-Msg-Id: x\r\n\r\nhi\r\n"), false, uint8(6))
	f.Add([]byte("INFO {}\r\n+OK\r\nPONG\r\nMSG a 1 $JS.ACK.S.C.1.2.3.4.5 0\r\n\r\n"), true, uint8(2))
	f.Add([]byte("HMSG a 1 16 16\r\nNATS/1.0 503\r\n\r\n\r\n-ERR 'Stale Connection'\r\n"), true, uint8(9))
	f.Fuzz(func(t *testing.T, stream []byte, fromServer bool, piece uint8) {
		requireOneLine(t, natswire.Describe(stream))
		whole, wholeErr := reencodeOps(t, stream, fromServer, len(stream)+1)
		pieces, piecesErr := reencodeOps(t, stream, fromServer, int(piece)+1)
		if !bytes.Equal(whole, pieces) || (wholeErr == nil) != (piecesErr == nil) {
			t.Fatalf("whole: %q, %v\nin pieces: %q, %v", whole, wholeErr, pieces, piecesErr)
		}
		// Encoding adds a CR to a bare LF, which may take a line over the limit.
		again, err := reencodeOps(t, whole, fromServer, len(whole)+1)
		if !errors.Is(err, natswire.ErrLineTooLong) && (err != nil || !bytes.Equal(again, whole)) {
			t.Fatalf("%q is encoded again as %q, %v", whole, again, err)
		}
	})
}

func reencodeOps(t *testing.T, stream []byte, fromServer bool, piece int) (encoded []byte, err error) {
	parser := natswire.Parser{FromServer: fromServer}
	for chunk := range slices.Chunk(stream, piece) {
		parser.Feed(chunk)
		for {
			op, ok, err := parser.Next()
			if err != nil {
				requireOneLine(t, err.Error())
				return encoded, err
			}
			if !ok {
				break
			}
			_, _ = op.Header.Status(), op.Header.Get(natswire.HeaderMsgID)
			if delivery, ok := natswire.ParseDelivery(op.Reply); ok {
				if again, _ := natswire.ParseDelivery(delivery.Subject()); again != delivery {
					t.Fatalf("%q is read as %+v, and once encoded again as %+v", op.Reply, delivery, again)
				}
			}
			encoded = natswire.Append(encoded, op)
		}
	}
	return encoded, nil
}
