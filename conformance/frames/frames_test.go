package frames

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/mcbp"
)

// sendText fills in the scenario's stream for @.
func sendText(bytes string) SendText { return SendText{Bytes: strings.ReplaceAll(bytes, "@", Stream)} }

func publish(subject, body string) SendText {
	body = sendText(body).Bytes
	return sendText(fmt.Sprintf("PUB %s _INBOX.@.r %d\r\n%s\r\n", subject, len(body), body))
}

func sendFrames(list ...mcbp.Frame) SendHex {
	var data []byte
	for _, frame := range list {
		data = frame.Append(data)
	}
	return SendHex{Bytes: Hex(data)}
}

func TestVetterKeepsTrafficToItsOwnData(t *testing.T) {
	const create = "$JS.API.STREAM.CREATE.@"
	takeover := mcbp.StreamRequest{Flags: mcbp.StreamTakeover}.Append(nil)
	cases := []struct {
		name    string
		step    conformance.Step
		refusal string
	}{
		{"own subject", publish("@.a", `{"name":"ORDERS"}`), ""},
		{"own stream with broken JSON", publish(create, `{"name":"@","storage":"memory",`), ""},
		{"garbage", sendText("\x00\xff PUB\r\n"), ""},
		{"nothing", sendText(""), "no bytes"},
		{"too much", sendText(strings.Repeat("x", maxWriteBytes+1)), "more than"},
		{"other subject", publish("orders", ""), `"orders"`},
		{"other subject, loosely written", sendText("pub\t orders 0\n"), `"orders"`},
		{"other subject inside a payload", publish("@.a", "\r\nPUB orders 0\r\n"), `"orders"`},
		{"other stream", publish("$JS.API.STREAM.PURGE.ORDERS", ""), "ORDERS"},
		{"longer name", publish("$JS.API.STREAM.DELETE.@1", ""), "not its own"},
		{"other reply", sendText("HPUB @.a orders 0 0\r\n\r\n"), `"orders"`},
		{"wide subscription", sendText("SUB > 1\r\n"), `">"`},
		{"captures other subjects", publish(create, `{"name":"@","subjects":["@.a","orders"]}`), `"orders"`},
		{"sources another stream", publish(create, `{"sources":[{"name":"\u004fRDERS"}]}`), `"ORDERS"`},
		{"traces", sendText("HPUB @.a 30 30\r\nNATS/1.0\r\nNats-Trace-Dest: x\r\n\r\n"), "traces"},

		{"document", sendFrames(mcbp.Frame{Opcode: memd.CmdDelete, Key: []byte("a")}), ""},
		{"other bucket", sendFrames(mcbp.Frame{Opcode: memd.CmdNoop}, mcbp.Frame{Opcode: memd.CmdSelectBucket, Key: []byte("default")}), "SELECT_BUCKET"},
		{"other user", sendFrames(mcbp.Frame{Opcode: memd.CmdSASLAuth}), "SASL_AUTH"},
		{"parameter", sendFrames(mcbp.Frame{Opcode: mcbp.CmdSetParam}), "SET_PARAM"},
		{"reset of statistics", sendFrames(mcbp.Frame{Opcode: memd.CmdStat, Key: []byte("reset")}), "must start with"},
		{"other DCP name", sendFrames(mcbp.Frame{Opcode: memd.CmdDcpOpenConnection, Key: []byte("replication:")}), "must start with"},
		{"takeover", sendFrames(mcbp.Frame{Opcode: memd.CmdDcpStreamReq, Extras: takeover}), "takeover"},
	}
	for _, c := range cases {
		protocol := NATS
		if _, binary := c.step.(SendHex); binary {
			protocol = Memcached
		}
		err := protocol.NewVetter()(c.step)
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: got %v, want a refusal with %q", c.name, err, c.refusal)
		}
	}
}

func TestVetterJoinsPipelinedPieces(t *testing.T) {
	for _, pipelined := range []bool{false, true} {
		vet := NATS.NewVetter()
		if err := vet(SendText{Bytes: "PU", Pipelined: pipelined}); err != nil {
			t.Fatal(err)
		}
		if err := vet(SendText{Bytes: "B orders 0\r\n\r\n"}); (err != nil) != pipelined {
			t.Errorf("pipelined=%t: got %v", pipelined, err)
		}
	}
}

func TestShapeNamesTheRequests(t *testing.T) {
	touch := sendFrames(mcbp.Frame{Opcode: memd.CmdGAT, Key: []byte("a")})
	for want, scenario := range map[string]*conformance.Scenario{
		"connect send:malformed send:pub send:stream-msg-get send:unfinished": {Protocol: NATS, Steps: []conformance.Step{
			publish("$JS.API.STREAM.MSG.GET.@", "{"), publish("@.a", ""), sendText("PUBLISH\r\n"), Connect{}, sendText("PUB"),
		}},
		"send:get-and-touch send:malformed send:unfinished": {Protocol: Memcached, Steps: []conformance.Step{
			touch, SendHex{Bytes: touch.Bytes[1:]}, SendHex{Bytes: touch.Bytes[:mcbp.HeaderBytes]},
		}},
	} {
		shape := scenario.Shape()
		if got := strings.Join(shape, " "); got != want || !scenario.Has(shape) || scenario.Has(conformance.Shape{"send:delete"}) {
			t.Errorf("got %s, want %s, and that alone", got, want)
		}
	}
}

func TestHexMustBeWholeBytes(t *testing.T) {
	_, err := conformance.Parse("f.scn", []byte("protocol memcached-frames\nsend \"80 0\"\n"), Memcached)
	if err == nil || !strings.Contains(err.Error(), "f.scn:2") || !strings.Contains(err.Error(), "hexadecimal") {
		t.Errorf("got %v", err)
	}
}

func TestJudge(t *testing.T) {
	old, changed := Reading{Items: []string{"a", "b"}}, Reading{Items: []string{"a", "c"}}
	silence := errors.New("no reply")
	cases := map[string]struct {
		play func(*Judge)
		want []string
	}{
		"refused and unchanged": {func(j *Judge) { j.Served(Refused, old); j.Visited(nil, nil) }, nil},
		"accepted and changed":  {func(j *Judge) { j.Served(Accepted, changed); j.Served(Refused, changed) }, nil},
		"an unanswered request may land late": {
			func(j *Judge) { j.Served(Unknown, old); j.Served(Refused, old); j.Served(Refused, changed) }, nil,
		},
		"data may expire": {
			func(j *Judge) { j.Served(Accepted, Reading{Items: old.Items, Timed: true}); j.Served(Refused, changed) }, nil,
		},
		"refused and changed": {func(j *Judge) { j.Served(Refused, changed) }, []string{"nats-frames/refusal-changes-nothing: c"}},
		"bystander neglected": {func(j *Judge) { j.Visited(nil, silence) }, []string{"nats-frames/keeps-serving: no reply"}},
		"nobody served":       {func(j *Judge) { j.Visited(silence, silence) }, []string{"nats-frames/stays-alive: no reply"}},
	}
	for name, c := range cases {
		history := conformance.NewHistory(&conformance.Scenario{Protocol: NATS}, nil)
		c.play(NewJudge(NATS, history, old))
		var got []string
		for _, finding := range history.Judge(nil).Findings {
			got = append(got, finding.Rule+": "+finding.Actual)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
