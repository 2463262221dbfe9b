package mcbp

import (
	"bytes"
	"slices"
	"testing"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/must"
)

// n returns a small number as a 64-bit field.
func n(digits string) string { return " 00000000000000" + digits + " " }

// layout checks a value against its bytes both ways, and that other lengths are
// refused.
func layout[T interface{ Append([]byte) []byte }](t *testing.T, value T, parse func([]byte) (T, error), digits string) {
	t.Helper()
	raw := unhex(digits)
	sameBytes(t, value.Append(nil), digits)
	same(t, must.Get(parse(raw)), value)
	refuses(t, "a byte more than "+digits, errorOf(parse(append(raw, 0))))
	refuses(t, "half of "+digits, errorOf(parse(raw[:len(raw)/2-1])))
}

func TestExtras(t *testing.T) {
	deletion := func(opcode memd.CmdCode) func([]byte) (Deletion, error) {
		return func(extras []byte) (Deletion, error) { return ParseDeletion(opcode, extras) }
	}
	layout(t, StreamRequest{0x80, 1, 2, 3, 4, 5}, ParseStreamRequest, "00000080 00000000"+n("01")+n("02")+n("03")+n("04")+n("05"))
	layout(t, FailoverLog{{1, 2}, {3, 4}}, ParseFailoverLog, n("01")+n("02")+n("03")+n("04"))
	layout(t, Mutation{1, 2, 3, 4, 5, 6, 7}, ParseMutation, n("01")+n("02")+"00000003 00000004 00000005 0006 07")
	layout(t, Deletion{DeletionV1, 1, 2, 0, 4}, deletion(memd.CmdDcpDeletion), n("01")+n("02")+"0004")
	layout(t, Deletion{DeletionV2, 1, 2, 3, 4}, deletion(memd.CmdDcpDeletion), n("01")+n("02")+"00000003 04")
	layout(t, Deletion{Expiration, 1, 2, 3, 0}, deletion(memd.CmdDcpExpiration), n("01")+n("02")+"00000003")
	layout(t, Store{1, 2}, ParseStore, "00000001 00000002")
	layout(t, Token{1, 2}, ParseToken, n("01")+n("02"))
	sameBytes(t, ResolvedCollection{1, 2}.Append(nil), n("01")+"00000002")
	layout(t, SeqnoQuery{State: 1}, ParseSeqnoQuery, "00000001")
	layout(t, SeqnoQuery{HasCollection: true, Collection: 9}, ParseSeqnoQuery, "00000000 00000009")
	layout(t, WithMeta{1, 2, 3, 4, 0, 0}, ParseWithMeta, "00000001 00000002"+n("03")+n("04"))
	layout(t, WithMeta{1, 2, 3, 4, 5, 6}, ParseWithMeta, "00000001 00000002"+n("03")+n("04")+"00000005 0006")
	layout(t, Meta{true, 2, 3, 4, true, JSON}, ParseMeta, "00000001 00000002 00000003"+n("04")+"01")
}

func TestMarkers(t *testing.T) {
	common := n("01") + n("02") + "00000006"
	for _, c := range []struct {
		marker        Marker
		extras, value string
	}{
		{Marker{MarkerV1, 1, 2, 6, 0, 0, 0, 0}, common, ""},
		{Marker{MarkerV20, 1, 2, 6, 3, 4, 0, 0}, "00", common + n("03") + n("04")},
		{Marker{MarkerV22, 1, 2, 6, 3, 4, 5, 7}, "02", common + n("03") + n("04") + n("05") + n("07")},
	} {
		extras, value := c.marker.Encode(nil)
		sameBytes(t, extras, c.extras)
		sameBytes(t, value, c.value)
		same(t, must.Get(ParseMarker(extras, value)), c.marker)
		refuses(t, "a longer value", errorOf(ParseMarker(extras, append(value, 0))))
	}
}

