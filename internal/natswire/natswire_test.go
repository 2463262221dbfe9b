package natswire

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

var (
	clientOps = []Op{
		{Kind: Connect, Payload: []byte(`{"verbose":false}`)},
		{Kind: Ping},
		{Kind: Sub, Subject: "a.*", SID: "1"},
		{Kind: Sub, Subject: "a.>", Queue: "q", SID: "2"},
		{Kind: Unsub, SID: "2", Max: 5},
		{Kind: Pub, Subject: "a"},
		{Kind: Pub, Subject: "a", Reply: "r", Header: Header(nil).With("K", "v"), Payload: []byte("x\r\nPING\r\n")},
	}
	serverOps = []Op{
		{Kind: Info, Payload: []byte(`{"proto":1}`)},
		{Kind: OK},
		{Kind: Pong},
		{Kind: Msg, Subject: "a", SID: "1", Reply: "r", Payload: []byte("x")},
		{Kind: Msg, Subject: "a", SID: "1", Header: StatusHeader(StatusNoResponders, "")},
		{Kind: Err, Payload: []byte("'Invalid Subject'")},
	}
)

func TestOperationsSurviveEverySplit(t *testing.T) {
	for fromServer, ops := range map[bool][]Op{false: clientOps, true: serverOps} {
		var stream []byte
		for _, op := range ops {
			stream = Append(stream, op)
		}
		for size := 1; size <= len(stream); size++ {
			parser, taken := Parser{FromServer: fromServer}, 0
			for start := 0; start < len(stream); start += size {
				parser.Feed(stream[start:min(start+size, len(stream))])
				for op, ok, _ := parser.Next(); ok; op, ok, _ = parser.Next() {
					want := ops[taken]
					want.Raw = Append(nil, want)
					if diff := cmp.Diff(want, op, cmpopts.EquateEmpty()); diff != "" {
						t.Fatalf("in pieces of %d: %s", size, diff)
					}
					taken++
				}
			}
			if taken != len(ops) {
				t.Fatalf("in pieces of %d: got %d of %d operations", size, taken, len(ops))
			}
		}
	}
}

func TestParserErrors(t *testing.T) {
	for input, want := range map[string]error{
		"sub  a\t 1\n":                      nil,
		"HELLO\r\n":                         ErrUnknownOp,
		"\r\n":                              ErrUnknownOp,
		"MSG a 1 0\r\n\r\n":                 ErrUnknownOp,
		"SUB a\r\n":                         ErrMalformed,
		"UNSUB 1 x\r\n":                     ErrMalformed,
		"PUB a\r\n":                         ErrMalformed,
		"PUB a -1\r\n":                      ErrMalformed,
		"PUB a b c d e f g 1\r\n":           ErrMalformed,
		"PUB a 1\r\nxy\r\n":                 ErrMalformed,
		"HPUB a 5 4\r\n":                    ErrMalformed,
		"PUB a 99999999999999999999\r\n":    ErrMalformed,
		"PUB a 1048577\r\n":                 ErrPayloadTooLarge,
		"PUB " + strings.Repeat("a", 5<<10): ErrLineTooLong,
	} {
		var parser Parser
		parser.Feed([]byte(input))
		if _, ok, err := parser.Next(); !errors.Is(err, want) || ok != (want == nil) {
			t.Errorf("%.30q: got %v, want %v", input, err, want)
		}
		parser.Feed([]byte("PING\r\n"))
		if _, _, err := parser.Next(); !errors.Is(err, want) {
			t.Errorf("%.30q: then got %v, want %v", input, err, want)
		}
	}
}

func TestDescribe(t *testing.T) {
	for frame, want := range map[string]string{
		"PUB a.b _INBOX.1 2\r\nhi\r\n":                                 "PUB a.b hi",
		"HPUB a 18 20\r\nNATS/1.0\r\nK: v\r\n\r\nhi\r\n":               "HPUB a [K: v] hi",
		"HMSG a 1 16 16\r\nNATS/1.0 503\r\n\r\n\r\n":                   "HMSG a [503]",
		"MSG a 1 $JS.ACK.S.c.1.2.1.0.0 900\r\ncut\x1b":                 `MSG a seq=2 cut\x1b`,
		"MSG a 1 99\r\n" + `{"type":"` + ReplyTypePrefix + `x","n":1}`: `MSG a {"n":1}`,
		"HPUB a 9":                    "HPUB a 9",
		`CONNECT {"pass":"secret"}`:   "CONNECT",
		`xx connect{"pass":"secret"}`: "xx connect",
		"":                            "",
	} {
		if got := Describe([]byte(frame)); got != want {
			t.Errorf("%q: got %q, want %q", frame, got, want)
		}
	}
}

func TestHeader(t *testing.T) {
	h := StatusHeader(StatusNotFound, "Message Not Found").With("Key", "one").With("K", "two")
	if want := "NATS/1.0 404 Message Not Found\r\nKey: one\r\nK: two\r\n\r\n"; string(h) != want {
		t.Errorf("got %q, want %q", h, want)
	}
	if h.Status() != StatusNotFound || h.Get("K") != "two" || h.Get("key") != "" {
		t.Errorf("got status %d, K %q, key %q", h.Status(), h.Get("K"), h.Get("key"))
	}
}

func TestSubjects(t *testing.T) {
	for _, c := range []struct {
		filter, subject   string
		valid, wild, hits bool
	}{
		{"a.b", "a.b", true, false, true},
		{"a", "a.b", true, false, false},
		{"a*", "ab", true, false, false},
		{"a.*", "a.b", true, true, true},
		{"a.*", "a.b.c", true, true, false},
		{"a.>", "a.b.c", true, true, true},
		{"a.>", "a", true, true, false},
		{">.b", "a.b", false, false, false},
		{"a..b", "a.b", false, false, false},
		{"a b", "a", false, false, false},
		{"", "a", false, false, false},
	} {
		if ValidFilter(c.filter) != c.valid || ValidSubject(c.filter) != (c.valid && !c.wild) || Matches(c.filter, c.subject) != c.hits {
			t.Errorf("wrong answer for %+v", c)
		}
		if c.valid && (Overlap(c.filter, c.subject) != c.hits || Overlap(c.subject, c.filter) != c.hits) {
			t.Errorf("wrong overlap for %+v", c)
		}
	}
	if !Overlap("a.*", "*.b") {
		t.Error("a.* and *.b both cover a.b")
	}
}

func TestDelivery(t *testing.T) {
	want := Delivery{Stream: "S", Consumer: "c", Attempt: 1, StreamSeq: 7, ConsumerSeq: 2, UnixNano: 99, Pending: 3}
	for _, reply := range []string{want.Subject(), "$JS.ACK._.hash.S.c.1.7.2.99.3", "$JS.ACK._.hash.S.c.1.7.2.99.3.more"} {
		if got, ok := ParseDelivery(reply); !ok || got != want {
			t.Errorf("%s: got %+v", reply, got)
		}
	}
	for _, reply := range []string{"", "S.c.1.7.2.99.3", "$JS.ACK.S.c.1.7.2.99", "$JS.ACK.S.c.1.x.2.99.3"} {
		if _, ok := ParseDelivery(reply); ok {
			t.Errorf("%q was accepted", reply)
		}
	}
}
