package jetstream

import (
	"fmt"
	"strings"
	"testing"

	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/wire"
)

const quietConnect = `CONNECT {"verbose":false,"headers":true}` + "\r\n"

func openSession(t *testing.T, r *rig, input string) wire.Session {
	t.Helper()
	session, err := r.Connect(0)
	if err != nil {
		t.Fatal(err)
	}
	drainAll(session)
	session.Feed([]byte(input))
	return session
}

func drainAll(session wire.Session) string {
	var all []byte
	buffer := make([]byte, 64<<10)
	for n := session.Drain(buffer); n > 0; n = session.Drain(buffer) {
		all = append(all, buffer[:n]...)
	}
	return string(all)
}

func TestConversations(t *testing.T) {
	open, locked := Config{}, Config{User: "u", Password: "p"}
	for _, c := range []struct {
		config        Config
		input, output string
		ends          bool
	}{
		{open, "SUB a 1\r\nPUB a 1\r\nx\r\nPING\r\n", "+OK\r\n+OK\r\nMSG a 1 1\r\nx\r\nPONG\r\n", false},
		{open, quietConnect + "SUB a 1\r\nUNSUB 1 1\r\nPUB a 0\r\n\r\nPUB a 0\r\n\r\n", "MSG a 1 0\r\n\r\n", false},
		{open, quietConnect + "SUB a q 1\r\nSUB a q 2\r\nPUB a 0\r\n\r\nPUB a 0\r\n\r\n", "MSG a 1 0\r\n\r\nMSG a 2 0\r\n\r\n", false},
		{open, `CONNECT {"verbose":false,"echo":false}` + "\r\nSUB a 1\r\nPUB a 0\r\n\r\n", "", false},
		{open, "SUB a..b 1\r\n", "-ERR 'Invalid Subject'\r\n", false},
		{open, "HPUB a 12 12\r\nNATS/1.0\r\n\r\n\r\n", "-ERR 'Message Headers Not Supported'\r\n", true},
		{open, "HELLO\r\nPING\r\n", "-ERR 'Unknown Protocol Operation'\r\n", true},
		{open, "CONNECT {\r\n", "-ERR 'Invalid Client Protocol'\r\n", true},
		{open, "PUB a 2000000\r\n", "-ERR 'Maximum Payload Violation'\r\n", true},
		{open, strings.Repeat("x", 5000), "-ERR 'Maximum Control Line Exceeded'\r\n", true},
		{locked, "PING\r\n", "-ERR 'Authorization Violation'\r\n", true},
		{locked, `CONNECT {"user":"u","pass":"x"}` + "\r\n", "-ERR 'Authorization Violation'\r\n", true},
		{locked, `CONNECT {"user":"u","pass":"p"}` + "\r\nPING\r\n", "+OK\r\nPONG\r\n", false},
	} {
		session := openSession(t, newRig(t, c.config, 0), c.input)
		if got := drainAll(session); got != c.output || session.Ended() != c.ends {
			t.Errorf("%.60q: got %q, ended %t", c.input, got, session.Ended())
		}
	}
}

func TestClientThatNeverReadsIsDropped(t *testing.T) {
	r := newRig(t, Config{}, 0)
	sleeper := openSession(t, r, quietConnect+"SUB big 1\r\n")
	body := strings.Repeat("x", natswire.MaxPayload)
	for range maxOutputBytes / natswire.MaxPayload {
		r.send("big", nil, body)
	}
	if !sleeper.Ended() || drainAll(sleeper) != "" {
		t.Error("its output is still held")
	}
	check(t, r, "create; pub a => seq 1")
}

func TestAllClientsTogetherHoldABoundedBacklog(t *testing.T) {
	r := newRig(t, Config{}, 0)
	const subscribe = quietConnect + "SUB big 1\r\n"
	reader, sleepers := openSession(t, r, subscribe), make([]wire.Session, 20)
	for i := range sleepers {
		sleepers[i] = openSession(t, r, subscribe)
	}
	body := strings.Repeat("x", natswire.MaxPayload)
	for range 5 {
		if r.send("big", nil, body); len(drainAll(reader)) < len(body) {
			t.Fatal("a client that reads was cut off")
		}
	}
	held := 0
	for _, sleeper := range sleepers {
		held += len(drainAll(sleeper))
	}
	if held > maxUnreadBytes || held < maxUnreadBytes/2 {
		t.Errorf("%d bytes were held", held)
	}
}

func TestSubscriptionsAreBounded(t *testing.T) {
	session := openSession(t, newRig(t, Config{}, 0), quietConnect)
	for id := range maxSubscriptions + 1 {
		session.Feed(fmt.Appendf(nil, "SUB a %d\r\n", id))
	}
	if got := drainAll(session); got != "-ERR 'Maximum Subscriptions Exceeded'\r\n" {
		t.Errorf("got %q", got)
	}
}

func TestFloodOfPublishesIsStoredInFull(t *testing.T) {
	r := newRig(t, Config{Nodes: 3}, 1)
	r.play("create")
	openSession(t, r, quietConnect+strings.Repeat("PUB s.a 0\r\n\r\n", 1000))
	if queued := len(r.streams[0].queue); queued > maxQueuedRequests {
		t.Errorf("%d requests are queued", queued)
	}
	check(t, r, "state => 1000/1/1000")
}

func TestConsumerWaitsForItsReaderAndExpiresWithoutOne(t *testing.T) {
	const messages, size = 40, 64 << 10
	r := newRig(t, Config{}, 0)
	r.play("create")
	for range messages {
		r.ask("s.a", nil, strings.Repeat("x", size), nil)
	}
	reader := openSession(t, r, quietConnect+"SUB out 1\r\n")
	r.ask(natswire.APIConsumerCreate+"S.c", nil, `{"stream_name":"S","config":{"deliver_subject":"out","idle_heartbeat":1000000000}}`, nil)
	for delivered := 0; delivered < messages; {
		r.sim.Settle()
		output := drainAll(reader)
		if len(output) == 0 || len(output) > deliveryWindow+2*size {
			t.Fatalf("%d bytes came at once, after %d messages", len(output), delivered)
		}
		delivered += strings.Count(output, "MSG s.a")
	}
	if r.play("wait 1500ms"); strings.Count(drainAll(reader), "Nats-Last-Stream: 40") != 1 {
		t.Error("one heartbeat was due")
	}
	reader.Hangup()
	r.play("wait 6s")
	if got := r.ask(natswire.APIConsumerInfo+"S.c", nil, "", nil); got != "error 10014" {
		t.Errorf("the abandoned consumer gave %s", got)
	}
}