func TestSystemEvents(t *testing.T) {
	for _, c := range []struct {
		event         SystemEvent
		extras, value string
	}{
		{SystemEvent{1, memd.StreamEventCollectionCreate, 0, 2, 3, 4, 0, ""}, "00000000 00", "00000003 00000004"},
		{SystemEvent{1, memd.StreamEventCollectionCreate, 1, 2, 3, 4, 5, ""}, "00000000 01", "00000003 00000004 00000005"},
		{SystemEvent{1, memd.StreamEventCollectionDelete, 0, 2, 3, 4, 0, ""}, "00000001 00", "00000003 00000004"},
		{SystemEvent{1, memd.StreamEventScopeCreate, 0, 2, 3, 0, 0, ""}, "00000003 00", "00000003"},
		{SystemEvent{1, memd.StreamEventScopeDelete, 0, 2, 3, 0, 0, ""}, "00000004 00", "00000003"},
	} {
		extras, value := c.event.Encode(nil)
		sameBytes(t, extras, n("01")+c.extras)
		sameBytes(t, value, n("02")+c.value)
		same(t, must.Get(ParseSystemEvent(extras, value)), c.event)
		refuses(t, "a shorter value", errorOf(ParseSystemEvent(extras, value[1:])))

		c.event.Version = FlatVersion
		if c.event.describesCollection() || c.event.Event == memd.StreamEventScopeCreate {
			c.event.FlatName = "name"
		}
		same(t, must.Get(ParseSystemEvent(c.event.EncodeFlat("name"))), c.event)
	}
	modified := SystemEvent{1, memd.StreamEventCollectionChanged, FlatVersion, 2, 3, 4, 5, "name"}
	extras, value := modified.EncodeFlat("name")
	same(t, must.Get(ParseSystemEvent(extras, value)), modified)
	refuses(t, "text for a table", errorOf(ParseSystemEvent(extras, []byte("flatbuffers"))))
	refuses(t, "an unknown event", errorOf(ParseSystemEvent(unhex(n("01")+"00000009 00"), nil)))
}

func TestCollectionIDs(t *testing.T) {
	for id, prefix := range map[uint32]string{0: "00", 0x7f: "7f", 0x80: "80 01", 555: "ab 04", 0xcafef00d: "8d e0 fb d7 0c"} {
		sameBytes(t, AppendKey(nil, id, "k"), prefix+"6b")
		collection, key, err := SplitKey(unhex(prefix + "6b"))
		same(t, must.Get(collection, err), id)
		same(t, string(key), "k")
	}
	for name, digits := range map[string]string{"empty": "", "unfinished": "80", "padded": "81 00 6b", "33 bits": "80 80 80 80 10 6b"} {
		_, _, err := SplitKey(unhex(digits))
		refuses(t, name, err)
	}
}

func TestVBucketOf(t *testing.T) {
	// The CRC-32 of these digits is the algorithm's check value, 0xcbf43926.
	same(t, VBucketOf([]byte("123456789"), 1024), 0x4bf4%1024)
}

func TestXattrs(t *testing.T) {
	xattrs := []Xattr{{"_a", "1"}, {"b", "{}"}}
	value := append(AppendXattrs(nil, xattrs), "body"...)
	sameBytes(t, value, "00000012 00000005 5f6100 3100 00000005 6200 7b7d00 626f6479")
	found, body, err := ParseValue(Xattrs, value)
	same(t, must.Get(found, err), xattrs)
	same(t, string(body), "body")
	for name, digits := range map[string]string{
		"no length":        "00",
		"section too long": "ffffffff 00",
		"entry too long":   "00000008 00000005 61003100",
		"no key":           "00000007 00000003 003100",
		"no terminator":    "00000007 00000003 610031",
		"a stray zero":     "00000009 00000005 6100310000",
	} {
		_, _, err := ParseValue(Xattrs, unhex(digits))
		refuses(t, name, err)
	}
}

func TestSnappy(t *testing.T) {
	// Nothing compresses better than this, so it tests the bound on the ratio.
	value := make([]byte, 1<<20)
	plain, datatype, err := (&Frame{Datatype: JSON | Snappy, Value: Compress(value)}).Plain()
	if err != nil || datatype != JSON || !bytes.Equal(plain, value) {
		t.Errorf("got %d bytes of datatype %d, %v", len(plain), datatype, err)
	}
	same(t, string(must.Get(Decompress(nil, unhex("02 04 6869")))), "hi")
	for name, digits := range map[string]string{"empty": "", "cut short": "05 10 68", "claims 16 MiB": "80808008 00 61"} {
		refuses(t, name, errorOf(Decompress(nil, unhex(digits))))
	}
}

func TestLookups(t *testing.T) {
	spec := LookupSpec{memd.SubDocOpGet, memd.SubdocFlagXattrPath, "_v"}
	sameBytes(t, spec.Append(nil), "c5 04 0002 5f76")
	same(t, must.Get(ParseLookupSpecs(slices.Repeat(spec.Append(nil), 2))), []LookupSpec{spec, spec})
	refuses(t, "a short path", errorOf(ParseLookupSpecs(unhex("c5 04 0002 5f"))))

	result := LookupResult{memd.StatusSubDocPathNotFound, []byte("1")}
	sameBytes(t, result.Append(nil), "00c0 00000001 31")
	same(t, must.Get(ParseLookupResults(slices.Repeat(result.Append(nil), 2))), []LookupResult{result, result})
	refuses(t, "a short result", errorOf(ParseLookupResults(unhex("00"))))
}
